"""What a socket's client says of itself with a frame: its context, language and time zone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from django.utils.translation import gettext as _

from agents_app.errors import InvalidInput
from agents_app.models import Conversation
from agents_app.sender import Sender
from agents_app.services import signed_context, validation

FIELDS = ("tenant", "context", "signedContext", "language", "time_zone")


def sender_of(conversation: Conversation, usual: Sender, given: Mapping[str, Any]) -> Sender:
    """``usual`` is what holds for the whole socket, and ``given`` one request's fields."""
    if given.get("tenant") not in (None, conversation.tenant):
        message = _("This socket is for another tenant. Give “tenant” in its URL.")
        raise InvalidInput(message, field="tenant")
    server, client = usual.server_context, given.get("context")
    if (signed := given.get("signedContext")) is not None:
        scope = (conversation.owner_id, conversation.agent_id, conversation.tenant)
        server = {**signed_context.read(signed, *scope), **server}
    if client is None or isinstance(client, Mapping):
        client = {**usual.client_context, **(client or {})}
    language = given.get("language")
    return validation.sender(
        server_context=server,
        client_context=client,
        language=language if language and isinstance(language, str) else usual.language,
        time_zone=given.get("time_zone") or usual.time_zone,
    )


def in_zone(usual: Sender, name: str) -> Sender:
    """A browser may name a zone that this server lacks, and its user can do nothing about that."""
    try:
        return replace(usual, time_zone=validation.checked_zone(name))
    except InvalidInput:
        return usual
