"""Users' ratings: the list, a rating beside its answer, and the results of each version."""

import re
from collections.abc import Iterable
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils.text import Truncator
from django.utils.translation import gettext, ngettext_lazy
from django.utils.translation import gettext_lazy as _

from agents_app.models import AgentRecord, AgentVersion, Conversation, Feedback, Run
from agents_app.monitoring import results
from agents_app.monitoring.overview import Window
from agents_app.services import feedback
from agents_app.usage.limits import money

from . import display, transcript
from .base import starts_with
from .case_actions import MakesCases
from .schedules import AgentFilter

PERIODS = {"7d": (_("7 days"), 7), "30d": (_("30 days"), 30), "90d": (_("90 days"), 90)}
SCORES = {"bad": Feedback.Score.BAD, "good": Feedback.Score.GOOD}
SHOWN_ENTRIES = 6


class RatingFilter(admin.SimpleListFilter):
    """For a list of runs or of conversations."""

    title = _("rating")
    parameter_name = "rating"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("bad", _("Bad")), ("good", _("Good")), ("none", _("Not rated"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        key = "run" if queryset.model is Run else "run__conversation"
        if (chosen := self.value()) in SCORES:
            return queryset.filter(pk__in=Feedback.objects.filter(score=SCORES[chosen]).values(key))
        rated = Exists(Feedback.objects.filter(Q((key, OuterRef("pk")))))
        return queryset.filter(~rated) if chosen == "none" else queryset


class HandledFilter(admin.SimpleListFilter):
    title = _("dealt with")
    parameter_name = "handled"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("yes", _("Yes")), ("no", _("No"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if self.value() not in ("yes", "no"):
            return queryset
        return queryset.filter(handled_at__isnull=self.value() == "no")


class VersionFilter(admin.RelatedFieldListFilter):
    """Offers an agent's versions once the agent is chosen, as a site may have thousands."""

    def field_choices(self, field: Any, request: HttpRequest, model_admin: Any) -> list[Any]:
        agent = _id_in(request, "run__agent__id__exact")
        versions = AgentVersion.objects.filter(agent__in=[agent] if agent else [])
        return [(row.pk, f"v{row.number}") for row in versions.only("number").order_by("-number")]

    def has_output(self) -> bool:
        return bool(self.lookup_choices or self.used_parameters)


def _id_in(request: HttpRequest, name: str) -> int | None:
    given = request.GET.get(name, "")
    return int(given) if given.isdecimal() and len(given) < 18 else None


@admin.register(Feedback)
class FeedbackAdmin(MakesCases):
    detail_template = "admin/agents_app/feedback/detail.html"
    list_display = ("heading", "verdict", "version", "whose", "rated_at")
    list_filter = (
        "score",
        HandledFilter,
        ("run__agent", AgentFilter),
        ("run__version", VersionFilter),
        "rated_at",
    )
    lookups = ("score", "handled", "rated_at")
    list_select_related = ("run__agent", "run__owner", "run__version__agent", "handled_by")
    ordering = ("-rated_at",)
    sortable_by = ("rated_at",)
    owner_field = "run__owner"
    search_help_text = _("Part of a comment, a username or an email, or a run's id or its start.")
    actions = ("handle_selected", "make_cases")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Feedback]:
        rows = super().get_queryset(request).filter(run__conversation__deleted_at=None)
        unused = ("input", "checkpoint", "output", "version__configuration")
        return rows.select_related(*self.list_select_related).defer(*(f"run__{f}" for f in unused))

    def lookup_allowed(self, lookup: str, value: Any, request: Any = None) -> bool:
        of_run = re.fullmatch("run__(agent|version)__(id__exact|isnull)", lookup)
        return bool(of_run) or super().lookup_allowed(lookup, value, request)

    def with_id(self, term: str) -> list[Q]:
        return [*super().with_id(term), starts_with("run__id", term)]

    def with_text(self, term: str) -> Q:
        return Q(comment__icontains=term)

    def title_of(self, row: Feedback) -> str:
        good, bad = gettext("A good answer from %s"), gettext("A bad answer from %s")
        return (good if row.score > 0 else bad) % str(self.version(row))

    @admin.display(description=_("comment"))
    def heading(self, row: Feedback) -> str:
        return Truncator(row.comment).chars(120) or gettext("No comment")

    @admin.display(description=_("rating"))
    def verdict(self, row: Feedback) -> str:
        return display.with_note(display.rating_badge(row), row.handled_at and _("dealt with"))

    @admin.display(description=_("agent"))
    def version(self, row: Feedback) -> Any:
        return row.run.version or row.run.agent

    @admin.display(description=_("owner"))
    def whose(self, row: Feedback) -> Any:
        return row.run.user

    def list_context(self, request: HttpRequest) -> dict[str, Any]:
        return super().list_context(request) | {"may_view_runs": self.may_view(request, Run)}

    def detail_context(self, request: HttpRequest, obj: Feedback) -> dict[str, Any]:
        run, page = obj.run, None
        if run.conversation and self.may_view(request, Conversation, run.conversation):
            page = transcript.page_of(run.conversation, (run.position or 0) + 1)
            page = transcript.Page(page.entries[-SHOWN_ENTRIES:], None, page.owner)
        return {
            **self.case_context(request, obj),
            "state": display.rating_badge(obj),
            "conversation": run.conversation,
            "transcript": page,
            "may_view_runs": self.may_view(request, Run),
            "may_view_version": self.may_view(request, AgentVersion),
            "may_handle": not obj.handled_at and self.has_change_permission(request, obj),
        }

    @admin.action(description=_("Mark selected ratings as dealt with"), permissions=["change"])
    def handle_selected(self, request: HttpRequest, rows: Iterable[Feedback]) -> None:
        self.change_each(
            request,
            rows,
            lambda row: feedback.mark_handled(row, request.user),
            gettext("Dealt with."),
            ngettext_lazy("%d rating is dealt with.", "%d ratings are dealt with."),
        )

    def get_urls(self) -> list[URLPattern]:
        versions = self.admin_site.admin_view(self.versions_view)
        return [
            path("versions/", versions, name=self.url_name("versions")),
            self.button("handle", self.handle_selected),
            *super().get_urls(),
        ]

    def versions_view(self, request: HttpRequest) -> HttpResponse:
        if not (self.has_view_permission(request) and self.may_view(request, Run)):
            raise PermissionDenied
        chosen = asked if (asked := request.GET.get("window", "")) in PERIODS else "30d"
        window, agent = Window.last(PERIODS[chosen][1], "day"), _id_in(request, "agent")
        runs = self.rows_of(request, Run).filter(created_at__gte=window.since)
        title = _("Results by version")
        return self.page(
            request,
            "admin/agents_app/feedback/versions.html",
            None,
            title=title,
            original=title,
            windows=[(key, label, key == chosen) for key, (label, _days) in PERIODS.items()],
            window=window,
            agent=str(agent or ""),
            rows=_table(results.by_version(runs.filter(agent=agent) if agent else runs)),
            may_view_version=self.may_view(request, AgentVersion),
        )


def _table(found: list[results.Results]) -> list[dict[str, Any]]:
    """By agent, and then newest first."""
    agents = AgentRecord.objects.in_bulk({each.agent_id for each in found})
    versions = AgentVersion.objects.filter(pk__in={each.version_id for each in found})
    numbers: dict[int | None, int] = dict(versions.values_list("pk", "number"))
    rows: list[dict[str, Any]] = [
        {
            "results": each,
            "agent": agents[each.agent_id].slug,
            "number": numbers.get(each.version_id, 0),
            "cost": each.cost and money(each.cost),
            "time": "" if each.seconds is None else display.seconds(each.seconds),
        }
        for each in found
        if each.agent_id in agents
    ]
    return sorted(rows, key=lambda row: (row["agent"], -row["number"]))
