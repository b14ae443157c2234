"""Adding, changing and removing the MCP servers that agents use.

``user`` is who asks. Without one the caller is the site's own code, which may do anything.
"""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.db import connection, transaction
from django.utils.translation import gettext as _

from agents_app.agents.base import declared_agents
from agents_app.agents.registry import ensure_row
from agents_app.agents.renaming import current_slug
from agents_app.auth import access
from agents_app.auth.access import Reach
from agents_app.conf import conf
from agents_app.errors import Conflict, Forbidden, NotFound, TooMany
from agents_app.mcp.client import catalogue, declared
from agents_app.mcp.client.access import is_manager, may_connect, owns
from agents_app.mcp.client.names import normalize_server_id
from agents_app.models import AgentRecord, McpLink, McpServer

from . import mcp_authorising, mcp_validation

MAX_SERVERS_PER_USER = 20


def add_server(
    name: str,
    url: str,
    *,
    id: str | None = None,
    user: Any = None,
    owner: Any = None,
    site_wide: bool = False,
    headers: Mapping[str, str] | None = None,
    oauth_client: Mapping[str, str] | None = None,
    agents: Iterable[mcp_validation.Use] = (),
) -> McpServer:
    """Store a Streamable HTTP server, or return the one that has this name and URL.

    It belongs to ``owner``, or else to ``user``, or else to the whole site.
    """
    owner = None if site_wide else owner or user
    trusted = user is None or is_manager(user, "add")
    if not trusted and not (conf.MCP_USERS_ADD_SERVERS and user.is_active):
        raise Forbidden(_("Only staff can add MCP servers."))
    if not trusted and owner != user:
        raise Forbidden(_("You can add MCP servers only for yourself."))
    name, url = mcp_validation.text(name, "name"), _url(url, trusted)
    wanted = None if id is None else mcp_validation.server_id(id)
    with _exclusive():
        theirs = McpServer.objects.filter(owner=owner)
        server = theirs.filter(name=name, url=url).first()
        if server is None:
            if not trusted and theirs.count() >= MAX_SERVERS_PER_USER:
                raise TooMany(_("You can have at most %d MCP servers.") % MAX_SERVERS_PER_USER)
            server = McpServer(name=name, url=url, owner=owner, trusted=trusted)
        elif wanted not in (None, server.server_id) or headers or oauth_client or agents:
            _check_may_change(user, server)
        if wanted or not server.pk:
            _give_id(server, wanted or _generated_id(name))
            server.id_was_generated = wanted is None
        _set_secrets(server, headers, oauth_client)
        server.save()
        _link(server, agents, user)
    return server


def change_server(
    server: McpServer,
    *,
    user: Any = None,
    name: str | None = None,
    url: str | None = None,
    id: str | None = None,
    enabled: bool | None = None,
    headers: Mapping[str, str] | None = None,
    oauth_client: Mapping[str, str] | None = None,
    agents: Iterable[mcp_validation.Use] | None = None,
) -> McpServer:
    """Change what is given. ``agents`` replaces the links, and ``{}`` clears a secret."""
    _check_may_change(user, server)
    trusted = user is None or is_manager(user, "change")
    url = None if url is None or url == server.url else _url(url, trusted)
    with _exclusive():
        server = access.get_one(McpServer.objects.select_for_update(), server.pk)
        known_as = server.name, server.url
        if name not in (None, server.name):
            _check_not_declared(server, "name")
            server.name = mcp_validation.text(name, "name")
        if url is not None and url != server.url:
            _move(server, url, trusted)
        others = McpServer.objects.filter(owner=server.owner_id).exclude(pk=server.pk)
        if known_as != (server.name, server.url) and others.filter(
            name=server.name, url=server.url
        ):
            raise Conflict(_("Another server has this name and URL."), field="name")
        if id is not None and id != server.server_id:
            _give_id(server, mcp_validation.server_id(id))
            server.id_was_generated = False
        if enabled is not None:
            server.enabled = enabled
        _set_secrets(server, headers, oauth_client)
        server.save()
        if agents is not None:
            dropped = server.links.exclude(agent__in=_link(server, agents, user))
            (dropped if trusted else dropped.filter(agent__in=Reach(user).agents)).delete()
    return server


def remove_server(server: McpServer, *, user: Any = None) -> None:
    """Its links, secrets and tokens go with it."""
    if not (user is None or owns(user, server) or is_manager(user, "delete")):
        raise Forbidden(_("Only staff can remove this server."))
    if declared.declaration_of(server):
        raise Conflict(_("This server is declared in code. Remove it there, or disable it."))
    McpServer.objects.filter(pk=server.pk).delete()


def connect(server: McpServer, *, user: Any = None) -> McpServer:
    """Ask the server for its tools now. The outcome is the ``state`` of the row returned."""
    if not (user is None or may_connect(user, server)):
        raise Forbidden(_("Only staff can connect this server."))
    if not server.enabled:
        raise Conflict(_("This server is disabled."))
    catalogue.refresh(server)
    return access.get_one(McpServer.objects.all(), server.pk)


@contextmanager
def _exclusive() -> Iterator[None]:
    """The rules span rows, so changes take turns. SQLite has one writer in any case."""
    with transaction.atomic():
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_xact_lock(hashtext('agents_app.mcp_servers'))")
        yield


def _check_may_change(user: Any, server: McpServer) -> None:
    if user is None or is_manager(user, "change"):
        return
    if not (owns(user, server) and (conf.MCP_USERS_ADD_SERVERS or is_manager(user, "add"))):
        raise Forbidden(_("You do not have the permission to change this server."))


def _check_not_declared(server: McpServer, field: str) -> None:
    if server.declared:
        message = _("This server is declared in code, which sets its “%s”.")
        raise Conflict(message % field, field=field)


def _url(value: Any, trusted: bool) -> str:
    from agents_app import safe_http  # It loads httpx2.

    url = mcp_validation.text(value, "url", safe_http.MAX_URL_LENGTH)
    safe_http.check_url(url, trusted)
    return url


def _generated_id(name: str) -> str:
    return f"{normalize_server_id(name)[:16].rstrip('-')}-{secrets.token_hex(3)}"


def _give_id(server: McpServer, wanted: str) -> None:
    if wanted == server.server_id:
        return
    _check_not_declared(server, "id")
    _check_code_follows(server, wanted)
    holders = McpServer.objects.filter(server_id=wanted)
    if holders.filter(owner=None) or holders.filter(owner=server.owner_id):
        raise Conflict(_("The id “%s” belongs to another server.") % wanted, field="id")
    if server.owner_id is None:
        # A user who took the id first must neither block the site's server nor shadow it.
        for other in holders:
            other.server_id, other.id_was_generated = _generated_id(wanted), True
            other.save(update_fields=["server_id", "id_was_generated"])
    server.server_id = wanted


def _check_code_follows(server: McpServer, wanted: str) -> None:
    """A class that names the old id would lose the tools, or the approvals that it requires."""
    if server.owner_id is not None:
        return
    for slug, agent in declared_agents.items():
        uses = declared.uses_of(agent)
        if server.server_id in uses and wanted not in uses:
            message = _(
                "The code of the agent “%(slug)s” names this server “%(old)s”. "
                "Add “%(new)s” to its mcp_servers, deploy, and then change the id."
            )
            names = {"slug": slug, "old": server.server_id, "new": wanted}
            raise Conflict(message % names, field="id")


def _move(server: McpServer, url: str, trusted: bool) -> None:
    """Nothing that was meant for one address may reach another."""
    _check_not_declared(server, "url")
    mcp_authorising.sign_out(server)
    server.url, server.trusted = url, trusted
    server.headers, server.oauth_client, server.catalogue, server.capabilities = {}, {}, {}, {}
    server.error = server.instructions = server.protocol_version = ""
    server.state, server.checked_at = McpServer.State.CONNECTING, None


def _set_secrets(server: McpServer, headers: Any, oauth_client: Any) -> None:
    if headers is not None:
        _check_not_declared(server, "headers")
        server.headers = mcp_validation.headers(headers)
        server.checked_at = None
    if oauth_client is not None:
        server.oauth_client = mcp_validation.oauth_client(oauth_client)


def _link(server: McpServer, uses: Iterable[mcp_validation.Use], user: Any) -> list[AgentRecord]:
    """What a use leaves unsaid stays as it was, so that a repeat undoes nobody's choice."""
    agents = []
    for slug, chosen in map(mcp_validation.use, uses):
        agent = _agent(slug, user)
        tools = declared.first_tools(agent.slug, server)
        first = {"tools": ["*"] if tools is None else tools, **chosen}
        McpLink.objects.update_or_create(
            server=server, agent=agent, defaults=chosen, create_defaults=first
        )
        agents.append(agent)
    return agents


def _agent(slug: str, user: Any) -> AgentRecord:
    ensure_row(slug := current_slug(slug))
    free = user is None or is_manager(user, "change")
    agent = (AgentRecord.objects if free else Reach(user).agents).filter(slug=slug).first()
    if agent is None:
        raise NotFound(_("There is no agent named “%s”.") % slug[:64], field="agents")
    return agent
