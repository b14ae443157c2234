"""Stores a delivery for each endpoint that is listening, in the transaction of the event."""

import logging
from collections.abc import Callable
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import Q

from agents_app import clock
from agents_app.auth.access import permits
from agents_app.auth.tenants import belongs
from agents_app.cleaning import to_json
from agents_app.conf import conf
from agents_app.db import sql
from agents_app.db.connections import is_outage
from agents_app.models import (
    Approval,
    Conversation,
    Feedback,
    Run,
    WebhookDelivery,
    WebhookEndpoint,
)
from agents_app.turns.ending_hooks import HOOK
from agents_app.turns.finish_reasons import finish_reason_of

from . import deliveries

logger = logging.getLogger(__name__)

# Receivers limit what they accept, so a larger value is left for them to fetch.
MAX_VALUE_BYTES = 64_000
# Kinds of run that no caller asked for.
UNANNOUNCED = ("reply", "indexing", "knowledge_sync", "evaluation", "title")


def of_ending(run: Run) -> dict[str, Any]:
    return {
        "id": str(run.id),
        "kind": run.kind,
        "status": run.status,
        **_origin(run),
        "request_id": run.request_id,
        **if_small("output", run.output),
        "finish_reason": finish_reason_of(run),
        "error": run.error or None,
        "error_code": run.error_code or None,
        "usage": {
            "input_tokens": run.input_tokens,
            "output_tokens": run.output_tokens,
            "total_tokens": run.input_tokens + run.output_tokens,
        },
    }


def of_approval(run: Run, approval: Approval) -> dict[str, Any]:
    return {
        "id": str(approval.id),
        "run": str(run.id),
        "root_run": str(run.root_id or run.id),
        **_origin(run),
        "tool": approval.call.name,
        **if_small("arguments", approval.call.shown_arguments),
        **({"request": approval.request} if approval.request else {}),
        "permission": approval.permission or None,
        "expires_at": approval.expires_at.isoformat() if approval.expires_at else None,
    }


def encode(event: str, at: datetime, data: dict[str, Any]) -> str:
    return to_json({"type": event, "timestamp": at.isoformat(), "data": data})


def _origin(run: Run) -> dict[str, Any]:
    return {
        **({"tenant": run.tenant} if run.tenant or conf.TENANTS else {}),
        "owner": run.owner.get_username() if run.owner else None,
        **({"visitor": run.visitor} if run.visitor else {}),
        "agent": run.agent.slug if run.agent else None,
        "conversation": run.conversation.name if run.conversation else None,
        "conversation_id": str(run.conversation_id) if run.conversation_id else None,
    }


def if_small(name: str, value: Any) -> dict[str, Any]:
    too_large = len(to_json(value).encode()) > MAX_VALUE_BYTES
    return {name: None if too_large else value, f"{name}_omitted": too_large}


def run_ended(run: Run) -> None:
    if run.parent_id is None and run.kind not in (deliveries.WEBHOOK, HOOK, *UNANNOUNCED):
        _announce(run, "on_ending", f"run.{run.status}", lambda: of_ending(run))


def approval_requested(run: Run, approval: Approval) -> None:
    event = WebhookDelivery.Event.APPROVAL
    _announce(run, "on_approval", event, lambda: of_approval(run, approval))


def rated(run: Run, rating: Feedback | None) -> None:
    """With None, the rating has been taken back."""
    said = {"score": rating.score, "comment": rating.comment} if rating else {}
    kinds = WebhookDelivery.Event
    event = kinds.FEEDBACK_GIVEN if rating else kinds.FEEDBACK_WITHDRAWN
    _announce(run, "on_feedback", event, lambda: {"run": str(run.id), **_origin(run), **said})


def _announce(run: Run, wanted: str, event: str, data: Callable[[], dict[str, Any]]) -> None:
    if not (run.tenant or sql.any_webhook_endpoint(run)):
        return
    audience = (Q(user=None) | Q(user=run.owner_id)) & Q(tenant__in={"", run.tenant})
    endpoints = list(WebhookEndpoint.objects.filter(audience, enabled=True, **{wanted: True}))
    if not endpoints:
        return
    try:
        with transaction.atomic():
            shared = [endpoint for endpoint in endpoints if endpoint.user_id is None]
            if shared != endpoints and not owner_may_see(run):
                endpoints = shared
            body = encode(event, clock.now(), data())
            for endpoint in endpoints:
                deliveries.create(endpoint, run, event, body)
    except Exception as error:
        if is_outage(error):
            raise
        # A run that could never store its ending would be worse than a missed webhook.
        logger.exception("Could not store the webhooks of run %s.", run.id)


def owner_may_see(row: Run | Conversation) -> bool:
    if not (row.owner and row.owner.is_active):
        return False
    if row.agent:
        return permits(row.owner, row.agent, row.tenant)
    return belongs(row.owner, row.tenant)
