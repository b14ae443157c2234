import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from django.db import connection, transaction

from agents_app.agents import registry
from agents_app.engine import wakeups
from agents_app.engine.changes import Change, changing
from agents_app.models import DailyUsage, Price, Run
from agents_app.services import turns
from agents_app.turns import submission
from agents_app.usage import limits, prices, recording, reports
from tests.usage.support import STEP, declare


def queued(user, count=1):
    agent = declare()
    with wakeups.muted():
        return [turns.submit(user, agent, "Hello").run for _ in range(count)]


def test_with_no_daily_limit_a_step_costs_one_statement(owner, price, django_assert_num_queries):
    (run,) = queued(owner)
    agent = registry.load(run.agent)
    prices.forget()
    prices.price_of("small")
    with django_assert_num_queries(0):
        limits.check(run, agent, registry.model_config(agent))
    with django_assert_num_queries(1):
        recording.record(Change(run), prices.PriceKey("small"), STEP)


def test_another_processs_price_is_seen_once_the_cache_expires(price, monkeypatch):
    prices.forget()
    prices.price_of("small")
    Price.objects.update(input=3)
    assert prices.price_of("small").input == 2
    monkeypatch.setattr(prices, "CACHE_SECONDS", 0)
    assert prices.price_of("small").input == 3


def test_a_step_that_is_rolled_back_is_not_counted(owner, price):
    (run,) = queued(owner)
    with changing(Run.objects.filter(pk=run.pk)) as change, transaction.atomic():
        recording.record(change, prices.PriceKey("small"), STEP)
        transaction.set_rollback(True)
    assert not DailyUsage.objects.exists()


@pytest.mark.full
def test_concurrent_turns_lose_nothing_and_never_wait(transactional_db, owner, price):
    if connection.vendor != "postgresql":
        pytest.skip("SQLite has one writer at a time.")
    runs, rounds = queued(owner, 4), 25
    all_recorded = threading.Barrier(len(runs), timeout=10)

    def work(run):
        try:
            for _ in range(rounds):
                with changing(Run.objects.filter(pk=run.pk)) as change:
                    recording.record(change, prices.PriceKey("small"), STEP)
                    all_recorded.wait()  # which a turn that waited for a tally would never reach
                    submission.lock(run.conversation)
                    recording.record(change, prices.PriceKey("small"), STEP)
        finally:
            connection.close()

    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(work, runs))
    standing = reports.usage_today(owner)
    assert (standing.tokens_today, standing.cost_today) == (200_000, Decimal("0.44"))
    assert DailyUsage.objects.count() <= 2 * len(runs)  # rows are used again
