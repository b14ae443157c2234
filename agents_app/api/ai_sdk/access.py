"""Tickets as bearer credentials, and the access check of a stream that one may have opened."""

from typing import Any

from rest_framework.request import Request

from agents_app.api.authentication import BearerAuthentication, Identity
from agents_app.api.sse import AccessCheck
from agents_app.auth import tokens
from agents_app.services import tickets


class TicketAuthentication(BearerAuthentication):
    """Takes an API token, or a ticket for the conversation that the request names."""

    def identify(self, request: Request, secret: str) -> Identity | None:
        if not secret.startswith(tickets.PREFIX):
            return super().identify(request, secret)
        # The signature comes first, so that no stranger has a body parsed.
        ticket = _read(request, secret) if tickets.is_signed(secret) else None
        return (ticket.user, ticket) if ticket else None


class TicketCheck(AccessCheck):
    """A stream outlasts its ticket's age limit, but nothing else that ends a ticket."""

    def _current_user(self) -> Any:
        if not isinstance(self.request.auth, tickets.Ticket):
            return super()._current_user()
        secret = tokens.bearer_token(self.request.headers["Authorization"]) or ""
        ticket = _read(self.request, secret, in_use=True)
        return ticket and ticket.user


def tenant_named(request: Request) -> Any:
    """None if it names none. The SDK sends no body when it resumes, so the URL may name it."""
    in_body = _field(request, "tenant") if request.method == "POST" else None
    return request.query_params.get("tenant") if in_body is None else in_body


def _field(request: Request, name: str) -> Any:
    return request.data.get(name) if isinstance(request.data, dict) else None


def _read(request: Request, secret: str, *, in_use: bool = False) -> tickets.Ticket | None:
    route = (request.parser_context or {})["kwargs"]
    name = route.get("name") or _field(request, "id")
    return tickets.read(secret, route["agent"], name, tenant_named(request), in_use=in_use)
