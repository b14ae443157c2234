"""docs/tutorial.md: its code is the demo's, its test passes, and its walk-through works."""

import re
import sys

import pytest
from django.conf import settings
from django.core.management import call_command

from agents_app import Agent
from agents_app.agents.base import declared_agents
from agents_app.models import Approval
from agents_app.services import approvals
from agents_app.testing import ScriptedModel, run_until_idle
from agentsite import demo_model, support  # noqa: F401
from agentsite.demo import declare_shop
from agentsite.management.commands.dev import SAMPLE_ORDERS, seed_help, seed_orders
from agentsite.models import Order
from tests.turns.support import answer_of, ask

TUTORIAL = (settings.BASE_DIR / "docs/tutorial.md").read_text()
*STEPS, TEST = re.findall(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)


def test_its_code_is_the_demos():
    source = "".join(
        (settings.BASE_DIR / "agentsite" / name).read_text() for name in ("models.py", "support.py")
    )
    pieces = [piece.strip() for step in STEPS for piece in step.split("\n\n\n")]
    assert len(pieces) > 5
    assert [piece for piece in pieces if piece not in source] == []


def test_its_shell_command_makes_the_demos_orders(admin_user):
    (command,) = re.findall(r"shell --command '(.*?)'", TUTORIAL, re.DOTALL)
    call_command("shell", command=command.replace("shop.models", "agentsite.models"))
    made = Order.objects.filter(customer=admin_user).values_list("number", "status")
    assert set(made) == {(number, status) for number, *_, status in SAMPLE_ORDERS}


def test_its_test_passes(admin_user):
    names = {}
    exec(TEST.replace("shop.models", "agentsite.models"), names)
    names["test_a_refund_waits_for_approval"](admin_user)


@pytest.fixture
def say(admin_user, monkeypatch):
    monkeypatch.setattr(demo_model, "SECONDS_PER_WORD", 0)
    seed_orders()
    with ScriptedModel(respond=demo_model.answer):
        yield lambda text, user=admin_user: ask(user, "support", text)


def decided(run, **decision):
    approvals.decide(run.owner, Approval.objects.get(status="pending"), **decision)
    run_until_idle()
    run.refresh_from_db()
    return run.output


def test_the_demo_model_walks_through_it(say):
    assert "scripted demo" in say("Hello").output
    assert "Wool blanket" in say("Where is order 1043?").output
    assert "once it has been delivered" in say("Refund it").output
    assert "left the order as it is" in decided(say("Refund order 1042"), approved=False)
    assert "Refunded $38.50" in decided(say("Refund order 1042"), approved=True)
    seed_orders()
    assert Order.objects.get(number="1042").status == "refunded"
    assert "twice" in say("Refund order 1042").output

    run = say("What are your shipping and warranty policies?")
    assert "**Shipping.** Orders leave" in run.output and "two-year warranty" in run.output
    assert run.children.get().tool_calls.count() == 2


def test_the_support_agent_answers_from_a_help_article_and_cites_it(say):
    seed_help()
    run_until_idle()
    run = say("Do gift cards expire?")
    assert "never expire" in run.output and run.output.endswith("[Gift cards]")
    cited = [part["title"] for part in answer_of(run).parts if part["type"] == "source-url"]
    assert cited[0] == "Gift cards"


def test_a_customer_reaches_only_their_own_orders(say, outsider):
    assert "You have no order 1042" in say("Refund order 1042", outsider).output


def test_the_demo_makes_way_for_an_agent_of_your_own(monkeypatch):
    monkeypatch.delitem(sys.modules, "agentsite.support")
    monkeypatch.delitem(declared_agents, "support")
    monkeypatch.delitem(declared_agents, "researcher")
    yours = type("Support", (Agent,), {"slug": "support"})
    declare_shop()
    assert declared_agents["support"] is yours
