"""Every HTTP route, for every kind of caller. The routes come from the URLconf."""

import io
import json
from uuid import uuid4

import pytest
from django.contrib import admin
from django.contrib.auth.models import Group, Permission
from django.test.client import MULTIPART_CONTENT
from django.urls import resolve, reverse

from agents_app import safe_http
from agents_app.models import Approval, Attachment, Incident, McpServer, Memory, Run
from agents_app.services import attachments, schedules, turns, workflows
from agents_app.testing import ScriptedModel, run_until_idle
from skills_app import library
from skills_app.models import StoredFile
from tests.api.conftest import Api, refusal
from tests.api.routines import gate
from tests.auth.conftest import LOSSES, OTHERS, STRANGERS, writes
from tests.chat.support import user_message
from tests.mcp.http_server.oauth.support import granted

from .support import OPENAI, patterns

pytestmark = pytest.mark.full

HISTORY = "/agents/helper/default/get-messages"
# The owner's status for each route. The approval has already been decided.
OWNED = {
    "GET approvals/{approval}/": 200,
    "POST approvals/{approval}/": 409,
    "GET attachments/{attachment}/": 200,
    "GET attachments/{attachment}/content/": 200,
    "GET chat/helper/default/files/{attachment}": 200,
    "DELETE attachments/{attachment}/": 204,
    "GET conversations/{conversation}/": 200,
    "GET conversations/{conversation}/compactions/": 200,
    "GET conversations/{conversation}/export/": 200,
    "PATCH conversations/{conversation}/": 200,
    "GET conversations/{conversation}/messages/": 200,
    "POST conversations/{conversation}/messages/": 201,
    "POST conversations/{conversation}/messages/{message}/show/": 200,
    "POST conversations/{conversation}/messages/{message}/copy/": 201,
    "GET conversations/{conversation}/files/": 200,
    "GET conversations/{conversation}/files/{file}/": 200,
    "POST conversations/{conversation}/regenerate/": 202,
    # That turn is unfinished.
    "POST conversations/{conversation}/messages/{message}/edit/": 409,
    "POST conversations/{conversation}/messages/{message}/regenerate/": 409,
    "GET incidents/{incident}/": 200,
    "GET memories/{memory}/": 200,
    "PATCH memories/{memory}/": 200,
    "DELETE memories/{memory}/": 204,
    "GET runs/{run}/": 200,
    "GET runs/{run}/events/": 200,
    "POST runs/{run}/cancel/": 200,
    "POST runs/{run}/feedback/": 201,
    "GET runs/{run}/feedback/": 200,
    "DELETE runs/{run}/feedback/": 204,
    "POST runs/{run}/retry/": 409,
    "GET schedules/{schedule}/": 200,
    "POST schedules/{schedule}/pause/": 200,
    "POST schedules/{schedule}/resume/": 200,
    "POST schedules/{schedule}/run/": 202,
    "POST schedules/{schedule}/cancel/": 200,
    "DELETE schedules/{schedule}/": 204,
    "DELETE conversations/{conversation}/": 204,
}
OF_THE_AGENT = {
    "GET agents/helper/": 200,
    f"GET {HISTORY}": 200,
    "GET chat/helper/default/messages": 200,
    "GET chat/helper/default/stream": 204,
    "POST chat/helper/default/cancel": 200,
    "POST chat/helper": 200,
    "POST attachments/": 201,
    "POST conversations/": 201,
    "POST runs/": 202,
    "POST schedules/": 201,
    "POST tickets/": 201,
}
# A workflow has no agent.
OWNED_WORKFLOW = {
    "GET workflows/{workflow}/": 200,
    "POST workflows/{workflow}/events/": 202,
    "POST workflows/{workflow}/resume/": 409,
    "POST workflows/{workflow}/cancel/": 200,
}
WORKFLOWS = {"GET workflows/": 200, "POST workflows/": 202} | OWNED_WORKFLOW
# Nor has an MCP server. Nothing connects to a disabled one.
OWNED_SERVER = {
    "GET mcp-servers/mine/": 200,
    "PATCH mcp-servers/mine/": 200,
    "POST mcp-servers/mine/connect/": 409,
    "DELETE mcp-servers/mine/": 204,
    # Nor has an OAuth grant.
    "GET oauth-grants/{grant}/": 200,
    "DELETE oauth-grants/{grant}/": 204,
}
SERVERS = {"GET mcp-servers/": 200, "POST mcp-servers/": 201} | OWNED_SERVER
SERVERS["GET oauth-grants/"] = 200
SERVER = {"name": "Mine", "url": "https://mcp.example/mcp"}
WHERE = {"agent": "helper", "conversation": "other"}
BODIES = {
    "POST approvals/{approval}/": {"approved": True},
    "PATCH conversations/{conversation}/": {"title": "New"},
    "POST conversations/{conversation}/messages/": {"text": "Hi"},
    "POST conversations/{conversation}/messages/{message}/show/": {"version": 0},
    "POST conversations/{conversation}/messages/{message}/edit/": {"text": "Hi"},
    "POST chat/helper": {"id": "third", "messages": [user_message("Hi")]},
    "POST conversations/": {"agent": "helper", "title": "New"},
    "POST mcp-servers/": SERVER,
    "PATCH memories/{memory}/": {"text": "New"},
    "POST runs/": WHERE | {"input": "Hi"},
    "POST runs/{run}/feedback/": {"score": 1},
    "POST schedules/": WHERE | {"input": "Hi", "delay": 600},
    "POST tickets/": WHERE,
    "POST workflows/": {"workflow": "gate"},
    "POST workflows/{workflow}/events/": {"event": "go"},
}
LISTS = {
    f"GET {name}/": 200
    for name in ("agents", "approvals", "conversations", "incidents", "runs", "schedules", "skills")
}
LISTS["GET usage/"] = LISTS["GET memories/"] = 200
API = {"GET ": 200, "GET schema/": 200} | LISTS | OF_THE_AGENT | OWNED | WORKFLOWS | SERVERS
API["GET memories/export/"] = 200  # tests/memory has what it holds.
TENANT_LISTS = LISTS.keys() - {"GET skills/"} | {"GET workflows/"}
NAMING_A_TENANT = {
    *OF_THE_AGENT,
    *TENANT_LISTS,
    "POST workflows/",
    "GET chat/helper/default/files/{attachment}",
    "GET /chat/",
    "GET /chat/helper/default/",
}
# The status without credentials, with a revoked token, and for a signed-in user.
PAGES = {
    "GET /": (302, 302, 302),
    "GET /accounts/login/": (200, 200, 200),
    "GET /accounts/logout/": (405, 405, 405),
    "GET /api/v1/docs/": (302, 401, 200),
    "GET /chat/": (302, 302, 200),
    "GET /chat/helper/default/": (302, 302, 200),
    "GET /chat/session/": (200, 200, 200),  # it says only who is asking
    "GET /chat/visitor/": (403, 403, 403),  # test_visitors.py has the rest
    "GET /chat/visitor/attachments/{attachment}/content/": (404, 404, 404),
    "GET /chat/visitor/files/{file}/": (404, 404, 404),
    "GET /knowledge/{attachment}/0/": (302, 302, 404),  # tests/knowledge has the rest
    "GET /mcp-servers/{server}/authorise/": (302, 302, 404),
    "GET /mcp-servers/oauth/issuer/callback": (403, 403, 410),
    "GET /mcp-servers/oauth/client.json": (200, 200, 200),
    "GET /shop/": (404, 404, 404),  # only the demo has it
    "GET /metrics": (401, 401, 403),
    "GET /.well-known/oauth-authorization-server": (200, 200, 200),
    "GET /.well-known/oauth-authorization-server/mcp/oauth": (200, 200, 200),
    "GET /.well-known/oauth-protected-resource": (200, 200, 200),
    "GET /.well-known/oauth-protected-resource/mcp": (200, 200, 200),
    "GET /mcp/oauth/.well-known/openid-configuration": (200, 200, 200),
    "GET /mcp/oauth/keys": (200, 200, 200),
    "GET /mcp/oauth/authorize": (302, 302, 400),  # test_oauth.py has more on these five.
    "GET /mcp/oauth/grants/": (302, 302, 200),
    "GET /mcp/oauth/register": (405, 405, 405),
    "GET /mcp/oauth/revoke": (405, 405, 405),
    "GET /mcp/oauth/token": (405, 405, 405),
}
# tests/inbox/test_staff.py has the staff who may use these.
INBOX = [
    "GET hand-overs/",
    "POST hand-overs/",
    "GET hand-overs/{conversation}/",
    "GET hand-overs/{conversation}/messages/",
    "POST hand-overs/{conversation}/messages/",
    "POST hand-overs/{conversation}/hand-back/",
    "GET runs/{run}/requests/",  # tests/turns/test_request_records.py
]
PROBE = "/healthz"
MCP = "/mcp"  # test_mcp.py has its methods.
# All that staff reach in the admin without a permission.
ANY_STAFF = {"index", "logout", "password_change", "password_change_done", "jsi18n"}


@pytest.fixture
def ids(owner, agent, settings, monkeypatch, tenant, request):
    """One of each thing that the owner can have."""
    settings.AGENTS_MCP_USERS_ADD_SERVERS = True
    monkeypatch.setattr(safe_http, "check_url", lambda url, trusted: None)  # it would ask DNS
    server = McpServer.objects.create(**SERVER, server_id="mine", owner=owner, enabled=False)
    if tenant:
        request.getfixturevalue("members")
    run = turns.submit(owner, "helper", "Private question", tenant=tenant).run
    with ScriptedModel("Private answer"):
        run_until_idle()
    run.refresh_from_db()
    asked = run.tool_calls.create(id="call", step=0, index=0, name="pay", status="denied")
    return {
        "approval": Approval.objects.create(call=asked, status="denied").id,
        "attachment": attachments.store(run.conversation, "a.txt", b"Private file").id,
        "conversation": run.conversation_id,
        "file": StoredFile.objects.create(scope=run.conversation_id, path="a", size=0).id,
        "grant": granted(owner)[0].id,
        "incident": Incident.objects.create(run=run, cause="stall").id,
        "memory": Memory.objects.create(owner=owner, agent=agent, tenant=tenant, text="Private").id,
        "message": run.input["messages"][0],
        "run": run.id,
        "schedule": schedules.schedule(
            owner, "helper", "Private plan", every=600, tenant=tenant
        ).id,
        "server": server.pk,
        "workflow": workflows.start(owner, gate.name, tenant=tenant).run.id,
    }


@pytest.fixture
def call(ids, tenant):
    def call(client, route, tenant=tenant):
        method, path = route.format(**ids).split(" ")
        where = {"tenant": tenant} if tenant and route in NAMING_A_TENANT else {}
        if path == "attachments/":
            form = {"agent": "helper", "file": io.BytesIO(b"Words"), **where}
            return client.post(path, form, MULTIPART_CONTENT)
        if where and (method == "GET" or path.endswith("/cancel")):
            path, where = f"{path}?tenant={tenant}", {}
        body = json.dumps(BODIES.get(route, {}) | where)
        return client.generic(method, path, "" if method == "GET" else body, "application/json")

    return call


def test_no_route_is_left_out(ids):
    def methods(view):
        if hasattr(view, "actions"):
            return set(view.actions) - {"head"}
        return {"post" if hasattr(getattr(view, "cls", None), "post") else "get"}

    def reached(route):
        method, path = route.format(**ids).split(" ")
        return method.lower(), resolve(path if path.startswith("/") else f"/api/v1/{path}").route

    assert set(map(reached, [*API, *INBOX, *PAGES, *OPENAI, f"GET {PROBE}", f"GET {MCP}"])) == {
        (method, route)
        for route, entry in patterns()
        for method in methods(entry.callback)
        if not route.startswith("admin/")  # The admin's test walks these itself.
    }


@pytest.mark.parametrize("limited", [False, True])
def test_the_owner_may_use_the_whole_api(call, agent, owner, limited):
    if limited:
        agent.groups.add(owner.groups.create(name="support"))
    client = Api(owner)
    assert {route: call(client, route).status_code for route in API} == API


@pytest.mark.parametrize("who", [*OTHERS, "superuser"])
def test_others_see_and_change_nothing_of_the_owners(call, caller, who):
    client = Api(token=caller(who).token)
    hidden = OWNED | OWNED_WORKFLOW | OWNED_SERVER
    lists = {*LISTS, "GET workflows/", "GET mcp-servers/", "GET conversations/?search=Private"}
    lists.add("GET oauth-grants/")
    lists -= {"GET agents/", "GET skills/"}
    if who in ("viewing staff", "superuser"):
        assert call(client, "GET incidents/{incident}/").status_code == 200
        del hidden["GET incidents/{incident}/"]
        lists.remove("GET incidents/")
    with writes() as written:
        for route in hidden:
            assert refusal(call(client, route)) == (404, "not_found", None), route
        for route in lists:
            assert call(client, route).json()["results"] == [], route
        assert client.get(HISTORY).json() == []
    assert written == []
    for route in API.keys() - OWNED.keys() - OWNED_WORKFLOW.keys() - OWNED_SERVER.keys():
        response = call(client, route)
        assert response.status_code == API[route], route
        assert response.streaming or "Private" not in response.text, route


@pytest.mark.parametrize("who", ["anonymous", "revoked token", "owner", "bare staff"])
def test_the_inbox_is_for_staff_who_have_its_permissions(call, caller, who):
    client = Api(token=caller(who).token)
    statuses = {call(client, route).status_code for route in INBOX}
    assert statuses == {401 if who in STRANGERS else 403}


@pytest.mark.parametrize("who", [*STRANGERS, "OAuth token"])
def test_without_a_good_token_the_whole_api_is_401(call, caller, who, settings):
    settings.AGENTS_API_FAILURES_PER_MINUTE = 0
    stranger = caller(who)
    client = Api(token=stranger.token)
    if stranger.visit:
        client.cookies = stranger.visit.client.cookies
    for route in API:
        response = call(client, route)
        assert refusal(response) == (401, "unauthenticated", None), route
        assert response["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize("closed", ["disabled", "limited"])
def test_a_closed_agent_hides_all_that_belongs_to_it(call, owner, agent, closed):
    client = Api(owner)
    if closed == "disabled":
        agent.enabled = False
        agent.save()
    else:
        agent.groups.add(Group.objects.create(name="support"))
    for route in OWNED | OF_THE_AGENT:
        assert refusal(call(client, route))[:2] == (404, "not_found"), route
    for route in LISTS:
        assert "helper" not in call(client, route).text


in_acme = pytest.mark.parametrize("tenant", ["acme"])


@in_acme
def test_a_member_uses_the_whole_api_in_each_tenant_apart(call, owner):
    client = Api(owner)
    for route in TENANT_LISTS - {"GET agents/"}:
        assert call(client, route).json()["results"] or route == "GET usage/", route
        assert call(client, route, "globex").json()["results"] == [], route
        assert client.get(f"{route[4:]}?tenant=").json()["results"] == [], route
    assert "Private" in call(client, f"GET {HISTORY}").text
    assert call(client, f"GET {HISTORY}", "globex").json() == client.get(HISTORY).json() == []
    for route in API:
        response = call(client, route)
        assert response.status_code == API[route], route
        if route in ("POST runs/", "POST conversations/", "POST schedules/", "POST workflows/"):
            assert response.json()["tenant"] == "acme", route


@in_acme
@pytest.mark.parametrize("how", LOSSES)
def test_a_former_member_reaches_nothing_of_the_tenants(call, caller, shut_out, how):
    client, browser = Api(token=caller("owner").token), caller("owner").browser()
    shut_out(how)
    hidden = [*OWNED, *OF_THE_AGENT]
    if how in ("left", "membership fails"):
        hidden += [*OWNED_WORKFLOW, "POST workflows/", *TENANT_LISTS]
        assert call(client, "GET workflows/", "").json()["results"] == []
        assert call(browser, "GET /chat/").status_code == 404
    for route in hidden:
        assert refusal(call(client, route))[:2] == (404, "not_found"), route
    for route in TENANT_LISTS - {"GET agents/", "GET workflows/", "GET usage/"}:
        listed = call(client, route, "").json()["results"]
        # A workflow has no agent, so only the loss of the tenant hides it.
        assert not [row for row in listed if row["agent"] or route in hidden], route
    assert "helper" not in call(client, "GET agents/").text
    assert call(browser, "GET /chat/helper/default/").status_code == 404
    elsewhere = call(client, "POST runs/", "globex").status_code
    assert elsewhere == (202 if how in ("left", "has_access") else 404)


@in_acme
@pytest.mark.parametrize("who", ["other user", "viewing staff", "superuser"])
def test_another_tenants_people_reach_nothing_until_they_join(call, caller, members, who):
    members[who], other = ["globex"], caller(who)
    other.user.user_permissions.add(Permission.objects.get(codename="change_approval"))
    Approval.objects.update(permission="agents_app.change_approval")
    client = Api(token=other.token)
    incidents = {"GET incidents/", "GET incidents/{incident}/"}
    for route in {*OWNED, *OWNED_WORKFLOW, *NAMING_A_TENANT} - incidents - PAGES.keys():
        assert refusal(call(client, route))[:2] == (404, "not_found"), route
    assert call(client, "GET approvals/", "").json()["results"] == []
    # These two are the admin's views of the site, by another road.
    unlimited = who == "superuser"
    assert call(client, "GET incidents/{incident}/").status_code == (200 if unlimited else 404)
    assert call(client, "GET /metrics").status_code == (200 if unlimited else 403)

    members[who] = ["acme"]
    assert call(client, "POST approvals/{approval}/").status_code == 409
    seen = call(client, "GET incidents/{incident}/").status_code
    assert (seen, call(client, "GET runs/{run}/").status_code) == (
        404 if who == "other user" else 200,
        404,
    )


def test_pages_and_probes(call, caller):
    for who in ("anonymous", "visitor", "revoked token", "owner", *OTHERS):
        client = caller(who).browser()
        column = {"anonymous": 0, "visitor": 0, "revoked token": 1}.get(who, 2)
        expected = {route: statuses[column] for route, statuses in PAGES.items()}
        if who == "owner":
            expected["GET /mcp-servers/{server}/authorise/"] = 200
        if who == "viewing staff":
            expected["GET /metrics"] = 200
        responses = {route: call(client, route) for route in PAGES}
        assert {route: got.status_code for route, got in responses.items()} == expected, who
        pages = [response.text for response in responses.values()]
        assert any("Private" in page for page in pages) == (who == "owner"), who
    probed = Api().get(PROBE)  # It is unwell without a worker.
    assert probed.status_code in (200, 503) and "Private" not in probed.text


@pytest.fixture
def admin_urls(ids):
    """By name. Each leads to a real row, where its model has one."""
    manifest = "---\nname: notes\ndescription: Private skill.\n---\nTake notes."
    library.save(library.package(manifest, {"a.txt": b"Private"}))
    models = {f"{m._meta.app_label}_{m._meta.model_name}": m for m in admin.site._registry}
    urls = {}
    for route, entry in patterns():
        if route.startswith("admin/") and entry.name:  # The others only redirect.
            model = models.get("_".join(entry.name.split("_")[: 2 + ("_app_" in entry.name)]))
            row = model and model._default_manager.order_by("pk").first()
            pk = ids["run"] if model is Run else row.pk if row else 1
            known = {"app_label": "agents_app", "object_id": pk, "pk": pk, "id": pk}
            known["file_id"] = Attachment.objects.values_list("pk", flat=True).first() or uuid4()
            kwargs = {name: known.get(name, 1) for name in entry.pattern.regex.groupindex}
            urls[entry.name] = reverse(f"admin:{entry.name}", kwargs=kwargs)
    assert urls.pop("login") and len(urls) > 100
    return urls


@pytest.mark.full
@pytest.mark.parametrize("who", ["anonymous", "visitor", "revoked token", "owner", "other user"])
def test_the_admin_sends_all_but_staff_to_its_sign_in(admin_urls, caller, who):
    client = caller(who).browser()
    del admin_urls["logout"]
    for name, url in admin_urls.items():
        for send in (client.get, client.post):
            assert send(url).get("Location", "").startswith("/admin/login/"), name


@pytest.mark.full
def test_staff_without_permissions_see_nothing_in_the_admin(admin_urls, caller):
    client = caller("bare staff").browser()
    del admin_urls["view_on_site"]  # Django's redirect, for models with a public page.
    shown = {}
    with writes() as written:
        for name in admin_urls.keys() - ANY_STAFF:
            for send in (client.get, client.post):
                reply = send(admin_urls[name])
                # Django's admin answers for a row that it cannot find by going to its index.
                missing = reply.get("Location") == admin_urls["index"]
                if reply.status_code not in (403, 404, 405) and not missing:
                    shown[name, send.__name__] = reply.status_code
    assert (shown, written) == ({}, [])
    assert "Private" not in client.get(admin_urls["index"]).text


@pytest.mark.full
def test_staff_who_may_only_view_change_nothing_in_the_admin(admin_urls, caller, ids):
    Approval.objects.update(status="pending")
    client = caller("viewing staff").browser()
    assert "Private" in client.get(admin_urls["agents_app_conversation_change"]).text
    with writes() as written:
        for name in admin_urls.keys() - {"logout"}:
            assert client.get(admin_urls[name]).status_code < 500, name
            assert client.post(admin_urls[name], {"post": "yes"}).status_code < 500, name
            assert written == [], name
        for model, model_admin in admin.site._registry.items():
            name = f"{model._meta.app_label}_{model._meta.model_name}_changelist"
            chosen = list(model._default_manager.values_list("pk", flat=True))
            for action in ("delete_selected", *(model_admin.actions or ())):
                form = {"action": action, "_selected_action": chosen, "post": "yes"}
                assert client.post(admin_urls[name], form).status_code < 500, (name, action)
                assert written == [], (name, action)
