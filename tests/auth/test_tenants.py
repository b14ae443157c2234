"""Membership, access in code, and the context that each transport carries."""

import asyncio
import json
import re
import threading
from datetime import timedelta

import pytest
from django.contrib.auth.models import Group
from django.core.checks import run_checks
from django.template import RequestContext, Template

from agents_app import Agent, TurnRefused, clock, rpc
from agents_app.auth import tenants
from agents_app.errors import NotFound, TooLarge
from agents_app.models import AgentRecord, Conversation, Run
from agents_app.services import tickets, turns
from agents_app.services.conversations import open_conversation
from agents_app.testing import Call, ScriptedModel, run_until_idle
from tests.api.conftest import Api, refusal
from tests.auth.conftest import fetch, socket

from .support import stateless


@pytest.mark.parametrize(
    ("given", "keys", "logged"),
    [
        ([7, "", None, "acme"], {"7", "acme"}, ""),
        ({"acme": "Acme Ltd"}, {"acme"}, ""),
        ("acme", set(), "not a str"),
        (None, set(), "not a NoneType"),
        ([Group(name="acme")], set(), "not a Group"),
    ],
)
def test_what_the_membership_function_may_return(members, owner, caplog, given, keys, logged):
    members["owner"] = given
    assert tenants.tenants_of(owner) == keys
    assert logged in caplog.text and bool(caplog.text) == bool(logged)


@pytest.mark.django_db(transaction=True)
def test_a_membership_function_that_hangs_refuses(members, owner, settings):
    settings.AGENTS_HOOK_TIMEOUT, release = 0.05, threading.Event()
    members["owner"] = ("acme" for _ in "x" if release.wait(20))
    try:
        with pytest.raises(NotFound, match="no organisation named"):
            turns.submit(owner, "helper", "Hi", tenant="acme")
    finally:
        release.set()


@pytest.mark.parametrize("path", ["shop.nowhere.tenants_of", "os.getcwd", "os.sep", "tenants"])
def test_a_bad_setting_fails_the_check(settings, path):
    settings.AGENTS_TENANTS = path
    assert "agents_app.E013" in [problem.id for problem in run_checks(tags=["agents"])]


@pytest.mark.parametrize("how", ["left", "has_access", "private"])
def test_a_queued_turn_goes_on_only_if_its_owner_may_still_ask_from_code(owner, shut_out, how):
    run = turns.submit(owner, "helper", "Hi", tenant="acme").run
    unowned = open_conversation(None, "helper", "nobodys", "initech")
    shut_out(how)
    with ScriptedModel(respond=lambda body: "Hello"):
        run_until_idle()
    run.refresh_from_db()
    assert run.error_code == ("" if how == "private" else "forbidden")
    assert open_conversation(None, "helper", "nobodys", "initech") == unowned


def test_rest_takes_a_context_a_zone_a_language_and_a_schema(owner):
    client, schema = Api(owner), {"type": "object", "properties": {"n": {"type": "integer"}}}
    fields = {"context": {"page": 7}, "time_zone": "Asia/Tokyo", "output_schema": schema}
    body = {"agent": "helper", "input": "Count"}
    started = client.post("runs/", body | fields, headers={"Accept-Language": "de-CH, en;q=0.5"})
    with ScriptedModel(respond=lambda body: Call(body["tools"][0]["function"]["name"], n=3)):
        run_until_idle()
    assert client.get(f"runs/{started.json()['id']}/").json()["output"] == {"n": 3}
    sender = {"client_context": {"page": 7}, "language": "de", "time_zone": "Asia/Tokyo"}
    assert Run.objects.get().sender == sender
    for field in (*fields, "tenant"):
        assert refusal(client.post("runs/", body | {field: ["x"]})) == (400, "invalid", field)
    assert refusal(client.post("runs/", body | {"tenant": "acme"})) == (404, "not_found", "tenant")


@pytest.fixture
def desk(members):
    class Desk(Agent):
        slug = "test-desk"
        client_writes_state = True

        def guard_input(self, text, ctx):
            if "hunter2" in text:
                raise TurnRefused("No passwords.")
            return text.replace("4111", "[card]")

        @rpc
        def where(self, ctx):
            return [ctx.tenant, ctx.context.server, ctx.context.client]

    return open_conversation(None, "test-desk", "first").agent


def ask(headers, url, **fields):
    """What a method is told, or else why it or the socket was refused."""

    async def scenario():
        async with socket(headers, url) as chat:
            await chat.send({"type": "rpc", "id": "1", "method": "where", **fields})
            return await chat.until("rpc") or chat.frames[-1].get(
                "result", chat.frames[-1].get("error")
            )

    return asyncio.run(scenario())


@pytest.mark.full
@pytest.mark.django_db(transaction=True)
def test_a_browser_cannot_read_alter_or_move_server_context(desk, caller, members, rf, monkeypatch):
    owner, other = caller("owner"), caller("other user")
    members["other user"] = ["acme"]
    request = rf.get("/")
    request.user = owner.user
    tag = Template('{% load agents %}{% agent_chat "test-desk" tenant="acme" context=facts %}')
    page = tag.render(RequestContext(request, {"facts": {"plan": "platinum"}}))
    signed = re.search(r'"signedContext": "(.*?)"', page)[1]
    url = "/agents/test-desk/default?tenant=acme"
    told = ask(owner.headers, url, signedContext=signed, context={"plan": "4111"})
    assert told == ["acme", {"plan": "platinum"}, {"plan": "[card]"}] and "platinum" not in page
    for headers, where, given in [
        (other.headers, url, signed),
        (owner.headers, url.replace("acme", "globex"), signed),
        (owner.headers, url.replace("test-desk", "helper"), signed),
        (owner.headers, url, signed[:-9] + "é"),
        (owner.headers, url, {"plan": "platinum"}),
    ]:
        assert "Reload the page" in ask(headers, where, signedContext=given)
    assert "another tenant" in ask(owner.headers, url, tenant="globex")

    conversation = open_conversation(owner.user, "test-desk", "default", "acme")
    ticketed = f"/agents/test-desk/default?token={tickets.issue(conversation, context={'a': 1})}"
    assert ask({}, ticketed, context={"a": 2}) == ["acme", {"a": 1}, {"a": 2}]
    assert ask({}, f"{ticketed}&tenant=globex") == ask({}, f"{ticketed}&tenant=") == 4401
    with pytest.raises(TooLarge):
        tickets.issue(conversation, context={"a": "x" * 2000})
    wanted = {"agent": "test-desk", "tenant": "acme", "context": {"a": 3}}
    ticket = Api(owner.user).post("tickets/", wanted).json()["ticket"]
    assert ask({}, f"/agents/test-desk/default?token={ticket}") == ["acme", {}, {"a": 3}]

    tomorrow = clock.now() + timedelta(hours=25)
    monkeypatch.setattr(clock, "now", lambda: tomorrow)
    assert "Reload the page" in ask(owner.headers, url, signedContext=signed)


@pytest.mark.full
@pytest.mark.django_db(transaction=True)
def test_each_transport_shows_a_guards_refusal(desk, caller):
    owner = caller("owner")
    client = Api(owner.user)
    for path, field in (("runs/", "input"), ("conversations/", "title")):
        refused = client.post(path, {"agent": "test-desk", field: "hunter2"})
        assert (refused.status_code, refused.json()["error"]["message"]) == (422, "No passwords.")
    task = {"name": "test-desk", "arguments": {"task": "hunter2"}}
    headers, body = stateless(owner.headers, "tools/call", task)
    assert "No passwords." in asyncio.run(fetch(headers, "/mcp", body)).body
    assert not Conversation.objects.filter(owner=owner.user).exists()

    async def scenario():
        said = [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "hunter2"}]}]
        async with socket(owner.headers, "/agents/test-desk/default") as chat:
            init = {"body": json.dumps({"messages": said})}
            await chat.send({"type": "cf_agent_use_chat_request", "id": "1", "init": init})
            for note in ("hunter2", "4111"):
                await chat.send({"type": "cf_agent_state", "state": {"note": note}})
            await chat.sync()
            return chat.frames

    frames = asyncio.run(scenario())
    assert [frame["body"] for frame in frames if frame.get("refused")] == ["No passwords."]
    assert {"type": "cf_agent_state_error", "error": "No passwords."} in frames
    assert frames[-2] == {"type": "cf_agent_state", "state": {"note": "[card]"}}
    assert not Run.objects.exists()


def test_the_page_opens_in_a_tenant_if_the_user_has_no_agent_elsewhere(members, caller):
    browser = caller("owner").browser()
    assert "?tenant=globex" in browser.get("/chat/").text
    AgentRecord.objects.update(enabled=False)

    class Pro(Agent):
        slug = "test-pro"

        def has_access(self, user, tenant):
            return tenant == "globex"

    open_conversation(None, "test-pro", "first")
    assert browser.get("/chat/")["Location"] == "/chat/?tenant=globex"
