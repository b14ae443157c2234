"""Gives a visitor's conversations to the user as whom they sign in."""

import logging
from typing import Any

from django.contrib.auth.signals import user_logged_in
from django.db import transaction
from django.db.models import F

from agents_app.auth import visitors
from agents_app.auth.access import agent_for
from agents_app.cleaning import to_json
from agents_app.models import (
    AgentRecord,
    Case,
    CaseCopy,
    Conversation,
    GuardDecision,
    Incident,
    Run,
    Visitor,
)
from agents_app.models.conversations import UNUSED, touch
from agents_app.models.visitors import OF_A_VISITOR
from agents_app.webhooks.deliveries import WEBHOOK

from . import deletion, revocation

logger = logging.getLogger(__name__)

RENAMED = "_agents_renamed"  # in the session


def adopt(user: Any, visitor: Visitor) -> dict[str, str]:
    """One that the user could not open, as in another's tenant, is left to expire.

    Returns the new names of those that had to be renamed.
    """
    renamed = {}
    theirs = Conversation.objects.filter(OF_A_VISITOR, visitor=visitor.key).exclude(UNUSED)
    for conversation in theirs.select_related("agent"):
        slug, tenant = conversation.agent.slug, conversation.tenant
        may_open = agent_for(user, slug, tenant, only_public=True)
        if may_open and (name := _give(conversation, user)) != conversation.name:
            renamed[to_json([conversation.agent_id, tenant, conversation.name])] = name
    for model in (Case, CaseCopy):
        model._default_manager.filter(OF_A_VISITOR, visitor=visitor.key).update(user=user)
    return renamed


def name_to_show(session: Any, user: Any, agent: AgentRecord, tenant: str, name: str) -> str:
    """The conversation that signing in has renamed, unless its namesake has been used since."""
    if not (new := session.get(RENAMED, {}).get(to_json([agent.pk, tenant, name]))):
        return name
    both = Conversation.objects.filter(owner=user, agent=agent, tenant=tenant, name__in=(name, new))
    latest = both.order_by(F("active_at").desc(nulls_last=True)).values_list("name", flat=True)
    return latest.first() or name


def _give(conversation: Conversation, user: Any) -> str:
    name = conversation.name
    taken = Conversation.objects.filter(
        owner=user, agent=conversation.agent, tenant=conversation.tenant, name=name
    )
    with deletion.holding_history(Conversation, [conversation.pk]):
        if not Conversation.objects.filter(OF_A_VISITOR, pk=conversation.pk).exists():
            return name
        deletion.mark(taken.filter(UNUSED, runs=None, attachments=None, schedules=None))
        if taken.exists():  # Code and schedules may know the user's own by its name.
            name = f"{name[:119]}-{conversation.id.hex[:8]}"
        touch(conversation.pk, owner=user, visitor="", name=name)
        runs = Run.objects.filter(conversation=conversation).exclude(kind=WEBHOOK)
        runs.update(owner=user, visitor="")
        Incident.objects.filter(run__in=runs).update(owner=user)
        GuardDecision.objects.filter(conversation=conversation).update(owner=user)
    return name


def _signed_in(request: Any, user: Any, **kwargs: Any) -> None:
    session = getattr(request, "session", None)
    if session is None or not (key := session.pop(visitors.SESSION_KEY, None)):
        return
    try:
        with transaction.atomic():
            if renamed := adopt(user, Visitor(key)):
                session[RENAMED] = renamed
    except Exception:  # Signing in matters more.
        logger.exception("A visitor's conversations could not be given to user %s.", user.pk)
    revocation.announce(user_id=visitors.public_id(Visitor(key)))


def connect_signals() -> None:
    user_logged_in.connect(_signed_in)
