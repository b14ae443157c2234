"""Turns an answer into the chunks that one client of the AI SDK still lacks. Pure.

The SDK hands every call to ``onToolCall``, and may post again whenever its last step's calls have
results, unless they are marked ``providerExecuted``. So that mark is on every call but those that
wait for this client, and on every result.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from agents_app.engine.log import Entry
from agents_app.turns.transcript import SETTLED, Chunk, Part, is_from_sub_agent, is_settled

TEXTS = ("text", "reasoning")
EXECUTED = {"providerExecuted": True}


class Chunks:
    """``held`` is the client's copy of the answer, if it will add this stream to that copy."""

    def __init__(self, held: Sequence[Part] = ()) -> None:
        self._held = held
        self._calls = {part["toolCallId"]: part for part in held if "toolCallId" in part}
        self._sources = [part["sourceId"] for part in held if "sourceId" in part]
        self._settled: set[str] = set()
        self._joined_late: set[str] = set()  # calls whose arguments began before this stream
        self._in_step = False
        self._set_apart = False  # whether this step's sub-agents' calls have their own step

    def catch_up(
        self, parts: Sequence[Part], streaming: Mapping[str, Part], for_browser: Collection[str]
    ) -> Iterator[Chunk]:
        """``streaming`` has the text parts that are still open, by the id of their chunks."""
        shown: Counter[str] = Counter()
        for part in self._held:
            shown[part["type"]] += len(part["text"]) if part["type"] in TEXTS else 0
        open_ids = {id(part): chunk_id for chunk_id, part in streaming.items()}
        step_due = False
        # The copy may end with the start of a step that was still empty.
        filled = [part for part in self._held if part.get("text") != ""]
        step_begun = bool(filled) and filled[-1]["type"] == "step-start"
        for index, part in enumerate(parts):
            if (kind := part["type"]) == "step-start":
                step_due, self._set_apart = True, False
                continue
            if kind in TEXTS:
                known = min(shown[kind], len(part["text"]))
                shown[kind] -= known
                is_new, chunks = not known, _text(part, known, open_ids.get(id(part)), index)
            elif "toolCallId" in part:
                is_new, chunks = (
                    part["toolCallId"] not in self._calls,
                    self._call(part, for_browser),
                )
            else:
                is_new = part not in self._held and part.get("sourceId") not in self._sources
                chunks = iter([part] if is_new else [])
            if step_due and is_new and not step_begun:
                yield from self._start_step()
            step_due, step_begun = False, step_begun and not is_new
            yield from chunks
        if step_due and not step_begun:
            yield from self._start_step()
        self._held = ()

    def feed(self, entry: Entry, for_browser: Collection[str]) -> Iterator[Chunk]:
        """For each entry that follows. The log's own starts and finishes are those of sockets."""
        kind, call_id = entry.get("type"), entry.get("toolCallId")
        if "mark" in entry or kind in ("start", "finish") or call_id in self._settled:
            return
        if kind == "start-step":
            self._set_apart = False
            yield from self._start_step()
        elif kind == "finish-step":
            yield from self.finish_step()
        elif kind == "tool-input-available":
            details = entry.get("providerMetadata", {})
            if is_from_sub_agent({"callProviderMetadata": details}):
                yield from self._step_apart()
            waits = call_id in for_browser or "approver" in details.get("agents", {})
            yield entry if waits else entry | EXECUTED
        elif kind in ("tool-output-available", "tool-output-error", "tool-input-error"):
            if not entry.get("preliminary"):
                self._settled.add(entry["toolCallId"])
            yield entry | EXECUTED
        elif not (kind == "tool-input-delta" and call_id in self._joined_late):
            yield entry

    def finish_step(self) -> Iterator[Chunk]:
        if self._in_step:
            self._in_step = False
            yield {"type": "finish-step"}

    def _start_step(self) -> Iterator[Chunk]:
        yield from self.finish_step()
        self._in_step = True
        yield {"type": "start-step"}

    def _step_apart(self) -> Iterator[Chunk]:
        """The SDK sends no decision while the step has an open call, as the sub-agent's own is."""
        if not self._set_apart:
            self._set_apart = True
            yield from self._start_step()

    def _call(self, part: Part, for_browser: Collection[str]) -> Iterator[Chunk]:
        call_id, state = part["toolCallId"], part["state"]
        call, copy = {"toolCallId": call_id}, self._calls.get(call_id)
        named = {**call, "toolName": part["type"].removeprefix("tool-")}
        if is_from_sub_agent(part):
            self._set_apart |= copy is not None
            yield from self._step_apart()
        if is_settled(part):
            self._settled.add(call_id)
        if state == "input-streaming":
            self._joined_late.add(call_id)
            if copy is None:
                yield {"type": "tool-input-start", **named}
            return
        asks = state == "approval-requested"
        if copy is None or copy.get("state") == "input-streaming" or asks:
            chunk = {"type": "tool-input-available", **named, "input": part.get("input", {})}
            if "callProviderMetadata" in part:
                chunk["providerMetadata"] = part["callProviderMetadata"]
            waits = asks or (state == "input-available" and call_id in for_browser)
            if not (asks and copy and copy.get("approval") == part["approval"]):
                yield chunk if waits else chunk | EXECUTED
        if asks or (state == "output-denied" and copy is None and "approval" in part):
            yield {"type": "tool-approval-request", **call, "approvalId": part["approval"]["id"]}
        if state == "output-denied":
            yield {"type": "tool-output-denied", **call}
        elif state in SETTLED:
            result: Chunk = {
                key: part[key] for key in ("output", "errorText", "preliminary") if key in part
            }
            yield {"type": f"tool-{state}", **call, **result, **EXECUTED}


def _text(part: Part, known: int, open_id: str | None, index: int) -> Iterator[Chunk]:
    kind, rest, chunk_id = part["type"], part["text"][known:], open_id or f"part-{index}"
    if rest or open_id:
        yield {"type": f"{kind}-start", "id": chunk_id}
    if rest:
        yield {"type": f"{kind}-delta", "id": chunk_id, "delta": rest}
    if rest and not open_id:
        yield {"type": f"{kind}-end", "id": chunk_id}
