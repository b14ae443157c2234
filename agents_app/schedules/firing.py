"""Starts a run for each schedule that is due. The run and the row's next time commit together.

Schedules are fired in groups, each in one transaction with a fixed number of trips.
"""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Q, QuerySet, prefetch_related_objects
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.auth import tenants
from agents_app.conf import conf
from agents_app.db import raw, sql, writes
from agents_app.db.connections import is_outage
from agents_app.engine import events, queue, wakeups
from agents_app.engine.changes import lock_free, locked
from agents_app.errors import Forbidden
from agents_app.models import Conversation, Run, Schedule, Status
from agents_app.tools.results import as_error

from . import memberships, timing

logger = logging.getLogger(__name__)

FIRE_TASK = "agents_app.ring"
BATCH = 100
LONGEST_WAIT = 0.5  # Less than the time after which the sweep takes a task to be stuck.
BUSY_PAUSE = timedelta(seconds=0.05)

# Accepts a run for each schedule, in order, under the idempotency key that is given with it.
Action = Callable[[Mapping[Schedule, str]], list[Run]]

actions: dict[str, Action] = {}


def add_action(name: str, start: Action) -> None:
    """``start`` is never given two schedules of one conversation."""
    actions[name] = start


def keep_time() -> bool:
    """For a worker: sweep, and wait for a schedule that comes due before the next round."""
    began = clock.now()
    more = False
    queue.rush.begin()
    try:
        more = sweep()
    finally:
        if not more:
            queue.rush.end()
    if more:
        return True
    if (moment := sql.next_schedule_after(began)) is None:
        return False
    left = (moment - clock.now()).total_seconds()
    if is_near := left <= min(conf.SWEEP_INTERVAL, LONGEST_WAIT):
        time.sleep(max(left, 0))
    return is_near


def sweep() -> bool:
    """Fire a group of the schedules that are due. Returns whether more may be."""
    if not sql.any_due(Schedule, "due_at", clock.now()):
        memberships.collect()
        return False
    return _fire(Schedule.objects.all()) == BATCH


def fire(schedule_id: UUID) -> None:
    """Of any number of callers, one fires it, and none if it is not due."""
    _fire(Schedule.objects.filter(pk=schedule_id))


def _fire(among: QuerySet[Schedule]) -> int:
    now = clock.now()
    # An action that only a newer release knows is left, with its retries, to that release.
    due = among.filter(due_at__lte=now, action__in=list(actions)).order_by("due_at")
    tenants_of = {}
    if conf.TENANTS:
        tenants_of = memberships.ask(due, BATCH)
        due = due.filter(Q(tenant="") | Q(owner=None) | Q(owner__in=list(tenants_of)))
    with transaction.atomic(), wakeups.as_a_chain():
        found = list(locked(due, skip_locked=True)[:BATCH])
        busy, ready = _held_up(found), []
        for schedule in found:
            theirs = tenants_of.get(schedule.owner_id)
            if schedule in busy:
                continue
            if schedule.tenant and theirs is not None and schedule.tenant not in theirs:
                _could_not_start(schedule, _has_left(schedule), now)
            else:
                ready.append(schedule)
        if busy:
            Schedule.objects.filter(pk__in=[row.pk for row in busy]).update(due_at=now + BUSY_PAUSE)
        if ready:
            prefetch_related_objects(ready, "agent")
            _start_apart_if_need_be(ready, now)
    return len(found)


def check_owner(schedule: Schedule) -> None:
    """It asks the host's code, so no lock may be held."""
    if schedule.tenant and not tenants.belongs(schedule.owner, schedule.tenant):
        raise _has_left(schedule)


def _has_left(schedule: Schedule) -> Forbidden:
    return Forbidden(_("Its owner no longer belongs to the tenant “%s”.") % schedule.tenant)


def start_runs(occasions: Mapping[Schedule, str]) -> dict[Schedule, Run]:
    runs: dict[Schedule, Run] = {}
    for action in {schedule.action for schedule in occasions}:
        keys = {
            schedule: f"schedule:{schedule.id.hex}:{occasion}"
            for schedule, occasion in occasions.items()
            if schedule.action == action
        }
        runs.update(zip(keys, actions[action](keys), strict=True))
    for schedule, run in runs.items():
        events.emit("schedule:execute", run, schedule_id=str(schedule.id))
    return runs


def _held_up(schedules: Sequence[Schedule]) -> set[Schedule]:
    """Lock the rows that their runs need, and return the schedules for which one is not free.

    Waiting would stall the whole group, or deadlock with the clearing of a conversation.
    """
    busy: set[Schedule] = set()
    for name in ("conversation", "owner", "agent"):
        field: Any = Schedule._meta.get_field(name)
        needs = {row: pk for row in schedules if (pk := getattr(row, field.attname)) is not None}
        if not needs:
            continue
        if name == "conversation":
            free = set(lock_free(Conversation.objects.all(), needs.values()))
        else:
            free = sql.free_to_refer_to(field.related_model, set(needs.values()))
        busy.update(row for row, pk in needs.items() if pk not in free)
    return busy


def _start_apart_if_need_be(group: Sequence[Schedule], now: datetime) -> None:
    """A group that cannot start as one is halved, so that a schedule fails only itself."""
    conversations = [row.conversation_id for row in group if row.conversation_id]
    if len(set(conversations)) == len(conversations):
        try:
            with writes.in_bulk():
                _start(group, now)
        except Exception as error:
            if is_outage(error):
                raise
            if len(group) == 1:
                _could_not_start(group[0], error, now)
                return
        else:
            return
    middle = len(group) // 2
    _start_apart_if_need_be(group[:middle], now)
    _start_apart_if_need_be(group[middle:], now)


def _start(group: Sequence[Schedule], now: datetime) -> None:
    # Runs of a recurring schedule never overlap: a period that finds one going is left out.
    last_runs = [row.last_run_id for row in group if row.recurs and row.last_run_id]
    going = set(Run.objects.unfinished().filter(pk__in=last_runs).values_list("id", flat=True))
    times = {row: row.next_at or now for row in group}
    runs = start_runs(
        {row: at.isoformat() for row, at in times.items() if row.last_run_id not in going}
    )
    for row, at in times.items():
        next_at = timing.following(at, now, every=row.every, cron=row.cron, time_zone=row.time_zone)
        changes: dict[str, Any] = {"next_at": next_at, "due_at": next_at}
        if row in runs:
            changes["last_run"] = runs[row].id
        if not row.recurs:
            changes |= {"failures": 0, "error": ""}
        if next_at is None:
            changes["status"] = Schedule.Status.DONE.value
        writes.add(writes.update(Schedule, changes, "WHERE id = %s", raw.key(row.pk)))


def _could_not_start(schedule: Schedule, error: Exception, now: datetime) -> None:
    told = as_error(error, None, f"the start of schedule {schedule.id}")
    logger.warning("Schedule %s could not start its run. %s", schedule.id, told)
    changes = _count_failure(schedule, told)
    if "status" not in changes:
        changes["due_at"] = now + timing.backoff(changes["failures"], conf.RETRY_BACKOFF)
    Schedule.objects.filter(pk=schedule.pk).update(**changes)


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
