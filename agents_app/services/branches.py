"""Moving between the versions of a message."""

from typing import Any

from django.db import transaction
from django.utils.translation import gettext as _

from agents_app.errors import Conflict, InvalidInput, NotFound
from agents_app.models import Conversation, Message, Run
from agents_app.models.conversations import touch
from agents_app.realtime.publish import announce
from agents_app.turns import posts, submission
from agents_app.turns.branches import tree, unlinked

from .conversations import messages_of
from .validation import identifier


def find(conversation: Conversation, message_id: Any) -> Message:
    """One of the messages that are shown."""
    uid = identifier(message_id, "message id")
    if (message := messages_of(conversation.id).filter(uid=uid).first()) is None:
        raise NotFound(_("That message is not in the conversation as it is now."))
    return message


def show(conversation: Conversation, message_id: Any, version: Any) -> Message:
    """Show another version of a message, with what last followed it. Returns that version."""
    if type(version) is not int:
        raise InvalidInput(_("“version” must be a whole number."), field="version")
    with transaction.atomic():
        if (locked := submission.lock(conversation)) is None:
            raise NotFound(_("The conversation has been deleted."))
        current = find(locked, message_id)
        unlinked.link(locked)
        positions = tree.versions_of(current)
        if not 0 <= version < len(positions):
            problem = _("“version” must be from 0 to %d.") % (len(positions) - 1)
            raise InvalidInput(problem, field="version")
        if positions[version] == current.position:
            return current
        if locked.handed_over_at:
            raise Conflict(_("The conversation is with a person, who will reply."))
        check_idle(locked)
        if person_replied(locked, current.position):
            raise Conflict(_("A person has replied since, so no other version can be shown."))
        tree.switch(locked, current, positions[version])
        touch(locked.pk, edits=locked.edits + 1)
        announce(locked.id.hex, locked.revision + 1)
        return messages_of(locked.id).get(position=positions[version])


def check_idle(conversation: Conversation) -> None:
    if Run.objects.in_line(conversation).unfinished().exists():
        raise Conflict(_("An answer is still being written. Stop it or wait for it first."))


def person_replied(conversation: Conversation, position: int) -> bool:
    """What a person has told the user is never hidden."""
    later = messages_of(conversation.id).filter(position__gte=position, run=None)
    return any(map(posts.is_by_person, later.only("metadata")))
