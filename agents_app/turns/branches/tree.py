"""Hiding one path through the tree, and showing another.

The shown messages are one path, in order of position, and need no links. A message is told what it
follows as it is hidden. Positions rise along every path, so showing one moves nothing.
The caller of a function that writes holds the conversation's lock.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from django.db.models import Q

from agents_app.models import Compaction, Conversation, Message, Run
from agents_app.models.conversations import NO_VERSION, START, MessageQuerySet
from agents_app.turns.context import effects
from agents_app.turns.transcript import Part

MAX_VERSIONS = 100
BATCH = 200


def shown(conversation_id: Any) -> MessageQuerySet:
    rows = Message.objects.filter(conversation=conversation_id, superseded=False)
    return rows.order_by("position")


def hidden(conversation_id: Any) -> MessageQuerySet:
    """The messages of the versions that are not shown."""
    rows = Message.objects.filter(conversation=conversation_id, superseded=True)
    return rows.filter(follows__gte=START).order_by("position")


def before(conversation_id: Any, position: int) -> int:
    """The position of the last shown message before this one."""
    earlier = shown(conversation_id).filter(position__lt=position)
    last = earlier.values_list("position", flat=True).last()
    return START if last is None else last


def versions_of(message: Message) -> list[int]:
    """The positions of a shown message and of its alternatives, oldest first."""
    home = message.conversation_id
    others = hidden(home).filter(follows=before(home, message.position))
    return sorted([message.position, *others.values_list("position", flat=True)])


def hide(locked: Conversation, messages: Sequence[Message], parent: int) -> None:
    """Keep the end of the shown path as a version of what follows ``parent``."""
    for message in messages:
        message.superseded, message.follows, message.left_at = True, parent, locked.revision
        parent = message.position
    Message.objects.bulk_update(messages, ["superseded", "follows", "left_at"], BATCH)


def reveal(rows: MessageQuerySet) -> None:
    rows.update(superseded=False, follows=None, left_at=None)


def drop(rows: MessageQuerySet) -> None:
    """Hide what was withdrawn, refused or came to nothing. It is no version of anything."""
    rows.update(superseded=True, follows=NO_VERSION)


def path_from(conversation_id: Any, position: int) -> list[int]:
    """A hidden message and what followed it when it was last shown."""
    later = hidden(conversation_id).filter(follows__gte=position).order_by("left_at", "position")
    last_child = dict(later.values_list("follows", "position"))
    path = [position]
    while path[-1] in last_child:
        path.append(last_child[path[-1]])
    return path


def path_to(conversation_id: Any, position: int) -> Q:
    """Selects a message, shown or not, and all that it follows."""
    earlier = hidden(conversation_id).filter(position__lte=position)
    parents, path = dict(earlier.values_list("position", "follows")), []
    while (parent := parents.get(position)) is not None:
        path.append(position)
        position = parent
    return Q(position__in=path) | Q(superseded=False, position__lte=position)


def switch(locked: Conversation, current: Message, position: int) -> None:
    """Show the version at ``position`` in place of ``current`` and all that follows it."""
    leaving = list(shown(locked.pk).filter(position__gte=current.position).defer("terms"))
    parent = before(locked.pk, current.position)
    path = path_from(locked.pk, position)
    hide(locked, leaving, parent)
    _take_up(locked.pk, parent, path, effects.effects_of(leaving))


def keep_calls_of(question: Message) -> None:
    """A question has been dropped. The calls of other versions that it told of must stay known."""
    home, calls = question.conversation_id, question.replaced_calls or []
    if shown(home).filter(role=Message.Role.USER).exists():
        _note(home, shown(home).filter(role=Message.Role.USER).last(), calls, START)
        return
    parent = before(home, question.position)
    if other := hidden(home).filter(follows=parent).order_by("left_at", "position").last():
        _take_up(home, parent, path_from(home, other.position), calls)


def _take_up(home: Any, parent: int, path: list[int], calls: list[Part]) -> None:
    for start in range(0, len(path), BATCH):
        reveal(hidden(home).filter(position__in=path[start : start + BATCH]))
    Compaction.objects.supersede_from(home, parent + 1)
    questions = shown(home).filter(role=Message.Role.USER)
    asked = questions.filter(position__lte=parent).last()
    first = questions.filter(position=path[0]).first()
    # The question before may be telling of calls that are now in view again.
    _note(home, asked, [] if first else calls, parent)
    _note(home, first, calls, parent, besides=(asked.replaced_calls or ()) if asked else ())


def _note(
    home: Any,
    question: Message | None,
    calls: list[Part],
    after: int,
    besides: Sequence[Part] = (),
) -> None:
    """Add calls to a question's note, and leave out any that the shown messages tell of."""
    if question is None or not (calls or question.replaced_calls):
        return
    rest = shown(home).filter(position__gt=after).exclude(pk=question.pk).defer("terms")
    told = [*effects.effects_of(rest.iterator(BATCH)), *besides]
    noted = unique([*(question.replaced_calls or ()), *calls], without=told) or None
    if noted != question.replaced_calls:
        question.replaced_calls = noted
        question.save(update_fields=["replaced_calls"])
        Compaction.objects.supersede_from(home, question.position)


def unique(calls: Iterable[Part], without: Iterable[Part] = ()) -> list[Part]:
    known = {call["toolCallId"] for call in without}
    return list({c["toolCallId"]: c for c in calls if c["toolCallId"] not in known}.values())


def has_been_left(run: Run) -> bool:
    """Whether the turn belongs to a version that is not shown."""
    return hidden(run.conversation_id).filter(run=run.pk).exists()


def links(path: Sequence[int]) -> dict[int, int]:
    """What each position of a whole path follows."""
    return {child: parent for parent, child in pairwise([START, *path])}
