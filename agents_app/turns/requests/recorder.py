"""Notes each model request in the log, where it rides on the commits that a step makes anyway."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import connection

from agents_app import clock, llm
from agents_app.agents import configuration
from agents_app.cleaning import to_json
from agents_app.db import writes
from agents_app.engine.lease import Lease
from agents_app.engine.log import Entry
from agents_app.models import RequestPreamble
from agents_app.turns.continuation.join import JoinFailed
from agents_app.turns.setup import TurnSetup
from agents_app.turns.transcript import PartialAnswer
from agents_app.usage import recording

from . import items, record, sources
from .items import Items
from .packing import Packer
from .record import Record

MAX_ERROR_CHARS = 1000
MAX_KNOWN = 1000

_known: set[str] = set()  # the preambles that this process has seen committed


class Ending:
    """How a request ended, for its sender to fill in."""

    def __init__(self) -> None:
        self.notes: dict[str, Any] = {}

    def completed(self, completion: llm.Completion) -> None:
        if completion.finish_reason != ("tool_calls" if completion.calls else "stop"):
            self.notes["finish"] = completion.finish_reason
        if not (completion.usage.input_tokens or completion.usage.output_tokens):
            self.notes["estimated"] = True


class Recorder:
    """Serves one attempt at a turn."""

    def __init__(self, lease: Lease, answer: PartialAnswer) -> None:
        self._lease, self._answer = lease, answer
        self._record: Record | None = None
        self._previous: Items | None = None  # packed. Only worked out if a request departs from it

    def catch_up(self, entries: Sequence[Entry]) -> None:
        """Learn from the start of the log what earlier attempts sent."""
        if self._record is None:
            self._record = record.outline(entries)

    @contextmanager
    def request(
        self,
        setup: TurnSetup,
        config: llm.ModelConfig,
        request: llm.ModelRequest,
        tokens: int,
        **notes: Any,
    ) -> Iterator[Ending]:
        """Around the sending of a request. Of its ``notes``, those that are true are kept."""
        plain, packer = items.of_request(config, request), self._packer(setup)
        if notes.get("purpose") == record.SUMMARY:
            fields = {"sent": [items.packed(item, packer) for item in plain]}
        else:
            fields = self._following_on(setup, plain, packer)
        notes |= {"tool_choice": request.tool_choice, "prefill": request.prefill}
        start = round((clock.now() - self._lease.run.created_at).total_seconds() * 1000)
        mark = recording.request_mark(config, tokens) | fields | {"start": max(0, start)}
        self._lease.append(mark | _noted(notes))
        began, ending = time.monotonic(), Ending()
        try:
            yield ending
        except llm.ModelError as error:
            # It may quote what the model wrote, which no guard has seen.
            unguarded = error.kind == llm.ErrorKind.BAD_TOOL_CALL and setup.has("guard_output")
            detail = "" if unguarded else str(error)[:MAX_ERROR_CHARS]
            ending.notes |= {"error": str(error.kind), "detail": detail}
            raise
        except BaseException as error:
            kinds = {JoinFailed: "not_continued", llm.PrefillRefused: "prefill_refused"}
            ending.notes["error"] = kinds.get(type(error), "stopped")
            raise
        finally:
            after = round((time.monotonic() - began) * 1000)
            self._lease.append({"mark": "ended", "after": after} | _noted(ending.notes))

    def summarised(self, text: str) -> str:
        """``text`` is the latest request's reply, which is otherwise not logged."""
        self._lease.append({"mark": "summary", "text": text})
        return text

    def _packer(self, setup: TurnSetup) -> Packer:
        history, parts = setup.history, self._answer.parts
        if self._answer.in_step:  # Its text may yet grow, and then a reference would not find it.
            begun = (n for n, part in enumerate(parts) if part["type"] == "step-start")
            parts = parts[: max(begun, default=0)]

        def stored() -> Iterator[sources.Source]:
            yield from sources.of_message("assistant", parts, self._answer.replays)
            for message in reversed(history.as_stored):
                yield from sources.of_message(message.role, message.parts, message.replays)
            if history.compaction:
                yield sources.Source(history.compaction.summary)

        files = map(sources.of_file, history.files.values())
        return Packer(stored(), [*map(sources.of_memory, history.memories), *files])

    def _following_on(self, setup: TurnSetup, plain: Items, packer: Packer) -> dict[str, Any]:
        so_far, fields = self._record or Record(), dict[str, Any]()
        if not so_far.requests:
            so_far = self._base(setup)
            fields["base"] = so_far.base
        if so_far.size and _digest(plain[: so_far.size]) == so_far.digest:
            sent = [so_far.size, *(items.packed(item, packer) for item in plain[so_far.size :])]
        else:
            if self._previous is None:
                self._previous = so_far.last(record.base_items(self._lease.run, so_far.base))
            whole = [items.packed(item, packer) for item in plain]
            sent = items.differences(self._previous or [], whole)
        if self._previous is not None:
            self._previous = items.applied(self._previous, sent)
        end = len(plain), _digest(plain)
        self._record = Record([*so_far.requests, record.Request(sent, 0)], so_far.base, *end)
        return fields | {"sent": sent, "end": end}

    def _base(self, setup: TurnSetup) -> Record:
        position, stored = setup.history.previous_turn
        earlier = Record.from_json(stored or [])
        if earlier.size and position // record.STRETCH == setup.history.position // record.STRETCH:
            return Record((), position, earlier.size, earlier.digest)
        self._previous = _declared(setup)
        return Record((), _share(setup, self._previous) if self._previous else None)


def _noted(notes: dict[str, Any]) -> dict[str, Any]:
    return {"notes": kept} if (kept := {k: v for k, v in notes.items() if v}) else {}


def _digest(plain: Items) -> str:
    return sources.digest(to_json(plain))


def _declared(setup: TurnSetup) -> Items:
    """What is the same for every user. Anything else must go when its conversation does."""
    text = configuration.described(setup.record).instructions  # A hook may have set the agent's.
    tools = [llm.ToolSpec(t.name, t.description, t.schema, t.final) for t in setup.agent.tools]
    return items.preamble("" if text == configuration.COMPUTED else str(text), tools)


def _share(setup: TurnSetup, declared: Items) -> str:
    agent = setup.record
    digest = _digest([agent.pk, agent.created_at.isoformat(), declared])
    if digest not in _known:
        row = RequestPreamble(digest=digest, agent_id=agent.pk, items=declared)
        writes.add(writes.insertion(row, "ON CONFLICT DO NOTHING"))
        if len(_known) >= MAX_KNOWN:
            _known.clear()
        if not connection.in_atomic_block:  # A test may run commit hooks, and then roll back.
            _known.add(digest)
    return digest
