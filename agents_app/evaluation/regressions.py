"""Decides, for a team's CI, whether an evaluation shows a regression, and reports it as text."""

from collections.abc import Iterator

from django.utils.translation import gettext as _

from agents_app.models import CaseCopy, Evaluation, Status
from agents_app.usage.limits import money

from . import scorers
from .comparison import Change, Comparison, Outcome, Row, Tally, labels_of, outcome_of, rows_of

# What a case may change and still be the same case.
INCIDENTAL = ("name", "source_answer", "omissions")


class Report:
    """Of an evaluation's last candidate. The baseline is its first, or else in ``earlier``."""

    def __init__(self, evaluation: Evaluation, earlier: Evaluation | None = None) -> None:
        self.evaluation = evaluation
        labels, rows = labels_of(evaluation), rows_of(evaluation)
        if earlier:
            labels.insert(0, f"{labels_of(earlier)[-1]} ({earlier})")
            _add_baseline(rows, evaluation, earlier)
        self.comparison = Comparison(labels, rows)
        total = self.comparison.totals[-1]
        self.passed, self.failed = total.passed, total.failed
        self.regressions = _regressions(self.comparison)
        """The names of the cases."""
        ours = self.comparison.totals[1:] if earlier else self.comparison.totals
        self.problem = _problem(evaluation, sum(tally.errors for tally in ours), total.scored)
        """Why the result is incomplete, if it is."""

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        comparison = self.comparison
        yield f"{self.evaluation}: {' -> '.join(comparison.labels)}"
        for row in comparison.rows:
            changed = f" ({row.change.label})" if row.difference else ""
            yield f"  {_line(row.name)}: {' -> '.join(map(str, row.sides))}{changed}"
            yield from (f"      {reason}" for reason in _reasons(row.sides))
        for label, tally in zip(comparison.labels, comparison.totals, strict=True):
            yield _("%(label)s: %(passed)d of %(scored)d passed") % {
                "label": label,
                "passed": tally.passed,
                "scored": tally.scored,
            }
            yield from (f"  {line}" for line in _details(tally))
        yield comparison.verdict() or _("With no baseline, every case must meet its expectations.")
        if self.failed and not self.failure:
            yield _("Some cases fail, but none is clearly worse than in the baseline.")

    @property
    def failure(self) -> str:
        """Why a build should fail, if it should."""
        names = "; ".join(map(_line, self.regressions))
        found = _("Regression in: %s.") % names if self.regressions else ""
        return f"{found} {self.problem}".strip()

    @property
    def lost_nothing(self) -> bool:
        """Not even within the noise, or a case could slide from one baseline to the next."""
        return not (self.failure or self.comparison.changes[Change.WORSE])


def last_before(evaluation: Evaluation) -> Evaluation | None:
    """The latest baseline for the same agent and dataset."""
    rows = Evaluation.objects.filter(
        agent=evaluation.agent_id,
        tenant=evaluation.tenant,
        dataset=evaluation.dataset,
        is_baseline=True,
        pk__lt=evaluation.pk,
    )
    if evaluation.dataset is None:
        rows = rows.filter(dataset_name=evaluation.dataset_name)
    return rows.order_by("-pk").first()


def _add_baseline(rows: list[Row], evaluation: Evaluation, earlier: Evaluation) -> None:
    """Cases are paired by content, since a file's have no id and an edited one is another case."""
    copies = CaseCopy.objects.filter(evaluation__in=(evaluation, earlier))
    content = {
        pk: repr(sorted(item for item in fields.items() if item[0] not in INCIDENTAL))
        for pk, fields in copies.values_list("pk", "fields").iterator()
    }
    before: dict[str | None, list[Tally]] = {}
    for row in rows_of(earlier):
        before.setdefault(content.get(row.copy_id), []).append(row.sides[-1])
    for row in rows:
        same = before.get(content.get(row.copy_id))
        row.sides.insert(0, same.pop(0) if same else Tally())


def _regressions(comparison: Comparison) -> list[str]:
    """Judged on answers alone: a provider that is down says nothing about a prompt."""
    rows = [Row(row.copy_id, row.name, [*map(_answered, row.sides)]) for row in comparison.rows]
    answered = Comparison(comparison.labels, rows)

    def regressed(row: Row) -> bool:
        if row.change == Change.UNKNOWN:
            return bool(row.sides[-1].failed)
        clear = row.difference == -1 or answered.is_clear(row) or answered.winner == 0
        return row.change == Change.WORSE and clear

    return [row.name for row in answered.rows if regressed(row)]


def _answered(tally: Tally) -> Tally:
    return Tally([trial for trial in tally.trials if not trial.error])


def _problem(evaluation: Evaluation, errors: int, scored: int) -> str:
    if evaluation.status != Status.COMPLETED:
        reason = evaluation.error or _("It was cancelled.")
        return _("The evaluation did not finish. %s") % reason
    if errors:
        return _("Trials with no answer, or whose scorer failed: %d.") % errors
    return "" if scored else _("Nothing was scored: no case has anything to check.")


def _reasons(sides: list[Tally]) -> list[str]:
    """Why the last candidate did not pass, and why the baseline has no result."""
    broken = (Outcome.NO_ANSWER, Outcome.ERROR)
    found = []
    for tally in sides:
        prefix = "" if tally is sides[-1] else _("In the baseline: ")
        for trial in tally.done:
            if prefix and outcome_of(trial) not in broken:
                continue
            faults = [
                f"{scorers.label_of(score['scorer'])}: {score['reason'] or _('failed')}"
                for score in trial.scores
                if not score["passed"]
            ]
            found += [prefix + _line(text) for text in ([trial.error] if trial.error else faults)]
    return list(dict.fromkeys(found))


def _details(tally: Tally) -> Iterator[str]:
    for name, counts in tally.by_scorer().items():
        yield f"{scorers.label_of(name)}: {counts[True]}/{counts.total()}"
    for outcome in (Outcome.NO_ANSWER, Outcome.ERROR, Outcome.NOT_SCORED, Outcome.NOT_FINISHED):
        if count := tally.outcomes[outcome]:
            yield f"{outcome.label}: {count}"
    if tally.seconds is not None:
        cost = _("no price") if tally.cost is None else money(round(tally.cost, 6))
        figures = {"cost": cost, "tokens": tally.tokens, "seconds": tally.seconds}
        yield _("Per answer: %(cost)s, %(tokens)d tokens, %(seconds).2f s") % figures


def _line(text: str) -> str:
    """A model's or a user's text must not steer a terminal or a CI log."""
    return "".join(character if character.isprintable() else " " for character in text)
