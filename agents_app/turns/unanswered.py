"""A turn that ends before its first word stores no answer, so its question says how it ended."""

from agents_app.models import Message, Run, Status

from . import streams
from .data import TurnInput
from .submission import INTERRUPTED


def note(run: Run, *, answered: bool) -> None:
    """As a turn ends: mark its question, or take away the mark that an earlier try left."""
    if run.parent_id or run.position is None or run.conversation_id is None:
        return
    # An interrupted question is answered along with the one that interrupted it.
    lost = not answered and run.status != Status.COMPLETED and run.error_code != INTERRUPTED
    if not lost and TurnInput.of(run).messages:
        return
    shown = Message.objects.filter(conversation=run.conversation_id, superseded=False)
    last = shown.filter(position__lt=run.position).order_by("-position").values("pk")[:1]
    question = Message.objects.filter(pk__in=last, role=Message.Role.USER)
    question.update(unanswered=streams.ending_of(run) if lost else None)
