"""The API's routes, and its description of itself: its root, schema and documentation page."""

from functools import cache
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import include, path, reverse
from rest_framework.exceptions import NotAuthenticated
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.routers import Route, SimpleRouter

from . import openapi
from .agents import Agents, Skills
from .ai_sdk import views as ai_sdk
from .approvals import Approvals
from .attachments import Attachments
from .authentication import csrf_header
from .base import StrictView
from .conversations import Conversations
from .history import History
from .inbox import HandOvers
from .incidents import Incidents
from .mcp_oauth import authorise, callback, client_document
from .mcp_servers import McpServers
from .memories import Memories
from .monitoring import Metrics, healthz
from .oauth_grants import OAuthGrants
from .runs import Runs
from .schedules import Schedules
from .tickets import Tickets
from .usage import Usage
from .workflows import Workflows


class Router(SimpleRouter):
    """Also sends a POST to ``ID/`` to the ``decide`` of a resource that has one."""

    routes = [
        route._replace(mapping={**route.mapping, "post": "decide"})
        if isinstance(route, Route) and route.detail
        else route
        for route in SimpleRouter.routes
    ]


# A resource that is registered here is in the root and the schema too.
router = Router()
router.register("agents", Agents, "agent")
router.register("approvals", Approvals, "approval")
router.register("attachments", Attachments, "attachment")
router.register("conversations", Conversations, "conversation")
router.register("hand-overs", HandOvers, "hand-over")
router.register("incidents", Incidents, "incident")
router.register("mcp-servers", McpServers, "mcp-server")
router.register("memories", Memories, "memory")
router.register("oauth-grants", OAuthGrants, "oauth-grant")
router.register("runs", Runs, "run")
router.register("schedules", Schedules, "schedule")
router.register("skills", Skills, "skill")
router.register("tickets", Tickets, "ticket")
router.register("usage", Usage, "usage")
router.register("workflows", Workflows, "workflow")

resources = [path("api/v1/", include(router.urls)), *ai_sdk.urlpatterns]


class Root(StrictView):
    def get(self, request: Request) -> Response:
        lists = [prefix for prefix, viewset, _name in router.registry if hasattr(viewset, "list")]
        names = [*lists, "schema", "docs"]
        return Response({name: request.build_absolute_uri(f"{name}/") for name in names})


@cache
def _document() -> dict[str, Any]:
    return openapi.build(resources)


class Document(StrictView):
    def get(self, request: Request) -> Response:
        mount = reverse("agents_app:api-root").removesuffix("/api/v1/")
        return Response({**_document(), "servers": [{"url": mount or "/"}]})


class Docs(StrictView):
    def get(self, request: Request) -> HttpResponse:
        context = {"csrf_header": csrf_header()}
        return render(request, "agents_app/api_docs.html", context)

    def handle_exception(self, exc: Exception) -> Any:
        if isinstance(exc, NotAuthenticated):
            return redirect_to_login(self.request.get_full_path())
        return super().handle_exception(exc)


urlpatterns = [
    *resources,
    path("api/v1/", Root.as_view(), name="api-root"),
    path("api/v1/schema/", Document.as_view(), name="api-schema"),
    path("api/v1/docs/", Docs.as_view(), name="api-docs"),
    path("agents/<str:agent>/<str:name>/get-messages", History.as_view(), name="get-messages"),
    path("mcp-servers/<int:pk>/authorise/", authorise, name="mcp-authorise"),
    path("mcp-servers/oauth/<slug:issuer>/callback", callback, name="mcp-callback"),
    path("mcp-servers/oauth/client.json", client_document, name="mcp-client-document"),
    path("", include("agents_app.mcp.http_server.oauth.urls")),
    path("healthz", healthz, name="healthz"),
    path("metrics", Metrics.as_view(), name="metrics"),
]
