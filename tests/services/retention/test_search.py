"""Searching conversations, before and after their messages are indexed."""

import pytest
from django.db import connection

from agents_app.models import Conversation, Message
from agents_app.search import messages
from agents_app.services import conversations
from tests.api.conftest import refusal

from .support import attach, filled, text

TOOL = {"type": "tool-look", "toolCallId": "c", "input": {}, "output": text("hidden")}
THOUGHT = {"type": "reasoning", "text": "pondering"}


def index():
    while messages.index_some():
        pass


@pytest.fixture
def found(api):
    def search(words, field="snippet"):
        results = api.get("conversations/", {"search": words}).json()["results"]
        return {row["name"]: row[field] for row in results}

    return search


@pytest.mark.full
@pytest.mark.parametrize("state", ["indexed", "new", "backlog"])
def test_search_finds_what_is_shown_and_nothing_else(
    api, found, owner, outsider, state, monkeypatch
):
    said = 'Über "C:\\new" 100% a_b (x)\nΟΔΟΣ Привет 東京都 Café Straße 환불은 🎉'
    answer = "It has been **delivered**, un**harm**ed: [track](https://example.com/secret) a&lt;b"
    _row, file = attach(None, "Q3-budget_final.xlsx")
    filled(owner, "x " * 50 + said + " y" * 80, [TOOL, THOUGHT, *text(answer)], [file], name="hit")
    other = filled(owner, "100 axb", "withdrawn", "Last", name="other")
    other.messages.filter(position=1).update(superseded=True)
    Conversation.objects.filter(pk=other.pk).update(title="École d'été")
    filled(outsider, said)
    if state == "indexed":
        index()
        assert not Message.objects.filter(terms=None)
    elif state == "backlog":
        monkeypatch.setattr(messages, "MAX_RENDERED", 1)

    for words in (
        *("üBER", "u\u0308ber", '"c:\\NEW"', "100%", "a_b", "(x) οδός", "пРИВ", "東京", "都"),
        *("cafe", "strasse uber", "환불", "🎉", "has been delivered", "budget", "final.xlsx"),
    ):
        assert list(found(words)) == ["hit"], words
    for words in (
        *("type", "text", "hidden", "pondering", "withdrawn", "cafe walrus", "京東"),
        *(".*", "\\\\", "nΟΔ", "\0", "[", "'", "cafe OR axb", "!cafe:* & |"),
    ):
        assert found(words) == {}, words
    if state != "backlog":
        assert (list(found("unharmed")), found("secret"), found("strong")) == (["hit"], {}, {})
    assert found("been deliv") == {"hit": "It has been delivered, unharmed: track a<b"}
    assert found("delivered", "message_id") == {"hit": "m1"}
    snippet = found("100%")["hit"]
    assert snippet[0] == snippet[-1] == "…" and " ".join(said.split()) in snippet
    assert found("ETE ecole") == found("ecole", "message_id") == {"other": None}
    assert found(" ") == {"hit": None, "other": None}
    assert refusal(api.get("conversations/", {"search": "x" * 201})) == (400, "invalid", "search")


def test_text_leaves_the_index_with_its_message(found, owner):
    def stored():
        if connection.vendor == "sqlite":
            with connection.cursor() as cursor:
                table = "agents_app_message_terms"
                cursor.execute(f"SELECT rowid FROM {table} WHERE {table} MATCH 'walrus OR heron'")
                return len(cursor.fetchall())
        return Message.objects.filter(terms__regex="walrus|heron").count()

    chat = filled(owner, "A walrus")
    for change, walrus, heron in [
        ({"metadata": {}}, True, False),
        ({"superseded": True}, False, False),
        ({"superseded": False}, True, False),
        ({"parts": text("A heron")}, False, True),
    ]:
        chat.messages.update(**change)
        assert stored() == 0
        for _state in ("new", "indexed"):
            assert (bool(found("walrus")), bool(found("heron"))) == (walrus, heron)
            index()
        assert stored() == walrus + heron
    conversations.clear(chat)
    assert (found("heron"), stored()) == ({}, 0)


def test_a_message_that_changes_while_it_is_indexed_is_indexed_again(found, owner, monkeypatch):
    chat, shown = filled(owner, "A walrus"), messages.shown

    def edit_meanwhile(role, parts):
        chat.messages.update(parts=text("A heron"))
        return shown(role, parts)

    with monkeypatch.context() as patch:
        patch.setattr(messages, "shown", edit_meanwhile)
        index()
    index()
    assert (found("walrus"), list(found("heron"))) == ({}, ["default"])


def test_a_batch_takes_three_queries_and_a_long_message_is_read_whole(
    found, owner, monkeypatch, django_assert_num_queries
):
    monkeypatch.setattr(messages, "SWEEP_SECONDS", 600)
    filled(owner, *["A walrus"] * 10)
    with django_assert_num_queries(3):
        index()
    filled(owner, "Short", "x " * messages.BATCH_CHARS + "heron", name="long")
    index()
    assert not Message.objects.filter(terms=None) and list(found("heron")) == ["long"]
