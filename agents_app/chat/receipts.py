"""Frames that the page keeps, and sends again, until it has a receipt for them."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.errors import AgentsError, Conflict, InvalidInput
from agents_app.models import Conversation, Message
from agents_app.services.conversations import messages_of
from agents_app.services.validation import identifier

from . import queries
from .frames import Frame

# Past this, the user may no longer want what they asked for, so they are asked again.
MAX_AGE = timedelta(hours=1)


@dataclass(frozen=True)
class Delivery:
    age: float
    """Seconds that the frame has waited in the browser: 0 if it went straight out."""
    repeat: bool
    """Whether it has been sent before."""

    @classmethod
    def of(cls, frame: Frame) -> "Delivery | None":
        if (given := frame.get("delivery")) is None:
            return None
        age = given.get("age", 0) if isinstance(given, dict) else None
        if not isinstance(age, int | float) or not age >= 0:
            raise InvalidInput(_("“delivery” must be an object, with seconds as its “age”."))
        identifier(given.get("id"), "delivery.id")
        return cls(age, bool(given.get("repeat")))

    def check_age(self) -> None:
        if self.age > MAX_AGE.total_seconds():
            raise InvalidInput(_("This waited for over an hour, so it was not sent."))

    def is_due(self, conversation: Conversation, request_id: str, body: dict[str, Any]) -> bool:
        """Whether a request is still to be acted on. Raises if it has come too late."""
        is_edit = body.get("trigger") == "edit-message"
        if not (self.age or self.repeat or is_edit):
            return True
        if queries.turn_of(conversation.id, request_id):
            return False
        question = identifier(body["messages"][-1].get("id"), "message id")
        if body.get("trigger") == "regenerate-message":
            asked = messages_of(conversation.id).filter(role=Message.Role.USER).order_by("position")
            if asked.values_list("uid", flat=True).last() != question:
                raise Conflict(_("The conversation has moved on, so the answer was left as it is."))
        elif is_edit:
            if not messages_of(conversation.id).filter(uid=question).exists():
                raise Conflict(_("The message that you edited is no longer shown."))
        elif conversation.messages.filter(uid=question).exists():
            return False  # its run is no longer kept, and asking again would regenerate
        self.check_age()
        if self.repeat and self._predates_history(conversation):
            raise Conflict(_("The conversation was erased after this was written."))
        return True

    def _predates_history(self, conversation: Conversation) -> bool:
        """If so, whether it had arrived can no longer be told."""
        row = Conversation.objects.filter(pk=conversation.pk)
        sent_at = clock.now() - timedelta(seconds=self.age)
        return any(
            sent_at < (cleared_at or created_at)
            for created_at, cleared_at in row.values_list("created_at", "cleared_at")
        )


def receipt(frame: Frame, error: AgentsError | None = None) -> Frame | None:
    """The answer to a frame that asks for one."""
    given = frame.get("delivery")
    if not isinstance(given, dict) or not isinstance(given.get("id"), str):
        return None
    refusal = {"code": error.code, "error": str(error)} if error else {}
    return {"type": "agents_receipt", "id": given["id"][:128], **refusal}
