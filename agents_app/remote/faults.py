"""Says what went wrong with a server, in words that hold no secret."""

from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

from django.core.exceptions import ImproperlyConfigured

from agents_app.conf import conf
from agents_app.models import McpServer

from . import declared
from .redaction import origins_only

MAX_CHARS = 1000


def describe(error: BaseException, server: McpServer) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return f"It did not answer within {conf.MCP_TIMEOUT:g} seconds."
    text = str(error) or type(error).__name__
    if (cause := str(error.__cause__ or "")) not in text:
        text = f"{text}: {cause}"
    text = origins_only(text)
    for secret in sorted(_secrets(server), key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    return text[:MAX_CHARS]


def _secrets(server: McpServer) -> set[str]:
    values = [value for _, value in parse_qsl(urlsplit(server.url).query)]
    with suppress(ImproperlyConfigured):
        values += [*server.headers.values(), server.oauth_client.get("client_secret", "")]
    if server.declared and (declaration := declared.declarations().get(server.server_id)):
        values += declaration.env.values()
    return {word for value in values for word in value.split() if len(word) > 6}
