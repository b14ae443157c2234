"""A delivery is sent by one run, which waits between its attempts.

Whoever changes a delivery holds its row lock, and takes that after the lock of its run.
"""

import asyncio
import logging
import random
from asyncio import run_coroutine_threadsafe
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.auth.tenants import belongs
from agents_app.conf import conf
from agents_app.engine import transitions
from agents_app.engine.changes import Change, changing, lock_free, locked
from agents_app.engine.kinds import Kind
from agents_app.engine.lease import Lease
from agents_app.engine.retry import RetryPolicy
from agents_app.engine.runner import supervised
from agents_app.errors import Conflict
from agents_app.models import Conversation, Run, Schedule, Status, WebhookDelivery, WebhookEndpoint
from agents_app.retry_after import parse_retry_after
from agents_app.threads import shared_loop

from . import signing

logger = logging.getLogger(__name__)

WEBHOOK = "webhook"
BATCH = 200
JITTER = (0.9, 1.1)  # so that a receiver that comes back is not met by all its retries at once
MAX_RETRY_AFTER = 24 * 3600
MAX_THROTTLE = 60  # when the receiver has not said how long
OVERLOADED = (429, 502, 504)
HEADERS = {"content-type": "application/json", "user-agent": "django-durable-agents"}

State = WebhookDelivery.Status


class Result(NamedTuple):
    """Of one attempt."""

    status_code: int | None
    error: str
    retry: bool
    retry_after: float = 0


def create(endpoint: WebhookEndpoint, run: Run, event: str, body: str) -> None:
    endpoint.deliveries.create(run=run, sender=_start_run(endpoint.pk), event=event, body=body)


def create_about(
    endpoint: WebhookEndpoint, conversation: Conversation, event: str, body: str
) -> None:
    """For an event that has no run. The first run that sends it stands in as its subject."""
    run = _start_run(endpoint.pk, conversation_id=conversation.pk, tenant=conversation.tenant)
    endpoint.deliveries.create(run=run, sender=run, event=event, body=body)


def redeliver(delivery: WebhookDelivery) -> None:
    """Send it again now, with the same id and body and a full set of retries."""
    row = WebhookDelivery.objects.filter(pk=delivery.pk)
    with changing(Run.objects.unfinished().filter(pk__in=row.values("sender"))) as change:
        if not row.filter(endpoint__enabled=True).exists():
            raise Conflict(_("Its endpoint is disabled."))
        if change and change.run.status == Status.WAITING:
            transitions.resume(change)
        elif not _restart(row, at=clock.now()):
            raise Conflict(_("It is being sent now."))
        row.update(status=State.PENDING, failures=0)
        WebhookEndpoint.objects.filter(pk=delivery.endpoint_id).update(throttled_until=None)


def restart_orphans() -> bool:
    """Start a run for each pending delivery that has none. Returns whether there may be more.

    During a deploy, the first release still stores deliveries that wait on a schedule. Its workers
    also end, without sending anything, any run of a delivery that has no schedule.
    """
    pending = WebhookDelivery.objects.filter(status=State.PENDING)
    found = _without_run(pending).values_list("pk", flat=True)[:BATCH]
    return sum(_restart(pending.filter(pk=pk)) for pk in found) == BATCH


def prune() -> bool:
    """Delete old deliveries and their runs. Returns whether there may be more."""
    cutoff = clock.now() - timedelta(seconds=conf.WEBHOOK_RETENTION)
    runs = Run.objects.filter(kind=WEBHOOK, created_at__lt=cutoff, ended_at__isnull=False)
    schedules = Schedule.objects.filter(action=WEBHOOK)  # left by the first release
    expired: list[QuerySet[Any]] = [
        WebhookDelivery.objects.filter(created_at__lt=cutoff).exclude(status=State.PENDING),
        schedules.filter(pk__in=runs.values("schedule")),
        schedules.filter(due_at__lt=cutoff),
        runs.filter(schedule=None),
    ]
    more = False
    for rows in expired:
        if found := list(rows.values_list("pk", flat=True)[:BATCH]):
            with transaction.atomic():
                mine = lock_free(rows, found)
                rows.filter(pk__in=mine).delete()
            more = more or len(mine) == BATCH
    return more


def _start_run(endpoint_id: int, at: datetime | None = None, **fields: Any) -> Run:
    # Each endpoint is a share of its own, so that a slow receiver holds up no other.
    run = transitions.accept(kind=WEBHOOK, share=f"webhook:{endpoint_id}", **fields)
    if at and at > clock.now():
        with changing(Run.objects.filter(pk=run.pk)) as change:
            assert change
            transitions.suspend(change, at)
    return run


def _without_run(deliveries: QuerySet[WebhookDelivery]) -> QuerySet[WebhookDelivery]:
    runs, sender = Run.objects.unfinished(), OuterRef("sender")
    return deliveries.filter(~Exists(runs.filter(pk=sender)), ~Exists(runs.filter(schedule=sender)))


@transaction.atomic
def _restart(row: QuerySet[WebhookDelivery], at: datetime | None = None) -> bool:
    """Give the delivery a new run, unless it has one. That replaces its schedule, if any."""
    schedule = locked(Schedule.objects.filter(pk__in=row.values("sender"))).first()
    if not (delivery := _lock(row)) or not _without_run(row).exists():
        return False
    at = at or (schedule.due_at if schedule else None)
    row.update(sender=_start_run(delivery.endpoint_id, at))
    if schedule:
        schedule.delete()
    return True


def _lock(row: QuerySet[WebhookDelivery]) -> WebhookDelivery | None:
    return locked(row.defer("body")).first()


def _sent_by(sender_id: UUID) -> QuerySet[WebhookDelivery]:
    return WebhookDelivery.objects.filter(sender=sender_id)


class WebhookKind(Kind):
    """The run completes even if the receiver never accepts. The delivery holds the outcome."""

    event_prefix = "webhook"

    def execute(self, lease: Lease) -> None:
        if old := lease.run.schedule_id:  # started by the first release, for one attempt
            lease.commit(lambda change: _sent_by(old).update(sender=change.run))
        started_at = clock.now()
        found = _sent_by(lease.run.id).filter(endpoint__enabled=True)
        delivery = found.select_related("endpoint").first()
        if delivery and (until := delivery.endpoint.throttled_until) and until > started_at:
            resume_at = until + (until - started_at) * random.uniform(0, JITTER[1] - 1)
            lease.commit_patiently(lambda change: transitions.suspend(change, resume_at))
            return
        result = _attempt(lease, delivery)

        def store(change: Change) -> None:
            if retry_at := _record(change.run, result, started_at):
                transitions.suspend(change, retry_at)
            else:
                transitions.complete(change, output=result._asdict())

        lease.commit_patiently(store)

    def conclude(self, change: Change) -> None:
        run = change.run
        if run.status == Status.CANCELLED:
            _record(run, Result(None, _("The attempt was cancelled."), retry=False), clock.now())
        elif run.status == Status.FAILED:
            # Recovery gave up. That is one failed attempt, and another run makes the rest.
            result = Result(None, run.error or run.error_code, retry=True)
            if retry_at := _record(run, result, clock.now()):
                row = _sent_by(run.id)
                row.update(sender=_start_run(row.get().endpoint_id, retry_at))


def _record(run: Run, result: Result, started_at: datetime) -> datetime | None:
    """Log an attempt. Returns the time of the next, if there is to be one."""
    if (delivery := _lock(_sent_by(run.id))) is None:
        return None
    now, delays, delay, retry_at = clock.now(), conf.WEBHOOK_RETRY_DELAYS, 0.0, None
    delivery.attempts.create(
        started_at=started_at, ended_at=now, status_code=result.status_code, error=result.error
    )
    if not result.error:
        delivery.status = State.DELIVERED
    elif result.retry and delivery.failures < len(delays):
        delay = RetryPolicy(delays[delivery.failures], jitter=JITTER).delay()
        retry_at = now + timedelta(seconds=max(delay, result.retry_after))
    else:
        logger.warning("Gave up on webhook delivery %s. %s", delivery.id, result.error)
        delivery.status = State.FAILED
    delivery.failures = delivery.failures + 1 if result.error else 0
    delivery.save(update_fields=["status", "failures"])
    _obey(delivery, result, delay)
    return retry_at


def _obey(delivery: WebhookDelivery, result: Result, delay: float) -> None:
    """Do what the answer asks for the whole endpoint, as Standard Webhooks says."""
    endpoint = WebhookEndpoint.objects.filter(pk=delivery.endpoint_id)
    if result.status_code == 410:
        logger.warning("Disabled webhook endpoint %s, which answered 410.", delivery.endpoint_id)
        endpoint.update(enabled=False)
    elif result.retry_after or result.status_code in OVERLOADED:
        until = clock.now() + timedelta(seconds=result.retry_after or min(delay, MAX_THROTTLE))
        endpoint.exclude(throttled_until__gte=until).update(throttled_until=until)


def _in_tenant(delivery: WebhookDelivery) -> bool:
    endpoint = delivery.endpoint
    if not (conf.TENANTS or endpoint.tenant):
        return True
    tenant = Run.objects.filter(pk=delivery.run_id).values_list("tenant", flat=True).first()
    if tenant is None or endpoint.tenant not in ("", tenant):
        return False
    return endpoint.user is None or belongs(endpoint.user, tenant)


def _attempt(lease: Lease, delivery: WebhookDelivery | None) -> Result:
    if delivery is None:
        return Result(None, _("Not sent: the endpoint is disabled or gone."), retry=False)
    if not _in_tenant(delivery):
        error = _("Not sent: the endpoint or its user is no longer in the run's tenant.")
        return Result(None, error, retry=False)
    try:
        headers = HEADERS | signing.headers_for(delivery)
    except ImproperlyConfigured:
        error = _("Not sent: the secret cannot be read with this SECRET_KEY. Rotate it.")
        return Result(None, error, retry=True)
    return _send(lease, delivery, headers)


def _send(lease: Lease, delivery: WebhookDelivery, headers: dict[str, str]) -> Result:
    import httpx2  # Only a worker that sends a webhook pays for it.

    from agents_app.safe_http import PublicTransport, ssl_context

    # With a transport of its own a client uses no proxy, which would resolve the name unseen.
    transport = PublicTransport() if delivery.endpoint.public_only else None
    url, body, tls = delivery.endpoint.url, delivery.body.encode(), ssl_context()

    async def post() -> tuple[int, str]:
        """One limit covers the whole request, and the response's body is never read."""
        async with (
            asyncio.timeout(conf.WEBHOOK_TIMEOUT),
            httpx2.AsyncClient(verify=tls, transport=transport, timeout=None) as client,
            client.stream("POST", url, headers=headers, content=body, follow_redirects=False) as r,
        ):
            return r.status_code, r.headers.get("retry-after", "")

    lease.checkpoint()
    try:
        code, wait = supervised(
            lease, lambda: run_coroutine_threadsafe(post(), shared_loop()).result()
        )
    except TimeoutError:
        return Result(None, _("No answer within %g seconds.") % conf.WEBHOOK_TIMEOUT, retry=True)
    except httpx2.ConnectError as problem:
        return Result(None, _("Could not connect: %s") % problem, retry=True)
    except (httpx2.HTTPError, httpx2.InvalidURL) as problem:
        # Only the name, since the message may quote the URL or what the receiver sent.
        return Result(None, _("The request failed (%s).") % type(problem).__name__, retry=True)
    if 200 <= code < 300:
        return Result(code, "", retry=False)
    if 300 <= code < 400:
        return Result(code, _("Redirects are not followed."), retry=True)
    if code == 410:
        return Result(code, _("The receiver answered 410, so its endpoint was disabled."), False)
    seconds = min(parse_retry_after(wait) or 0, MAX_RETRY_AFTER)
    return Result(code, _("The receiver answered %d.") % code, True, seconds)
