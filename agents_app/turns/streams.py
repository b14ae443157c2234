"""A turn's streams: where one opens, and what is stored when it closes."""

from contextlib import ExitStack
from typing import Any

from agents_app import clock
from agents_app.db import sql
from agents_app.engine.changes import Change, changing
from agents_app.engine.log import Entry
from agents_app.models import Message, Run, Status
from agents_app.realtime.lists import announce_list

from .data import TurnInput, TurnState
from .finish_reasons import HANDED_OVER, cut_notice
from .transcript import HIDDEN_MARK, PartialAnswer

OUTCOMES = {Status.FAILED.value: "error", Status.CANCELLED.value: "aborted"}
# The AI SDK's word for each finish reason. Its schema takes no others but "other" and "error".
SDK_REASONS = {
    "stop": "stop",
    "length": "length",
    "content_filter": "content-filter",
    "tool-calls": "tool-calls",
}


def message_id(run: Run) -> str:
    return str(run.id)


def opening(run: Run, answer: PartialAnswer) -> list[Entry]:
    """The entries that open a stream, unless one is open. A later one continues the message."""
    if answer.stream_id:
        return []
    if answer.streams:
        stream = f"{run.id}.{answer.streams}"
        return [{"mark": "open", "stream": stream, "continuation": True}, {"type": "start"}]
    return [
        {"mark": "open", "stream": run.request_id},
        {"type": "start", "messageId": message_id(run)},
    ]


def ending_of(run: Run) -> dict[str, Any]:
    ending = {"outcome": OUTCOMES.get(run.status, "completed")}
    return {**ending, "error": run.error} if run.error else ending


def close(change: Change, answer: PartialAnswer) -> None:
    """End the stream, if one is open, and store the answer as far as it has got."""
    run = change.run
    ending = ending_of(run)
    metadata = {} if ending["outcome"] == "completed" else dict(ending)
    if answer.stream_id:
        if ending["outcome"] == "completed":
            metadata["finishReason"] = TurnState.of(run).finish_reason or "tool-calls"
            reason = SDK_REASONS.get(metadata["finishReason"], "other")
            change.log({"type": "finish", "finishReason": reason, "messageMetadata": metadata})
        change.log({"mark": "close", **ending})
    _store(run, answer, metadata)


def pause(change: Change, answer: PartialAnswer) -> None:
    """End the stream but not the turn, which waits for a person."""
    TurnState.update(change, paused=True)
    close(change, answer)


def refresh(change: Change) -> None:
    """Between streams, what happens to a call lands on the stored message."""
    if TurnState.of(change.run).paused and not change.run.ended:
        answer = PartialAnswer(change.read_log())
        if answer.stream_id is None:
            _store(change.run, answer, {})


def _store(run: Run, answer: PartialAnswer, metadata: dict[str, Any]) -> None:
    if run.parent_id:
        return  # a sub-agent's answer goes to its parent, and not into the conversation
    assert run.conversation_id
    learnt: dict[str, Any] = {} if (gauge := TurnState.of(run).gauge) is None else {"gauge": gauge}
    # One that was cut before its first word is stored too, to say so.
    was_cut = cut_notice(run) and metadata.get("finishReason") != HANDED_OVER
    answers = [_answer(run, answer, metadata)] if answer.has_content or was_cut else []
    if run.status != Status.CANCELLED and (answers or run.status == Status.FAILED):
        learnt = {**learnt, "unread": True}
    announce_list(run.owner_id)
    sql.add_messages(run.conversation_id, answers, replace=True, active_at=clock.now(), **learnt)


def _answer(run: Run, answer: PartialAnswer, metadata: dict[str, Any]) -> Message:
    assert run.position is not None
    return Message(
        conversation_id=run.conversation_id,
        position=run.position,
        uid=message_id(run),
        role=Message.Role.ASSISTANT,
        run_id=run.id,
        parts=answer.parts,
        metadata=metadata or None,
        replays=answer.replays or None,
    )


def show_in_root(child: Change, entries: list[Entry]) -> None:
    """Copy entries about a child's approval to the top-level turn, where its user sees them."""
    with ExitStack() as changes:
        top = _climb(child, changes)
        if top and top is not child and top.run.kind == child.run.kind and not top.run.ended:
            _copy(top, child.run, entries)


def lock_ancestors(child: Change) -> None:
    """Take now, for the rest of the transaction, the locks that ``show_in_root`` will need."""
    with ExitStack() as changes:
        _climb(child, changes)


def _climb(child: Change, changes: ExitStack) -> Change | None:
    """The top of the tree, if each run on the way is awaited. Locks go from child to parent."""
    change: Change | None = child
    while change and change.run.parent_id:
        if not change.run.awaited:
            return None
        change = changes.enter_context(changing(Run.objects.filter(pk=change.run.parent_id)))
    return change


def _copy(top: Change, child: Run, entries: list[Entry]) -> None:
    origin = {"runId": str(child.id), "agent": TurnInput.of(child).agent}
    for entry in entries:
        if entry.get("type") == "tool-input-available":
            details = {**entry["providerMetadata"]["agents"], **origin}
            top.log({**entry, "providerMetadata": {"agents": details}})
        elif entry.get("mark") != HIDDEN_MARK:
            top.log(entry)
    answer = PartialAnswer(top.read_log())
    if answer.stream_id and answer.asks_a_person and top.run.status == Status.WAITING:
        pause(top, answer)
    else:
        refresh(top)
