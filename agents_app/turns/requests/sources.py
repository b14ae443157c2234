"""The stored texts that a record may refer to, in place of repeating them.

A reference is a digest of the text, so it finds that text or nothing. Stored records depend on
every form that is made here: add new ones, but never change one. That is also why nothing here
uses the code that builds requests.
"""

import json
from base64 import urlsafe_b64encode
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from typing import Any, NamedTuple

from agents_app.cleaning import to_json
from agents_app.models import Attachment, Memory, Message
from agents_app.turns.transcript import Part, revealed

TEXT, VALUE, MEMORY, FILE = "t", "v", "m", "f"
EARLIER = "earlier"  # in a question's replays: what it said before it was reworded


def digest(text: str) -> str:
    """Twelve characters."""
    return urlsafe_b64encode(sha256(text.encode(errors="replace")).digest()[:9]).decode()


class Source(NamedTuple):
    text: str
    kind: str = TEXT
    salt: str = ""
    """Goes with the row, so that nobody can test a guess at what was deleted."""

    @property
    def key(self) -> str:
        return self.kind + digest(self.salt + self.text)


def of_memory(memory: Memory) -> Source:
    """With its quotes, as the model is shown it, so that a short one matches nothing else."""
    return Source(to_json(memory.text), MEMORY, f"{memory.pk} {memory.created_at.microsecond} ")


def of_file(file: Attachment) -> Source:
    return Source(file.text.rstrip(), FILE, file.pk.hex)


def of_message(role: str, parts: list[Part], replays: Mapping[str, Any] | None) -> Iterator[Source]:
    steps: list[list[Part]] = [[]]
    for part in revealed(parts, replays):
        if part.get("type") == "step-start":
            steps.append([])
        else:
            steps[-1].append(part)
    steps += [wording["parts"] for wording in (replays or {}).get(EARLIER, ())]
    for step in reversed(steps):
        yield from _of_step(role, step)


def with_wording(question: Message, next_position: int) -> dict[str, Any] | None:
    """Its replays, with the words that are about to be replaced, if a turn may have sent them."""
    replays = question.replays or {}
    earlier = replays.get(EARLIER, [])
    if next_position <= (earlier[-1]["until"] if earlier else question.position + 1):
        return replays or None
    return {**replays, EARLIER: [*earlier, {"parts": question.parts, "until": next_position}]}


def _of_step(role: str, step: list[Part]) -> Iterator[Source]:
    text, reasoning = (
        "".join(part["text"] for part in step if part.get("type") == kind)
        for kind in ("text", "reasoning")
    )
    message: dict[str, Any] = {"role": role, "content": text or None}
    calls = [part for part in step if "toolCallId" in part and "input" in part]
    for part in calls:
        message.setdefault("tool_calls", []).append(call := call_of(part))
        result = part.get("output") if "output" in part else f"Error: {part.get('errorText')}"
        result = result if isinstance(result, str) else to_json(result)
        yield _value({"role": "tool", "tool_call_id": call["id"], "content": result})
        yield _value(call)
        yield from (Source(result), Source(call["function"]["arguments"]))
    yield from (_value(message), Source(text), Source(reasoning))
    if reasoning or calls:
        yield _value({**message, "reasoning": reasoning})


def call_of(part: Part) -> dict[str, Any]:
    name = part.get("type", "").removeprefix("tool-")
    function = {"name": name, "arguments": to_json(part.get("input", {}))}
    return {"id": part["toolCallId"], "type": "function", "function": function}


def _value(value: Any) -> Source:
    return Source(to_json(value), VALUE)


class Finder:
    """Finds sources by their keys. It reads no more of them than it has to."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self._unread = iter(sources)
        self._texts: dict[str, str] = {}

    def get(self, key: str) -> Any:
        while key not in self._texts and (source := next(self._unread, None)):
            self._texts[source.key] = source.text
        text = self._texts.get(key)
        return json.loads(text) if text and key[0] == VALUE else text
