"""The Celery tasks, and the worker signals that start and stop the engine."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from celery import concurrency, current_app, shared_task, signals
from celery.worker.request import Request
from kombu.utils.compat import detect_environment

from agents_app import llm
from agents_app.conf import conf
from agents_app.engine.wakeups import ANY_RUN, TASK_NAME

from .db.connections import is_outage, release_connection
from .engine import deploys, queue, releases, worker
from .engine.queue import slots
from .schedules import firing
from .threads import start_thread

logger = logging.getLogger(__name__)

SMALL_POOL = 8
# A cancelled timer stays in Celery's memory until it is due, so this cannot be "never".
LAST_RESORT = 24 * 3600
HEADER = "agents_time_limit"
_serving = threading.Event()  # A worker of the host's other queues is left alone.
_declining = threading.Event()


class LongLimitRequest(Request):
    """Turns a host's Celery time limits into handovers.

    Celery would raise wherever the task happens to be, and then kill its process. So the pool gets
    a far longer limit, and the run leaves by itself at its first safe point after the host's.
    """

    # Those of the command line and the settings. None in a pool that enforces no limits.
    pool_limits: tuple[float | None, ...] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.pool_limits is None:
            return
        own = (self.task.time_limit, self.task.soft_time_limit)
        # Of the hard and of the soft limit, Celery takes the first that is set.
        ranked = zip(self.time_limits, own, self.pool_limits, strict=True)
        if limits := [limit for each in ranked if (limit := next(filter(None, each), None))]:
            self.request_dict[HEADER] = min(limits)
            longest = max(LAST_RESORT, *limits)
            self.time_limits = (longest + 60, longest)


@shared_task(  # type: ignore[call-overload, untyped-decorator]  # the stubs lack Request
    name=TASK_NAME, ignore_result=True, acks_late=False, Request=LongLimitRequest
)
def advance(run_id: str) -> None:
    """The database says which run is next. The id is that of the run which caused the message."""
    if _declining.is_set():
        with _leaving_to_the_sweep("a wake-up"):
            if queue.has_work() and releases.serving().exists():
                deploys.pass_on()
        return
    for_any_run = UUID(run_id) == ANY_RUN
    worker.engine().advance(advance.request.get(HEADER), for_any_run=for_any_run)
    if for_any_run:
        with _leaving_to_the_sweep("a wake-up"):
            deploys.relay()


@shared_task(name=firing.FIRE_TASK, ignore_result=True, acks_late=False)
def fire_schedule(schedule_id: str) -> None:
    """During a deploy, workers of the first release still send this at a schedule's time."""
    if not _declining.is_set():
        with _leaving_to_the_sweep(f"schedule {schedule_id}"):
            firing.fire(UUID(schedule_id))


@contextmanager
def _leaving_to_the_sweep(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_outage(error):
            raise
        logger.warning("Left %s to the sweep: the database is away. %r", what, error)
    finally:
        release_connection()


def _serves_agents() -> bool:
    amqp = current_app.amqp
    options = {"queue": conf.QUEUE} if conf.QUEUE else {}
    return amqp.router.route(options, TASK_NAME)["queue"].name in amqp.queues.consume_from


def connect_signals() -> None:
    signals.worker_init.connect(_prepare)
    signals.worker_ready.connect(_on_ready)
    signals.worker_process_init.connect(_start_in_child_process)
    signals.task_prerun.connect(_take_slot)
    signals.task_postrun.connect(_free_slot)
    signals.worker_shutting_down.connect(_drain)
    signals.worker_shutdown.connect(_stop)
    signals.worker_process_shutdown.connect(_stop)


def _prepare(sender: Any, **kwargs: Any) -> None:
    if not _serves_agents():
        return
    pool = concurrency.get_implementation(sender.pool_cls)
    if pool.is_green or detect_environment() != "default":
        _declining.set()
        return
    _serving.set()
    if "prefork" in pool.__module__:
        LongLimitRequest.pool_limits = (sender.time_limit, sender.soft_time_limit)
        if scale := sender.options.get("autoscale"):
            # With no child there would be no sweep, so no schedule and no takeover.
            sender.options["autoscale"] = (scale[0], max(scale[1], 1))
    llm.load()


def _on_ready(sender: Any, **kwargs: Any) -> None:
    if _declining.is_set():
        logger.error(
            "This worker executes no agent runs: they need real threads, and under gevent or "
            "eventlet they would block its other tasks. Start another with --pool threads."
        )
        return
    # A system check cannot see the worker's command line.
    size = sender.controller.max_concurrency or sender.pool.num_processes or SMALL_POOL
    if _serving.is_set() and size < SMALL_POOL:
        logger.warning(
            "This worker can run only %d turns at once. Use --pool threads --concurrency 200.",
            size,
        )
    if "prefork" not in type(sender.pool).__module__ and _serves_agents():
        slots.total = sender.pool.num_processes or 1
        worker.engine()


def _start_in_child_process(**kwargs: Any) -> None:
    if _serves_agents() and not _declining.is_set():
        worker.engine()


def _take_slot(task_id: str, **kwargs: Any) -> None:
    slots.tasks.add(task_id)


def _free_slot(task_id: str, **kwargs: Any) -> None:
    slots.tasks.discard(task_id)


def _drain(**kwargs: Any) -> None:
    # This runs in a signal handler, which must take no lock and use no connection.
    if _serving.is_set() or worker.engine.existing:
        start_thread("drain", worker.drain_family)


def _stop(**kwargs: Any) -> None:
    worker.shutdown()
