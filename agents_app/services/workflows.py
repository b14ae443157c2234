"""Starting, signalling and resuming workflows. Cancel one as any other run."""

from dataclasses import replace
from typing import Any
from uuid import uuid5

from django.db import IntegrityError, transaction
from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from agents_app import idempotency
from agents_app.auth import tenants
from agents_app.auth.access import owned_by
from agents_app.conf import conf
from agents_app.engine import origin, transitions
from agents_app.engine.changes import changing
from agents_app.errors import Conflict, InvalidInput, NotFound, TooMany
from agents_app.models import Run, Status, Step, WorkflowEvent
from agents_app.sender import Sender
from agents_app.workflows.definition import WORKFLOW
from agents_app.workflows.journal import WorkflowInput, WorkflowState
from agents_app.workflows.routines import Routine, routines, storable

from . import validation
from .turns import Submission
from .validation import identifier


def workflows_for(user: Any) -> QuerySet[Run]:
    return Run.objects.filter(tenants.within(user), owned_by(user), kind=WORKFLOW)


def startable_by(user: Any) -> dict[str, Routine]:
    """A workflow that is neither public nor given a permission is for superusers and code."""
    return {
        name: routine
        for (kind, name), routine in routines.items()
        if kind == WORKFLOW
        and user.is_active
        and (
            routine.public
            or getattr(user, "is_superuser", False)
            or (routine.permission and user.has_perm(routine.permission))
        )
    }


def tenant_and_sender(
    user: Any, tenant: str | None, context: Any, time_zone: str
) -> tuple[str, Sender]:
    """The tenant and sender of work that code starts. Inside a run, they default to the run's."""
    if user is not None and not getattr(user, "is_authenticated", False):
        raise InvalidInput(_("“user” must be a signed-in user, or None."), field="user")
    tenants.check_member(user, tenant := validation.checked_tenant(origin.tenant(tenant)))
    sender = validation.sender(server_context=context, time_zone=time_zone)
    if context is None and (caller := origin.current()) and caller.tenant == tenant:
        theirs = Sender.from_json(caller.sender)
        sender = replace(theirs, language=sender.language, time_zone=sender.time_zone)
    return tenant, sender


def start(
    user: Any,
    name: str,
    arguments: Any = None,
    *,
    idempotency_key: str = "",
    tenant: str | None = None,
    sender: Sender | None = None,
) -> Submission:
    tenant, usual = tenant_and_sender(user, tenant, None, "")
    if (routine := startable_by(user).get(identifier(name, "workflow"))) is None:
        raise NotFound(_("There is no workflow named “%s”.") % name, field="workflow")
    key = identifier(idempotency_key, "Idempotency-Key") if idempotency_key else ""
    with transaction.atomic():
        run, created = routine.accept(
            arguments, user=user, key=key, tenant=tenant, sender=sender or usual
        )
        if created and key:
            _reserve(run, key)
    return Submission(run, created)


def _reserve(run: Run, key: str) -> None:
    """A routine's keys are its own, but a user's are shared by all their turns and workflows."""
    try:
        with transaction.atomic():
            Run.objects.filter(pk=run.pk).update(idempotency_key=key)
    except IntegrityError:
        first = Run.objects.get(owner=run.owner_id, idempotency_key=key)
        raise idempotency.KeyReused(_("run"), first.id) from None


def signal(
    run: Run, event: str, payload: Any = None, *, idempotency_key: str = ""
) -> WorkflowEvent:
    """Send an event. It is kept if the workflow is not waiting for it yet."""
    origin.refuse_in_trial()
    name, stored = identifier(event, "event"), storable(payload, "payload")
    key = identifier(idempotency_key, "Idempotency-Key") if idempotency_key else ""
    with changing(Run.objects.filter(pk=run.pk, kind=WORKFLOW)) as change:
        if key and (earlier := run.events.filter(idempotency_key=key).first()):
            if not idempotency.same([earlier.name, earlier.payload], [name, stored]):
                raise idempotency.KeyReused(_("event"), earlier.name)
            return earlier
        if change is None or change.run.ended:
            raise Conflict(_("The workflow has ended."))
        _check_payload(stored, payload_schema(run, name))
        if run.events.filter(taken_at=None).count() >= conf.MAX_WORKFLOW_EVENTS:
            raise TooMany(
                _("The workflow has %d events that it has not taken.") % conf.MAX_WORKFLOW_EVENTS
            )
        transitions.resume(change)
        return run.events.create(name=name, payload=stored, idempotency_key=key)


def payload_schema(run: Run, event: str) -> dict[str, Any] | None:
    """Of the step that now waits for this event, if it names a type."""
    waiting = run.steps.filter(kind=Step.Kind.EVENT, settled_at=None)
    return next((s.input.get("schema") for s in waiting if s.input["event"] == event), None)


def _check_payload(payload: Any, schema: dict[str, Any] | None) -> None:
    if schema is None:
        return
    from jsonschema import Draft202012Validator  # slow to import

    if error := next(Draft202012Validator(schema).iter_errors(payload), None):
        where = ".".join(map(str, ("payload", *error.absolute_path)))
        message = _("“%(where)s” does not fit what the workflow waits for: %(problem)s.")
        raise InvalidInput(
            message % {"where": where, "problem": error.message[:300]}, field="payload"
        )


def successor_of(run: Run) -> Run | None:
    return Run.objects.filter(pk=uuid5(run.id, "resumed")).first()


def resume(run: Run, *, repeat_unknown: bool = True) -> Submission:
    """Go on from the step that failed, as a new run: a run has only one ending.

    It inherits the steps settled before the failure, and the events that were not taken. Without
    ``repeat_unknown``, it refuses to run a step again that may already have taken effect.
    """
    with transaction.atomic():
        resumable = Run.objects.filter(pk=run.pk, kind=WORKFLOW, status=Status.FAILED)
        if (failed := resumable.select_for_update(no_key=True).first()) is None:
            raise Conflict(_("Only a failed workflow can be resumed."))
        if earlier := successor_of(failed):
            return Submission(earlier, created=False)
        given, state = WorkflowInput.of(failed), WorkflowState.of(failed)
        given = replace(given, origin=given.origin or str(failed.id), resumed_from=str(failed.id))
        resumed = transitions.accept(
            id=uuid5(failed.id, "resumed"),
            kind=WORKFLOW,
            owner_id=failed.owner_id,
            priority=failed.priority,
            tenant=failed.tenant,
            sender=failed.sender,
            input=failed.input | given.to_json(),
        )
        cut_short = (
            Q(status=Step.Status.CANCELLED)
            | Q(status=Step.Status.UNKNOWN, error="")
            | Q(settled_at=None)
        )
        kept = failed.steps.exclude(cut_short)
        if (failed_step := state.failed_step) is not None:
            # Steps taken to handle the failure are not on the path of a run that succeeds.
            before = state.steps_before or failed_step
            kept = kept.filter(index__lt=before).exclude(index=failed_step)
        unknown = failed.steps.filter(status=Step.Status.UNKNOWN).exclude(pk__in=kept)
        if not repeat_unknown and (step := unknown.first()):
            message = _("The step “%s” may have taken effect, so staff must check it and resume.")
            raise Conflict(message % step)
        steps = list(kept)
        events = list(failed.events.filter(taken_at=None))
        copies: list[Step | WorkflowEvent] = [*steps, *events]
        for row in copies:
            row.pk, row.run = None, resumed
        Step.objects.bulk_create(steps)
        WorkflowEvent.objects.bulk_create(events)
    return Submission(resumed, created=True)
