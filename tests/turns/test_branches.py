"""Edits and regenerations keep what they replace, as a tree of versions."""

import json
import random
from dataclasses import dataclass, field
from itertools import count

import pytest

from agents_app import TurnRefused, tool
from agents_app.errors import Conflict
from agents_app.evaluation import from_runs
from agents_app.models import Approval, Attachment, Compaction, Conversation, Message, Run
from agents_app.services import (
    attachments,
    branches,
    copying,
    incidents,
    reconciliation,
    runs,
    turns,
)
from agents_app.services.conversations import open_conversation
from agents_app.services.validation import UserMessage
from agents_app.testing import Call, Fail, ScriptedModel, run_until_idle
from agents_app.turns.branches import tree
from agents_app.turns.context.effects import has_hidden_calls
from agents_app.turns.transcript import text_of
from skills_app.stored import StoredScope
from tests.api.conftest import Api, refusal
from tests.shop.models import Effect

from .support import declare, said


def pay(what: str) -> str:
    Effect.objects.create(key=what)
    return f"paid-{what}."


open_pay, secret_pay = tool(pay), tool(name="secret", visible=False)(pay)
gated = tool(name="gated", needs_approval=True)(pay)


class Chat:
    """A conversation, as its owner uses it over REST."""

    def __init__(self, owner, conversation):
        self.owner, self.api, self.conversation = owner, Api(owner), conversation
        self.url = f"conversations/{conversation.pk}/"

    @property
    def messages(self):
        return self.api.get(f"{self.url}messages/?limit=100").json()["results"][::-1]

    @property
    def shown(self):
        return [(text_of(m["parts"]), *m.get("versions", {}).values()) for m in self.messages]

    def post(self, at, verb, **body):
        path = f"{self.url}messages/{self.messages[at]['id']}/{verb}/"
        return self.api.generic("POST", path, json.dumps(body), "application/json")

    def answer(self, *replies):
        with ScriptedModel(*replies) as model:
            run_until_idle()
        self.request = model.requests[-1] if model.requests else None

    def send(self, text, *replies, files=()):
        run = turns.send(self.conversation, UserMessage.from_text(text, files)).run
        self.answer(*replies)
        return run

    def do(self, at, verb, *replies, **body):
        response = self.post(at, verb, **body)
        assert response.status_code < 300, response.text
        self.answer(*replies)
        return response.json()

    def copy(self, at, **body):
        return Chat(self.owner, Conversation.objects.get(pk=self.do(at, "copy", **body)["id"]))


@pytest.fixture
def chat(owner):
    def before_turn(self, ctx):
        if Message.objects.filter(superseded=False, parts__contains="forbidden").exists():
            raise TurnRefused("No.")

    agent = declare(open_pay, secret_pay, gated, before_turn=before_turn)
    return Chat(owner, open_conversation(owner, getattr(agent, "slug", agent), "default"))


@dataclass(eq=False)
class Node:
    text: str
    calls: set = field(default_factory=set)
    children: list = field(default_factory=list)
    chosen: "Node | None" = None

    def add(self, text, calls=()):
        self.chosen = Node(text, set(calls))
        self.children.append(self.chosen)
        return self.chosen

    def path(self):
        return [self, *(self.chosen.path() if self.chosen else ())]


def forget_links():
    Message.objects.update(follows=None, left_at=None)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_agrees_with_a_simple_tree(chat, seed):
    rng, root, numbers, paid = random.Random(seed), Node(""), count(), set()

    def reply(question, carried=()):
        calls = [f"p{next(numbers)}"] * (rng.random() < 0.4)
        paid.update(calls)
        answer = question.add(f"a{next(numbers)}.", [*carried, *calls])
        return [*(Call("pay", what=what) for what in calls), answer.text]

    for _ in range(35):
        path = root.path()
        at = rng.randrange(0, max(len(path) - 1, 1), 2)  # a question, which is path[at + 1]
        forks = [i for i, node in enumerate(path) if len(node.children) > 1]
        move = rng.choice(["send", "edit", "regenerate", "show", "show", "nothing"])
        text, chat.request = f"q{next(numbers)}", None
        if move == "send" or len(path) == 1:
            chat.send(text, *reply(path[-1].add(text)))
        elif move == "edit":
            chat.do(at, "edit", *reply(path[at].add(text)), text=text)
        elif move == "regenerate":
            chat.do(at + rng.randrange(2), move, *reply(path[at + 1], path[at + 2].calls))
        elif move == "show" and forks:
            version = rng.randrange(len(path[at := rng.choice(forks)].children))
            path[at].chosen = path[at].children[version]
            assert text_of(chat.do(at, "show", version=version)["parts"]) == path[at].chosen.text
        elif rng.random() < 0.5:
            chat.do(at, "edit", text="forbidden")
        else:
            chat.do(at, "regenerate", Fail(401))
            chat.request = None

        path = root.path()
        assert chat.shown == [
            (node.chosen.text, node.children.index(node.chosen), len(node.children))[
                : 3 if len(node.children) > 1 else 1
            ]
            for node in path[:-1]
        ]
        elsewhere = [c["input"]["what"] for m in chat.messages for c in m.get("elsewhere", ())]
        assert sorted(elsewhere) == sorted(paid.difference(*(node.calls for node in path)))
        assert sorted(Effect.objects.values_list("key", flat=True)) == sorted(paid)
        if chat.request:
            told = str(said(chat.request))
            assert [what for what in paid if told.count(f"paid-{what}.") != 1] == []
            asked = [text.split("\n")[-1] for role, text in said(chat.request) if role == "user"]
            assert asked == [node.text for node in path[1::2]]


@pytest.mark.full
@pytest.mark.parametrize("runs_kept", [True, False])
def test_what_an_earlier_release_replaced_becomes_versions(chat, runs_kept):
    chat.send("q1", "a1")
    chat.do(1, "regenerate", "a2")
    chat.send("q2", "b1")
    chat.do(2, "edit", text="forbidden")
    chat.do(2, "edit", "c1", text="q3")
    chat.do(3, "regenerate", Call("pay", what="x"), "c2")
    chat.do(3, "regenerate", Fail(401))
    runs.cancel(turns.send(chat.conversation, UserMessage.from_text("withdrawn")).run)
    forget_links()
    if not runs_kept:
        Run.objects.all().delete()

    assert chat.shown == [("q1",), ("a2", 1, 2), ("q3", 1, 2), ("c2", 1, 2)]
    chat.do(2, "show", version=0)
    assert chat.shown[2:] == [("q2", 0, 2), ("b1",)]

    # An old worker edits during the deploy, and links nothing.
    shown = list(tree.shown(chat.conversation.pk).values_list("pk", flat=True))
    chat.do(0, "edit", "d1", text="q4")
    Message.objects.filter(pk__in=shown).update(follows=None, left_at=None)
    chat.do(0, "show", version=0)
    assert chat.shown == [("q1", 0, 2), ("a2", 1, 2), ("q2", 0, 2), ("b1",)]


@pytest.mark.full
def test_files_hidden_values_summaries_cases_and_stale_clients(chat, owner):
    file = attachments.store(chat.conversation, "a.txt", b"In the file")
    files = attachments.parts_for(chat.conversation, [file.pk])
    chat.send("q1", Call("secret", what="card"), "a1", files=files)
    second = chat.send("q2", "b1")
    stale = chat.messages[:1]
    chat.do(0, "edit", "a2", text="q1 again")
    assert "In the file" in str(chat.request) and "paid-card" in str(chat.request)
    [call] = chat.messages[0]["elsewhere"]
    assert (call["input"], call["output"]) == ({}, None) and "card" not in str(chat.messages)
    assert (
        reconciliation.upsert(
            chat.conversation, attachments.Resolver(chat.conversation).readable(stale)
        )
        is None
    )
    assert [text_of(m.parts) for m in from_runs._messages_before(second)] == ["q1", "a1", "q2"]

    assert has_hidden_calls(chat.copy(0).conversation.pk)

    chat.do(0, "edit", "a3", text="No file", attachments=[])
    assert "In the file" not in str(chat.request)
    Attachment.objects.update(expires_at=file.created_at)
    attachments.prune()
    end = Message.objects.latest("position").position
    Compaction.objects.create(conversation=chat.conversation, position=end, step=0, summary="Gone")
    chat.do(0, "show", version=0)
    chat.send("q3", "c1")
    assert "In the file" in str(chat.request) and "Gone" not in str(chat.request)
    found = [chat.api.get(f"conversations/?search={w}").json()["results"] for w in ("b1", "a3")]
    assert list(map(len, found)) == [1, 0]


def test_refusals(chat, monkeypatch):
    chat.send("q1", "a1")
    chat.do(0, "regenerate", "a2")
    assert refusal(chat.post(1, "show", version=2))[::2] == (400, "version")
    assert refusal(chat.post(1, "edit", text="Mine"))[0] == 400
    assert refusal(chat.post(0, "edit", text=" "))[0] == 400
    with monkeypatch.context() as patch:
        patch.setattr(tree, "MAX_VERSIONS", 2)
        assert refusal(chat.post(1, "regenerate"))[0] == 409
    first, again = (
        turns.edit(chat.conversation, chat.messages[0]["id"], "q2", idempotency_key="k")
        for _ in range(2)
    )
    assert again == (first.run, False)
    assert refusal(chat.post(0, "show", version=0))[0] == 409
    chat.answer(Fail(401))
    chat.do(0, "show", version=0)
    first.run.refresh_from_db()
    with pytest.raises(Conflict):
        incidents.retry(first.run)
    turns.post(chat.conversation, "Hello", speaker="person", name="Ann")
    with pytest.raises(Conflict, match="person"):
        branches.show(chat.conversation, chat.messages[0]["id"], 1)


def test_calls_stay_known_when_the_question_that_told_of_them_is_refused(chat):
    chat.send("q1", Fail(401))
    chat.do(0, "edit", Call("pay", what="x"), "a1", text="q2")
    chat.do(0, "show", version=0)
    chat.send("forbidden")  # The guard judges every question since the last answer.
    chat.send("q3", "b1")
    assert "paid-x" in str(chat.request)


@pytest.mark.full
def test_a_copy_stands_alone_and_runs_nothing(chat, monkeypatch):
    file = attachments.store(chat.conversation, "a.txt", b"In the file")
    files = attachments.parts_for(chat.conversation, [file.pk])
    chat.send("q0", Call("pay", what="x"), "a0")
    chat.do(0, "edit", "a1", text="q1", attachments=[str(file.pk)])
    chat.send("q2", Call("gated", what="y"), files=files)
    Conversation.objects.update(state={"cart": 1})
    end = Message.objects.latest("position").position
    Compaction.objects.create(conversation=chat.conversation, position=end, step=0, summary="Sum")

    short, whole = chat.copy(1, name="short", title="Short"), chat.copy(3)
    assert refusal(chat.post(1, "copy", name="short"))[::2] == (409, "name")
    monkeypatch.setattr(copying, "MAX_MESSAGES", 3)
    assert refusal(chat.post(3, "copy"))[0] == 413
    assert Conversation.objects.count() == 3 and Approval.objects.count() == 1
    assert chat.api.delete(chat.url).status_code == 204
    attachments.prune()

    assert (short.shown, short.conversation.title) == ([("q1",), ("a1",)], "Short")
    assert short.conversation.state == {"cart": 1} and short.messages[0]["elsewhere"]
    url = short.messages[0]["parts"][0]["url"]
    assert short.api.get(url).content == b"In the file"
    short.do(1, "regenerate", "a2")
    told = str(short.request)
    assert "In the file" in told and "paid-x" in told and "Sum" not in told
    assert short.shown[1] == ("a2", 1, 2)
    assert whole.messages[3]["parts"][-1]["state"] == "output-error"
    whole.send("q3", "b1")
    assert "Sum" in str(whole.request) and Effect.objects.count() == 1


def test_a_copy_has_the_files_that_its_scripts_put_out(chat):
    scope = StoredScope(str(chat.conversation.pk))
    files = scope.keep_outputs({"chart.svg": b"<svg/>"})
    scope.keep_outputs({"later.txt": b"Of a message that is not copied"})
    chat.send("q0", "a0")
    call = {"type": "tool-run_skill_script", "toolCallId": "c", "state": "output-available"}
    parts = [call | {"input": {}, "output": {"files": files}}]
    Message.objects.filter(role="assistant").update(parts=parts)

    copy = chat.copy(1)
    assert chat.api.delete(chat.url).status_code == 204
    [file] = copy.messages[1]["parts"][0]["output"]["files"]
    assert copy.api.get(f"{copy.url}files/{file['id']}/").content == b"<svg/>"
    assert len(copy.api.get(f"{copy.url}files/").json()["results"]) == 1
