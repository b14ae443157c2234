"""Logging in to an MCP server with OAuth, from a user's browser, and signing out again."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from asgiref.sync import async_to_sync
from django.db import transaction
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables

from agents_app.db.connections import release_connection
from agents_app.errors import Conflict, Forbidden, Gone, InvalidInput, NotFound, TooMany
from agents_app.mcp.client import access, catalogue, credentials, grants
from agents_app.mcp.client.credentials import Key, Store
from agents_app.mcp.client.oauth import OAuthClient, uses_oauth
from agents_app.models import McpServer

T = TypeVar("T")

LOGIN = "login"
LOGIN_SECONDS = 60 * 60
MAX_LOGINS = 30
STEP_SECONDS = 45


@dataclass(frozen=True)
class Outcome:
    server: McpServer
    next_url: str
    repeated: bool


def get_server(user: Any, pk: int) -> McpServer:
    """The server, if this user may authorise it: its owner, or staff for a site-wide one."""
    server = McpServer.objects.filter(pk=pk).first()
    if not server or not user.is_active or server.owner_id not in (None, user.pk):
        raise NotFound(_("There is no such MCP server."))
    if server.owner_id is None and not access.is_manager(user, "change"):
        raise Forbidden(_("Only staff who may change MCP servers can authorise this one."))
    if not uses_oauth(server):
        raise Conflict(
            _("Only an HTTP server without an Authorization header can be authorised with OAuth.")
        )
    return server


def start(user: Any, pk: int, redirect_uri: str, next_url: str = "", document_url: str = "") -> str:
    """Begin a login, and return where to send the browser. Tokens that work go on working."""
    server = get_server(user, pk)
    if credentials.unexpired().filter(server=server, kind=LOGIN).count() >= MAX_LOGINS:
        raise TooMany(
            _("This server has had %(limit)d logins in an hour. Try again later.")
            % {"limit": MAX_LOGINS}
        )
    client = _oauth_client(server, redirect_uri)
    url, state = _step(client.start, str(user.pk), document_url)
    login = {"user": str(user.pk), "url": server.url, "next": next_url}
    Store(server.pk).swap(Key(LOGIN, state), None, json.dumps(login), LOGIN_SECONDS)
    return url


@sensitive_variables()
def finish(user: Any, state: str, callback_url: str) -> Outcome:
    """Take the browser's return. Only the right user's callback reaches the pending login."""
    row = credentials.unexpired().filter(key=str(Key(LOGIN, state))).first()
    if not row or not (stored := credentials.value_of(row)):
        raise Gone(_("This login is unknown or has expired. Nothing was changed."))
    login = json.loads(stored)
    if login["user"] != str(user.pk):
        raise Forbidden(_("Someone else started this login. Nothing was changed."))
    server = get_server(user, row.server_id)
    if login["url"] != server.url:
        raise Conflict(_("The server's URL changed during this login. Authorise it again."))
    exchanged = _step(_oauth_client(server).finish, callback_url, str(user.pk))
    # A repeat may follow a process that died between storing the tokens and connecting.
    if exchanged or server.state != McpServer.State.READY:
        catalogue.refresh(server)
    return Outcome(server, login["next"], repeated=not exchanged)


def sign_out(server: McpServer) -> None:
    """Revoke the server's tokens, and forget them, its client registration and pending logins."""
    with transaction.atomic():
        if grants.give_up(server) and uses_oauth(server):
            server.state, server.error = McpServer.State.AUTHENTICATING, ""
            server.save(update_fields=("state", "error"))


@sensitive_variables()
def _oauth_client(server: McpServer, redirect_uri: str | None = None) -> OAuthClient:
    from agents_app.mcp.client.http_client import oauth_client  # It loads httpx2.

    return oauth_client(server, redirect_uri)


def _step(step: Callable[..., Awaitable[T]], *args: str) -> T:
    from mcp.client.oauth import OAuthError

    async def run() -> T:
        return await asyncio.wait_for(step(*args), STEP_SECONDS)

    release_connection()
    try:
        return async_to_sync(run)()
    except TimeoutError:
        raise InvalidInput(_("The authorisation server took too long to answer.")) from None
    except OAuthError as error:
        raise InvalidInput(_explain(error)) from None


def _explain(error: Any) -> str:
    """The SDK's messages hold no secrets. A server's ``error_description`` may, so it stays out."""
    import httpx2
    from mcp.client.oauth import PreRegistrationRequiredError

    if isinstance(error, PreRegistrationRequiredError):
        return _(
            "%(issuer)s does not register clients by itself. Register one there with the redirect "
            "URI %(uri)s, then give this server its client id and secret. A client ID metadata "
            "document can take their place only if this site is opened over HTTPS and, for a "
            "server that a user added, the issuer supports “iss” (RFC 9207)."
        ) % {"issuer": error.issuer, "uri": error.redirect_uri}
    if error.reason == "access_denied":
        return _("Access was declined at the authorisation server.")
    cause = error.__cause__
    while cause is not None and not isinstance(cause, httpx2.ConnectError):
        cause = cause.__cause__
    reason = f"{error}: {cause}" if cause else str(error)
    return _("Authorisation failed. %(reason)s") % {"reason": reason}
