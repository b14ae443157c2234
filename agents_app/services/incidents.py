"""Reading and acknowledging incidents, and retrying the turns that they ended."""

from typing import Any

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.auth.access import incidents_of, permits
from agents_app.auth.staff import staff_tenants
from agents_app.engine.recovery import GIVEN_UP
from agents_app.errors import Conflict
from agents_app.models import Incident, Message, Run, Status
from agents_app.turns.branches import tree
from agents_app.turns.data import TurnInput
from agents_app.turns.submission import TURN
from agents_app.turns.transcript import text_of
from agents_app.usage.limits import LIMIT_CODES

from . import turns


def sees_all(user: Any) -> bool:
    return bool(getattr(user, "is_staff", False) and user.has_perm("agents_app.view_incident"))


def incidents_for(user: Any) -> QuerySet[Incident]:
    if not sees_all(user):
        return incidents_of(user)
    if (limit := staff_tenants(user)) is None:
        return Incident.objects.all()
    return Incident.objects.filter(Q(run__tenant__in=limit) | Q(pk__in=incidents_of(user)))


def banner_of(run: Run) -> str:
    """What the user was shown, if recovery gave up on the run or it reached a limit."""
    return run.error if run.error_code in (*GIVEN_UP, *LIMIT_CODES) else ""


def acknowledge(incident: Incident, user: Any) -> bool:
    """Returns False if someone already had, whose name then stays."""
    unseen = Incident.objects.filter(pk=incident.pk, acknowledged_at=None)
    return bool(unseen.update(acknowledged_at=clock.now(), acknowledged_by=user))


def retry_refusal(run: Run) -> str | None:
    """Why ``retry`` would refuse this run, if it would."""
    if run.kind != TURN or run.conversation is None:
        return _("Only a chat turn can be retried.")
    if run.parent_id:
        return _("It is a sub-agent's run, and only its parent can ask again.")
    if run.status != Status.FAILED:
        return _("Only a failed turn can be retried. Its status is “%s”.") % (
            run.get_status_display()
        )
    later = Run.objects.in_line(run.conversation).filter(position__gt=run.position)
    # A turn that was withdrawn before it started left nothing in the conversation.
    if later.exclude(status=Status.CANCELLED, started_at=None).exists():
        return _("It is no longer the last turn of its conversation.")
    questions = run.conversation.messages.filter(role=Message.Role.USER)
    withdrawn = questions.filter(run=run, superseded=True).exists()
    if withdrawn or not questions.filter(superseded=False).exists():
        return _("Its question is no longer part of the conversation.")
    if tree.has_been_left(run):
        return _("Another version of its answer is being shown.")
    if not permits(run.owner, run.conversation.agent, run.tenant):
        return _("Its owner may no longer use this agent.")
    return None


def retry_of(run: Run) -> Run | None:
    """The turn that took a failed one's question up again, whoever asked for it."""
    if run.kind != TURN or run.status != Status.FAILED or run.parent_id or not run.conversation:
        return None
    later = Run.objects.in_line(run.conversation).filter(position__gt=run.position)
    following = later.exclude(status=Status.CANCELLED, started_at=None).order_by("position").first()
    if following is None or following.kind != TURN:
        return None
    given = TurnInput.of(following)
    return None if given.messages or given.direct or given.task else following


def answer_of(run: Run) -> str:
    answers = Message.objects.filter(run=run, role=Message.Role.ASSISTANT)
    return text_of(last.parts) if (last := answers.order_by("position").last()) else ""


def retry(run: Run) -> Run:
    """Start a new turn, for the owner, that goes on from a failed one's tool calls."""

    def check() -> None:
        if refusal := retry_refusal(run):
            raise Conflict(refusal)

    check()  # before any turn that waits for a person is disturbed
    assert run.conversation
    return turns.regenerate(run.conversation, check=check, priority=run.priority).run
