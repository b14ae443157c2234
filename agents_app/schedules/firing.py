"""Starts a run for each schedule that is due. The run and the row's next time commit together."""

import logging
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.auth import tenants
from agents_app.conf import conf
from agents_app.db import sql
from agents_app.db.connections import is_outage
from agents_app.engine import events, wakeups
from agents_app.engine.changes import lock_free, locked
from agents_app.errors import Forbidden
from agents_app.models import Conversation, Run, Schedule, Status
from agents_app.tools.results import as_error

from . import timing

logger = logging.getLogger(__name__)

FIRE_TASK = "agents_app.ring"
BATCH = 50
# Only a schedule this near gets a timed message. The broker would redeliver one held for long.
HORIZON = timedelta(seconds=1)
BUSY_PAUSE = timedelta(seconds=0.05)

actions: dict[str, Callable[[Schedule, str], Run]] = {}


def add_action(name: str, start: Callable[[Schedule, str], Run]) -> None:
    """``start`` accepts a schedule's run, under the idempotency key that it is given."""
    actions[name] = start


def sweep() -> bool:
    """Fire what is due, and arm what nearly is. Returns whether more may be due."""
    now = clock.now()
    if not sql.any_due(Schedule, "due_at", now + HORIZON):
        return False
    near = _due_by(now + HORIZON)
    found = list(near.order_by("due_at").values_list("id", "due_at", "armed")[: 2 * BATCH])
    unarmed = {pk: due_at for pk, due_at, armed in found if due_at and due_at > now and not armed}
    if unarmed:
        with transaction.atomic():
            mine = lock_free(near.filter(armed=False), unarmed)
            near.filter(pk__in=mine).update(armed=True)
        for pk in mine:
            wakeups.sender().send_at(FIRE_TASK, pk, unarmed[pk])
    fired = sum(fire(pk) for pk, due_at, _armed in found[:BATCH] if due_at and due_at <= now)
    return fired > 0 and len(found) > BATCH


def fire(schedule_id: UUID) -> bool:
    """Of any number of callers, one fires it, and none if it is not due."""
    now = clock.now()
    refusal = _refusal(schedule_id, now)
    with transaction.atomic():
        due = _due_by(now).filter(pk=schedule_id)
        schedule = next(iter(locked(due, skip_locked=True)), None)
        if schedule is None:
            return False
        if _conversation_is_busy(schedule):
            due.update(due_at=now + BUSY_PAUSE, armed=False)
            return True
        try:
            if refusal:
                raise refusal
            with transaction.atomic():
                changes = _start(schedule, now)
        except Exception as error:
            if is_outage(error):
                raise
            told = as_error(error, None, f"the start of schedule {schedule.id}")
            logger.warning("Schedule %s could not start its run. %s", schedule.id, told)
            changes = _count_failure(schedule, told)
            if "status" not in changes:
                changes["due_at"] = now + timing.backoff(changes["failures"], conf.RETRY_BACKOFF)
        Schedule.objects.filter(pk=schedule.pk).update(armed=False, **changes)
    return True


def check_owner(schedule: Schedule) -> None:
    """It asks the host's code, so no lock may be held."""
    if schedule.tenant and not tenants.belongs(schedule.owner, schedule.tenant):
        raise Forbidden(_("Its owner no longer belongs to the tenant “%s”.") % schedule.tenant)


def _refusal(schedule_id: UUID, now: datetime) -> Forbidden | None:
    in_a_tenant = _due_by(now).filter(pk=schedule_id).exclude(tenant="").select_related("owner")
    try:
        if conf.TENANTS and (schedule := in_a_tenant.first()):
            check_owner(schedule)
    except Forbidden as refusal:
        return refusal
    return None


def start_run(schedule: Schedule, occasion: str) -> Run:
    run = actions[schedule.action](schedule, f"schedule:{schedule.id.hex}:{occasion}")
    events.emit("schedule:execute", run, schedule_id=str(schedule.id))
    return run


def _due_by(moment: datetime) -> QuerySet[Schedule]:
    # An action that only a newer release knows is left, with its retries, to that release.
    return Schedule.objects.filter(due_at__lte=moment, action__in=list(actions))


def _conversation_is_busy(schedule: Schedule) -> bool:
    """Takes its lock if it is free. Waiting would stall the sweep, or deadlock with a clearing."""
    if schedule.conversation_id is None:
        return False
    return not lock_free(Conversation.objects.all(), [schedule.conversation_id])


def _start(schedule: Schedule, now: datetime) -> dict[str, Any]:
    assert schedule.next_at
    last = schedule.last_run
    changes: dict[str, Any] = {} if schedule.recurs else {"failures": 0, "error": ""}
    # Runs of a recurring schedule never overlap: a period that finds one going is left out.
    if last is None or last.ended or not schedule.recurs:
        changes["last_run"] = start_run(schedule, schedule.next_at.isoformat())
    next_at = timing.following(
        schedule.next_at,
        now,
        every=schedule.every,
        cron=schedule.cron,
        time_zone=schedule.time_zone,
    )
    changes |= {"next_at": next_at, "due_at": next_at}
    return changes if next_at else changes | {"status": Schedule.Status.DONE}


def run_ended(run: Run) -> None:
    """Counts a failure, or ends a series of them, in the transaction of the run's ending."""
    if run.schedule_id is None:
        return
    own = Schedule.objects.filter(pk=run.schedule_id, last_run=run.pk)
    if run.status == Status.COMPLETED:
        own.filter(failures__gt=0).update(failures=0, error="")
    elif run.status == Status.FAILED and (schedule := next(iter(locked(own)), None)):
        own.update(**_count_failure(schedule, run.error))


def _count_failure(schedule: Schedule, error: str) -> dict[str, Any]:
    changes: dict[str, Any] = {"failures": schedule.failures + 1, "error": error}
    active = schedule.status == Schedule.Status.ACTIVE
    if active and changes["failures"] >= conf.SCHEDULE_MAX_FAILURES:
        logger.warning("Schedule %s keeps failing, and has been set aside.", schedule.id)
        changes |= {"status": Schedule.Status.SET_ASIDE, "due_at": None}
    return changes
