"""The database connections of users' code. They are never the engine's, nor the host's pool's.

Each piece of code gets connections that are as good as new, made when it first queries. Another
thread can take them away, which ends their transactions and frees their locks.
"""

import os
import socket
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from django.db import DEFAULT_DB_ALIAS, Error, OperationalError, connections
from django.db.transaction import TransactionManagementError
from django.db.utils import DatabaseErrorWrapper, load_backend

from agents_app.db.connections import (
    NoConnection,
    database_error,
    is_outage,
    settings_without,
    unpooled,
)
from agents_app.fairness import FairSemaphore, Share, Ticket
from agents_app.threads import PerProcess

RATION_TIMEOUT = 60
# Less than PostgreSQL waits for sessions to leave a database, such as a test's, that it must drop.
IDLE_SECONDS = 4
CANCEL_SECONDS = 2
LATE_CONNECTIONS = 2
LEFT_OPEN = "The code left a transaction open, so what it wrote there was rolled back."

# For code that carries on past its time limit.
_late = PerProcess(lambda: FairSemaphore(LATE_CONNECTIONS))


class IdleConnections:
    """PostgreSQL connections that have been reset, kept for a moment for the next piece of code."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: list[tuple[float, str, Any]] = []

    @property
    def any_kept(self) -> bool:
        return bool(self._kept)

    def take(self, alias: str) -> Any:
        while True:
            with self._lock:
                if not (found := [entry for entry in self._kept if entry[1] == alias]):
                    return None
                self._kept.remove(found[-1])
            raw = found[-1][2]
            with suppress(raw.Error):
                raw.execute("")  # Only a round trip finds one whose packets are being dropped.
                return raw
            raw.close()

    def keep(self, alias: str, raw: Any) -> None:
        with self._lock:
            self._kept.append((time.monotonic() + IDLE_SECONDS, alias, raw))

    def expire(self) -> None:
        with self._lock:
            while self._kept and self._kept[0][0] <= time.monotonic():
                self._kept.pop(0)[2].close()


idle_connections = PerProcess(IdleConnections)


class UserCodeConnection:
    """Mixed into a backend's ``DatabaseWrapper``."""

    for_user_code = True
    fenced = False  # in a transaction that only the holder of a lease can commit

    def __init__(self: Any, alias: str, session: "Session") -> None:
        # A reset would drop prepared statements behind the driver's back.
        options = settings_without(alias, "pool", "prepare_threshold")
        super().__init__(options, alias)  # type: ignore[call-arg]
        self._session = session
        self._permit: tuple[FairSemaphore, Ticket] | None = None
        self._raw: Any = None
        self._disconnected = False
        self._guard = threading.RLock()
        if self.vendor == "sqlite":
            self.execute_wrappers.append(self._unless_disconnected)

    def get_new_connection(self: Any, params: Any) -> Any:
        permit = self._session.permit() if self.alias == DEFAULT_DB_ALIAS else None
        try:
            raw = idle_connections().take(self.alias)
            if raw is None or "isolation_level" in self.settings_dict["OPTIONS"]:
                if raw:
                    raw.close()  # only the backend knows how to apply that option
                raw = super().get_new_connection(params)  # type: ignore[misc]
        except BaseException:
            _give_back(permit)
            raise
        with self._guard:
            self._raw, self._permit, self._disconnected = raw, permit, False
        return raw

    def close_if_health_check_failed(self: Any) -> None:
        """Called before each query. Outside a transaction, code that is late just reconnects."""
        if self._disconnected and self.autocommit:
            self.close()
        super().close_if_health_check_failed()  # type: ignore[misc]

    def commit(self: Any) -> None:
        commit = super().commit  # type: ignore[misc]
        self._unless_disconnected(commit) if self.vendor == "sqlite" else commit()

    def _close(self: Any) -> None:
        try:
            # It may still be disconnected meanwhile, should the server not answer.
            reusable = self.vendor == "postgresql" and self._reset()
            with self._guard:
                self._raw = None
            if reusable and not self._disconnected:
                idle_connections().keep(self.alias, self.connection)
                self.connection = None
            else:
                super()._close()  # type: ignore[misc]
        finally:
            self._release()

    def _reset(self: Any) -> bool:
        raw = self.connection
        if self._disconnected or self.in_atomic_block or self.in_transaction:
            return False
        try:
            raw.autocommit = True
            raw.read_only = raw.deferrable = raw.isolation_level = None
            raw.execute("DISCARD ALL")
        except raw.Error:
            return False
        return True

    @property
    def in_transaction(self: Any) -> bool:
        if self._raw is None:
            return False
        if self.vendor == "postgresql":
            return self._raw.info.transaction_status.name in ("INTRANS", "INERROR")
        return bool(getattr(self._raw, "in_transaction", False))

    def disconnect(self: Any) -> None:
        """End its session, from any thread."""
        if (raw := self._raw) is None or self._disconnected:
            return
        with suppress(self.Database.Error, OSError):
            if self.vendor == "sqlite":
                raw.interrupt()  # a statement that is under way holds the guard
        with self._guard, suppress(self.Database.Error, OSError):
            if raw is self._raw:
                self._disconnected = True
                self._release()
                if self.vendor == "sqlite":
                    raw.rollback()
                elif self.vendor == "postgresql":
                    _hang_up(raw)

    def _unless_disconnected(self: Any, execute: Callable[..., Any], *arguments: Any) -> Any:
        """SQLite would go on after the rollback, and commit each statement by itself."""
        with self._guard:
            if self._disconnected:
                raise OperationalError("The connection was taken away: the code is out of time.")
            return execute(*arguments)

    def _release(self: Any) -> None:
        permit, self._permit = self._permit, None
        _give_back(permit)


def _give_back(permit: tuple[FairSemaphore, Ticket] | None) -> None:
    if permit:
        permit[0].release(permit[1])


def _hang_up(raw: Any) -> None:
    """Closing it would free memory that its own thread may be using."""
    busy = raw.info.transaction_status.name == "ACTIVE"
    with socket.socket(fileno=os.dup(raw.fileno())) as line:
        try:
            if busy:  # the server does not look at its socket during a statement
                raw.cancel_safe(timeout=CANCEL_SECONDS)
        finally:
            line.shutdown(socket.SHUT_RDWR)


@cache
def _wrapper_class(engine: str) -> Any:
    return type("DatabaseWrapper", (UserCodeConnection, load_backend(engine).DatabaseWrapper), {})


class Session:
    """The connections of one job."""

    def __init__(self, limit: FairSemaphore, share: Share) -> None:
        self._limit, self._share = limit, share
        self._wrappers: list[Any] = []
        self.late = False

    @contextmanager
    def open(self) -> Iterator[None]:
        """In this block, the thread's queries go to new connections, which end with it."""
        hosts = connections.all()
        wrappers = [
            _wrapper_class(host.settings_dict["ENGINE"])(host.alias, self) for host in hosts
        ]
        outer, self._wrappers = self._wrappers, [*self._wrappers, *wrappers]
        for wrapper in wrappers:
            connections[wrapper.alias] = wrapper
        try:
            yield
            if any(wrapper.in_transaction for wrapper in wrappers):
                raise TransactionManagementError(LEFT_OPEN)
        finally:
            for host, wrapper in zip(hosts, wrappers, strict=True):
                connections[host.alias] = host
                with suppress(Exception):
                    wrapper.close()
            self._wrappers = outer

    def permit(self) -> tuple[FairSemaphore, Ticket]:
        limit = _late() if self.late else self._limit
        if not (ticket := limit.acquire(self._share, RATION_TIMEOUT)):
            raise NoConnection("Other tools hold all the connections that tools may use.")
        if self.late and limit is self._limit:  # its time ran out while it waited
            limit.release(ticket)
            return self.permit()
        return limit, ticket

    def disconnect(self, *, only_fenced: bool = False) -> None:
        for wrapper in self._wrappers:
            if wrapper.fenced or not only_fenced:
                wrapper.disconnect()


class _Life:
    """Goes when its thread ends."""


_thread = threading.local()


def close_with_thread(connection: Any, **kwargs: Any) -> None:
    """Receives ``connection_created``. Threads that users' code starts seldom close theirs."""
    if (
        isinstance(connection, UserCodeConnection)
        or threading.current_thread() is threading.main_thread()
    ):
        return
    lives = vars(_thread).setdefault("lives", {})
    if id(connection) not in lives:
        lives[id(connection)] = life = _Life()
        weakref.finalize(life, _discard, connection, os.getpid()).atexit = False


def _discard(connection: Any, pid: int) -> None:
    # A fork ends the other threads in the child, but their connections are still the parent's.
    if pid == os.getpid() and connection.connection and not connection.allow_thread_sharing:
        with suppress(Exception):
            if connection.vendor == "postgresql":
                connection.connection.close()  # so that a pool replaces it, whatever its state
            connection.close()


LOCK_TIMEOUT, STATEMENT_TIMEOUT = "55P03", "57014"
# The locks that migrations take, and that ordinary queries wait behind.
TABLE_LOCKED = """
    SELECT 1 FROM pg_locks WHERE locktype = 'relation'
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
"""


def assign(error: BaseException) -> None:
    """For what users' code raised. ``is_outage`` then holds only if trying again may help."""
    cause = database_error(error)
    if cause and is_outage(cause) and not hasattr(cause, "is_ours"):
        vars(cause)["is_ours"] = isinstance(cause, NoConnection) or (
            _is_from_our_database(cause) and not _asked_for_it(cause.__cause__)
        )


def _is_from_our_database(error: BaseException | None) -> bool:
    """Django's errors do not name their connection, but the frame that raises them does."""
    ours = connections.settings[DEFAULT_DB_ALIAS]
    while error is not None:
        for frame, _line in traceback.walk_tb(error.__traceback__):
            if frame.f_code is DatabaseErrorWrapper.__exit__.__code__:
                theirs = frame.f_locals["self"].wrapper.settings_dict
                return all(theirs[key] == ours[key] for key in ("NAME", "HOST", "PORT", "USER"))
        error = error.__cause__
    return False


def _asked_for_it(error: Any) -> bool:
    """Whether the query was too slow by itself, or declined to wait for a lock."""
    state = getattr(error, "sqlstate", None)
    if state == LOCK_TIMEOUT:
        return bool(error.diag.source_function != "ProcessInterrupts")  # so it said NOWAIT
    if state != STATEMENT_TIMEOUT:
        return False
    waited_for_a_row = "tuple" in (error.diag.context or "")
    return not (waited_for_a_row or _a_table_is_locked())


def _a_table_is_locked() -> bool:
    other = unpooled()  # the code's own may be in a transaction that has failed
    try:
        with other.cursor() as cursor:
            cursor.execute(TABLE_LOCKED)
            return cursor.fetchone() is not None
    except Error:
        return True
    finally:
        other.close()
