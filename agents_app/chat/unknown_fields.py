"""Finds what a client has sent that the server does not read, so that the client can be told.

Cloudflare's clients add an application's own fields, metadata and parts to what they send, and
later releases may add more. So these are reported, and only a likely slip is refused.
"""

from collections.abc import Iterator
from difflib import get_close_matches
from itertools import islice
from typing import Any

from django.utils.translation import gettext as _

from agents_app.conf import conf
from agents_app.errors import InvalidInput
from agents_app.models import Conversation
from agents_app.services.conversations import messages_of
from agents_app.services.reconciliation import unanswered

from . import senders
from .frames import Frame

MAX_REPORTED = 20
OPTIONS = ("steering", "clientTools")
BODY_FIELDS = ("messages", "trigger", *OPTIONS, *senders.FIELDS)
# Of the frames that store something. A client repeats "toolName" and "clientTools" by itself.
FRAME_FIELDS = {
    "cf_agent_use_chat_request": {"id", "init"},
    "cf_agent_chat_messages": {"messages"},
    "cf_agent_state": {"state"},
    "agents_show_version": {"messageId", "version"},
    "agents_feedback": {"messageId", "score", "comment"},
    "cf_agent_tool_approval": {
        *("toolCallId", "approvalId", "approved", "reason", "answers", "autoContinue")
    },
    "cf_agent_tool_result": {
        *("toolCallId", "toolName", "output", "state", "errorText", "autoContinue", "clientTools")
    },
}


def notice(frame: Frame, found: list[str]) -> Frame | None:
    """``found`` is what went unread inside the frame's own fields."""
    if frame["type"] not in FRAME_FIELDS:
        return None
    known = {"type", "delivery", *FRAME_FIELDS[frame["type"]]}
    if not (paths := [*(key for key in frame if key not in known), *found]):
        return None
    paths = [path[:200] for path in paths[:MAX_REPORTED]]
    return {"type": "agents_ignored", "frame": frame["type"], "fields": paths}


def in_request(body: dict[str, Any]) -> list[str]:
    """Raises if a field looks like a misspelt option, as the turn would not be the one meant."""
    unknown = list(islice((key for key in body if key not in BODY_FIELDS), MAX_REPORTED))
    options = {option.lower(): option for option in OPTIONS if option not in body}
    for key in unknown:
        if close := get_close_matches(key[:100].lower(), options, cutoff=0.75):
            message = _("The request has a field “%(given)s”. Did you mean “%(meant)s”?")
            raise InvalidInput(message % {"given": key, "meant": options[close[0]]}, field=key)
    messages = body["messages"]
    system = [_path(each) for each in messages if each.get("role") == "system"]
    return [*unknown, *system, *(path for each in unanswered(messages) for path in _within(each))]


def in_transcript(conversation: Conversation, messages: list[dict[str, Any]]) -> list[str]:
    """After a client's copy has been merged: its messages whose text is not the stored one."""
    sent = messages[-conf.SNAPSHOT_MESSAGES :]
    ids = [each["id"] for each in sent if str(each.get("id", "\0")).isprintable()]
    stored = dict(messages_of(conversation.id).filter(uid__in=ids).values_list("uid", "parts"))
    # An answer is stored only when its stream ends.
    live = set(map(str, conversation.runs.unfinished().values_list("id", flat=True)))
    paths: list[str] = []
    for each in sent:
        if (uid := str(each.get("id"))) in live:
            continue
        if uid not in stored or _text(stored[uid]) != _text(each.get("parts")):
            paths.append(_path(each))
        elif each.get("role") == "user":
            paths += _within(each)
    return paths


def _within(question: dict[str, Any]) -> Iterator[str]:
    metadata = question.get("metadata")
    # The server marks the messages that it writes in the user's role with their source.
    if metadata and not (isinstance(metadata, dict) and "source" in metadata):
        yield f"{_path(question)}.metadata"
    for part in _parts(question.get("parts")):
        if part.get("type") not in ("text", "file"):
            yield f"{_path(question)}.parts.{part.get('type')}"


def _path(message: dict[str, Any]) -> str:
    return f"messages.{message.get('id')}"


def _parts(parts: Any) -> list[dict[str, Any]]:
    return [part for part in parts if isinstance(part, dict)] if isinstance(parts, list) else []


def _text(parts: Any) -> str:
    return "".join(str(part.get("text")) for part in _parts(parts) if part.get("type") == "text")
