from unittest.mock import Mock

import pytest
from django.db import OperationalError

from agents_app import schedulable, schedule, tasks
from agents_app.agents.base import declared_agents
from agents_app.errors import Conflict, TooMany
from agents_app.models import AgentRecord, Run, Schedule
from agents_app.models.schedules import FAILING
from agents_app.schedules import firing
from agents_app.services import schedules
from tests.schedules.support import fresh, keeper
from tests.turns.support import declare

WEEK = 7 * 24 * 3600


def test_a_worker_waits_for_a_near_schedule_and_cancelling_its_row_stops_it(clock, monkeypatch):
    monkeypatch.setattr(firing, "time", Mock(sleep=(sleep := Mock())))
    agent, calls = keeper()
    row = schedule(None, agent, method="note", delay=WEEK)
    clock.advance(WEEK - 5)
    assert not firing.keep_time() and not sleep.called
    clock.advance(4.875)
    assert firing.keep_time()
    sleep.assert_called_once_with(0.125)
    schedules.cancel(row)
    clock.advance(1)
    assert (calls, row.runs.count()) == ([], 0)


def test_early_and_doubled_messages_start_one_run(clock):
    agent, calls = keeper()
    row = schedule(None, agent, method="note", payload={"text": "once"}, delay=10)
    tasks.fire_schedule(row.id.hex)
    assert not row.runs.exists()
    clock.now = row.next_at
    tasks.fire_schedule(row.id.hex)
    tasks.fire_schedule(row.id.hex)
    clock.advance(1)
    assert (calls, fresh(row).status, row.runs.get().output) == (["once"], "done", "once")


def test_a_message_that_finds_no_database_leaves_the_schedule_to_the_sweep(
    clock, monkeypatch, caplog
):
    agent, calls = keeper()
    row = schedule(None, agent, method="note", delay=0)
    with monkeypatch.context() as patch:
        patch.setitem(firing.actions, "method", Mock(side_effect=OperationalError("gone")))
        tasks.fire_schedule(row.id.hex)
    assert "the database is away" in caplog.text
    assert (fresh(row).status, row.failures) == ("active", 0)
    clock.advance(0)
    assert len(calls) == 1


def test_missed_periods_collapse_into_one_and_the_rhythm_is_kept(clock):
    agent, calls = keeper()
    (row,) = {schedule(None, agent, method="note", every=60, key="tick") for _ in range(3)}
    clock.advance(100 * 60 + 15)
    assert len(calls) == 1
    assert (fresh(row).next_at - clock.now).total_seconds() == 45


def test_runs_of_one_schedule_do_not_overlap(clock):
    row = schedule(None, keeper()[0], method="note", every=60)
    for _ in range(3):
        clock.now = fresh(row).next_at
        firing.sweep()
    assert row.runs.count() == 1
    with pytest.raises(Conflict, match="not ended"):
        schedules.run_now(row)
    clock.advance(0)
    clock.advance(60)
    assert row.runs.filter(status="completed").count() == 2


def test_a_job_may_schedule_itself_again_under_its_own_key(clock):
    @schedulable
    def again(self):
        schedule(None, self.slug, method="again", delay=10, key="again")

    schedule(None, declare(again=again), method="again", delay=10, key="again")
    assert [clock.advance(10) for _ in range(3)] == [1, 1, 1]
    assert Schedule.objects.filter(method="again", status="active").count() == 1


def test_keys_and_the_limit_belong_to_a_user(clock, owner, outsider, settings):
    settings.AGENTS_MAX_SCHEDULES = 1
    agent, _ = keeper()
    first = schedule(owner, agent, "Hi", delay=5, key="k")
    assert schedule(owner, agent, "Hi", delay=5, key="k") == first
    assert schedule(outsider, agent, "Hi", delay=5, key="k") != first
    assert list(schedules.schedules_for(owner)) == [first]
    with pytest.raises(TooMany):
        schedule(owner, agent, "Hi", delay=5)
    schedules.cancel(first)
    assert schedule(owner, agent, "Hi", delay=5, key="k") != first


def test_a_method_is_retried_with_backoff_under_one_key(clock):
    agent, calls = keeper()
    row = schedule(None, agent, method="crash", delay=0)
    clock.advance(0)
    run, pauses = row.runs.get(), []
    while not fresh(run).ended:
        pauses.append((run.due_at - clock.now).total_seconds())
        assert clock.advance(pauses[-1] - 1) == 0
        clock.advance(1)
    assert pauses == [2, 8, 32]
    assert calls == [run.idempotency_key] * 4
    assert (run.status, run.faults.latest("created_at").reference) == ("failed", run.error[-12:])


def test_a_job_that_always_fails_is_set_aside_while_others_run(clock, settings):
    settings.AGENTS_SCHEDULE_RETRIES, settings.AGENTS_SCHEDULE_MAX_FAILURES = 0, 3
    agent, calls = keeper()
    bad, good = (schedule(None, agent, method=name, every=60) for name in ("crash", "note"))
    for _ in range(6):
        clock.advance(60)
    assert (fresh(bad).status, "Reference: " in bad.error) == ("set_aside", True)
    assert (bad.runs.count(), good.runs.count(), len(set(calls) - {""})) == (3, 6, 3)
    schedules.resume(bad)
    clock.advance(0)
    assert (fresh(bad).status, bad.failures, bad.runs.count()) == ("active", 1, 4)


def test_a_failure_is_counted_as_its_run_ends_and_a_success_clears_it(clock, settings):
    settings.AGENTS_SCHEDULE_RETRIES = 0
    agent, _ = keeper()
    once, often = (schedule(None, agent, method="crash", **{w: 60}) for w in ("delay", "every"))
    clock.advance(60)
    assert [(fresh(r).status, r.failures) for r in (once, often)] == [("done", 1), ("active", 1)]
    assert once.error == once.runs.get().error
    assert set(Schedule.objects.filter(FAILING)) == {once, often}
    Schedule.objects.update(method="note")
    clock.advance(60)
    assert (fresh(often).failures, often.error) == (0, "")
    assert list(Schedule.objects.filter(FAILING)) == [once]
    schedules.run_now(once)
    Schedule.objects.filter(pk=often.pk).update(status="set_aside")
    assert (once.failures, list(Schedule.objects.filter(FAILING))) == (0, [often])


def test_a_schedule_that_cannot_start_backs_off_and_is_set_aside(clock, owner, settings):
    settings.AGENTS_MAX_QUEUED_TURNS, settings.AGENTS_SCHEDULE_MAX_FAILURES = 0, 3
    row, pauses = schedule(owner, declare(), "Hi", delay=0), []
    while fresh(row).due_at:
        pauses.append((row.due_at - clock.now).total_seconds())
        clock.reach(row.due_at)
    assert (pauses, row.status, row.runs.count()) == ([0, 2, 8], "set_aside", 0)
    assert "too many messages" in row.error


def test_sweeps_go_on_until_the_backlog_is_empty(clock, monkeypatch):
    monkeypatch.setattr(firing, "BATCH", 3)
    agent, _ = keeper()
    for _ in range(10):
        schedule(None, agent, method="note", delay=0)
    assert [firing.sweep() for _ in range(4)] == [True, True, True, False]
    assert Run.objects.count() == 10


def test_a_worker_leaves_an_action_that_it_does_not_know(clock):
    row = schedule(None, keeper()[0], method="note", delay=0)
    Schedule.objects.filter(pk=row.pk).update(action="newer")
    clock.advance(1)
    assert (fresh(row).status, row.failures, row.due_at) == ("active", 0, row.next_at)


def test_a_method_that_is_never_deployed_fails_in_the_end(clock, settings):
    agent, _ = keeper()
    row = schedule(None, agent, method="note", delay=0)
    del declared_agents[agent].note
    clock.advance(0)
    assert row.runs.get().status == "waiting"
    settings.AGENTS_DEPLOY_WAIT = 0
    clock.advance(10)
    assert "not deployed" in row.runs.get(status="failed").error


def test_a_disabled_agent_runs_nothing(clock):
    agent, calls = keeper()
    row = schedule(None, agent, method="note", delay=0)
    AgentRecord.objects.filter(slug=agent).update(enabled=False)
    clock.advance(0)
    assert (calls, row.runs.get().error_code) == ([], "forbidden")


def test_pause_resume_run_now_and_cancel(clock):
    agent, calls = keeper()
    row = schedule(None, agent, method="note", every=60)
    schedules.pause(row)
    assert clock.advance(600) == 0
    schedules.resume(row)
    assert clock.advance(0) == 1
    next_at = fresh(row).next_at
    schedules.run_now(row)
    assert (clock.advance(0), fresh(row).next_at) == (1, next_at)
    schedules.cancel(row)
    for action in (schedules.pause, schedules.resume, schedules.run_now):
        with pytest.raises(Conflict, match="cancelled"):
            action(row)
    assert (clock.advance(600), len(calls)) == (0, 2)


def test_a_one_shot_that_is_run_now_does_not_run_again(clock):
    agent, calls = keeper()
    row = schedule(None, agent, method="note", delay=60)
    schedules.run_now(row)
    clock.advance(120)
    assert (row.status, len(calls)) == ("done", 1)
