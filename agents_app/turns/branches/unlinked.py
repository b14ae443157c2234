"""Finds the place in the tree of messages that were hidden without one.

An earlier release did that, and its workers still do during a deploy. Each conversation is put
right when it is next read or changed, so no migration has to go through the table.
"""

from typing import Any

from django.db import transaction

from agents_app.db import sql
from agents_app.models import Conversation, Message, Run
from agents_app.models.conversations import NO_VERSION, START, MessageQuerySet
from agents_app.turns.transcript import text_of

from . import tree


def _unlinked(conversation_id: Any) -> MessageQuerySet:
    return Message.objects.filter(conversation=conversation_id, superseded=True, follows=None)


def link_for_reading(conversation_id: Any) -> None:
    if _unlinked(conversation_id).exists():
        with transaction.atomic():
            if locked := sql.conversation(conversation_id, lock=True):
                link(locked)


def link(locked: Conversation) -> None:
    """Comes before any other change to the tree, as it works back from what is shown."""
    if not (rows := list(_unlinked(locked.pk).only("position"))):
        return
    wanted = {row.position for row in rows}
    parents = _from_turns(locked, wanted)
    if rest := wanted - parents.keys():
        parents |= _from_order(locked, rest, parents)
    for row in rows:
        row.follows, row.left_at = parents.get(row.position, NO_VERSION), locked.revision
    Message.objects.bulk_update(rows, ["follows", "left_at"], tree.BATCH)


def _from_turns(locked: Conversation, wanted: set[int]) -> dict[int, int]:
    """A turn lists what it replaced. Undo each in thought, from the last to the first."""
    path = list(tree.shown(locked.pk).values_list("position", flat=True))
    parents: dict[int, int] = {}
    turns = Run.objects.in_line(locked.pk).filter(input__contains='"replaces"')
    for given in turns.order_by("-position").values_list("input", flat=True):
        replaced = given.get("replaces") or []
        if found := wanted.intersection(replaced) - parents.keys():
            path = [*(position for position in path if position < replaced[0]), *replaced]
            parents |= {at: parent for at, parent in tree.links(path).items() if at in found}
    return parents


def _from_order(locked: Conversation, wanted: set[int], known: dict[int, int]) -> dict[int, int]:
    """Without the turns, only a whole answer shows that it and its question were once in view."""
    answers = (
        _unlinked(locked.pk)
        .filter(role=Message.Role.ASSISTANT)
        .only("position", "parts", "metadata")
    )
    whole = {
        answer.position
        for answer in answers.iterator(20)
        if "outcome" not in (answer.metadata or {})
        and (text_of(answer.parts).strip() or any("toolCallId" in part for part in answer.parts))
    }
    if not whole:
        return {}
    rows = list(locked.messages.order_by("position").defer("parts", "replays", "terms"))
    parents = known | tree.links([row.position for row in rows if not row.superseded])
    found: dict[int, int] = {}
    asked: dict[str, int] = {}  # what each question follows, by its id, which an edit keeps
    last: Message | None = None
    question: Message | None = None
    lost = False  # whether the place of ``last`` could not be told
    for row in rows:
        at, is_question = row.position, row.role == Message.Role.USER
        parent = parents.get(at, row.follows)
        if at in wanted:
            if at + is_question not in whole:
                continue
            if is_question and row.uid in asked:
                parent = asked[row.uid]
            elif is_question or _goes_on_from(row, last):
                parent = None if lost else last.position if last else START
            elif question and not question.superseded:
                parent = question.position  # answering an earlier one would have hidden it
            if parent is not None:
                found[at] = parent
        elif parent == NO_VERSION:
            continue
        last, lost = row, parent is None
        if is_question:
            question = row
            asked |= {} if parent is None else {row.uid: parent}
    return found


def _goes_on_from(answer: Message, last: Message | None) -> bool:
    """As a first answer, a post or a follow-up does, and a regenerated answer does not."""
    if last is None or last.role == Message.Role.USER:
        return True
    is_post = "finishReason" not in (answer.metadata or {})
    return is_post or (last.metadata or {}).get("finishReason") == "tool-calls"
