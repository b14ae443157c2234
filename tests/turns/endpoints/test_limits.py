from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from uuid import uuid4

import pytest
from django.core import checks
from django.db.models import F
from django.utils import timezone

from agents_app import tool
from agents_app.engine import queue, sweep, transitions, wakeups
from agents_app.engine.lease import Lease
from agents_app.llm import ModelConfig
from agents_app.models import RequestPermit, Run
from agents_app.services import runs
from agents_app.services.turns import submit
from agents_app.testing import Call, Fail, ScriptedModel, run_until_idle
from agents_app.turns.endpoints import permits
from agents_app.turns.endpoints.gate import Gate
from tests.turns.support import ask, attempt, declare

pytestmark = pytest.mark.django_db(transaction=True)


@tool
def look() -> str:
    """Look."""
    return "seen"


@pytest.fixture(autouse=True)
def _muted():
    with wakeups.muted():
        yield


@pytest.fixture
def agent():
    return declare(look, model="main")


@pytest.fixture
def model():
    with ScriptedModel(respond=lambda body: "Fine.") as model:
        yield model


def start(user, agent, text="Hi", **options):
    return attempt(submit(user, agent, text, conversation=uuid4().hex, **options).run)


def a_minute_passes():
    RequestPermit.objects.update(used_at=F("used_at") - timedelta(seconds=62))


def woken():
    permits.sweep()
    return list(Run.objects.ready())


def test_turns_over_the_rate_wait_without_a_worker_or_a_budget(settings, owner, agent, model):
    settings.AGENTS_MODEL_LIMITS = {"main": {"requests_per_minute": 2}}
    made = [start(owner, agent) for _ in range(5)]
    assert [run.status for run in made] == ["completed"] * 2 + ["queued"] * 3
    assert (woken(), made[2].worker_id, made[2].incidents.count()) == ([], None, 0)

    runs.cancel(made[2])
    Run.objects.filter(pk=made[0].pk).delete()  # its request was made all the same
    assert woken() == []
    a_minute_passes()
    assert set(woken()) == set(made[3:])
    assert start(owner, agent).status == "queued"  # a newcomer takes nobody's place
    assert [attempt(run).output for run in made[3:]] == ["Fine."] * 2
    assert (woken(), len(model.requests)) == ([], 4)


def test_the_line_goes_by_priority_and_owners_take_turns(settings, owner, outsider, agent, model):
    settings.AGENTS_MODEL_LIMITS = {"main": {"requests_per_minute": 1}}
    start(owner, agent, "first")
    start(owner, agent, "batch", priority="background")
    for number in range(4):
        start(owner, agent, f"a{number}")
    start(outsider, agent, "b0")
    for _ in range(6):
        a_minute_passes()
        (run,) = woken()
        attempt(run)
    asked = [body["messages"][-1]["content"] for body in model.requests]
    assert asked == ["first", "a0", "b0", "a1", "a2", "batch", "a3"]


@pytest.mark.parametrize("end", ["crash", "cancel"])
def test_a_permit_does_not_outlive_its_holder(settings, owner, agent, model, end):
    settings.AGENTS_MODEL_LIMITS = {"main": {"concurrent_requests": 1}}
    holder = transitions.claim(submit(owner, agent, "Hi").run.id, worker_id=0)
    with transitions.changing(Run.objects.filter(pk=holder.pk)) as change:
        assert permits.take(change, *permits.configured().values())
    waiter = start(owner, agent)
    assert (waiter.status, woken()) == ("queued", [])

    if end == "crash":
        sweep.take_over(Run.objects.filter(pk=holder.pk), "worker_lost")
    else:
        runs.cancel(holder)
    assert waiter in woken()
    assert attempt(waiter).output == "Fine."
    a_minute_passes()
    permits.prune()
    assert not RequestPermit.objects.exists()


def test_a_worker_that_lost_the_run_frees_no_permit_of_its_successor(settings, owner, agent, model):
    settings.AGENTS_MODEL_LIMITS = {"main": {"concurrent_requests": 1}}
    run = submit(owner, agent, "Hi").run

    def enter():
        lease = Lease(transitions.claim(run.id, worker_id=0))
        gate = Gate(lease, ModelConfig("main", "http://localhost/v1"), any_down=False)
        assert gate.enter()
        gate.before_request(lease.check)
        return gate

    stale = enter()
    sweep.take_over(Run.objects.filter(pk=run.pk), "lease_expired")
    successor = enter()
    stale.leave()
    waiter = start(owner, agent)
    assert waiter.status == "queued"
    successor.leave()
    assert woken() == [waiter]


def test_a_permit_does_not_wait_behind_its_owners_backlog(settings, owner, outsider, agent, model):
    settings.AGENTS_MODEL_LIMITS = {"main": {"requests_per_minute": 1}}
    _first, invited = (start(owner, agent, priority="background") for _ in range(2))
    for _ in range(3):
        submit(owner, agent, "Hi", conversation=uuid4().hex, priority="background")
    a_minute_passes()
    permits.sweep()
    assert start(outsider, agent).status == "queued"  # until that permit has been used
    with ExitStack() as stack:
        claim = partial(transitions.claim_next, worker_id=0)
        assert queue.Dispatcher().take(claim, stack, for_any_run=False) == invited


def test_each_step_counts_and_a_tool_holds_no_permit(settings, owner):
    settings.AGENTS_MODEL_LIMITS = {"main": {"requests_per_minute": 1, "concurrent_requests": 1}}

    @tool
    def count() -> int:
        """Count."""
        return RequestPermit.objects.exclude(epoch=None).count()

    with ScriptedModel(Call("count"), "Done.") as model:
        run = ask(owner, declare(count, model="main"))
        assert run.status == "queued"
        a_minute_passes()
        run_until_idle()
    assert model.requests[1]["messages"][-1]["content"] == "0"


def test_waiting_in_line_does_not_refill_the_budget_of_an_outage(settings, owner):
    settings.AGENTS_MODEL_LIMITS = {"main": {"requests_per_minute": 1}}
    with ScriptedModel(Fail(503)):
        run = ask(owner, declare(model="main", no_progress_timeout=3))
        for _ in range(10):
            a_minute_passes()
            run_until_idle()
    assert run.incidents.get().reason == "no_progress_timeout"


def test_a_second_request_in_one_step_waits_for_the_rate(settings, owner, agent, model):
    settings.AGENTS_MODEL_LIMITS = {"main": {"requests_per_minute": 2}}
    run, (limit,) = start(owner, agent), permits.configured().values()
    first, second, third = (permits.book(run, limit) for _ in range(3))
    assert first == 0
    assert 55 < second <= third <= 61
    assert RequestPermit.objects.filter(used_at__gt=timezone.now()).count() == 2


def test_a_base_url_limits_its_models_that_have_no_entry(settings, owner, model):
    url = "http://localhost:11434/v1"
    settings.AGENTS_MODEL_LIMITS = {
        f"{url}/": {"requests_per_minute": 1},
        "own": {"requests_per_minute": 1},
    }
    made = [start(owner, declare(model=name, base_url=url)) for name in ("one", "two", "own")]
    assert [run.status for run in made] == ["completed", "queued", "completed"]
    assert start(owner, declare(model="two")).status == "completed"


@pytest.mark.parametrize(
    "given", [{"main": 4}, {"main": {"rpm": 4}}, {"main": {"concurrent_requests": 0}}, {4: {}}]
)
def test_a_mistake_in_the_setting_is_named(settings, given):
    settings.AGENTS_MODEL_LIMITS = given
    assert "agents_app.E011" in {problem.id for problem in checks.run_checks(tags=["agents"])}
