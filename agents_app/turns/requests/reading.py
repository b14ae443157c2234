"""Puts a run's requests together again, for staff. It checks no access."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django.db.models import QuerySet

from agents_app.engine import log
from agents_app.memory.store import Store
from agents_app.models import Attachment, Compaction, Message, Run
from agents_app.turns.data import TurnInput
from agents_app.turns.submission import TURN
from agents_app.turns.transcript import PartialAnswer, revealed

from . import record, sources
from .items import Items
from .packing import Unpacker
from .record import Record, Request
from .sources import Finder, Source

PAGE_SIZE = 50  # requests that are put together at a time
ROWS = 100


def asks_a_model(run: Run) -> bool:
    return run.kind == TURN or run.is_trial


@dataclass
class Sent:
    """One model request. What it held is filled in only by ``Requests.whole``."""

    number: int
    purpose: str
    started_at: datetime
    seconds: float | None
    outcome: str
    error_code: str
    error: str
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    estimated: bool
    cost: Decimal | None
    fallback: bool
    continuation: bool
    changed: list[str]
    tool_choice: str | None
    prefill: bool
    model: str = ""
    api: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)
    instructions: str = ""
    tools: list[dict[str, Any]] = field(default_factory=list)
    messages: list[dict[str, Any]] = field(default_factory=list)
    reply: dict[str, Any] | None = None
    finish_reason: str | None = None
    complete: bool = True


class Requests:
    def __init__(self, run: Run) -> None:
        self._run, stored = run, run.request_record
        self._record = Record.from_json(stored or [])
        if stored is None and asks_a_model(run):
            answer = PartialAnswer(entries := log.read(run.id))
            parts = revealed(answer.parts, answer.replays)
            self._record = record.from_log(entries, answer)._replace(parts=parts)
        made = self._record.requests
        self.kept = any(request.sent for request in made) or (
            not made and (stored is not None or not (run.ended and asks_a_model(run)))
        )
        """False for a turn of a release that kept no requests."""
        self._rows = [*self._record.followed(record.base_items(run, self._record.base))]
        self._rows = self._rows if self.kept else []
        self._finder = Finder(self._sources())

    def __len__(self) -> int:
        return len(self._rows)

    def outlines(self) -> list[Sent]:
        return [self._outline(number) for number in range(1, len(self) + 1)]

    def _outline(self, number: int) -> Sent:
        request, items = self._rows[number - 1]
        notes = request.notes or {}
        return Sent(
            number=number,
            purpose=notes.get("purpose", "answer"),
            started_at=self._run.created_at + timedelta(milliseconds=request.start),
            seconds=None if request.duration is None else request.duration / 1000,
            outcome=self._outcome(request, is_last=number == len(self)),
            error_code=notes.get("error", ""),
            error=notes.get("detail", ""),
            input_tokens=request.input_tokens,
            cached_tokens=request.cached_tokens,
            output_tokens=request.output_tokens,
            estimated=notes.get("estimated", False),
            cost=None if request.cost is None else Decimal(request.cost),
            fallback=notes.get("fallback", False),
            continuation=notes.get("continuation", False),
            changed=notes.get("changed", []),
            tool_choice=notes.get("tool_choice"),
            prefill=notes.get("prefill", False),
            finish_reason=notes.get("finish"),
            complete=items is not None,
            **(items[0] if items else {"model": notes.get("model", "")}),
        )

    def _outcome(self, request: Request, *, is_last: bool) -> str:
        error = (request.notes or {}).get("error")
        if request.duration is None:
            return "running" if is_last and self._run.status == "running" else "interrupted"
        return "interrupted" if error == "stopped" else "failed" if error else "completed"

    def whole(self, number: int) -> Sent:
        """``number`` counts from 1."""
        (request, items), sent = self._rows[number - 1], self._outline(number)
        unpacker = Unpacker(self._finder)
        _fill(sent, (items or [])[1:], unpacker)
        if request.reply is not None:
            sent.reply = _message(unpacker.unpack(request.reply))
        if sent.outcome == "completed" and not sent.finish_reason:
            sent.finish_reason = "tool_calls" if "tool_calls" in (sent.reply or {}) else "stop"
        sent.complete &= not unpacker.missing
        return sent

    def _sources(self) -> Iterator[Source]:
        run = self._run
        yield from sources.of_message("assistant", self._record.parts or [], None)
        for role, text in ("user", TurnInput.of(run).task), ("assistant", run.output):
            if isinstance(text, str):
                yield from sources.of_message(role, [{"type": "text", "text": text}], None)
        if run.owner_id is not None:
            yield from map(sources.of_memory, Store.of(run).rows)
        own = {"conversation": run.conversation_id}
        files = Attachment.objects.filter(**own).only("text")
        yield from map(sources.of_file, _newest_first(files, "pk", 1))
        if not run.parent_id or TurnInput.of(run).messages:  # A trial has both.
            said = Message.objects.filter(**own, position__lte=run.position or 0).defer("terms")
            for message in _newest_first(said, "position", ROWS):
                yield from sources.of_message(message.role, message.parts, message.replays)
        for row in _newest_first(Compaction.objects.filter(**own), "pk", ROWS):
            yield Source(row.summary)


def _newest_first(rows: QuerySet[Any], key: str, size: int) -> Iterator[Any]:
    """A page at a time, with no cursor left open if the reader has found what it needs."""
    rest = rows = rows.order_by(f"-{key}")
    while page := list(rest[:size]):
        yield from page
        rest = rows.filter(**{f"{key}__lt": getattr(page[-1], key)})


def _fill(sent: Sent, items: Items, unpacker: Unpacker) -> None:
    lines = []
    for item in items:
        if not isinstance(item, list):
            sent.messages.append(_message(unpacker.unpack(item)))
        elif len(item) == 1:
            lines.append(unpacker.unpack(item[0]))
        else:
            names = ("name", "description", "parameters", "strict")
            sent.tools.append(dict(zip(names, item, strict=False)))
    sent.instructions = "\n".join(lines)


def _message(unpacked: Any) -> dict[str, Any]:
    """A message that is gone has only a note in its place."""
    return unpacked if isinstance(unpacked, dict) else {"role": "unknown", "content": unpacked}
