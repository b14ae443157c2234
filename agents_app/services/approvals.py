"""Answering what a turn is waiting for: approvals, and calls of the browser's tools."""

from typing import Any

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.agents.base import declared_agents
from agents_app.auth import tenants
from agents_app.auth.access import Reach, agents_for, owned_by
from agents_app.engine import origin, transitions
from agents_app.engine.changes import changing
from agents_app.errors import Conflict, Forbidden, InvalidInput, NotFound
from agents_app.mcp.client import elicitation
from agents_app.models import Approval, Conversation, Run, ToolCall, Visitor
from agents_app.sender import Sender
from agents_app.turns.browser_tools import checked_answer
from agents_app.turns.calls import states, waiting
from agents_app.workflows.definition import WORKFLOW

from .input_guard import guarded

MAX_REASON_CHARS = 2000


def approvals_for(user: Any) -> QuerySet[Approval]:
    """Those of the user's own conversations, and those that need a permission the user has."""
    reach = Reach(user)
    home, tenant = "call__run__conversation__agent", "call__run__tenant"
    # The user's workflow may prompt an agent that is not public, and nobody else could answer.
    private = [slug for slug, agent in declared_agents.items() if not agent.public]
    prompted = Q(call__run__root__kind=WORKFLOW) | Q(call__run__parent__kind=WORKFLOW)
    prompted &= Q(**{f"{home}__in": agents_for(user).filter(slug__in=private)})
    own = owned_by(user, "call__run__owner") & (reach.rows(home, tenant) | prompted)
    return Approval.objects.filter(
        own | for_deciders(user),
        call__run__tenant__in=reach.tenants,
        call__run__conversation__deleted_at=None,
    )


def for_deciders(user: Any) -> Q:
    if user.is_active and getattr(user, "is_superuser", False):
        return ~Q(permission="")
    return Q(permission__in=user.get_all_permissions())


def may_decide(user: Any, approval: Approval, *, any_tenant: bool = False) -> bool:
    """``any_tenant`` is for a caller that has applied its own rule for tenants, as the admin."""
    if not (any_tenant or tenants.belongs(user, approval.call.run.tenant)):
        return False
    if approval.permission:
        return bool(user.has_perm(approval.permission))
    if isinstance(user, Visitor):
        return approval.call.run.visitor == user.key
    return bool(user.is_active and approval.call.run.owner_id == user.pk)


def decide(
    user: Any,
    approval: Approval,
    *,
    approved: bool,
    reason: str = "",
    carry_on: bool = True,
    answers: Any = None,
    any_tenant: bool = False,
) -> Approval:
    """The first decision stands; any later one is a ``Conflict``.

    With ``carry_on`` off, the turn ends once its calls are settled instead of asking the model.
    ``answers`` fill in the forms of a request for input: ``{request's key: {field: value}}``.
    """
    origin.refuse_in_trial()
    if not isinstance(approved, bool):
        raise InvalidInput(_("“approved” must be true or false."), field="approved")
    if not isinstance(reason, str) or len(reason) > MAX_REASON_CHARS:
        message = _("A reason must be text of at most %d characters.") % MAX_REASON_CHARS
        raise InvalidInput(message, field="reason")
    if not may_decide(user, approval, any_tenant=any_tenant):
        raise Forbidden(_("Someone else has to decide on this call."))
    if reason or answers:
        run = approval.call.run
        reason = _guarded(run, reason, "reason", user)
        answers = _guarded(run, answers, "answer", user)
    with changing(Run.objects.filter(pk=approval.call.run_id)) as change:
        if change is None:
            raise NotFound(_("The conversation has been deleted."))
        approval.refresh_from_db(fields=["status", "decided_at", "decided_by", "reason"])
        if approval.status != Approval.Status.PENDING:
            message = _("This request is no longer open: it was %s.")
            raise Conflict(message % approval.get_status_display())
        if change.run.ended:
            raise Conflict(_("This request is no longer open: the answer has ended."))
        if approval.expires_at and approval.expires_at <= clock.now():
            raise Conflict(_("This request is no longer open: it has expired."))
        responses = None
        if approval.request:
            responses = elicitation.responses(approval.request, answers, approved=approved)
        elif answers:
            raise InvalidInput(_("This request has no form to fill in."), field="answers")
        waiting.decide(
            change,
            approval,
            user,
            approved=approved,
            reason=reason,
            carry_on=carry_on,
            responses=responses,
        )
    return approval


def _guarded(run: Run, value: Any, source: str, user: Any = None) -> Any:
    assert run.conversation
    return guarded(run.conversation, value, source, user=user, sender=Sender.from_json(run.sender))


def find_call(conversation: Conversation, call_id: str) -> ToolCall:
    call = ToolCall.objects.filter(pk=call_id, run__conversation=conversation).first()
    if call is None:
        raise NotFound(_("This conversation has no such tool call."), field="toolCallId")
    return call


def answer_call(
    call: ToolCall, *, output: Any = None, error: str | None = None, carry_on: bool = True
) -> None:
    """Store the browser's result for one of its own tools. The first result stands."""
    origin.refuse_in_trial()
    if not call.for_client:
        raise Forbidden(_("Only the server can answer this tool call."))
    output, error = _guarded(call.run, [output, error], "tool_result")
    settle = checked_answer(call, output, error)
    with changing(Run.objects.filter(pk=call.run_id)) as change:
        open_call = ToolCall.objects.filter(pk=call.pk, status=ToolCall.Status.CLIENT)
        if change is None or change.run.ended or not open_call.exists():
            raise Conflict(_("This tool call is not waiting for a result."))
        states.note_answer(change, call, carry_on=carry_on)
        settle(change)
        transitions.resume(change)
