"""The server's side of the page, without a browser."""

import asyncio
import json
import re
from uuid import uuid4

from django.test import override_settings
from django.urls import set_script_prefix

from agents_app.chat.frames import RESPONSE
from agents_app.chat.page_writer import PageWriter
from agents_app.engine import transitions
from agents_app.models import AgentRecord
from agents_app.services import turns


def test_the_page_needs_a_signed_in_user(client):
    assert client.get("/chat/").url == "/accounts/login/?next=/chat/"


def test_an_unknown_agent_is_not_found(client, owner):
    client.force_login(owner)
    assert client.get("/chat/nobody/default/").status_code == 404


def test_a_link_shows_nothing_of_another_users_conversation(client, owner, outsider):
    turns.submit(owner, "assistant", "My secret", conversation="plans")
    for user, shown in ((owner, True), (outsider, False)):
        client.force_login(user)
        assert ("My secret" in client.get("/chat/assistant/plans/").text) is shown


def test_only_the_demo_model_is_labelled(client, staff):
    AgentRecord.objects.create(slug="real", model="m", base_url="http://127.0.0.1:9/v1")
    client.force_login(staff)
    for demo in (True, False):
        with override_settings(AGENTS_DEMO=demo):
            html = client.get("/chat/").text
        assert ("Demo model." in html and "OPENAI_BASE_URL" in html) is demo
        assert 'href="/admin/"' in html
        own = re.search(r'"ownModels": \[(.*?)\]', html)[1]
        assert ('"real"' in own) is demo
        assert '"assistant"' not in own


def test_every_address_follows_the_script_prefix(client, owner):
    client.force_login(owner)
    set_script_prefix("/ai/")
    try:
        config = client.get("/chat/").context["config"]
    finally:
        set_script_prefix("/")
    addresses = [config[key] for key in ("pageUrl", "apiUrl", "socketUrl")]
    assert addresses == ["/ai/chat/", "/ai/api/v1/", "/ai/agents/"]


def test_the_file_dialog_follows_the_kinds_that_are_allowed(client, owner):
    client.force_login(owner)
    assert 'accept=""' in client.get("/chat/").text
    with override_settings(AGENTS_FILE_KINDS=["image", "pdf"]):
        assert 'accept="image/*,application/pdf"' in client.get("/chat/").text
    with override_settings(AGENTS_FILE_KINDS=[]):
        assert "Attach files" not in client.get("/chat/").text


@override_settings(AGENTS_SNAPSHOT_BYTES=100)
def test_a_snapshot_cut_by_bytes_says_so_and_keeps_the_live_question(owner):
    runs = [turns.submit(owner, "assistant", letter * 200).run for letter in "abcd"]
    transitions.cancel(runs[0].id)
    runs[0].conversation.messages.update(superseded=False)  # as if it had been answered
    frame = json.loads(PageWriter(runs[0].conversation_id, None)._snapshot(set(), connect=False))
    assert [message["parts"][0]["text"][0] for message in frame["messages"]] == list("bcd")
    assert frame["turns"][0]["after"] == frame["messages"][0]["id"]
    assert frame["older"]


def test_each_replay_is_rendered_once_before_it_completes():
    chunks = [{"type": "start"}, {"type": "text-start", "id": "1"}]
    chunks += [{"type": "text-delta", "id": "1", "delta": "word "}] * 500
    response = {"type": RESPONSE, "id": "request", "done": False, "replay": True}
    sent = []

    async def send(text):
        sent.append(json.loads(text))
        await asyncio.sleep(0)

    async def replay_twice():
        writer = PageWriter(uuid4(), send)
        for _pass in range(2):
            for seq, chunk in enumerate(chunks):
                await writer.send_frame({**response, "seq": seq, "body": json.dumps(chunk)})
            await writer.send_frame({**response, "body": "", "replayComplete": True})

    asyncio.run(replay_twice())
    rendered = [frame["append"] + frame["tail"] for frame in sent if frame["type"] == "agents_html"]
    assert rendered == [f"<p>{' '.join(['word'] * 500)}</p>\n"] * 2
    assert sent[-1]["replayComplete"]
