"""Creating, pausing, cancelling and running schedules."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any
from uuid import UUID, uuid4, uuid5

from django.db import IntegrityError, transaction
from django.db.models import F, QuerySet
from django.utils.translation import gettext as _

from agents_app import clock, idempotency
from agents_app.agents import registry
from agents_app.agents.base import Agent, declared_agents
from agents_app.agents.declarations import Recurring
from agents_app.agents.input_guard import InputGuard
from agents_app.agents.methods import is_public, schedulable_method
from agents_app.agents.renaming import current_slug
from agents_app.auth import tenants
from agents_app.auth.access import Reach, get_agent, owned_by, user_named
from agents_app.conf import conf
from agents_app.engine import origin
from agents_app.errors import AgentsError, Conflict, InvalidInput, NotFound, TooMany
from agents_app.models import AgentRecord, Conversation, Run, Schedule, Visitor
from agents_app.schedules import firing, timing
from agents_app.schedules.actions import METHOD, PROMPT
from agents_app.sender import Sender
from agents_app.tools.results import as_json
from agents_app.tools.schema import Signature
from agents_app.turns.transcript import text_of
from agents_app.workflows.routines import checked_arguments, storable

from . import input_guard, validation
from .conversations import open_conversation
from .validation import UserMessage, identifier

logger = logging.getLogger(__name__)

State = Schedule.Status
LIVE = (State.ACTIVE, State.PAUSED, State.SET_ASIDE)
DECLARED = "declared:"
NAMESPACE = UUID("9a41c3d7-52e8-4b16-a0f3-7c2d6e85b194")


def schedules_for(user: Any) -> QuerySet[Schedule]:
    return Schedule.objects.filter(
        Reach(user).rows(), owned_by(user), conversation__deleted_at=None
    )


def schedule(
    user: Any,
    agent: str | type[Agent],
    prompt: str | None = None,
    *,
    method: str | None = None,
    payload: Any = None,
    conversation: str | None = None,
    key: str = "",
    idempotency_key: str = "",
    tenant: str | None = None,
    context: Mapping[str, Any] | None = None,
    sender: Sender | None = None,
    only_public: bool = False,
    min_every: float = timing.MIN_EVERY,
    **when: Any,
) -> Schedule:
    """Schedule a prompt, or a method marked ``@schedulable``, which needs no user.

    ``when`` is one of ``delay``, ``at``, ``every`` and ``cron``, and perhaps ``time_zone``. While
    a schedule with this ``key`` is live, it is returned and nothing is created. An
    ``idempotency_key`` does the same for good, even once its schedule is done. Either raises
    ``Conflict`` if the other arguments differ.

    From a tool or a hook, the tenant and the context are the calling run's unless they are given.
    """
    slug = current_slug(validation.slug_of(agent))
    tenant = validation.checked_tenant(origin.tenant(tenant))
    scope = f"\t{tenant}" if tenant else ""
    scoped = f"{user.pk if user else ''}:{slug[:64]}:{identifier(key, 'key')}{scope}" if key else ""
    where = "default" if conversation is None and method is None else conversation
    row_id, sent = uuid4(), None
    if key or idempotency_key:
        sent = as_json([prompt, method, where, key, _plain(when)])
        sent.append(storable(payload or {}, "payload"))
        if given := sender.context if sender else validation.checked_context(context):
            sent.append(given)
    if idempotency_key:
        identity = f"{user and user.pk}:{identifier(idempotency_key, 'Idempotency-Key')}{scope}"
        row_id = uuid5(NAMESPACE, identity)
        if earlier := Schedule.objects.filter(pk=row_id).first():
            tenants.check_member(user, tenant)
            return _repeated(earlier, slug, sent)
    times = timing.parse(clock.now(), min_every, **when)
    record = _agent_of(user, slug, tenant, only_public=only_public)
    guard = InputGuard(
        Conversation(owner=user, agent=record, tenant=tenant, name=where or ""),
        sender or _sender(user, tenant, context, times.time_zone if "time_zone" in when else ""),
    )
    if sender:  # One that is inherited has been checked.
        input_guard.check_sender(guard)
    if prompt is not None:
        prompt = text_of(input_guard.check_message(guard, UserMessage.from_text(prompt)).parts)
    if only_public:
        payload = guard.check(payload, "arguments")
    with transaction.atomic():
        row = _build(
            user,
            record,
            prompt,
            method,
            payload,
            conversation,
            times,
            tenant,
            only_public=only_public,
        )
        row.id, row.digest = row_id, idempotency.digest(sent) if sent else ""
        row.sender = guard.sender.to_json()
        if (stored := _insert_once(row, scoped)) is row:
            guard.record(row.conversation)
        return _repeated(stored, slug, sent)


def _sender(user: Any, tenant: str, context: Any, time_zone: str) -> Sender:
    own = validation.sender(server_context=context, time_zone=time_zone)
    run = origin.current()
    # A run's context is not for another user, nor for another tenant.
    if run is None or run.tenant != tenant or (user and user.pk != run.owner_id):
        return own
    inherited = Sender.from_json(run.sender)
    return replace(
        own,
        server_context=validation.checked_context(
            {**inherited.server_context, **own.server_context}
        ),
        client_context=inherited.client_context,
    )


def min_every_for(user: Any) -> float:
    """The shortest period that this user may ask for themselves."""
    return timing.MIN_EVERY if getattr(user, "is_staff", False) else timing.MIN_PUBLIC_EVERY


def _plain(when: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.total_seconds() if isinstance(value, timedelta) else value
        for name, value in {"time_zone": "UTC", **when}.items()
        if value is not None
    }


def _repeated(first: Schedule, slug: str, sent: Any) -> Schedule:
    # The digest leaves the agent out, since it may be renamed.
    if not (first.agent and first.agent.slug == slug and idempotency.matches(first.digest, sent)):
        raise idempotency.KeyReused(_("schedule"), first.id)
    return first


def change(
    row: Schedule,
    prompt: str | None = None,
    *,
    payload: Any = None,
    only_public: bool = False,
    **when: Any,
) -> None:
    """Replace what is given of its prompt, payload and times. It keeps its status and its runs."""
    origin.refuse_in_trial()
    if refusal := change_refusal(row):
        raise Conflict(refusal)
    assert row.agent
    where = row.conversation or Conversation(owner=row.owner, agent=row.agent, tenant=row.tenant)
    guard = InputGuard(where, Sender.from_json(row.sender))
    changes: dict[str, Any] = {}
    times = timing.parse(clock.now(), **{"time_zone": row.time_zone, **when}) if when else None
    if prompt is not None:
        if row.method:
            raise InvalidInput(_("Give either a prompt or a method."), field="input")
        checked = input_guard.check_message(guard, UserMessage.from_text(prompt))
        changes["prompt"] = text_of(checked.parts)
    if payload is not None:
        if not row.method:
            raise InvalidInput(_("Only a method takes a payload."), field="payload")
        given = guard.check(payload, "arguments") if only_public else payload
        changes["payload"] = _arguments(row.agent, row.method, given, only_public=only_public)
    if times:
        changes |= {"every": times.every, "cron": times.cron, "time_zone": times.time_zone}
        changes |= {"next_at": times.first}
        if times.time_zone != row.time_zone:
            changes["sender"] = replace(guard.sender, time_zone=times.time_zone).to_json()
    with transaction.atomic():
        live = Schedule.objects.filter(pk=row.pk, status__in=LIVE)
        if changes and not live.update(**changes):
            raise Conflict(_("The schedule has ended."))
        if times:
            live.filter(status=State.ACTIVE).update(due_at=times.first)
        guard.record(row.conversation)
    row.refresh_from_db()


def change_refusal(row: Schedule) -> str | None:
    if row.key.startswith(DECLARED):
        return _("This schedule is declared in code, so change it there.")
    return None if row.status in LIVE else _("The schedule has ended.")


def pause(row: Schedule) -> None:
    _set_status(row, [State.ACTIVE], State.PAUSED, due_at=None)


def resume(row: Schedule) -> None:
    """What was missed meanwhile runs once."""
    _set_status(
        row,
        [State.PAUSED, State.SET_ASIDE],
        State.ACTIVE,
        due_at=F("next_at"),
        failures=0,
        error="",
    )


def cancel(row: Schedule) -> None:
    """A run that it has already started goes on."""
    _set_status(row, LIVE, State.CANCELLED, due_at=None, next_at=None)


def run_now(row: Schedule) -> Run:
    """A one-shot is thereby done. A recurring schedule keeps its times."""
    firing.check_owner(row)
    with transaction.atomic():
        current = Schedule.objects.select_for_update(no_key=True).filter(pk=row.pk).first()
        if current is None or current.status == State.CANCELLED:
            raise Conflict(_("The schedule has been cancelled."))
        if current.last_run and not current.last_run.ended:
            raise Conflict(_("Its last run has not ended yet."))
        current.last_run = run = firing.start_runs({current: uuid4().hex})[current]
        if not current.recurs:
            current.status, current.due_at, current.next_at = State.DONE, None, None
            current.failures, current.error = 0, ""
        current.save()
    row.refresh_from_db()
    return run


def declare_all(*, replace: bool) -> None:
    """Give each recurring schedule that agents declare its row.

    ``migrate`` also replaces changed ones and cancels removed ones. A starting worker only adds,
    since during a deploy its code may be the older.
    """
    declared = {
        f"{DECLARED}{slug}:{recurring.name}": (slug, recurring)
        for slug, agent in declared_agents.items()
        for recurring in agent.schedules
    }
    rows = Schedule.objects.filter(key__startswith=DECLARED)
    if replace:
        rows.filter(status__in=LIVE).exclude(key__in=declared).update(
            status=State.CANCELLED, due_at=None, next_at=None
        )
    for key, (slug, recurring) in declared.items():
        try:
            if replace or not rows.filter(key=key).exists():
                _declare(key, slug, recurring)
        except AgentsError as error:
            logger.warning("The schedule %s is not armed: %s", key, error)


def owner_named(username: str | None) -> Any:
    """None for a blank name, since a method needs no owner."""
    user = user_named(username) if username else None
    if username and user is None:
        raise NotFound(_("There is no user “%s”.") % username, field="user")
    return user


def from_declaration(slug: str, recurring: Recurring) -> Schedule:
    user = owner_named(recurring.user)
    when = {"every": recurring.every, "cron": recurring.cron, "time_zone": recurring.time_zone}
    conversation = recurring.conversation if user else None
    return _build(
        user,
        _agent_of(user, slug),
        recurring.prompt or None,
        recurring.method or None,
        dict(recurring.payload),
        conversation,
        timing.parse(clock.now(), **when),
    )


@transaction.atomic
def _declare(key: str, slug: str, recurring: Recurring) -> None:
    wanted = from_declaration(slug, recurring)
    row = Schedule.objects.select_for_update(no_key=True).get(pk=_insert_once(wanted, key).pk)
    what = ("owner_id", "conversation_id", "action", "prompt", "method", "payload")
    changes = {name: getattr(wanted, name) for name in what}
    when = {name: getattr(wanted, name) for name in ("every", "cron", "time_zone")}
    if any(getattr(row, name) != value for name, value in when.items()):
        due_at = wanted.next_at if row.status == State.ACTIVE else None
        changes |= {**when, "next_at": wanted.next_at, "due_at": due_at}
    Schedule.objects.filter(pk=row.pk).update(**changes)


def _build(
    user: Any,
    agent: AgentRecord,
    prompt: str | None,
    method: str | None,
    payload: Any,
    conversation: str | None,
    times: timing.Timing,
    tenant: str = "",
    *,
    only_public: bool = False,
) -> Schedule:
    row = Schedule(
        owner=user,
        agent=agent,
        tenant=tenant,
        every=times.every,
        cron=times.cron,
        time_zone=times.time_zone,
        next_at=times.first,
        due_at=times.first,
    )
    if (prompt is None) == (method is None):
        raise InvalidInput(_("Give either a prompt or a method."), field="input")
    if method is None:
        if user is None:
            raise InvalidInput(_("A prompt needs a user to be sent for."), field="user")
        if payload:
            raise InvalidInput(_("Only a method takes a payload."), field="payload")
        row.action, row.prompt = PROMPT, text_of(UserMessage.from_text(prompt).parts)
        conversation = "default" if conversation is None else conversation
    else:
        row.action, row.method = METHOD, method
        given = {} if payload is None else payload
        row.payload = _arguments(agent, method, given, only_public=only_public)
    if conversation is not None:
        if user is None:
            raise InvalidInput(_("A conversation needs a user."), field="conversation")
        row.conversation = open_conversation(user, agent.slug, conversation, tenant)
    return row


def _arguments(agent: AgentRecord, method: str, given: Any, *, only_public: bool) -> dict[str, Any]:
    function = schedulable_method(registry.describe(agent), identifier(method, "method"))
    if function is None or (only_public and not is_public(function)):
        raise InvalidInput(_("The agent has no method “%s” to schedule.") % method, field="method")
    return checked_arguments(Signature(function), given, "payload")


def _agent_of(user: Any, slug: str, tenant: str = "", *, only_public: bool = False) -> AgentRecord:
    if isinstance(user, Visitor):
        raise InvalidInput(_("Sign in to schedule something."), field="user")
    if user:
        return get_agent(user, slug, tenant, only_public=only_public)
    registry.ensure_row(current := current_slug(identifier(slug, "agent")))
    if (record := AgentRecord.objects.filter(slug=current).first()) is None:
        raise NotFound(_("There is no agent named “%s”.") % slug, field="agent")
    return record


def _insert_once(row: Schedule, key: str) -> Schedule:
    origin.refuse_in_trial()
    same = Schedule.objects.filter(key=key, status__in=LIVE).exclude(key="")
    if key and (earlier := same.first()):
        return earlier
    own = Schedule.objects.filter(owner=row.owner_id, status__in=LIVE)
    if row.owner_id and own.count() >= conf.MAX_SCHEDULES:
        raise TooMany(_("A user may have %d schedules.") % conf.MAX_SCHEDULES)
    row.key = key
    try:
        with transaction.atomic():
            row.save(force_insert=True)
    except IntegrityError:
        if earlier := same.first() or Schedule.objects.filter(pk=row.pk).first():
            return earlier
        raise
    return row


def _set_status(row: Schedule, allowed: Any, status: State, **changes: Any) -> None:
    origin.refuse_in_trial()
    Schedule.objects.filter(pk=row.pk, status__in=allowed).update(status=status, **changes)
    row.refresh_from_db()
    if row.status != status:
        raise Conflict(_("The schedule is %s.") % row.get_status_display())
