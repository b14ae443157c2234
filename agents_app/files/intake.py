"""Checks a new file, from a user or a tool, and stores it as an attachment."""

import re
from collections.abc import Callable
from typing import Any

from django.db import DEFAULT_DB_ALIAS, IntegrityError, connections
from django.db.models import Sum
from django.urls import NoReverseMatch, reverse
from django.utils.translation import gettext as _

from agents_app.cleaning import clean_text
from agents_app.conf import conf
from agents_app.db.autocommit import in_transaction
from agents_app.errors import InvalidInput, NotFound, TooLarge
from agents_app.models import Attachment, Conversation
from agents_app.models.attachments import DATABASE, current_storage

from . import storage

MAX_NAME_CHARS = 150
# Control codes, and the marks that make a name read in another order than it is spelt.
_MISLEADING = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def url_of(attachment: Attachment) -> str:
    return reverse("agents_app:attachment-content", args=[attachment.id])


def check_size(size: int) -> None:
    if size > conf.MAX_FILE_BYTES:
        message = _("The file is larger than the limit of %d bytes.") % conf.MAX_FILE_BYTES
        raise TooLarge(message, field="file")


def part_for(attachment: Attachment) -> dict[str, Any]:
    try:
        url = url_of(attachment)
    except NoReverseMatch:  # the project does not serve the API
        url = ""
    details = {"id": str(attachment.id), "size": attachment.size}
    unread = {"unread": attachment.unread} if attachment.unread else {}
    return {
        "type": "file",
        "url": url,
        "mediaType": attachment.media_type,
        "filename": attachment.filename,
        "providerMetadata": {"agents": details | unread},
    }


def store(
    conversation: Conversation,
    filename: str,
    data: bytes,
    *,
    from_tool: bool = False,
    guard: Callable[[str, str], str] | None = None,
) -> Attachment:
    """Keep a file for a message or a result to come. Only a tool's may be in a transaction.

    ``guard`` is given a text and what it is, and returns what to keep of it.
    """
    from . import formats, pictures, reading  # late, as most turns have no file

    check_size(len(data))
    name = plain_name(filename)
    try:
        found = formats.examine(name, data)
    except (InvalidInput, TooLarge):
        if not (from_tool and data):
            raise
        found = reading.Document(Attachment.UNREADABLE)  # the user can still download it
    media_type, text, unread = found.media_type, found.text, found.unread
    scans = found.scans[: pictures.MAX_PAGES] if "image" in conf.FILE_KINDS else []
    if guard:
        name = plain_name(guard(name, "filename"))
        # The bytes would still hold what the guard took out, or what it was not shown.
        if (kept := guard(text, "file")) != text or found.has_unread_text:
            if not kept.strip():
                raise InvalidInput(_("“%s” is empty.") % name, field="file")
            if media_type != Attachment.TEXT:
                name = plain_name(f"{name}.txt")
            media_type, text, data = Attachment.TEXT, kept, kept.encode()
            scans = []
    if scans:
        shown = _("A model that takes images is shown these pages as pictures: %s.")
        unread = [*unread, shown % reading.listed(scans)]
    # No other storage would give the file up if an atomic tool's transaction rolled back.
    atomic = from_tool and in_transaction(connections[DEFAULT_DB_ALIAS])
    # The row comes first, so that the sweep knows of every file whatever happens next.
    try:
        attachment = Attachment.objects.create(
            conversation=conversation,
            filename=name,
            media_type=media_type,
            size=len(data),
            text=text,
            unread=unread or None,
            scans=scans or None,
            stored_in=DATABASE if atomic else current_storage(),
        )
    except IntegrityError:
        raise NotFound(_("The conversation has been deleted.")) from None
    return _save(attachment, conversation, data)


def copy(original: Attachment, conversation: Conversation) -> Attachment:
    """With bytes of its own, so that either can be deleted. What the storage lost stays lost."""
    data = storage.read(original)
    same = ("filename", "media_type", "size", "text", "unread", "scans", "digest", "created_at")
    attachment = Attachment.objects.create(
        conversation=conversation,
        stored_in=current_storage(),
        **{field: getattr(original, field) for field in same},
    )
    return attachment if data is None else _save(attachment, conversation, data)


def _save(attachment: Attachment, conversation: Conversation, data: bytes) -> Attachment:
    row = Attachment.objects.filter(pk=attachment.pk)
    try:
        _check_quota(conversation)
        attachment.path = storage.save(attachment, data)
    except storage.StorageTimeout:
        raise  # The file may yet arrive, so its row stays until it expires.
    except Exception:
        row.update(conversation=None)
        raise
    if not row.update(path=attachment.path):
        storage.delete(attachment)
        raise NotFound(_("The conversation has been deleted."))
    return attachment


def plain_name(filename: str) -> str:
    name = _MISLEADING.sub("", re.split(r"[/\\]", filename)[-1])
    return clean_text(name[-MAX_NAME_CHARS:]).strip() or "file"


def _check_quota(conversation: Conversation) -> None:
    if not (limit := conf.MAX_FILE_BYTES_PER_USER) or conversation.owner_id is None:
        return
    owned = Attachment.objects.filter(conversation__owner=conversation.owner_id)
    if owned.aggregate(total=Sum("size", default=0))["total"] > limit:
        message = _("Your files would pass the limit of %d bytes. Delete a conversation with some.")
        raise TooLarge(message % limit, field="file")
