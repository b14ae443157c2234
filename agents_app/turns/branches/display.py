"""What a client is told of the versions that it is not shown."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.models import Exists, Q

from agents_app.models import Message
from agents_app.models.conversations import START
from agents_app.turns.calls.hidden import concealed

from . import tree, unlinked


def with_versions(messages: Any, conversation_id: Any) -> Any:
    """Add to a query of messages what lets ``details`` skip a conversation that has none."""
    others = Message.objects.filter(conversation=conversation_id, superseded=True)
    return messages.annotate(
        branched=Exists(others.filter(Q(follows=None) | Q(follows__gte=START)))
    )


def details(messages: Sequence[Message]) -> dict[int, dict[str, Any]]:
    """``versions`` and ``elsewhere`` by position, for some of the shown messages."""
    found: dict[int, dict[str, Any]] = defaultdict(dict)
    if not messages:
        return found
    if not getattr(messages[0], "branched", True):
        for message in messages:  # A copy has the calls, but not the versions.
            found[message.position] |= _elsewhere(message)
        return found
    home, positions = messages[0].conversation_id, [message.position for message in messages]
    unlinked.link_for_reading(home)
    # One more on each side, as a question's calls may be shown on the answer after it.
    shown = tree.shown(home).only("position", "role", "replaced_calls")
    path = [
        *list(shown.filter(position__lt=min(positions)).reverse()[:2])[::-1],
        *shown.filter(position__range=(min(positions), max(positions))),
        *shown.filter(position__gt=max(positions))[:1],
    ]
    parents = tree.links([message.position for message in path])
    siblings = defaultdict(list)
    others = tree.hidden(home).filter(follows__in=parents.values())
    for parent, position in others.values_list("follows", "position"):
        siblings[parent].append(position)
    for position, parent in parents.items():
        if others_here := siblings.get(parent):
            index = sum(other < position for other in others_here)
            found[position]["versions"] = {"index": index, "count": len(others_here) + 1}
    for message, following in zip(path, [*path[1:], None], strict=False):
        place = message.position
        is_answered = following and following.role == Message.Role.ASSISTANT
        if following and is_answered and "versions" not in found[place]:
            place = following.position if "versions" in found[following.position] else place
        found[place] |= _elsewhere(message)
    return found


def _elsewhere(question: Message) -> dict[str, Any]:
    calls = [concealed(call) for call in question.replaced_calls or ()]
    return {"elsewhere": calls} if calls else {}
