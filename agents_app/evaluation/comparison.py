"""Adds up an evaluation's trials, and compares two candidates case by case."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from statistics import median

from django.db.models import TextChoices
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agents_app.models import Evaluation, Trial

from . import noise


class Outcome(TextChoices):
    PASSED = "passed", gettext_lazy("passed")
    FAILED = "failed", gettext_lazy("failed")
    NO_ANSWER = "no_answer", gettext_lazy("no answer")
    ERROR = "error", gettext_lazy("scorer's error")
    NOT_SCORED = "not_scored", gettext_lazy("not scored")
    NOT_FINISHED = "not_finished", gettext_lazy("not finished")


class Change(TextChoices):
    WORSE = "worse", gettext_lazy("worse")
    BETTER = "better", gettext_lazy("better")
    SAME = "same", gettext_lazy("the same")
    UNKNOWN = "unknown", gettext_lazy("not compared")


def outcome_of(trial: Trial) -> Outcome:
    if trial.status != Trial.Status.DONE:
        return Outcome.NOT_FINISHED
    if trial.error:
        return Outcome.NO_ANSWER
    results = {score["passed"] for score in trial.scores}
    if False in results:
        return Outcome.FAILED
    if None in results:
        return Outcome.ERROR
    return Outcome.PASSED if results else Outcome.NOT_SCORED


@dataclass
class Tally:
    """Some trials of one candidate. One with no answer counts against it, as it would for users."""

    trials: list[Trial] = field(default_factory=list)

    @cached_property
    def outcomes(self) -> Counter[Outcome]:
        return Counter(map(outcome_of, self.trials))

    @property
    def passed(self) -> int:
        return self.outcomes[Outcome.PASSED]

    @property
    def failed(self) -> int:
        return self.outcomes[Outcome.FAILED] + self.outcomes[Outcome.NO_ANSWER]

    @property
    def scored(self) -> int:
        return self.passed + self.failed

    @property
    def errors(self) -> int:
        return self.outcomes[Outcome.NO_ANSWER] + self.outcomes[Outcome.ERROR]

    @cached_property
    def done(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.status == Trial.Status.DONE]

    @property
    def cost(self) -> Decimal | None:
        """Of the mean answer. None unless all are priced."""
        costs = [trial.cost for trial in self.done if trial.cost is not None]
        return sum(costs) / Decimal(len(costs)) if 0 < len(costs) == len(self.done) else None

    @property
    def tokens(self) -> int:
        return round(sum(trial.tokens for trial in self.done) / max(len(self.done), 1))

    @property
    def seconds(self) -> float | None:
        return median(trial.seconds for trial in self.done) if self.done else None

    def by_scorer(self) -> dict[str, Counter[bool | None]]:
        found: dict[str, Counter[bool | None]] = defaultdict(Counter)
        for trial in self.done:
            for score in trial.scores:
                found[score["scorer"]][score["passed"]] += 1
        return dict(found)

    def __str__(self) -> str:
        if len(self.trials) == 1:
            return str(outcome_of(self.trials[0]).label)
        counts = {"passed": self.passed, "scored": self.scored}
        parts = [_("%(passed)d of %(scored)d passed") % counts] if self.scored else []
        others = [each for each in Outcome if each not in (Outcome.PASSED, Outcome.FAILED)]
        parts += [f"{each.label}: {self.outcomes[each]}" for each in others if self.outcomes[each]]
        return ", ".join(parts) or "-"


@dataclass
class Row:
    """One case, with a tally for each candidate. The last is compared with the first."""

    copy_id: int
    name: str
    sides: list[Tally]

    @property
    def difference(self) -> float | None:
        before, after = self.sides[0], self.sides[-1]
        if len(self.sides) < 2 or not (before.scored and after.scored):
            return None
        return after.passed / after.scored - before.passed / before.scored

    @property
    def change(self) -> Change:
        if (difference := self.difference) is None:
            return Change.UNKNOWN
        return Change.WORSE if difference < 0 else Change.BETTER if difference else Change.SAME

    @property
    def chance(self) -> float:
        before, after = self.sides[0], self.sides[-1]
        return noise.chance_in_case(before.passed, before.scored, after.passed, after.scored)


class Comparison:
    def __init__(self, labels: Sequence[str], rows: Iterable[Row]) -> None:
        self.labels = list(labels)
        self.rows = sorted(rows, key=_urgency)
        self.totals = [
            Tally([trial for row in self.rows for trial in row.sides[side].trials])
            for side in range(len(labels))
        ]
        self.changes = Counter(row.change for row in self.rows)
        self.differences = [row.difference for row in self.rows if row.difference is not None]
        self.chance = noise.chance_of(self.differences)

    @property
    def winner(self) -> int | None:
        """The index of the candidate that is better over the dataset, beyond the noise."""
        if self.chance >= noise.LEVEL:
            return None
        return len(self.labels) - 1 if sum(self.differences) > 0 else 0

    def is_clear(self, row: Row) -> bool:
        """Whether a case's own repeats show its change, allowing for how many cases were tried."""
        return bool(row.difference) and row.chance * len(self.differences) < noise.LEVEL

    def verdict(self) -> str:
        if len(self.labels) < 2:
            return ""
        if not self.differences:
            return _("No case has a score under both, so they cannot be compared.")
        better, worse = self.changes[Change.BETTER], self.changes[Change.WORSE]
        if not (better or worse):
            return _("No case got better or worse.")
        counts = {"better": better, "worse": worse, "same": self.changes[Change.SAME]}
        parts = [_("Cases: %(better)d better, %(worse)d worse, %(same)d the same.") % counts]
        if clear := Counter(row.change for row in self.rows if self.is_clear(row)):
            counts = {"better": clear[Change.BETTER], "worse": clear[Change.WORSE]}
            text = _(
                "Cases that changed beyond their own noise: %(better)d better, %(worse)d worse."
            )
            parts.append(text % counts)
        names = {"new": self.labels[-1], "old": self.labels[0], "chance": _percent(self.chance)}
        if self.winner is None:
            parts.append(_("Over the dataset, the difference is within the noise."))
        elif self.winner:
            parts.append(_("%(new)s is better than %(old)s, beyond the noise.") % names)
        else:
            parts.append(_("%(new)s is worse than %(old)s, beyond the noise.") % names)
        if better + worse < noise.FEWEST_CASES:
            text = _("It takes at least %d changed cases to say that one is better in general.")
            parts.append(text % noise.FEWEST_CASES)
        else:
            parts.append(
                _("Equal candidates would differ this much %(chance)s of the time.") % names
            )
        return " ".join(parts)


def _percent(chance: float) -> str:
    return _("under 0.1%") if chance < 0.001 else f"{chance:.{1 if chance < 0.1 else 0}%}"


def _urgency(row: Row) -> tuple[int, float, bool, bool]:
    last = row.sides[-1]
    changed = (Change.WORSE, Change.BETTER)
    rank = changed.index(row.change) if row.change in changed else len(changed)
    return rank, -abs(row.difference or 0), not (last.failed or last.errors), not last.scored


def rows_of(evaluation: Evaluation) -> list[Row]:
    """In two queries, and without the trials' answers and calls."""
    rows = {
        pk: Row(pk, name, [Tally() for _candidate in evaluation.candidates])
        for pk, name in evaluation.cases.values_list("pk", "name")
    }
    for trial in evaluation.trials.defer("answer", "output", "calls"):
        if row := rows.get(trial.copy_id):
            row.sides[trial.candidate].trials.append(trial)
    return list(rows.values())


def labels_of(evaluation: Evaluation) -> list[str]:
    return [candidate["label"] for candidate in evaluation.candidates]


def compare(evaluation: Evaluation) -> Comparison:
    return Comparison(labels_of(evaluation), rows_of(evaluation))
