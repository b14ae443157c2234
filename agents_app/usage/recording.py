"""Records each model request's usage. What a provider does not report is estimated."""

from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from typing import Any
from uuid import uuid4

from agents_app.db import writes
from agents_app.engine.changes import Change
from agents_app.engine.log import Entry
from agents_app.llm import ModelConfig, Usage
from agents_app.llm.tokens import BYTES_PER_TOKEN
from agents_app.models import DailyUsage

from . import prices, visitors
from .limits import UsageInput, UsageState, paying_tenant, today

# Adds to a row that no other transaction holds, or else starts another. As it never waits, it
# cannot deadlock, whichever runs and conversations are locked before or after it.
# ROUND keeps the sum from drifting on SQLite, whose decimals are floats.
TALLY = """
    INSERT INTO agents_app_dailyusage AS tally (
        id, day, user_id, tenant, agent, model, requests, unpriced_requests,
        input_tokens, cached_tokens, cache_write_tokens, output_tokens, cost
    )
    VALUES (
        COALESCE((
            SELECT id FROM agents_app_dailyusage
            WHERE user_id = %(user_id)s AND day = %(day)s AND tenant = %(tenant)s
                AND agent = %(agent)s AND model = %(model)s LIMIT 1 {lock} {skip_locked}
        ), %(id)s),
        %(day)s, %(user_id)s, %(tenant)s, %(agent)s, %(model)s, 1, %(unpriced_requests)s,
        %(input_tokens)s, %(cached_tokens)s, %(cache_write_tokens)s, %(output_tokens)s, %(cost)s
    )
    ON CONFLICT (id) DO UPDATE SET
        requests = tally.requests + 1,
        unpriced_requests = tally.unpriced_requests + excluded.unpriced_requests,
        input_tokens = tally.input_tokens + excluded.input_tokens,
        cached_tokens = tally.cached_tokens + excluded.cached_tokens,
        cache_write_tokens = tally.cache_write_tokens + excluded.cache_write_tokens,
        output_tokens = tally.output_tokens + excluded.output_tokens,
        cost = ROUND(tally.cost + excluded.cost, 10)
"""
OWNERLESS_TALLY = TALLY.replace("user_id = %(user_id)s", "user_id IS NULL")


def request_mark(config: ModelConfig, tokens: int) -> Entry:
    key = prices.key_of(config)
    return {"mark": "request", **key._asdict(), "tokens": tokens}


def output_mark(chars: int) -> Entry:
    """For output that is not itself logged."""
    return {"mark": "output", "chars": chars}


def settle(change: Change, config: ModelConfig, usage: Usage, **notes: Any) -> None:
    """Record the latest request, which finished."""
    cost = record(change, prices.key_of(config), usage)
    change.log({"mark": "reply", "used": figures(usage, cost), **notes})


def figures(usage: Usage, cost: Decimal | None) -> tuple[int, int, int, str | None]:
    """For the record of a request."""
    amount = None if cost is None else f"{cost.normalize():f}"
    return usage.input_tokens, usage.output_tokens, usage.cached_tokens, amount


def or_estimate(usage: Usage, prompt_tokens: int, reply_chars: int) -> Usage:
    if usage.input_tokens or usage.output_tokens:
        return usage
    output_tokens = -(-reply_chars // BYTES_PER_TOKEN)
    return replace(usage, input_tokens=prompt_tokens, output_tokens=output_tokens)


def unreported(entries: Iterable[Entry]) -> list[tuple[prices.PriceKey, Usage]]:
    """The requests in a log that gave output but were stopped or broke off."""
    requests: list[Entry] = []
    for entry in entries:
        if entry.get("mark") == "request":
            requests.append({**entry, "chars": 0})
        elif requests and entry.get("mark") == "reply":
            requests.pop()
        elif requests and entry.get("mark") == "output":
            requests[-1]["chars"] += entry["chars"]
        elif requests and (delta := entry.get("delta") or entry.get("inputTextDelta")):
            requests[-1]["chars"] += len(delta)
    return [
        (_key(r), or_estimate(Usage(), r["tokens"], r["chars"])) for r in requests if r["chars"]
    ]


def _key(mark: Entry) -> prices.PriceKey:
    return prices.PriceKey(*(mark.get(field, "") for field in prices.PriceKey._fields))


def record(change: Change, key: prices.PriceKey, usage: Usage) -> Decimal | None:
    """Called in the transaction that stores what a model request produced. Returns its cost."""
    run, cost = change.run, prices.cost_of(key, usage)
    used: dict[str, Any] = {
        "input_tokens": usage.input_tokens,
        "cached_tokens": usage.cached_tokens,
        "output_tokens": usage.output_tokens,
        "cost": cost or Decimal(0),
    }
    change.set(**{field: getattr(run, field) + amount for field, amount in used.items()})
    if visitor := run.charged_visitor:
        visitors.record(visitor, usage.input_tokens + usage.output_tokens, used["cost"])
    unpriced = int(cost is None)
    if not cost:
        UsageState.update(change, unpriced=(UsageState.of(run).unpriced or 0) + unpriced)
    row = {"id": uuid4(), "day": today(), "user": run.owner_id, "agent": UsageInput.of(run).agent}
    used |= {"unpriced_requests": unpriced, "cache_write_tokens": usage.cache_write_tokens}
    row |= {"tenant": paying_tenant(run), "model": key.model, **used}
    tally = OWNERLESS_TALLY if run.owner_id is None else TALLY
    writes.add(writes.statement(DailyUsage, tally, row))
    return cost
