from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils.translation import gettext, ngettext_lazy
from django.utils.translation import gettext_lazy as _

from agents_app.agents import versions
from agents_app.errors import Conflict
from agents_app.evaluation import scorers
from agents_app.evaluation.comparison import (
    Change,
    Comparison,
    Outcome,
    Row,
    Tally,
    compare,
    labels_of,
    outcome_of,
)
from agents_app.models import (
    AgentRecord,
    AgentVersion,
    Case,
    Dataset,
    Evaluation,
    Run,
    Status,
    Trial,
)
from agents_app.services import evaluations
from agents_app.usage.limits import money

from . import display
from .base import ActionAdmin, BaseAdmin
from .evaluation_form import AgentChoice, EvaluationForm
from .service_forms import form_page

CASES_PER_PAGE = 20
TONES = {
    Outcome.PASSED: "completed",
    Outcome.FAILED: "failed",
    Outcome.NO_ANSWER: "failed",
    Outcome.ERROR: "unknown",
    Change.BETTER: "completed",
    Change.WORSE: "failed",
}
SOURCES = {
    "recorded": _("from the recording"),
    "live": _("run, as it only reads"),
    "unrecorded": _("unrecorded, so not run"),
    "invalid": _("invalid, so not run"),
}
MARKS = {True: Outcome.PASSED, False: Outcome.FAILED, None: Outcome.ERROR}


def _badge(state: Outcome | Change) -> str:
    return display.badge(TONES.get(state, "neutral"), state.label)


def _first(rows: QuerySet[Any], pk: str | None) -> Any:
    with suppress(ValueError):
        return rows.filter(pk=int(pk or "")).first()
    return None


def _cost(tally: Tally) -> str:
    if tally.cost is None:
        return gettext("no price") if tally.done else "-"
    return money(round(tally.cost, 6))


def _summary(comparison: Comparison) -> list[tuple[Any, list[Any]]]:
    """A line for each figure, with a cell for each candidate."""
    totals = comparison.totals
    counts = [tally.by_scorer() for tally in totals]

    def share(passed: int, total: int) -> str:
        return gettext("%(passed)d of %(total)d") % {"passed": passed, "total": total}

    lines: list[tuple[Any, list[Any]]] = [
        (gettext("Passed"), [share(each.passed, each.scored) for each in totals])
    ]
    for name in dict.fromkeys(name for each in counts for name in each):
        found = [each.get(name) for each in counts]
        cells = [share(each[True], each.total()) if each else "-" for each in found]
        lines.append((scorers.label_of(name), cells))
    for outcome in (Outcome.NO_ANSWER, Outcome.ERROR, Outcome.NOT_SCORED, Outcome.NOT_FINISHED):
        if any(each.outcomes[outcome] for each in totals):
            lines.append((outcome.label, [str(each.outcomes[outcome]) for each in totals]))
    times = ["-" if each.seconds is None else display.seconds(each.seconds) for each in totals]
    return [
        *lines,
        (_("Mean cost of an answer"), [*map(_cost, totals)]),
        (_("Mean tokens"), [each.tokens for each in totals]),
        (_("Median time"), times),
    ]


def _trial_context(trial: Trial) -> dict[str, Any]:
    return {
        "row": trial,
        "state": _badge(outcome_of(trial)),
        "answer": display.readable(trial.answer or trial.output or ""),
        "time": display.seconds(trial.seconds) if trial.seconds else "",
        "cost": trial.cost and money(round(trial.cost, 6)),
        "scores": [
            each
            | {"label": scorers.label_of(each["scorer"]), "state": _badge(MARKS[each["passed"]])}
            for each in trial.scores
        ],
        "calls": [
            {
                "tool": each["tool"],
                "source": SOURCES.get(each["source"], each["source"]),
                "is_unrecorded": each["source"] == "unrecorded",
                "arguments": display.readable(each["arguments"]),
                "result": display.readable(each.get("error") or each.get("result")),
            }
            for each in trial.calls
        ],
    }


def _cases_context(
    evaluation: Evaluation, comparison: Comparison, rows: Iterable[Row]
) -> list[dict[str, Any]]:
    copies = evaluation.cases.in_bulk([row.copy_id for row in rows])
    whole = {trial.pk: trial for trial in evaluation.trials.filter(copy__in=copies)}

    def side(label: str, tally: Tally) -> dict[str, Any]:
        # Of several repeats, one that did not pass is shown first.
        done = [whole[trial.pk] for trial in tally.done if trial.pk in whole]
        done.sort(key=lambda trial: outcome_of(trial) == Outcome.PASSED)
        return {"label": label, "tally": tally, "trials": [*map(_trial_context, done)]}

    return [
        {
            "name": row.name,
            "case": copies[row.copy_id].as_case(),
            "change": _badge(row.change) if len(row.sides) > 1 else "",
            "has_changed": bool(row.difference),
            "is_clear": comparison.is_clear(row),
            "sides": [*map(side, comparison.labels, row.sides)],
        }
        for row in rows
        if row.copy_id in copies
    ]


@admin.register(Evaluation)
class EvaluationAdmin(ActionAdmin):
    detail_template = "admin/agents_app/evaluation/detail.html"
    list_display = ("__str__", "state", "compared", "spent", "author", "created_at")
    list_filter = ("status", "agent", "created_at")
    list_select_related = ("author",)
    lookups = ("status", "agent", "dataset", "created_at")
    owner_field = "author"
    search_help_text = _("A dataset's name, a username or an email.")
    actions = ("cancel_selected",)
    confirmations = {"cancel": _("These evaluations stop for good. Finished trials are kept.")}

    class Media:
        css = {"all": ["agents_app/admin/evaluations.css"]}
        js = ("agents_app/admin/live.js",)

    @admin.display(description=_("candidates"))
    def compared(self, row: Evaluation) -> str:
        return " → ".join(labels_of(row))

    @admin.display(description=_("cost"))
    def spent(self, row: Evaluation) -> str:
        return money(row.cost) if row.cost else "-"

    def with_id(self, term: str) -> list[Q]:
        return []

    def with_text(self, term: str) -> Q:
        return Q(dataset_name__icontains=term)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("agents_app.add_evaluation")

    def may_cancel(self, request: HttpRequest, row: Evaluation) -> bool:
        own = row.author_id == request.user.pk and self.has_add_permission(request)
        return own or self.has_change_permission(request, row)

    def get_urls(self) -> list[URLPattern]:
        version = self.admin_site.admin_view(self.version_view)
        return [
            path("<object_id>/version/", version, name=self.url_name("version")),
            self.button("cancel", self.cancel_selected),
            *super().get_urls(),
        ]

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        """The address may name a ``dataset``, an ``agent`` and a ``version``, by id."""
        if not (self.has_add_permission(request) and self.may_view(request, Dataset)):
            raise PermissionDenied
        datasets = self.rows_of(request, Dataset)
        dataset = _first(datasets, request.GET.get("dataset"))
        version = _first(AgentVersion.objects.all(), request.GET.get("version"))
        agents = AgentRecord.objects.all()
        agent = version.agent if version else _first(agents, request.GET.get("agent"))
        if agent is None:
            sources = Case.objects.filter(dataset=dataset).exclude(source_run=None)
            likely = sources.values_list("source_run__agent", flat=True).last()
            context = {"form": AgentChoice(initial={"agent": likely}), "dataset": dataset}
            template = "admin/agents_app/evaluation/choose_agent.html"
            title = gettext("Start an evaluation")
            return self.page(request, template, None, title=title, original=title, **context)
        if version and version.digest == versions.digest_of(agent):
            version = None  # It is the baseline already.
        version = version or agent.versions.filter(published_at=None).order_by("number").last()
        options = {"datasets": datasets, "initial": {"dataset": dataset, "version": version}}
        title = gettext("Evaluate %s") % agent
        return form_page(self, request, EvaluationForm, title, _("Start"), agent=agent, **options)

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return BaseAdmin.delete_view(self, request, *args, **kwargs)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Django would list every trial."""
        return [*map(str, objs)], {self.opts.verbose_name_plural: len(objs)}, set(), []

    def delete_model(self, request: HttpRequest, obj: Evaluation) -> None:
        evaluations.cancel(obj)
        super().delete_model(request, obj)

    def version_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        """A text that changes whenever the page would."""
        if not self.has_view_permission(request):
            raise PermissionDenied
        row = self.find(request, object_id)
        return HttpResponse(f"{row.status} {row.progress[0]}", "text/plain")

    def detail_context(self, request: HttpRequest, obj: Evaluation) -> dict[str, Any]:
        comparison = compare(obj)
        done = sum(len(tally.done) for tally in comparison.totals)
        page = Paginator(comparison.rows, CASES_PER_PAGE).get_page(request.GET.get("page"))
        may_read, running = self.may_view(request, Case), obj.status == Status.RUNNING
        return {
            "state": self.state(obj),
            "is_running": running,
            "version": f"{obj.status} {done}",
            "done": done,
            "total": sum(len(tally.trials) for tally in comparison.totals),
            "cost": self.spent(obj),
            "cost_limit": "" if obj.cost_limit is None else money(obj.cost_limit),
            "duration": display.duration(obj.created_at, obj.ended_at),
            "comparison": comparison,
            "summary": _summary(comparison),
            "errors_count": sum(tally.errors for tally in comparison.totals),
            "page": page,
            "cases": _cases_context(obj, comparison, page.object_list) if may_read else [],
            "may_read": may_read,
            "may_cancel": running and self.may_cancel(request, obj),
            "may_add": self.has_add_permission(request),
            "may_delete": self.has_delete_permission(request, obj),
            "may_view_runs": self.may_view(request, Run),
            "may_view_dataset": self.may_view(request, Dataset),
            **self._versions_context(request, obj, comparison),
        }

    def _versions_context(
        self, request: HttpRequest, row: Evaluation, comparison: Comparison
    ) -> dict[str, Any]:
        """Links to the versions, and to publish the one that did better."""
        ids = [candidate["version"] for candidate in row.candidates]
        found = versions.of_agent(row.agent).in_bulk(ids)
        if not self.may_view(request, AgentVersion):
            found = {}
        gain = round(sum(comparison.differences), 6)
        ahead = row.candidates[-1 if gain > 0 else 0]
        # With another model, the version was not tried as it would be published.
        decided = row.status == Status.COMPLETED and gain and not ahead["model"]
        leader = found.get(ahead["version"]) if decided else None
        may_publish = (
            leader
            and self.admin_site.is_registered(AgentRecord)
            and self.admin_site.get_model_admin(AgentRecord).has_change_permission(
                request, row.agent
            )
            and leader.digest != versions.digest_of(row.agent)
        )
        return {
            "columns": [(each["label"], found.get(each["version"])) for each in row.candidates],
            "to_publish": leader if may_publish else None,
        }

    @admin.action(description=_("Cancel selected evaluations"), permissions=["change"])
    def cancel_selected(self, request: HttpRequest, chosen: Iterable[Evaluation]) -> None:
        if not all(self.may_cancel(request, row) for row in chosen):
            raise PermissionDenied

        def cancel(row: Evaluation) -> None:
            if not evaluations.cancel(row):
                raise Conflict(gettext("It has already ended."))
            self.log_change(request, row, gettext("Cancelled."))

        done = ngettext_lazy("Cancelled %d evaluation.", "Cancelled %d evaluations.")
        self.apply(request, chosen, cancel, done=done, refused=_("%(row)s: %(reason)s"))
