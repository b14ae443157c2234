"""What a socket reads from the database, each in one trip to a thread."""

from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Q, QuerySet

from agents_app.db import sql
from agents_app.db.connections import in_thread
from agents_app.engine import log
from agents_app.models import Conversation, LogBatch, Message, Run, Status, ToolCall
from agents_app.models.runs import UNFINISHED
from agents_app.services.conversations import keep_open
from agents_app.turns import streams
from agents_app.turns.branches import tree
from agents_app.turns.data import TurnInput
from agents_app.turns.transcript import Part, PartialAnswer, is_settled

# How many finished sub-agents' events are replayed to a client that connects.
CHILDREN_REPLAYED = 50
# The states of an unsettled call, in order. In the last, its output is preliminary.
STAGES = (
    "input-streaming",
    "input-available",
    "approval-requested",
    "approval-responded",
    "output-available",
)


class Update(NamedTuple):
    conversation: Conversation
    turns: list[tuple[Run, list[log.Entry]]]
    children: list[tuple[Run, list[log.Entry]]]


def _turns(conversation_id: UUID) -> QuerySet[Run]:
    return Run.objects.in_line(conversation_id).defer("output", "folded_log").order_by("position")


def update(
    conversation_id: UUID, since: int | None, positions: Mapping[UUID, int]
) -> Update | None:
    """The runs being followed and those from position ``since`` on.

    The first that has unread entries comes with a page of them. ``pages`` reads the rest.
    """
    conversation = sql.conversation(conversation_id)
    if conversation is None:
        return None
    keep_open(conversation)
    if not conversation.next_position:
        return Update(conversation, [], [])  # no turn has ever been accepted
    if since is None:
        placed = Run.objects.filter(conversation=conversation_id, position__isnull=False)
        placed = placed.defer("output", "folded_log")
        children = placed.exclude(parent=None).order_by("-position")[:CHILDREN_REPLAYED]
        # In this order, no turn can be missed that is older than a child that is found.
        runs = list({run.pk: run for run in [*children, *placed.filter(UNFINISHED)]}.values())
    else:
        later = Q(conversation=conversation_id, position__gte=since)
        wanted = Run.objects.filter(later | Q(pk__in=list(positions)))
        runs = list(wanted.defer("output", "folded_log"))
    found = Update(conversation, [], [])
    page: list[log.Entry] = []
    for run in sorted(runs, key=lambda run: run.position or 0):
        position = positions.get(run.id, 0)
        entries = []
        if run.log_length > position and not page:
            entries = LogBatch.objects.page(run.id, position)
        page = page or entries
        (found.children if run.parent_id else found.turns).append((run, entries))
    return found


async def pages(
    run: Run, position: int, first: list[log.Entry], end: int | None = None
) -> AsyncIterator[list[log.Entry]]:
    """The log from ``position`` to ``end``, or to its known length, as fast as it is taken.

    ``first`` has been read already.
    """
    entries = first
    while entries or position < (run.log_length if end is None else end):
        if not (entries := entries or await in_thread(LogBatch.objects.page, run.id, position)):
            return
        yield entries if end is None else entries[: end - position]
        position, entries = position + len(entries), []


def after(accepted: Run, since: int | None) -> Update | None:
    """The update, with no query, if nothing but this new turn has come since that position."""
    assert accepted.conversation
    if accepted.position != (since or 0) + len(TurnInput.of(accepted).messages):
        return None
    return Update(accepted.conversation, [(accepted, [])], [])


def summary_of(child: Run) -> Any:
    """What a sub-agent has written, or its output once its log has expired."""
    if (answer := PartialAnswer(log.scan(child.id))).length:
        return answer.text
    return Run.objects.filter(pk=child.pk).values_list("output", flat=True).first() or ""


def message_with(conversation_id: UUID, call_id: str) -> dict[str, Any] | None:
    """The stored answer that shows this call."""
    call = ToolCall.objects.filter(pk=call_id, run__conversation=conversation_id).first()
    answers = Message.objects.filter(role=Message.Role.ASSISTANT, superseded=False)
    answer = call and answers.filter(run=call.run.root_id or call.run_id).first()
    return answer.as_wire() if answer else None


def answer_at(run: Run, position: int, count: int | None) -> dict[str, Any] | None:
    """The first ``count`` parts of an answer, as they were at this position in its log.

    A snapshot may have shown more, so a call that has got further since is given as it is stored.
    """
    message_id = streams.message_id(run)
    then = PartialAnswer(islice(log.scan(run.id), position)).parts[:count]
    answer = Message.objects.filter(conversation=run.conversation_id, uid=message_id).first()
    stored = {p["toolCallId"]: p for p in (answer.parts if answer else ()) if "toolCallId" in p}
    parts = [
        max(part, stored[part["toolCallId"]], key=_stage)
        if part.get("toolCallId") in stored
        else part
        for part in then
    ]
    return {"id": message_id, "role": "assistant", "parts": parts} if parts else None


def _stage(call: Part) -> int:
    return len(STAGES) if is_settled(call) else STAGES.index(call["state"])


def last_failure(conversation_id: UUID) -> str | None:
    """The id of the last turn's last stream, if that turn failed."""
    run = _turns(conversation_id).last()
    if run is None or run.status != Status.FAILED or tree.has_been_left(run):
        return None
    opened = [entry["stream"] for entry in log.scan(run.id) if entry.get("mark") == "open"]
    return str(opened[-1]) if opened else run.request_id


def turn_of(conversation_id: UUID, stream_id: str) -> Run | None:
    """A first stream has its request's id, and a later one begins with its run's."""
    match = Q(request_id=stream_id)
    with suppress(ValueError):
        match |= Q(pk=UUID(stream_id.partition(".")[0]))
    return _turns(conversation_id).filter(match).last()
