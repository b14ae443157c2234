"""Rating an answer. The caller has checked that the run is the user's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import transaction
from django.db.models import F
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.cleaning import clean_text
from agents_app.engine import events, origin
from agents_app.engine.changes import locked
from agents_app.errors import Conflict, InvalidInput, NotFound
from agents_app.models import Conversation, Feedback, Message, Run
from agents_app.realtime.publish import publish_on_commit
from agents_app.sender import Sender
from agents_app.turns.submission import TURN
from agents_app.webhooks import events as webhooks

from .input_guard import guarded

MAX_COMMENT_CHARS = 2000


def rate(
    run: Run, score: int, comment: str = "", *, sender: Sender | None = None
) -> tuple[Feedback, bool]:
    """Replace the run's rating. Returns it, and whether it is the first."""
    if type(score) is not int or score not in Feedback.Score.values:
        raise InvalidInput(_("“score” must be 1 or -1."), field="score")
    if not isinstance(comment, str) or len(comment) > MAX_COMMENT_CHARS:
        message = _("A comment must be text of up to %d characters.") % MAX_COMMENT_CHARS
        raise InvalidInput(message, field="comment")
    if run.kind != TURN or run.parent_id or run.conversation is None:
        raise Conflict(_("Only an agent's answer in a conversation can be rated."))
    if not run.ended:
        raise Conflict(_("The answer cannot be rated until it has ended."))
    if comment := clean_text(comment).strip():
        comment = guarded(run.conversation, comment, "feedback", sender=sender)[:MAX_COMMENT_CHARS]
    with _holding(run):
        same = Feedback.objects.filter(run=run, score=score, comment=comment).first()
        if same:
            return same, False
        fresh = {"rated_at": clock.now(), "handled_at": None, "handled_by": None}
        row, created = Feedback.objects.update_or_create(
            run=run, defaults={"score": score, "comment": comment, **fresh}
        )
        events.emit("chat:feedback:given", run, score=score)
        _announce(run, row)
    return row, created


def withdraw(run: Run) -> None:
    """Take the rating back, if there is one. The run then expires like any other."""
    with _holding(run):
        if Feedback.objects.filter(run=run).delete()[0]:
            events.emit("chat:feedback:withdrawn", run)
            _announce(run, None)


def _announce(run: Run, rating: Feedback | None) -> None:
    webhooks.rated(run, rating)
    publish_on_commit({"type": "changed", "topic": run.topic, "rated": True}, soon=True)


@contextmanager
def _holding(run: Run) -> Iterator[None]:
    """Retention takes one of these locks, and then looks again for a rating."""
    origin.refuse_in_trial()
    with transaction.atomic():
        kept = list(locked(Run.objects.filter(pk=run.pk).values_list("pk")))
        home = Conversation.objects.filter(pk=run.conversation_id or run.pk).values_list("pk")
        if not kept or (run.conversation_id and not list(locked(home))):
            raise _gone()
        yield


def _gone() -> NotFound:
    return NotFound(_("This answer can no longer be rated."))


def run_behind(conversation: Conversation, message_id: str) -> Run:
    """The turn that wrote an answer. A person's reply has none, and nor has a very old answer."""
    answers = conversation.messages.filter(uid=message_id, role=Message.Role.ASSISTANT)
    run = Run.objects.filter(pk__in=answers.values("run")).defer("output", "checkpoint").first()
    if run is None or str(run.pk) != message_id:
        raise _gone()
    return run


def with_ratings(messages: Any) -> Any:
    """Add to a query of messages what ``shown_with`` reads."""
    return messages.annotate(
        run_ended_at=F("run__ended_at"),
        score=F("run__feedback__score"),
        comment=F("run__feedback__comment"),
    )


def shown_with(message: Any, *, unrated: bool) -> dict[str, Any]:
    """An answer's ``feedback``. With ``unrated``, one that has none yet has a null score."""
    is_answer = message.run_ended_at and message.uid == str(message.run_id)
    if not (is_answer and message.role == Message.Role.ASSISTANT and (message.score or unrated)):
        return {}
    return {"feedback": {"score": message.score, "comment": message.comment or ""}}


def mark_handled(rating: Feedback, staff: Any) -> None:
    """Record who first dealt with it. That holds until its author changes it."""
    row = Feedback.objects.filter(pk=rating.pk, handled_at=None)
    row.update(handled_at=clock.now(), handled_by=staff)
