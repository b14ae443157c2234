"""The SDK's OAuth client, set up for one server. The SDK is slow to import, so that waits."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from agents_app.db.connections import in_thread
from agents_app.errors import InvalidInput
from agents_app.models import McpServer

from .credentials import Key, LoginStore

if TYPE_CHECKING:
    import httpx2
    from mcp.client.oauth import AuthContext, OAuthSteps, ServerSettings, StepContext, Tokens

CLIENT_NAME = "Django Durable Agents"
WANTED_SCOPES_SECONDS = 7 * 24 * 60 * 60


def needs_authorisation(error: BaseException) -> bool:
    """Whether a person must authorise the server, however the error was wrapped or grouped."""
    from mcp.client.oauth import AuthorizationRequiredError

    if isinstance(error, AuthorizationRequiredError):
        return True
    if isinstance(error, BaseExceptionGroup) and any(map(needs_authorisation, error.exceptions)):
        return True
    return error.__cause__ is not None and needs_authorisation(error.__cause__)


def client_document(url: str, redirect_uri: str) -> dict[str, Any]:
    """The client ID metadata document that is served at ``url``."""
    return {
        "client_id": url,
        "client_name": CLIENT_NAME,
        "redirect_uris": [redirect_uri.replace("{issuer_hash}", "cimd")],  # as the SDK does
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }


def uses_oauth(server: McpServer) -> bool:
    return server.transport == McpServer.Transport.HTTP and not any(
        name.lower() == "authorization" for name in server.headers
    )


@cache
def _steps() -> "OAuthSteps":
    from mcp.client.oauth import OAuthSteps

    class Steps(OAuthSteps):
        async def refresh(
            self, ctx: "StepContext", tokens: "Tokens", /, **params: str | None
        ) -> "Tokens":
            """Only a request knows the document's URL, so a worker takes it from the tokens.

            Without it, an issuer's failure to fetch the document would count as a lost grant.
            """
            if tokens.client and tokens.client.kind == "metadata_document":
                ctx = replace(ctx, client_metadata_url=tokens.client.client_id)
            return await super().refresh(ctx, tokens, **params)

    return Steps()


class OAuthClient:
    """Gets, sends and refreshes one server's tokens. ``http`` makes its guarded HTTP clients."""

    def __init__(
        self,
        server: McpServer,
        http: "Callable[[], httpx2.AsyncClient]",
        redirect_uri: str | None = None,
        store: LoginStore | None = None,
    ) -> None:
        self.server, self._http, self._redirect_uri = server, http, redirect_uri
        self._without_iss = False
        self.store = store or LoginStore(server.pk)
        self.registered = server.oauth_client
        self.issuer_key = Key("issuer", f"{server.url} {self.registered.get('client_id')}")
        self.scopes_key = Key("scopes", server.url)
        self._build()

    def _build(self, document_url: str | None = None) -> None:
        from mcp.client.oauth import OAuthApp

        server = self.server
        self.app = OAuthApp(
            CLIENT_NAME,
            store=self.store,
            redirect_uri=self._redirect_uri,
            client_metadata_url=document_url,
            server_settings=self._settings,
            steps=_steps(),
            http_client_factory=self._http,
        )
        # The SDK files tokens under all three, so neither a new URL nor a new owner finds them.
        self.auth = self.app.auth(server.url, user_id=str(server.pk), account=str(server.owner_id))

    async def start(self, session_id: str, document_url: str = "") -> tuple[str, str]:
        """Begin a login. Returns the URL for the browser, and the login's state."""
        if document_url.startswith("https://") and not self.registered:
            await self._offer_document(document_url)
        if self.registered and not await self.store.get(self.issuer_key):
            # Pinned at first use, so the server cannot later steer the client's secret elsewhere.
            issuer = (await self.auth.discover()).authorization_server.issuer
            await self.store.compare_and_set(self.issuer_key, None, issuer, None)
        wanted = await self.store.get(self.scopes_key) or ""
        request = await self.auth.start_authorization(
            session_id=session_id, additional_scopes=wanted.split()
        )
        return request.url, request.state

    async def _offer_document(self, url: str) -> None:
        """Be known by the client ID metadata document, unless registering is likelier to work."""
        from agents_app.safe_http import check_url

        issuer = (await self.auth.discover()).authorization_server
        if not issuer.client_id_metadata_document_supported:
            return
        if not issuer.registration_endpoint:
            # Without "iss", a hostile server could get a code that another issuer gave.
            self._without_iss = self.server.trusted
        else:
            try:
                await in_thread(check_url, url, False)
            except InvalidInput:
                return  # the issuer could not fetch it from a private network
        self._build(url)

    async def finish(self, callback_url: str, session_id: str) -> bool:
        """Exchange a callback's code for tokens. False if an earlier callback already did."""
        from mcp.client.oauth import AuthorizationFailedError

        try:
            result = await self.app.finish_authorization(
                callback_url, user_id=self.auth.user_id, session_id=session_id
            )
        except AuthorizationFailedError:
            # This callback may be forged, with the real one still to come.
            await in_thread(self.store.reopen)
            raise
        return not result.repeated

    async def note_wanted_scopes(self, response: "httpx2.Response") -> None:
        """Keep the scopes that a refusal asks for: the next login starts in another process."""
        from mcp.client.oauth import Challenge

        challenge = Challenge.from_response(response, self.server.url)
        if challenge and challenge.insufficient_scope and challenge.scopes:
            old = await self.store.get(self.scopes_key)
            wanted = " ".join(challenge.scopes)
            await self.store.compare_and_set(self.scopes_key, old, wanted, WANTED_SCOPES_SECONDS)

    async def _settings(self, context: "AuthContext") -> "ServerSettings | None":
        from mcp.client.oauth import RegisteredClient, ServerSettings

        if self._without_iss:
            return ServerSettings(allow_fixed_redirect_uri=True)
        if not self.registered or not (issuer := await self.store.get(self.issuer_key)):
            return None
        client = RegisteredClient(
            issuer=issuer,
            client_id=self.registered["client_id"],
            client_secret=self.registered.get("client_secret") or None,
        )
        return ServerSettings(client=client)
