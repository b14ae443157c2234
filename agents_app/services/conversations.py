"""Opening, reading, renaming, clearing and deleting conversations."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Max, Q, QuerySet
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.agents import skills
from agents_app.auth.access import conversations_for, get_agent
from agents_app.cleaning import clean_text, to_json
from agents_app.db import sql
from agents_app.engine import origin
from agents_app.errors import InvalidInput
from agents_app.models import AgentRecord, Approval, Conversation, Message, Run, Visitor
from agents_app.models.conversations import MessageQuerySet, touch
from agents_app.realtime.lists import announce_list
from agents_app.realtime.publish import announce
from agents_app.search.messages import Query
from agents_app.workflows.batches import ONE_OFF

from . import deletion
from .input_guard import guarded
from .validation import checked_tenant, identifier

MAX_TITLE_CHARS = 200


def _identity(user: Any, agent: str, name: str, tenant: str, only_public: bool) -> dict[str, Any]:
    if "/" in identifier(name, "conversation"):
        raise InvalidInput(_("A conversation's name cannot hold a slash."), field="conversation")
    record = get_agent(user, agent, checked_tenant(tenant), only_public=only_public)
    owner, visitor = (None, user.key) if isinstance(user, Visitor) else (user, "")
    return {"owner": owner, "visitor": visitor, "agent": record, "tenant": tenant, "name": name}


def open_conversation(
    user: Any, agent: str, name: str, tenant: str = "", *, only_public: bool = False
) -> Conversation:
    """The user's conversation of this name with this agent, created if need be.

    Code may pass None for the user. Transports pass ``only_public``.
    """
    origin.refuse_in_trial()
    identity = _identity(user, agent, name, tenant, only_public)
    conversation = _find(**identity) or Conversation.objects.get_or_create(**identity)[0]
    conversation.agent = identity["agent"]
    keep_open(conversation)
    return conversation


def keep_open(conversation: Conversation) -> None:
    """Tell the sweep, if it has asked, that somebody has this unused conversation open."""
    if conversation.doubted:
        Conversation.objects.filter(pk=conversation.pk).update(doubted=False)


def find_conversation(
    user: Any, agent: str, name: str, tenant: str = "", *, only_public: bool = False
) -> Conversation | None:
    return _find(**_identity(user, agent, name, tenant, only_public))


def draft(
    user: Any, agent: str, name: str, tenant: str = "", *, only_public: bool = False
) -> Conversation:
    """The conversation, or else one that is not saved, for what may yet be refused."""
    identity = _identity(user, agent, name, tenant, only_public)
    conversation = _find(**identity) or Conversation(**identity)
    conversation.agent = identity["agent"]
    return conversation


def _find(
    owner: Any, visitor: str, agent: AgentRecord, tenant: str, name: str
) -> Conversation | None:
    if owner is None:
        return Conversation.objects.filter(
            owner=None, visitor=visitor, agent=agent, tenant=tenant, name=name
        ).first()
    return sql.conversation_named(owner=owner.pk, agent=agent.pk, tenant=tenant, name=name)


def listed_for(user: Any) -> QuerySet[Conversation]:
    """Leaves out those that hold a single call from code."""
    used = conversations_for(user).filter(active_at__isnull=False)
    return used.exclude(name__startswith=ONE_OFF)


def rename(conversation: Conversation, title: str) -> None:
    set_title(conversation, checked_title(conversation, title))


def checked_title(conversation: Conversation, title: str) -> str:
    title = " ".join(title.split())
    if not 0 < len(title) <= MAX_TITLE_CHARS:
        message = _("A title must have 1 to %d characters.") % MAX_TITLE_CHARS
        raise InvalidInput(message, field="title")
    return str(guarded(conversation, title, "title"))[:MAX_TITLE_CHARS]


def set_title(conversation: Conversation, title: str) -> None:
    origin.refuse_in_trial()
    conversation.title, conversation.active_at = title, conversation.active_at or clock.now()
    Conversation.objects.filter(pk=conversation.pk).update(
        title=title, provisional_title="", active_at=conversation.active_at
    )
    announce_list(conversation.owner_id)


def set_marks(conversation: Conversation, **marks: bool) -> None:
    """Set ``pinned``, ``unread`` or both. Neither counts as activity."""
    origin.refuse_in_trial()
    vars(conversation).update(marks)
    if marks and Conversation.objects.filter(pk=conversation.pk).exclude(**marks).update(**marks):
        announce_list(conversation.owner_id)


def needing_decisions(conversations: Collection[Conversation]) -> set[UUID]:
    """Those in which a turn or any sub-agent waits for the owner, and not for staff."""
    runs = Run.objects.unfinished().filter(conversation__in=conversations)
    asked = Approval.objects.filter(status=Approval.Status.PENDING, permission="")
    return set(asked.filter(call__run__in=runs).values_list("call__run__conversation", flat=True))


def delete(conversation: Conversation) -> None:
    """It vanishes at once. If it is large, the sweep deletes the rest of its rows."""
    origin.refuse_in_trial()
    deletion.delete_conversation(conversation)


def clear(conversation: Conversation) -> datetime:
    """Stop its turns and erase its history. Its name, title and state stay."""
    origin.refuse_in_trial()
    deletion.stop(conversation.runs.all())
    now = clock.now()
    with deletion.holding_history(Conversation, [conversation.pk]):
        ended = conversation.runs.filter(ended_at__isnull=False)
        # A run that started just now would go with the root of its tree.
        if (descendants := Run.objects.unfinished().filter(root__in=ended)).exists():
            deletion.stop(descendants)
        run_ids = list(ended.values_list("id", flat=True))
        touch(conversation.pk, cleared_at=now, gauge=None, unread=False)
        # A turn accepted at this very moment keeps its question, and that question's files.
        deletion.erase(conversation.messages.exclude(run__in=conversation.runs.unfinished()))
        conversation.attachments.exclude(pk__in=_attached(conversation)).update(conversation=None)
        deletion.erase(conversation.compactions.all())
        conversation.hand_overs.exclude(ended_at=None).delete()  # Their reasons may quote it.
        for start in range(0, len(run_ids), deletion.BATCH):
            deletion.erase(Run.objects.filter(pk__in=run_ids[start : start + deletion.BATCH]))
        skills.forget(conversation.id)
        announce(conversation.id.hex)
        announce_list(conversation.owner_id)
    return now


def _attached(conversation: Conversation) -> list[str]:
    questions = conversation.messages.filter(role=Message.Role.USER)
    return [
        part["providerMetadata"]["agents"]["id"]
        for parts in questions.values_list("parts", flat=True)
        for part in parts
        if part["type"] == "file"
    ]


def messages_of(conversation_id: UUID) -> MessageQuerySet:
    """What people see. An answer that is still streaming is in its run's log instead."""
    shown = Message.objects.filter(conversation=conversation_id, superseded=False)
    return shown.defer("replays", "terms")


def snapshot(conversation_id: UUID, without: Collection[str] = ()) -> str:
    """The latest messages as a JSON array, put together from the stored text without parsing it."""
    messages = [
        f'{{"id":{to_json(uid)},"role":"{role}","parts":{parts}'
        + (f',"metadata":{metadata}}}' if metadata else "}")
        for uid, role, parts, metadata in sql.latest_messages(conversation_id, list(without))
    ]
    return f"[{','.join(messages)}]"


MAX_SEARCH_CHARS = 200


class Match(NamedTuple):
    message_id: str
    snippet: str


class Search:
    """Among these conversations, for those whose title or one of whose messages has every word."""

    def __init__(self, text: str, conversations: QuerySet[Conversation]) -> None:
        if len(text) > MAX_SEARCH_CHARS:
            message = _("A search may have %d characters.") % MAX_SEARCH_CHARS
            raise InvalidInput(message, field="search")
        self._query = Query(clean_text(text))
        self._sets = self._query.among(Message.objects.filter(conversation__in=conversations))

    @property
    def condition(self) -> Q:
        first, *others = (messages.values("conversation") for messages in self._sets)
        return self._query.in_field("title") | Q(pk__in=first.union(*others))

    def matches(self, conversations: Collection[Conversation]) -> dict[UUID, Match]:
        """The latest in each conversation that has one."""
        latest: dict[UUID, int] = {}
        for messages in self._sets:
            inside = messages.filter(conversation__in=conversations)
            for conversation, pk in inside.values_list("conversation").annotate(Max("pk")):
                latest[conversation] = max(pk, latest.get(conversation, 0))
        found = Message.objects.filter(pk__in=latest.values(), superseded=False)
        return {
            message.conversation_id: Match(message.uid, self._query.snippet(message))
            for message in found.only("conversation", "uid", "role", "parts").iterator(10)
        }
