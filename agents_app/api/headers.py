"""Request headers that more than one transport has to know."""

from django.conf import settings


def bearer_token(authorization: str) -> str | None:
    """None if the header is absent, or is of another scheme."""
    scheme, _space, secret = authorization.partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


def csrf_header() -> str:
    return settings.CSRF_HEADER_NAME.removeprefix("HTTP_").replace("_", "-")
