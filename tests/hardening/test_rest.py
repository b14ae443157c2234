"""Requests generated from the OpenAPI schema, valid and not, never get a server error."""

import socket
from urllib.parse import urlsplit

import pytest
from django.contrib.auth.models import Permission
from django.core.wsgi import get_wsgi_application
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from agents_app.models import AgentRecord, Incident, McpLink, McpServer, Memory
from agents_app.services import attachments, conversations, inbox, schedules
from skills_app.models import StoredFile
from tests.api.conftest import Api, answered
from tests.api.routines import gate
from tests.api.support import waiting
from tests.chat.support import user_message
from tests.mcp.http_server.oauth.support import granted

from .support import examples

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore:StreamingHttpResponse")]


@pytest.fixture
def ids(transactional_db, owner):
    """The id of a real row of each resource."""
    agent = AgentRecord.objects.create(slug="helper")
    run, approval = answered(owner), waiting(owner)
    server = McpServer.objects.create(server_id="shared", name="S", url="https://mcp.invalid/")
    McpLink.objects.create(server=server, agent=agent)
    owner.is_staff = True  # for the inbox
    owner.save()
    owner.user_permissions.set(Permission.objects.filter(codename__regex="handover|view_convers"))
    held = conversations.open_conversation(owner, "helper", "held")
    return {
        "agents": agent.slug,
        "approvals": approval.id,
        "attachments": attachments.store(run.conversation, "a.txt", b"Words").id,
        "chat": agent.slug,
        "{agent}": "default",
        "conversations": run.conversation_id,
        "files": StoredFile.objects.create(scope=run.conversation_id, path="a", size=0).id,
        "hand-overs": inbox.hand_over(held)[0].id,
        "incidents": Incident.objects.create(run=run, cause="stall").id,
        "mcp-servers": server.server_id,
        "memories": Memory.objects.create(owner=owner, agent=agent, text="Likes tea").id,
        "messages": run.input["messages"][0],
        "oauth-grants": granted(owner)[0].id,
        "runs": run.id,
        "schedules": schedules.schedule(owner, "helper", "Later", every=600).id,
        "workflows": gate.start(user=owner).id,
    }


@pytest.fixture
def contacted(ids, settings, monkeypatch):
    """Blocks and lists each look-up and connection, except those to the database and Redis."""
    ours = {int(settings.DATABASES["default"].get("PORT") or 0)}
    ours |= {urlsplit(settings.CELERY_BROKER_URL).port}
    ours -= {0, None}
    attempts, look_up, connect = [], socket.getaddrinfo, socket.socket.connect

    def check(host, port, *_rest):
        if host not in ("127.0.0.1", "localhost") or int(port or 0) not in ours:
            attempts.append((host, port))
            raise OSError("This test connects to nothing.")

    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: check(*a) or look_up(*a, **k))
    monkeypatch.setattr(socket.socket, "connect", lambda s, to: check(*to) or connect(s, to))
    return attempts


def aim_at_real_rows(case, ids):
    segments = case.path.split("/")
    for name in case.path_parameters or ():
        case.path_parameters[name] = str(ids[segments[segments.index(f"{{{name}}}") - 1]])
    if isinstance(case.body, dict):
        real = {"agent": "helper", "workflow": "gate"}
        if "/chat/" in case.path:
            real["messages"] = [user_message("Hello")]
        case.body |= {name: value for name, value in real.items() if name in case.body}


def test_no_generated_request_is_a_server_error(owner, ids, contacted, settings, monkeypatch):
    import schemathesis

    # No worker runs here, so a chat's stream would wait for ever.
    monkeypatch.setattr("agents_app.api.ai_sdk.stream._rests_at", lambda run, position: True)
    settings.AGENTS_MAX_WAIT_SECONDS = 0.01
    settings.AGENTS_API_REQUESTS_PER_MINUTE = 10**6
    api, site = Api(owner), get_wsgi_application()
    statuses, failed, reached = set(), [], set()
    schema = schemathesis.openapi.from_dict(api.get("schema/").json())
    operations = [result.ok() for result in schema.get_all_operations()]
    # What destroys a row comes last, and the conversation, which holds the others, last of all.
    operations.sort(
        key=lambda op: (op.method == "delete", "cancel" in op.path, "conversations" in op.path)
    )
    for operation in operations:
        modes = [operation.as_strategy(generation_mode=m) for m in schemathesis.GenerationMode]

        def send(case, real):
            if real:
                aim_at_real_rows(case, ids)
            response = case.call(app=site, headers={"Authorization": f"Bearer {api.token}"})
            statuses.add(response.status_code)
            reached.add(case.operation.label)
            if response.status_code >= 500:
                failed.append((case.method, case.formatted_path, case.query, case.body))

        explore(send, st.one_of(modes), 6 if takes_more_than_an_id(operation) else 3)

    assert failed == []
    assert reached == {operation.label for operation in operations}
    assert {200, 400, 403, 404} <= statuses and {201, 202} & statuses
    assert 401 not in statuses
    assert contacted == []
    assert [server.url for server in McpServer.objects.all()] == ["https://mcp.invalid/"]


def takes_more_than_an_id(operation):
    declared = operation.definition.raw
    places = {parameter["in"] for parameter in declared.get("parameters", ())}
    return "requestBody" in declared or bool(places - {"path"})


def explore(send, cases, count):
    # Requests change the rows, so a failure could not be replayed to shrink it.
    once = settings(examples(count), phases=[Phase.generate])
    once(given(cases, st.sampled_from([True, True, False]))(send))()
