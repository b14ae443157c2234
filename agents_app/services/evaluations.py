"""Starting, cancelling and waiting for evaluations. The caller checks its user's permissions."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from itertools import product
from typing import Any, NamedTuple

from django.db import transaction
from django.utils.translation import gettext as _

from agents_app.agents import versions
from agents_app.auth.staff import staff_tenants
from agents_app.cleaning import clean_text
from agents_app.engine import transitions
from agents_app.errors import InvalidInput, TooLarge
from agents_app.evaluation import scorers as known_scorers
from agents_app.evaluation.running import EVALUATION, EvaluationInput
from agents_app.models import AgentRecord, AgentVersion, Case, CaseCopy, Dataset, Evaluation, Trial
from agents_app.models.usage import SMALLEST_COST
from agents_app.results import RunCancelled, RunFailed

from . import waiting

MAX_TRIALS = 10_000
MAX_CANDIDATES = 10
MAX_REPEATS = 50
MAX_CONCURRENCY = 50
MAX_COST_LIMIT = 10**9


class Candidate(NamedTuple):
    version: AgentVersion | None = None
    """By default, the published one. It may be a draft."""
    model: str = ""
    """The name of a model at that version's endpoint, in place of its own."""


def start(
    agent: AgentRecord,
    dataset: Dataset | Sequence[Case],
    *,
    candidates: Sequence[Candidate] = (),
    name: str = "",
    tenant: str = "",
    repeats: int = 1,
    cost_limit: Decimal | float | str | None = None,
    scorers: Iterable[str] | None = None,
    judge_model: str = "",
    concurrency: int = 4,
    author: Any = None,
) -> Evaluation:
    """The first candidate is the baseline. ``name`` and ``tenant`` are for a list of cases."""
    stored = dataset if isinstance(dataset, Dataset) else None
    if isinstance(dataset, Dataset):
        name, tenant, dataset = dataset.name, dataset.tenant, list(dataset.cases.all())
    if not agent.enabled:
        raise InvalidInput(_("The agent “%s” is disabled.") % agent.slug, field="agent")
    _check_number(repeats, "repeats", MAX_REPEATS)
    _check_number(concurrency, "concurrency", MAX_CONCURRENCY)
    _check_size(len(dataset), len(candidates) or 1, repeats)
    evaluation = Evaluation(
        agent=agent,
        dataset=stored,
        dataset_name=name,
        tenant=tenant,
        repeats=repeats,
        cost_limit=_checked_limit(cost_limit),
        scorers=known_scorers.checked(scorers, agent.slug),
        candidates=[_described(agent, each) for each in candidates or [Candidate()]],
        judge_model=judge_model.strip(),
        author=author,
    )
    # Otherwise a tenant's own staff could spend without limit.
    payer = tenant if author and staff_tenants(author) is not None else ""
    with transaction.atomic():
        evaluation.run = transitions.accept(
            kind=EVALUATION,
            agent=agent,
            tenant=tenant,
            share=EVALUATION,
            input=EvaluationInput(agent.slug, concurrency, payer, called=True).to_json(),
        )
        evaluation.save()
        _add_trials(evaluation, dataset)
    return evaluation


def cancel(evaluation: Evaluation) -> bool:
    """Trials that are done keep their results. False if it had already ended."""
    stopped = evaluation.run_id is not None and transitions.cancel(evaluation.run_id)
    evaluation.refresh_from_db()
    return stopped


def wait(evaluation: Evaluation, timeout: float | None = None) -> Evaluation:
    """Until it has ended, however it ends. With no worker, this process executes it."""
    if run := evaluation.run:
        with suppress(RunFailed, RunCancelled):
            waiting.wait(run, timeout)
    evaluation.refresh_from_db()
    return evaluation


def _add_trials(evaluation: Evaluation, cases: Sequence[Case]) -> None:
    """Candidates take turns, so that one that is cut short has compared them on the same cases."""
    copies = [CaseCopy.of(case, evaluation, position) for position, case in enumerate(cases)]
    CaseCopy.objects.bulk_create(copies, batch_size=100)
    order = product(range(evaluation.repeats), copies, range(len(evaluation.candidates)))
    trials = [
        Trial(evaluation=evaluation, copy=copy, position=n, candidate=candidate, repeat=repeat)
        for n, (repeat, copy, candidate) in enumerate(order)
    ]
    Trial.objects.bulk_create(trials, batch_size=500)


def _described(agent: AgentRecord, candidate: Candidate) -> dict[str, Any]:
    version, model = (
        candidate.version or versions.current(agent),
        clean_text(candidate.model).strip(),
    )
    if version.agent_id != agent.pk:
        raise InvalidInput(_("“%s” is another agent's version.") % version, field="candidates")
    label = f"{version} ({model})" if model else str(version)
    return {"version": version.pk, "model": model, "label": label}


def _check_number(value: Any, field: str, most: int) -> None:
    if type(value) is not int or not 1 <= value <= most:
        message = _("“%(field)s” must be a whole number from 1 to %(most)d.")
        raise InvalidInput(message % {"field": field, "most": most}, field=field)


def _check_size(cases: int, candidates: int, repeats: int) -> None:
    if not cases:
        raise InvalidInput(_("The dataset has no cases."), field="dataset")
    if candidates > MAX_CANDIDATES:
        message = _("An evaluation may have %d candidates.")
        raise TooLarge(message % MAX_CANDIDATES, field="candidates")
    if (count := cases * candidates * repeats) > MAX_TRIALS:
        message = _("That would be %(count)d trials, and an evaluation may have %(most)d.")
        raise TooLarge(message % {"count": count, "most": MAX_TRIALS}, field="repeats")


def _checked_limit(given: Decimal | float | str | None) -> Decimal | None:
    if given is None:
        return None
    with suppress(InvalidOperation):
        if SMALLEST_COST <= (limit := Decimal(str(given))) <= MAX_COST_LIMIT:
            return limit
    message = _("The cost limit must be an amount above 0. Leave it out for no limit.")
    raise InvalidInput(message, field="cost_limit")
