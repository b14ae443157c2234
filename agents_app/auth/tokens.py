"""API tokens. They are long and random, so a fast hash protects them."""

import hashlib
import secrets
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet

from agents_app import clock
from agents_app.db import sql
from agents_app.models import ApiToken

PREFIX = "dda_"
LAST_USED_PRECISION = timedelta(minutes=5)


def bearer_token(authorization: str) -> str | None:
    """None if the header is absent, or is of another scheme."""
    scheme, _space, secret = authorization.partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create(user: Any, name: str = "") -> tuple[ApiToken, str]:
    """The new row, and the token itself, which cannot be had again."""
    secret = PREFIX + secrets.token_urlsafe(32)
    token = ApiToken.objects.create(user=user, name=name, prefix=secret[:10], digest=digest(secret))
    return token, secret


def find(secret: str) -> ApiToken | None:
    """The token with its user, or None if it is unknown or revoked, or the user is inactive."""
    token = sql.token(digest(secret))
    if token is None or not token.user.is_active:
        return None
    now = clock.now()
    if token.last_used_at is None or now - token.last_used_at > LAST_USED_PRECISION:
        ApiToken.objects.filter(pk=token.pk).update(last_used_at=now)
    return token


def authenticate(secret: str) -> Any:
    token = find(secret)
    return token and token.user


def revoke(tokens: QuerySet[ApiToken]) -> int:
    """Also ends the sockets and streams that they opened."""
    in_force = list(tokens.filter(revoked_at=None))
    for token in in_force:
        token.revoked_at = clock.now()
        token.save(update_fields=["revoked_at"])  # its signal announces the revocation
    return len(in_force)
