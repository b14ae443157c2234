"""Which worker processes are alive.

A heartbeat catches a frozen worker within a lease. A killed one is noticed at once, because it
held a lock that ends with the process: an advisory lock on PostgreSQL, a file lock on SQLite.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Collection
from datetime import timedelta
from pathlib import Path

from django.db import connection
from django.db.models.functions import Now
from filelock import FileLock, Timeout

from agents_app.conf import conf
from agents_app.db import sql
from agents_app.models import Cause, Worker
from agents_app.models.runs import Release

from . import releases, runner

logger = logging.getLogger(__name__)

# A database restart drops every lock and delays every heartbeat. Give the others time to return.
OUTAGE_GRACE = 3


class AdvisoryLocks:
    def acquire(self, worker_id: int) -> None:
        with connection.cursor() as cursor:
            # Shared, so that a half-dead earlier session of this worker cannot block it.
            cursor.execute(
                "SELECT pg_advisory_lock_shared(%s, %s)", [sql.ADVISORY_CLASS, worker_id]
            )

    def release(self) -> None:
        """The lock ends with its connection."""

    def vanished(self, workers: Collection[sql.WorkerState]) -> set[int]:
        return {worker.id for worker in workers if worker.lock_is_gone}


class FileLocks:
    def __init__(self) -> None:
        self._held: FileLock | None = None

    def acquire(self, worker_id: int) -> None:
        self._held = self._held or self._lock(worker_id)
        self._held.acquire()

    def release(self) -> None:
        if self._held:
            self._held.release(force=True)
            Path(self._held.lock_file).unlink(missing_ok=True)

    def vanished(self, workers: Collection[sql.WorkerState]) -> set[int]:
        return {worker.id for worker in workers if worker.holds_lock and self._is_free(worker.id)}

    def _is_free(self, worker_id: int) -> bool:
        try:
            with (lock := self._lock(worker_id)).acquire(blocking=False):
                Path(lock.lock_file).unlink(missing_ok=True)
        except Timeout:
            return False
        return True

    def _lock(self, worker_id: int) -> FileLock:
        path = f"{connection.settings_dict['NAME']}-worker-{worker_id}.lock"
        return FileLock(path, thread_local=False)


def _available_locks() -> AdvisoryLocks | FileLocks | None:
    if conf.LIVENESS == "lock" and connection.vendor == "postgresql":
        return AdvisoryLocks()
    if conf.LIVENESS == "lock" and connection.vendor == "sqlite":
        return None if connection.is_in_memory_db() else FileLocks()  # type: ignore[attr-defined]
    return None


class Presence:
    """This process's row and lock. One thread beats, on a connection that it keeps open."""

    def __init__(self, family: str) -> None:
        self.row = Worker(hostname=socket.gethostname(), pid=os.getpid(), family=family)
        self.connected = False
        self._locks = _available_locks()
        self._doubted = threading.Event()
        self._next_beat = self._beat_at = self._judge_from = 0.0
        self._had_outage = False

    def beat(self) -> None:
        """Renew the lease when that is due, and register again after being given up for dead."""
        doubted = self._doubted.is_set() or not self.connected
        if not doubted and time.monotonic() < self._next_beat:
            return
        self._doubted.clear()
        row, began = self.row, time.monotonic()
        row.expires_at = Now() + timedelta(seconds=conf.LEASE_SECONDS)
        if row.pk is None:
            row.save()
        if doubted and self._locks:
            self._locks.acquire(row.pk)
            row.holds_lock = True
        if not sql.renew_worker(row.pk, holds_lock=row.holds_lock):
            row.save(force_insert=True)
        self._had_outage |= self._is_late()
        self._beat_at, self._next_beat = time.monotonic(), began + conf.LEASE_SECONDS / 5
        self.connected = True

    def _is_late(self) -> bool:
        return bool(self._beat_at) and time.monotonic() - self._beat_at > conf.LEASE_SECONDS / 2

    def rest(self) -> None:
        """Wait until the next beat is due."""
        self._doubted.wait(self._next_beat - time.monotonic())

    def doubt(self) -> None:
        """Have it beat now, which finds out whether its connection still stands."""
        self._doubted.set()

    def disconnected(self) -> None:
        self.connected = False
        self.note_outage()

    def note_outage(self) -> None:
        self._had_outage = self.row.pk is not None
        self.doubt()

    def survey(self) -> dict[int, str]:
        """The workers that are dead, with the cause. Also reads this worker's ``draining`` flag."""
        others = {worker.id: worker for worker in sql.workers()}
        if me := others.pop(self.row.pk, None):
            self.row.draining |= me.draining
        if me is None:
            self.doubt()
        elif me.lock_is_gone:
            self.note_outage()
        now = time.monotonic()
        # What held this worker up, such as a migration's lock, may have held up the others too.
        if self._is_late() or self._had_outage:
            self._had_outage, self._judge_from = False, now + OUTAGE_GRACE
        if now < self._judge_from:
            return {}
        dead: dict[int, str] = {pk: Cause.LEASE_EXPIRED for pk, w in others.items() if w.expired}
        if self._locks:
            dead |= dict.fromkeys(self._locks.vanished(others.values()), Cause.WORKER_LOST)
        return dead

    def leave(self) -> None:
        try:
            Worker.objects.filter(pk=self.row.pk).delete()
        finally:
            if self._locks:
                self._locks.release()


def _another_is_healthy() -> bool:
    """It must have the same code, or it would leave some runs to this worker."""
    alike = Release.objects.filter(digest=releases.digest()).values("family")
    return releases.serving().filter(impaired=False, family__in=alike).exists()


class ThreadHealth:
    """A worker with too many stuck threads takes no runs, if a healthy one can take them."""

    def __init__(self, row: Worker) -> None:
        self._row = row
        self.paused = False

    def review(self) -> None:
        """For the sweep. A worker that has lost no thread makes no query."""
        row, lost = self._row, runner.lost_threads()
        # It recovers well below the limit, so that it does not keep changing sides.
        impaired = lost >= conf.TOOL_THREADS / (2 if row.impaired else 1)
        if (lost, impaired) != (row.lost_threads, row.impaired):
            Worker.objects.filter(pk=row.pk).update(lost_threads=lost, impaired=impaired)
            if impaired and not row.impaired:
                logger.error("%d threads are stuck past their time. Restart this worker.", lost)
            row.lost_threads, row.impaired = lost, impaired
        # With nobody to take over, stopping would turn one tool's trouble into everybody's.
        self.paused = impaired and _another_is_healthy()
