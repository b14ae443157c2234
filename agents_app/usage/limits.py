"""Usage limits, in tokens and in money: for a user's or tenant's day, and for a turn's tree."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Self
from uuid import UUID

from django.db.models import F, Q, QuerySet, Sum
from django.utils import timezone
from django.utils.formats import number_format
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from agents_app import clock
from agents_app.agents.base import Agent
from agents_app.conf import conf
from agents_app.engine.kinds import Failure
from agents_app.engine.run_data import RunData, RunInput, RunState
from agents_app.llm import ModelConfig
from agents_app.models import DailyUsage, Run
from agents_app.models.fields import IN_A_TENANT
from agents_app.models.runs import TRIAL
from agents_app.models.usage import SMALLEST_COST

from . import prices, visitors

LIMIT_CODES = ("token_limit", "cost_limit", "daily_token_limit", "daily_cost_limit", "no_price")
EVALUATION_LIMIT = "evaluation_limit"


@dataclass(frozen=True)
class UsageInput(RunInput):
    """The part of ``TurnInput`` that usage depends on."""

    agent: str = ""  # the agent's slug when the turn was accepted
    limits: dict[str, Any] | None = None  # those of the top-level agent, from ``of_tree``


@dataclass(frozen=True)
class UsageState(RunState):
    """The part of ``TurnState`` that usage depends on."""

    unpriced: int | None = None  # requests that had no price. None until one has cost nothing


@dataclass(frozen=True)
class TrialInput(RunData):
    """What an evaluation's turn has under ``trial`` in its input. ``Run.user`` reads it too."""

    cost_limit: str = ""  # of the whole evaluation
    payer: str = ""  # the tenant whose allowance covers it, if any does
    model: str = ""  # the name of a model to ask in place of the agent's
    recorded: Sequence[dict[str, Any]] = ()  # the calls that have results already
    judge: str = ""  # the instructions, if it is a judge's turn and not the agent's

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls.from_json(run.input.get(TRIAL))


def paying_tenant(run: Run) -> str:
    return TrialInput.of(run).payer if run.is_trial else run.tenant


def spent_under(parent_id: UUID) -> Decimal:
    return _total(Run.objects.filter(parent=parent_id))[1]


def check(run: Run, agent: Agent, config: ModelConfig) -> None:
    """Called before each model request. Raises ``Failure`` if a limit forbids it."""
    daily, tree = prices.daily_limits(run.owner_id), _tree_limits(run, agent)
    shared = prices.tenant_limits(paying_tenant(run))
    if daily:
        message = _("You have reached your daily limit of %(limit)s. It resets at %(time)s.")
        _check_day(daily, *spent_on(today(), run.owner_id), message)
    if shared:
        message = _(
            "Your organisation has reached its daily limit of %(limit)s. It resets at %(time)s."
        )
        _check_day(shared, *spent_by_tenant(today(), run.tenant), message)
    if visitor := run.charged_visitor:
        visitors.check_spending(visitor)
    if run.is_trial:
        _check_evaluation(run, config)
    _check_tree(run, tree)
    if daily.cost or shared.cost or tree.cost or (visitor and visitors.limits_cost()):
        _require_price(config)


def unpriced_requests(run: Run) -> int | None:
    """How many requests a run's cost leaves out. None if it cost nothing, and did not note why."""
    if (count := UsageState.of(run).unpriced) is not None:
        return count
    return None if (run.input_tokens or run.output_tokens) and not run.cost else 0


def today() -> date:
    """In the site's ``TIME_ZONE``, whichever zone a request has activated."""
    return clock.now().astimezone(timezone.get_default_timezone()).date()


def next_reset() -> datetime:
    return datetime.combine(today() + timedelta(days=1), time(), timezone.get_default_timezone())


def spent_on(day: date, user_id: Any) -> tuple[int, Decimal]:
    return _total(DailyUsage.objects.filter(user=user_id, day=day))


def spent_by_tenant(day: date, tenant: str) -> tuple[int, Decimal]:
    return _total(DailyUsage.objects.filter(IN_A_TENANT, tenant=tenant, day=day))


def money(amount: Decimal) -> str:
    """With two decimal places, or as many as it takes to be exact."""
    places = len(f"{amount:.10f}".rstrip("0").partition(".")[2])
    number = number_format(round(amount, 10), max(2, places), force_grouping=True)
    return f"{number} {conf.CURRENCY}"


def _require_price(config: ModelConfig) -> None:
    # Without a model's name, the request fails with a better explanation.
    if config.model and not prices.has_price(prices.key_of(config)):
        message = _(
            "A cost limit applies, but the model “%(model)s” has no price in %(currency)s, so it "
            "was not asked. An administrator can add one under Prices, with 0 for a free model."
        )
        names = {"model": config.model, "currency": conf.CURRENCY}
        raise Failure(message % names, "no_price", "budget")


def _check_evaluation(run: Run, config: ModelConfig) -> None:
    if run.parent_id and (limit := Decimal(TrialInput.of(run).cost_limit or 0)):
        _require_price(config)
        if spent_under(run.parent_id) >= limit:
            message = _("The evaluation has reached its limit of %s.") % money(limit)
            raise Failure(message, EVALUATION_LIMIT, "budget")


def _check_day(limits: prices.Limits, tokens: int, cost: Decimal, message: str) -> None:
    if 0 < limits.tokens <= tokens:
        code, limit = "daily_token_limit", _tokens(limits.tokens)
    elif 0 < limits.cost <= cost:
        code, limit = "daily_cost_limit", money(limits.cost)
    else:
        return
    # The message is stored, so it names the date instead of saying "tomorrow".
    reset = f"{next_reset():%Y-%m-%d %H:%M} ({timezone.get_default_timezone_name()})"
    raise Failure(message % {"limit": limit, "time": reset}, code, "budget")


def of_tree(run: Run, agent: Agent) -> dict[str, Any]:
    """The top-level agent's limits hold for its whole tree, so each child inherits them."""

    def chosen(own: Any, site: Any) -> Any:
        return (site if own is None else own) or 0

    return UsageInput.of(run).limits or {
        "depth": chosen(agent.max_depth, conf.MAX_DEPTH),
        "children": chosen(agent.max_children, conf.MAX_CHILDREN),
        "tokens": chosen(agent.max_tree_tokens, conf.MAX_TREE_TOKENS),
        "cost": str(chosen(agent.max_tree_cost, conf.MAX_TREE_COST)),  # JSON has no decimals
    }


def _tree_limits(run: Run, agent: Agent) -> prices.Limits:
    limits = of_tree(run, agent)
    return prices.Limits(limits["tokens"], Decimal(limits["cost"]))


def _check_tree(run: Run, limits: prices.Limits) -> None:
    if not limits:
        return
    if run.root_id or run.has_children:
        root_id = run.root_id or run.id
        tokens, cost = _total(Run.objects.filter(Q(pk=root_id) | Q(root=root_id)))
        message = _(
            "This task has reached its limit of %s, counting every agent that worked on it."
        )
    else:
        tokens, cost = run.input_tokens + run.output_tokens, run.cost
        message = _("This answer has reached its limit of %s. A new message starts a new count.")
    if 0 < limits.tokens <= tokens:
        raise Failure(message % _tokens(limits.tokens), "token_limit", "budget")
    if 0 < limits.cost <= cost:
        raise Failure(message % money(limits.cost), "cost_limit", "budget")


def _total(rows: QuerySet[Any]) -> tuple[int, Decimal]:
    sums = rows.aggregate(tokens=Sum(F("input_tokens") + F("output_tokens")), spent=Sum("cost"))
    return sums["tokens"] or 0, Decimal(sums["spent"] or 0).quantize(SMALLEST_COST)


def _tokens(count: int) -> str:
    """End users read this, and they have not heard of tokens."""
    units = ngettext("%s usage unit", "%s usage units", count)
    return units % number_format(count, force_grouping=True)
