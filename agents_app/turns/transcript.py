"""Folds a turn's log into the parts of its answer. The log is the only record of a live turn."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from itertools import groupby
from typing import Any

Part = dict[str, Any]
Chunk = dict[str, Any]

SETTLED = ("output-available", "output-error", "output-denied")
# Marks a call whose stream broke before its arguments were complete.
CUT_OFF = "The call was interrupted before it was complete, and did not run."
VALUES = ("input", "output", "errorText")
# A hidden call's values are logged in such a mark, and stored under this key of the replays.
HIDDEN_MARK = "hidden"
HIDDEN_CALLS = "hidden_calls"


def text_of(parts: Iterable[Part]) -> str:
    """A message's whole text. A blank line divides steps that would otherwise run together."""
    text = ""
    for part in parts:
        if part["type"] == "text" and part["text"]:
            touching = text and not text[-1].isspace() and not part["text"][0].isspace()
            text += f"\n\n{part['text']}" if touching else part["text"]
    return text


def is_settled(part: Part) -> bool:
    return part.get("state") in SETTLED and not part.get("preliminary")


def is_from_sub_agent(part: Part) -> bool:
    """A sub-agent's call, shown here to be approved. This agent's model never sees it."""
    return "runId" in part.get("callProviderMetadata", {}).get("agents", {})


def is_source(part: Part) -> bool:
    """A tool's citation. Its part is the same as its chunk."""
    return part.get("type") in ("source-url", "source-document")


def is_hidden(part: Part) -> bool:
    return "hidden" in part.get("callProviderMetadata", {}).get("agents", {})


def revealed(parts: list[Part], replays: Mapping[str, Any] | None) -> list[Part]:
    """The parts with their hidden calls' arguments and results. Only for the model and staff."""
    if not (hidden := (replays or {}).get(HIDDEN_CALLS)):
        return parts
    return [part | hidden.get(part.get("toolCallId"), {}) for part in parts]


def is_delta(entry: Chunk) -> bool:
    """Whether the entry only adds text to a part that is open."""
    return entry.get("type") in ("text-delta", "reasoning-delta")


def _grows(entry: Chunk) -> str | None:
    """The id of the part that the entry adds text to."""
    return entry["id"] if is_delta(entry) else None


class PartialAnswer:
    """A turn's answer so far, built from its log."""

    def __init__(self, entries: Iterable[Chunk] = ()) -> None:
        self.parts: list[Part] = []
        self.length = 0  # entries folded so far
        self.stream_id: str | None = None  # of the stream that is open
        self.streams = 0  # opened so far
        self.steps = 0  # of this turn's own, finished so far
        self.carried = 0  # how many of the parts come from the answer that this one replaces
        self.in_step = False
        self.open: dict[str, Part] = {}  # text and reasoning still streaming, by chunk id
        self.calls: dict[str, Part] = {}
        # What no client is shown: by step, what the provider wants back, and the hidden calls.
        self.replays: dict[str, Any] = {}
        self._carry_on: list[bool] = []  # as each answer since the last step has asked
        self.extend(entries)

    @property
    def text(self) -> str:
        return text_of(self.parts)

    @property
    def has_content(self) -> bool:
        return any(part["type"] not in ("step-start", "data-compaction") for part in self.parts)

    @property
    def unsettled(self) -> list[Part]:
        return [part for part in self.calls.values() if not is_settled(part)]

    @property
    def has_open_calls(self) -> bool:
        return any(
            p["state"] != "input-streaming" and not is_from_sub_agent(p) for p in self.unsettled
        )

    @property
    def asks_a_person(self) -> bool:
        return any(part["state"] == "approval-requested" for part in self.calls.values())

    @property
    def halted(self) -> bool:
        """Whether every answer to the last step's calls asked for the model not to go on."""
        return bool(self._carry_on) and not any(self._carry_on)

    def accepted_input(self, tool_name: str) -> dict[str, Any] | None:
        """The arguments of the first call of this tool that succeeded."""
        calls = (part for part in self.calls.values() if part["type"] == f"tool-{tool_name}")
        return next((c["input"] for c in calls if c["state"] == "output-available"), None)

    def is_stale(self, entry: Chunk) -> bool:
        """Whether the entry would move a settled call backwards."""
        return is_settled(self.calls.get(entry.get("toolCallId", ""), {}))

    def extend(self, entries: Iterable[Chunk]) -> None:
        for growing, alike in groupby(entries, _grows):
            if growing is not None:
                # Joined first, since each addition to a long text copies all of it.
                deltas = [entry["delta"] for entry in alike]
                self.length += len(deltas)
                self.open[growing]["text"] += "".join(deltas)
                continue
            for entry in alike:
                self.length += 1
                if "mark" in entry:
                    self._mark(entry)
                elif "toolCallId" in entry:
                    self._tool(entry)
                else:
                    self._content(entry)

    def _mark(self, entry: Chunk) -> None:
        if entry["mark"] == "open":
            self.stream_id = entry["stream"]
            self.streams += 1
        elif entry["mark"] == "close":
            self.stream_id = None
        elif entry["mark"] == "carried":
            self.carried, self.steps = len(self.parts), 0
            self.replays |= deepcopy(entry["replays"])
            for call_id, approval in entry["approvals"].items():
                self.calls[call_id]["approval"] = approval
        elif entry["mark"] == "reply" and "replay" in entry:
            step = sum(part["type"] == "step-start" for part in self.parts)
            self.replays[str(step)] = entry["replay"]
        elif entry["mark"] == HIDDEN_MARK:
            values = self.replays.setdefault(HIDDEN_CALLS, {}).setdefault(entry["toolCallId"], {})
            values |= {key: entry[key] for key in VALUES if key in entry}
        elif entry["mark"] == "answer" and (part := self.calls.get(entry["toolCallId"])):
            if not is_from_sub_agent(part):
                self._carry_on.append(entry["carry_on"])
            if "decision" in entry and part["state"] == "approval-requested":
                part.update(
                    state="approval-responded", approval=part["approval"] | entry["decision"]
                )

    def _content(self, chunk: Chunk) -> None:
        match chunk["type"].split("-"):
            case ["start", "step"]:
                self.parts.append({"type": "step-start"})
                self.in_step, self._carry_on = True, []
            case ["finish", "step"]:
                self.steps += 1
                self.in_step = False
            case ["text" | "reasoning" as kind, "start"]:
                self.open[chunk["id"]] = {"type": kind, "text": "", "state": "streaming"}
                self.parts.append(self.open[chunk["id"]])
            case ["text" | "reasoning", "end"]:
                self.open.pop(chunk["id"])["state"] = "done"
            case ["data", "compaction"] if not chunk.get("transient"):
                self.parts.append(chunk)
            case ["source", _]:
                self.parts.append(chunk)

    def _tool(self, chunk: Chunk) -> None:
        call_id = chunk["toolCallId"]
        if call_id not in self.calls:
            self.calls[call_id] = {
                "type": f"tool-{chunk['toolName']}",
                "toolCallId": call_id,
                "state": "input-streaming",
            }
            self.parts.append(self.calls[call_id])
        part = self.calls[call_id]
        if is_settled(part):
            return
        if part.pop("preliminary", False):
            del part["output"]
        refused = part.get("approval", {}).get("approved") is False
        if refused and chunk["type"] != "tool-output-denied":
            del part["approval"]  # a question was declined, and the call itself went on
        match chunk["type"]:
            case "tool-input-available":
                part.update(state="input-available", input=chunk["input"])
                if "providerMetadata" in chunk:
                    part["callProviderMetadata"] = chunk["providerMetadata"]
            case "tool-approval-request":
                part.update(state="approval-requested", approval={"id": chunk["approvalId"]})
            case "tool-output-denied":
                part["state"] = "output-denied"
            case "tool-input-error":
                part.update(
                    state="output-error", input=chunk["input"], errorText=chunk["errorText"]
                )
                if "providerMetadata" in chunk:
                    part["callProviderMetadata"] = chunk["providerMetadata"]
            case "tool-output-available":
                part.update(state="output-available", output=chunk["output"])
                if chunk.get("preliminary"):
                    part["preliminary"] = True
            case "tool-output-error":
                part.update(state="output-error", errorText=chunk["errorText"])

    def loose_ends(self, *, keep_text: bool = False) -> list[Chunk]:
        """The chunks that close what a broken model stream left open."""
        chunks: list[Chunk] = [
            {"type": f"{part['type']}-end", "id": chunk_id}
            for chunk_id, part in self.open.items()
            if not (keep_text and part["type"] == "text")
        ]
        return chunks + [
            {
                "type": "tool-input-error",
                "toolCallId": call_id,
                "toolName": part["type"].removeprefix("tool-"),
                "input": {},
                "errorText": CUT_OFF,
            }
            for call_id, part in self.calls.items()
            if part["state"] == "input-streaming"
        ]


class Outline(PartialAnswer):
    """An answer that knows its parts and their states, and keeps none of their contents."""

    CONTENTS = ("delta", *VALUES, "replay")

    def extend(self, entries: Iterable[Chunk]) -> None:
        super().extend(
            entry | {key: "" for key in self.CONTENTS if key in entry} for entry in entries
        )
