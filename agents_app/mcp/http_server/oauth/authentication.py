"""How ``/mcp`` alone comes to accept an OAuth access token."""

from typing import Any

from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from agents_app.auth import oauth, tokens
from agents_app.conf import conf
from agents_app.models import OAuthGrant

from . import addresses


class OAuthAuthentication(BaseAuthentication):
    @sensitive_variables()
    def authenticate(self, request: Request) -> tuple[Any, OAuthGrant] | None:
        secret = tokens.bearer_token(request.headers.get("Authorization", ""))
        if not (conf.MCP_OAUTH and secret and secret.startswith(oauth.ACCESS_PREFIX)):
            return None
        if grant := oauth.authenticate(secret, addresses.resource(request)):
            return grant.user, grant
        # Not counted as a failure: a host's users share its address, and a 401 makes it refresh.
        raise AuthenticationFailed(_("The token is unknown, expired or revoked."))

    def authenticate_header(self, request: Request) -> str:
        if not conf.MCP_OAUTH:
            return "Bearer"
        sent = tokens.bearer_token(request.headers.get("Authorization", ""))
        return addresses.challenge(request, refused_token=sent is not None)
