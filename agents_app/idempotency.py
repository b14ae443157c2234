"""Tells a true repeat of a request from another request under the same key."""

import json
from typing import Any
from uuid import UUID

from django.conf import settings
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _

from .cleaning import to_json
from .errors import Conflict


class KeyReused(Conflict):
    def __init__(self, what: str, first: UUID | str) -> None:
        message = _("This key was first used with other input, for the %(what)s “%(id)s”.")
        super().__init__(message % {"what": what, "id": first})


def digest(sent: Any, secret: str | None = None) -> str:
    """Of a JSON value, whatever the order of its keys, and with 1.0 the same as 1.

    It is keyed, or a card number that a hook has since redacted could be found by guessing.
    """
    canonical = json.dumps(json.loads(to_json(sent), parse_float=_number), sort_keys=True)
    return salted_hmac("agents_app.idempotency", canonical, secret, algorithm="sha256").hexdigest()


def digests(sent: Any) -> list[str]:
    """Under the secret key, and then under each of its fallbacks."""
    return [digest(sent, key) for key in (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)]


def short_digest(sent: Any) -> str:
    """Enough for ``matches``, which compares it with one request at a time."""
    return digest(sent)[:12]


def matches(stored: str, sent: Any) -> bool:
    """A row from before digests were kept has none, and takes anything for its repeat."""
    return not stored or any(whole.startswith(stored) for whole in digests(sent))


def same(first: Any, second: Any) -> bool:
    """For input that is stored as it was sent, and so needs no digest beside it."""
    return digest(first) == digest(second)


def _number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number
