"""The record of a turn's model requests is what the model received, and stays so."""

import random
import re
from datetime import timedelta
from io import BytesIO
from zipfile import ZipFile

import pytest
from django.contrib.auth.models import Permission
from django.db import connection
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from agents_app import AgentTool, Model, tool
from agents_app.cleaning import to_json
from agents_app.llm import Usage
from agents_app.models import (
    AgentRecord,
    Attachment,
    Memory,
    Message,
    Price,
    RequestPreamble,
    Run,
)
from agents_app.services import approvals, attachments, feedback, reconciliation, retention, turns
from agents_app.services.conversations import clear, open_conversation
from agents_app.services.tenant_data import export_tenant
from agents_app.testing import Call, Fail, Reply, ScriptedModel, run_until_idle
from agents_app.turns.requests import items
from agents_app.turns.requests.packing import Packer, Unpacker
from agents_app.turns.requests.sources import MEMORY, Finder, Source
from tests.admin.tenancy import use_tenants
from tests.api.conftest import Api
from tests.chat.support import user_message
from tests.engine.support import drop_logs, logged
from tests.files.samples import image
from tests.turns.context.support import FILLER, Talk
from tests.turns.guards.support import CARD, redact

from .support import ask, declare

full = pytest.mark.full


@tool
def look(shelf: int = 0) -> dict:
    """Look at a shelf."""
    return {"shelf": shelf, "holds": f"{shelf + 3} boxes of nails, and a tin of <b>paint</b>"}


@pytest.fixture
def clerk(django_user_model):
    clerk = django_user_model.objects.create_user("clerk", is_staff=True)
    wanted = Permission.objects.filter(codename__in=("view_conversation", "view_run"))
    clerk.user_permissions.set(wanted)
    return clerk


@pytest.fixture
def read(clerk):
    api = Api(clerk)
    return lambda *runs: [
        each for run in runs for each in api.get(f"runs/{run.pk}/requests/").json()["results"]
    ]


def page_of(run, user):
    client = Client()
    client.force_login(user)
    return client.get(reverse("admin:agents_app_run_change", args=[run.pk])).content.decode()


def without_ids(messages):
    """A provider's class shortens the ids of calls, and makes the roles alternate."""
    messages = [m for m in messages if m["content"] != "I will answer after your next message."]
    return re.sub(r'id":"\w+"', "", to_json(messages))


def assert_true_to(records, received):
    assert len(records) == len(received)
    for record, body in zip(records, received, strict=True):
        system = [{"role": "system", "content": record["instructions"]}]
        kept = system * bool(record["instructions"]) + record["messages"]
        assert without_ids(kept) == without_ids(body["messages"])
        offered = [each["function"] for each in body.get("tools", [])]
        assert [(t["name"], t["description"], t["parameters"]) for t in record["tools"]] == [
            (t["name"], t["description"], t["parameters"]) for t in offered
        ]
        assert record["model"] == body["model"] and record["complete"]


def expire(*runs):
    long_ago = timezone.now() - timedelta(days=4000)
    Run.objects.filter(pk__in=[r.pk for r in runs]).update(created_at=long_ago, ended_at=long_ago)
    retention.expire_runs()


@full
def test_it_stays_true_through_failures_edits_and_the_loss_of_earlier_runs(owner, read, settings):
    settings.AGENTS_RUN_RETENTION = 3600
    Price.objects.create(model="main", input=2, output=10)
    agent = declare(look, instructions="# Help.\nBe kind.", model="main", tell_date=True)
    story = "One two three four five, and that is all that there is to say."
    replies = [
        Fail(503, "Busy"),
        Reply("Let me look.", calls=[Call("look", shelf=1)], usage=Usage(100, 10)),
        Reply(story, cut_after=3),
        story,
        *("Second answer", "Another second answer", Fail(400, "No"), "Last"),
    ]
    with ScriptedModel(*replies) as model:
        runs = [ask(owner, agent, "What is on the first shelf, the one by the door?")]
        conversation = runs[0].conversation
        AgentRecord.objects.filter(slug=agent).update(instructions="Be curt.")
        runs.append(ask(owner, agent, "#And what is there on the shelf that is below it?"))
        runs.append(turns.regenerate(conversation).run)
        run_until_idle()
        question = Message.objects.filter(role="user").earliest("position")
        assert reconciliation.upsert(
            conversation, [user_message("Reworded") | {"id": question.uid}]
        )
        runs += [ask(owner, agent, "Refused"), ask(owner, agent, "Again")]
    drop_logs()
    records = read(*runs)
    assert records.pop(3)["error_code"] == "prefill_refused"  # The server does not list that one.
    assert_true_to(records, model.requests)
    busy, call, cut, rest = records[:4]
    assert [r["outcome"] for r in records[:4]] == ["failed", "completed", "failed", "completed"]
    assert "Busy" in busy["error"] and busy["reply"] is None
    assert call["reply"] == cut["messages"][-2] and call["finish_reason"] == "tool_calls"
    assert (call["input_tokens"], call["output_tokens"], float(call["cost"])) == (100, 10, 0.0003)
    assert cut["reply"]["content"] + rest["reply"]["content"] == story
    assert cut["estimated"] and rest["continuation"] and rest["seconds"] >= 0
    runs[0].refresh_from_db()
    assert sum(r["input_tokens"] for r in records[:4]) == runs[0].input_tokens
    assert records[4]["reply"]["content"] == "Second answer"

    expire(runs[0], runs[2])
    assert Run.objects.count() == 3
    assert read(runs[1], *runs[3:]) == [records[4], *records[6:]]


@full
def test_a_rated_run_stays_whole_when_every_other_run_has_expired(
    owner, read, settings, monkeypatch
):
    settings.AGENTS_RUN_RETENTION = 3600
    monkeypatch.setattr(retention, "BATCH", 3)
    agent = declare(look, instructions="Count.", compact_after=700)
    with ScriptedModel(respond=Talk()) as model:
        clear(ask(owner, agent, "Question 0 is cleared").conversation)
        runs = [ask(owner, agent, f"Question {n} {FILLER}") for n in range(1, 11)]
        runs.append(turns.regenerate(runs[0].conversation).run)
        run_until_idle()
        runs += [ask(owner, agent, f"Question {n} {FILLER}") for n in (11, 12)]
    drop_logs()
    assert_true_to(read(*runs), model.requests[1:])
    rated = [Run.objects.get(pk=runs[n].pk) for n in (2, 9, 11)]
    for run in rated:
        feedback.rate(run, -1)
    expire(*rated)
    before = read(*rated)
    for _ in range(4):
        expire(*{*runs} - {*rated})
    assert set(Run.objects.all()) == set(rated) and read(*rated) == before
    with ScriptedModel(respond=Talk()) as model:
        assert_true_to(read(ask(owner, agent, "Question 13")), model.requests)


@full
def test_instructions_for_one_user_are_neither_shared_nor_exported(owner, read, settings):
    def before_turn(self, ctx):
        self.instructions = f"Serve {ctx.user} with care."

    use_tenants(settings, owner=["acme"], clerk=["acme"])
    with ScriptedModel("Hi"):
        run = ask(owner, declare(look, before_turn=before_turn), tenant="acme")
    assert run.status == "completed" and "Serve" not in str([*RequestPreamble.objects.values()])
    export_tenant("acme", archive := BytesIO())
    assert b"request_record" not in ZipFile(archive).read("run.jsonl")


@full
def test_a_run_is_not_expired_under_the_turn_that_follows_on_from_it(owner, read, settings):
    settings.AGENTS_RUN_RETENTION = 3600
    agent = declare(tool(name="pay", needs_approval=True)(lambda: "Paid"))
    with ScriptedModel("One", "Two", Call("pay"), "Done") as model:
        *earlier, run = (ask(owner, agent, text) for text in ("First", "Second", "Pay"))
        expire(*earlier)
        assert set(Run.objects.all()) == {earlier[1], run}
        approvals.decide(owner, run.tool_calls.get().approvals.get(), approved=True)
        run_until_idle()
    retention.expire_runs()
    assert_true_to(read(Run.objects.get()), model.requests[2:])


@full
def test_summaries_fallbacks_and_hooks_are_kept_as_sent_but_no_secret_is(owner, read):
    def before_request(self, request, ctx):
        for message in request.messages:
            message["content"] = message["content"] and redact(message["content"])

    parameters = {"temperature": 0, "source": {"api_key": "hush-1", "url": "https://u:hush-2@h/"}}
    spare = Model("spare", api_key="hush-3", headers={"X-Key": "hush-4"}, parameters=parameters)
    agent = declare(compact_after=700, before_request=before_request, fallback_model=spare)
    talk = Talk()

    def respond(body):
        return talk(body) if body["model"] == "spare" or talk.turns else Fail(402, "No credit")

    with ScriptedModel(respond=respond) as model:
        runs = [ask(owner, agent, f"Question {n} {CARD} {FILLER}") for n in range(10)]
    drop_logs()
    records = read(*runs)
    assert_true_to(records, model.requests)
    assert [(r["outcome"], r["fallback"]) for r in records[:2]] == [
        ("failed", False),
        ("completed", True),
    ]
    assert records[1]["parameters"]["temperature"] == 0 and records[1]["changed"] == ["messages"]
    summary = next(r for r in records if r["purpose"] == "summary")
    assert summary["reply"]["content"].startswith("Summary 1.")
    kept = to_json(list(Run.objects.values_list("request_record", flat=True)))
    assert "hush" not in kept + str(records) and CARD not in str(records)
    assert FILLER[:100] not in kept


@full
def test_a_deleted_memory_or_file_really_goes_and_the_record_says_so(owner, read):
    agent = declare(remembers=True)
    conversation = open_conversation(owner, agent, "default")
    Memory.objects.create(owner=owner, agent=conversation.agent, text="Has gout")
    sent = [("a.txt", b"Pin 7391"), ("b.png", image())]
    files = [str(attachments.store(conversation, *file).id) for file in sent]
    with ScriptedModel("Seen", "Still") as model:
        runs = [turns.send_to(owner, agent, "See these", attachments=files).run]
        runs.append(ask(owner, agent, "And now?"))
    picture = re.search(r"data:image[^']+", str(model.requests))[0]
    for record in read(*runs):
        assert "Has gout" in str(record) and "Pin 7391" in str(record) and record["complete"]
        assert "[image/" in str(record)
    Memory.objects.all().delete()
    Attachment.objects.all().delete()
    left = str([*Run.objects.values(), *logged(), *Message.objects.values()])
    assert not any(text in left for text in ("gout", "Pin 7391", picture[30:70]))
    for record in read(*runs):
        assert "A memory that has since been" in str(record) and not record["complete"]
        assert "A file that is no longer stored" in str(record)


@full
def test_the_page_shows_requests_and_a_waterfall_to_those_who_may_see_them(
    owner, clerk, read, settings
):
    use_tenants(settings, owner=["acme"], clerk=["acme"])
    child = declare(look, instructions="Count things.")
    pay = tool(name="pay", needs_approval=True)(lambda: "Paid")
    agent = declare(pay, AgentTool(child, name="count"), instructions="<i>Sell.</i>")
    replies = [Fail(503), Call("pay"), Call("count", task="Count the nails on every shelf")]
    replies += [Reply("I will look at the first shelf.", calls=[Call("look")]), "Three", "Done"]
    with ScriptedModel(*replies) as model:
        run = ask(owner, agent, tenant="acme")
        assert run.status == "waiting"
        assert_true_to(read(run), model.requests)
        approvals.decide(owner, run.tool_calls.get().approvals.get(), approved=True)
        run_until_idle()
    drop_logs()
    assert_true_to(read(run.children.get()), model.requests[3:5])
    page = page_of(run, clerk)
    bars = ("Request 4", "Recovery:", "Waiting for a person: pay", "Tool pay", "Sub-agent ")
    assert all(bar in page for bar in bars) and page.count("&lt;i&gt;Sell.") == 1
    assert "style=" not in page[page.index("Waterfall") : page.index("Timeline")]

    address = f"runs/{run.pk}/requests/"
    first = Api(clerk).get(f"{address}?limit=3").json()
    assert first["kept"] and len(first["results"]) == 3 and "after=3" in first["next"]
    assert Api(owner).get(address).status_code == 403
    assert "Sell." not in Api(owner).get(f"runs/{run.pk}/").content.decode()
    use_tenants(settings, owner=["acme"], clerk=["globex"])
    assert Api(clerk).get(address).status_code == 404
    use_tenants(settings, owner=["acme"], clerk=["acme"])
    clerk.user_permissions.remove(Permission.objects.get(codename="view_conversation"))
    assert Api(clerk).get(address).status_code == 403
    assert "Waterfall" in (page := page_of(run, clerk)) and "Sell." not in page


@full
def test_a_run_from_an_earlier_release_says_that_none_were_kept(owner, clerk):
    with ScriptedModel("Hi"):
        run = ask(owner, declare())
    Run.objects.update(request_record=None)
    drop_logs()
    reply = Api(clerk).get(f"runs/{run.pk}/requests/").json()
    assert reply == {"results": [], "next": None, "kept": False}
    assert "No requests were kept" in page_of(run, clerk)


def test_packing_and_differences_lose_nothing():
    chance = random.Random(1)
    words = ["#", "##", "é", "\n", " ", "nails and paint ", "a" * 40, '"fact"', "0123456789" * 3]

    def text():
        return "".join(chance.choices(words, k=chance.randrange(12)))

    for _ in range(200):
        stored, fact = [Source(text()) for _ in range(3)], Source('"fact"', MEMORY, "1")
        value = {"role": text(), text(): [text() + stored[0].text[3:], stored[1].text, 1, None]}
        packed = Packer(stored, [fact]).pack(value)
        assert Unpacker(Finder([*stored, fact])).unpack(packed) == value
        old, new = ([[word] for word in chance.choices(words, k=8)] for _ in range(2))
        assert items.applied(old, items.differences(old, new)) == new


def stored_bytes():
    """Of the values in the conversation's rows, as text: all of them, and the records alone."""
    total = 0
    with connection.cursor() as cursor:
        for name in ("conversation", "message", "run", "toolcall", "requestpreamble"):
            cursor.execute(f"SELECT * FROM agents_app_{name}")
            values = (value for row in cursor.fetchall() for value in row if value is not None)
            total += sum(len(str(value).encode()) for value in values)
    kept = [*Run.objects.values_list("request_record"), *RequestPreamble.objects.values_list()]
    return total, sum(len(to_json(row).encode()) for row in kept)


@full
def test_at_200_messages_the_records_have_grown_linearly_and_add_little(owner, read):
    agent = declare(look, instructions="Answer questions about the stock.\n" * 60)
    sizes, runs = [], []

    def respond(body):
        if body["messages"][-1]["role"] == "user" and len(runs) % 4 == 0:
            return Call("look", shelf=len(runs))
        return f"Answer {len(runs)}. " + "There is plenty of it on the shelves. " * 8

    with ScriptedModel(respond=respond) as model:
        for number in range(1, 101):
            runs.append(ask(owner, agent, f"Question {number}. What do we have in stock today?"))
            if number in (20, 60, 100):
                sizes.append(stored_bytes())
    (_, early), (_, middle), (total, kept) = sizes
    print(f"{total - kept} bytes, and {kept} more for requests. Growth: {early}, {middle}, {kept}")  # noqa: T201
    assert kept - middle < 1.1 * (middle - early)
    assert kept < 0.12 * (total - kept)
    assert_true_to(read(runs[-1]), model.requests[-1:])
