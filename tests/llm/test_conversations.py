"""The same conversations against every stand-in."""

import io
import json
import re

import pytest
from PIL import Image

from agents_app import ToolFile, ToolResult, tool
from agents_app.models import AgentRecord, Approval, Compaction
from agents_app.services import approvals, attachments, conversations, runs, turns
from agents_app.services.validation import UserMessage
from agents_app.testing import Call, Fail, Reply, run_until_idle
from tests.turns.support import ask, crash, declare

from .stand_ins import STAND_INS

pytestmark = pytest.mark.full


@tool
def look(at: str) -> str:
    return f"A fine {at}."


@tool(needs_approval=True)
def pay() -> str:
    return "Paid."


@pytest.fixture(params=STAND_INS, ids=lambda kind: kind.__name__)
def server(request):
    yield (server := request.param())
    assert server.avoidable_refusals == []


def script(*replies):
    left = list(replies)
    return lambda body: "A summary." if "You summarise" in json.dumps(body) else left.pop(0)


def agent_on(server, **attributes):
    return declare(look, pay, instructions="Be brief.", **server.attributes(), **attributes)


def last_request(server):
    return json.dumps(server.accepted[-1])


def png():
    Image.new("RGB", (2, 2)).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def test_tools(owner, server):
    both = Reply("Looking.", calls=[Call("look", at="cat"), Call("look", at="dog")])
    agent = agent_on(server)
    with server.serving(script(both, Call("no such.tool"), "Fine.", "Bye.")):
        assert ask(owner, agent).output == "Looking.\n\nFine."
        assert ask(owner, agent).output == "Bye."
    assert "A fine cat." in last_request(server) and "A fine dog." in last_request(server)
    assert [text for text in server.refusals if "stream_options" not in text] == []


def test_an_image(owner, server):
    conversation = conversations.open_conversation(owner, agent := agent_on(server), "default")
    file = attachments.store(conversation, "a.png", png())
    message = UserMessage.from_text("Look", attachments.parts_for(conversation, [str(file.id)]))
    with server.serving(script(Fail(401), Call("look", at="picture"), "Black.")):
        turns.submit_transcript(conversation, "first", [message])
        run_until_idle()
        assert ask(owner, agent, "Well?").output == "Black."
    assert "iVBORw0KGgo" in last_request(server)


def test_an_image_from_a_tool(owner, server):
    @tool
    def draw() -> ToolResult:
        return ToolResult("A chart.", files=[ToolFile("chart.png", "image/png", png())])

    agent = declare(draw, look, **server.attributes())
    replies = [Call("draw"), Call("look", at="cat")], Call("look", at="dog"), "Black.", "Bye."
    with server.serving(script(*replies)):
        assert [ask(owner, agent).output for _ in range(2)] == ["Black.", "Bye."]
    for body in server.accepted[1:]:
        sent = json.dumps(body)
        assert sent.count("iVBORw0KGgo") == 1 and "A chart." in sent and "A fine cat." in sent
        assert re.search(r'"(url|image_url|data)": "(data:image/png;base64,)?iVBORw0KGgo', sent)


def test_a_stop_during_a_tool_and_then_a_failed_turn(owner, server):
    agent = agent_on(server)
    with server.serving(script(Call("pay"), Fail(401), "Not paid.")):
        runs.cancel(ask(owner, agent))
        assert ask(owner, agent, "Did you pay?").status == "failed"
        assert ask(owner, agent, "Well?").output == "Not paid."
    assert all(text in last_request(server) for text in ("was stopped", "Did you pay?", "Well?"))


def test_a_crash_and_a_broken_answer(owner, server):
    text = "The cat is a fine one."
    with server.serving(script(Call("look", at="cat"), Reply(text, cut_after=3), text, "Bye.")):
        crash(run := turns.submit(owner, agent := agent_on(server), "Hello").run)
        run_until_idle()
        run.refresh_from_db()
        assert run.output == text
        assert ask(owner, agent).output == "Bye."
    # Each way to ask for a prefill is tried in turn.
    server.refusals = [text for text in server.refusals if "prefix" not in text]


def test_a_summary(owner, server):
    agent = agent_on(server, compact_after=900)
    replies = [reply for n in range(5) for reply in (Call("look", at=f"{n} " * 200), "Fine.")]
    with server.serving(script(*replies)):
        assert [ask(owner, agent, "word " * 80).output for _ in range(5)] == ["Fine."] * 5
    assert Compaction.objects.exists() and "A summary." in last_request(server)


def test_a_change_of_provider_between_turns_and_within_one(owner, server):
    agent = declare(look, pay)
    for kind in STAND_INS:
        run = turns.submit(owner, agent, "Hello").run
        AgentRecord.objects.filter(pk=run.agent_id).update(**kind.attributes())
        with kind().serving(script(Call("look", at=kind.__name__), "Fine.")):
            run_until_idle()
    with STAND_INS[0]().serving(script(Call("pay"))):
        AgentRecord.objects.filter(pk=run.agent_id).update(**STAND_INS[0].attributes())
        run = ask(owner, agent)
    AgentRecord.objects.filter(pk=run.agent_id).update(**server.attributes())
    run.conversation.runs.update(version=None)  # or the turn would keep its first provider
    with server.serving(script("Done.")):
        approvals.decide(owner, Approval.objects.get(), approved=True)
        run_until_idle()
    run.refresh_from_db()
    assert run.output == "Done."
    assert all(f"A fine {kind.__name__}." in last_request(server) for kind in STAND_INS)
