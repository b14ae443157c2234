"""Housekeeping that deletes what has been kept long enough. Each task says if there may be more."""

from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from agents_app import clock
from agents_app.conf import conf
from agents_app.db import sql
from agents_app.engine.changes import lock_free
from agents_app.models import (
    Attachment,
    Case,
    CaseCopy,
    Conversation,
    Feedback,
    GuardDecision,
    Run,
    Schedule,
)
from agents_app.models.conversations import NEXT_REVISION, UNUSED
from agents_app.models.visitors import OF_A_VISITOR
from agents_app.turns.requests import record
from agents_app.webhooks.deliveries import WEBHOOK
from agents_app.workflows.batches import ONE_OFF

from . import deletion

BATCH = 100
UNUSED_SECONDS = 24 * 3600
# A paused schedule is one that its owner means to come back to.
STANDING = (Schedule.Status.ACTIVE, Schedule.Status.PAUSED)
VISITOR = "NOT (visitor = '')"  # OF_A_VISITOR, as its indexes have it
WITH_ITS_AGENT = Q(handed_over_at=None)


def expire_conversations() -> bool:
    return _expire_idle(Conversation.objects.filter(WITH_ITS_AGENT), conf.CONVERSATION_RETENTION)


def expire_visitors() -> bool:
    """One that is with a person is kept longer, but not for ever, as anyone can cause one."""
    if not sql.any_rows(f"agents_app_conversation WHERE {VISITOR}"):
        return False
    theirs = Conversation.objects.filter(OF_A_VISITOR)
    periods = (conf.VISITOR_RETENTION, conf.VISITOR_HAND_OVER_RETENTION)
    more = _expire_idle(theirs.filter(WITH_ITS_AGENT), conf.VISITOR_RETENTION)
    return _expire_idle(theirs.exclude(WITH_ITS_AGENT), max(periods) if all(periods) else 0) or more


def expire_visitors_cases() -> bool:
    """A visitor has no account to delete, and is gone with their last conversation."""
    if not sql.any_rows(*(f"{model._meta.db_table} WHERE {VISITOR}" for model in (Case, CaseCopy))):
        return False
    remains = Exists(Conversation.objects.filter(OF_A_VISITOR, visitor=OuterRef("visitor")))
    more = False
    for model in (Case, CaseCopy):
        left = model._default_manager.filter(OF_A_VISITOR, ~remains, user=None)
        if found := _oldest(left, "visitor"):
            with transaction.atomic():
                deletion.erase(_claim(left, found))
            more = more or len(found) == BATCH
    return more


def _expire_idle(conversations: QuerySet[Conversation], seconds: float) -> bool:
    if not seconds:
        return False
    idle = conversations.filter(
        ~Exists(Run.objects.unfinished().filter(conversation=OuterRef("pk"))),
        ~Exists(Feedback.objects.filter(run__conversation=OuterRef("pk"))),
        ~Exists(Schedule.objects.filter(conversation=OuterRef("pk"), status__in=STANDING)),
        Q(active_at__lt=_ago(seconds))
        # A visitor may have left only some state.
        | Q(OF_A_VISITOR, active_at=None, state__isnull=False, created_at__lt=_ago(seconds)),
    )
    if not (found := _oldest(idle, "active_at")):
        return False
    with transaction.atomic():
        deletion.mark(_claim(idle, found))
    return len(found) == BATCH


def expire_unused() -> bool:
    """Delete conversations that were opened and never used, unless a socket still has them open.

    No process knows every socket, so the sweep sets ``doubted`` on the conversation and raises
    its revision. A viewer notices that, and clears the flag before the sweep comes back.
    """
    due = Conversation.objects.filter(UNUSED, checked_at__lt=_ago(UNUSED_SECONDS))
    if not (found := _oldest(due, "checked_at")):
        return False
    holders: list[Any] = [Run, Schedule, Attachment]
    empty = [~Exists(model.objects.filter(conversation=OuterRef("pk"))) for model in holders]
    with transaction.atomic():
        mine = _claim(due, found)
        deletion.mark(mine.filter(*empty, doubted=True))
        mine.filter(*empty).update(doubted=True, checked_at=clock.now(), revision=NEXT_REVISION)
        mine.update(doubted=False, checked_at=clock.now())
    return len(found) == BATCH


def expire_runs() -> bool:
    """A tree goes in one transaction, so that no workflow can be resumed without its steps."""
    if not conf.RUN_RETENTION:
        return False
    cutoff = _ago(conf.RUN_RETENTION)
    if not any(sql.any_due(model, "created_at", cutoff) for model in (Run, GuardDecision)):
        return False
    recent = Q(ended_at=None) | Q(ended_at__gte=cutoff)
    old = Run.objects.filter(
        ~Exists(Run.objects.filter(recent, root=OuterRef("pk"))),
        ~Exists(Feedback.objects.filter(run=OuterRef("pk"))),
        ~Exists(Schedule.objects.filter(last_run=OuterRef("pk"), status__in=STANDING)),
        ~record.followed_by_a_live_turn(),
        ~Q(kind=WEBHOOK),  # these go with their deliveries
        created_at__lt=cutoff,  # implied, but it has an index
        ended_at__lt=cutoff,
        parent=None,
        root=None,
    )
    more = _expire_decisions(cutoff)
    if not (found := _oldest(old, "created_at")):
        return more
    with transaction.atomic():
        going = _claim(old, found)
        going = going.exclude(pk__in=record.detach(going))
        deletion.mark(_one_offs_of(going))
        deletion.erase(going)
    return more or len(found) == BATCH


def expire_feedback() -> bool:
    """A rating holds its run and its conversation. Anyone can be a visitor, so theirs go sooner."""
    more = False
    for whose, seconds in (
        (Q(), conf.FEEDBACK_RETENTION),
        (Q(run__visitor__gt=""), conf.VISITOR_FEEDBACK_RETENTION),
    ):
        old = Feedback.objects.filter(whose, rated_at__lt=_ago(seconds))
        if seconds and (found := _oldest(old, "rated_at")):
            with transaction.atomic():
                deletion.erase(_claim(old, found))
            more = more or len(found) == BATCH
    return more


def _one_offs_of(tops: QuerySet[Run]) -> QuerySet[Conversation]:
    """The conversations that calls of agents made for these runs, and that nothing else needs."""
    below = (Run.objects.filter(parent__in=tops), Run.objects.filter(root__in=tops))
    runs = deletion.any_of(Run, *(rows.values("pk") for rows in (tops, *below)))
    others = Run.objects.filter(conversation=OuterRef("pk"), parent=None).exclude(pk__in=tops)
    return Conversation.objects.filter(
        ~Exists(others),
        ~Exists(Schedule.objects.filter(conversation=OuterRef("pk"), status__in=STANDING)),
        pk__in=runs.values("conversation"),
        handed_over_at=None,
        name__regex=f"^{ONE_OFF}[0-9a-f]{{32}}$",
    )


def _expire_decisions(cutoff: datetime) -> bool:
    """A decision goes with its run. A message that was refused has none."""
    old = GuardDecision.objects.filter(created_at__lt=cutoff, run=None)
    if found := _oldest(old, "created_at"):
        with transaction.atomic():
            deletion.erase(_claim(old, found))
    return len(found) == BATCH


def _ago(seconds: float) -> datetime:
    return clock.now() - timedelta(seconds=seconds)


def _oldest(rows: QuerySet[Any], field: str) -> list[Any]:
    return list(rows.order_by(field).values_list("pk", flat=True)[:BATCH])


def _claim(rows: QuerySet[Any], found: list[Any]) -> QuerySet[Any]:
    """Those that nobody else holds, and that still qualify now that they are locked."""
    return rows.filter(pk__in=lock_free(rows.model.objects.all(), found))
