"""Every frame that a client can send, from every kind of caller."""

import asyncio
import inspect
import json
import re

import pytest
from django.utils import timezone

from agents_app.chat.handler import Handler
from agents_app.db.connections import in_thread
from agents_app.models import ApiToken, Approval, Conversation, Feedback, Message, Run, ToolCall
from agents_app.services import turns
from agents_app.testing import Call, ScriptedModel, run_until_idle
from tests.auth.conftest import LOSSES, OTHERS, STRANGERS, socket

from .support import Visit

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.full]

URL = "/agents/cashier/default"
READS = {"cf_agent_stream_resume_request", "cf_agent_stream_resume_ack", "agents_ping"}


@pytest.fixture
def frames(owner, tenant, members):
    """Each is aimed at the owner's turn, which waits for an approval."""
    run = turns.submit(owner, "cashier", "Private question", tenant=tenant).run
    with ScriptedModel(Call("refund", key="Private")):
        run_until_idle()
    call = Approval.objects.get(status="pending").call_id
    said = [{"id": "new", "role": "user", "parts": [{"type": "text", "text": "Hello"}]}]
    return {
        "agents_ping": {},
        "cf_agent_stream_resume_request": {},
        "cf_agent_stream_resume_ack": {"id": run.request_id},
        "cf_agent_state": {"state": {"total": 7}},
        "rpc": {"id": "1", "method": "add", "args": [1]},
        "cf_agent_tool_result": {"toolCallId": ToolCall.objects.get(pk=call).id, "output": 1},
        "cf_agent_tool_approval": {
            "toolCallId": ToolCall.objects.get(pk=call).id,
            "approved": True,
        },
        "cf_agent_chat_request_cancel": {"id": run.request_id},
        "agents_feedback": {"messageId": str(run.id), "score": -1},
        "agents_seen": {},
        "agents_show_version": {"messageId": run.input["messages"][0], "version": 0},
        "cf_agent_chat_messages": {"messages": said},
        "cf_agent_use_chat_request": {"id": "2", "init": {"body": json.dumps({"messages": said})}},
        "cf_agent_chat_clear": {},
    }


def stored(owner):
    return [
        list(rows.order_by("pk").values())
        for rows in (
            Conversation.objects.filter(owner=owner),
            Message.objects.filter(conversation__owner=owner),
            Run.objects.filter(owner=owner),
            ToolCall.objects.all(),
            Approval.objects.all(),
            Feedback.objects.all(),
        )
    ]


async def say(chat, kind, fields):
    await chat.send({"type": kind, **fields})
    if kind in ("rpc", "agents_ping"):
        await chat.until("rpc" if kind == "rpc" else "agents_pong")
    await chat.sync()


def test_only_the_owners_frames_reach_the_owners_conversation(frames, caller, owner):
    assert set(frames) == set(re.findall(r'case "(\w+)"', inspect.getsource(Handler.handle)))
    before = stored(owner)

    async def send_all(headers, url=URL):
        async with socket(headers, url) as chat:
            for kind, fields in frames.items():
                await say(chat, kind, fields)
            return chat

    for who in [*STRANGERS, *OTHERS]:
        chat = asyncio.run(send_all(caller(who).headers))
        assert chat.close_code == (4401 if who in STRANGERS else None), who
        assert "Private" not in json.dumps(chat.frames), who
        assert stored(owner) == before, who

    visit = Visit("cashier")
    chat = asyncio.run(send_all(visit.headers, visit.socket_url))
    assert chat.close_code is None and "Private" not in json.dumps(chat.frames)
    assert {"type": "rpc", "id": "1", "success": True, "result": 8, "done": True} in chat.frames
    assert stored(owner) == before

    chat = asyncio.run(send_all(caller("owner").headers))
    assert chat.close_code is None and "Private" in json.dumps(chat.frames)
    assert {"type": "rpc", "id": "1", "success": True, "result": 8, "done": True} in chat.frames
    assert not Message.objects.filter(conversation__owner=owner, parts__contains="Private").exists()


def test_no_frame_acts_for_a_revoked_token_even_if_the_news_is_lost(
    frames, caller, owner, settings
):
    async def send(headers, kind):
        async with socket(headers, URL) as chat:
            await in_thread(ApiToken.objects.update, revoked_at=timezone.now())
            chat.frames.clear()
            await say(chat, kind, frames[kind])
            return chat

    before = stored(owner)
    for kind in frames:
        # A write is checked every time, and a read when the interval has passed.
        settings.AGENTS_ACCESS_CHECK_INTERVAL = 0 if kind in READS else 600
        chat = asyncio.run(send(caller("owner").headers, kind))
        assert "valid token" in json.dumps(chat.frames[0]), kind
        assert chat.close_code == 4401, kind
        assert stored(owner) == before, kind


@pytest.mark.parametrize("tenant", ["acme"])
def test_no_frame_crosses_tenants_or_acts_for_a_former_member(
    frames, caller, owner, members, settings
):
    headers, rows = caller("owner").headers, Run.objects.filter(tenant="acme")
    before = list(rows.values())

    async def send_all(tenant):
        async with socket(headers, f"{URL}?tenant={tenant}") as chat:
            for kind, fields in frames.items():
                await say(chat, kind, fields)
            return chat

    for tenant in ("", "globex", "initech"):
        chat = asyncio.run(send_all(tenant))
        assert chat.close_code == (4404 if tenant == "initech" else None), tenant
        assert "Private" not in json.dumps(chat.frames) and list(rows.values()) == before, tenant

    async def send_after_leaving(kind):
        members["owner"] = ["acme"]
        async with socket(headers, f"{URL}?tenant=acme") as chat:
            assert "Private" in json.dumps(chat.frames)
            members["owner"] = []
            chat.frames.clear()
            await say(chat, kind, frames[kind])
            return chat

    before = stored(owner)
    for kind in frames:
        settings.AGENTS_ACCESS_CHECK_INTERVAL = 0 if kind in READS else 600
        chat = asyncio.run(send_after_leaving(kind))
        assert "no organisation named" in json.dumps(chat.frames[0]), kind
        assert chat.close_code == 4404 and stored(owner) == before, kind


@pytest.mark.parametrize("how", LOSSES)
def test_no_socket_opens_for_one_who_is_shut_out(caller, shut_out, how):
    async def connect(headers):
        async with socket(headers, "/agents/helper/default?tenant=acme") as chat:
            return chat.close_code

    shut_out(how)
    assert asyncio.run(connect(caller("owner").headers)) == 4404
