"""A worker's hold on one run. Every write made through it checks the lease's epoch."""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, Protocol, TypeVar

from django.db import connection

from agents_app.conf import conf
from agents_app.db import sql
from agents_app.db.connections import (
    OUTAGES,
    in_user_code,
    is_outage,
    own_connection,
    release_connection,
)
from agents_app.models import Cause, Run
from agents_app.threads import shared_loop

from .changes import Change, changing
from .kinds import kind_of
from .log import Entry, Tail, coalesce

T = TypeVar("T")

WATCH_SECONDS = 0.2


class LeaseLost(BaseException):
    """The run was cancelled or taken over. Not an ``Exception``, so that nothing swallows it."""


class Interrupted(BaseException):
    """Stop here, and let recovery carry the run on from what is stored."""

    def __init__(
        self, cause: str, detail: str = "", retry_after: float | None = None, *, free: bool = False
    ) -> None:
        """A ``free`` one was none of this run's doing. Like a handover, it spends no budget."""
        super().__init__(detail or cause)
        self.cause, self.detail, self.retry_after = cause, detail, retry_after
        self.free = free or cause == Cause.HANDOVER


class Flusher(Protocol):
    def flush_soon(self, lease: "Lease", *, urgent: bool) -> None: ...


class Lease:
    """Without a ``writer``, what is appended is stored by the next ``commit``.

    A ``version_id`` that is given to its run is stored by the next write of either sort.
    """

    private = False  # the run is in its caller's transaction, which keeps any lock that it takes

    def __init__(self, run: Run, writer: Flusher | None = None, tail: Tail | None = None) -> None:
        self.run = run
        self.tail = tail or Tail()
        self.on_wait: Callable[[], object] | None = None
        self._writer = writer
        self.epoch = run.epoch
        self.lost = False
        self.draining_since: float | None = None
        self.hand_over_at = math.inf  # from then on, at its next safe point
        self._buffer: deque[Entry] = deque()
        self._lent = threading.Lock()  # held while the writer has the start of the buffer
        self.taken_up_to = 0
        self._attention = threading.Event()

    def append(self, entry: Entry, *, urgent: bool = False) -> None:
        """Add to the log with the next group commit. Safe from any thread, and never blocks."""
        self._buffer.append(entry)
        if self._writer:
            self._writer.flush_soon(self, urgent=urgent)

    @property
    def has_output(self) -> bool:
        return bool(self._buffer)

    def read_log(self, start: int) -> list[Entry]:
        """The stored entries from ``start``, as far as the last commit at least."""
        return self.tail.read(self.run.id, start, self.run.log_length)

    def retract(self, unwanted: Callable[[Entry], bool]) -> None:
        """Drop buffered entries. Only for whoever holds the run's row lock."""
        with self._after_writer():
            for entry in filter(unwanted, self._buffer.copy()):
                self._buffer.remove(entry)

    def borrow_buffer(self) -> list[Entry]:
        """For the writer. If it gets any entries, it must call ``return_buffer`` afterwards."""
        if self.lost or not self._buffer or not self._lent.acquire(blocking=False):
            return []
        if not (entries := self._empty_buffer()):
            self._lent.release()
        return entries

    def return_buffer(self, unstored: list[Entry]) -> None:
        self._buffer.extendleft(reversed(unstored))
        self._lent.release()

    def _take_buffer(self, log_length: int) -> list[Entry]:
        """Only for whoever holds the run's row lock, which is what keeps the log in order."""
        with self._after_writer():
            if log_length < self.taken_up_to:
                self.lose()  # the last entries were rolled back, and nothing may follow the gap
            entries = [] if self.lost else self._empty_buffer()
            self.taken_up_to = log_length + len(entries)
            return entries

    def _empty_buffer(self) -> list[Entry]:
        entries = (self._buffer.popleft() for _ in range(len(self._buffer)))
        return coalesce(entries, kind_of(self.run).streamed_keys)

    @contextmanager
    def _after_writer(self) -> Iterator[None]:
        """The writer waits for no row, so it gives back what it has borrowed in a moment."""
        if not self._lent.acquire(timeout=conf.LEASE_SECONDS):
            self.lose()
            raise LeaseLost
        try:
            yield
        finally:
            self._lent.release()

    def commit(self, write: Callable[[Change], T], *, flush: bool = True) -> T:
        """Call ``write`` in a fenced transaction that also stores whatever is buffered.

        Inside a transaction that may yet be rolled back, turn ``flush`` off.
        """
        taken: list[Entry] = []
        try:
            with (
                own_connection() if in_user_code() else nullcontext(),
                changing(partial(sql.lock_run, self.run.pk, self.epoch)) as change,
            ):
                if change and flush:
                    taken = self._take_buffer(change.run.log_length)
                if change is None or self.lost:
                    raise LeaseLost
                change.tail = self.tail
                change.log(*taken)
                if change.run.version_id is None and self.run.version_id:
                    change.set(version_id=self.run.version_id)
                result = write(change)
        except BaseException as error:
            # Output that may or may not be stored cannot be written again, or written past.
            if taken or isinstance(error, LeaseLost):
                self.lose()
            raise
        self.run = change.run
        return result

    def commit_patiently(self, write: Callable[[Change], T], *, repeatable: bool = True) -> T:
        """Like ``commit``, but outlasts a database outage.

        A commit that fails may still have landed, so ``write`` is called again only if it is
        ``repeatable``.
        """
        calls = 0

        def counted(change: Change) -> T:
            nonlocal calls
            calls += 1
            return write(change)

        while True:
            try:
                return self.commit(counted)
            except OUTAGES as error:
                hurried = connection.in_atomic_block or self.draining_since is not None
                if hurried or not is_outage(error) or (calls and not repeatable):
                    raise
                release_connection()
                time.sleep(0.25)
                self.check()

    def check(self) -> None:
        if self.lost:
            raise LeaseLost

    def checkpoint(self) -> None:
        """A safe point: stop here if the lease is lost or the worker is shutting down."""
        self.check()
        if self.draining_since is not None:
            raise Interrupted(Cause.HANDOVER)
        if time.monotonic() >= self.hand_over_at:
            whose = "its caller" if self.private else "Celery's tasks"
            raise Interrupted(Cause.HANDOVER, f"It reached the time limit of {whose}.")

    def lose(self) -> None:
        self.lost = True
        self._attention.set()

    def drain(self) -> None:
        self.draining_since = self.draining_since or time.monotonic()
        self._attention.set()

    @property
    def grace_left(self) -> float:
        """Seconds until a shutdown stops waiting for users' code."""
        if self.draining_since is None:
            return math.inf
        return self.draining_since + conf.SHUTDOWN_GRACE - time.monotonic()

    def stream(
        self, coroutine: Coroutine[Any, Any, T], watch: Callable[[], None] | None = None
    ) -> T:
        """Run a coroutine on the shared loop, and cancel it as soon as the run must stop.

        Meanwhile ``watch`` is called in this thread, several times a second.
        """
        future = asyncio.run_coroutine_threadsafe(coroutine, shared_loop())
        try:
            while not future.done():
                self.checkpoint()
                left = self.hand_over_at - time.monotonic()
                self.wait([future], min(left, WATCH_SECONDS) if watch else left)
                if watch:
                    watch()
            return future.result()
        finally:
            if future.cancel():
                # Let the loop act on that, so that nothing is appended after this returns.
                asyncio.run_coroutine_threadsafe(asyncio.sleep(0), shared_loop()).result()

    def prepare_to_wait(self) -> None:
        """Before something slow: give back the connection, and let other runs start."""
        release_connection()
        if self.on_wait:
            self.on_wait()

    def wait(self, futures: Collection[Future[Any]], timeout: float = math.inf) -> None:
        """Sleep, holding no connection, until a future is done or the lease needs attention."""
        self.prepare_to_wait()
        for future in futures:
            future.add_done_callback(lambda _: self._attention.set())
        self._attention.wait(None if timeout == math.inf else timeout)
        self._attention.clear()
        self.check()
