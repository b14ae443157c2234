import threading
from unittest.mock import Mock

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agents_app import schedule
from agents_app.engine import wakeups
from agents_app.models import Message, Run, Schedule
from agents_app.schedules import firing
from benchmarks.stack import wait_until
from tests.schedules.support import fresh, keeper

HOST = Mock()


def tenants_of(user):
    return HOST(user)


def test_a_larger_group_takes_no_more_reads(clock, owner):
    agent, _ = keeper()

    def reads(size):
        for number in range(size):
            schedule(owner, agent, method="note", delay=0)
            schedule(owner, agent, "Hi", delay=0, conversation=f"{size}-{number}")
        with CaptureQueriesContext(connection) as queries:
            firing.sweep()
        return sum(query["sql"].startswith("SELECT") for query in queries)

    assert reads(2) == reads(20)
    assert Run.objects.count() == 44
    assert set(Schedule.objects.values_list("id", "last_run", "status")) == {
        (run.schedule_id, run.id, "done") for run in Run.objects.all()
    }


def test_a_schedule_that_cannot_start_fails_only_itself(clock, owner):
    agent, _ = keeper()
    rows = [schedule(owner, agent, "Hi", delay=0, conversation=f"c{n}") for n in range(9)]
    in_python, in_the_database = rows.pop(2), rows.pop(6)
    Schedule.objects.filter(pk=in_python.pk).update(cron="nonsense")
    key = f"schedule:{in_the_database.id.hex}:{in_the_database.next_at.isoformat()}"
    Run.objects.create(kind="fiber", owner=owner, idempotency_key=key)
    firing.sweep()
    assert [(fresh(row).status, row.runs.count()) for row in rows] == [("done", 1)] * 7
    for row in (in_python, in_the_database):
        assert (fresh(row).status, row.failures, row.runs.count()) == ("active", 1, 0)
    assert Message.objects.count() == 7


def test_prompts_for_one_conversation_keep_their_order_and_its_limit(clock, owner, settings):
    settings.AGENTS_MAX_QUEUED_TURNS = 3
    agent, _ = keeper()
    rows = [schedule(owner, agent, f"Number {n}", delay=n) for n in range(4)]
    clock.now = rows[-1].next_at
    firing.sweep()
    assert [run.schedule for run in Run.objects.order_by("position")] == rows[:3]
    assert "too many messages" in fresh(rows[3]).error


def test_a_group_sends_a_few_wake_ups(clock, monkeypatch, django_capture_on_commit_callbacks):
    monkeypatch.setattr(wakeups.sender(), "send", sent := Mock())
    agent, _ = keeper()
    for _ in range(20):
        schedule(None, agent, method="note", delay=0)
    with django_capture_on_commit_callbacks(execute=True):
        firing.sweep()
    assert [call.args for call in sent.mock_calls] == [(wakeups.ANY_RUN,)] * wakeups.CHAINS


@pytest.mark.django_db(transaction=True)
def test_a_slow_answer_about_tenants_delays_only_that_owner(owner, outsider, settings):
    settings.AGENTS_TENANTS = f"{__name__}.tenants_of"
    HOST.side_effect = lambda user: ["acme"]
    agent, _ = keeper()
    slow, quick = (
        schedule(user, agent, method="note", delay=0, tenant="acme") for user in (owner, outsider)
    )
    gate = threading.Event()
    HOST.side_effect = lambda user: ["acme"] if user == outsider or gate.wait() else []
    with wakeups.muted():
        try:
            wait_until(lambda: firing.sweep() or quick.runs.exists())
            assert (fresh(slow).status, slow.failures) == ("active", 0)
        finally:
            gate.set()
        wait_until(lambda: firing.sweep() or slow.runs.exists())


@pytest.mark.django_db(transaction=True)
def test_the_host_is_asked_about_one_group_of_owners_at_a_time(
    django_user_model, settings, monkeypatch
):
    settings.AGENTS_TENANTS = f"{__name__}.tenants_of"
    monkeypatch.setattr(firing, "BATCH", 2)
    HOST.side_effect = lambda user: ["acme"]
    agent, _ = keeper()
    for number in range(5):
        user = django_user_model.objects.create(username=f"member-{number}")
        schedule(user, agent, method="note", delay=0, tenant="acme")
    gate, waiting = threading.Event(), []
    HOST.side_effect = lambda user: waiting.append(user) or (gate.wait() and ["acme"])
    with wakeups.muted():
        try:
            wait_until(lambda: firing.sweep() or len(waiting) >= 2)
            for _ in range(3):
                firing.sweep()
            assert len(waiting) == 2
        finally:
            gate.set()
        wait_until(lambda: not firing.sweep() and Run.objects.count() == 5)
    assert set(Schedule.objects.values_list("status", "failures")) == {("done", 0)}
