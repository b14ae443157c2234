"""The runs that wait for a worker, and which of them is next.

Within a priority, shares take turns, and each share's runs go in order. A worker remembers the
share that it served last and asks the index for the one after it, so choosing costs the same
however long the queue is.
"""

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import timedelta

from django.db import transaction
from django.db.models import F
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.db import sql
from agents_app.errors import InvalidInput
from agents_app.fairness import BACKGROUND_EVERY
from agents_app.models import Priority, Run
from agents_app.models.runs import IN_QUEUE

from . import releases, wakeups
from .changes import Change, locked
from .retry import RetryPolicy
from .wakeups import wake_on_commit

BATCH = 200
RECHECK = RetryPolicy(first=0.1, longest=30)  # of a run that is in line behind another


def checked_priority(priority: str) -> str:
    if priority not in Priority.values:
        message = _("“priority” must be one of: %s.") % ", ".join(Priority.values)
        raise InvalidInput(message, field="priority")
    return priority


def put_first(change: Change) -> None:
    """Move a run that is joining the queue ahead of the others of its share."""
    run = change.run
    own = Run.objects.filter(IN_QUEUE, priority=run.priority, share=run.share)
    if first := own.order_by("due_at").values_list("due_at", flat=True).first():
        change.set(due_at=first - timedelta(microseconds=1))


def has_work() -> bool:
    return sql.any_claimable(releases.family())


def admit_due() -> bool:
    """Queue the runs whose time has come, with one wake-up each. Returns whether there may be more.

    A run that is still in line behind another leaves the queue, so that no claim has to pass it.
    """
    now = clock.now()
    if not sql.any_due(Run, "remind_at", now):
        return False
    due = Run.objects.filter(remind_at__lte=now).order_by("remind_at")
    with transaction.atomic():
        runs = list(locked(due.only("due_at", "epoch", "queued_epoch"), skip_locked=True)[:BATCH])
        free = Run.objects.filter(pk__in=[run.pk for run in runs]).unblocked()
        free_ids = set(free.values_list("id", flat=True))
        Run.objects.filter(pk__in=free_ids).update(queued_epoch=F("epoch"), remind_at=None)
        for run in runs:
            if run.pk in free_ids and run.queued_epoch != run.epoch:
                wake_on_commit(run.pk)
        blocked = [run for run in runs if run.pk not in free_ids]
        for run in blocked:
            # The run ahead queues it as it ends. This is in case a crash prevents that.
            waited = (now - (run.due_at or now)).total_seconds()
            run.remind_at = now + timedelta(seconds=RECHECK.delay_after(waited))
            run.queued_epoch = None
        Run.objects.bulk_update(blocked, ["remind_at", "queued_epoch"])
    return len(runs) == BATCH


Claim = Callable[[sql.Next], Run | None]

INTERACTIVE, BACKGROUND = Priority.INTERACTIVE.value, Priority.BACKGROUND.value

# In a burst, runs that all started at once would all start late. So they take turns to get as far
# as their first wait, but none is held up for long by one that is stuck.
STARTING_AT_ONCE = 2
START_TIMEOUT = 2
# Background work is never starved: it gets one start in BACKGROUND_EVERY, and one this often.
BACKGROUND_MAX_WAIT = 0.2
# The share of a core past which it waits: lower for a while after each interactive run.
BUSY, BUSY_WHEN_INTERACTIVE, INTERACTIVE_SECONDS = 0.85, 0.3, 60
LOAD_SECONDS = 0.1
LOAD_POLL_SECONDS = 0.01
RESEND = RetryPolicy(first=0.1, longest=5)


class Load:
    """The share of a core that this process has been using lately."""

    def __init__(self) -> None:
        self._at, self._cpu, self._share = time.monotonic(), time.process_time(), 0.0

    def read(self) -> float:
        now, cpu = time.monotonic(), time.process_time()
        if (elapsed := now - self._at) > 0:
            weight = -math.expm1(-elapsed / LOAD_SECONDS)
            self._share += weight * ((cpu - self._cpu) / elapsed - self._share)
            self._at, self._cpu = now, cpu
        return self._share


class Slots:
    """The Celery worker's task slots, which the host's own tasks may share."""

    def __init__(self) -> None:
        self.total = 1
        self.tasks: set[str] = set()

    @property
    def any_free(self) -> bool:
        return len(self.tasks) < self.total


slots = Slots()


class Rush:
    """While this process stores a backlog of runs, starting them would only slow it down."""

    LONGEST_WAIT = 0.5

    def __init__(self) -> None:
        self._over = threading.Event()
        self._over.set()

    def begin(self) -> None:
        self._over.clear()

    def end(self) -> None:
        self._over.set()

    def wait(self) -> None:
        self._over.wait(self.LONGEST_WAIT)


rush = Rush()


class Dispatcher:
    """Decides what a worker does with each wake-up, which stands for any run.

    Interactive runs start at once. Background runs start one at a time, and only while the process
    has CPU to spare, since they would slow every stream that it carries.
    """

    def __init__(self) -> None:
        self._load = Load()
        self._served: dict[str, str] = dict.fromkeys(Priority.values, "")  # the last share of each
        self._lock = threading.Lock()
        self._starting = threading.Semaphore(STARTING_AT_ONCE)
        self._background_until = 0.0  # while a background run is starting
        self._since_background = 0
        self._interactive_at = -math.inf
        self._needs_wakeup = False  # a run may have no wake-up left
        self._resent, self._resend_at = 0, 0.0

    def take(self, claim: Claim, start: ExitStack, *, for_any_run: bool) -> Run | None:
        """Claim the next run, if one may start. Close ``start`` once it has reached a wait."""
        self._resent = 0
        if run := self._take_interactive(claim, start) or self._take_background(claim, start):
            self._needs_wakeup |= for_any_run
            start.callback(self._pass_on)
        return run

    def resend_wakeup(self) -> None:
        """For the sweep. With a slot free and a run queued, a wake-up may have been lost."""
        if slots.any_free and time.monotonic() >= self._resend_at and has_work():
            # The gap doubles until one arrives, so that a slow broker does not fill with copies.
            self._resend_at = time.monotonic() + RESEND.delay(self._resent)
            self._resent += 1
            wakeups.sender().wake_any()

    def _take_interactive(self, claim: Claim, start: ExitStack) -> Run | None:
        if self._starting.acquire(timeout=START_TIMEOUT):
            start.callback(self._starting.release)
        with self._lock:
            if overdue := self._since_background >= BACKGROUND_EVERY - 1:
                self._since_background = 0
        if run := self._claim(claim, [BACKGROUND, INTERACTIVE] if overdue else [INTERACTIVE]):
            return run
        start.close()
        return None

    def _take_background(self, claim: Claim, start: ExitStack) -> Run | None:
        with self._lock:
            if time.monotonic() < self._background_until:
                self._needs_wakeup = True
                return None
            mine = self._background_until = time.monotonic() + 2 * BACKGROUND_MAX_WAIT
        start.callback(self._end_background_start, mine)
        rush.wait()
        while time.monotonic() < mine - BACKGROUND_MAX_WAIT and self._is_busy():
            time.sleep(LOAD_POLL_SECONDS)
        return self._claim(claim, [INTERACTIVE, BACKGROUND])

    def _end_background_start(self, until: float) -> None:
        with self._lock:
            if self._background_until == until:
                self._background_until = 0

    def _is_busy(self) -> bool:
        interactive = time.monotonic() - self._interactive_at < INTERACTIVE_SECONDS
        return self._load.read() > (BUSY_WHEN_INTERACTIVE if interactive else BUSY)

    def _claim(self, claim: Claim, priorities: Sequence[str]) -> Run | None:
        """A run of the first of these priorities that has one."""
        first, last = priorities[0], priorities[-1]
        places = first, self._served[first], last, self._served[last]
        run = claim(sql.Next(f"%{releases.family()}%", *places))
        if run:
            self._served[run.priority] = run.share
            self._since_background = (
                self._since_background + 1 if run.priority == INTERACTIVE else 0
            )
            if run.priority == INTERACTIVE:
                self._interactive_at = time.monotonic()
        return run

    def _pass_on(self) -> None:
        """One wake-up leads to the next, for as long as each finds a run."""
        with self._lock:
            needed, self._needs_wakeup = self._needs_wakeup, False
        if needed:
            wakeups.sender().wake_any()
