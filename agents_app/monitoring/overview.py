"""Figures for staff. Each covers what is live now or a bounded window, in one or two queries."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from statistics import median
from typing import Any, Literal

from django.db.models import Count, F, OuterRef, Q, QuerySet, Subquery, Sum
from django.db.models.functions import Now, Trunc
from django.utils import timezone

from agents_app import clock
from agents_app.models import ENDINGS, Attempt, Cause, Incident, Run, Status, Worker
from agents_app.models.runs import TRIAL

MAX_ROWS = 50
MAX_SAMPLES = 10_000
UNFINISHED = [status for status in Status if status not in ENDINGS]


@dataclass(frozen=True)
class Window:
    unit: Literal["hour", "day"]
    starts: list[datetime]
    """Of each hour or day, oldest first. The last is still going on."""

    @classmethod
    def last(cls, count: int, unit: Literal["hour", "day"]) -> "Window":
        now, step = clock.now(), timedelta(hours=1)
        # Days are local. Hours stay in UTC, where none is skipped or repeated.
        if unit == "day":
            local = timezone.localtime(now) if timezone.is_aware(now) else now
            now, step = local.replace(hour=0), timedelta(days=1)
        latest = now.replace(minute=0, second=0, microsecond=0)
        return cls(unit, [latest - step * back for back in reversed(range(count))])

    @property
    def since(self) -> datetime:
        return self.starts[0]


@dataclass(frozen=True)
class RecoveryTime:
    cause: Cause | None
    """None for all causes together."""
    count: int
    median: float
    p95: float


def live_workers() -> QuerySet[Worker]:
    """Each with ``running``, the number of runs that it holds (None for none)."""
    held = Run.objects.filter(worker_id=OuterRef("pk")).values("worker_id").annotate(n=Count("*"))
    live = Worker.objects.filter(expires_at__gt=Now()).order_by("hostname", "pid")
    return live.annotate(running=Subquery(held.values("n")))


def runs_by_state(runs: QuerySet[Run], window: Window) -> dict[Status, int]:
    """Every unfinished run, and the ended ones that were accepted in the window. No trials."""
    counted = runs.filter(Q(status__in=UNFINISHED) | Q(created_at__gte=window.since))
    counts = dict(counted.exclude(kind=TRIAL).values_list("status").annotate(Count("pk")))
    return {status: counts.get(status, 0) for status in Status}


def oldest_ready(among: QuerySet[Run] | None = None) -> Run | None:
    """The run that has been ready for a worker the longest."""
    runs: Any = Run.objects.all() if among is None else among
    ready: QuerySet[Run] = runs.ready()
    return ready.only("kind", "due_at").order_by("due_at").first()


def oldest_waiting(among: QuerySet[Run] | None = None) -> Run | None:
    """The oldest run that waits for a person, an event or a clock."""
    waiting = (Run.objects.all() if among is None else among).filter(status=Status.WAITING)
    return waiting.only("kind", "created_at").order_by("created_at").first()


def incidents_over_time(
    incidents: QuerySet[Incident], window: Window
) -> dict[datetime, Counter[str]]:
    """For each hour or day, how many of the incidents opened in it have each outcome."""
    start = Trunc("opened_at", window.unit, tzinfo=UTC if window.unit == "hour" else None)
    opened = incidents.filter(opened_at__gte=window.since).annotate(start=start)
    periods: dict[datetime, Counter[str]] = {moment: Counter() for moment in window.starts}
    for moment, outcome, count in opened.values_list("start", "outcome").annotate(Count("pk")):
        if moment in periods:
            periods[moment][outcome] = count
    return periods


def times_to_recover(attempts: QuerySet[Attempt], window: Window) -> list[RecoveryTime]:
    """Seconds from detection to the attempt's start, for all causes and then for each."""
    started = attempts.filter(detected_at__gte=window.since, started_at__isnull=False)
    latest = started.order_by("-detected_at").values_list("cause", "detected_at", "started_at")
    samples: dict[Cause | None, list[float]] = defaultdict(list)
    for cause, detected_at, started_at in latest[:MAX_SAMPLES]:
        assert started_at
        for group in (None, Cause(cause)):
            samples[group].append(max(0, (started_at - detected_at).total_seconds()))
    return [
        RecoveryTime(cause, len(taken), median(taken), taken[math.ceil(0.95 * len(taken)) - 1])
        for cause in (None, *Cause)
        if (taken := sorted(samples[cause]))
    ]


def usage_by_agent(runs: QuerySet[Run], window: Window) -> list[Any]:
    """Of the runs accepted in the window, for the agents that used the most tokens."""
    recent = runs.filter(created_at__gte=window.since, agent__isnull=False).exclude(kind=TRIAL)
    usage = recent.values("agent", slug=F("agent__slug")).annotate(
        runs=Count("pk"),
        failed=Count("pk", filter=Q(status=Status.FAILED)),
        tokens_in=Sum("input_tokens"),
        tokens_out=Sum("output_tokens"),
    )
    return list(usage.order_by(-F("tokens_in") - F("tokens_out"), "slug")[:MAX_ROWS])
