"""Evaluates an agent from start to end, as ``manage.py evaluate`` and a team's tests do."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from django.utils.translation import gettext as _

from agents_app.agents import registry, versions
from agents_app.errors import InvalidInput, NotFound
from agents_app.evaluation import dataset_files
from agents_app.evaluation.regressions import Report, last_before
from agents_app.models import AgentRecord, AgentVersion, Case, Dataset
from agents_app.results import RunError

from . import evaluations, waiting
from .evaluations import Candidate
from .validation import checked_tenant

PUBLISHED, EXPECTATIONS = "published", "expectations"

Source = str | PathLike[str] | Dataset | Sequence[Case]


def evaluate(
    slug: str,
    dataset: Source,
    *,
    candidate: int | str = PUBLISHED,
    model: str = "",
    against: int | str | None = None,
    tenant: str = "",
    timeout: float | None = None,
    **options: Any,
) -> Report:
    """``options`` are those of ``evaluations.start``. If the wait ends early, it is cancelled."""
    waiting.check_timeout(timeout)
    tenant = checked_tenant(tenant)
    agent = _agent(slug)
    name, cases = _cases(dataset, tenant)
    candidates = [Candidate(_version(agent, candidate), model)]
    if against not in (None, EXPECTATIONS):
        candidates.insert(0, Candidate(_version(agent, str(against))))
    evaluation = evaluations.start(
        agent, cases, candidates=candidates, name=name, tenant=tenant, **options
    )
    try:
        evaluations.wait(evaluation, timeout)
    except RunError as error:
        if evaluations.cancel(evaluation):
            late = isinstance(error, TimeoutError)
            evaluation.error = _("It took over %g seconds.") % timeout if late else str(error)
    except KeyboardInterrupt:
        evaluations.cancel(evaluation)
        raise
    # Lists of cases have no name, by which an earlier evaluation of them could be known.
    report = Report(evaluation, last_before(evaluation) if against is None and name else None)
    if report.lost_nothing and candidates[-1] == Candidate(_version(agent, PUBLISHED)):
        evaluation.is_baseline = True
        evaluation.save(update_fields=["is_baseline"])
    return report


def _agent(slug: str) -> AgentRecord:
    registry.ensure_row(slug)
    if not (agent := AgentRecord.objects.filter(slug=slug).first()):
        raise NotFound(_("There is no agent “%s”.") % slug)
    return agent


def _version(agent: AgentRecord, given: int | str) -> AgentVersion:
    published = versions.current(agent)  # which may be its first
    if given == PUBLISHED:
        return published
    number = re.fullmatch(r"v?([0-9]{1,9})", str(given))
    if not (number and (found := agent.versions.filter(number=int(number[1])).first())):
        message = _("The agent has no version “%(given)s”. The published one is %(published)s.")
        raise NotFound(message % {"given": given, "published": published})
    return found


def _cases(source: Source, tenant: str) -> tuple[str, Dataset | Sequence[Case]]:
    if isinstance(source, Dataset):
        return source.name, source
    if not isinstance(source, str | PathLike):
        return "", source
    path = Path(source)
    # A file comes first: its dataset may have been imported under the same name, long ago.
    if isinstance(source, str) and not (path.suffix and path.is_file()):
        if stored := Dataset.objects.filter(name=source, tenant=tenant).first():
            return stored.name, stored
        raise NotFound(_("There is no dataset or file named “%s”.") % source)
    try:
        return path.name, dataset_files.read(path.name, path.read_bytes())
    except OSError as error:
        message = _("“%(path)s” cannot be read: %(reason)s.")
        raise InvalidInput(message % {"path": path, "reason": error.strerror}) from None
