"""The limits that no test of their own feature reaches."""

import asyncio
import json
import socket
import threading
from datetime import timedelta

import mcp_types as types
import pytest
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from mcp import MCPError
from mcp.server import MCPServer

from agents_app import ToolError, normalize_server_id, rpc, tool
from agents_app.admin import display
from agents_app.admin.agents import MAX_TESTED
from agents_app.agents.compaction import CompactContext, Compactor, Exchange
from agents_app.chat import queries
from agents_app.chat.rpc import MAX_OPEN_CALLS
from agents_app.engine import runner
from agents_app.errors import InvalidInput, TooLarge
from agents_app.llm.tokens import estimate
from agents_app.mcp.client import (
    connections,
    discovery,
    elicitation,
    errors,
    input_requests,
    schemas,
)
from agents_app.mcp.http_server import dispatch
from agents_app.models import (
    AgentRecord,
    Approval,
    Compaction,
    McpServer,
    McpSession,
    McpStream,
    Run,
)
from agents_app.services import (
    attachments,
    conversations,
    mcp_authorising,
    mcp_servers,
    runs,
    schedules,
    turns,
    validation,
)
from agents_app.testing import Call, Fail, ScriptedModel
from benchmarks.stack import wait_until
from tests.admin.support import url
from tests.api.conftest import Api, answered
from tests.mcp import peers
from tests.mcp.client.calls.shop_server import build
from tests.mcp.client.calls.support import listed, shopper, use
from tests.mcp.http_server.support import HELLO
from tests.turns.context.support import FILLER, Talk
from tests.turns.support import ask, attempt, declare, tool_results
from tests.workflows.support import launch


@pytest.fixture
def helper(db):
    return AgentRecord.objects.create(slug="helper")


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


def test_a_client_declares_only_so_many_tools():
    tools = [{"name": f"t{number}"} for number in range(129)]
    assert len(validation.client_tools(tools[:128])) == 128
    with pytest.raises(TooLarge, match="128 tools"):
        validation.client_tools(tools)


@pytest.mark.full
def test_a_socket_waits_only_so_long_for_only_so_many_methods(dial, settings, release):
    def hang(self):
        release.wait(60)

    settings.AGENTS_RPC_TIMEOUT = 0.2  # a call whose thread has not started by then is dropped
    socket, failures = dial(declare(hang=rpc(hang))), []
    for number in range(MAX_OPEN_CALLS + 1):
        replies = socket.exchange({"type": "rpc", "id": str(number), "method": "hang"})
        failures.append((replies[0] if replies else socket.receive())["error"])
    release.set()
    runner.finish(20)
    assert failures == ["The method gave no answer."] * 8 + [
        "A socket may have 8 calls open at once."
    ]


@pytest.mark.parametrize("field", ["conversation", "idempotency_key"])
def test_a_name_of_the_clients_choosing_is_bounded(owner, helper, field):
    assert turns.submit(owner, "helper", "Hi", **{field: "x" * 128}).created
    with pytest.raises(InvalidInput, match="128"):
        turns.submit(owner, "helper", "Hi", **{field: "x" * 129})


def test_only_the_latest_sub_agents_are_replayed(owner, helper):
    run = turns.submit(owner, "helper", "Go").run
    ended = {"conversation": run.conversation, "status": "completed", "ended_at": run.created_at}
    children = Run.objects.bulk_create(Run(parent=run, position=n, **ended) for n in range(2, 53))
    replayed = queries.update(run.conversation_id, None, {}).children
    assert [child for child, _log in replayed] == children[1:]


def test_a_snapshot_has_the_latest_messages(owner, helper, settings):
    settings.AGENTS_SNAPSHOT_MESSAGES = 3
    answered(owner, "One", "Two"), answered(owner, "Three", "Four")
    messages = Api(owner).get("/agents/helper/default/get-messages").json()
    assert [message["parts"][-1]["text"] for message in messages] == ["Two", "Three", "Four"]


def test_a_page_has_only_so_many_rows(owner):
    AgentRecord.objects.bulk_create(AgentRecord(slug=f"a{number}") for number in range(201))
    page = Api(owner).get("agents/?limit=1000").json()
    assert len(page["results"]) == 200 and page["next"]


def test_a_provider_is_waited_for_only_so_long(owner):
    before = timezone.now()
    with ScriptedModel(Fail(429, retry_after=86_400)):
        run = attempt(turns.submit(owner, declare(no_progress_timeout=0), "Hi").run)
    assert run.status == "recovering"
    assert before <= run.due_at - timedelta(hours=1) <= timezone.now()


def test_a_summary_takes_only_so_many_requests_and_tokens():
    def summarise(budget, count):
        def ask(instructions, text, max_chars):
            sent.append((text, max_chars))
            return "So far."

        messages = ({"role": "user", "content": f"<{n}> " + "word " * 40} for n in range(count))
        exchanges, sent = [Exchange((n, 0), [each]) for n, each in enumerate(messages)], []
        Compactor().summarise(exchanges, CompactContext(estimate, budget, budget, "", None, ask))
        return sent

    sent = summarise(500, 200)
    assert len(sent) == 8 and "<199>" in sent[-1][0] and "<0>" not in str(sent)
    assert [max_chars for _text, max_chars in summarise(1_000_000, 1)] == [4 * 4000]


def test_a_tools_long_error_is_shortened(owner):
    @tool
    def complain() -> None:
        raise ToolError("No. " * 5000)

    with ScriptedModel(Call("complain"), "Sorry.") as model:
        ask(owner, declare(complain))
    (error,) = tool_results(model.requests[1])
    assert "left out" in error and len(error) < 4100


@pytest.mark.full
def test_a_compaction_that_hangs_is_left_behind(transactional_db, owner, settings, release, caplog):
    settings.AGENTS_COMPACTION_TIMEOUT = 0.01
    agent = declare(compact_after=150, compact=lambda *_: release.wait(60) and None)
    with ScriptedModel(respond=Talk()):
        ask(owner, agent, f"Question 0 {FILLER}")
        run = attempt(turns.submit(owner, agent, f"Question 1 {FILLER}").run)
    assert run.output == "Answer 1"
    assert "Compaction failed" in caplog.text and not Compaction.objects.exists()


def test_a_long_file_name_keeps_its_end(owner, helper):
    conversation = conversations.open_conversation(owner, "helper", "default")
    assert attachments.store(conversation, "a" * 300 + ".txt", b"Hi").filename == "a" * 146 + ".txt"


def test_a_schedule_past_a_limit_is_refused(owner, helper):
    now = timezone.now()
    for field, good, bad in [
        ("at", now + timedelta(days=3659), now + timedelta(days=3661)),
        ("at", now - timedelta(minutes=1), now - timedelta(minutes=6)),
        ("cron", "0," * 95 + "1 * * * *", "0," * 96 + "1 * * * *"),
    ]:
        schedules.schedule(owner, "helper", "Hi", **{field: good})
        with pytest.raises(InvalidInput) as refused:
            schedules.schedule(owner, "helper", "Hi", **{field: bad})
        assert refused.value.field == field


def test_a_workflow_cannot_sleep_for_ever(db):
    run = launch(lambda step: step.sleep("rest", timedelta(days=36_501)))
    assert run.status == "failed" and "“duration”" in run.error


@pytest.mark.parametrize(
    ("given", "limit"),
    [
        ({"headers": {f"h{number}": "1" for number in range(21)}}, "20"),
        ({"headers": {"h": "x" * 8193}}, "8192"),
        ({"agents": [{"agent": "helper", "tools": ["a"] * 1001}]}, "1000"),
    ],
)
def test_a_server_past_a_limit_is_refused(helper, given, limit):
    with pytest.raises(InvalidInput, match=limit):
        mcp_servers.add_server(name="Sums", url="https://mcp.invalid/", **given)


@pytest.mark.parametrize(("limit", "value"), [("MAX_ITEMS", 2), ("MAX_LIST_CHARS", 120)])
@pytest.mark.full
def test_a_long_list_of_tools_is_cut(db, settings, monkeypatch, limit, value):
    async def on_list_tools(ctx, params):
        tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in "abc"]
        return types.ListToolsResult(tools=tools)

    monkeypatch.setattr(discovery, limit, value)
    found = listed(settings, on_list_tools).catalogue
    assert [each["name"] for each in found["tools"]] == ["a", "b"]
    assert found["warnings"] == ["The list of tools is too long. The first 2 are kept."]


@pytest.mark.full
def test_a_servers_long_texts_are_cut(owner):
    server = MCPServer("S", instructions="§" * 20_001)
    server.tool(name="talk", description="¶" * 8001)(lambda: "")
    with ScriptedModel("Hello.") as model:
        ask(owner, shopper(server=server))
    assert json.dumps(model.requests[0]["tools"], ensure_ascii=False).count("¶") == 8000
    assert len(McpServer.objects.get().instructions) == 20_000


@pytest.mark.parametrize(
    ("default", "reason"),
    [("x" * 64_000, "longer than 64,000"), (json.loads("[" * 32 + "]" * 32), "deeper than 32")],
    ids=["size", "depth"],
)
def test_a_schema_past_a_limit_is_unusable(default, reason):
    with pytest.raises(schemas.Unusable, match=reason):
        schemas.vet({"type": "object", "default": default})


def test_a_server_may_ask_only_so_much():
    question = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
    assert len(elicitation.shown("S", {str(n): question for n in range(20)})["requests"]) == 20
    with pytest.raises(ToolError, match="too large"):
        elicitation.shown("S", {str(n): question for n in range(21)})
    with pytest.raises(ToolError, match="too large"):
        elicitation.shown("S", {"input": question | {"message": "x" * 64_000}})
    with pytest.raises(InvalidInput, match="at most 64000"):
        elicitation.responses({"requests": {}}, {"input": {"a": "x" * 64_000}}, approved=True)


def test_a_servers_id_and_error_are_cut():
    assert normalize_server_id("a" * 65) == "a" * 64
    assert errors.describe(OSError("x" * 1001), McpServer()) == "x" * 1000


@pytest.mark.full
def test_a_call_may_ask_only_so_often(owner, monkeypatch):
    monkeypatch.setattr(elicitation, "MAX_ROUNDS", 0)
    with ScriptedModel(Call("tool_shop_order"), "Sorry.") as model:
        ask(owner, shopper(server=build()))
    assert "asked for input more than 0 times" in tool_results(model.requests[1])[0]


@pytest.mark.full
def test_only_so_many_calls_are_held_open_for_only_so_long(
    transactional_db, owner, outsider, monkeypatch, caplog
):
    monkeypatch.setattr(connections, "MAX_SESSIONS", 1)
    monkeypatch.setattr(input_requests, "POLL_SECONDS", 0.02)
    with peers.serve(build(effects := []), "2025") as peer:
        agent, before = shopper(url=peer.url), timezone.now()
        with ScriptedModel(Call("tool_shop_order")):
            held = ask(owner, agent)
        assert before <= Approval.objects.get().expires_at - timedelta(minutes=4) <= timezone.now()
        assert use(outsider, agent, "tool_shop_add", a=1, b=2).startswith("Not run")
        assert "already has 1 calls open" in caplog.text and effects == []
        runs.cancel(held)
        wait_until(lambda: not any(each.borrowers for each in connections._open()))
        connections.close_all()


@pytest.mark.full
def test_an_mcp_request_past_a_limit_is_refused(transactional_db, owner):
    def post(body, **headers):
        return api.post("/mcp", body, headers={"Accept": accept, **headers})

    api, accept = Api(owner), "application/json, text/event-stream"
    hello = HELLO | {"protocolVersion": "2025-03-26", "capabilities": {}}
    initialize = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    assert post(initialize | {"params": hello | {"x": "x" * 64_000}}).status_code == 413
    session = {"Mcp-Session-Id": post(initialize)["Mcp-Session-Id"]}
    refused = post([{"jsonrpc": "2.0", "method": "notifications/initialized"}] * 51, **session)
    assert refused.status_code == 400 and "1 to 50 messages" in refused.text
    open_streams = McpSession.objects.get().streams
    open_streams.bulk_create(McpStream(session=open_streams.instance) for _ in range(200))
    call = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "helper"}}
    refused = post(call, **session)
    assert refused.status_code == 429 and "200 open streams" in refused.text


@pytest.mark.full
def test_a_client_has_only_so_long_to_answer(transactional_db, owner, monkeypatch):
    monkeypatch.setattr(dispatch, "ANSWER_TIMEOUT", 0.01)
    outlet = dispatch.Outbound(McpSession.objects.create(owner=owner))
    with pytest.raises(MCPError, match="did not answer in time"):
        asyncio.run(outlet.send_raw_request("roots/list", None))


@pytest.mark.full
def test_a_login_waits_only_so_long_for_a_server(transactional_db, staff, monkeypatch):
    monkeypatch.setattr(mcp_authorising, "STEP_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        server = McpServer.objects.create(server_id="mute", url=f"{address}/mcp", trusted=True)
        with pytest.raises(InvalidInput, match="took too long"):
            mcp_authorising.start(staff, server.pk, address + "/{issuer_hash}/callback")


def test_the_admin_shortens_a_long_value():
    assert display.readable("§" * 20_001).count("§") == 20_000


def test_only_so_many_connections_are_tested_at_once(admin_client):
    agents = [AgentRecord.objects.create(slug=f"a{n}").pk for n in range(MAX_TESTED + 1)]
    form = {"action": "test_connections", "_selected_action": agents}
    assert "at most 20 agents" in admin_client.post(url("agentrecord"), form, follow=True).text


def test_a_name_is_as_long_as_providers_accept():
    assert tool(name="t" * 64)(lambda: None).name == "t" * 64
    with pytest.raises(ImproperlyConfigured, match="1 to 64"):
        tool(name="t" * 65)(lambda: None)
    with pytest.raises(ImproperlyConfigured, match="1 to 64"):
        declare(slug="a" * 65)
