from collections.abc import Iterable
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.errors import AgentsError
from agents_app.evaluation.running import EVALUATION
from agents_app.knowledge.documents import INDEXING
from agents_app.knowledge.querysets import SYNC
from agents_app.models import Approval, Conversation, Incident, Run, Schedule, Status, Step
from agents_app.models.runs import TRIAL
from agents_app.schedules.actions import METHOD
from agents_app.sender import Sender
from agents_app.services import runs, workflows
from agents_app.services.incidents import banner_of
from agents_app.turns.ending_hooks import HOOK
from agents_app.turns.finish_reasons import cut_notice, finish_reason_of
from agents_app.turns.requests.reading import Requests, asks_a_model
from agents_app.turns.submission import TURN
from agents_app.usage.limits import money, unpriced_requests
from agents_app.webhooks.deliveries import WEBHOOK
from agents_app.workflows.batches import BATCH, progress_of
from agents_app.workflows.definition import WORKFLOW
from agents_app.workflows.fibers import FIBER
from agents_app.workflows.journal import WorkflowInput
from agents_app.workflows.routines import CallInput

from . import model_requests, overview, timeline, waterfall
from .base import starts_with
from .case_actions import MakesCases
from .display import duration, readable, status_badge, with_note
from .feedback import RatingFilter
from .guards import decisions_context
from .run_actions import RunOperations
from .service_forms import EventForm, StartWorkflowForm, form_page

MAX_EVENTS = 100
MAX_FAILURES = 50
START_PERMISSION = "agents_app.add_run"


class KindFilter(admin.SimpleListFilter):
    """Django's own would scan the table for the values."""

    title = _("kind")
    parameter_name = "kind"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [
            (TURN, _("turn")),
            (WORKFLOW, _("workflow")),
            (BATCH, _("batch")),
            (EVALUATION, _("evaluation")),
            (TRIAL, _("trial")),
            (FIBER, _("fiber")),
            (METHOD, _("method")),
            (WEBHOOK, _("webhook")),
            (HOOK, _("hook")),
            ("reply", _("reply")),
            ("title", _("title")),
            (INDEXING, _("indexing")),
            (SYNC, _("knowledge sync")),
        ]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Run]) -> QuerySet[Run]:
        return queryset.filter(kind=self.value()) if self.value() else queryset


def _step_context(step: Step) -> dict[str, Any]:
    return {
        "row": step,
        "state": status_badge(step),
        "duration": duration(step.started_at, step.settled_at),
        "values": _labelled((_("Input"), step.input), (_("Output"), step.output)),
    }


def _labelled(*values: tuple[Any, Any]) -> list[tuple[Any, str]]:
    return [(label, readable(value)) for label, value in values if value not in (None, [], {})]


def _progress(run: Run) -> dict[str, Any]:
    total, completed, failed = progress_of(run)
    figures = {"total": total, "failed": failed, "done": completed + failed}
    summary = gettext("%(done)d of %(total)d done, %(failed)d failed") % figures
    return figures | {"summary": summary}


def _batch_context(run: Run) -> dict[str, Any]:
    failed = run.steps.filter(status=Step.Status.FAILED).defer("input", "output")
    failures = list(failed.order_by("index")[:MAX_FAILURES])
    return {"batch": _progress(run) | {"failures": failures}}


def _sender_context(run: Run) -> dict[str, Any]:
    sender = Sender.from_json(run.sender)
    contexts = _labelled(
        (_("Context from the server"), sender.server_context),
        (_("Context from the client"), sender.client_context),
    )
    return {"sender": sender, "contexts": contexts}


def _requests_context(request: HttpRequest, run: Run, *, may_read: bool) -> dict[str, Any]:
    if not asks_a_model(run):
        return {}
    made = Requests(run)
    return {
        "waterfall": waterfall.draw(run, made.outlines()),
        "requests_kept": made.kept,
        "requests": model_requests.context(request, made) if may_read else None,
    }


def _cost_of(tree: timeline.Tree | None) -> str:
    total = sum(node.run.cost for node in tree.nodes) if tree else 0
    if not (tree and total):
        return ""
    rows = Run.objects.filter(pk__in=[node.run.pk for node in tree.nodes])
    partly_priced = any(unpriced_requests(run) != 0 for run in rows.defer("input", "output"))
    return _("at least %s") % money(total) if partly_priced else money(total)


@admin.register(Run)
class RunAdmin(MakesCases, RunOperations):
    actions = (*RunOperations.actions, "make_cases")
    detail_template = "admin/agents_app/run/detail.html"
    change_list_template = "admin/agents_app/run/change_list.html"
    list_display = ("heading", "outcome", "agent", "whose", "created_at", "duration", "tokens")
    list_filter = ("status", KindFilter, "agent", RatingFilter, "created_at")
    lookups = (
        "status",
        "rating",
        "kind",
        "agent",
        "created_at",
        "owner",
        "conversation",
        "schedule",
        "parent",
    )
    search_help_text = _("A run's id or its start, an error's reference, a username or an email.")

    def title_of(self, row: Run) -> str:
        name = runs.name_of(row) or row.agent or row.kind
        return (
            gettext("%(name)s, for %(user)s") % {"name": name, "user": row.user}
            if row.user
            else str(name)
        )

    @admin.display(description=_("run"))
    def heading(self, run: Run) -> str:
        return with_note(self.title_of(run), self._kind_and_id(run))

    def _kind_and_id(self, run: Run) -> str:
        if name := runs.name_of(run):
            return f"{run} ({name})"
        if run.is_trial:
            return str(run)
        if run.parent_id and not run.root_id:
            return gettext("%s (item of a batch)") % run
        return gettext("%s (sub-agent)") % run if run.parent_id else str(run)

    @admin.display(description=_("status"))
    def outcome(self, run: Run) -> str:
        progress = _progress(run)["summary"] if run.kind == BATCH else ""
        return with_note(self.state(run), run.error_code or progress)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        """Only a batch's row needs its checkpoint."""
        listing = super().get_changelist_instance(request)
        batches = {run.pk: run for run in listing.result_list if run.kind == BATCH}
        for pk, state in Run.objects.filter(pk__in=batches).values_list("pk", "checkpoint"):
            batches[pk].checkpoint = state
        return listing

    @admin.display(description=_("duration"))
    def duration(self, run: Run) -> str:
        return duration(run.started_at, run.ended_at)

    @admin.display(description=_("tokens"))
    def tokens(self, run: Run) -> str:
        return f"{run.input_tokens} / {run.output_tokens}"

    def get_queryset(self, request: HttpRequest) -> QuerySet[Run]:
        return super().get_queryset(request).defer("checkpoint", "output", "folded_log")

    def list_context(self, request: HttpRequest) -> dict[str, Any]:
        may_start = request.user.has_perm(START_PERMISSION)
        return super().list_context(request) | {"may_start": may_start}

    def with_id(self, term: str) -> list[Q]:
        return [*super().with_id(term), starts_with("faults__id", term)]

    def detail_context(self, request: HttpRequest, obj: Run) -> dict[str, Any]:
        incidents = []
        if self.may_view(request, Incident):
            incidents = list(obj.incidents.order_by("opened_at").prefetch_related("attempts"))
        tree = timeline.tree_of(obj)
        may_read = self.may_view(request, Conversation, obj.conversation)
        return {
            **_requests_context(request, obj, may_read=may_read),
            **self.operations_context(request, obj),
            **self.case_context(request, obj),
            **self.routine_context(request, obj),
            **decisions_context(self, request, run=obj),
            **_sender_context(obj),
            "may_view_schedule": obj.kind != WEBHOOK and self.may_view(request, Schedule),
            "state": self.state(obj),
            "duration": self.duration(obj),
            "finish_reason": finish_reason_of(obj),
            "cut_notice": cut_notice(obj),
            "banner": banner_of(obj),
            "incidents": incidents,
            "faults": obj.faults.order_by("-created_at"),
            "approvals": self._pending(request, obj, tree),
            "tree": tree,
            "cost": obj.cost and money(obj.cost),
            "unpriced": unpriced_requests(obj),
            "tree_cost": _cost_of(tree),
            "events": timeline.events_of(obj, incidents),
            "may_read": may_read,
        }

    def _pending(
        self, request: HttpRequest, run: Run, tree: timeline.Tree | None
    ) -> list[Approval]:
        """The approvals that hold up the run's tree, as far as this user may see them."""
        members = [node.run for node in tree.nodes] if tree else [run]
        rows = Approval.objects.filter(call__run__in=members, status=Approval.Status.PENDING)
        rows = rows.select_related("call").order_by("created_at")
        return [row for row in rows if self.may_view(request, Approval, row)]

    # Workflows, fibers and scheduled methods

    def routine_context(self, request: HttpRequest, run: Run) -> dict[str, Any]:
        if run.kind in (TURN, TRIAL):
            return {}
        if run.kind == BATCH:
            return _batch_context(run)
        context = {
            "name": runs.name_of(run),
            "values": _labelled(
                (_("Input"), CallInput.of(run).arguments),
                (_("Snapshot"), runs.snapshot_of(run)),
                (_("Output"), run.output),
            ),
        }
        return context | self._workflow_context(request, run) if run.kind == WORKFLOW else context

    def _workflow_context(self, request: HttpRequest, run: Run) -> dict[str, Any]:
        allowed = self.has_operate_permission(request, run)
        failed = run.status == Status.FAILED
        successor = workflows.successor_of(run) if failed else None
        latest = run.events.order_by("-pk")[:MAX_EVENTS]
        return {
            "is_workflow": True,
            "steps": [*map(_step_context, run.steps.all())],
            "signals": [(event, readable(event.payload)) for event in latest],
            "resumed_from": WorkflowInput.of(run).resumed_from,
            "successor": successor,
            "may_signal": allowed and not run.ended,
            "may_resume": allowed and failed and not successor,
        }

    def get_urls(self) -> list[URLPattern]:
        guarded = self.admin_site.admin_view
        return [
            path("overview/", guarded(partial(overview.render, self)), name="agents_app_overview"),
            path("start/", guarded(self.start_view), name=self.url_name("start")),
            path("<object_id>/signal/", guarded(self.signal_view), name=self.url_name("signal")),
            self.button("resume", self.resume_one),
            *super().get_urls(),
        ]

    def start_view(self, request: HttpRequest) -> HttpResponse:
        if not request.user.has_perm(START_PERMISSION):
            raise PermissionDenied
        return form_page(self, request, StartWorkflowForm, _("Start a workflow"), _("Start"))

    def signal_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        run = self.find(request, object_id)
        if not self.has_operate_permission(request, run):
            raise PermissionDenied
        if run.kind != WORKFLOW:
            raise Http404
        step = run.steps.filter(kind=Step.Kind.EVENT, settled_at=None).first()
        title = gettext("Send an event to %s") % run
        awaited = step.input["event"] if step else ""
        return form_page(self, request, EventForm, title, _("Send"), run=run, awaited=awaited)

    def resume_one(self, request: HttpRequest, chosen: Iterable[Run]) -> None:
        ((run, _same),) = self._runs(request, chosen)
        try:
            with transaction.atomic():
                successor, created = workflows.resume(run)
                done = gettext("Resumed as %s.") % successor
                if created:
                    self.log_change(request, run, done)
        except AgentsError as error:
            self.message_user(request, str(error), messages.WARNING)
        else:
            self.message_user(request, done, messages.SUCCESS)
