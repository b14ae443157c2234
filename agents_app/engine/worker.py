"""The engine of one worker process: its presence, its writer and its sweep."""

import logging
import threading
import time
from contextlib import ExitStack
from functools import partial
from uuid import UUID

from django.db import connection

from agents_app import clock
from agents_app.conf import conf
from agents_app.db import sql
from agents_app.db.connections import (
    close_own_pool,
    dedicate_connection,
    is_outage,
    is_timeout,
    own_backend,
    own_connection,
    release_connection,
)
from agents_app.models import Cause, Run, Worker
from agents_app.threads import PerProcess, start_thread

from . import deploys, incidents, kinds, queue, releases, runner, sweep, transitions
from .execution import execute
from .lease import Lease
from .liveness import Presence, ThreadHealth
from .log import Tail
from .queue import Dispatcher
from .retry import RetryPolicy
from .sweep import TaskLoop
from .writer import Writer

logger = logging.getLogger(__name__)

HOUSEKEEPING_INTERVAL = 5
HOUSEKEEPING_DELAY = 1  # A new worker first takes up the runs that have waited for it.
QUIET_ROUNDS = 3  # While the site has no work, this many rounds in a row end after their poll.
# Once it has had none for this many seconds, the sweep's pause grows by a factor, up to a limit.
IDLE_AFTER, IDLE_FACTOR, LONGEST_IDLE_PAUSE = 2, 2.5, 0.5
RESTING_INTERVAL = 10  # of the frequent tasks, while the sweep sees no work for them
# Seconds after which the others go on without one that is stuck.
FREQUENT_TIMEOUT, HOUSEKEEPING_TIMEOUT = 1, 5


class Engine:
    def __init__(self) -> None:
        own_backend()
        self._presence = Presence(releases.family())
        self._health = ThreadHealth(self._presence.row)
        self._writer = Writer()
        self._lock = threading.Condition()
        self._dispatcher = Dispatcher()
        self._tasks = 0
        self._claims: set[object] = set()  # under way: their runs are held, but have no lease yet
        self._claims_before: set[object] = set()
        self._unheld: set[tuple[UUID, int]] = set()
        self._leases: set[Lease] = set()
        self._registered = threading.Event()
        self._stopped = threading.Event()
        self._draining = False
        self._next_orphans = 0.0
        self._quiet_rounds = QUIET_ROUNDS
        self._busy_at = time.monotonic()
        self._frequent = TaskLoop(
            "frequent",
            sweep.frequent_tasks,
            interval=conf.SWEEP_INTERVAL,
            timeout=FREQUENT_TIMEOUT,
            dedicated=True,
        )
        housekeeping = TaskLoop(
            "housekeeping",
            sweep.housekeeping,
            interval=HOUSEKEEPING_INTERVAL,
            timeout=HOUSEKEEPING_TIMEOUT,
            delay=HOUSEKEEPING_DELAY,
        )
        self._loops = [self._frequent, housekeeping]
        self._threads = [
            start_thread("presence", self._stay_present),
            start_thread("sweep", self._keep_sweeping),
            start_thread("writer", self._writer.run),
        ]
        start_thread("warm-up", kinds.warm_up)

    def advance(self, time_limit: float | None = None, *, for_any_run: bool = False) -> None:
        """Execute the next run of the queue in this thread, if there is one that may start."""
        if not self._registered.wait(conf.LEASE_SECONDS):
            return
        if self._health.paused:
            deploys.pass_on()
            return
        with own_connection():
            self._advance(time_limit, for_any_run=for_any_run)

    def _advance(self, time_limit: float | None, *, for_any_run: bool) -> None:
        with self._lock:
            self._tasks += 1
        leases: list[Lease] = []
        start = ExitStack()
        try:
            if self._dispatcher.take(partial(self._claim, leases), start, for_any_run=for_any_run):
                leases[0].on_wait = start.close
                if time_limit:
                    # It doubles with each attempt, or a step that takes longer would never finish.
                    attempt = incidents.latest_attempt(leases[0].run)
                    seconds = RetryPolicy(time_limit).delay(attempt.number if attempt else 0)
                    leases[0].hand_over_at = time.monotonic() + seconds
                with runner.serving(leases[0]):
                    execute(leases[0])
        except Exception as error:
            if not is_outage(error):
                raise
            logger.warning("Left a run to the sweep: the database is away. %r", error)
        finally:
            start.close()
            with self._lock:
                self._tasks -= 1
                self._leases.difference_update(leases)
                self._lock.notify_all()
            release_connection()

    def _claim(self, leases: list[Lease], wanted: sql.Next) -> Run | None:
        tail, run = Tail(), None
        with self._lock:
            if self._draining:
                return None
            self._claims.add(tail)
        try:
            run = transitions.claim_next(wanted, self._presence.row.pk, tail)
        finally:
            with self._lock:
                self._claims.remove(tail)
                if run:
                    leases.append(lease := Lease(run, self._writer, tail))
                    self._leases.add(lease)
                    if self._draining:
                        lease.drain()
        if run is None:
            release_connection()
        return run

    def drain(self) -> None:
        """Claim nothing more, and hand every run over at its next safe point."""
        with self._lock:
            self._draining = self._presence.row.draining = True
        self._hand_over()
        for loop in self._loops:
            loop.stop()

    def _hand_over(self) -> None:
        with self._lock:
            for lease in self._leases:
                lease.drain()

    def stop(self) -> None:
        self.drain()
        with self._lock:
            self._lock.wait_for(lambda: not self._tasks, conf.SHUTDOWN_GRACE + 5)
        runner.finish(conf.HOOK_TIMEOUT)
        self._stopped.set()
        self._presence.doubt()
        self._writer.stop()
        for thread in self._threads:
            thread.join(5)
        for loop in self._loops:
            loop.stop(wait=1)
        close_own_pool()

    def _stay_present(self) -> None:
        # It does nothing that can block on a run, so no run can delay the heartbeat.
        dedicate_connection()
        while not self._stopped.is_set():
            try:
                self._presence.beat()
                clock.synchronise(connection)
                self._registered.set()
                if not self._stopped.is_set():
                    self._presence.rest()
            except Exception as error:
                logger.warning("No heartbeat: %r", error)
                self._presence.disconnected()
                if not is_timeout(error):  # the lock that shows it to be alive would go too
                    release_connection()
                self._stopped.wait(conf.SWEEP_INTERVAL)
        try:
            self._presence.leave()
        except Exception as error:
            logger.warning("Could not deregister: %r", error)
        release_connection()

    def _keep_sweeping(self) -> None:
        dedicate_connection()
        while not (self._registered.wait(conf.SWEEP_INTERVAL) or self._stopped.is_set()):
            pass
        while not self._stopped.is_set():
            try:
                if self._presence.connected and self._sweep():
                    continue
            except Exception as error:
                if is_outage(error):
                    logger.warning("The sweep must wait for the database. %r", error)
                    self._presence.doubt()
                else:
                    logger.exception("The sweep failed, and will be tried again.")
                self._frequent.set_interval(conf.SWEEP_INTERVAL)
                self._quiet_rounds = QUIET_ROUNDS
                release_connection()
            self._stopped.wait(self._pause())
        release_connection()

    def _pause(self) -> float:
        usual = conf.SWEEP_INTERVAL
        if time.monotonic() < self._busy_at + IDLE_AFTER:
            return usual
        return max(usual, min(usual * IDLE_FACTOR, LONGEST_IDLE_PAUSE))

    def _sweep(self) -> bool:
        """Returns whether to go on at once."""
        found = sql.poll()
        if any(found) or self._leases:
            self._busy_at = time.monotonic()
        elif self._quiet_rounds < QUIET_ROUNDS:
            self._quiet_rounds += 1
            return False
        self._quiet_rounds = 0
        dead = self._presence.survey()
        # The frequent tasks keep their own time while they may have work, or this thread has.
        lively = found.schedules_near or conf.MODEL_LIMITS or dead or found.runs_due
        self._frequent.set_interval(conf.SWEEP_INTERVAL if lively else RESTING_INTERVAL)
        if self._presence.row.draining:
            self.drain()
        self._health.review()
        if self._health.paused:
            self._hand_over()
        for worker_id, cause in dead.items():
            sweep.recover_dead_worker(worker_id, cause)
        orphans_due = time.monotonic() >= self._next_orphans
        if self._leases or self._unheld or orphans_due:
            self._reconcile()
        if self._draining:
            return False
        for loop in self._loops:
            loop.ensure_running()
        if found.runs_queued and not self._health.paused:
            self._dispatcher.resend_wakeup()
        more = found.runs_due and queue.admit_due()
        if orphans_due:
            sweep.recover_orphans()
            self._next_orphans = time.monotonic() + HOUSEKEEPING_INTERVAL
        return more

    def _reconcile(self) -> None:
        """Stop work on runs that were taken away, and recover runs that no thread is working on."""
        with self._lock:
            leases = list(self._leases)
        worker_id = self._presence.row.pk
        epochs = sql.epochs_held_by(worker_id)
        for lease in leases:
            if epochs.get(lease.run.pk) != lease.epoch:
                lease.lose()
        with self._lock:
            # A claim that was under way just now may explain a run, so two rounds must agree.
            unheld = set(epochs.items()) - {(lease.run.pk, lease.epoch) for lease in self._leases}
            settled = self._claims.isdisjoint(self._claims_before)
            dropped = {run_id for run_id, _epoch in unheld & self._unheld} if settled else set()
            self._unheld, self._claims_before = unheld, set(self._claims)
        for run_id in dropped:
            run = Run.objects.filter(pk=run_id, worker_id=worker_id, epoch=epochs[run_id])
            sweep.take_over(run, Cause.DATABASE)


engine = PerProcess(Engine)


def drain_family() -> None:
    """Drain this process, or the children of this prefork worker."""
    if engine.existing:
        engine.existing.drain()
    try:
        Worker.objects.filter(family=releases.family()).update(draining=True)
    finally:
        release_connection()


def shutdown() -> None:
    """Hand this process's runs over, and return once its engine has stopped."""
    if engine.existing:
        engine.existing.stop()
