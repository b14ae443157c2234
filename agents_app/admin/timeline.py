"""What happened to a run, in order. The log adds detail for as long as it is kept."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Q
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from agents_app.engine import log
from agents_app.models import ENDINGS, Incident, Message, Run, Status, ToolCall
from agents_app.turns.data import TurnInput
from agents_app.turns.transcript import Part
from agents_app.workflows.batches import BATCH

from .display import duration, readable, status_badge
from .transcript import blocks_of, result_of


@dataclass
class Event:
    time: datetime
    label: str
    state: str = ""
    blocks: list[dict[str, Any]] = field(default_factory=list)
    """What was said. Shown only to those who may read the conversation."""
    error: str = ""
    offset: str = ""
    incident_id: UUID | None = None


def events_of(run: Run, incidents: Sequence[Incident] = ()) -> list[Event]:
    messages = list(run.messages.order_by("position"))
    accepted = Event(run.created_at, _("Accepted"), Status.QUEUED)
    if task := run.parent_id and TurnInput.of(run).task:
        accepted.blocks = blocks_of([{"type": "text", "text": task}], Message.Role.USER)
    for message in messages:
        if message.role == Message.Role.USER:
            accepted.blocks += blocks_of(message.parts, message.role)
    progress = _from_log(run) or list(_from_rows(run, messages))
    progress += map(_tool_event, run.tool_calls.all())
    for incident in incidents:
        progress += _interruptions(incident)
    events = [accepted, *sorted(progress, key=lambda event: event.time)]
    if run.ended_at:
        # The last batch is stamped just after the ending that it commits with.
        for event in events:
            event.time = min(event.time, run.ended_at)
        events.append(Event(run.ended_at, _status(run.status), run.status, error=run.error))
    for event in events:
        event.offset = duration(run.created_at, event.time)
    return events


def _status(status: str) -> str:
    return str(capfirst(Status(status).label))


def _from_log(run: Run) -> list[Event]:
    events: list[Event] = []
    written: list[tuple[Event, Part]] = []
    streaming: dict[str, Part] = {}
    for time, entries in log.timed(run):
        for entry in entries:
            match entry:
                case {"mark": "status", "status": status} if status not in ENDINGS:
                    events.append(Event(time, _status(status), status))
                case {"type": "text-start" | "reasoning-start" as kind, "id": key}:
                    streaming[key] = {"type": kind.removesuffix("-start"), "text": ""}
                    events.append(Event(time, _("Model output")))
                    written.append((events[-1], streaming[key]))
                case {"id": key, "delta": delta} if key in streaming:
                    streaming[key]["text"] += delta
    for event, part in written:
        event.blocks = blocks_of([part])
    return events


def _from_rows(run: Run, messages: list[Message]) -> Iterator[Event]:
    if run.started_at:
        yield Event(run.started_at, _status(Status.RUNNING), Status.RUNNING)
    for message in messages:
        if message.role == Message.Role.ASSISTANT:
            prose = [part for part in message.parts if part["type"] in ("text", "reasoning")]
            time = run.ended_at or message.created_at
            yield Event(time, _("Answer stored"), blocks=blocks_of(prose))
    if run.parent_id and run.ended_at and run.output:  # A sub-agent stores no message.
        answer = blocks_of([{"type": "text", "text": readable(run.output)}])
        yield Event(run.ended_at, _("Answer stored"), blocks=answer)


def _interruptions(incident: Incident) -> Iterator[Event]:
    # An incident with no budget for a first attempt still had its interruption.
    found = [(a.detected_at, a.get_cause_display()) for a in incident.attempts.all()]
    for time, cause in found or [(incident.opened_at, incident.get_cause_display())]:
        yield Event(time, _("Interrupted: %s") % cause, Status.RECOVERING, incident_id=incident.id)


def _tool_event(call: ToolCall) -> Event:
    label = _("Tool %(name)s: %(status)s") % {
        "name": call.name,
        "status": call.get_status_display(),
    }
    if call.started_at:
        label += f" ({duration(call.started_at, call.settled_at)})"
    block = {
        "kind": "tool",
        "name": call.name,
        "status": status_badge(call),
        "arguments": readable(call.arguments),
        **(result_of(call.output) if call.status == ToolCall.Status.SUCCEEDED else {}),
        "error": readable(call.error),
    }
    return Event(call.started_at or call.settled_at or call.created_at, label, call.status, [block])


@dataclass(frozen=True)
class Node:
    run: Run
    levels: range
    state: str
    offset: str
    duration: str


@dataclass(frozen=True)
class Tree:
    nodes: list[Node]
    input_tokens: int
    output_tokens: int


def tree_of(run: Run) -> Tree | None:
    """The whole tree that ``run`` is part of, depth first, from one query."""
    # Each item of a batch is the root of a tree of its own.
    if run.kind == BATCH or not (run.root_id or run.has_children):
        return None
    root_id = run.root_id or run.id
    rows = Run.objects.filter(Q(pk=root_id) | Q(root=root_id)).select_related("agent")
    children: dict[UUID | None, list[Run]] = defaultdict(list)
    for row in rows.defer("input", "checkpoint", "output").order_by("-created_at", "-position"):
        children[None if row.pk == root_id else row.parent_id].append(row)
    nodes: list[Node] = []
    stack = [(top, 0) for top in children[None]]
    while stack:
        row, depth = stack.pop()
        state = status_badge(row)
        offset = duration((nodes[0].run if nodes else row).created_at, row.created_at)
        nodes.append(Node(row, range(depth), state, offset, duration(row.started_at, row.ended_at)))
        stack += [(child, depth + 1) for child in children[row.id]]
    return Tree(
        nodes,
        sum(node.run.input_tokens for node in nodes),
        sum(node.run.output_tokens for node in nodes),
    )
