from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, path
from django.utils.text import Truncator
from django.utils.translation import gettext, ngettext_lazy
from django.utils.translation import gettext_lazy as _

from agents_app.models import Conversation, Run, Schedule
from agents_app.models.schedules import FAILING, LISTED
from agents_app.services import schedules

from . import display
from .base import ActionAdmin
from .service_forms import EditScheduleForm, ScheduleForm, form_page

State = Schedule.Status
MAX_HISTORY = 20


class AgentFilter(admin.RelatedFieldListFilter):
    """Offers no "empty" choice: every listed schedule has an agent."""

    include_empty_choice = False


class FailingFilter(admin.SimpleListFilter):
    title = _("failing")
    parameter_name = "failing"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("yes", _("Yes"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Schedule]) -> QuerySet[Schedule]:
        return queryset.filter(FAILING) if self.value() == "yes" else queryset


@admin.register(Schedule)
class ScheduleAdmin(ActionAdmin):
    detail_template = "admin/agents_app/schedule/detail.html"
    list_display = ("heading", "state", "next_run", "repeats", "agent", "owner", "failures")
    list_filter = ("status", FailingFilter, ("agent", AgentFilter), "created_at")
    lookups = ("status", "failing", "agent", "created_at", "owner")
    search_help_text = _("A schedule's id or its start, a method, a username or an email.")
    actions = ("pause_selected", "resume_selected", "run_selected", "cancel_selected")
    confirmations = {
        "cancel": _("These schedules are cancelled for good. To stop one for a while, pause it.")
    }

    def title_of(self, row: Schedule) -> str:
        return Truncator(" ".join(row.prompt[:200].split())).chars(60) or row.method or str(row)

    @admin.display(description=_("schedule"))
    def heading(self, row: Schedule) -> str:
        return self.title_of(row)

    @admin.display(description=_("status"))
    def state(self, row: Schedule) -> str:
        if row.failures and row.status == State.DONE:
            return display.badge("failed", _("failed"))
        failing = row.failures and row.status in (State.ACTIVE, State.PAUSED)
        return display.with_note(super().state(row), gettext("failing") if failing else "")

    @admin.display(description=_("next run"))
    def next_run(self, row: Schedule) -> str | None:
        times = display.next_times(row)
        return display.with_note(times[0], row.time_zone) if times else None

    @admin.display(description=_("repeats"))
    def repeats(self, row: Schedule) -> str:
        if row.cron:
            return f"{row.cron} ({row.time_zone})"
        return gettext("every %s") % display.seconds(row.every) if row.every else gettext("once")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Schedule]:
        return super().get_queryset(request).filter(LISTED)

    def with_text(self, term: str) -> Q:
        return Q(method=term)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("agents_app.add_schedule")

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        return form_page(self, request, ScheduleForm, _("Add schedule"), _("Schedule"))

    def edit_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        row = self.find(request, object_id)
        self.check_may_change(request, [row])
        if refusal := schedules.change_refusal(row):
            self.message_user(request, refusal, messages.WARNING)
            return HttpResponseRedirect(self.address("change", row.pk))
        return form_page(self, request, EditScheduleForm, _("Edit schedule"), _("Save"), row=row)

    def detail_context(self, request: HttpRequest, obj: Schedule) -> dict[str, Any]:
        buttons = [
            ("pause", _("Pause"), obj.status == State.ACTIVE),
            ("resume", _("Resume"), obj.status in (State.PAUSED, State.SET_ASIDE)),
            ("run", _("Run now"), obj.status != State.CANCELLED),
            ("cancel", _("Cancel this schedule"), obj.status in schedules.LIVE),
        ]
        may_change = self.has_change_permission(request, obj)
        history = obj.runs.defer("input", "checkpoint", "output").order_by("-created_at")
        return {
            "state": self.state(obj),
            "repeats": self.repeats(obj),
            "next_times": display.next_times(obj),
            "content": display.readable(obj.prompt or obj.payload),
            "buttons": [(name, label) for name, label, fits in buttons if fits and may_change],
            "may_edit": may_change and not schedules.change_refusal(obj),
            "declared": obj.key.startswith(schedules.DECLARED),
            "may_read": self.may_view(request, Conversation, obj.conversation),
            "may_view_runs": self.may_view(request, Run),
            "history": [
                (run, display.duration(run.started_at, run.ended_at))
                for run in history[:MAX_HISTORY]
            ],
        }

    def get_urls(self) -> list[URLPattern]:
        edit = self.admin_site.admin_view(self.edit_view)
        return [
            path("<object_id>/edit/", edit, name=self.url_name("edit")),
            self.button("pause", self.pause_selected),
            self.button("resume", self.resume_selected),
            self.button("run", self.run_selected),
            self.button("cancel", self.cancel_selected),
            *super().get_urls(),
        ]

    @admin.action(description=_("Pause selected schedules"), permissions=["change"])
    def pause_selected(self, request: HttpRequest, chosen: QuerySet[Schedule]) -> None:
        done = ngettext_lazy("Paused %d schedule.", "Paused %d schedules.")
        self.change_each(request, chosen, schedules.pause, gettext("Paused."), done)

    @admin.action(description=_("Resume selected schedules"), permissions=["change"])
    def resume_selected(self, request: HttpRequest, chosen: QuerySet[Schedule]) -> None:
        done = ngettext_lazy("Resumed %d schedule.", "Resumed %d schedules.")
        self.change_each(request, chosen, schedules.resume, gettext("Resumed."), done)

    @admin.action(description=_("Run selected schedules now"), permissions=["change"])
    def run_selected(self, request: HttpRequest, chosen: QuerySet[Schedule]) -> None:
        done = ngettext_lazy("Started %d schedule.", "Started %d schedules.")
        self.change_each(request, chosen, schedules.run_now, gettext("Started."), done)

    @admin.action(description=_("Cancel selected schedules"), permissions=["change"])
    def cancel_selected(self, request: HttpRequest, chosen: QuerySet[Schedule]) -> None:
        done = ngettext_lazy("Cancelled %d schedule.", "Cancelled %d schedules.")
        self.change_each(request, chosen, schedules.cancel, gettext("Cancelled."), done)
