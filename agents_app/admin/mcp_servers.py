"""The MCP servers that agents use, and which of their tools each agent gets."""

from functools import partial
from typing import Any
from urllib.parse import urlencode

from django.contrib import admin, messages
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, reverse
from django.utils.decorators import method_decorator
from django.utils.html import format_html, format_html_join
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _
from django.views.decorators.debug import sensitive_post_parameters, sensitive_variables

from agents_app.errors import AgentsError
from agents_app.mcp.client import access, declared
from agents_app.mcp.client.names import tool_names
from agents_app.models import McpLink, McpServer
from agents_app.services import mcp_authorising, mcp_servers

from .base import BaseAdmin
from .display import badge
from .mcp_forms import SECRET_FIELDS, LinkForm, ServerForm

TONES = {"ready": "completed", "authenticating": "waiting", "failed": "failed"}
DECLARED = _("This server is declared in code, which sets its name, id, address and headers.")


def chosen(names: list[str]) -> str:
    return str(_("all") if "*" in names else ", ".join(names) or _("none"))


def link_list(links: QuerySet[McpLink], side: str, site: str, **preset: Any) -> str:
    """Each link by its ``side``, and the way to add one."""
    rows = [
        (
            reverse(f"{site}:agents_app_mcplink_change", args=[link.pk]),
            getattr(link, side),
            _("Tools: %(tools)s. Need approval: %(approval)s.")
            % {"tools": chosen(link.tools), "approval": chosen(link.needs_approval)},
        )
        for link in links.select_related(side).order_by("pk")
    ]
    return format_html(
        '<div class="agents-uses">{}<a class="addlink" href="{}?{}">{}</a></div>',
        format_html_join("", '<div><a href="{}">{}</a> <span class="quiet">{}</span></div>', rows),
        reverse(f"{site}:agents_app_mcplink_add"),
        urlencode(preset),
        _("Give this agent a server") if side == "server" else _("Give it to an agent"),
    )


@admin.register(McpServer)
class McpServerAdmin(BaseAdmin):
    form = ServerForm
    list_display = ("name", "server_id", "status", "tool_count", "audience", "last_error")
    list_filter = ("state", "enabled")
    lookups = ("state", "enabled", "owner")
    list_select_related = ("owner",)
    ordering = ("name", "pk")
    search_fields = ("name", "server_id")
    raw_id_fields = ("owner",)
    actions = ("connect_selected",)
    confirmations = {"sign_out": _("Agents lose this server until someone authorises it again.")}
    stored_in = {
        "token": "encrypted_headers",
        "header_lines": "encrypted_headers",
        "client_id": "encrypted_oauth_client",
        "client_secret": "encrypted_oauth_client",
        "clear_secrets": "encrypted_headers",
    }

    def get_fieldsets(self, request: HttpRequest, obj: McpServer | None = None) -> Any:
        secrets = ["token", "header_lines", "client_id", "client_secret"]
        if obj is None:
            return [
                (None, {"fields": ["name", "address", "given_id", "owner"]}),
                (_("Credentials"), {"fields": secrets}),
            ]
        last = ["audience", "enabled", "agents"]
        fixed = ["name", "server_id", "transport", "shown_url", *last]
        if not self.has_change_permission(request, obj):
            return [(None, {"fields": fixed})]
        if obj.declared:
            client = ["stored", "client_id", "client_secret", "clear_secrets"]
            credentials = [(_("Credentials"), {"fields": client})] if obj.url else []
            return [(None, {"fields": fixed, "description": DECLARED}), *credentials]
        return [
            (None, {"fields": ["name", "address", "given_id", *last]}),
            (_("Credentials"), {"fields": ["stored", *secrets, "clear_secrets"]}),
        ]

    def get_readonly_fields(self, request: HttpRequest, obj: McpServer | None = None) -> Any:
        shown = ("server_id", "transport", "shown_url", "audience", "agents", "stored")
        return (*shown, "name") if obj and obj.declared else shown

    def get_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        form = super().get_form(request, *args, **kwargs)
        if owner := form.base_fields.get("owner"):
            owner.help_text = _("Blank for a server of the whole site.")
        form.user = request.user  # The class is made for each request.
        return form

    def has_delete_permission(self, request: HttpRequest, obj: McpServer | None = None) -> bool:
        fixed = obj and declared.declaration_of(obj)
        return not fixed and super().has_delete_permission(request, obj)

    def changelist_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        declared.sync_rows()
        return super().changelist_view(request, *args, **kwargs)

    @method_decorator([sensitive_post_parameters(*SECRET_FIELDS), sensitive_variables()])
    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        return super().changeform_view(request, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: McpServer, form: Any, change: bool) -> None:
        obj.pk = form.store().pk
        obj.refresh_from_db()
        if obj.enabled and obj.checked_at is None:
            transaction.on_commit(partial(self._connect, request, obj))

    def response_add(self, request: HttpRequest, obj: Any, *args: Any, **kwargs: Any) -> Any:
        plain = "_save" in request.POST and "_popup" not in request.POST
        if plain and self.has_view_permission(request, obj):
            return HttpResponseRedirect(self.address("change", obj.pk))
        return super().response_add(request, obj, *args, **kwargs)

    def form_context(self, request: HttpRequest, obj: McpServer | None) -> dict[str, Any]:
        if obj is None:
            return {}
        tools = obj.catalogue.get("tools", [])
        names = tool_names(obj.server_id, [tool["name"] for tool in tools])
        # Whoever authorises lends their own account, which suits only their own server.
        authorise = obj.owner_id in (None, request.user.pk) and access.authorise_url(obj)
        return {
            "status": self.status(obj),
            "tools": [(tool, names[tool["name"]]) for tool in tools],
            "warnings": obj.catalogue.get("warnings", []),
            "authorise_url": authorise and f"{authorise}?{urlencode({'next': request.path})}",
        }

    def get_urls(self) -> list[URLPattern]:
        buttons = [
            self.button("connect", self.connect_selected, self.has_change_permission),
            self.button("sign_out", self._sign_out, self.has_change_permission),
        ]
        for route in buttons:
            transaction.non_atomic_requests(route.callback)
        return [*buttons, *super().get_urls()]

    def _connect(self, request: HttpRequest, server: McpServer) -> None:
        try:
            server = mcp_servers.connect(server)
            outcome = f"{server.get_state_display()}. {server.error}"
        except AgentsError as error:
            outcome = str(error)
        ready = server.enabled and server.state == McpServer.State.READY
        level = messages.SUCCESS if ready else messages.WARNING
        self.message_user(request, Truncator(f"{server}: {outcome}").chars(300), level)

    def _sign_out(self, request: HttpRequest, servers: list[McpServer]) -> None:
        (server,) = servers
        mcp_authorising.sign_out(server)
        self.log_change(request, server, str(_("Signed out.")))
        self.message_user(request, _("Its OAuth tokens are forgotten."), messages.SUCCESS)

    @admin.action(description=_("Connect to selected servers"), permissions=["change"])
    def connect_selected(self, request: HttpRequest, servers: QuerySet[McpServer]) -> None:
        for server in servers:
            self._connect(request, server)

    @admin.display(description=_("state"))
    def status(self, server: McpServer) -> str:
        if not server.enabled:
            return badge("disabled", _("disabled"))
        return badge(TONES.get(server.state, "queued"), server.get_state_display())

    @admin.display(description=_("tools"))
    def tool_count(self, server: McpServer) -> int:
        return len(server.catalogue.get("tools", []))

    @admin.display(description=_("for"))
    def audience(self, server: McpServer) -> str:
        return str(server.owner or _("the whole site"))

    @admin.display(description=_("last error"))
    def last_error(self, server: McpServer) -> str:
        return Truncator(server.error).chars(120)

    @admin.display(description=_("URL"))
    def shown_url(self, server: McpServer) -> str:
        return access.shown_url(server, whole=False)

    @admin.display(description=_("Agents"))
    def agents(self, server: McpServer) -> str:
        return link_list(server.links.all(), "agent", self.admin_site.name, server=server.pk)

    @admin.display(description=_("Stored"))
    def stored(self, server: McpServer) -> str:
        try:
            names = [*server.headers, *([_("an OAuth client")] if server.oauth_client else [])]
        except ImproperlyConfigured as error:
            return str(error)
        return ", ".join(map(str, names)) or str(_("nothing"))


@admin.register(McpLink)
class McpLinkAdmin(BaseAdmin):
    """Reached from a server's page or an agent's, with the permissions of the server."""

    form = LinkForm
    list_display = ("__str__",)
    list_select_related = ("agent", "server")
    ordering = ("-pk",)
    autocomplete_fields = ("server",)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return False

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.is_manager(request.user, "view") or self.has_change_permission(request)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.is_manager(request.user, "change")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.has_change_permission(request)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.is_manager(request.user, "delete") or self.has_change_permission(request)

    def get_fields(self, request: HttpRequest, obj: McpLink | None = None) -> Any:
        if obj is None:
            return ["agent", "server"]
        editable = self.has_change_permission(request, obj)
        choice = ["tools", "needs_approval"] if editable else ["given", "approved"]
        return ["agent", "server", *choice]

    def get_readonly_fields(self, request: HttpRequest, obj: McpLink | None = None) -> Any:
        return ("agent", "server", "given", "approved") if obj else ()

    def save_model(self, request: HttpRequest, obj: McpLink, form: Any, change: bool) -> None:
        if not change:
            obj.tools = declared.first_tools(obj.agent.slug, obj.server) or obj.tools
        super().save_model(request, obj, form, change)

    def response_add(self, request: HttpRequest, obj: Any, *args: Any, **kwargs: Any) -> Any:
        """The tools can be listed only once the server is known."""
        self.message_user(request, _("Now choose the tools that the agent gets."))
        return HttpResponseRedirect(self.address("change", obj.pk))

    def response_post_save_change(self, request: HttpRequest, obj: Any) -> HttpResponseRedirect:
        page = reverse(f"{self.admin_site.name}:agents_app_mcpserver_change", args=[obj.server_id])
        return HttpResponseRedirect(page)

    @admin.display(description=_("Tools"))
    def given(self, link: McpLink) -> str:
        return chosen(link.tools)

    @admin.display(description=_("Need approval"))
    def approved(self, link: McpLink) -> str:
        return chosen(link.needs_approval)
