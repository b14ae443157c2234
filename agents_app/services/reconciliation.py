"""What the server takes from a client's copy of the transcript.

Only the user's own words. Answers, tool calls, their results and approvals are never read from it,
so no stale or forged copy can move one backwards or make one up.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import F
from django.utils.translation import gettext as _

from agents_app.agents import hooks
from agents_app.agents.input_guard import InputGuard
from agents_app.conf import conf
from agents_app.errors import AgentsError, InvalidInput, NotFound
from agents_app.models import Compaction, Conversation, Message
from agents_app.models.conversations import NO_VERSION
from agents_app.sender import Sender
from agents_app.turns import posts, submission
from agents_app.turns.requests import sources

from .input_guard import check_transcript
from .validation import FilePart, UserMessage

Wire = dict[str, Any]


class Changes(NamedTuple):
    added: list[UserMessage]
    reworded: list[UserMessage]


def as_transcript(messages: Any) -> list[Wire]:
    if not isinstance(messages, list) or not all(isinstance(m, dict) for m in messages):
        raise InvalidInput(_("“messages” must be a list of messages."))
    return messages


def readable(messages: Sequence[Wire]) -> list[UserMessage]:
    """The user messages among these, less any that were refused when they were first sent."""
    questions = {}
    for message in messages:
        if message.get("role") == "user":
            with suppress(AgentsError):
                question = UserMessage.from_wire(message)
                questions[question.id] = question
    return list(questions.values())


def unanswered(messages: Sequence[Wire]) -> list[Wire]:
    """The user messages with which a transcript ends."""
    tail = list(takewhile(lambda message: message.get("role") == "user", reversed(messages)))
    return tail[: conf.MAX_QUEUED_TURNS][::-1]


def reconcile(stored: Mapping[str, Any], sent: Sequence[Wire]) -> Changes:
    """``stored`` has every known id, with the message's parts if its user may reword it."""
    return Changes(
        added=[m for m in readable(unanswered(sent)) if m.id not in stored],
        reworded=[m for m in readable(sent) if stored.get(m.id) not in (None, m.parts)],
    )


def upsert(conversation: Conversation, messages: Any, sender: Sender | None = None) -> int | None:
    """Store new and reworded user messages, without a turn. Returns the new count of edits."""
    sent = as_transcript(messages)[-conf.SNAPSHOT_MESSAGES :]
    # Words that a before_turn guard has passed must not be swapped for others afterwards.
    guarded = hooks.defines(conversation.agent.slug, "before_turn")
    guard = InputGuard(conversation, sender)
    if guard.defined:
        sent, digests = _checked(guard, conversation, sent)
    else:
        digests = {}
    with transaction.atomic():
        if (locked := submission.lock(conversation)) is None:
            raise NotFound(_("The conversation has been deleted."))
        stored = dict.fromkeys(map(str, locked.runs.unfinished().values_list("id", flat=True)))
        # Nor must those that a person has been shown.
        ends = locked.hand_overs.values_list("end_position", flat=True)
        judged = max((end or locked.next_position for end in ends), default=0) - 1
        theirs = {m.id: m.parts for m in readable(sent)}
        stale = set()  # A client that has yet to hear of an edit must not undo it in place.
        for message in locked.messages.filter(uid__in=theirs).order_by("-superseded"):
            is_version = message.superseded and message.follows != NO_VERSION
            if is_version and message.parts == theirs[message.uid]:
                stale.add(message.uid)
            own = message.role == Message.Role.USER and not message.metadata
            own &= message.position > judged and message.uid not in stale
            stored[message.uid] = (
                message.parts if own and not (guarded or message.superseded) else None
            )
        added, reworded = reconcile(stored, sent)
        if not added and not reworded:
            return None
        for question in reworded:
            row = locked.messages.filter(uid=question.id, superseded=False)
            old = row.get()
            replays = sources.with_wording(old, locked.next_position)
            row.update(parts=question.parts, digest=digests.get(question.id, ""), replays=replays)
            Compaction.objects.supersede_from(locked, old.position)
        added = [replace(question, digest=digests.get(question.id, "")) for question in added]
        if added and locked.handed_over_at:
            posts.check_room(locked)
        submission.add_questions(locked, added, None, guard.sender.time_zone)
        guard.record()
        Conversation.objects.filter(pk=locked.pk).update(edits=F("edits") + 1)
    return locked.edits + 1


def _checked(
    guard: InputGuard, conversation: Conversation, sent: Sequence[Wire]
) -> tuple[list[Wire], dict[str, str]]:
    """The transcript with only what the guard keeps of the user's words, and their digests."""
    questions = readable(sent)
    rows = conversation.messages.filter(uid__in=[m.id for m in questions], superseded=False)
    storable = {*rows.values_list("uid", flat=True), *(m.id for m in readable(unanswered(sent)))}
    wanted = [m for m in questions if m.id in storable]
    kept = {m.id: m for m in check_transcript(guard, conversation, wanted, last=False)}
    checked = []
    for message in sent:
        question = kept.get(str(message.get("id")))
        parts = [_trusted(part) for part in question.parts] if question else []
        checked.append({**message, "parts": parts})
    return checked, {uid: question.digest for uid, question in kept.items()}


def _trusted(part: Wire) -> Wire:
    return FilePart(part) if part["type"] == "file" else part
