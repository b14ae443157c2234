"""Arbitrary JSON anywhere in any frame is acted on or refused, and the socket stays open."""

import json
import logging

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from agents_app import rpc
from agents_app.models import Approval
from agents_app.testing import Call, ScriptedModel
from tests.api.support import gated
from tests.turns.support import ask, declare

from .support import examples, spoilt

pytestmark = pytest.mark.full

FILE = {"type": "file", "mediaType": "text/plain", "filename": "a", "url": "data:text/plain,Hi"}
QUESTION = {"id": "q", "role": "user", "parts": [{"type": "text", "text": "Hi"}, FILE]}
CLIENT_TOOL = {"name": "locate", "description": "Finds.", "parameters": {"type": "object"}}


def good_frames(approval):
    call = {"toolCallId": approval.call_id, "autoContinue": False}
    part = {"type": "tool-send", "toolCallId": approval.call_id, "state": "output-available"}
    answer = {"id": "a", "role": "assistant", "parts": [part | {"output": 1}]}
    decision = {"approvalId": str(approval.id), "approved": True, "reason": "", "answers": None}
    body = {"messages": [answer, QUESTION], "clientTools": [CLIENT_TOOL], "steering": "queue"}
    return [
        {"type": "cf_agent_stream_resume_request", "probeId": "p"},
        {"type": "cf_agent_stream_resume_ack", "id": "r"},
        {"type": "cf_agent_tool_result", **call, "state": "output-error", "errorText": "No"},
        {"type": "cf_agent_tool_result", **call, "output": 1},
        {"type": "cf_agent_tool_approval", **call, **decision},
        {"type": "cf_agent_state", "state": {"total": 1}},
        {"type": "rpc", "id": "c", "method": "echo", "args": ["Hi"]},
        {"type": "cf_agent_chat_messages", "messages": [QUESTION, answer]},
        {"type": "cf_agent_use_chat_request", "id": "r", "init": {"body": body}},
        {"type": "cf_agent_use_chat_request", "id": "f", "init": {"body": {"messages": [answer]}}},
        {"type": "cf_agent_chat_request_cancel", "id": "r"},
        {"type": "cf_agent_chat_clear"},
    ]


def on_the_wire(frame, number):
    """A request's body travels as text. A repeated id would only replay the first request."""
    if isinstance(frame, dict) and isinstance(init := frame.get("init"), dict) and "body" in init:
        frame = frame | {"init": {"body": json.dumps(init["body"]).replace('"q"', f'"q{number}"')}}
        return frame | {"id": f"r{number}"} if frame["id"] == "r" else frame
    return frame


@pytest.mark.parametrize("view", ["", "page"])
def test_any_frame_is_acted_on_or_refused(dial, owner, caplog, view):
    def echo(self, text: str):
        return text

    agent = declare(gated, echo=rpc(echo), client_writes_state=True)
    with ScriptedModel(Call("send", note="Hi")):
        ask(owner, agent)
    socket, good, sent = dial(agent, view), good_frames(Approval.objects.get()), []

    def send(frame):
        sent.append(frame)
        for reply in socket.exchange(on_the_wire(frame, len(sent))):
            assert reply["type"] != "agents_error" or (reply["code"] and reply["error"])

    # Frames change the conversation, so a failure could not be replayed to shrink it.
    once = settings(examples(30), phases=[Phase.generate])
    once(given(st.one_of(map(spoilt, good)))(send))()
    errors = [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]
    # The tasks of an earlier test's loop may be collected at any time.
    assert [error for error in errors if not error.startswith("Task was destroyed")] == []
