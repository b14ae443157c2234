"""Pins, news and decisions in the list of conversations."""

from django.db import connection
from django.test.utils import CaptureQueriesContext

from agents_app import Agent, tool
from agents_app.models import Approval, Conversation
from agents_app.services import approvals, turns
from agents_app.testing import Call, ScriptedModel, run_until_idle

from .conftest import answered, refusal


def marks(api, mark, query=""):
    return {row["name"]: row[mark] for row in api.get(f"conversations/{query}").json()["results"]}


def test_a_conversation_is_pinned_and_read(api, owner):
    conversation = Conversation.objects.get(pk=answered(owner, "Q", "A").conversation_id)
    path, name = f"conversations/{conversation.pk}/", conversation.name
    api.post("conversations/", {"agent": "helper", "name": "other", "title": "Other"})
    assert marks(api, "unread") == {name: True, "other": False}
    before = api.get(path).json()
    changes = {"pinned": True, "unread": False}
    assert api.patch(path, changes).status_code == 200
    assert api.get(path).json() == before | changes
    assert marks(api, "pinned", "?pinned=true") == {name: True}
    assert marks(api, "pinned", "?pinned=false") == {"other": False}
    assert refusal(api.patch(path, {"pinned": "maybe"})) == (400, "invalid", "pinned")
    assert refusal(api.patch(path, {})) == (400, "invalid", "title")
    turns.post(conversation, "Mine", speaker="user")
    assert not marks(api, "unread")[name]
    turns.post(conversation, "Hello", speaker="person", name="Sam")
    assert marks(api, "unread")[name]


def test_a_background_sub_agents_request_is_marked_at_a_flat_cost(api, owner):
    class Payer(Agent):
        slug = "marks-payer"
        tools = (tool(name="pay", needs_approval=True)(lambda: "paid"),)

    class Boss(Agent):
        slug = "marks-boss"
        tools = (Payer.as_tool(name="payer", description="Pays.", background=True),)

    def respond(body):
        last = body["messages"][-1]["content"]
        return {"Go": Call("payer", task="Pay"), "Pay": Call("pay")}.get(last, "Done.")

    counts = []
    with ScriptedModel(respond=respond):
        for name in "ab":
            api.submit("Go", agent=Boss.slug, conversation=name)
            run_until_idle()
            with CaptureQueriesContext(connection) as queries:
                assert marks(api, "needs_decision")[name]
            counts.append(len(queries))
        approvals.decide(owner, Approval.objects.earliest("created_at"), approved=True)
        assert marks(api, "needs_decision") == {"a": False, "b": True}
    assert counts[1] <= counts[0]
