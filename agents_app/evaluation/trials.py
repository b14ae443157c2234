"""A trial's turns: the candidate's answer, and the judge's verdict on it.

They belong to no user, and have a conversation to themselves. They are a kind of run of their
own, so a worker of a release without evaluations leaves them alone instead of running their tools.
"""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from uuid import UUID, uuid5

from django.contrib.auth import get_user_model
from django.db.models import QuerySet

from agents_app import clock
from agents_app.agents import hooks
from agents_app.agents.input_guard import HOOK, InputGuard
from agents_app.engine import transitions
from agents_app.engine.changes import Change
from agents_app.engine.kinds import Failure
from agents_app.engine.lease import Lease
from agents_app.engine.run_data import RunState
from agents_app.errors import AgentsError
from agents_app.models import CaseCopy, Conversation, Message, Run, Status, Trial
from agents_app.models.runs import TRIAL
from agents_app.sender import Sender
from agents_app.turns import structured_output
from agents_app.turns.calls import replay
from agents_app.turns.data import TurnInput
from agents_app.turns.finish_reasons import cut_notice
from agents_app.turns.kind import Turn
from agents_app.turns.setup import load_run
from agents_app.turns.transcript import text_of
from agents_app.usage.limits import TrialInput, unpriced_requests
from agents_app.workflows.batches import ONE_OFF

from . import scorers

QUESTION = "question"  # the id of the message that holds the case's input


@dataclass(frozen=True)
class TrialState(RunState):
    guarded: bool = False  # whether its question has passed ``guard_input``


class TrialKind(Turn):
    def execute(self, lease: Lease) -> None:
        run = lease.run
        is_guarded = TrialState.of(run).guarded or TrialInput.of(run).judge
        if not is_guarded and hooks.defines(TurnInput.of(run).agent, HOOK):
            _guard_question(lease)
        super().execute(lease)

    def follow_up(self, change: Change, failure: Failure | None) -> None:
        """The hooks of an ending exist for their effects, so none is called."""


def _guard_question(lease: Lease) -> None:
    run = load_run(lease.run.id)
    question = Message.objects.filter(conversation=run.conversation_id, uid=QUESTION)
    guard = InputGuard(run.conversation, Sender.from_json(run.sender), user=run.user)
    try:
        kept = guard.check(text_of(question.get().parts), "message")
    except AgentsError as refusal:
        raise Failure(str(refusal), "refused", HOOK) from None

    def store(change: Change) -> None:
        question.update(parts=_parts(kept))
        TrialState.update(change, guarded=True)

    lease.commit_patiently(store)


def _parts(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": text}]


def answer_id(trial: Trial) -> UUID:
    return uuid5(trial.id, "answer")


def judge_id(trial: Trial) -> UUID:
    return uuid5(trial.id, "judge")


def start_answer(parent: Run, trial: Trial, payer: str) -> None:
    case, candidate = trial.case, trial.evaluation.candidates[trial.candidate]
    said: list[Any] = [*case.history, {"role": Message.Role.USER, "parts": _parts(case.input)}]
    home = Conversation.objects.create(
        id=trial.id,
        name=ONE_OFF + trial.id.hex,
        agent_id=trial.evaluation.agent_id,
        tenant=parent.tenant,
        state=case.state,
        next_position=len(said) + 2,
    )
    Message.objects.bulk_create(
        Message(
            conversation=home,
            position=position,
            uid=QUESTION if message is said[-1] else f"history-{position}",
            role=message["role"],
            parts=message["parts"],
            time_zone=case.time_zone,
            terms="",  # Search is to find the original, not this copy.
        )
        for position, message in enumerate(said)
    )
    typed = {"output": structured_output.SCHEMA_ONLY, "output_schema": case.output_schema}
    _accept(
        parent,
        trial,
        TrialInput(payer=payer, model=candidate["model"], recorded=case.recorded_calls),
        {"messages": [QUESTION], **(typed if case.output_schema else {})},
        id=answer_id(trial),
        position=len(said),
        version_id=candidate["version"],
    )


def start_judge(parent: Run, trial: Trial, payer: str) -> None:
    """Every candidate has the same judge: by default, the baseline's model."""
    case, baseline = trial.case, trial.evaluation.candidates[0]
    model = trial.evaluation.judge_model or baseline["model"]
    _accept(
        parent,
        trial,
        TrialInput(payer=payer, model=model, judge=scorers.JUDGE_INSTRUCTIONS),
        {"task": scorers.judge_task(case, trial), **structured_output.fields_for(scorers.Verdict)},
        id=judge_id(trial),
        position=len(case.history) + 2,
        version_id=baseline["version"],
    )


def _accept(
    parent: Run, trial: Trial, own: TrialInput, given: dict[str, Any], **fields: Any
) -> None:
    """It has no root, so that the limits on a turn's tree apply to each trial alone."""
    case, limit = trial.case, trial.evaluation.cost_limit
    about = {
        "user": None if case.user_id is None else str(case.user_id),
        "visitor": case.visitor,
        "cost_limit": str(limit or ""),
    }
    transitions.accept(
        kind=TRIAL,
        agent_id=trial.evaluation.agent_id,
        conversation_id=trial.id,
        request_id=str(fields["id"]),
        parent=parent,
        awaited=True,
        priority=parent.priority,
        share=parent.share,
        sender=case.sender.to_json(),
        input=TurnInput.stored(
            agent=TurnInput.of(parent).agent,
            source=parent.kind,
            called=True,
            call=trial.copy.name,
            order=trial.position,
            **given,
        )
        | {TRIAL: own.to_json() | about},
        **fields,
    )


def read_answer(trial: Trial, run: Run) -> None:
    """Fill in the trial from its turn, which has ended."""
    is_typed = bool(TurnInput.of(run).output)
    trial.answer, trial.output = ("", run.output) if is_typed else (run.output or "", None)
    trial.error, trial.cost = error_of(run), cost_of(run)
    trial.tokens = run.input_tokens + run.output_tokens
    calls = replay.calls_of(run)
    trial.calls = [c for c in calls if not (is_typed and c["tool"] == structured_output.NAME)]
    if run.started_at and run.ended_at:
        trial.seconds = (run.ended_at - run.started_at).total_seconds()


def error_of(run: Run) -> str:
    return (cut_notice(run) or "") if run.status == Status.COMPLETED else run.error or run.status


def cost_of(run: Run) -> Decimal | None:
    return run.cost if unpriced_requests(run) == 0 else None


def forget_deleted(instance: Trial, origin: Any, **kwargs: Any) -> None:
    """Its conversation holds a copy of the case. A user's goes at once, and others by the sweep."""
    home = Conversation.with_deleted.filter(pk=instance.pk)
    started_from = origin.model if isinstance(origin, QuerySet) else type(origin)
    if issubclass(started_from, (get_user_model(), CaseCopy)):
        home.delete()
    else:
        home.filter(deleted_at=None).update(deleted_at=clock.now())
