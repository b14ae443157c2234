"""The tool calls in an answer that must outlast it: those that ran, or that a person denied."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Q, QuerySet

from agents_app.cleaning import to_json
from agents_app.engine.log import Entry
from agents_app.llm.truncation import shorten
from agents_app.models import Message, ToolCall
from agents_app.turns.transcript import (
    CUT_OFF,
    HIDDEN_CALLS,
    Part,
    is_from_sub_agent,
    is_settled,
    is_source,
    revealed,
    text_of,
)

from .prompt import steps_of

NOTE = (
    "[Not from the user. The user has since rewritten this part of the conversation. These tool "
    "calls were made in the part that was replaced, and their effects stand. Do not repeat one "
    "unless the user asks for it to be done a second time.\n{calls}\n"
    "The user's message follows.]"
)
MIN_NOTE_CHARS = 300  # for one call's arguments, and as much for its result

_NEVER_RAN = Q(status=ToolCall.Status.FAILED, started_at=None) & (
    Q(for_client=False) | Q(error__startswith="Not run")
)


class Step(NamedTuple):
    """One reply of the model that called tools. Providers sign it whole, so it is never split."""

    parts: list[Part]
    replay: Any
    hidden: Mapping[str, Any]  # the values of its answer's hidden calls

    @property
    def calls(self) -> list[Part]:
        return [part for part in self.parts if "toolCallId" in part]


def steps_in(parts: list[Part], replays: Mapping[str, Any] | None) -> list[Step]:
    kept = replays or {}
    steps = [
        Step([*filter(_is_whole, step)], kept.get(str(number)), kept.get(HIDDEN_CALLS, {}))
        for number, step in enumerate(steps_of(parts))
    ]
    return [step for step in steps if step.calls]


def _is_whole(part: Part) -> bool:
    if "toolCallId" in part:
        return is_settled(part) and part.get("errorText") != CUT_OFF
    return part["type"] in ("text", "reasoning") or is_source(part)


def lasting(calls: Sequence[Part], *, reads_too: bool = False) -> list[Part]:
    """Those that must not be forgotten. A call whose row has expired may have had an effect."""
    harmless = _NEVER_RAN if reads_too else _NEVER_RAN | Q(read_only=True)
    rows = ToolCall.objects.filter(harmless, pk__in=[call["toolCallId"] for call in calls])
    dropped = set(rows.values_list("pk", flat=True))
    return [call for call in calls if call["toolCallId"] not in dropped]


def up_to_last_effect(steps: Sequence[Step], *, reads_too: bool = False) -> list[Step]:
    """The steps before an effect stay too, as they are the model's reasons for it."""
    calls = lasting([call for step in steps for call in step.calls], reads_too=reads_too)
    kept = list(steps) if calls else []
    while kept and calls[-1] not in kept[-1].calls:
        kept.pop()
    return kept


def effects_of(messages: Iterable[Message]) -> list[Part]:
    """What the model must still be told of, once it is no longer shown these messages."""
    calls = [
        part
        for message in messages
        for part in [
            *(message.replaced_calls or ()),
            *revealed(message.parts, message.replays),
            *_report_in(message),
        ]
        if "toolCallId" in part and _is_whole(part)
    ]
    return lasting([c for c in calls if c["state"] != "output-denied" and not is_from_sub_agent(c)])


def _report_in(message: Message) -> Iterator[Part]:
    """A background sub-agent's call says only that it has started. Its result is a message."""
    origin = message.metadata or {}
    if origin.get("source") == "agent-tool":
        call = {"type": f"tool-{origin['agent']}", "toolCallId": origin["runId"]}
        yield {**call, "state": "output-available", "output": text_of(message.parts)}


def begun_by(run_id: UUID) -> QuerySet[ToolCall]:
    """A run's calls that may have had an effect, whether or not they have settled."""
    unrun = [ToolCall.Status.PENDING, ToolCall.Status.APPROVAL, ToolCall.Status.DENIED]
    harmless = _NEVER_RAN | Q(read_only=True) | Q(status__in=unrun, started_at=None)
    return ToolCall.objects.filter(~harmless, run=run_id).order_by("step", "index")


def has_hidden_calls(conversation_id: Any) -> bool:
    """Whether a summary of the conversation may have been written from hidden values."""
    # Calls' rows expire before their messages do, and a live turn has no message yet.
    messages = Message.objects.filter(conversation=conversation_id)
    calls = ToolCall.objects.filter(run__conversation=conversation_id, visible=False)
    # A copy has the note about another version's calls, but not that version.
    hiding = Q(replays__contains=f'"{HIDDEN_CALLS}":') | Q(replaced_calls__contains='"hidden":true')
    return calls.exists() or messages.filter(hiding).exists()


def as_note(calls: Sequence[Part], max_chars: int) -> Part:
    """As JSON, one call to a line, so that no result can pass for the user's words."""
    share = max(MIN_NOTE_CHARS, max_chars // (2 * len(calls)))
    names = {"input": "arguments", "output": "result", "errorText": "error"}
    lines = [
        to_json(
            {"tool": call["type"].removeprefix("tool-")}
            | {name: shorten(call[key], share) for key, name in names.items() if key in call}
        )
        for call in calls
    ]
    return {"type": "text", "text": NOTE.format(calls="\n".join(lines))}


def as_entries(steps: Sequence[Step]) -> list[Entry]:
    """The start of a log that a ``PartialAnswer`` folds into these steps again."""
    entries: list[Entry] = []
    index = 0
    for step in steps:
        entries.append({"type": "start-step"})
        for number, part in enumerate(step.parts, index + 1):
            entries += _chunks(part, str(number))
        index += len(step.parts) + 1
        entries.append({"type": "finish-step"})
    # Not as chunks, which would have clients ask a person again.
    approvals = {c["toolCallId"]: c["approval"] for s in steps for c in s.calls if "approval" in c}
    replays = {str(number): step.replay for number, step in enumerate(steps, 1) if step.replay}
    calls = [(call["toolCallId"], step.hidden) for step in steps for call in step.calls]
    if hidden := {call_id: values[call_id] for call_id, values in calls if call_id in values}:
        replays[HIDDEN_CALLS] = hidden
    return [*entries, {"mark": "carried", "approvals": approvals, "replays": replays}]


def _chunks(part: Part, chunk_id: str) -> Iterator[Entry]:
    kind = part["type"]
    if is_source(part):
        yield part
        return
    if "toolCallId" not in part:
        yield {"type": f"{kind}-start", "id": chunk_id}
        yield {"type": f"{kind}-delta", "id": chunk_id, "delta": part["text"]}
        yield {"type": f"{kind}-end", "id": chunk_id}
        return
    call = {"toolCallId": part["toolCallId"]}
    details = part.get("callProviderMetadata")
    yield {
        "type": "tool-input-available",
        **call,
        "toolName": kind.removeprefix("tool-"),
        "input": part.get("input", {}),
        "providerExecuted": True,  # so that no browser runs it again
        **({"providerMetadata": details} if details else {}),
    }
    result: Entry = {key: part[key] for key in ("output", "errorText") if key in part}
    yield {"type": f"tool-{part['state']}", **call, **result}
