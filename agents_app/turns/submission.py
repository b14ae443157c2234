"""Stores a new turn, with its questions, at the end of a conversation's line.

No message overtakes another. One that steers makes the turns ahead end early instead. Their
questions stay, so the new turn reads everything that has been said and done.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID, uuid4

from django.utils.text import Truncator

from agents_app import clock
from agents_app.conf import conf
from agents_app.db import sql
from agents_app.engine import origin, transitions
from agents_app.engine.changes import Change, changing
from agents_app.models import AgentRecord, Conversation, Message, Priority, Run
from agents_app.models.conversations import touch
from agents_app.realtime.lists import announce_list
from agents_app.realtime.publish import announce
from agents_app.sender import Sender

from . import silence
from .data import TurnInput, TurnState
from .transcript import Part, text_of

TURN = "turn"
TITLE_CHARS = 60
CHANNEL_PREFIX = "channel:"  # begins the name of a conversation that is held over a channel


@dataclass(frozen=True)
class Question:
    parts: list[Part]
    id: str = field(default_factory=lambda: str(uuid4()))
    metadata: dict[str, Any] | None = None
    digest: str = ""  # of what was sent, if a guard rewrote it


Listener = Callable[[Conversation, Sequence[Message]], None]
_hand_over_listeners: dict[Listener, None] = {}


def on_messages_while_handed_over(listener: Listener) -> None:
    """It is called inside the transaction that stores them."""
    _hand_over_listeners[listener] = None


def lock(conversation: Conversation) -> Conversation | None:
    """The lock gives concurrent turns their order. Take it after the lock of any run."""
    origin.refuse_in_trial()
    current = sql.conversation(conversation.pk, lock=True)
    if current:
        current.agent = conversation.agent
    return current


def add_questions(
    locked: Conversation, questions: Sequence[Question], run: Run | None, time_zone: str = ""
) -> None:
    messages = [
        Message(
            conversation=locked,
            position=position,
            uid=question.id,
            role=Message.Role.USER,
            parts=question.parts,
            metadata=question.metadata,
            digest=question.digest,
            time_zone=time_zone,
            run=run,
        )
        for position, question in enumerate(questions, locked.next_position)
    ]
    _append(locked, messages)


def add_post(locked: Conversation, message: Message) -> None:
    """It comes after the answers of the turns in line, whose positions are already taken."""
    message.conversation, message.position = locked, locked.next_position
    news = {"unread": True} if message.role == Message.Role.ASSISTANT else {}
    _append(locked, [message], edits=locked.edits + 1, **news)
    announce_list(locked.owner_id)


def _append(locked: Conversation, messages: Sequence[Message], **fields: Any) -> None:
    fields["next_position"] = locked.next_position + len(messages) + 1
    if messages and messages[0].role == Message.Role.USER and not locked.title:
        parts = messages[0].parts
        opening = " ".join((text_of(parts) or parts[0].get("filename", ""))[:1000].split())
        fields["title"] = fields["provisional_title"] = Truncator(opening).chars(TITLE_CHARS)
    if "title" in fields:
        announce_list(locked.owner_id)
    sql.add_messages(locked.pk, messages, active_at=clock.now(), **fields)
    vars(locked).update(fields, revision=locked.revision + 1)
    announce(locked.id.hex, locked.revision)
    for listener in _hand_over_listeners if locked.handed_over_at else ():
        listener(locked, messages)


def add_turn(
    locked: Conversation,
    questions: Sequence[Question],
    *,
    key: str = "",
    request_id: str = "",
    root_id: UUID | None = None,
    schedule_id: UUID | None = None,
    priority: str = Priority.INTERACTIVE,
    sender: Sender | None = None,
    in_page: bool = False,
    **extras: Any,
) -> Run:
    run_id = uuid4()
    unnamed = not locked.title or locked.has_provisional_title
    if in_page and unnamed and locked.owner_id is not None and conf.TITLES:
        extras["wants_title"] = True
    if sender is None:
        sender = _sender_of(root_id) if root_id else Sender()
    run = transitions.accept(
        id=run_id,
        kind=TURN,
        owner_id=locked.owner_id,
        agent=locked.agent,
        conversation=locked,
        tenant=locked.tenant,
        sender=sender.to_json(),
        position=locked.next_position + len(questions),
        request_id=request_id or str(run_id),
        idempotency_key=key,
        root_id=root_id,
        schedule_id=schedule_id,
        priority=priority,
        input=TurnInput.stored(
            agent=locked.agent.slug, messages=[q.id for q in questions], **extras
        )
        | ({"channel": True} if locked.name.startswith(CHANNEL_PREFIX) else {}),
    )
    add_questions(locked, questions, run, sender.time_zone)
    if locked.handed_over_at and not extras.get("direct"):
        silence.end_new(run, locked)
    return run


def _sender_of(run_id: UUID) -> Sender:
    stored = Run.objects.filter(pk=run_id).values_list("sender", flat=True)
    return Sender.from_json(stored.first())


def add_child(
    parent: Change,
    locked: Conversation,
    agent: AgentRecord,
    run_id: UUID,
    *,
    awaited: bool = True,
    **given: Any,
) -> Run:
    """A turn for a sub-agent or a workflow's prompt. It has a position, but waits in no line."""
    touch(locked.pk, next_position=locked.next_position + 1)
    parent.set(has_children=True)
    return transitions.accept(
        id=run_id,
        kind=TURN,
        owner_id=parent.run.owner_id,
        agent=agent,
        conversation=locked,
        position=locked.next_position,
        request_id=str(run_id),
        parent=parent.run,
        root_id=parent.run.root_id or parent.run.id,
        awaited=awaited,
        priority=parent.run.priority,
        share=parent.run.share,
        input=TurnInput.stored(agent=agent.slug, **given),
    )


QUEUE, INJECT, INTERRUPT = "queue", "inject", "interrupt"
INTERRUPTED = "interrupted"


def interrupt(conversation: Conversation) -> None:
    line = Run.objects.in_line(conversation).unfinished()
    for run_id in list(line.order_by("-position").values_list("id", flat=True)):
        with changing(line.filter(pk=run_id)) as change:
            if change:
                transitions.stop(change, INTERRUPTED, background_too=False)


def give_way(change: Change) -> None:
    """Between two steps: end the turn if an injected message, not since withdrawn, is waiting."""
    run = change.run
    if silence.is_due(run):
        silence.end(change)
        return
    change.set(steered=False)
    later = Run.objects.unfinished().in_line(run.conversation_id).exclude(pk=run.id)
    for run_id, given in later.order_by("-position").values_list("id", "input"):
        if TurnInput.from_json(given).steering == INJECT:
            TurnState.update(change, finish_reason="steered", continued_by=str(run_id))
            transitions.complete(change)
            return
