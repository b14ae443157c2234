"""How each version of an agent has done: its ratings, beside its failures, cost and time."""

from dataclasses import dataclass
from decimal import Decimal

from django.db.models import Avg, Count, F, Q, QuerySet, Sum

from agents_app.agents.versions import COUNTED
from agents_app.models import Feedback, Run, Status


@dataclass(frozen=True)
class Results:
    agent_id: int
    version_id: int | None
    """None for turns from before there were versions."""
    turns: int
    good: int
    bad: int
    failed: int
    cost: Decimal
    """The mean for a turn, with its sub-agents."""
    seconds: float | None
    """The mean for a completed turn."""

    @property
    def percent_good(self) -> float | None:
        return 100 * self.good / (self.good + self.bad) if self.good or self.bad else None

    @property
    def percent_failed(self) -> float:
        return 100 * self.failed / self.turns


def by_version(runs: QuerySet[Run]) -> list[Results]:
    """Of those runs that can be rated, less private chats and unrated ones that never began."""
    turns = runs.filter(COUNTED, parent=None, ended_at__isnull=False).order_by()
    turns = turns.exclude(started_at=None, feedback=None)
    below = Run.objects.filter(root__in=turns.values("pk")).order_by()
    delegated = {
        (agent, version): cost
        for agent, version, cost in below.values_list("root__agent", "root__version").annotate(
            Sum("cost")
        )
    }
    groups = turns.values_list("agent", "version").annotate(
        turns=Count("pk"),
        good=Count("pk", Q(feedback__score=Feedback.Score.GOOD)),
        bad=Count("pk", Q(feedback__score=Feedback.Score.BAD)),
        failed=Count("pk", Q(status=Status.FAILED)),
        spent=Sum("cost"),
        time=Avg(F("ended_at") - F("started_at"), filter=Q(status=Status.COMPLETED)),
    )
    return [
        Results(
            agent,
            version,
            count,
            good,
            bad,
            failed,
            cost=(spent + delegated.get((agent, version), 0)) / count,
            seconds=None if time is None else time.total_seconds(),
        )
        for agent, version, count, good, bad, failed, spent, time in groups
    ]
