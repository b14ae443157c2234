"""Requests that carry a client's copy of the transcript, and no id of their own.

What is new in the copy says what is wanted: a question, or answers to a turn's open calls.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db.models import Q
from django.utils.translation import gettext as _

from agents_app import idempotency
from agents_app.errors import AgentsError, Conflict, InvalidInput, NotFound
from agents_app.models import Approval, Conversation, Message, Run, Status, ToolCall
from agents_app.models.runs import RunQuerySet
from agents_app.sender import Sender
from agents_app.turns.branches import tree
from agents_app.turns.calls.waiting import open_questions
from agents_app.turns.submission import QUEUE

from . import approvals, attachments, reconciliation, runs, turns
from .conversations import messages_of
from .reconciliation import Wire
from .validation import UserMessage, identifier


def ask(
    conversation: Conversation,
    messages: Sequence[Wire],
    sender: Sender,
    *,
    regenerate: bool = False,
    named: str | None = None,
    key: str = "",
    client_tools: Sequence[Any] = (),
    steering: str = QUEUE,
) -> Run | None:
    """The turn that answers the last message: a new one, unless this request is a repeat.

    ``named`` is the message that the client edits or regenerates. None is for a late repeat,
    whose turn is no longer kept.
    """
    if not (tail := reconciliation.unanswered(messages)):
        raise InvalidInput(_("The last message must be the user's."), field="messages")
    files = attachments.Resolver(conversation, sender)
    last = UserMessage.from_wire(files.resolve(tail[-1]))
    if key:
        request_id = idempotency.digest(identifier(key, "Idempotency-Key"))
    else:
        wish = idempotency.digest([last.id, last.said, regenerate, regenerate and named])
        alike = _turns(conversation).filter(request_id__startswith=wish).last()
        if alike and _is_repeat(alike, conversation, regenerate, named):
            return alike
        if not (alike or regenerate or named) and _is_stored(conversation, last):
            return _turns(conversation).filter(_asking(last)).last()
        # Two copies that arrive together make the same id, and so the same turn.
        request_id = f"{wish}.{alike.id.hex}" if alike else wish
    questions = [*reconciliation.readable(files.readable(tail[:-1])), last]
    return turns.submit_transcript(
        conversation, request_id, questions, client_tools, steering=steering, sender=sender
    ).run


def _is_repeat(alike: Run, conversation: Conversation, regenerate: bool, named: str | None) -> bool:
    """A person may also mean to do the same thing twice, as in regenerating or undoing an edit."""
    if not alike.ended or not (regenerate or named):
        return True
    if alike.status != Status.COMPLETED:
        return False
    if regenerate:
        replaced = conversation.messages.filter(role=Message.Role.ASSISTANT, superseded=True)
        return replaced.filter(uid=named or "").exists()
    return alike == _turns(conversation).last() and not tree.has_been_left(alike)


def _asking(message: UserMessage) -> Q:
    return Q(messages__uid=message.id, messages__superseded=False)


def _is_stored(conversation: Conversation, message: UserMessage) -> bool:
    row = messages_of(conversation.id).filter(uid=message.id, role=Message.Role.USER).first()
    if row and row.digest:  # A guard rewrote it.
        return idempotency.matches(row.digest, message.said)
    return bool(row and row.parts == message.parts)


def answer(
    conversation: Conversation,
    user: Any,
    message_id: Any,
    parts: Sequence[Wire],
    forms: Mapping[str, Any],
) -> Run:
    """Take from a copy of an answer the decisions and browser results that its turn waits for.

    Nothing else in it is read. ``forms`` has the answers to requests for input, by approval.
    """
    run = None
    with suppress(ValueError):
        run = _turns(conversation).filter(pk=UUID(identifier(message_id, "message id"))).first()
    if run is None:
        message = _("This conversation has no such answer to go on from. Send a new message.")
        raise NotFound(message, field="messages")
    given = {part["toolCallId"]: part for part in parts if "toolCallId" in part}
    refusals = []
    for call in open_questions(run).order_by("created_at"):
        try:
            _answer_call(call, user, given.get(call.id, {}), forms)
        except Conflict:
            continue  # The first answer stands, and the client is about to be shown it.
        except AgentsError as refusal:
            refusals.append(refusal)
    if refusals:
        raise refusals[0]
    return run


def _answer_call(call: ToolCall, user: Any, part: Wire, forms: Mapping[str, Any]) -> None:
    state, decision = part.get("state"), part.get("approval")
    if call.status == ToolCall.Status.CLIENT:
        if state == "output-available":
            approvals.answer_call(call, output=part.get("output"))
        elif state == "output-error":
            approvals.answer_call(call, error=str(part.get("errorText") or ""))
    elif state == "approval-responded" and isinstance(decision, dict):
        # A call may ask more than once, and the copy may hold the answer to an earlier request.
        for asked in Approval.objects.filter(call=call, status=Approval.Status.PENDING):
            if str(asked.id) == decision.get("id"):
                approved: Any = decision.get("approved")
                reason, answers = decision.get("reason") or "", forms.get(str(asked.id))
                approvals.decide(user, asked, approved=approved, reason=reason, answers=answers)


def current_turn(conversation: Conversation) -> Run | None:
    return _turns(conversation).unfinished().first()


def cancel(conversation: Conversation) -> list[Run]:
    """Stop its unfinished turns. The last goes first, so that none starts in the meantime."""
    return [run for run in _turns(conversation).unfinished().reverse() if runs.cancel(run)]


def _turns(conversation: Conversation) -> RunQuerySet:
    return Run.objects.in_line(conversation).defer("output").order_by("position")
