"""What becomes of a run whose code this worker lacks.

It goes back in the queue at once, closed to the workers that have declined it. After a pause it is
open to them again, so that one of them can see whether it has waited long enough.
"""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Exists, F, OuterRef
from django.db.models.lookups import Contains

from agents_app import clock
from agents_app.conf import conf
from agents_app.db import sql
from agents_app.models import Run, Status, Worker
from agents_app.models.runs import DECLINED

from . import releases, transitions, wakeups
from .changes import Change
from .kinds import Failure, NotDeployed
from .retry import RetryPolicy
from .run_data import RunInput, RunState

logger = logging.getLogger(__name__)

RETRY = RetryPolicy(first=1, longest=10)
# From one miss to the next a run waits, may be queued by an event, and is claimed.
TRANSITIONS_BETWEEN_MISSES = 3
RELAY_GAP = 0.02

_relaying = threading.Lock()


class BetterSuitedElsewhere(NotDeployed):
    """This worker could carry the run on, but another has code that suits it better."""


@dataclass(frozen=True)
class DeployInput(RunInput):
    called: bool = False  # by code that may wait for it, and then execute it


@dataclass(frozen=True)
class DeployState(RunState):
    search: dict[str, Any] | None = None  # the fields of a ``DeployWait``


@dataclass
class DeployWait:
    """An unbroken series of misses. Any attempt in between raises the epoch further."""

    since: float
    epoch: int
    lacking: list[str] = field(default_factory=list)
    outmatched: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, run: Run) -> "DeployWait":
        if stored := DeployState.of(run).search:
            search = cls(**stored)
            if run.epoch - search.epoch <= TRANSITIONS_BETWEEN_MISSES:
                return search
        return cls(clock.now().timestamp(), run.epoch)

    @property
    def seconds(self) -> float:
        return clock.now().timestamp() - self.since if self.lacking or self.outmatched else 0

    def has_candidates(self, besides: str) -> bool:
        return releases.claiming().exclude(family__in=[besides, *self.lacking]).exists()


def leave(run: Run, missing: str, *, graces: int = 1) -> None:
    """Leave the run to a worker that has what is missing. Returns only if there is none.

    It waits this many grace periods for one to start, as a web process may be deployed first.
    """
    if not (me := _family_holding(run)):
        return
    search = DeployWait.of(run)
    patience = min(graces * conf.DEPLOY_GRACE, conf.DEPLOY_WAIT)
    if search.seconds < patience or search.has_candidates(me):
        raise NotDeployed(missing)


def prefer(run: Run, suits: Callable[[set[str]], bool], why: str) -> None:
    """Leave the run to a worker whose code passes this test, if one is serving."""
    if releases.holders(suits) - {*DeployWait.of(run).lacking}:
        raise BetterSuitedElsewhere(why)


def await_deploy(change: Change, missing: NotDeployed) -> None:
    run, search, me = change.run, DeployWait.of(change.run), _family_holding(change.run)
    alone, outmatched = not me, isinstance(missing, BetterSuitedElsewhere)
    offered = outmatched or (not alone and search.has_candidates(me))
    if not offered and search.seconds >= conf.DEPLOY_WAIT:
        transitions.fail(change, Failure(str(missing), "setup", "setup"))
        return
    if me not in (declined := search.outmatched if outmatched else search.lacking):
        declined.append(me)
        level = logging.INFO if offered else logging.WARNING
        logger.log(level, "Run %s waits for a worker with its code. %s", run.id, missing)
    search.epoch = run.epoch
    DeployState.update(change, search=asdict(search))
    pause = RETRY.delay_after(search.seconds)
    if (grace_left := conf.DEPLOY_GRACE - search.seconds) > 0:
        pause = min(pause, grace_left)
    until = clock.now() + timedelta(seconds=pause)
    if alone:
        transitions.suspend(change, until)
        return
    if run.in_incident:
        transitions.reschedule(change)  # whoever takes it goes on with the same attempt
    elif offered or run.position is not None:  # in a line, "waiting" means for a person
        transitions._move(change, Status.QUEUED, due_at=clock.now())
    else:
        transitions.suspend(change, until)
    declined_by = " ".join([*search.lacking, *search.outmatched])
    change.set(declined_by=declined_by, queued_epoch=run.epoch, remind_at=until)
    if offered:
        transaction.on_commit(wakeups.sender().wake_any)


def relay() -> None:
    """The broker gives a wake-up to any worker. Pass it on if it may be meant for another."""
    if not sql.any_declined():
        return
    declined = Run.objects.filter(DECLINED, declined_by__contains=releases.family())
    candidates = releases.claiming().exclude(Contains(OuterRef("declined_by"), F("family")))
    if declined.filter(Exists(candidates)).exists():
        pass_on()


def pass_on() -> None:
    """One wake-up at a time, so that few go round while the other worker has no slot free."""
    if _relaying.acquire(blocking=False):
        try:
            time.sleep(RELAY_GAP)
        finally:
            _relaying.release()
        wakeups.sender().wake_any()


def _family_holding(run: Run) -> str:
    """Empty if nobody else can come: in a test that executes runs, or in embedded mode.

    Even in embedded mode, a run's caller may be another process, such as a shell.
    """
    if not (wakeups.reach_other_processes() or DeployInput.of(run.root or run).called):
        return ""
    holder = Worker.objects.filter(pk=run.worker_id or 0).first()
    return holder.family if holder else ""
