import json
from io import StringIO
from uuid import uuid4
from zipfile import ZipFile

import pytest
from django.apps import apps
from django.core.management import CommandError, call_command

from agents_app import models
from agents_app.engine import transitions, wakeups
from agents_app.models.attachments import FileContent
from agents_app.models.tenancy import tenant_path
from agents_app.services import deletion, retention, tenant_data
from agents_app.testing import Clock
from tests.admin.tenancy import populate, use_tenants

# A new table needs a path to its tenant, or a place in one of these.
FOLLOW_A_CONVERSATION = {"FileContent", "Activation", "StoredFile"}
EXPIRE_BY_THEMSELVES = {
    "VisitorUsage",
    "McpSession",
    "McpStream",
    "McpEvent",
    "RequestPermit",
    "Submission",
}
THE_SITES_OR_A_USERS = {
    *("AgentRecord", "FormerSlug", "Release", "Worker", "Price", "ApiToken", "EndpointOutage"),
    "AgentVersion",
    "RequestPreamble",
    "Upgrade",
    *("LimitedEndpoint", "McpServer", "McpLink", "McpCredential"),
    *("OAuthClient", "OAuthGrant", "OAuthAccessToken"),
    *("Skill", "SkillVersion", "SkillFile", "Blob", "LoadWarning"),
}


@pytest.fixture
def agent(db):
    with wakeups.muted():
        yield models.AgentRecord.objects.create(slug="counter")


@pytest.fixture
def tenants(settings, owner, agent):
    use_tenants(settings, owner=["acme", "globex"])
    return [populate(owner, tenant, agent) for tenant in ("acme", "globex", "")]


def left(rows):
    return {m.__name__ for m, row in rows.items() if m._base_manager.filter(pk=row.pk).exists()}


def test_every_table_is_accounted_for(tenants):
    ours = [m for m in apps.get_models() if m._meta.app_label in ("agents_app", "skills_app")]
    apart = {model.__name__ for model in ours if not tenant_path(model)}
    assert apart == FOLLOW_A_CONVERSATION | EXPIRE_BY_THEMSELVES | THE_SITES_OR_A_USERS
    assert {model for model in ours if tenant_path(model)} <= set(tenants[0])


def test_an_export_holds_all_of_one_tenant_and_nothing_else(tenants, tmp_path):
    call_command("export_tenant", "acme", tmp_path / "acme.zip", stdout=StringIO())
    with ZipFile(tmp_path / "acme.zip") as archive:
        files = {name: archive.read(name).decode() for name in archive.namelist()}
    whole = "".join(files.values())
    assert not any(word in whole for word in ("globex", "of-nobody", "hush", "pbkdf2", "md5$"))
    assert all(json.loads(files["manifest.json"])["rows"].values())
    assert [text for name, text in files.items() if name.startswith("files/")] == ["of-acme"] * 2
    assert json.loads(files["message.jsonl"])["parts"] == [{"type": "text", "text": "of-acme"}]
    assert json.loads(files["user.jsonl"])["name"] == "owner"
    for key, error in [("acme", "exists"), ("", "empty"), ("typo", "Nothing is stored")]:
        with pytest.raises(CommandError, match=error):
            call_command("export_tenant", key, tmp_path / "acme.zip")


@pytest.mark.full
@pytest.mark.django_db(transaction=True)
def test_a_deletion_stops_work_and_finishes_after_a_crash(tenants, monkeypatch):
    mine, *others = tenants
    monkeypatch.setattr("sys.stdin", StringIO("yes\n"))
    with pytest.raises(CommandError, match="Nothing was deleted"):
        call_command("delete_tenant", "acme", stdout=StringIO())
    erase = deletion.erase

    def die_at_messages(rows):
        if rows.model is models.Message:
            raise SystemExit
        erase(rows)

    monkeypatch.setattr(deletion, "erase", die_at_messages)
    with pytest.raises(SystemExit):
        tenant_data.delete_tenant("acme")
    monkeypatch.setattr(deletion, "erase", erase)
    assert not models.Run.objects.unfinished().filter(tenant="acme").exists()
    assert not models.Conversation.objects.filter(tenant="acme").exists()

    call_command("delete_tenant", "acme", "--noinput", stdout=StringIO())
    assert (left(mine), tenant_data.count_tenant("acme")) == (set(), {})
    assert all(len(left(rows)) == len(rows) for rows in others)
    assert FileContent.objects.count() == 2
    assert models.Run.objects.unfinished().exclude(kind="webhook").count() == 4


def test_a_deletion_in_a_transaction_leaves_files_to_the_sweep(tenants):
    assert tenant_data.delete_tenant("acme") == 1
    assert left(tenants[0]) == {"Attachment"}


def test_one_off_conversations_and_decisions_expire_with_runs(agent, settings):
    def call(name, **fields):
        chat = models.Conversation.objects.create(agent=agent, name=name)
        return transitions.accept(kind="test", conversation=chat, **fields)

    batch = transitions.accept(kind="test")
    call(f"call:{uuid4().hex}", parent=batch), call(f"call:{uuid4().hex}"), call("call:mum")
    models.GuardDecision.objects.create(agent=agent, hook="guard_input", outcome="refused")
    models.Run.objects.update(
        status="completed", ended_at=batch.created_at, due_at=None, remind_at=None
    )
    retention.expire_runs()
    assert (models.Conversation.objects.count(), models.GuardDecision.objects.count()) == (3, 1)
    with Clock() as time:
        time.advance(days=91)
        retention.expire_runs()
    assert [chat.name for chat in models.Conversation.objects.all()] == ["call:mum"]
    assert not models.GuardDecision.objects.exists()
