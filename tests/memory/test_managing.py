"""Memories over REST and in the admin. tests/auth has who may reach them."""

import json

import pytest
from django.contrib.auth.models import Permission

from agents_app import TurnRefused
from agents_app.models import GuardDecision, Memory
from agents_app.services import conversations, deletion
from tests.api.conftest import Api, refusal
from tests.turns.support import declare


def guard_input(self, text, ctx):
    assert (ctx.source, ctx.user.username) == ("memory", "owner")
    if "hunter2" in text:
        raise TurnRefused("Never send a password.")
    return text.replace("4111", "[card]")


@pytest.fixture
def chat(owner):
    return conversations.open_conversation(owner, declare(guard_input=guard_input), "a")


@pytest.fixture
def memory(owner, chat):
    return Memory.objects.create(owner=owner, agent=chat.agent, text="Likes tea")


def downloaded(response):
    return json.loads(b"".join(response.streaming_content))["memories"]


def test_an_edit_is_checked_and_guarded(owner, memory):
    client, path = Api(owner), f"memories/{memory.pk}/"
    for text, expected in [
        ("It is hunter2", (422, "refused", None)),
        (" \n", (400, "invalid", "text")),
        (5, (400, "invalid", "text")),
        ("x" * 501, (413, "too_large", "text")),
    ]:
        assert refusal(client.patch(path, {"text": text})) == expected
    assert client.get(path).json()["text"] == "Likes tea"
    assert client.patch(path, {"text": "Pays\nby 4111"}).json()["text"] == "Pays by [card]"
    assert sorted(GuardDecision.objects.values_list("outcome", flat=True)) == ["changed", "refused"]
    for missing in ("x", "9" * 30):
        assert client.get(f"memories/{missing}/").status_code == 404
    assert len(client.get(f"memories/?agent={memory.agent.slug}").json()["results"]) == 1
    assert client.get("memories/?agent=other").json()["results"] == []


def test_they_are_exported_and_go_with_their_agent_or_user(owner, outsider, chat, memory):
    client = Api(owner)
    (exported,) = downloaded(client.get("memories/export/"))
    assert exported["text"] == "Likes tea"
    assert downloaded(client.get(f"conversations/{chat.pk}/export/")) == [exported]
    assert downloaded(Api(outsider).get("memories/export/")) == []

    theirs = Memory.objects.create(owner=outsider, agent=chat.agent, text="Likes milk")
    conversations.delete(chat)
    assert Memory.objects.count() == 2
    owner.delete()
    assert Memory.objects.get() == theirs
    deletion.delete_agent(chat.agent)
    while deletion.carry_on():
        pass
    assert not Memory.objects.exists()


def test_staff_need_a_permission_to_read_and_another_to_delete(client, outsider, memory):
    outsider.is_staff = True
    outsider.save()
    client.force_login(outsider)
    listed = "/admin/agents_app/memory/"
    one = f"{listed}{memory.pk}/"
    assert client.get(listed).status_code == 403
    outsider.user_permissions.add(Permission.objects.get(codename="view_memory"))
    for page in (f"{listed}?q=tea", f"{listed}?q=owner", f"{one}change/"):
        assert "Likes tea" in client.get(page).text
    for page in ("change/", "delete/"):
        assert client.post(one + page, {"post": "yes", "text": "New"}).status_code == 403
    outsider.user_permissions.add(Permission.objects.get(codename="delete_memory"))
    client.post(f"{one}delete/", {"post": "yes"})
    assert not Memory.objects.exists()
    assert "tea" not in outsider.logentry_set.get().object_repr
