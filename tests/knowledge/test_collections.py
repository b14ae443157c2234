import json
import os
import random
from io import StringIO

import pytest
from django.contrib.auth.models import Group
from django.core.management import CommandError, call_command
from django.test import Client

from agents_app import clock
from agents_app.agents.base import declared_agents
from agents_app.auth import visitors
from agents_app.errors import InvalidInput, NotFound
from agents_app.knowledge import (
    Entry,
    documents,
    indexing,
    keep_in_step,
    passages,
    querysets,
    search,
)
from agents_app.models import Collection, Document, Passage, Run, Visitor
from agents_app.search import embeddings
from agents_app.testing import Call, ScriptedModel, run_until_idle
from agentsite.models import Order
from tests.admin.tenancy import use_tenants
from tests.turns.support import ask, crash, declare, tool_results

from .support import shelve, sources, titles

pytestmark = pytest.mark.django_db

LONG = "\n\n".join(f"## Part {n}\n\n{'Plain words go here. ' * 60}Token{n}x." for n in range(9))


def imported(*args):
    out = StringIO()
    call_command("import_knowledge", "help", *args, stdout=out, stderr=out)
    return out.getvalue()


def test_a_folder_is_imported_and_imported_again(tmp_path, monkeypatch):
    files = {
        "refunds.txt": "Refunds take five days.",
        "a/post.md": "# Postage\n\nParcels go by barge.",
        "b.md": "---\ntitle: 'Hours'\n---\nWe open at dawn.",
        "c.html": "<title>Q &amp; A</title><script>var secret</script><p>Kettles</p><p>boil</p>",
        "broken.pdf": "%PDF-1.4 and no more",
        "empty.txt": "",
        ".git/config": "secret",
    }
    folder = tmp_path / "help"
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    (tmp_path / "outside.txt").write_text("secret")
    (folder / "link.txt").symlink_to(tmp_path / "outside.txt")
    said = imported(folder)
    assert "4 indexed, 0 unchanged, 3 not read" in said
    assert all(name in said for name in ("broken.pdf", "empty.txt", "link.txt"))
    found = [titles(word) for word in ("refund", "barge", "dawn", "kettles", "secret")]
    assert found == [["refunds.txt"], ["Postage"], ["Hours"], ["Q & A"], []]

    kept = Passage.objects.get(text__contains="barge").pk
    for name in ("b.md", "broken.pdf"):
        (folder / name).unlink()
    (folder / "refunds.txt").write_text("Refunds take a week.")
    assert "1 indexed, 2 unchanged" in imported(folder) and titles("dawn")
    with pytest.raises(CommandError, match="needs a folder"):
        imported(folder / "refunds.txt", "--prune")
    with monkeypatch.context() as patch:
        listed = os.scandir
        patch.setattr(os, "scandir", lambda at: listed(at + "?" * at.endswith("/a")))
        with pytest.raises(CommandError, match="Nothing was removed"):
            imported(folder, "--prune")
    assert "2 removed" in imported(folder, "--prune") and not titles("dawn")
    assert [hit.text for hit in search("help", "refunds")] == ["Refunds take a week."]
    assert Passage.objects.filter(pk=kept).exists()


def test_bad_input_is_named(tmp_path):
    for args, why in [
        (["help", tmp_path / "gone"], "no folder"),
        (["two words", tmp_path], "that name"),
        (["help", tmp_path, "--group", "typo"], "no group"),
        (["help", tmp_path], "No file"),
    ]:
        with pytest.raises(CommandError, match=why):
            call_command("import_knowledge", *args)
    with pytest.raises(NotFound, match="hlep"):
        search("hlep", "refunds")
    with pytest.raises(InvalidInput, match="limit"):
        search("help", "refunds", limit=-1)
    assert search("help", "") == search("help", "\0\ud800'\"*") == []


def test_a_change_leaves_no_gap_whatever_befalls_the_run():
    collection = shelve(refunds="Refunds take five days.")
    for data in (b"Refunds take a month.", b"Refunds take a week."):
        documents.put(collection, "refunds", data, "upload")
    crash(Run.objects.unfinished().get())
    assert "five days" in search("help", "refunds")[0].text
    run_until_idle()
    shelve(refunds=" ")
    assert Document.objects.get().status == "failed"
    assert [hit.text for hit in search("help", "refunds")] == ["Refunds take a week."]


def test_passages_lose_nothing_and_end_where_sentences_do():
    rng = random.Random(1)
    for word, stop in [("word ", "end. "), ("退款", "。"), ("शब्द ", "अंत। "), ("a,b,", "c\n")]:
        text = "".join(word * rng.randint(1, 30) + stop for _ in range(200))
        pieces = [piece.text for piece in passages.split(text)]
        assert "".join("".join(pieces).split()) == "".join(text.split())
        assert all(piece.endswith(stop.strip()) for piece in pieces)
        assert all(200 < len(piece.encode()) <= passages.MAX_BYTES for piece in pieces)
    assert {piece.text[0] for piece in passages.split("น้ำ" * 3000)} <= {"น", "ำ"}
    assert all(piece.text.startswith("## Part") for piece in passages.split(LONG))
    headings = [piece.heading for piece in passages.split("# Tea\n\n" + "Brew it. " * 300)]
    assert headings == ["", "Tea"]


def test_an_agent_searches_reads_and_cites(owner, client):
    shelve(manual=LONG)
    shelve("other", secret="Token5x is secret.")
    manual, secret = (str(Document.objects.get(key=key).pk) for key in ("manual", "secret"))
    calls = [
        Call("search_knowledge", query="token5x"),
        Call("read_knowledge", document=manual, passage=8),
        Call("read_knowledge", document=secret),
    ]
    with ScriptedModel(*calls, "Done.", "Plain.") as model:
        run = ask(owner, declare(knowledge=["help"]))
        ask(owner, declare())
    found, read, refused = tool_results(model.requests[3])
    assert json.loads(found)["passages"][0]["cite"] == "[manual §6]" and "secret" not in found
    assert [each["passage"] for each in json.loads(read)["passages"]] == [8, 9]
    assert "no such document" in refused and not model.requests[4].get("tools")

    link = sources(run)[0]["url"]
    client.force_login(owner)
    page = client.get(link).text
    assert "Token5x" in page.partition('class="cited"')[2].partition("</section>")[0]
    assert "Token8x" in client.get(f"{link}?at=9").text
    shelve(manual="<script>All new.</script>")
    page = client.get(link).text
    assert "has changed" in page and "&lt;script&gt;All new" in page


def test_tenants_and_groups_limit_the_search_and_the_page(owner, outsider, settings):
    use_tenants(settings, owner=["acme"], outsider=["globex"])
    group = owner.groups.create(name="pay")
    shelve(site="Tea is free.")
    shelve(tenant="globex", globex="Tea is dear.")
    shelve(tenant="acme", groups=["pay"], **{f"acme{n}": "Tea tea tea." for n in range(2)})
    assert titles("tea") == titles("tea", tenant="acme", limit=1) == ["site"]
    assert sorted(titles("tea", tenant="globex")) == ["globex", "site"]
    link = search("help", "tea", tenant="acme", user=owner)[0].url

    agent = declare(knowledge=["help"], allow_visitors=True)
    visitor = Visitor(visitors.new_key(), "acme")
    with ScriptedModel(*[Call("search_knowledge", query="tea"), "Done."] * 3):
        runs = [ask(user, agent, tenant="acme") for user in (owner, visitor)]
        runs.append(declared_agents[agent].run("Tea?", tenant="acme").run)
    assert [len(sources(run)) for run in runs] == [3, 1, 1]

    def status(user, url):
        browser = Client()
        if isinstance(user, Visitor):
            session = browser.session
            session[visitors.SESSION_KEY] = user.key
            session.save()
        elif user:
            browser.force_login(user)
        return browser.get(url).status_code

    outsider.groups.add(group)
    readers = (owner, outsider, visitor, Visitor(visitors.new_key()), None)
    assert [status(user, link) for user in readers] == [200, 404, 302, 302, 302]
    assert [status(user, sources(runs[1])[0]["url"]) for user in readers] == [200] * 3 + [302] * 2
    Group.objects.all().delete()
    assert titles("tea", tenant="acme", user=owner) == ["site"] and status(owner, link) == 404


def test_a_queryset_is_kept_in_step(owner, monkeypatch, django_capture_on_commit_callbacks):
    def describe(order):
        if order.item == "Trouble":
            raise KeyError(order.item)
        return Entry(order.number, order.item, url="javascript:x", tenant=tenants.get(order.pk, ""))

    def order(number, item):
        fields = {"customer": owner, "total": 1, "status": "delivered"}
        return Order.objects.create(number=number, item=item, **fields)

    def after(change):
        with django_capture_on_commit_callbacks(execute=True):
            change()
        run_until_idle()
        return sorted(titles("kettle"))

    tenants, first = {}, order("1", "Kettle")
    monkeypatch.setattr(querysets, "followed", {})
    keep_in_step("help", Order.objects.filter(status="delivered"), describe)
    assert after(querysets.sweep) == ["1"] and Document.objects.get().url == ""
    assert after(lambda: order("2", "Red kettle")) == ["1", "2"]
    tenants[first.pk] = "acme"
    assert after(first.save) == ["2"] and len(titles("kettle", tenant="acme")) == 2
    assert after(first.delete) == titles("kettle", tenant="acme") == ["2"]
    Order.objects.update(status="refunded")
    order("3", "Trouble")
    order("4", "Kettle")
    with pytest.raises(CommandError, match="could not be read: 1"):
        call_command("sync_knowledge", "help", stdout=StringIO())
    assert titles("kettle") == ["4"]

    shelve(tenant="acme", note="Kettle")
    owner.groups.create(name="pay")
    keep_in_step("help", Order.objects.filter(status="delivered"), describe, groups=["pay"])
    assert after(querysets.sweep) == titles("kettle", tenant="acme") == []
    assert len(titles("kettle", tenant="acme", user=owner)) == 2
    querysets.followed.clear()


def test_passages_are_embedded_after_an_outage_and_after_a_change_of_model(settings, monkeypatch):
    def embed(texts, model, seconds):
        if model == "down":
            raise embeddings.EmbeddingError("It is down.", retryable=True)
        return [[1.0, 0.0] for _text in texts]

    monkeypatch.setattr(embeddings, "embed", embed)
    settings.AGENTS_EMBEDDING_MODEL = "down"
    shelve(refunds="Refunds take five days.")
    indexing.sweep()
    assert "It is down." in Run.objects.get().error and titles("refunds")
    Collection.objects.update(retry_at=clock.now())
    for settings.AGENTS_EMBEDDING_MODEL in ("old", "new", "new"):
        indexing.sweep()
        assert titles("refunds")
        run_until_idle()
        assert Passage.objects.get().vector_model == settings.AGENTS_EMBEDDING_MODEL
    assert Run.objects.count() == 3
