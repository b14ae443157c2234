"""A whole conversation as a document, made a page of messages at a time."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin

from django.db.models import QuerySet
from django.utils.translation import gettext as _

from agents_app.agents.registry import describe
from agents_app.cleaning import to_json
from agents_app.conf import conf
from agents_app.markdown.portable import literal
from agents_app.memory.store import Store
from agents_app.models import Conversation, Memory, Message, Run
from agents_app.turns.branches import display
from agents_app.turns.state import store

from .conversations import messages_of
from .export_markdown import Page, as_code, files_of, note
from .feedback import shown_with, with_ratings
from .memories import as_document

PAGE_SIZE = 200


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
        details = display.details(page)
        rows = (
            {**m.as_wire(), "created_at": m.created_at.isoformat(), **shown_with(m, unrated=False)}
            | m.details(timed=False)
            | details.get(m.position, {})
            for m in page
        )
        yield separator + ",\n".join(map(to_json, rows))
        separator = ",\n"
        for part in (file for m in page for each in m.parts for file in files_of(each)):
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
    agent = str(describe(conversation.agent).name)
    yield f"# {literal(str(conversation))}\n\n"
    for page in _pages(conversation):
        yield str(Page(page, agent, site_url))
    if Run.objects.unfinished().in_line(conversation).exists():
        yield note(_("The last answer was not finished when this was exported.")) + "\n\n"
    if current := store.current(conversation):
        yield f"## {_('State')}\n\n{as_code(current)}\n"


def _pages(conversation: Conversation) -> Iterator[list[Message]]:
    """No cursor stays open between pages, so each may be read in a different thread."""
    rest = messages = messages_of(conversation.id).order_by("position")
    while page := list(with_ratings(rest)[: rest.fitting(conf.SNAPSHOT_BYTES, PAGE_SIZE)]):
        yield page
        rest = messages.filter(position__gt=page[-1].position)
