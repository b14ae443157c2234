"""API tokens, in a header or, where a client cannot set one, in the query string."""

from typing import Any

from django.conf import settings
from django.utils.translation import gettext as _
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed, Throttled
from rest_framework.request import Request

from agents_app.auth import tokens
from agents_app.conf import conf
from agents_app.models import ApiToken
from agents_app.services import tickets

from . import throttling

Identity = tuple[Any, ApiToken | tickets.Ticket]


class BearerAuthentication(BaseAuthentication):
    def secret(self, request: Request) -> str | None:
        return tokens.bearer_token(request.META.get("HTTP_AUTHORIZATION", ""))

    def identify(self, request: Request, secret: str) -> Identity | None:
        token = tokens.find(secret)
        return (token.user, token) if token else None

    def authenticate(self, request: Request) -> Identity | None:
        if (secret := self.secret(request)) is None:
            return None
        if identity := self.identify(request, secret):
            return identity
        # Only failures are refused: one bad client must not lock out all who share its address.
        address = request.META.get("REMOTE_ADDR", "")
        if seconds := throttling.count(f"address:{address}", conf.API_FAILURES_PER_MINUTE):
            raise Throttled(seconds, _("Too many unknown or revoked tokens from this address."))
        raise AuthenticationFailed(_("The token is unknown, expired or revoked."))

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class QueryAuthentication(BearerAuthentication):
    """For a route that names one conversation. It also takes a ticket for that conversation."""

    def secret(self, request: Request) -> str | None:
        return request.query_params.get("token") or None

    def identify(self, request: Request, secret: str) -> Identity | None:
        if not secret.startswith(tickets.PREFIX):
            return super().identify(request, secret)
        route = (request.parser_context or {})["kwargs"]
        tenant = request.query_params.get("tenant")
        ticket = tickets.read(secret, route["agent"], route["name"], tenant)
        return (ticket.user, ticket) if ticket else None


def csrf_header() -> str:
    return settings.CSRF_HEADER_NAME.removeprefix("HTTP_").replace("_", "-")
