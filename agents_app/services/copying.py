"""Copying a conversation, up to one of its messages, into a new one.

The copy shares no row and no file with the original. It has no runs, so nothing in it can run.
"""

import re
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from django.db import IntegrityError, transaction
from django.db.models import Q, Sum
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.cleaning import to_json
from agents_app.engine import origin
from agents_app.errors import Conflict, NotFound, TooLarge
from agents_app.files import intake
from agents_app.models import Attachment, Compaction, Conversation, Message
from agents_app.models.fields import ByteLength
from agents_app.turns import submission
from agents_app.turns.branches import tree
from agents_app.turns.transcript import HIDDEN_CALLS, Part, is_settled

from . import branches, conversations, deletion, skills

MAX_MESSAGES = 10_000
MAX_BYTES = 50_000_000
MAX_FILES = 200
UNFINISHED = "Not finished: the conversation was copied before this call ended. It may have run."

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_KEPT = ("position", "uid", "role", "metadata", "unanswered", "digest", "time_zone", "created_at")


def copy(
    conversation: Conversation, message_id: Any, *, name: str = "", title: str = ""
) -> Conversation:
    """The new conversation has the shown messages up to and including this one."""
    origin.refuse_in_trial()
    where = (conversation.agent.slug, name or uuid4().hex, conversation.tenant)
    new = conversations.draft(conversation.owner, *where, only_public=True)
    if not new._state.adding:
        raise _taken()
    new.title = conversations.checked_title(new, title) if title else conversation.title
    messages, summary = _read(conversation, message_id, new)
    named = {found for message in messages for found in _UUID.findall(to_json(_content(message)))}
    files = _files_of(conversation, named)
    outputs = {pk: str(uuid4()) for pk in skills.output_ids(conversation) & named}
    try:
        with transaction.atomic():
            new.save(force_insert=True)
    except IntegrityError:
        raise _taken() from None
    # Until it is filled it is unused, so it is in no list, and the sweep takes it after a crash.
    try:
        ids = {str(file.pk): str(intake.copy(file, new).pk) for file in files}
        _fill(new, conversation, messages, summary, ids | outputs, outputs)
    except Exception:
        deletion.delete_conversation(new)
        raise
    return new


def _taken() -> Conflict:
    return Conflict(_("You already have a conversation of that name."), field="name")


def _read(
    conversation: Conversation, message_id: Any, new: Conversation
) -> tuple[list[Message], Compaction | None]:
    """Under the lock, so that the messages are all of one version."""
    with transaction.atomic():
        if (locked := submission.lock(conversation)) is None:
            raise NotFound(_("The conversation has been deleted."))
        end = branches.find(locked, message_id).position
        rows = tree.shown(locked.pk).filter(position__lte=end)
        size = rows.aggregate(size=Sum(ByteLength("parts"), default=0))["size"]
        if size > MAX_BYTES or rows.count() > MAX_MESSAGES:
            raise TooLarge(_("That is too much to copy. Copy from an earlier message."))
        new.version_id, new.preview = locked.version_id, locked.preview
        new.next_position = end + 2
        conversation.state = locked.state
        within = Q(position__lte=end) | Q(position=end + 1, step=0)
        summary = Compaction.objects.in_force(locked).filter(within).first()
        return list(rows.defer("terms")), summary


def _files_of(conversation: Conversation, named: set[str]) -> list[Attachment]:
    ids = [pk for pk in conversation.attachments.values_list("pk", flat=True) if str(pk) in named]
    if len(ids) > MAX_FILES:
        raise TooLarge(_("A copy can have %d files. Copy from an earlier message.") % MAX_FILES)
    return list(conversation.attachments.filter(pk__in=ids).defer("text"))


def _fill(
    new: Conversation,
    original: Conversation,
    messages: list[Message],
    summary: Compaction | None,
    file_ids: dict[str, str],
    output_ids: dict[str, str],
) -> None:
    copies = [
        Message(
            conversation=new,
            **{field: getattr(message, field) for field in _KEPT},
            **_with_ids(_content(message), file_ids),
        )
        for message in messages
    ]
    with transaction.atomic():
        if (locked := submission.lock(new)) is None:
            raise NotFound(_("The conversation has been deleted."))
        if locked.next_position != new.next_position:  # Somebody has written to it by its name.
            raise _taken()
        Message.objects.bulk_create(copies, tree.BATCH)
        skills.copy_outputs(original, new, output_ids)
        if summary:
            summary.pk, summary.conversation = None, new
            summary.summary = _with_ids(summary.summary, file_ids)
            summary.save(force_insert=True)
        new.attachments.update(expires_at=None)
        new.state, new.active_at = original.state, clock.now()
        new.edits, new.revision = locked.edits + 1, locked.revision + 1
        new.save(update_fields=["state", "active_at", "edits", "revision"])


def _content(message: Message) -> dict[str, Any]:
    replays = message.replays
    if replays and (hidden := replays.get(HIDDEN_CALLS)):
        open_calls = {part.get("toolCallId") for part in message.parts if not is_settled(part)}
        closed = {
            call: {"input": values.get("input", {})} if call in open_calls else values
            for call, values in hidden.items()
        }
        replays = {**replays, HIDDEN_CALLS: closed}
    parts = list(_closed(message.parts))
    return {"parts": parts, "replays": replays, "replaced_calls": message.replaced_calls}


def _closed(parts: list[Part]) -> Iterator[Part]:
    """Only the original can settle a call that is still open."""
    for part in parts:
        if "toolCallId" in part and not is_settled(part):
            kept = {k: v for k, v in part.items() if k not in ("approval", "output", "preliminary")}
            yield {"input": {}, **kept, "state": "output-error", "errorText": UNFINISHED}
        else:
            yield part


def _with_ids(value: Any, ids: dict[str, str]) -> Any:
    """A file's id is in its part, its URL, and the arguments of the calls that read it."""
    if ids and isinstance(value, str):
        return _UUID.sub(lambda found: ids.get(found[0], found[0]), value)
    if ids and isinstance(value, list):
        return [_with_ids(each, ids) for each in value]
    if ids and isinstance(value, dict):
        return {key: _with_ids(each, ids) for key, each in value.items()}
    return value
