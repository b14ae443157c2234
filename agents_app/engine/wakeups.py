"""Celery messages that say "take the next run". They may be lost or doubled without harm."""

import logging
import queue
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from uuid import UUID

from celery import Celery, current_app
from celery.app import app_or_default
from django.db import transaction

from agents_app.conf import conf
from agents_app.db.connections import release_connection
from agents_app.models import Run, Status
from agents_app.threads import PerProcess, start_thread

from . import incidents
from .changes import changing

logger = logging.getLogger(__name__)

TASK_NAME = "agents_app.advance"
BACKLOG = 10_000
ANY_RUN = UUID(int=0)
CHAINS = 4

_joined: ContextVar[list[UUID] | None] = ContextVar("joined", default=None)

celery_app: Celery = current_app


def adopt_current_app() -> None:
    """Celery's current app is per thread, so the sender's thread would not find the project's."""
    global celery_app  # noqa: PLW0603
    celery_app = app_or_default()


def reach_other_processes() -> bool:
    """False in embedded mode, where messages never leave the process that sent them."""
    return not str(celery_app.conf.broker_url).startswith("memory:")


class Sender:
    """Sends from a thread of its own, so that a broker outage delays no request and no sweep."""

    def __init__(self) -> None:
        self.muted = False
        self._backlog: queue.Queue[UUID] = queue.Queue(BACKLOG)
        # The channel layer needs it too, and two threads importing it at once may get half of it.
        import_module("redis")
        start_thread("wakeups", self._send_forever)

    def send(self, run_id: UUID) -> None:
        if not self.muted:
            with suppress(queue.Full):
                self._backlog.put_nowait(run_id)

    def wake_any(self) -> None:
        """A wake-up on behalf of no run in particular."""
        self.send(ANY_RUN)

    def _send_forever(self) -> None:
        while True:
            run_id = self._backlog.get()
            try:
                celery_app.send_task(TASK_NAME, [run_id.hex], queue=conf.QUEUE, ignore_result=True)
            except Exception as error:
                logger.warning("Could not wake %s; the sweep will. %r", run_id, error)
                if run_id != ANY_RUN:
                    _record_failure(run_id)


def _record_failure(run_id: UUID) -> None:
    try:
        with changing(Run.objects.filter(pk=run_id, status=Status.RECOVERING)) as change:
            if change:
                incidents.dispatch_failed(change)
    except Exception as error:
        logger.warning("Could not record that on the run's incident either. %r", error)
    finally:
        release_connection()


sender = PerProcess(Sender)


def wake_on_commit(run_id: UUID) -> None:
    if (joined := _joined.get()) is None:
        transaction.on_commit(partial(sender().send, run_id))
    else:
        joined.append(run_id)


@contextmanager
def as_a_chain() -> Iterator[None]:
    """For a transaction that queues many runs: send a few wake-ups, which each lead to the next."""
    joined: list[UUID] = []
    token = _joined.set(joined)
    try:
        yield
    finally:
        _joined.reset(token)
    for run_id in joined if len(joined) <= CHAINS else [ANY_RUN] * CHAINS:
        wake_on_commit(run_id)


@contextmanager
def muted() -> Iterator[None]:
    """Send nothing to the broker, for tests that execute runs themselves."""
    was_muted, sender().muted = sender().muted, True
    try:
        yield
    finally:
        sender().muted = was_muted
