"""The queue of tool calls that wait for a person."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import PermissionDenied
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext, ngettext, ngettext_lazy
from django.utils.translation import gettext_lazy as _

from agents_app.agents.base import declared_agents
from agents_app.errors import Conflict
from agents_app.models import Approval, Conversation, Run
from agents_app.models.tool_calls import PENDING_FIRST
from agents_app.services import approvals
from agents_app.tools.function import registered_tools

from . import display
from .base import ActionAdmin, starts_with
from .input_forms import input_forms

PENDING = Q(status=Approval.Status.PENDING)
MAX_LISTED_CHARS = 600
# The services are asked about ``any_tenant``, as the admin has its own rule for tenants.


def is_decider(user: Any) -> bool:
    """Whether a deployed tool, or a request still open, names a permission that the user has."""
    tools = chain(registered_tools.values(), *(agent.tools for agent in declared_agents.values()))
    named = {tool.approval_permission for tool in tools} - {""}
    open_requests = Approval.objects.filter(PENDING, approvals.for_deciders(user))
    return any(map(user.has_perm, named)) or open_requests.exists()


def can_decide(request: HttpRequest, approval: Approval) -> bool:
    pending = approval.status == Approval.Status.PENDING
    return pending and approvals.may_decide(request.user, approval, any_tenant=True)


def left_to_read(approval: Approval) -> str:
    """What to do first, unless the list shows all that there is to decide on."""
    if approval.request:
        return gettext("Read the question to answer")
    if len(display.exact(approval.call.arguments)) > MAX_LISTED_CHARS:
        return gettext("Read it all to decide")
    return ""


@admin.register(Approval)
class ApprovalAdmin(ActionAdmin):
    detail_template = "admin/agents_app/approval/detail.html"
    list_filter = lookups = ("status", "created_at")
    list_select_related = ("call__run__agent", "call__run__owner", "decided_by")
    sortable_by = ()
    owner_field = "call__run__owner"
    search_help_text = _("An approval's or run's id or its start, a tool, a username or an email.")
    actions = ("approve_selected", "deny_selected")

    def title_of(self, row: Approval) -> str:
        return gettext("%(tool)s, for %(user)s") % {
            "tool": row.call.name,
            "user": self.owner(row) or "-",
        }

    @admin.display(description=_("tool"))
    def tool(self, approval: Approval) -> str:
        return approval.call.name

    @admin.display(description=_("arguments"))
    def arguments(self, approval: Approval) -> str:
        text = display.shortened(display.exact(approval.call.arguments), MAX_LISTED_CHARS)
        return format_html('<pre class="agents-arguments">{}</pre>', text)

    @admin.display(description=_("agent"))
    def agent(self, approval: Approval) -> Any:
        return approval.call.run.agent

    @admin.display(description=_("owner"))
    def owner(self, approval: Approval) -> Any:
        return approval.call.run.user

    def columns(self, request: HttpRequest) -> Any:
        @admin.display(description=_("decision"))
        def decision(approval: Approval) -> str:
            if not can_decide(request, approval):
                return display.decision(approval)
            if step := left_to_read(approval):
                page = self.address("change", approval.pk)
                return format_html('<a href="{}">{}</a>', page, step)
            return format_html(
                '<input type="submit" formnovalidate formaction="{}" value="{}"> '
                '<input type="submit" formnovalidate formaction="{}" value="{}" '
                'class="agents-danger">',
                *(self.address("approve", approval.pk), _("Approve")),
                *(self.address("deny", approval.pk), _("Deny")),
            )

        return ("tool", "arguments", "state", decision, "owner", "agent", "created_at")

    def sees_all(self, request: HttpRequest) -> bool:
        return super().has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Approval | None = None) -> bool:
        if obj is None:
            return self.sees_all(request) or is_decider(request.user)
        decides = bool(obj.permission) and approvals.may_decide(request.user, obj, any_tenant=True)
        return decides or super().has_view_permission(request, obj)

    def has_module_permission(self, request: HttpRequest) -> bool:
        # The sign-in page asks this of anonymous visitors too.
        return request.user.is_active and self.has_view_permission(request)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_ordering(self, request: HttpRequest) -> Any:
        one_status = "status__exact" in request.GET
        return ["-created_at"] if one_status else [PENDING_FIRST.asc(), "-created_at"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Approval]:
        rows = super().get_queryset(request).select_related(*self.list_select_related)
        if not self.sees_all(request):
            rows = rows.filter(approvals.for_deciders(request.user))
        unused = ("output", "run__input", "run__checkpoint", "run__output")
        return rows.defer(*(f"call__{field}" for field in unused))

    def with_id(self, term: str) -> list[Q]:
        return [*super().with_id(term), starts_with("call__run__id", term)]

    def with_text(self, term: str) -> Q:
        return Q(call__name=term)

    def detail_context(self, request: HttpRequest, obj: Approval) -> dict[str, Any]:
        run = obj.call.run
        return {
            "run": run,
            "state": self.state(obj),
            "arguments": display.exact(obj.call.arguments),
            "decision": display.decision(obj),
            "can_decide": can_decide(request, obj),
            "input_forms": input_forms(obj, disabled=not can_decide(request, obj)),
            "max_reason_chars": approvals.MAX_REASON_CHARS,
            "may_view_run": self.may_view(request, Run, run),
            "may_read": self.may_view(request, Conversation, run.conversation),
        }

    def get_urls(self) -> list[URLPattern]:
        return [
            self.post_route("answer", self.answer_view, self.has_view_permission),
            self.button("approve", self._approve),
            self.button("deny", self.deny_selected),
            *super().get_urls(),
        ]

    def answer_view(self, request: HttpRequest, approval: Approval) -> HttpResponse:
        """A refused answer comes back with what was typed."""
        if not (approval.request and approvals.may_decide(request.user, approval, any_tenant=True)):
            raise PermissionDenied
        forms = input_forms(approval, request.POST)
        if all(form.is_valid() for form in forms):
            answers = {form.key: form.answer for form in forms}
            done = ngettext_lazy("The answer was sent.", "The answers were sent.")
            if self._decide(request, [approval], done, approved=True, answers=answers):
                return HttpResponseRedirect(self.after_button(approval))
        context = self.detail_context(request, approval) | {"input_forms": forms, "errors": True}
        return self.page(request, self.detail_template, approval, **context)

    def after_button(self, obj: Approval) -> str:
        return self.address("changelist")

    # Who may decide is for the service to say, one request at a time.
    @admin.action(description=_("Approve selected calls"), permissions=["view"])
    def approve_selected(self, request: HttpRequest, chosen: QuerySet[Approval]) -> None:
        # “Select all” also takes in other pages, and requests that came after this one was drawn.
        ticked = request.POST.getlist(ACTION_CHECKBOX_NAME)
        unseen = chosen.filter(PENDING).exclude(pk__in=ticked).count()
        self._approve(request, chosen.filter(pk__in=ticked), from_list=True)
        if unseen:
            skipped = ngettext(
                "Skipped %d call that was not on the page. Read it to decide.",
                "Skipped %d calls that were not on the page. Read them to decide.",
                unseen,
            )
            self.message_user(request, skipped % unseen, messages.WARNING)

    def _approve(
        self, request: HttpRequest, chosen: Iterable[Approval], *, from_list: bool = False
    ) -> None:
        done = ngettext_lazy("Approved %d call.", "Approved %d calls.")
        self._decide(request, chosen, done, approved=True, from_list=from_list)

    @admin.action(description=_("Deny selected calls"), permissions=["view"])
    def deny_selected(self, request: HttpRequest, chosen: QuerySet[Approval]) -> None:
        done = ngettext_lazy("Denied %d call.", "Denied %d calls.")
        self._decide(request, chosen, done, approved=False)

    def _decide(
        self,
        request: HttpRequest,
        chosen: Iterable[Approval],
        done: Any,
        *,
        approved: bool,
        answers: dict[str, Any] | None = None,
        from_list: bool = False,
    ) -> int:
        reason = request.POST.get("reason", "").strip()
        entry = gettext("Approved.") if approved else gettext("Denied.")

        def decide(approval: Approval) -> None:
            if from_list and can_decide(request, approval) and (step := left_to_read(approval)):
                raise Conflict(gettext("The list does not show all of it. %s.") % step)
            approvals.decide(
                request.user,
                approval,
                approved=approved,
                reason=reason,
                answers=answers,
                any_tenant=True,
            )
            self.log_change(request, approval, entry)

        refused = _("Did not decide on %(row)s. %(reason)s")
        return self.apply(request, chosen, decide, done=done, refused=refused)
