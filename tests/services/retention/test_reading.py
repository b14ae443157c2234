"""Exporting and paging."""

import json

import pytest
from asgiref.sync import async_to_sync
from django.test import AsyncClient

from agents_app.models import Conversation, Message
from tests.api.conftest import refusal

from .support import attach, compact, filled

TOOL = {
    "type": "tool-look",
    "toolCallId": "c",
    "state": "output-available",
    "input": {},
    "output": [{"type": "text", "text": "hidden ```"}],
}


def test_an_export_has_every_visible_message(api, owner, settings):
    settings.AGENTS_SNAPSHOT_BYTES = 60
    _row, file = attach(None, "a]b.pdf")
    chat = filled(owner, [file], [TOOL], "Café?", "Yes.", "Withdrawn")
    Conversation.objects.update(state={"cart": 2}, title='Trip/"é"')
    chat.messages.update(replays={"0": "opaque"})
    chat.messages.filter(position=4).update(superseded=True)
    path = f"conversations/{chat.id}/export/"

    response = api.get(path)
    assert response["Content-Disposition"].startswith("attachment;")
    body = response.getvalue().decode()
    document = json.loads(body)
    assert [message["id"] for message in document["messages"]] == ["m0", "m1", "m2", "m3"]
    assert document["state"] == {"cart": 2}
    url = f"http://testserver{file['url']}"
    assert document["attachments"] == [{"filename": "a]b.pdf", "url": url}]

    markdown = api.get(path, {"as": "markdown"}).getvalue().decode()
    for piece in (f"[a\\]b.pdf](<{url}>)", "Café?", "Yes.", "**Look**: Done", '"cart": 2'):
        assert piece in markdown
    assert "opaque" not in body + markdown and "Withdrawn" not in body + markdown
    assert refusal(api.get(path, {"as": "pdf"})) == (400, "invalid", "as")
    Message.objects.all().delete()
    assert json.loads(api.get(path).getvalue())["messages"] == []


@pytest.mark.django_db(transaction=True)
def test_under_asgi_an_export_is_read_as_it_is_sent(api, owner, settings):
    settings.AGENTS_SNAPSHOT_BYTES = 1
    chat = filled(owner, "One", "Two")

    async def download():
        headers = {"Authorization": f"Bearer {api.token}"}
        path = f"/api/v1/conversations/{chat.id}/export/"
        response = await AsyncClient().get(path, headers=headers)
        pieces = []
        async for piece in response:
            pieces.append(piece)
            if len(pieces) == 2:
                await Message.objects.filter(position=1).aupdate(uid="late")
        return json.loads(b"".join(pieces))

    assert [m["id"] for m in async_to_sync(download)()["messages"]] == ["m0", "late"]


def test_compactions_in_force_are_listed(api, owner):
    chat = filled(owner, "Hi")
    first, second = compact(chat, "One"), compact(chat, "Two")
    compact(chat, superseded=True)
    path = f"conversations/{chat.id}/compactions/"
    assert [page[0]["id"] for page in api.pages(f"{path}?limit=1")] == [second.id, first.id]
    assert [row["summary"] for row in api.get(path, {"id": first.id}).json()["results"]] == ["One"]
    assert refusal(api.get(path, {"id": "9" * 30})) == (400, "invalid", "id")


def test_loading_is_limited_by_bytes_and_paging_misses_nothing(api, owner, settings):
    settings.AGENTS_SNAPSHOT_BYTES = 1500
    chat = filled(owner, "a", "b" * 9000, "c", "d" * 1000, "é" * 500)
    history = api.get("/agents/helper/default/get-messages").json()
    assert [message["id"] for message in history] == ["m3", "m4"]
    pages = api.pages(f"conversations/{chat.id}/messages/")
    assert [[m["id"] for m in page] for page in pages] == [["m4", "m3"], ["m2", "m1"], ["m0"]]
