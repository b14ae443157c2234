from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from django.contrib.auth.models import Group
from django.utils import timezone

from agents_app import AgentTool
from agents_app.models import AgentRecord, Allowance, DailyUsage, Run
from agents_app.services import conversations
from agents_app.testing import Call, Reply, ScriptedModel
from agents_app.usage import reports
from tests.turns.support import answer_of, ask
from tests.usage.support import ANSWER, STEP, WORK, declare
from tests.workflows.support import launch

pytestmark = pytest.mark.usefixtures("price")


def test_a_new_price_leaves_the_past_alone(owner, price):
    agent = declare()
    with ScriptedModel(WORK, ANSWER, ANSWER):
        first = ask(owner, agent)
        price.cached_input = None
        price.save()
        second = ask(owner, agent)
    first.refresh_from_db()
    assert (first.cost, first.cached_tokens) == (Decimal("0.0044"), 800)
    assert second.cost == Decimal("0.0028")
    tally = DailyUsage.objects.get()
    assert (tally.agent, tally.requests, tally.cost) == (agent, 3, Decimal("0.0072"))


@pytest.mark.parametrize(
    ("limit", "code", "named"),
    [
        ({"max_tree_tokens": 2000}, "token_limit", "2,000 usage units"),
        ({"max_tree_cost": 0.0044}, "cost_limit", "0.0044 USD"),
    ],
)
def test_a_lone_turn_stops_and_keeps_its_output(owner, limit, code, named):
    agent = declare(**limit)
    with ScriptedModel(WORK, WORK, ANSWER):
        run = ask(owner, agent)
        assert ask(owner, agent).status == "completed"
    assert (run.status, run.error_code) == ("failed", code)
    assert named in run.error and run.output.count("Looking.") == 2
    assert answer_of(run).metadata["error"] == run.error


def test_the_top_agents_limit_holds_for_its_children(owner):
    agent = declare(AgentTool(declare(max_tree_cost=0), name="helper"), max_tree_cost=0.004)
    with ScriptedModel(Reply(calls=[Call("helper", task="Look")], usage=STEP), WORK):
        run = ask(owner, agent)
    assert run.error_code == run.children.get().error_code == "cost_limit"


def test_a_workflow_and_its_prompts_are_one_tree(owner, settings):
    settings.AGENTS_MAX_TREE_COST, agent = 0.004, declare()
    with ScriptedModel(ANSWER, ANSWER):
        run = launch(lambda step: [step.prompt(name, agent, "Go") for name in "abc"], owner)
    assert run.status == "failed" and "0.004 USD" in run.error


@pytest.mark.parametrize(
    ("setting", "limit", "code"),
    [("TOKENS", 1000, "daily_token_limit"), ("COST", 0.0022, "daily_cost_limit")],
)
def test_a_day_is_one_users_and_deleting_refunds_nothing(
    owner, outsider, settings, client, setting, limit, code
):
    setattr(settings, f"AGENTS_DAILY_{setting}", limit)
    with ScriptedModel(ANSWER, ANSWER):
        spent = ask(owner, declare())
        conversations.delete(spent.conversation)
        AgentRecord.objects.filter(pk=spent.agent_id).delete()
        refused = ask(owner, declare())
        assert ask(outsider, declare()).status == "completed"
    client.force_login(owner)
    reply = client.get(f"/api/v1/runs/{refused.id}/")
    assert refused.error_code == code and reply.json()["status"] == "failed"
    assert "daily limit" in refused.error and refused.error in reply.text


def test_the_day_ends_at_the_sites_midnight(owner, settings, monkeypatch):
    settings.TIME_ZONE, settings.AGENTS_DAILY_TOKENS, agent = "Asia/Kolkata", 1, declare()
    with ScriptedModel(ANSWER, ANSWER), timezone.override("America/Lima"):
        monkeypatch.setattr(timezone, "now", lambda: datetime(2031, 3, 1, 18, 29, tzinfo=UTC))
        ask(owner, agent)
        assert "resets at 2031-03-02 00:00 (Asia/Kolkata)" in ask(owner, agent).error
        monkeypatch.setattr(timezone, "now", lambda: datetime(2031, 3, 1, 18, 30, tzinfo=UTC))
        assert ask(owner, agent).status == "completed"
    assert {row.day for row in DailyUsage.objects.all()} == {date(2031, 3, 1), date(2031, 3, 2)}


@pytest.mark.parametrize(
    ("own", "groups", "expected"),
    [
        (None, [], 100),
        (None, [5, None], 5),
        (None, [5, 500], 500),
        (None, [500, 0], None),
        (7, [500, 0], 7),
        (0, [5], None),
    ],
)
def test_which_allowance_holds(owner, outsider, settings, own, groups, expected):
    settings.AGENTS_DAILY_TOKENS, settings.AGENTS_DAILY_COST = 100, 0.1
    Allowance.objects.create(user=owner, daily_tokens=own)
    for number, tokens in enumerate(groups):
        group = Group.objects.create(name=str(number))
        owner.groups.add(group)
        Allowance.objects.create(group=group, daily_tokens=tokens)
    standing = reports.usage_today(owner)
    assert (standing.daily_tokens, standing.daily_cost) == (expected, Decimal("0.1"))
    assert reports.usage_today(outsider).daily_tokens == 100


def test_an_allowance_applies_as_soon_as_it_is_saved(owner):
    agent = declare()
    with ScriptedModel(ANSWER, ANSWER):
        ask(owner, agent)
        allowance = Allowance.objects.create(user=owner, daily_cost="0.001")
        assert ask(owner, agent).error_code == "daily_cost_limit"
        allowance.delete()
        assert ask(owner, agent).status == "completed"


def test_the_api_shows_only_your_own_days(owner, outsider, settings, client):
    settings.AGENTS_DAILY_COST = 2.5
    with ScriptedModel(ANSWER, ANSWER, ANSWER):
        for user in (owner, owner, outsider):
            ask(user, declare())
    DailyUsage.objects.create(user=owner, day=date(2020, 1, 1), requests=9)
    client.force_login(owner)
    page = client.get("/api/v1/usage/?limit=1").json()
    (day,) = page["results"]
    assert (day["requests"], day["input_tokens"], day["cost"]) == (2, 1800, "0.0044000000")
    limits = page["limits"]
    assert (limits["daily_tokens"], limits["daily_cost"]) == (None, "2.5000000000")
    assert limits["tokens_today"] == 2000
    assert [day["day"] for day in client.get(page["next"]).json()["results"]] == ["2020-01-01"]


def test_a_deleted_user_stays_in_the_totals(owner):
    with ScriptedModel(ANSWER):
        ask(owner, declare())
    owner.delete()
    assert not Run.objects.exists()
    assert DailyUsage.objects.get(user=None).cost == Decimal("0.0022")
