"""The one runner for users' code, which may block for ever, and leak or break what it touches.

Each job has a new daemon thread, a copy of its caller's context, and connections of its own.
Nothing can stop a thread, so one that passes its time limit is left behind, with its place and
its connections taken away.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from enum import Enum, auto
from typing import Any, TypeVar

from django.db import connection, connections
from django.db.backends.signals import connection_created
from django.utils import timezone, translation

from agents_app.conf import conf
from agents_app.db.connections import in_user_code, own_connection, step_aside
from agents_app.fairness import FairSemaphore, Share, Ticket
from agents_app.models import Cause, Priority
from agents_app.threads import PerProcess, start_thread

from .lease import Interrupted, Lease
from .runner_connections import Session, close_with_thread, idle_connections

logger = logging.getLogger(__name__)

T = TypeVar("T")
F = TypeVar("F", bound=Future[Any])

WATCH_SECONDS = 0.25
# For code that nobody waits for and that has no time limit, or is past it, to keep a connection.
LATE_SECONDS = 10
STORAGE_TIMEOUT = 30

_inline = ContextVar("inline", default=False)
_lease: ContextVar[Lease | None] = ContextVar("lease", default=None)
_job: ContextVar["Job[Any] | None"] = ContextVar("job", default=None)


class Lane(Enum):
    """What a job waits for. Tools and long code share a limit on connections, as do the rest."""

    TOOL = auto()  # one of TOOL_THREADS places
    EVENT = auto()  # the job before it
    LONG = auto()  # nothing
    BRIEF = auto()  # nothing


class Job(Future[T]):
    def __init__(self, work: Callable[[], T], lane: Lane, timeout: float, share: Share) -> None:
        super().__init__()
        self.lane, self.share = lane, share
        self.time_left: Callable[[], float] = lambda: self._deadline - time.monotonic()
        self.overdue = False
        self._work, self._timeout, self._deadline = work, timeout, math.inf
        self._runner = runner()
        self._context = copy_context()
        # Django ties these two to a thread, so the context does not carry them.
        self._language, self._zone = translation.get_language(), timezone.get_current_timezone()
        self.session = Session(self._runner.connection_limits[lane], share)
        self._ticket = Ticket(share, self._begin)
        self._abandoned = False
        self._disconnect_at = math.inf

    def submit(self) -> "Job[T]":
        if _inline.get():
            return fulfil(self, self._work)
        self._runner.jobs.add(self)
        self._runner.needed.set()
        self.add_done_callback(self._end)
        if places := self._runner.places.get(self.lane):
            places.request(self._ticket)
        else:
            self._begin()
        return self

    def renew(self) -> None:
        """Start its time limit again."""
        self._deadline = time.monotonic() + self._timeout

    def abandon(self) -> None:
        """Nobody wants its result. If it has started, it may still use the rest of its time."""
        if not (self.cancel() or self.done() or self._abandoned):
            self._abandoned = True
            if self.time_left() == math.inf:
                self._deadline = time.monotonic() + LATE_SECONDS
            self._leave_place()
            self._runner.alert.set()

    def enforce(self) -> None:
        """For the watchdog."""
        if not self.overdue and self.running() and self.time_left() <= 0:
            self.overdue = self.session.late = True
            self._disconnect_at = 0
            self._leave_place()
        if time.monotonic() >= self._disconnect_at:
            self._disconnect_at = time.monotonic() + LATE_SECONDS
            self.session.disconnect()
        elif self._abandoned:
            self.session.disconnect(only_fenced=True)

    def _begin(self) -> None:
        self.renew()
        try:
            start_thread(self.lane.name.lower(), lambda: fulfil(self, self._in_context))
        except RuntimeError as error:  # the system has no more threads to give
            if self.set_running_or_notify_cancel():
                self.set_exception(error)

    def _in_context(self) -> T:
        return self._context.run(self._perform)

    def _perform(self) -> T:
        _job.set(self)
        timezone.activate(self._zone)
        try:
            with translation.override(self._language), own_connection():
                return self._work()
        except Exception as error:
            if self.overdue:  # it is likely to be about the connection that was taken away
                raise TimeoutError from error
            raise
        finally:
            connections.close_all()

    def _end(self, _job: object) -> None:
        self._runner.jobs.discard(self)
        self._leave_place()

    def _leave_place(self) -> None:
        if places := self._runner.places.get(self.lane):
            places.release(self._ticket)


class Runner:
    def __init__(self) -> None:
        self.jobs: set[Job[Any]] = set()
        self.alert = threading.Event()
        self.needed = threading.Event()  # The watchdog sleeps while it has nothing to watch.
        self.places = {Lane.TOOL: FairSemaphore(conf.TOOL_THREADS), Lane.EVENT: FairSemaphore(1)}
        slow, quick = FairSemaphore(conf.TOOL_CONNECTIONS), FairSemaphore(conf.TOOL_CONNECTIONS)
        self.connection_limits = {
            Lane.TOOL: slow,
            Lane.LONG: slow,
            Lane.BRIEF: quick,
            Lane.EVENT: quick,
        }
        connection_created.connect(close_with_thread)
        start_thread("watchdog", self._watch)

    def _watch(self) -> None:
        while self.needed.wait():
            self.alert.wait(WATCH_SECONDS)
            self.alert.clear()
            for check in (*(job.enforce for job in self.jobs.copy()), idle_connections().expire):
                try:
                    check()
                except Exception:
                    logger.exception("Could not enforce a time limit.")
            self.needed.clear()
            if self.jobs or idle_connections().any_kept:
                self.needed.set()


runner = PerProcess(Runner)


def prepare(
    work: Callable[[], T], lane: Lane, *, timeout: float = math.inf, share: Share | None = None
) -> Job[T]:
    """A job that starts on the engine's connection. It must call users' code in ``isolated``."""
    return Job(work, lane, timeout, share or _current_share())


def start(
    code: Callable[[], T], lane: Lane, *, timeout: float = math.inf, share: Share | None = None
) -> Job[T]:
    """Start users' code, without waiting for it."""

    def work() -> T:
        with isolated():
            return code()

    return prepare(work, lane, timeout=timeout, share=share).submit()


def run(code: Callable[[], T], *, timeout: float | None = None, share: Share | None = None) -> T:
    """What brief code returns or raises. After a hook's time, by default, ``TimeoutError``."""
    # No other thread would see the caller's transaction. The engine's own are none of its business.
    if _inline.get() or (connection.in_atomic_block and (in_user_code() or not _lease.get())):
        return code()
    timeout = timeout or conf.HOOK_TIMEOUT
    job = start(code, Lane.BRIEF, timeout=timeout, share=share)
    step_aside()
    if not _job.get() and (lease := _lease.get()):
        lease.prepare_to_wait()
    if not wait([job], timeout).done:
        job.abandon()
        raise TimeoutError(f"It gave no answer within {timeout:g} seconds.")
    if isinstance(error := job.exception(), SystemExit):
        raise RuntimeError("It tried to exit the process.") from error
    return job.result()


def isolated() -> AbstractContextManager[None]:
    """Inside a job, gives a block of users' code clean connections that end with it."""
    job = _job.get()
    if job is None or _inline.get() or connection.in_atomic_block:
        return nullcontext()
    return job.session.open()


@contextmanager
def serving(lease: Lease) -> Iterator[None]:
    """The jobs started in this block are for this run."""
    token = _lease.set(lease)
    try:
        yield
    finally:
        _lease.reset(token)


def leave_place() -> None:
    """For a tool that waits for another run, whose tools may need its place."""
    if job := _job.get():
        job._leave_place()


def share_of(lease: Lease) -> Share:
    return Share(lease.run.share, lease.run.priority == Priority.BACKGROUND)


def share_for(user_id: Any) -> Share:
    """For what a user asks of a web process, outside any run."""
    return Share(f"user:{user_id}")


def _current_share() -> Share:
    if job := _job.get():
        return job.share
    return share_of(lease) if (lease := _lease.get()) else Share()


def lost_threads() -> int:
    """How many are still running past their time limit."""
    return sum(job.overdue for job in _jobs())


def finish(timeout: float) -> None:
    """Wait for the hooks and receivers that are under way."""
    wait([job for job in _jobs() if job.lane in (Lane.BRIEF, Lane.EVENT)], timeout)


def _jobs() -> set[Job[Any]]:
    return runner.existing.jobs.copy() if runner.existing else set()


@contextmanager
def inline() -> Iterator[None]:
    """Run jobs in the calling thread, which is the only one that sees a test's transaction."""
    token = _inline.set(True)
    try:
        yield
    finally:
        _inline.reset(token)


def is_inline() -> bool:
    return _inline.get()


def fulfil(future: F, work: Callable[[], Any]) -> F:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
    return future


CUT_SHORT = "It outlasted the grace period of a shutdown."


def supervised(lease: Lease, code: Callable[[], T], timeout: float = math.inf) -> T:
    """Return what the code returns, unless the lease is lost or the shutdown's grace runs out.

    Then the code is left behind in its thread, where it can no longer write to the run.
    """
    job = start(code, Lane.LONG, timeout=timeout or math.inf, share=share_of(lease))
    try:
        while not job.done():
            if (left := job.time_left()) <= 0:
                raise TimeoutError
            if lease.grace_left <= 0:
                raise Interrupted(Cause.HANDOVER, CUT_SHORT)
            lease.wait([job], min(left, lease.grace_left))
        return job.result()
    finally:
        job.abandon()
