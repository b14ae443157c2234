"""Reading, following and cancelling runs."""

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from itertools import groupby
from operator import itemgetter
from typing import Any
from uuid import UUID

from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.cleaning import to_json
from agents_app.db.connections import in_thread
from agents_app.engine import log, transitions
from agents_app.errors import Conflict, Gone
from agents_app.models import Run, Status, Step
from agents_app.models.runs import PAGE_BYTES
from agents_app.realtime.follow import follow, is_ending
from agents_app.turns import streams
from agents_app.turns.calls.execution import current_run
from agents_app.turns.calls.waiting import open_questions
from agents_app.turns.finish_reasons import finish_reason_of
from agents_app.turns.submission import TURN
from agents_app.turns.transcript import Chunk, PartialAnswer
from agents_app.workflows.definition import WORKFLOW
from agents_app.workflows.fibers import FIBER, FiberState
from agents_app.workflows.routines import CallInput

WORKFLOW_POLL_SECONDS = 1


def cancel(run: Run) -> bool:
    """Stop a run, keeping what it has produced. Returns False if it had already ended."""
    cancelled = transitions.cancel(run.id)
    run.refresh_from_db()
    return cancelled


def name_of(run: Run) -> str | None:
    """Of a workflow, a fiber or a scheduled method. A turn has none."""
    return None if run.kind == TURN else CallInput.of(run).name or None


def snapshot_of(run: Run) -> Any:
    return FiberState.of(run).snapshot if run.kind == FIBER else None


def answer_so_far(run: Run) -> PartialAnswer:
    """What an unfinished turn has produced so far."""
    return PartialAnswer(log.scan(run.id))


def output_of(run: Run) -> Any:
    return answer_so_far(run).text if run.kind == TURN and not run.ended else run.output


def outputs_of(runs: Sequence[Run]) -> dict[UUID, Any]:
    """``output_of`` each run. The logs are read together, and one answer is held at a time."""
    live = {run.id: run for run in runs if run.kind == TURN and not run.ended}
    outputs = {run.id: run.output for run in runs} | dict.fromkeys(live, "")
    unread = {run.id for run in live.values() if run.log_length}
    for run_id, batches in groupby(log.scan_many(list(live)), itemgetter(0)):
        answer = PartialAnswer(entry for _run, entries in batches for entry in entries)
        outputs[run_id] = answer.text
        if answer.length >= live[run_id].log_length:
            unread.discard(run_id)
    for run_id in unread:  # It has ended meanwhile, and its log is folded.
        outputs[run_id] = output_of(live[run_id])
    return outputs


def is_at_rest(run: Run) -> bool:
    """Whether it has ended, needs a person, or is a workflow that waits for an event or a clock.

    One that waits for its sub-agents or prompts is still busy.
    """
    if run.status != Status.WAITING:
        return run.ended
    if run.kind == WORKFLOW:
        idle = run.steps.filter(settled_at=None).exclude(kind=Step.Kind.PROMPT)
        if idle.exclude(due_at__lte=clock.now()).exists():
            return True
    return open_questions(run).exists()


async def wait(run: Run, seconds: float) -> None:
    """Return, with ``run`` refreshed, when it is at rest or the time is up."""
    _refuse_to_wait_on_oneself(run)

    def rested() -> bool:
        run.refresh_from_db()
        return is_at_rest(run)

    # An approval that one of its prompts asks for leaves no mark in a workflow's own log.
    poll_seconds = WORKFLOW_POLL_SECONDS if run.kind == WORKFLOW else seconds
    deadline = time.monotonic() + seconds
    while not await in_thread(rested) and (left := deadline - time.monotonic()) > 0:
        try:
            async with (
                asyncio.timeout(min(left, poll_seconds)),
                aclosing(follow(run, run.log_length)) as batches,
            ):
                async for _position, entries in batches:
                    if any(map(_may_be_at_rest, entries)) and await in_thread(rested):
                        return
        except TimeoutError:
            continue
        except Gone:
            await in_thread(run.refresh_from_db)
            return


def _may_be_at_rest(entry: log.Entry) -> bool:
    return entry.get("status") == Status.WAITING or entry.get("type") == "tool-approval-request"


def _refuse_to_wait_on_oneself(run: Run) -> None:
    caller = current_run.get()
    if (
        caller
        and run.kind == TURN
        and not run.ended
        and run.conversation_id == caller.conversation_id
        and not run.parent_id
    ):
        raise Conflict(
            _("A tool cannot wait for a turn of its own conversation: that turn waits for it.")
        )


def check_resumable(run: Run, after: int) -> None:
    if _log_expired(run) and 0 < after < run.log_length:
        raise Gone(_("This run's events have expired. Read its output, or start from the first."))


async def events(run: Run, after: int = 0) -> AsyncGenerator[list[tuple[int, Chunk]]]:
    """Batches of numbered chunks, from the one after ``after`` until the run has ended."""
    if _log_expired(run):
        if not after:
            for chunk in await in_thread(_summary, run):
                yield [(run.log_length, chunk)]
        return
    async with aclosing(follow(run, after)) as batches:
        async for position, entries in batches:
            converted = [*map(_as_chunk, entries)]
            if run.kind != TURN and is_ending(entries[-1]):
                with suppress(Run.DoesNotExist):
                    await in_thread(run.refresh_from_db)
                    converted[-1] = await in_thread(_result, run)
            numbered = enumerate(converted, position + 1)
            if chunks := [(number, chunk) for number, chunk in numbered if chunk]:
                yield chunks


def _log_expired(run: Run) -> bool:
    return run.ended and run.log_expires_at is None


def _as_chunk(entry: log.Entry) -> Chunk | None:
    if "mark" not in entry:
        return entry
    if entry["mark"] == "close" and entry["outcome"] != "completed":
        ending = {key: entry[key] for key in ("outcome", "error") if key in entry}
        return {"type": "message-metadata", "messageMetadata": ending}
    if entry["mark"] == "status" and entry["status"] in (Status.RECOVERING, Status.WAITING):
        data = {key: entry[key] for key in ("status", "detail") if key in entry}
        return {"type": "data-status", "data": data, "transient": True}
    return None


def _result(run: Run) -> Chunk:
    """Only a turn streams its answer, so any other run's comes with its ending."""
    return {"type": "finish", "messageMetadata": {**streams.ending_of(run), "output": run.output}}


def _summary(run: Run) -> list[Chunk]:
    if run.kind != TURN:
        return [_result(run)]
    output = Run.objects.filter(pk=run.pk).values_list("output", flat=True).first()
    text = (output if isinstance(output, str | None) else to_json(output)) or ""
    pieces = [text[at : at + PAGE_BYTES] for at in range(0, len(text) or 1, PAGE_BYTES)]
    ending = streams.ending_of(run)
    if reason := finish_reason_of(run):
        ending["finishReason"] = reason
    return [
        {"type": "start", "messageId": streams.message_id(run)},
        {"type": "text-start", "id": "0"},
        *({"type": "text-delta", "id": "0", "delta": piece} for piece in pieces),
        {"type": "text-end", "id": "0"},
        {"type": "finish", "messageMetadata": ending},
    ]
