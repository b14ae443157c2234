"""Every change of a run's status. Each commits together with its mark in the log."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import F, Q, QuerySet

from agents_app import clock
from agents_app.cleaning import to_json
from agents_app.conf import conf
from agents_app.db import raw, sql, writes
from agents_app.models import Priority, Run, Status
from agents_app.realtime.publish import log_notification, publish_on_commit

from . import incidents, origin
from .changes import Change, Locker, changing
from .kinds import Failure, kind_of
from .log import Tail
from .wakeups import wake_on_commit

# How long a run is in the queue before the sweep checks that it belongs there.
WAKEUP_GRACE = timedelta(seconds=1)
CLAIMED = to_json([{"mark": "status", "status": Status.RUNNING.value}])

_ending_listeners: dict[Callable[[Run], None], None] = {}


def on_ending(listener: Callable[[Run], None]) -> None:
    """It is called inside the transaction of every ending."""
    _ending_listeners[listener] = None


def accept(**fields: Any) -> Run:
    """Store a new run, and wake a worker once the caller's transaction commits."""
    origin.refuse_in_trial()
    now = clock.now()
    if parent := fields.get("parent"):
        fields = {"tenant": parent.tenant, "sender": parent.sender, **fields}
    fields.setdefault("priority", Priority.BACKGROUND)
    run = Run(created_at=now, due_at=now, remind_at=now + WAKEUP_GRACE, queued_epoch=0, **fields)
    run.visitor = run.visitor or run.inherited_visitor
    if not run.visitor and (key := parent.charged_visitor if parent else origin.visitor()):
        run.charge_to(key)
    run.share = run.share or _share_of(run)
    writes.add(writes.insertion(run))
    wake_on_commit(run.id)
    return run


def accept_follow_up(ended: Run, **fields: Any) -> Run:
    """A run for what is left to do after another. Staff find it by that run's id."""
    inherited = {name: getattr(ended, name) for name in ("priority", "share", "tenant", "sender")}
    return accept(request_id=str(ended.id), **inherited, **fields)


def _share_of(run: Run) -> str:
    if run.visitor:  # One for them all, since anyone can become any number of visitors.
        return "visitors"
    if run.tenant:
        return f"tenant:{run.tenant}"
    return "" if run.owner_id is None else f"user:{run.owner_id}"[:255]


def claim(run_id: UUID, worker_id: int, tail: Tail | None = None) -> Run | None:
    """Take the lease of a run that is ready. Of several claims, one wins."""
    return _claim(Run.objects.filter(pk=run_id).ready(), worker_id, tail)


def claim_next(wanted: sql.Next, worker_id: int, tail: Tail | None = None) -> Run | None:
    """Take the lease of the next run in the queue."""
    if raw.on_postgresql():
        match sql.claim_next_run(wanted, worker_id, clock.now(), CLAIMED):
            case []:
                return None
            case [Run() as run]:
                if tail:
                    tail.add(run.log_length - 1, run.log_length, CLAIMED)
                publish_on_commit(log_notification(run, run.log_length - 1, CLAIMED), soon=True)
                return run
    return _claim(partial(sql.lock_next_run, wanted), worker_id, tail)


def _claim(ready: QuerySet[Run] | Locker, worker_id: int, tail: Tail | None) -> Run | None:
    with changing(ready) as change:
        if change is None:
            return None
        change.tail = tail or change.tail
        change.set(started_at=change.run.started_at or clock.now())
        _move(change, Status.RUNNING, worker_id=worker_id)
        incidents.begin_attempt(change)
    return change.run


def suspend(change: Change, until: datetime | None = None) -> None:
    """Give up the lease and wait, for ``resume`` or for the time to come."""
    incidents.close(change)
    _move(change, Status.WAITING, due_at=until)


def resume(change: Change) -> None:
    """Put a waiting run back in the queue. A run in any other state needs no waking."""
    if change.run.status == Status.WAITING:
        _move(change, Status.QUEUED, due_at=clock.now())


def wake_by(change: Change, deadline: datetime) -> None:
    """Make sure that a waiting run waits no longer than this."""
    if change.run.status == Status.WAITING:
        due_at = min(deadline, change.run.due_at or deadline)
        change.set(due_at=due_at, remind_at=due_at)


def hold(change: Change, waits_for: str, until: datetime) -> None:
    """Give up the lease until ``release`` is called. An open incident stays open."""
    _move(change, Status.QUEUED, due_at=until, waits_for=waits_for)


def release(change: Change) -> None:
    """Queue a run that sleeps on something now, and not at its due time."""
    change.set(due_at=clock.now(), queued_epoch=change.run.epoch, remind_at=None, waits_for="")
    wake_on_commit(change.run.id)


def reschedule(change: Change, delay: float = 0, *, detail: str = "", waits_for: str = "") -> None:
    """Take an interrupted run from its worker, for any worker to carry on.

    ``detail`` is the cause, as the run's user may read it.
    """
    due_at = clock.now() + timedelta(seconds=delay)
    _move(change, Status.RECOVERING, due_at=due_at, waits_for=waits_for, detail=detail)


def complete(change: Change, *, output: Any = None) -> None:
    change.set(output=output)
    _end(change, Status.COMPLETED)


def fail(change: Change, failure: Failure, *, bare: bool = False) -> None:
    """``bare`` stores the ending without the run's own code, for when that is what is broken."""
    failure.record_cause(change.run)
    change.set(error=str(failure), error_code=failure.code)
    _end(change, Status.FAILED, failure, bare=bare)
    _cancel_children(change.run, "", background_too=False)


def cancel(run_id: UUID) -> bool:
    """End a run now, wherever it is. Its worker, if it has one, can write nothing more."""
    origin.refuse_in_trial()
    with changing(Run.objects.filter(pk=run_id)) as change:
        if change is None:
            return False
        was_unfinished = not change.run.ended
        if was_unfinished:
            stop(change)
        else:
            _cancel_children(change.run, "", background_too=True)
    if change.run.has_children:
        # Runs that its descendants set off are in its tree, but have no parent.
        for offshoot in Run.objects.filter(root=run_id, parent=None).values_list("id", flat=True):
            cancel(offshoot)
    return was_unfinished


def stop(change: Change, code: str = "", *, background_too: bool = True) -> None:
    change.set(error_code=code)
    _end(change, Status.CANCELLED)
    _cancel_children(change.run, code, background_too=background_too)


def _cancel_children(run: Run, code: str, *, background_too: bool) -> None:
    """A child locks itself before its parent, so one that is locked is left until the commit."""

    def cancel_each(*, skip_locked: bool) -> None:
        children = Run.objects.filter(parent=run.id)
        wanted = (
            Q(ended_at=None) | Q(has_children=True)
            if background_too
            else Q(awaited=True, ended_at=None)
        )
        for child_id in children.filter(wanted).values_list("id", flat=True):
            with changing(children.filter(pk=child_id), skip_locked=skip_locked) as child:
                if child and child.run.ended:
                    _cancel_children(child.run, code, background_too=background_too)
                elif child:
                    stop(child, code, background_too=background_too)
                else:
                    busy.append(child_id)

    busy: list[UUID] = []
    if run.has_children:
        cancel_each(skip_locked=True)
    if busy:
        transaction.on_commit(lambda: cancel_each(skip_locked=False), robust=True)


def _end(
    change: Change, status: Status, failure: Failure | None = None, *, bare: bool = False
) -> None:
    now, run = clock.now(), change.run
    change.set(
        status=status, ended_at=now, log_expires_at=now + timedelta(seconds=conf.LOG_RETENTION)
    )
    # A run that a workflow put in a line has a root, but no parent.
    if run.awaited and (waiter := run.parent_id or run.root_id):
        with changing(Run.objects.filter(pk=waiter)) as parent:
            if parent:
                resume(parent)
    kind = kind_of(run)
    if not bare:
        kind.conclude(change)
    incidents.close(change, failure, measure=not bare)
    _move(change, status)
    kind.follow_up(change, failure)
    for listener in _ending_listeners:
        listener(run)
    transaction.on_commit(lambda: _wake_next_in_line(run), robust=True)
    transaction.on_commit(lambda: kind.ended(run, failure), robust=True)


def _move(
    change: Change,
    status: Status,
    *,
    worker_id: int | None = None,
    due_at: datetime | None = None,
    waits_for: str = "",
    detail: str = "",
) -> None:
    is_due = due_at is not None and due_at <= clock.now()
    change.set(
        status=status,
        epoch=change.run.epoch + 1,
        queued_epoch=change.run.epoch + 1 if is_due else None,
        worker_id=worker_id,
        due_at=due_at,
        remind_at=None if is_due else due_at,
        waits_for=waits_for,
    )
    mark: dict[str, Any] = {"mark": "status", "status": status.value}
    if status == Status.FAILED:
        mark |= {"error": change.run.error, "code": change.run.error_code}
    elif detail:
        mark["detail"] = detail
        if due_at and not is_due:
            mark["retry_at"] = due_at.timestamp()
    change.log(mark)
    if is_due:
        wake_on_commit(change.run.id)


def _wake_next_in_line(run: Run) -> None:
    # After the commit, so that a run accepted meanwhile is either seen here or finds its way free.
    if run.line and (run_id := sql.first_in_line(run.line)):
        unstarted = Run.objects.unfinished().filter(pk=run_id, started_at=None)
        unstarted.update(due_at=clock.now(), queued_epoch=F("epoch"), remind_at=None)
        wake_on_commit(run_id)
