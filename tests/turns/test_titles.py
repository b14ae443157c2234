"""Titles that the model writes."""

from uuid import uuid4

import pytest

from agents_app import Agent, Model, TurnRefused
from agents_app.auth.access import runs_for
from agents_app.chat import handler
from agents_app.cleaning import to_json
from agents_app.models import Allowance, DailyUsage, Run
from agents_app.services import conversations
from agents_app.testing import Fail, ScriptedModel, run_until_idle
from agentsite import demo_model
from tests.admin.tenancy import use_tenants
from tests.chat.support import user_message

from .support import declare

QUESTION = "Please tell me a long story. Now!"


def say(conversation, text=QUESTION, *, in_page=True):
    frame = {"id": uuid4().hex, "init": {"body": to_json({"messages": [user_message(text)]})}}
    handler.start_turn(conversation, conversation.owner, frame, in_page=in_page)
    run_until_idle()
    conversation.refresh_from_db()
    return conversation.title


def opened(owner, slug=None):
    return conversations.open_conversation(owner, slug or declare(), uuid4().hex)


def titling(title, asked, *replies):
    return ScriptedModel(*replies, title=lambda body: asked.append(body) or title)


@pytest.mark.parametrize(
    ("written", "title"),
    [
        ('**Title:** "A story."\nI hope that helps.', "A story"),
        ("「長い物語」", "長い物語"),
        ('"Emma" and "Persuasion"', '"Emma" and "Persuasion"'),
        ("word " * 200, QUESTION),
        (Fail(503, "Down"), QUESTION),
    ],
    ids=["marks", "Japanese", "quotations", "too long", "failure"],
)
def test_one_title_is_asked_for_after_the_first_answer(owner, written, title):
    conversation, asked = opened(owner), []
    with titling(written, asked, Fail(401, "No"), "Once.", "Twice.") as model:
        assert [say(conversation, q) for q in (QUESTION, "Again", "More")] == [
            QUESTION,
            title,
            title,
        ]
    assert (len(asked), len(model.requests)) == (1, 3)
    assert asked[0]["messages"][-1]["content"] == "User: Again\n\nAssistant: Once."
    assert {run.kind for run in runs_for(owner)} == {"turn"}


def test_none_is_asked_for_outside_the_page_or_over_a_users_own_or_past_a_limit(owner, settings):
    slug, asked = declare(), []
    named = opened(owner, slug)
    conversations.rename(named, "Mine")
    with titling("Theirs", asked, *["Yes."] * 4):
        assert say(opened(owner, slug), in_page=False) == QUESTION
        assert say(named) == "Mine"
        settings.AGENTS_TITLES = False
        assert say(opened(owner, slug)) == QUESTION
        settings.AGENTS_TITLES, settings.AGENTS_DAILY_TOKENS = True, 1
        DailyUsage.objects.all().delete()
        assert say(opened(owner, slug)) == QUESTION
    assert asked == []


def test_a_title_follows_the_agents_hooks_and_yields_to_a_rename(owner, settings):
    settings.AGENTS_TITLE_MODEL = "small"
    asked, purposes = [], []

    class Guarded(Agent):
        slug = "guarded-titles"

        def get_model(self, ctx):
            if ctx.conversation.name == "own":
                return Model("theirs", base_url="http://127.0.0.1:1/v1", api_key="their-key")
            return None

        def before_request(self, request, ctx):
            purposes.append(request.purpose)
            if request.purpose == "title" and ctx.conversation.name == "renamed":
                conversations.rename(ctx.conversation, "Mine")

        def guard_output(self, text, ctx):
            return text.replace("secret", "hidden")

    with titling("A secret story", asked, *["Yes."] * 3):
        titles = [
            say(conversations.open_conversation(owner, Guarded.slug, name))
            for name in ("usual", "own", "renamed")
        ]
    assert titles == ["A hidden story", "A hidden story", "Mine"]
    assert [body["model"] for body in asked] == ["small", "theirs", "small"]
    assert purposes == ["answer", "title"] * 3
    assert DailyUsage.objects.get(user=owner, model="small").requests == 2


def test_a_title_is_charged_to_its_tenant_and_stops_at_its_allowance(owner, settings):
    use_tenants(settings, owner=["acme", "globex"])
    Allowance.objects.create(tenant="globex", daily_tokens=1)
    slug = declare()
    with titling("A story", [], "Yes.", "Yes."):
        titles = [
            say(conversations.open_conversation(owner, slug, "chat", tenant))
            for tenant in ("acme", "globex")
        ]
    assert titles == ["A story", QUESTION]
    assert dict(DailyUsage.objects.values_list("tenant", "requests")) == {"acme": 2, "globex": 1}


@pytest.mark.parametrize("error", [TurnRefused("No."), KeyError("bug")], ids=["refuses", "fails"])
@pytest.mark.parametrize("hook", ["get_model", "before_request", "guard_output"])
def test_a_hook_that_stops_a_title_leaves_the_turn_and_the_first_title(owner, hook, error):
    def stop(self, *arguments):
        if Run.objects.filter(kind="title").exists():
            raise error
        return arguments[0] if hook == "guard_output" else None

    agent = type("Strict", (Agent,), {"slug": "strict-titles", hook: stop})
    conversation = opened(owner, agent.slug)
    with titling("A story", [], "Yes."):
        assert say(conversation) == QUESTION
    assert list(Run.objects.values_list("status", flat=True)) == ["completed"] * 2
    assert conversation.messages.filter(superseded=False).count() == 2


def test_the_demo_model_writes_titles(owner):
    with ScriptedModel("Once.", title=demo_model.answer):
        assert say(opened(owner)) == "Long story"
