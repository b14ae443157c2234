"""Handing a conversation to a person, replying in it, and handing it back to its agent."""

from typing import Any

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet, Subquery
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.auth.staff import staff_tenants
from agents_app.cleaning import clean_text
from agents_app.engine import events, origin
from agents_app.errors import Conflict, Forbidden, InvalidInput, NotFound
from agents_app.models import Conversation, HandOver, Message, Run, WebhookDelivery
from agents_app.models.conversations import MessageQuerySet, touch
from agents_app.realtime.publish import announce
from agents_app.sender import Sender
from agents_app.turns import posts, silence, submission
from agents_app.turns.data import TurnInput
from agents_app.turns.finish_reasons import HAND_BACK, HANDED_OVER
from agents_app.webhooks import hand_overs as webhooks

from . import posting, turns
from .conversations import messages_of
from .validation import identifier

MAX_REASON_CHARS = 2000


def hand_over(
    conversation: Conversation, reason: str = "", *, staff: Any = None, idempotency_key: str = ""
) -> tuple[HandOver, bool]:
    """Silence the agent and put the conversation in the inbox. Says whether this call did so."""
    origin.refuse_in_trial()
    if not isinstance(reason, str) or len(reason) > MAX_REASON_CHARS:
        message = _("The reason must be text of at most %d characters.") % MAX_REASON_CHARS
        raise InvalidInput(message, field="reason")
    key = idempotency_key and identifier(idempotency_key, "Idempotency-Key")
    with turns.holding_line(conversation) as locked:
        same = Q(ended_at=None) | Q(key=key) if key else Q(ended_at=None)
        if earlier := locked.hand_overs.filter(same).order_by("created_at").first():
            return earlier, False
        row = locked.hand_overs.create(reason=clean_text(reason).strip(), key=key, created_by=staff)
        # Marking it as used keeps it from being swept away as an empty one.
        _update(locked, handed_over_at=row.created_at, active_at=row.created_at)
        silence.end_line(locked)
        _report(row, "chat:hand_over:started", WebhookDelivery.Event.HAND_OVER_STARTED)
    return row, True


def hand_over_from(context: Any, reason: str) -> bool:
    """``ctx.hand_over``, for a tool or a hook."""
    run: Run | None = getattr(context, "run", None)
    if origin.in_trial():
        return False
    conversation = getattr(context, "conversation", None) or (run.conversation if run else None)
    if conversation is None:
        raise Conflict(_("There is no conversation to hand over."))
    key = getattr(context, "idempotency_key", "")
    if run and hasattr(context, "text") and TurnInput.of(run).source == HAND_BACK and not key:
        return False  # before_turn is shown the same words again, which staff have just judged
    return hand_over(conversation, reason, idempotency_key=key or str(run.pk if run else ""))[1]


def reply(
    row: HandOver,
    text: str,
    *,
    staff: Any = None,
    name: str | None = None,
    idempotency_key: str = "",
    seen: int | None = None,
) -> posting.Posted:
    """Post as a person while the hand-over is open.

    With ``seen``, it is refused if a colleague has replied at that position or after it.
    """

    def check(locked: Conversation) -> None:
        _still_open(row)
        if seen is not None:
            unseen = _replies().filter(conversation=locked, position__gte=seen)
            if others := [m for m in unseen if not posts.is_by(m, staff)]:
                raise Conflict(_("%s has replied meanwhile.") % posts.name_of(others[-1]))

    return posting.post(
        row.conversation,
        text,
        speaker=posts.PERSON,
        name=shown_name(staff) if name is None else name,
        staff=staff,
        idempotency_key=idempotency_key,
        check=check,
    )


def hand_back(target: HandOver | Conversation, *, staff: Any = None) -> Run | None:
    """Let the agent speak again. Returns its turn, if the user is still owed an answer."""
    conversation = target if isinstance(target, Conversation) else target.conversation
    with transaction.atomic():
        if (locked := submission.lock(conversation)) is None:
            raise NotFound(_("The conversation has been deleted."))
        row = _still_open(target)
        row.conversation, row.end_position = locked, locked.next_position
        row.ended_at, row.ended_by = clock.now(), staff
        row.save(update_fields=["ended_at", "ended_by", "end_position"])
        _update(locked, handed_over_at=None, active_at=row.ended_at)
        _report(row, "chat:hand_over:ended", WebhookDelivery.Event.HAND_OVER_ENDED)
        if not _is_owed_an_answer(locked):
            return None
        last = Run.objects.in_line(locked).order_by("position").only("sender").last()
        locked.next_position += 1  # for the note that tells the model, which is not stored
        sender = Sender.from_json(last.sender if last else None)
        return submission.add_turn(locked, [], source=HAND_BACK, sender=sender)


def _still_open(target: HandOver | Conversation) -> HandOver:
    which = Q(pk=target.pk) if isinstance(target, HandOver) else Q(conversation=target)
    if (row := HandOver.objects.filter(which, ended_at=None).first()) is None:
        raise Conflict(_("The conversation is already back with its agent."))
    return row


def _is_owed_an_answer(locked: Conversation) -> bool:
    last = messages_of(locked.pk).select_related("run").order_by("position").last()
    line = Run.objects.in_line(locked).unfinished()
    if last is None or line.filter(position__gte=last.position).exists():
        return False
    if last.role == Message.Role.USER:
        return True
    was_cut = last.run is not None and last.run.error_code == HANDED_OVER
    return was_cut or (last.metadata or {}).get("finishReason") == HANDED_OVER


def _update(locked: Conversation, **fields: Any) -> None:
    touch(locked.pk, **fields)
    vars(locked).update(fields, revision=locked.revision + 1)
    announce(locked.id.hex)


def _report(row: HandOver, event: str, webhook: str) -> None:
    conversation = row.conversation
    facts = {"conversation_id": str(conversation.pk), "agent": conversation.agent.slug}
    facts |= {"tenant": conversation.tenant} if conversation.tenant else {}
    events.emit(event, None, hand_over_id=str(row.pk), **facts)
    webhooks.announce(webhook, row)


# What staff see.


def shown_name(staff: Any) -> str:
    """Their full name. Some user models answer with what they sign in with, which is private."""
    name = " ".join(str(getattr(staff, "get_full_name", str)() or "").split())
    private = "@" in name or (staff is not None and name == staff.get_username())
    return "" if private else name[: posting.MAX_NAME_CHARS]


def require(user: Any, *permissions: str) -> None:
    for name in permissions:
        if not (getattr(user, "is_staff", False) and user.has_perm(f"agents_app.{name}")):
            raise Forbidden(_("This is for staff who have the permission “%s”.") % name)


def conversations_for(staff: Any) -> QuerySet[Conversation]:
    limit = staff_tenants(staff)
    rows = Conversation.objects.select_related("agent")
    return rows if limit is None else rows.filter(tenant__in=limit)


def with_progress(rows: QuerySet[HandOver]) -> QuerySet[Any]:
    """Adds ``waiting``: it is open, and no person has replied since it began or the user wrote."""
    shown = Message.objects.filter(conversation=OuterRef("conversation"), superseded=False)
    asked = shown.filter(role=Message.Role.USER, position__gt=OuterRef("position"))
    answered = _replies().filter(
        ~Exists(asked),
        conversation=OuterRef("conversation"),
        created_at__gte=OuterRef("created_at"),
    )
    latest = shown.order_by("-position").values("created_at")[:1]
    annotated: QuerySet[Any] = rows.filter(conversation__deleted_at=None).annotate(
        waiting=Q(~Exists(answered), ended_at=None),
        last_message_at=Subquery(latest),
        revision=F("conversation__revision"),
    )
    return annotated


def messages_in(row: HandOver) -> MessageQuerySet:
    messages = messages_of(row.conversation_id)
    return messages if row.end_position is None else messages.filter(position__lt=row.end_position)


def _replies() -> QuerySet[Message]:
    by_person = Q(metadata__contains=f'"source":"{posts.PERSON}"')
    return Message.objects.filter(by_person, role=Message.Role.ASSISTANT, superseded=False)
