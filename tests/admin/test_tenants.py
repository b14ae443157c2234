"""Staff who hold every permission but the one for all tenants, on every address of the admin."""

import pytest
from django.apps import apps
from django.contrib import admin
from django.contrib.auth.models import Permission
from django.core import serializers
from django.test import Client, RequestFactory
from django.urls import reverse

from agents_app import models, tool, workflow
from agents_app.admin.base import BaseAdmin
from agents_app.agents.base import declared_agents
from agents_app.auth import tokens
from agents_app.models import Approval, Conversation, GuardDecision, Run, WebhookEndpoint
from agents_app.testing import Call, Fail, ScriptedModel, run_until_idle
from tests.mcp.http_server.oauth.support import granted
from tests.turns.support import ask, declare

from .support import url, worker
from .tenancy import MEMBERS, populate, use_tenants

APPS = ("agents_app", "skills_app")


@pytest.fixture
def world(settings, owner, outsider, storeman, django_user_model):
    use_tenants(settings, owner=["acme"], outsider=["globex"], clerk=["acme"])
    clerk = django_user_model.objects.create_user("clerk", is_staff=True)
    clerk.user_permissions.set(Permission.objects.exclude(codename="access_all_tenants"))
    client = Client()
    client.force_login(clerk)
    client.user = clerk
    mine, theirs = populate(owner, "acme", storeman), populate(outsider, "globex", storeman)
    theirs[models.ApiToken] = tokens.create(outsider, "of-globex")[0]
    theirs[models.OAuthGrant] = granted(outsider, "of-globex")[0]
    theirs[models.McpServer] = models.McpServer.objects.create(
        owner=outsider, name="of-globex", server_id="theirs"
    )
    worker("of-nobody")
    return client, mine, theirs, populate(outsider, "", storeman)


def stored():
    kept = [m for m in apps.get_models() if m._meta.app_label in APPS]
    return [serializers.serialize("json", m._base_manager.order_by("pk")) for m in kept]


def addresses(model_admin, pk):
    for route in model_admin.get_urls():
        if route.name:
            given = {
                name: pk if name in ("object_id", "file_id") else 1
                for name in route.pattern.regex.groupindex
            }
            if "file_id" not in given:
                yield bool(given), reverse(f"admin:{route.name}", kwargs=given)


def assert_out_of_reach(client, rows, words):
    before = stored()
    pages = [reverse("admin:index"), reverse("admin:app_list", args=["agents_app"])]
    pages.append(reverse("admin:agents_app_conversation_file", args=[rows[models.Attachment].pk]))
    autocomplete = "?app_label=agents_app&model_name=message&field_name="
    pages += [reverse("admin:autocomplete") + autocomplete + f for f in ("run", "conversation")]
    for model, model_admin in admin.site._registry.items():
        if model._meta.app_label not in APPS:
            continue
        pk = rows[model].pk if model in rows else model._meta.pk.get_default() or 999
        for about_one, address in addresses(model_admin, pk):
            if about_one:
                for response in (client.get(address), client.post(address, {"post": "yes"})):
                    gone = response.status_code == 302 and response.url == reverse("admin:index")
                    assert gone or response.status_code in (403, 404, 405), address
                client.cookies.pop("messages", None)  # "There is no such ID", which quotes it
            else:
                pages.append(address)
        listed = reverse(f"admin:{model_admin.url_name('changelist')}")
        if model in rows:
            queries = ("tenant=", "tenant=globex", "q=outsider", f"q={str(pk)[:7]}")
            pages += [f"{listed}?{query}" for query in queries]
        for action in ("delete_selected", *(model_admin.actions or ())):
            client.post(listed, {"action": action, "_selected_action": pk, "post": "yes"})
    words = [*words, *(str(row.pk) for row in rows.values() if len(str(row.pk)) > 30)]
    for address in pages:
        response = client.get(address)
        assert response.status_code in (200, 302, 400, 403, 404, 405), address
        assert not [word for word in words if word in response.text], address
    assert stored() == before


@pytest.mark.full
def test_no_address_reaches_another_tenant_or_one_that_was_left(world):
    client, mine, theirs, nobodys = world
    client.get(url("mcpserver"))  # which stores the servers that are declared in code
    for model, row in mine.items():
        if admin.site.is_registered(model) and model._meta.app_label == "agents_app":
            name = model._meta.model_name
            assert "acme" in client.get(url(name)).text, name
            if model is not models.DailyUsage:
                assert "acme" in client.get(url(name, "change", row)).text, name
    assert_out_of_reach(client, theirs, ["of-globex", "of-nobody", ">globex", ">outsider"])
    assert_out_of_reach(client, nobodys, ["of-nobody"])
    MEMBERS["clerk"] = []
    assert_out_of_reach(client, mine, ["of-acme", "acme", ">owner"])


@pytest.mark.full
def test_site_wide_rows_are_read_only_and_new_rows_stay_in_the_tenant(world, storeman, outsider):
    client, mine, theirs, _nobodys = world
    price = models.Price.objects.create(model="small", input=1, output=1)
    for row in (storeman, price, mine[models.Allowance]):
        name = row._meta.model_name
        assert not client.get(url(name, "change", row)).context["has_change_permission"]
        for address in (url(name, "add"), url(name, "change", row), url(name, "delete", row)):
            assert client.post(address, {"post": "yes"}).status_code == 403
    assert client.post(url("agentrecord", "test", storeman)).status_code == 403
    assert client.get(reverse("admin:skills_app_skill_add")).status_code == 403
    assert client.get(reverse("admin:skills_app_activation_changelist")).status_code == 403
    client.post(reverse("admin:auth_user_delete", args=[outsider.pk]), {"post": "yes"})
    outsider.refresh_from_db()

    states = client.get(reverse("admin:agents_app_overview")).context["runs"]["states"]
    assert sum(count for *_state, count in states) == Run.objects.filter(tenant="acme").count()

    hook = {"url": "https://new.invalid/", "on_ending": "on", "user": outsider.pk, "everyone": "on"}
    for tenant in ("", "globex", "acme"):
        client.post(url("webhookendpoint", "add"), hook | {"tenant": tenant})
    made = WebhookEndpoint.objects.filter(url=hook["url"])
    assert list(made.values_list("tenant", "user", "everyone")) == [("acme", None, False)]

    client.post(url("approval", "deny", mine[Approval]))
    assert Approval.objects.get(pk=mine[Approval].pk).status == "denied"
    Run.objects.filter(pk=mine[Run].pk).update(folded_log=None)
    mine[Run].log.all().delete()  # It tells of a call that the made-up turn never logged.
    client.post(url("conversation", "delete", mine[Conversation]), {"post": "yes"})
    assert not Conversation.objects.filter(tenant="acme").exists()
    MEMBERS["clerk"] = []
    client.cookies.pop("messages")
    assert "of-acme" not in client.get(reverse("admin:index")).text

    client.user.user_permissions.add(Permission.objects.get(codename="access_all_tenants"))
    assert len(client.get(url("conversation")).context["cl"].result_list) == 2
    found = client.get(url("approval"), {"tenant": "globex"}).context["cl"].result_list
    assert list(found) == [theirs[Approval]]
    client.post(url("approval", "deny", theirs[Approval]))
    assert Approval.objects.get(pk=theirs[Approval].pk).status == "denied"


def test_a_new_admin_is_limited_with_no_code_of_its_own(world):
    client, mine, theirs, _nobodys = world
    request = RequestFactory().get("/")
    request.user = client.user

    class Careless(BaseAdmin):
        def has_view_permission(self, request, obj=None):
            return True

    calls, workers = Careless(models.ToolCall, admin.site), Careless(models.Worker, admin.site)
    assert list(calls.get_queryset(request)) == [mine[models.ToolCall]]
    assert not calls.has_view_permission(request, theirs[models.ToolCall])
    assert not (workers.has_view_permission(request) or workers.get_queryset(request))


@pytest.mark.full
def test_a_site_without_tenants_shows_none(root, owner, storeman):
    rows = populate(owner, "", storeman)
    pages = [url(name) for name in ("run", "conversation", "dailyusage", "guarddecision")]
    pages += [url(name, "add") for name in ("allowance", "webhookendpoint", "schedule")]
    for address in (*pages, url("run", "change", rows[Run])):
        assert "tenant" not in root.get(address).text.lower(), address


def test_pages_say_what_was_blocked_and_why(root, limited, owner, storeman):
    rows = populate(owner, "", storeman)
    GuardDecision.objects.update(reason="No <b>cards</b>")
    Conversation.objects.update(owner=None)
    pages = [url(m._meta.model_name, "change", rows[m]) for m in (Run, Conversation, GuardDecision)]
    for address in (*pages, url("guarddecision")):
        text = root.get(address).text
        assert "guard_input" in text and "No &lt;b&gt;cards" in text and ">None<" not in text
    assert "Context from the server" in root.get(pages[0]).text
    text = limited("view_run").get(pages[0]).text
    assert "guard_input" in text and "cards" not in text and "Context from" not in text


@workflow(public=True)
def tidy_a_tenant(step): ...


@pytest.mark.full
def test_limited_staff_start_work_only_in_their_tenants(world, storeman):
    client = world[0]
    later = {"agent": storeman.pk, "input": "Later", "delay": 600, "time_zone": "UTC"}
    for tenant in ("", "globex", "acme"):
        client.post(url("schedule", "add"), later | {"tenant": tenant})
        client.post(url("run", "start"), {"workflow": "tidy_a_tenant", "tenant": tenant})
    for model in (models.Schedule, Run):
        assert [row.tenant for row in model.objects.filter(owner=client.user)] == ["acme"]


@pytest.mark.full
def test_staff_see_a_batchs_progress_and_a_hidden_tools_values(root, owner):
    @tool(visible=False)
    def peek(where: str) -> str:
        return "behind the sofa"

    slug = declare(peek)
    with ScriptedModel(Call("peek", where="upstairs"), "Found."):
        turn = ask(owner, slug)
    for page in (url("run", "change", turn), url("conversation", "change", turn.conversation)):
        assert all(words in root.get(page).text for words in ("upstairs", "behind the sofa"))

    batch = declared_agents[slug].map(["a", "b", "c"], concurrency=1)
    assert "0 of 3 done, 0 failed" in root.get(url("run")).text
    with ScriptedModel("A.", Fail(401), "C."):
        run_until_idle()
    for page in (url("run"), url("run", "change", batch)):
        assert "3 of 3 done, 1 failed" in root.get(page).text
    failed = {"parent": batch.pk, "status__exact": "failed"}
    (item,) = root.get(url("run"), failed).context["cl"].result_list
    assert url("run", "change", item) in root.get(url("run", "change", batch)).text
    assert url("run", "change", batch) in root.get(url("run", "change", item)).text
    assert "No user" in root.get(url("conversation", "change", item.conversation)).text
