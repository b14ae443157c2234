"""A turn that waits for a person, a browser or a child run, and the approvals that it waits on."""

from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from agents_app import clock
from agents_app.db import sql
from agents_app.engine import transitions
from agents_app.engine.changes import Change
from agents_app.models import Approval, Run, ToolCall
from agents_app.realtime.lists import announce_list
from agents_app.tools.base import tool_kinds
from agents_app.turns import silence, streams
from agents_app.turns.data import TurnInput, TurnState
from agents_app.turns.submission import INJECT
from agents_app.turns.transcript import PartialAnswer

from . import states

MOVED_ON = "moved_on"
PERSON_STATES = (states.State.APPROVAL, states.State.CLIENT)


def review(change: Change) -> None:
    """Take in what has been answered, and wait if nothing can run.

    Whoever answers locks the run too, so an answer is either seen here or finds the run waiting.
    """
    run = change.run
    expiry = _expire_approvals(change)
    open_calls = sql.unsettled_calls(run.id)
    deadlines = [time for kind in tool_kinds() for time in kind.review(change, open_calls)]
    statuses = {call.status for call in sql.unsettled_calls(run.id)}
    if not statuses or statuses & states.RUNNABLE:
        return
    if run.parent_id is None:
        answer = PartialAnswer(change.read_log())
        if answer.asks_a_person or states.State.CLIENT in statuses:
            if silence.is_due(run):
                silence.cut(change)
                return
            streams.pause(change, answer)
            if _user_has_moved_on(run):
                move_on(change)
                return
    TurnState.update(change, parked=True)
    transitions.suspend(change, min(filter(None, [expiry, *deadlines]), default=None))


def open_questions(run: Run) -> QuerySet[ToolCall]:
    """The calls that hold this run up until a person answers, its sub-agents' included."""
    held, level = [run.id], [run.id] if run.has_children else []
    while level:
        level = list(
            Run.objects.unfinished()
            .filter(parent__in=level, awaited=True)
            .values_list("id", flat=True)
        )
        held += level
    return ToolCall.objects.filter(run__in=held, status__in=PERSON_STATES)


def move_on(change: Change) -> None:
    """The user has sent a new message instead of answering."""
    transitions.stop(change, MOVED_ON, background_too=False)


def _user_has_moved_on(run: Run) -> bool:
    question = open_questions(run).order_by("created_at").last()
    asked_at = question.created_at if question else run.created_at
    later = Run.objects.in_line(run.conversation_id).filter(position__gt=run.position or 0)
    for stored, created_at, ended_at in later.values_list("input", "created_at", "ended_at"):
        given = TurnInput.from_json(stored)
        if (created_at > asked_at and not given.source) or (
            given.steering == INJECT and not ended_at
        ):
            return True
    return False


def pending_approvals(run: Run) -> QuerySet[Approval]:
    return Approval.objects.filter(call__run=run.id, status=Approval.Status.PENDING)


def decide(
    change: Change,
    approval: Approval,
    user: Any,
    *,
    approved: bool,
    reason: str,
    carry_on: bool,
    responses: dict[str, Any] | None = None,
) -> None:
    """``responses`` answer a request for input. Its server is told of a refusal too."""
    approval.status = Approval.Status.APPROVED if approved else Approval.Status.DENIED
    approval.decided_at, approval.reason = clock.now(), reason
    approval.decided_by = user if user and user.pk is not None else None  # a visitor has no row
    approval.save()
    announce_list(change.run.owner_id)
    decision = {"approved": approved, **({"reason": reason} if reason else {})}
    states.note_answer(change, approval.call, carry_on=carry_on, decision=decision)
    if approval.request:
        states.resume(change, approval.call, responses=responses, declined=not approved)
    elif approved:
        states.release(change, approval.call)
    else:
        states.deny(change, approval.call)
    transitions.resume(change)


def _expire_approvals(change: Change) -> datetime | None:
    """Close the requests whose time is up. Returns when the next one's will be."""
    deadlines = []
    for approval in pending_approvals(change.run).exclude(expires_at=None).select_related("call"):
        assert approval.expires_at
        if approval.expires_at > clock.now():
            deadlines.append(approval.expires_at)
            continue
        approval.status = Approval.Status.EXPIRED
        approval.save(update_fields=["status"])
        announce_list(change.run.owner_id)
        missing = "answered the server's question" if approval.request else "approved it"
        states.drop(change, approval.call, f"nobody {missing} before the request expired")
    return min(deadlines, default=None)
