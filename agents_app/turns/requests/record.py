"""A turn's record of its requests. It is in the log until the turn ends, and then on the run.

Each request for an answer is stored as its differences from the one before. The first of a turn
follows on from the record's ``base``: the position of an earlier turn, a preamble's digest, or
the items themselves. The tuples here are stored as lists, so a new field goes at the end.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from django.db.models import Exists, OuterRef, Q, QuerySet

from agents_app.engine.changes import Change, lock_free
from agents_app.engine.log import Entry
from agents_app.models import RequestPreamble, Run, Status
from agents_app.models.runs import IN_LINE
from agents_app.turns.data import TurnInput
from agents_app.turns.transcript import Part, PartialAnswer, revealed
from agents_app.usage import prices, recording

from . import items, sources
from .items import Items
from .packing import Packer

# No turn follows on from one in an earlier stretch of positions, which bounds a reader's work.
STRETCH = 1000
SUMMARY = "summary"


class Request(NamedTuple):
    sent: Items | None
    """None if its worker was of a release that kept none."""
    start: int  # milliseconds from the run's creation
    duration: int | None = None  # milliseconds. None if its worker stopped first
    input_tokens: int = 0
    output_tokens: int = 0
    reply: Any = None  # a packed message
    cost: str | None = None
    cached_tokens: int = 0
    notes: dict[str, Any] | None = None
    """What is unusual: purpose, step, finish, error, estimated, changed, fallback and so on."""

    @property
    def is_summary(self) -> bool:
        return (self.notes or {}).get("purpose") == SUMMARY


class Record(NamedTuple):
    requests: Sequence[Request] = ()
    base: int | str | Items | None = None
    size: int = 0  # the number of items in its last request for an answer
    digest: str = ""  # of those items, by which the next turn knows that it begins with them
    parts: list[Part] | None = None  # of its answer, if no message is sure to keep them

    @classmethod
    def from_json(cls, stored: list[Any]) -> Self:
        requests, *rest = stored[: len(cls._fields)] or [[]]
        return cls([Request(*each[: len(Request._fields)]) for each in requests], *rest)

    def to_json(self) -> list[Any]:
        return [[*map(_trimmed, self.requests)], *_trimmed(self)[1:]] if self.requests else []

    def followed(self, base: Items | None) -> Iterator[tuple[Request, Items | None]]:
        """Each request with its packed items, if they can be had."""
        for request in self.requests:
            if request.sent is None or request.is_summary:
                yield request, request.sent
            else:
                base = None if base is None else items.applied(base, request.sent)
                yield request, base

    def last(self, base: Items | None) -> Items | None:
        for request in self.requests:
            if base is not None and request.sent is not None and not request.is_summary:
                base = items.applied(base, request.sent)
        return base


def _trimmed(row: Request | Record) -> list[Any]:
    values = list(row)
    for name in reversed(row._fields):
        if name not in row._field_defaults or values[-1] != row._field_defaults[name]:
            break
        values.pop()
    return values


def base_items(run: Run, base: int | str | Items | None) -> Items | None:
    """The packed items that a record's first request follows on from. None if they are gone."""
    chain: list[Record] = []
    if isinstance(base, int):
        turns = Run.objects.in_line(run.conversation_id)
        rows = turns.filter(position__range=(base - base % STRETCH, base))
        stored = dict(rows.values_list("position", "request_record"))
        while isinstance(base, int):
            if not (found := stored.pop(base, None)):
                return None
            chain.append(Record.from_json(found))
            base = chain[-1].base
    made: Items | None = [] if base is None else base if isinstance(base, list) else None
    if isinstance(base, str):
        made = RequestPreamble.objects.filter(pk=base).values_list("items", flat=True).first()
    for record in reversed(chain):
        made = record.last(made)
    return made


def from_log(entries: Sequence[Entry], answer: PartialAnswer) -> Record:
    """``answer`` is what the same entries fold into."""
    starts = [place for place, entry in enumerate(entries) if entry.get("mark") == "request"]
    parts = revealed(answer.parts, answer.replays)
    packer = Packer(sources.of_message("assistant", parts, None))
    calls = {part["toolCallId"]: part for part in parts if "toolCallId" in part}
    ends = [*starts[1:], len(entries)]
    requests = [_request(entries[a:b], calls, packer) for a, b in zip(starts, ends, strict=False)]
    return outline(entries)._replace(requests=requests)


def outline(entries: Iterable[Entry]) -> Record:
    """What was sent, without what came of it."""
    record = Record()
    for entry in entries:
        if entry.get("mark") == "request" and "end" in entry:
            requests = [*record.requests, Request(entry["sent"], 0)]
            record = Record(requests, entry.get("base", record.base), *entry["end"])
    return record


def _request(entries: Sequence[Entry], calls: dict[str, Part], packer: Packer) -> Request:
    mark, said = entries[0], {"text-delta": list[str](), "reasoning-delta": list[str]()}
    request, notes = Request(mark.get("sent"), mark.get("start", 0)), {**mark.get("notes", {})}
    made = []
    for entry in entries:
        match entry:
            case {"type": kind, "delta": delta} if kind in said:
                said[kind].append(delta)
            case {"type": "tool-input-start", "toolCallId": call_id} if call_id in calls:
                made.append(sources.call_of(calls[call_id]))
            case {"mark": "summary", "text": text}:
                said["text-delta"].append(text)
            case {"mark": "ended", "after": duration}:
                request, notes = request._replace(duration=duration), notes | entry.get("notes", {})
            case {"mark": "reply", "used": used}:
                request = _with_usage(request, *used)
    for key, usage in recording.unreported(entries):
        used = recording.figures(usage, prices.cost_of(key, usage))
        request, notes["estimated"] = _with_usage(request, *used), True
    if request.sent is None:
        notes["model"] = mark.get("model", "")
    reply: dict[str, Any] = {"role": "assistant", "content": "".join(said["text-delta"]) or None}
    if made:
        reply["tool_calls"] = made
    if reasoning := "".join(said["reasoning-delta"]):
        reply["reasoning"] = reasoning
    packed = packer.pack(reply) if reply["content"] or made or reasoning else None
    return request._replace(reply=packed, notes=notes or None)


def _with_usage(request: Request, read: int, written: int, cached: int, cost: Any) -> Request:
    return request._replace(
        input_tokens=read, output_tokens=written, cached_tokens=cached, cost=cost
    )


def store(change: Change, entries: Sequence[Entry], answer: PartialAnswer) -> None:
    """In the update that ends the turn."""
    run, record = change.run, from_log(entries, answer)
    # A sub-agent stores no message, and a regeneration that fails has its own cut down.
    answered = run.status == Status.COMPLETED and answer.text.strip()
    unsure = run.parent_id or (TurnInput.of(run).replaces and not answered)
    is_output = not answer.calls and all(
        part.get("text", run.output) == run.output for part in answer.parts
    )
    if unsure and record.requests and not is_output:
        record = record._replace(parts=revealed(answer.parts, answer.replays))
    change.set(request_record=record.to_json())


def followed_by_a_live_turn() -> Exists:
    """For runs that are about to expire. Only a turn that has ended can be detached from one."""
    line = Run.objects.filter(IN_LINE, conversation=OuterRef("conversation"))
    between = line.filter(
        ~Q(request_record=[]),
        request_record__isnull=False,
        position__gt=OuterRef(OuterRef("position")),
        position__lt=OuterRef("position"),
    )
    live = line.unfinished().filter(position__gt=OuterRef("position"), started_at__isnull=False)
    return Exists(live.filter(~Exists(between)))


def detach(going: QuerySet[Run]) -> set[Any]:
    """Before these runs and their trees go, give each turn that follows on from one its base.

    Returns those of them that must stay for now, as such a turn is locked.
    """
    lines: dict[Any, dict[int, Any]] = {}
    tops = list(going.values_list("pk", flat=True))
    turns = Run.objects.filter(IN_LINE, Q(pk__in=tops) | Q(root__in=tops))
    for pk, root, line, position in turns.values_list("pk", "root", "conversation", "position"):
        lines.setdefault(line, {})[position or 0] = root or pk
    spared = set()
    for line, doomed in lines.items():
        recorded = Run.objects.in_line(line).filter(request_record__isnull=False)
        recorded = recorded.exclude(request_record=[]).order_by("position")
        recorded = recorded.only("conversation", "position", "request_record")
        among = recorded.filter(position__range=(min(doomed), max(doomed)))
        for run in [*recorded.filter(position__gt=max(doomed))[:1], *among.reverse()]:
            record = Record.from_json(run.request_record)
            if run.position in doomed or not isinstance(record.base, int):
                continue
            if record.base in doomed and not lock_free(Run.objects.all(), [run.pk]):
                spared.add(doomed.pop(record.base))
            elif record.base in doomed and (base := base_items(run, record.base)) is not None:
                whole = record._replace(base=base).to_json()
                Run.objects.filter(pk=run.pk).update(request_record=whole)
    return spared
