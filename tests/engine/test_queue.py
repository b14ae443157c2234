"""Which run is next, and how many wake-ups it takes."""

from contextlib import ExitStack
from datetime import timedelta

import pytest

from agents_app import clock, schedule, workflow
from agents_app.engine import queue, transitions, wakeups
from agents_app.engine.changes import changing
from agents_app.errors import InvalidInput
from agents_app.models import Run
from agents_app.schedules import firing
from agents_app.services.turns import submit
from agents_app.testing import Clock
from tests.turns.support import declare


@workflow
def queued_flow(step): ...


@pytest.fixture
def sent(monkeypatch, db):
    messages = []
    monkeypatch.setattr(wakeups.sender(), "send", messages.append)
    monkeypatch.setattr(queue, "BACKGROUND_MAX_WAIT", 0.001)
    return messages


@pytest.fixture
def take(sent):
    dispatcher = queue.Dispatcher()

    def take(for_any_run=False):
        with ExitStack() as start:
            return dispatcher.take(
                lambda r: transitions.claim_next(r, 0), start, for_any_run=for_any_run
            )

    take.dispatcher = dispatcher
    return take


def add(share, count=1, priority="interactive"):
    return [transitions.accept(kind="test", share=share, priority=priority) for _ in range(count)]


@pytest.mark.parametrize("priority", ["interactive", "background"])
def test_shares_take_turns_and_each_keeps_its_order(take, priority):
    many = add("a", 6, priority)
    assert take() == many[0]
    add("c", 2, priority), add("b", 1, priority)
    taken = list(iter(take, None))
    assert "".join(run.share for run in taken) == "bcacaaaa"
    assert [run for run in taken if run.share == "a"] == many[1:]


def test_interactive_runs_go_first_and_background_runs_are_not_starved(take):
    add("b", 3, "background"), add("i", 9)
    assert "".join(run.share for run in iter(take, None)) == "iiiibiiiibib"


def test_a_turn_waits_for_the_one_ahead_of_it_outside_the_queue(
    take, owner, sent, django_capture_on_commit_callbacks
):
    agent = declare()
    first, second = (submit(owner, agent, text).run for text in "ab")
    assert (take(), take()) == (first, None)
    with Clock() as time:
        time.advance(seconds=2)
        queue.admit_due()
    assert (queue.has_work(), Run.objects.get(pk=second.pk).queued_epoch) == (False, None)
    with django_capture_on_commit_callbacks(execute=True):
        transitions.cancel(first.id)
    assert (sent, take()) == ([second.id], second)


def test_a_run_that_waits_gets_one_wake_up_however_long_it_waits(
    take, sent, django_capture_on_commit_callbacks
):
    with django_capture_on_commit_callbacks(execute=True), Clock() as time:
        [sleeper] = add("a")
        take()
        with changing(Run.objects.filter(pk=sleeper.pk)) as change:
            transitions.suspend(change, clock.now() + timedelta(seconds=90))
        [waiter] = add("b")
        for _ in range(10):
            queue.admit_due()
            time.advance(seconds=60)
    assert sent == [sleeper.id, waiter.id, sleeper.id]
    assert {take(), take()} == {sleeper, waiter}


def test_lost_wake_ups_are_made_up_for_one_at_a_time_and_only_with_a_slot_free(
    take, sent, monkeypatch
):
    add("a", 3)
    monkeypatch.setattr(queue.slots, "total", 0)
    take.dispatcher.resend_wakeup()
    assert sent == []
    monkeypatch.setattr(queue.slots, "total", 1)
    monkeypatch.setattr(take.dispatcher, "_resent", 10)
    take.dispatcher.resend_wakeup(), take.dispatcher.resend_wakeup()
    taken = []
    while sent:
        assert sent.pop() == wakeups.ANY_RUN and not sent
        taken.append(take(for_any_run=True))
    assert [bool(run) for run in taken] == [True, True, True, False]


def test_what_nobody_watches_is_background_work_unless_it_is_told_otherwise(owner, client):
    agent = declare()
    client.force_login(owner)

    def post(**fields):
        body = {"agent": agent, "input": "Hi", **fields}
        return client.post("/api/v1/runs/", body, "application/json").json()

    firing.fire(schedule(owner, agent, "Later", delay=0).id)
    assert Run.objects.get().priority == queued_flow.start(user=owner).priority == "background"
    assert post()["priority"] == queued_flow.start(priority="interactive").priority == "interactive"
    assert post(priority="background")["priority"] == "background"
    assert post(priority="urgent")["error"]["field"] == "priority"
    with pytest.raises(InvalidInput, match="priority"):
        submit(owner, agent, "Hi", priority="high")
    assert {run.share for run in owner.agent_runs.all()} == {f"user:{owner.pk}"}


def test_an_ended_run_that_was_marked_as_queued_holds_up_no_other(take):
    ended, waiting = add("a", 2)
    Run.objects.filter(pk=ended.pk).update(status="cancelled", ended_at=clock.now())
    assert take() == waiting


def test_a_tenant_has_one_share_however_many_users_it_has(take, django_user_model):
    users = [django_user_model.objects.create_user(f"user{n}") for n in range(4)]
    for user in (*users, None):
        transitions.accept(kind="test", owner=user, tenant="big")
    for whose in ({"owner": users[0], "tenant": "small"}, {"owner": users[0]}, {}) * 2:
        transitions.accept(kind="test", **whose)
    shares = [run.share for run in iter(take, None)]
    everyone = {"tenant:big", "tenant:small", f"user:{users[0].pk}", ""}
    assert set(shares[:4]) == set(shares[4:8]) == everyone
