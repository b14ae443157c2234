"""Keeps the requests of all workers within an endpoint's limits.

A turn that finds no room leaves its worker and waits in the endpoint's line. When there is room, it
is given a permit and then woken, so it is woken once and no newcomer can take its place.
"""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from hashlib import sha256
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, F, OuterRef, QuerySet

from agents_app import clock, llm
from agents_app.conf import conf
from agents_app.db import sql
from agents_app.engine import queue, transitions
from agents_app.engine.changes import Change, changing, locked
from agents_app.engine.queue import BACKGROUND, INTERACTIVE
from agents_app.fairness import BACKGROUND_EVERY
from agents_app.models import LimitedEndpoint, RequestPermit, Run, Status
from agents_app.models.runs import WAITS_FOR
from agents_app.turns.data import TurnState

KINDS = ("concurrent_requests", "requests_per_minute")
HALF_KEY = 16


@dataclass(frozen=True)
class Limit:
    key: str
    concurrent_requests: int | None = None
    requests_per_minute: int | None = None


def configured() -> dict[str, Limit]:
    return {_key(name): Limit(_key(name), **values) for name, values in conf.MODEL_LIMITS.items()}


def limit_for(config: llm.ModelConfig, account: str = "") -> Limit | None:
    """A model's limits are a provider's, so each ``account`` has its own. A URL's are shared."""
    if not (limits := configured()):
        return None
    if limit := limits.get(_key(config.model)):
        return replace(limit, key=limit.key[:HALF_KEY] + account[:HALF_KEY]) if account else limit
    return limits.get(_key(llm.public_url(config)))


def _with_lines() -> list[Limit]:
    """The limits for which turns are waiting."""
    if not (limits := configured()):
        return []
    if not sql.any_rows("agents_app_run WHERE NOT (waits_for = '')"):
        return []
    by_start = {key[:HALF_KEY]: limit for key, limit in limits.items()}
    waiting = Run.objects.filter(WAITS_FOR, status=Status.QUEUED).order_by()
    keys = waiting.values_list("waits_for", flat=True).distinct()
    return [replace(by_start[k[:HALF_KEY]], key=k) for k in keys if k[:HALF_KEY] in by_start]


def problems() -> Iterator[str]:
    given = conf.MODEL_LIMITS
    for name, values in given.items() if isinstance(given, Mapping) else ():
        if not isinstance(name, str):
            yield f"{name!r} is neither a model's name nor a base URL."
        elif not (isinstance(values, Mapping) and values and set(values) <= set(KINDS)):
            yield f"The limits for “{_plain(name)}” must be a dict of {' or '.join(KINDS)}."
        elif not all(type(value) is int and value > 0 for value in values.values()):
            yield f"The limits for “{_plain(name)}” must be whole numbers above 0."


def _plain(name: str) -> str:
    return llm.public_url(llm.ModelConfig("", name)).rstrip("/") if "://" in name else name


def _key(name: str) -> str:
    return sha256(_plain(name).encode()).hexdigest()[:32]


MINUTE = timedelta(seconds=61)  # a request reaches the provider a little after its permit is used
LONGEST_SLEEP = timedelta(minutes=10)  # in case the limit is taken out of the settings
BATCH = 50


def take(change: Change, limit: Limit) -> bool:
    """Use a permit for one request, or else put the run in the line and return False."""
    run, now, endpoint = change.run, clock.now(), _lock(limit)
    invitation = endpoint.permits.filter(run=run.id, epoch=run.epoch, used_at=None)
    if invitation.update(used_at=now):
        return True
    if not _line(limit).exists() and _room(limit, now):
        endpoint.permits.create(run_id=run.id, epoch=run.epoch, used_at=now)
        return True
    TurnState.update(change, parked=True)
    transitions.hold(change, limit.key, until=now + LONGEST_SLEEP)
    return False


def book(run: Run, limit: Limit) -> float:
    """One more request under the permit that the run holds. Returns the seconds to wait first."""
    if not limit.requests_per_minute:
        return 0
    with transaction.atomic():
        now, endpoint = clock.now(), _lock(limit)
        # An invitation may be used at any moment.
        times = [now] * _held(limit).filter(used_at=None).count()
        times += _recent(limit, now).values_list("used_at", flat=True)  # type: ignore[arg-type]
        in_the_way = sorted(times, reverse=True)[limit.requests_per_minute - 1 :]
        at = in_the_way[0] + MINUTE if in_the_way else now
        endpoint.permits.create(run_id=run.id, used_at=at)
    return (at - now).total_seconds()


def reserve(run: Run, limit: Limit) -> int:
    """A place for a run that cannot leave its worker. It may be used once it ``has_come_up``."""
    with transaction.atomic():
        # Dated so that it does not count towards the rate, which is booked when it has come up.
        held = {"run_id": run.id, "epoch": run.epoch, "used_at": clock.now() - MINUTE}
        return _lock(limit).permits.create(**held).pk


def has_come_up(reserved: int, limit: Limit) -> bool:
    return _held(limit).filter(pk__lt=reserved).count() < (limit.concurrent_requests or sys.maxsize)


def give_back(run_id: UUID, epoch: int, limit: Limit, *, unused: bool) -> None:
    """A permit of a later epoch belongs to the worker that has taken the run over."""
    held = RequestPermit.objects.filter(endpoint=limit.key, epoch__lte=epoch)
    taken = held.filter(run=run_id, used_at__isnull=False)
    if unused:
        taken.delete()
    else:
        taken.update(epoch=None)
    _invite(limit)


def sweep() -> bool:
    """Room also comes as the minute passes, and when a permit's holder dies."""
    return any([_invite(limit) for limit in _with_lines()])  # noqa: C419


def prune() -> bool:
    if not configured():
        return False
    holder = Run.objects.unfinished().filter(pk=OuterRef("run"), epoch__lte=OuterRef("epoch"))
    over = RequestPermit.objects.exclude(Exists(holder))
    over.exclude(used_at__gt=clock.now() - MINUTE).delete()
    return False


def _invite(limit: Limit) -> bool:
    """Wake as many of the line as there is room for. Returns whether there may be more."""
    if not _line(limit).exists():
        return False
    with transaction.atomic():
        endpoint, invited = _lock(limit), 0
        room = min(_room(limit, clock.now()), BATCH)
        while invited < room and _invite_next(endpoint, _line(limit)):
            invited += 1
        if invited:
            endpoint.save()
    return invited == BATCH


def _invite_next(endpoint: LimitedEndpoint, line: QuerySet[Run]) -> bool:
    """In the order of the workers' queue: by priority, and share after share."""
    overdue = endpoint.invited % BACKGROUND_EVERY == BACKGROUND_EVERY - 1
    for priority in (BACKGROUND, INTERACTIVE) if overdue else (INTERACTIVE, BACKGROUND):
        runs = line.filter(priority=priority).order_by("share", "created_at")
        for candidates in (runs.filter(share__gt=endpoint.served.get(priority, "")), runs):
            with changing(candidates[:1], skip_locked=True) as change:
                if change:
                    transitions.release(change)
                    queue.put_first(change)  # others wait for the permit that it now holds
                    run = change.run
                    endpoint.permits.create(run_id=run.id, epoch=run.epoch + 1)  # once claimed
                    endpoint.served[priority] = run.share
                    endpoint.invited += 1
                    return True
    return False


def _room(limit: Limit, now: datetime) -> int:
    room = sys.maxsize
    if limit.concurrent_requests:
        room = limit.concurrent_requests - _held(limit).count()
    if limit.requests_per_minute:
        spent = _recent(limit, now).count() + _held(limit).filter(used_at=None).count()
        room = min(room, limit.requests_per_minute - spent)
    return max(room, 0)


def _lock(limit: Limit) -> LimitedEndpoint:
    return locked(LimitedEndpoint.objects.all()).get_or_create(pk=limit.key)[0]


def _line(limit: Limit) -> QuerySet[Run]:
    return Run.objects.waiting_for(limit.key).filter(status=Status.QUEUED)


def _held(limit: Limit) -> QuerySet[RequestPermit]:
    permits = RequestPermit.objects.filter(endpoint=limit.key, epoch__isnull=False)
    return permits.filter(epoch__gte=F("run__epoch"), run__ended_at=None)


def _recent(limit: Limit, now: datetime) -> QuerySet[RequestPermit]:
    return RequestPermit.objects.filter(endpoint=limit.key, used_at__gt=now - MINUTE)
