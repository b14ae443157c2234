"""Storing users' files, putting them in messages, and deleting them."""

import hashlib
import re
from base64 import b64decode
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import unquote_to_bytes

from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from agents_app import clock, idempotency
from agents_app.agents.input_guard import InputGuard
from agents_app.auth import access
from agents_app.conf import conf
from agents_app.db import sql
from agents_app.errors import AgentsError, Conflict, InvalidInput, NotFound, Refused, TooLarge
from agents_app.files import intake, storage
from agents_app.files.intake import check_size, part_for, plain_name, url_of
from agents_app.models import Attachment, Conversation, Message, ToolCall
from agents_app.models.attachments import in_a_day
from agents_app.sender import Sender

from .validation import FilePart

__all__ = [
    "Resolver",
    "check_size",
    "discard",
    "is_from_tool",
    "parts_for",
    "prune",
    "store",
    "url_of",
    "visible_to",
    "withdraw",
]

PRUNE_REASONS = ("expires_at IS NOT NULL", "conversation_id IS NULL", "stored_in = ''")
PRUNE_BATCH = 100
_OWN_URL = re.compile(r"/attachments/([0-9a-f-]{36})/content/\Z")

Wire = dict[str, Any]


def visible_to(user: Any) -> QuerySet[Attachment]:
    return Attachment.objects.filter(conversation__in=access.conversations_for(user)).defer("text")


def store(
    conversation: Conversation, filename: str, data: bytes, sender: Sender | None = None
) -> Attachment:
    """Keep a user's file, or what ``guard_input`` leaves of it, for a message to come."""
    guard = InputGuard(conversation, sender)
    file = intake.store(conversation, filename, data, guard=guard.check if guard.defined else None)
    guard.record()
    return file


def parts_for(conversation: Conversation, ids: Sequence[Any]) -> list[FilePart]:
    """The message parts for these uploads of the conversation."""
    _check_count(len(ids))
    return [_part(_find(conversation, attachment_id)) for attachment_id in ids]


class Resolver:
    """Gives the messages of one request the server's own part for each file, storing new ones."""

    def __init__(self, conversation: Conversation, sender: Sender | None = None) -> None:
        self._conversation, self._sender = conversation, sender
        self._examined = 0

    def resolve(self, message: Wire) -> Wire:
        parts = message.get("parts")
        if message.get("role") != "user" or not isinstance(parts, list):
            return message
        _check_count(sum(map(_is_file, parts)))
        checked = [_part(self._named_by(part)) if _is_file(part) else part for part in parts]
        return {**message, "parts": checked}

    def readable(self, messages: Sequence[Wire]) -> list[Wire]:
        """A message with a refused file is left as it came, for ``UserMessage`` to refuse."""
        resolved = list(messages)
        for index in reversed(range(len(messages))):
            try:
                resolved[index] = self.resolve(messages[index])
            except AgentsError as error:
                if isinstance(error, Refused) and error.failed:
                    raise  # The guard has not decided, so the message must not be dropped.
        return resolved

    def parts_of(self, files: Sequence[tuple[str, bytes]]) -> list[FilePart]:
        """For files that code gives by name and content."""
        _check_count(len(files))
        return [_part(self._inline(plain_name(name), data)) for name, data in files]

    def _named_by(self, part: Wire) -> Attachment:
        url, filename = part.get("url"), part.get("filename") or ""
        if not isinstance(url, str) or not isinstance(filename, str):
            raise InvalidInput(_("A file's “url” and “filename” must be text."), field="parts")
        if url.startswith("data:"):
            return self._inline(plain_name(filename), _decode(url))
        if own := _OWN_URL.search(url):
            return _find(self._conversation, own[1])
        message = _("A file's “url” must be an upload's, or a data: URL. No other is fetched.")
        raise InvalidInput(message, field="parts")

    def _inline(self, name: str, data: bytes) -> Attachment:
        # An earlier release stored the plain hash, from which redacted text could be guessed.
        plain = hashlib.sha256(name.encode() + b"\0" + data).hexdigest()
        digest, *older = idempotency.digests(plain)
        same = self._conversation.attachments.filter(digest__in=[digest, *older, plain])
        same = same.defer("text")
        if known := same.first():
            return known
        # Examining a file is slow, so a long transcript may bring no more than one message may.
        self._examined += 1
        _check_count(self._examined)
        attachment = store(self._conversation, name, data, self._sender)
        row = Attachment.objects.filter(pk=attachment.pk)
        try:
            with transaction.atomic():
                row.update(digest=digest)
        except IntegrityError:  # Another tab sent it at the same moment.
            row.update(conversation=None)
            return same.first() or attachment
        return attachment


def _is_file(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "file"


def _check_count(count: int) -> None:
    if count > conf.MAX_FILES_PER_MESSAGE:
        message = _("The message has %(count)d files; the limit is %(limit)d.")
        numbers = {"count": count, "limit": conf.MAX_FILES_PER_MESSAGE}
        raise TooLarge(message % numbers, field="attachments")


def _decode(url: str) -> bytes:
    header, _comma, payload = url.partition(",")
    try:
        data = unquote_to_bytes(payload)
        return b64decode(data, validate=True) if header.endswith(";base64") else data
    except ValueError:
        raise InvalidInput(_("A file's data: URL is malformed."), field="parts") from None


def _find(conversation: Conversation, attachment_id: Any) -> Attachment:
    try:
        return access.get_one(conversation.attachments.defer("text"), attachment_id)
    except NotFound:
        message = _("This conversation has no such attachment. Upload the file again.")
        raise NotFound(message, field="attachments") from None


def _part(attachment: Attachment) -> FilePart:
    if attachment.expires_at:
        # The sweep must not take it while its message is on the way to the database.
        row = Attachment.objects.filter(pk=attachment.pk, expires_at__isnull=False)
        row.update(expires_at=in_a_day())
    return FilePart(part_for(attachment))


def _mention(attachment: Attachment) -> str:
    # Parts are stored as compact JSON, in which a quote that someone typed is escaped.
    return f'"agents":{{"id":"{attachment.id}"'


def _in_message(attachment: Attachment, role: str) -> bool:
    return Message.objects.filter(
        conversation=attachment.conversation_id, role=role, parts__contains=_mention(attachment)
    ).exists()


def _in_use(attachment: Attachment) -> bool:
    return _in_message(attachment, Message.Role.USER)


def is_from_tool(attachment: Attachment) -> bool:
    calls = ToolCall.objects.filter(run__conversation=attachment.conversation_id)
    return (
        _in_message(attachment, Message.Role.ASSISTANT)
        or calls.filter(output__contains=_mention(attachment)).exists()
    )


def withdraw(attachment: Attachment) -> None:
    """Give up an upload that was never sent. The sweep deletes its file."""
    if _in_use(attachment) or is_from_tool(attachment):
        raise Conflict(_("A message uses this file. It goes when its conversation does."))
    Attachment.objects.filter(pk=attachment.pk).update(conversation=None)


def discard(conversation: Conversation, parts: Iterable[Wire]) -> None:
    """Erase the files that came inside a refused message. An upload may still be sent."""
    ids = [part["providerMetadata"]["agents"]["id"] for part in parts if part["type"] == "file"]
    inline = conversation.attachments.filter(pk__in=ids).exclude(digest="").defer("text")
    unused = [file for file in inline if not _in_use(file)]
    Attachment.objects.filter(pk__in=[file.pk for file in unused]).update(conversation=None)
    storage.erase_all(unused)


def prune() -> bool:
    """Delete one batch of the files that nothing needs. Returns whether more may remain."""
    if not sql.any_rows(*(f"agents_app_attachment WHERE {reason}" for reason in PRUNE_REASONS)):
        return False
    due = Attachment.objects.filter(expires_at__lte=clock.now(), conversation__isnull=False)
    expired = list(due.defer("text")[:PRUNE_BATCH])
    for attachment in expired:
        field = "expires_at" if _in_use(attachment) else "conversation"
        due.filter(pk=attachment.pk).update(**{field: None})
    # In random order, so that files which cannot be deleted do not hold up the rest for ever.
    orphans = Attachment.objects.filter(conversation=None).only("path", "stored_in").order_by("?")
    erased = storage.erase_all(orphans[:PRUNE_BATCH])
    return storage.place_one() or PRUNE_BATCH in (len(expired), erased)
