from dataclasses import dataclass
from typing import Any

from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.urls import URLPattern
from django.utils.text import capfirst
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from agents_app.models import Attempt, Conversation, Incident, Run
from agents_app.services import incidents, runs

from .base import starts_with
from .display import badge, duration, with_note
from .run_actions import RunOperations

REASONS = {
    "max_attempts": _("Too many attempts without progress"),
    "no_progress_timeout": _("Too long without progress"),
    "max_recoveries": _("Too many recoveries in all"),
    "keep_recovering": _("The agent's keep_recovering hook said no"),
    "declined": _("The agent's on_recovery hook declined"),
    "cancelled": _("The run was cancelled"),
    "abandoned": _("The run had already ended"),
}


@dataclass(frozen=True)
class Step:
    attempt: Attempt
    state: str
    offset: str
    facts: list[tuple[Any, Any]]


def _outcome_badge(row: Incident | Attempt) -> str:
    return badge(row.outcome, row.get_outcome_display())


def steps_of(incident: Incident) -> list[Step]:
    return [
        Step(
            attempt,
            _outcome_badge(attempt),
            duration(incident.opened_at, attempt.detected_at),
            [(label, value) for label, value in _facts(attempt) if value not in ("", None)],
        )
        for attempt in incident.attempts.all()
    ]


def _facts(attempt: Attempt) -> list[tuple[Any, Any]]:
    started, ended = attempt.started_at, attempt.ended_at
    return [
        (_("Kind"), attempt.get_kind_display()),
        (_("Interrupted worker"), attempt.interrupted_worker),
        (_("Bystander"), _("Other runs were on that worker too") if attempt.bystander else None),
        (_("Worker"), attempt.worker),
        (_("Isolated"), _("In a process of its own") if attempt.isolated else None),
        (_("Scheduled after"), None if started else duration(attempt.detected_at, attempt.due_at)),
        (_("Started after"), duration(attempt.detected_at, started) if started else None),
        (_("Ran for"), duration(started, ended)),
        (_("Progress made"), attempt.progress if ended else None),
    ]


class AcknowledgedFilter(admin.SimpleListFilter):
    title = _("acknowledged")
    parameter_name = "acknowledged"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("yes", _("Yes")), ("no", _("No"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Incident]) -> QuerySet[Incident]:
        if self.value() not in ("yes", "no"):
            return queryset
        return queryset.filter(acknowledged_at__isnull=self.value() == "no")


@admin.register(Incident)
class IncidentAdmin(RunOperations):
    detail_template = "admin/agents_app/incident/detail.html"
    change_list_template = "admin/agents_app/console_list.html"
    list_display = (
        "heading",
        "outcome_and_notes",
        "owner",
        "opened_at",
        "attempt_count",
    )
    list_filter = ("outcome", "cause", "agent", AcknowledgedFilter, "opened_at")
    lookups = ("outcome", "cause", "run", "agent", "owner", "acknowledged", "opened_at")
    ordering = ("-opened_at",)
    sortable_by = ("opened_at",)
    list_select_related = ("run", "agent", "owner")
    search_help_text = _("An incident's or run's id, a request id, a username or an email.")
    actions = ("acknowledge_selected", *RunOperations.actions)

    def title_of(self, row: Incident) -> str:
        return f"{capfirst(row.get_cause_display())}: {row.agent or row.run.kind}"

    @admin.display(description=_("incident"))
    def heading(self, incident: Incident) -> str:
        return self.titled(incident)

    @admin.display(description=_("outcome"))
    def outcome_and_notes(self, incident: Incident) -> str:
        notes = [
            gettext("killed its own process") if incident.culprit else "",
            gettext("acknowledged") if incident.acknowledged_at else "",
        ]
        return with_note(_outcome_badge(incident), ", ".join(filter(None, notes)))

    def get_queryset(self, request: HttpRequest) -> QuerySet[Incident]:
        rows = super().get_queryset(request).select_related(*self.list_select_related)
        return rows.defer("run__input", "run__checkpoint", "run__output")

    def with_id(self, term: str) -> list[Q]:
        return [*super().with_id(term), starts_with("run__id", term)]

    def with_text(self, term: str) -> Q:
        return Q(run__request_id=term)

    def detail_context(self, request: HttpRequest, obj: Incident) -> dict[str, Any]:
        return {
            **self.operations_context(request, obj.run),
            "name": runs.name_of(obj.run),
            "state": _outcome_badge(obj),
            "duration": duration(obj.opened_at, obj.closed_at),
            "reason": REASONS.get(obj.reason, obj.reason),
            "steps": steps_of(obj),
            "may_view_run": self.may_view(request, Run, obj.run),
            "may_read": self.may_view(request, Conversation, obj.run.conversation),
            "may_acknowledge": not obj.acknowledged_at and self.has_change_permission(request, obj),
        }

    def get_urls(self) -> list[URLPattern]:
        return [self.button("acknowledge", self.acknowledge_selected), *super().get_urls()]

    @admin.action(description=_("Acknowledge selected incidents"), permissions=["change"])
    def acknowledge_selected(self, request: HttpRequest, chosen: QuerySet[Incident]) -> None:
        self.check_may_change(request, chosen)
        count = 0
        for incident in chosen:
            if incidents.acknowledge(incident, request.user):
                self.log_change(request, incident, gettext("Acknowledged."))
                count += 1
        if count:
            done = ngettext("Acknowledged %d incident.", "Acknowledged %d incidents.", count)
            self.message_user(request, done % count, messages.SUCCESS)
        else:
            self.message_user(request, _("Already acknowledged."), messages.WARNING)
