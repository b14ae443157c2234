"""The chat turn, as the engine sees it."""

import asyncio
import atexit
from datetime import datetime

from django.db.models import Q, QuerySet

from agents_app import llm
from agents_app.agents import registry
from agents_app.engine import events
from agents_app.engine.changes import Change
from agents_app.engine.kinds import Failure, Kind
from agents_app.engine.lease import Lease
from agents_app.engine.log import Entry
from agents_app.engine.retry import Budget
from agents_app.models import Approval, Message, Run, Status, ToolCall
from agents_app.threads import shared_loop
from agents_app.usage import recording

from . import (
    ending_hooks,
    recovery,
    regeneration,
    streams,
    structured_output,
    sub_agents,
    submission,
    titles,
    tracing,
    unanswered,
)
from .branches import tree
from .calls import states, waiting
from .data import TurnInput, TurnState
from .endpoints import fallback
from .finish_reasons import HANDED_OVER
from .guards import decisions
from .loop import Loop
from .requests import record
from .transcript import PartialAnswer, is_from_sub_agent


class Turn(Kind):
    event_prefix = "chat"
    streamed_keys = ("delta", "inputTextDelta")

    def execute(self, lease: Lease) -> None:
        with tracing.turn(lease):
            Loop(lease).run()

    def warm_up(self) -> None:
        llm.warm_up()

    def progress(self, entries: list[Entry]) -> int:
        return recovery.progress(entries)

    def budget(self, run: Run) -> Budget:
        assert run.agent
        return recovery.budget_of(registry.describe(run.agent))

    def has_code_in_flight(self, run: Run) -> bool:
        return _running_calls(run).exists()  # otherwise it waits for its model

    def repeats_interrupted_work(self, run: Run, interrupted_at: datetime) -> bool:
        """Whether a tool is in flight that was cut short before, and has not succeeded since."""
        calls, status = ToolCall.objects.filter(run=run.id), ToolCall.Status
        succeeded = calls.filter(status=status.SUCCEEDED, settled_at__gt=interrupted_at)
        earlier = calls.filter(
            name__in=_running_calls(run).values("name"),
            status__in=(status.RUNNING, status.UNKNOWN),
            created_at__lt=interrupted_at,
        )
        return earlier.exclude(name__in=succeeded.values("name")).exists()

    def can_hand_over(self, run: Run) -> bool:
        return not _running_calls(run).filter(repeatable=False).exists()

    def fail_over(self, change: Change, reason: str) -> bool:
        return fallback.switch(change, reason)

    def conclude(self, change: Change) -> None:
        run, given = change.run, TurnInput.of(change.run)
        answer = PartialAnswer(entries := change.read_log_to_fold(self.streamed_keys))
        for model, usage in recording.unreported(entries):
            recording.record(change, model, usage)
        logged = len(change.entries)
        if answer.unsettled:
            _close_calls(change, answer)
        if run.status == Status.FAILED or not answer.streams:
            change.log(*streams.opening(run, answer))  # an ending needs a stream to travel on
        change.log(*answer.loose_ends())
        answer.extend(change.entries[logged:])
        change.set(
            output=answer.accepted_input(structured_output.NAME) if given.output else answer.text
        )
        record.store(change, entries, answer)
        streams.close(change, answer)
        TurnState.update(change, gauge=None)  # The conversation has it now.
        withdrawn = run.started_at is None and run.error_code != submission.INTERRUPTED
        withdrawn &= TurnState.of(run).finish_reason != HANDED_OVER
        if run.error_code == "refused":
            withdrawn |= not decisions.spares_question(run, answered=answer.has_content)
        decisions.forget_request(change)
        regeneration.restore(run, answer, withdrawn=withdrawn)
        if withdrawn:
            # A question that was withdrawn or refused never becomes part of the history.
            _withdraw_questions(run)
        else:
            unanswered.note(run, answered=answer.has_content)
        if given.background and run.status != Status.CANCELLED:
            sub_agents.report_from_background(run)

    def follow_up(self, change: Change, failure: Failure | None) -> None:
        ending_hooks.store(change, failure)
        titles.follow(change.run)

    def ended(self, run: Run, failure: Failure | None) -> None:
        if failure:
            # Only an ending stored without ``conclude`` leaves any.
            waiting.pending_approvals(run).update(status=Approval.Status.CANCELLED)
            events.emit(
                "chat:request:failed", run, stage=failure.stage, code=failure.code, error=run.error
            )


def _running_calls(run: Run) -> QuerySet[ToolCall]:
    return ToolCall.objects.filter(run=run.id, status=ToolCall.Status.RUNNING)


def _withdraw_questions(run: Run) -> None:
    messages = Message.objects.filter(conversation=run.conversation_id or run.id, superseded=False)
    withdrawn = Q(run=run.id)
    if run.started_at and run.position is not None and not run.parent_id:
        # The guard judged every question since the last answer, and would refuse them for ever.
        answers = messages.filter(role=Message.Role.ASSISTANT).order_by("position")
        answered = answers.values_list("position", flat=True).last()
        withdrawn |= Q(position__gt=-1 if answered is None else answered, position__lt=run.position)
    # Those whose turns gave way to this one have passed the guard by themselves.
    asked = messages.filter(withdrawn).values_list("id", "run__checkpoint")
    ids = [pk for pk, state in asked if TurnState.from_json(state).continued_by != str(run.id)]
    edits = Run.objects.filter(messages__in=ids, messages__replaced_calls__isnull=False)
    tree.drop(messages.filter(pk__in=ids))
    for edit in edits.order_by("-position"):
        # Or its effects would be forgotten.
        regeneration.restore(edit, PartialAnswer(), withdrawn=True)
    for question in Message.objects.filter(pk__in=ids, replaced_calls__isnull=False):
        tree.keep_calls_of(question)


def _close_calls(change: Change, answer: PartialAnswer) -> None:
    why = "the turn failed" if change.run.status == Status.FAILED else "the turn was stopped"
    if change.run.error_code == waiting.MOVED_ON:
        why = "the user sent a new message instead of answering"
    elif change.run.error_code == HANDED_OVER:
        why = "the conversation was handed over to a person"
    states.close_all(change, why)
    for part in filter(is_from_sub_agent, answer.unsettled):
        error = f"Closed: {why}."
        change.log(
            {"type": "tool-output-error", "toolCallId": part["toolCallId"], "errorText": error}
        )


@atexit.register
def _close_model_connections() -> None:
    if loop := shared_loop.existing:
        asyncio.run_coroutine_threadsafe(llm.close_clients(), loop).result(5)
