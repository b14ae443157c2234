"""A whole conversation as a document, made a page of messages at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin

from django.db.models import QuerySet
from django.utils.encoding import iri_to_uri
from django.utils.translation import gettext as _

from agents_app.cleaning import to_json
from agents_app.conf import conf
from agents_app.files.outputs import files_in
from agents_app.memory.store import Store
from agents_app.models import Conversation, Memory, Message
from agents_app.turns import posts
from agents_app.turns.state import store
from agents_app.turns.transcript import Part

from .conversations import messages_of
from .feedback import shown_with, with_ratings
from .memories import as_document

PAGE_SIZE = 200
_OWN_PATH = re.compile(r"(/[\w.~%-]+)*/attachments/[0-9a-f-]{36}/content/")


def as_json(conversation: Conversation, site_url: str) -> Iterator[str]:
    head: dict[str, Any] = {
        "id": str(conversation.id),
        "agent": conversation.agent.slug,
        "name": conversation.name,
        "title": conversation.title,
        "created_at": conversation.created_at.isoformat(),
        "state": store.current(conversation),
    }
    if conversation.owner_id is not None:
        owners = Store(conversation.owner_id, conversation.agent_id, conversation.tenant)
        if memories := list(owners.rows.select_related("agent").order_by("pk")):
            head["memories"] = [*map(as_document, memories)]
    yield to_json(head).removesuffix("}") + ',"messages":['
    files: dict[str, Any] = {}
    separator = "\n"
    for page in _pages(conversation):
        rows = (
            {**m.as_wire(), "created_at": m.created_at.isoformat(), **shown_with(m, unrated=False)}
            for m in page
        )
        yield separator + ",\n".join(map(to_json, rows))
        separator = ",\n"
        for part in (file for m in page for each in m.parts for file in _files_of(each)):
            url = urljoin(site_url, part["url"])
            files[url] = {"filename": part.get("filename", ""), "url": url}
    yield f'\n],"attachments":{to_json(list(files.values()))}}}\n'


def memories_as_json(memories: QuerySet[Memory]) -> Iterator[str]:
    yield '{"memories":['
    rest = memories = memories.order_by("pk")
    separator = "\n"
    while page := list(rest[:PAGE_SIZE]):
        yield separator + ",\n".join(to_json(as_document(memory)) for memory in page)
        rest, separator = memories.filter(pk__gt=page[-1].pk), ",\n"
    yield "\n]}\n"


def as_markdown(conversation: Conversation, site_url: str) -> Iterator[str]:
    speakers = {"user": _("You"), "assistant": _literal(str(conversation.agent))}
    yield f"# {_literal(str(conversation))}\n\n"
    for page in _pages(conversation):
        blocks = []
        for message in page:
            when = message.created_at.isoformat(" ", "seconds")
            speaker = speakers[message.role]
            if posts.is_by_person(message):
                speaker = _("%s (a person)") % _literal(posts.name_of(message))
            blocks.append(f"## {speaker}, {when}")
            blocks += filter(None, (_block(part, site_url) for part in message.parts))
            if note := _ending(message.unanswered or message.metadata or {}):
                blocks.append(f"*{_literal(note)}*")
            if rating := shown_with(message, unrated=False).get("feedback"):
                verdict = _("Rated good.") if rating["score"] > 0 else _("Rated bad.")
                blocks.append(f"*{verdict}* {_literal(rating['comment'])}".rstrip())
        yield "\n\n".join(blocks) + "\n\n"
    if current := store.current(conversation):
        yield f"## {_('State')}\n\n{_fenced(current)}\n"


def _files_of(part: Part) -> list[Part]:
    if part["type"] == "file":
        return [part]
    # A tool could imitate the form, with a link of its own.
    return [file for file in files_in(part.get("output")) if _OWN_PATH.fullmatch(file["url"])]


def _pages(conversation: Conversation) -> Iterator[list[Message]]:
    """No cursor stays open between pages, so each may be read in a different thread."""
    rest = messages = messages_of(conversation.id).order_by("position")
    while page := list(with_ratings(rest)[: rest.fitting(conf.SNAPSHOT_BYTES, PAGE_SIZE)]):
        yield page
        rest = messages.filter(position__gt=page[-1].position)


def _block(part: Part, site_url: str) -> str:
    kind = part["type"]
    if kind == "text":
        return str(part["text"])
    if kind == "reasoning":
        return "\n".join(f"> {line}" for line in part["text"].splitlines())
    if kind == "file":
        return (
            f"[{_literal(part.get('filename') or _('File'))}](<{urljoin(site_url, part['url'])}>)"
        )
    if kind == "source-url":
        url = iri_to_uri(urljoin(site_url, part["url"]))
        return f"{_('Source:')} [{_literal(part.get('title') or url)}](<{url}>)"
    if kind == "source-document":
        return f"{_('Source:')} {_literal(part.get('title') or '')}"
    if kind.startswith("tool-"):
        call = {key: part[key] for key in ("input", "output", "errorText") if key in part}
        links = [_block(file, site_url) for file in _files_of(part)]
        if links:
            call["output"] = call["output"]["result"]
        return "\n\n".join([f"**{_literal(kind.removeprefix('tool-'))}**", _fenced(call), *links])
    return ""


def _ending(metadata: dict[str, Any]) -> str:
    """Why an answer is not whole, if it is not."""
    if metadata.get("outcome") == "error":
        return f"{_('The answer failed.')} {metadata.get('error', '')}"
    if metadata.get("outcome") == "aborted":
        return _("Stopped")
    match metadata.get("finishReason"):
        case "length" | "max_tokens" | "model_length":  # Stored answers hold providers' own words.
            return _("Cut short by the length limit")
        case "content_filter":
            return _("Cut short by a content filter")
        case "handed_over":
            return _("A person was asked for")
        case "steered":
            return _("Moved on to your next message")
    return ""


def _fenced(value: Any) -> str:
    # No line of indented JSON can begin with a backtick, so none can close the fence.
    return f"```json\n{json.dumps(value, indent=2, ensure_ascii=False)}\n```"


def _literal(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&#]", r"\\\g<0>", " ".join(text.split()))
