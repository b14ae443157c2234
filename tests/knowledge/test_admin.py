import pytest
from django.contrib.auth.models import Group
from django.core.files.uploadedfile import SimpleUploadedFile

from agents_app.engine import transitions
from agents_app.models import AgentRecord, Collection, Document, Passage, Run
from agents_app.testing import Call, ScriptedModel, run_until_idle
from tests.admin.pages import fields_of
from tests.admin.support import url
from tests.turns.support import ask

from .support import sources, titles


@pytest.mark.full
def test_staff_upload_watch_try_limit_and_delete(client, staff, owner):
    def save(address, **fields):
        return client.post(address, fields_of(client.get(address)) | fields, follow=True)

    client.force_login(staff)
    texts = {"refunds.txt": b"Refunds take <b>five</b> days.", "empty.txt": b""}
    files = [SimpleUploadedFile(name, data) for name, data in texts.items()]
    assert "Files to index: 2" in save(url("collection", "add"), name="help", upload=files).text
    assert "already a collection" in save(url("collection", "add"), name="help").text
    collection = Collection.objects.get()
    page = url("collection", "change", collection)
    assert "0 of 2 indexed" in client.get(page).text
    version = client.get(url("collection", "version", collection)).text
    transitions.cancel(Run.objects.get().pk)
    assert "Finish indexing" in client.get(page).text
    client.post(url("collection", "index", collection))
    run_until_idle()
    assert "1 of 2 indexed" in client.get(page).text and "empty.txt" in client.get(page).text
    assert client.get(url("collection", "version", collection)).text != version
    document = Document.objects.get(status="ready")
    tried = url("collection", "search", collection) + "?q=refund"
    for address in (tried, url("document", "change", document)):
        assert "take &lt;b&gt;five" in client.get(address).text
    assert "refunds.txt" in client.get(f"{url('document')}?collection={collection.pk}").text
    for run in Run.objects.all():
        assert client.get(url("run", "change", run)).status_code == 200

    save(url("agentrecord", "add"), slug="test-desk", audience="everyone", knowledge=["help"])
    assert AgentRecord.objects.get(slug="test-desk").knowledge == ["help"]
    with ScriptedModel(Call("search_knowledge", query="refund"), "Five days."):
        run = ask(owner, "test-desk")
    link = sources(run)[0]["url"]
    assert link in client.get(url("conversation", "change", run.conversation)).text

    save(page, groups=[Group.objects.create(name="pay").pk])
    save(page, groups=[])
    assert not titles("refund") and "superusers only" in client.get(url("collection")).text
    save(page, limited="")
    assert titles("refund") == ["refunds.txt"]
    client.post(url("collection", "delete", collection), {"post": "yes"})
    assert not Passage.objects.exists() and client.get(link).status_code == 404
    assert "collection missing" in client.get(url("agentrecord")).text
