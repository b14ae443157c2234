"""Server context that travels through a browser, which can neither read nor alter it."""

import json
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.cleaning import to_json
from agents_app.errors import Forbidden
from agents_app.models.fields import decrypt, encrypt

from . import validation

MAX_AGE = timedelta(hours=24)


def _scope(user_id: Any, agent_id: Any, tenant: str) -> str:
    return to_json([__name__, str(user_id), agent_id, tenant])


def sign(context: Mapping[str, Any], user_id: Any, agent_id: Any, tenant: str) -> str:
    """It is good for this user, agent and tenant alone."""
    checked = validation.sender(server_context=context).server_context
    claims = to_json({"context": checked, "issued": clock.now().timestamp()})
    return encrypt(_scope(user_id, agent_id, tenant) + claims)


def read(signed: Any, user_id: Any, agent_id: Any, tenant: str) -> dict[str, Any]:
    try:
        text = decrypt(signed) if isinstance(signed, str) else ""
    except (ImproperlyConfigured, ValueError):
        text = ""
    if text.startswith(scope := _scope(user_id, agent_id, tenant)):
        claims = json.loads(text.removeprefix(scope))
        if clock.now().timestamp() - claims["issued"] <= MAX_AGE.total_seconds():
            return dict(claims["context"])
    message = _("This page has expired, or is not for this chat. Reload the page.")
    raise Forbidden(message, field="signedContext")
