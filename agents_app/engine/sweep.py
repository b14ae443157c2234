"""The background work that every worker does for all: nothing else keeps runs moving."""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Exists, QuerySet

from agents_app import clock
from agents_app.conf import conf
from agents_app.db import sql
from agents_app.db.connections import (
    dedicate_connection,
    is_outage,
    own_connection,
    release_connection,
)
from agents_app.models import Attempt, Cause, Incident, LogBatch, Outcome, Run, Worker
from agents_app.sender import Sender
from agents_app.threads import start_thread

from . import crash_loops, incidents, recovery, transitions
from .changes import changing, lock_free
from .kinds import Failure
from .lease import Interrupted

logger = logging.getLogger(__name__)

# Does a batch of work, and returns whether it has more.
Task = Callable[[], bool | None]


class TaskLoop:
    """One thread does the tasks in order. If it is stuck, a new one goes on with the others.

    ``tasks`` gives the seconds that each rests, at least, once it has no more work.
    """

    def __init__(
        self,
        name: str,
        tasks: Mapping[Task, float],
        *,
        interval: float,
        timeout: float,
        dedicated: bool = False,
        delay: float = 0,
    ) -> None:
        self._name, self._tasks, self._dedicated = name, tasks, dedicated
        self._interval, self._timeout = interval, timeout
        self._starts_at = time.monotonic() + delay
        self._lock = threading.Lock()
        self._underway: dict[Task, tuple[threading.Thread, float]] = {}
        self._rest_until: dict[Task, float] = {}
        self._thread: threading.Thread | None = None
        self._stopped = threading.Event()
        self._woken = threading.Event()

    def ensure_running(self) -> None:
        """Call it often. It starts the thread, or replaces one that is held up. It never blocks."""
        with self._lock:
            limit = time.monotonic() - self._timeout
            stuck = any(by is self._thread and at < limit for by, at in self._underway.values())
            if (stuck or self._thread is None) and not self._stopped.is_set():
                self._thread = start_thread(self._name, self._work)

    def set_interval(self, seconds: float) -> None:
        """If it is shorter than before, the next round starts now."""
        before, self._interval = self._interval, seconds
        if seconds < before:
            self._woken.set()

    def stop(self, wait: float = 0) -> None:
        self._stopped.set()
        self._woken.set()
        if self._thread:
            self._thread.join(wait)

    def _work(self) -> None:
        self._stopped.wait(self._starts_at - time.monotonic())
        if self._dedicated:
            dedicate_connection()
        while self._is_mine():
            with nullcontext() if self._dedicated else own_connection():
                more = [self._do(task) for task in self._tasks]
            if not any(more) and self._is_mine():
                self._woken.wait(self._interval)
                self._woken.clear()
        release_connection()

    def _is_mine(self) -> bool:
        with self._lock:
            return self._thread is threading.current_thread() and not self._stopped.is_set()

    def _do(self, task: Task) -> bool:
        mine = (threading.current_thread(), time.monotonic())
        if not self._is_mine() or time.monotonic() < self._rest_until.get(task, 0):
            return False
        with self._lock:
            if self._underway.setdefault(task, mine) is not mine:
                return False
        try:
            if task():
                return True
        except Exception as error:
            release_connection()
            if is_outage(error):
                logger.warning("%r must wait for the database. %r", task, error)
                return False
            logger.exception("%r failed.", task)
        finally:
            with self._lock:
                del self._underway[task]
        self._rest_until[task] = time.monotonic() + self._tasks[task]
        return False


BATCH = 200

frequent_tasks: dict[Task, float] = {}
housekeeping: dict[Task, float] = {}


def add_frequent_task(task: Task) -> None:
    """It is called every sweep interval for as long as ``Engine._sweep`` sees a reason to."""
    frequent_tasks[task] = 0


def add_housekeeping(task: Task, *, every: float = 0) -> None:
    """It is called every few seconds, or less often if ``every`` says so."""
    housekeeping[task] = every


def on_worker_start(task: Task) -> None:
    frequent_tasks[task] = math.inf


def take_over(
    runs: QuerySet[Run], cause: str, at: datetime | None = None, *, dead: int | None = None
) -> None:
    """Recover runs whose worker will not finish them. One that fails does not hold up the rest.

    ``dead`` is that worker's id, if it has died.
    """
    shared = dead is not None and crash_loops.held_several(dead)

    def interruption(run: Run) -> Interrupted:
        if dead is None:
            return Interrupted(cause)
        return crash_loops.Death(
            cause, worker_id=dead, free=shared and crash_loops.is_bystander(run)
        )

    for run_id in list(runs.values_list("id", flat=True)):
        run = runs.filter(pk=run_id)
        try:
            with changing(run, skip_locked=True) as change:
                if change:
                    with Sender.from_json(change.run.sender).active():
                        recovery.interrupt(change, interruption(change.run), at)
        except Exception as error:
            if is_outage(error):
                raise
            logger.warning("Could not recover run %s, so it has failed.", run_id)
            with changing(run, skip_locked=True) as change:
                if change:
                    incidents.detect(change, Interrupted(cause))
                    transitions.fail(change, Failure.unexpected(error, "recovery"), bare=True)


def recover_dead_worker(worker_id: int, cause: str) -> None:
    worker, held = Worker.objects.filter(pk=worker_id), Run.objects.filter(worker_id=worker_id)
    for expires_at in worker.values_list("expires_at", flat=True):
        last_beat = expires_at - timedelta(seconds=conf.LEASE_SECONDS)
        take_over(held, cause, last_beat, dead=worker_id)
    worker.filter(~Exists(held)).delete()


def recover_orphans() -> None:
    """Recover runs whose worker has no row: it left, or claimed them after it was found dead."""
    for worker_id in sql.workers_of_orphans():
        unknown = ~Exists(Worker.objects.filter(pk=worker_id))
        take_over(
            Run.objects.filter(unknown, worker_id=worker_id), Cause.WORKER_LOST, dead=worker_id
        )


def expire_logs() -> bool:
    """Delete the logs of runs that ended a while ago. Returns whether there may be more."""
    if not sql.any_due(Run, "log_expires_at", clock.now()):
        return False
    expired = Run.objects.filter(log_expires_at__lte=clock.now())
    run_ids = list(expired.values_list("id", flat=True)[:BATCH])
    if run_ids:
        with transaction.atomic():
            run_ids = lock_free(expired, run_ids)
            LogBatch.objects.filter(run__in=run_ids).delete()
            Run.objects.filter(pk__in=run_ids).update(log_expires_at=None, folded_log=None)
    return len(run_ids) == BATCH


def prune_incidents() -> bool:
    """Close incidents that outlived their run, and delete old ones. Returns whether more remain."""
    now = clock.now()
    cutoff = now - timedelta(seconds=conf.INCIDENT_RETENTION)
    any_open = sql.any_rows("agents_app_incident WHERE closed_at IS NULL")
    if not (any_open or sql.any_due(Incident, "closed_at", cutoff)):
        return False
    abandoned = Incident.objects.filter(closed_at=None, run__ended_at__isnull=False)
    if incident_ids := list(abandoned.values_list("id", flat=True)[:BATCH]):
        attempts = Attempt.objects.filter(incident__in=incident_ids, ended_at=None)
        attempts.update(ended_at=now, outcome=Outcome.SKIPPED)
        closing = Incident.objects.filter(pk__in=incident_ids)
        closing.update(closed_at=now, reason="abandoned", outcome=Outcome.SKIPPED)
    old = Incident.objects.filter(closed_at__lt=cutoff)
    old = old.filter(run__feedback=None)  # They may explain a rating.
    if incident_ids := list(old.values_list("id", flat=True)[:BATCH]):
        Incident.objects.filter(pk__in=incident_ids).delete()
    return len(incident_ids) == BATCH
