"""What each server offers, as stored on its row, and which of it an agent gets."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from django.db.models import Q
from django.db.models.signals import post_save, pre_delete

from agents_app import clock
from agents_app.agents.base import declared_agents
from agents_app.cleaning import clean
from agents_app.conf import conf
from agents_app.db.connections import release_connection
from agents_app.engine import runner
from agents_app.models import AgentRecord, McpLink, McpServer
from agents_app.realtime.publish import SITE_TOPIC, publish_on_commit
from agents_app.tools.function import ToolError

from . import declared, oauth, schemas

logger = logging.getLogger(__name__)

RETRY_SECONDS = 30
MAX_INSTRUCTION_CHARS = 20_000

Listed = dict[str, Any]


class ToolUnknown(ToolError):
    """The server seems to say that it has no such tool, so its list may be out of date."""


@dataclass(frozen=True)
class Grant:
    """What one agent may do with one server."""

    server: McpServer
    names: Sequence[str]
    approvals: Sequence[str]
    timeout: float | None
    visible: bool = True

    @property
    def tools(self) -> list[Listed]:
        listed = self.server.catalogue.get("tools", [])
        return [tool for tool in listed if "*" in self.names or tool["name"] in self.names]

    def needs_approval(self, name: str) -> bool:
        return "*" in self.approvals or name in self.approvals


def servers_for(user: Any, agent_record: AgentRecord) -> list[tuple[McpServer, list[Listed]]]:
    """The servers whose tools this user gets from this agent, and those tools."""
    return [(grant.server, grant.tools) for grant in grants_for(user, agent_record)]


def grants_for(user: Any, record: AgentRecord) -> list[Grant]:
    """In order of id. The site's server hides a user's own that has the same id."""
    code = declared_agents.get(record.slug)
    uses, declarations = declared.uses_of(code) if code else {}, declared.declarations()
    usable = Q(server__owner=None) | Q(server__owner=user and user.pk)
    links = McpLink.objects.filter(usable, agent=record)
    chosen = {
        link.server: (link.tools, link.needs_approval) for link in links.select_related("server")
    }
    for server in McpServer.objects.filter(owner=None, server_id__in=uses):
        use, declaration = uses[server.server_id], declarations.get(server.server_id)
        if server in chosen or not (declaration and declared.collides(server, declaration)):
            names, approvals = chosen.get(server, (use.tools, ()))
            # A link may add to the approvals that the code requires, and never removes one.
            asks = ["*"] if use.needs_approval is True else use.needs_approval or ()
            chosen[server] = names, [*(approvals or ()), *asks]
    grants: dict[str, Grant] = {}
    for server in sorted(chosen, key=lambda row: (row.server_id, row.owner_id is not None)):
        key = server.server_id
        if server.enabled and (key in declarations or not server.declared):
            sources = () if server.owner_id else (uses.get(key), declarations.get(key))
            timeout = next((each.timeout for each in sources if each and each.timeout), None)
            names, approvals = chosen[server]
            visible = all(each.visible for each in sources if each)
            grants.setdefault(key, Grant(server, names, approvals or (), timeout, visible))
    return list(grants.values())


def refresh(server: McpServer) -> None:
    """Ask the server what it offers, and store that, or else why it could not be asked.

    A server that fails keeps its last catalogue, so a short outage changes no agent's tools.
    """
    from . import connections, discovery, errors  # They load the SDK, which is slow to import.

    release_connection()
    try:
        found = clean(connections.submit(discovery.discover(server)).result())
    except Exception as error:
        states = McpServer.State
        state = states.AUTHENTICATING if oauth.needs_authorisation(error) else states.FAILED
        fields = {"state": state, "error": errors.describe(error, server)}
        logger.warning("The MCP server %s is unavailable: %s", server.server_id, fields["error"])
    else:
        _drop_unusable(server, found["catalogue"])
        found["instructions"] = found["instructions"][:MAX_INSTRUCTION_CHARS]
        fields = {**found, "state": McpServer.State.READY, "error": ""}
    _store(server, **fields, checked_at=clock.now())


def refresh_soon(server: McpServer) -> Future[None]:
    return runner.prepare(partial(refresh, server), runner.Lane.LONG).submit()


def keep_fresh(servers: list[McpServer]) -> None:
    """Wait for the servers that were never asked, side by side. Renew the rest behind the turn."""
    first = [refresh_soon(server) for server in servers if server.checked_at is None]
    for server in servers:
        seconds = conf.MCP_CATALOGUE_SECONDS
        if server.state != McpServer.State.READY:
            seconds = min(seconds, RETRY_SECONDS)
        now = clock.now()
        if server.checked_at and now - server.checked_at >= timedelta(seconds=seconds):
            # Of all the turns that find it stale, one renews it.
            row = McpServer.objects.filter(pk=server.pk, checked_at=server.checked_at)
            if row.update(checked_at=now):
                refresh_soon(server)
    if first:
        release_connection()
        wait(first)


def _store(server: McpServer, **fields: Any) -> None:
    # What was learnt of one URL says nothing of another that the row was given meanwhile.
    McpServer.objects.filter(pk=server.pk, url=server.url).update(**fields)
    for name, value in fields.items():
        setattr(server, name, value)
    announce(server)


def _drop_unusable(server: McpServer, catalogue: dict[str, Any]) -> None:
    usable: dict[str, Listed] = {}
    for tool in catalogue["tools"]:
        try:
            if tool["name"] in usable:
                raise schemas.Unusable("an earlier tool has the same name")
            schemas.vet(tool.get("inputSchema"))
            usable[tool["name"]] = tool
        except Exception as error:
            reason = error if isinstance(error, schemas.Unusable) else "its schema cannot be read"
            catalogue["warnings"].append(f"The tool “{tool['name'][:200]}” is left out: {reason}.")
    catalogue["tools"] = list(usable.values())
    for warning in catalogue["warnings"]:
        if warning not in server.catalogue.get("warnings", ()):
            logger.warning("MCP server %s: %s", server.server_id, warning)


def announce(server: McpServer) -> None:
    """``save`` and ``delete`` do this by themselves, but a queryset's ``update`` does not."""
    owner = None if server.owner_id is None else str(server.owner_id)
    publish_on_commit({"type": "changed", "topic": SITE_TOPIC, "owner": owner})


def connect_signals() -> None:
    for model in (McpServer, McpLink):
        post_save.connect(_changed, sender=model)
        pre_delete.connect(_changed, sender=model)


def _changed(instance: McpServer | McpLink, raw: bool = False, **kwargs: Any) -> None:
    if not raw:
        announce(instance if isinstance(instance, McpServer) else instance.server)
