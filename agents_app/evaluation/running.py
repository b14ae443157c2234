"""An evaluation: one run that starts its trials a few at a time, and scores each as it ends.

Its progress is in the trials' rows, so a trial that is done never runs again.
"""

from dataclasses import dataclass
from functools import partial

from django.db.models import Q, QuerySet

from agents_app import clock
from agents_app.engine import transitions
from agents_app.engine.changes import Change
from agents_app.engine.kinds import Failure, Kind
from agents_app.engine.lease import Lease
from agents_app.engine.run_data import RunInput, RunState
from agents_app.models import Evaluation, Run, Status, Trial
from agents_app.usage import limits
from agents_app.workflows.batches import RECHECK

from . import scorers, trials

EVALUATION = "evaluation"
State = Trial.Status
UNDER_WAY = (State.ANSWERING, State.JUDGING)
RESULTS = (
    *("status", "answer", "output", "calls", "error"),
    *("tokens", "cost", "judge_cost", "seconds", "scores"),
)
# A turn that ends with one of these says nothing about its candidate, and nor would the next.
STOPPING = (limits.EVALUATION_LIMIT, "no_price", "daily_token_limit", "daily_cost_limit")


@dataclass(frozen=True)
class EvaluationInput(RunInput):
    agent: str = ""
    concurrency: int = 1
    payer: str = ""  # the tenant whose allowance covers it, if its author is limited to tenants
    called: bool = False  # as in ``DeployInput``


@dataclass(frozen=True)
class EvaluationState(RunState):
    stopping: list[str] | None = None  # the error and code to end with, once no trial is under way


class EvaluationKind(Kind):
    event_prefix = "evaluation"

    def execute(self, lease: Lease) -> None:
        while lease.run.status == Status.RUNNING:
            for trial in _ended(lease.run):
                lease.checkpoint()
                _score(lease, trial)
            lease.commit_patiently(_advance)

    def follow_up(self, change: Change, failure: Failure | None) -> None:
        run = change.run
        _trials(run).exclude(status=State.DONE).update(status=State.SKIPPED)
        Evaluation.objects.filter(run=run.id).update(
            status=run.status, error=run.error, ended_at=run.ended_at
        )

    def ended(self, run: Run, failure: Failure | None) -> None:
        _note_cost(run)  # only now have the trials that it stopped recorded theirs


def _trials(run: Run) -> QuerySet[Trial]:
    return Trial.objects.filter(evaluation__run=run.id).select_related("evaluation", "copy")


def _ended(run: Run) -> QuerySet[Trial]:
    """Those whose current turn has ended, or has been deleted."""
    answered = Q(run=None) | Q(run__ended_at__isnull=False)
    judged = Q(judge_run=None) | Q(judge_run__ended_at__isnull=False)
    return (
        _trials(run)
        .filter(status__in=UNDER_WAY)
        .filter(Q(answered, status=State.ANSWERING) | Q(judged, status=State.JUDGING))
    )


def _score(lease: Lease, trial: Trial) -> None:
    """Under no lock, as the host's scorers may be slow. After a crash they are asked again."""
    was, names = trial.status, trial.evaluation.scorers
    turn = trial.run if was == State.ANSWERING else trial.judge_run
    stopping = [turn.error, turn.error_code] if turn and turn.error_code in STOPPING else None
    trial.status = State.DONE
    if turn is None or turn.status == Status.CANCELLED or stopping:
        trial.status = State.SKIPPED
    elif was == State.JUDGING:
        verdict = scorers.judge_score(turn.output, trials.error_of(turn))
        trial.scores, trial.judge_cost = [*trial.scores, verdict.to_json()], trials.cost_of(turn)
    else:
        trials.read_answer(trial, turn)
        if not trial.error:
            trial.scores = [each.to_json() for each in scorers.score(trial.case, trial, names)]
            if scorers.needs_judge(trial.case, names):
                trial.status = State.JUDGING
    lease.commit_patiently(partial(_store, trial=trial, was=was, stopping=stopping))


def _store(change: Change, trial: Trial, was: str, stopping: list[str] | None) -> None:
    row = Trial.objects.filter(pk=trial.pk)
    if not row.filter(status=was).update(**{name: getattr(trial, name) for name in RESULTS}):
        return
    if stopping:
        EvaluationState.update(change, stopping=stopping)
    if trial.status == State.JUDGING:
        trials.start_judge(change.run, trial, EvaluationInput.of(change.run).payer)
        row.update(judge_run=trials.judge_id(trial))
    else:  # Recovery counts this as progress.
        change.log({"type": "data-progress", "data": {"trial": trial.position}, "transient": True})


def _advance(change: Change) -> None:
    """Under the run's lock, which a turn takes as it ends, so that no ending goes unnoticed."""
    run, given = change.run, EvaluationInput.of(change.run)
    if _ended(run).exists():
        return
    if not _note_cost(run):
        transitions.stop(change)  # It has been deleted.
        return
    busy, stopping = (
        _trials(run).filter(status__in=UNDER_WAY).count(),
        EvaluationState.of(run).stopping,
    )
    room = 0 if stopping else max(given.concurrency - busy, 0)
    for trial in _trials(run).filter(status=State.WAITING)[:room]:
        row = Trial.objects.filter(pk=trial.pk)
        if row.update(status=State.ANSWERING):
            trials.start_answer(run, trial, given.payer)
            row.update(run=trials.answer_id(trial))
            change.set(has_children=True)
            busy += 1
    if busy:
        # The deadline is for a turn that is deleted, and so never ends.
        transitions.suspend(change, clock.now() + RECHECK)
    elif stopping:
        transitions.fail(change, Failure(stopping[0], stopping[1], "budget"))
    elif not _trials(run).filter(status=State.WAITING).exists():
        transitions.complete(change)


def _note_cost(run: Run) -> bool:
    return bool(Evaluation.objects.filter(run=run.id).update(cost=limits.spent_under(run.id)))
