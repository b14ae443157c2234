"""The ``step`` that a workflow is given."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar, overload
from uuid import UUID, uuid5

from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from pydantic import BaseModel

from agents_app import clock
from agents_app.agents.base import Agent
from agents_app.cleaning import to_json
from agents_app.db.connections import is_outage, release_connection, sole_transaction
from agents_app.engine import runner
from agents_app.engine.changes import Change
from agents_app.engine.lease import Interrupted
from agents_app.engine.retry import RetryPolicy
from agents_app.models import Cause, Run, Step, WorkflowEvent
from agents_app.sender import OfRun
from agents_app.tools.calling import call
from agents_app.tools.context import Sealed
from agents_app.tools.results import as_error
from agents_app.tools.schema import InvalidArguments, json_schema, validated
from agents_app.turns import structured_output

from . import agent_steps
from .agent_steps import PendingPrompt
from .errors import WorkflowError
from .journal import Journal, State, WorkflowInput, is_past
from .routines import storable

MAX_PAUSE = 3600


@dataclass(frozen=True)
class Policy:
    retries: int
    backoff: float
    idempotent: bool
    atomic: bool

    @property
    def repeatable(self) -> bool:
        return self.idempotent or self.atomic or self.retries > 0


def do(journal: Journal, step: Step, work: Callable[[], Any], policy: Policy) -> None:
    """Settle the step, or suspend the workflow until its next retry."""
    lease = journal.lease
    caught_in_flight = step.status == State.RUNNING
    if caught_in_flight and not policy.repeatable:
        error = "The server was interrupted while it ran, so it may or may not have taken effect."
        lease.commit_patiently(
            lambda change: journal.settle(step, change, State.UNKNOWN, error=error)
        )
        return
    if step.due_at and not is_past(step.due_at):
        journal.wait(step, lambda change: None)
    lease.checkpoint()
    started = {"status": State.RUNNING, "attempts": step.attempts + 1, "due_at": None}
    lease.commit_patiently(lambda change: journal.write(step, **started))
    release_connection()
    try:
        with runner.isolated():
            if policy.atomic:
                name = f"step:{step.run_id.hex}:{step.index}"
                with sole_transaction(name, evict=caught_in_flight):
                    lease.commit(_perform(journal, step, work))
                return
            settle = _perform(journal, step, work)
    except WorkflowError:
        raise
    except (Exception, SystemExit) as error:
        if is_outage(error) and policy.repeatable:
            raise Interrupted(Cause.DATABASE) from error
        _fail(journal, step, as_error(error, lease.run, f"the step {step}"), policy)
        return
    try:
        lease.commit_patiently(settle)
    except Exception as error:
        raise Interrupted(Cause.DATABASE) from error


def _perform(journal: Journal, step: Step, work: Callable[[], Any]) -> Callable[[Change], None]:
    journal.inside = step
    try:
        output = storable(call(work), "output")
    finally:
        journal.inside = None
    return lambda change: journal.settle(step, change, State.COMPLETED, output=output)


def _fail(journal: Journal, step: Step, error: str, policy: Policy) -> None:
    step.failures += 1
    step.settled_at = step.output = None  # an atomic step may fail in its very commit
    if step.failures > policy.retries:
        journal.lease.commit_patiently(
            lambda change: journal.settle(step, change, State.FAILED, error=error)
        )
        return
    pause = RetryPolicy(policy.backoff, MAX_PAUSE).delay(step.failures - 1)
    step.status, step.error = State.WAITING, error
    step.due_at = clock.now() + timedelta(seconds=pause)
    journal.wait(step, lambda change: None)


M = TypeVar("M", bound=BaseModel)
Duration = float | timedelta

MAX_SECONDS = 100 * 365 * 24 * 3600


class Steps(Sealed, OfRun):
    """A step's name, with its ``key`` in a loop, must be unique in the workflow.

    The code between steps runs again on every replay, so it must take the same steps each time.
    """

    run: Run
    user: Any
    _journal: Journal

    def __init__(self, journal: Journal) -> None:
        vars(self).update(run=journal.lease.run, user=journal.lease.run.owner, _journal=journal)

    @property
    def idempotency_key(self) -> str:
        """Inside ``do``: the same in each of its attempts, and if the workflow is resumed."""
        if (step := self._journal.inside) is None:
            raise WorkflowError("Only the function of a step has an idempotency key.")
        origin = UUID(WorkflowInput.of(self.run).origin or self.run.id.hex)
        return str(uuid5(origin, to_json([step.name, step.key])))

    def do(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        key: Any = None,
        retries: int = 0,
        backoff: Duration = 1,
        idempotent: bool = False,
        atomic: bool = False,
    ) -> Any:
        """Call ``function(*args)`` once, and return its result as JSON values ever after."""
        journal = self._journal
        if not callable(function):
            raise InvalidArguments(
                f"The step “{name}” needs a function, not what one has returned."
            )
        if not isinstance(retries, int) or retries < 0:
            raise InvalidArguments(f"“retries” of the step “{name}” must be a whole number from 0.")
        policy = Policy(retries, _seconds(backoff, "backoff", name), idempotent, atomic)
        # Storing an iterator, such as an open file, would use it up.
        given = [repr(arg) if isinstance(arg, Iterator) else arg for arg in args]
        with journal.stepping():
            step = journal.next(Step.Kind.DO, name, key, given)
            if step.settled_at is None:
                do(journal, step, partial(function, *args), policy)
        return journal.result(step)

    def patched(self, name: str) -> bool:
        """False in a run that came past this point before the call was added, and else True."""
        with self._journal.stepping():
            return self._journal.patch(name, retired=False)

    def deprecate_patch(self, name: str) -> None:
        """Takes the place of ``patched`` once no run is on the old path."""
        with self._journal.stepping():
            self._journal.patch(name, retired=True)

    def sleep(self, name: str, duration: Duration | datetime, *, key: Any = None) -> None:
        journal, due_at = self._journal, _deadline(duration, "duration", name)

        def check(change: Change) -> None:
            if is_past(step.due_at):
                journal.settle(step, change, State.COMPLETED)

        with journal.stepping():
            step = journal.next(Step.Kind.SLEEP, name, key, duration)
            step.due_at = step.due_at or due_at
            journal.wait(step, check)

    def wait_for_event(
        self,
        name: str,
        *,
        event: str = "",
        timeout: Duration | None = None,
        key: Any = None,
        payload: type[BaseModel] | None = None,
    ) -> Any:
        """The payload of the oldest event called ``event``, or ``name``, that no step has taken.

        Given a model as ``payload``, it returns an instance, and the step fails if there is none.
        """
        journal, event = self._journal, event or name
        due_at = None if timeout is None else _deadline(timeout, "timeout", name)
        typed = {"schema": json_schema(payload)} if payload else {}

        def check(change: Change) -> None:
            sent = WorkflowEvent.objects.filter(run=self.run.id, name=event, taken_at=None)
            if found := (sent.filter(created_at__lte=step.due_at) if step.due_at else sent).first():
                sent.filter(pk=found.pk).update(taken_at=clock.now())
                error = _misfit(payload, found.payload) if payload else ""
                state = State.FAILED if error else State.COMPLETED
                journal.settle(step, change, state, output=found.payload, error=error)
            elif is_past(step.due_at):
                journal.settle(step, change, State.TIMED_OUT, error=f"No “{event}” came in time.")

        with journal.stepping():
            step = journal.next(Step.Kind.EVENT, name, key, {"event": event, **typed})
            if step.pk is None:
                step.due_at = due_at
            journal.wait(step, check)
        return validated(payload, journal.result(step)) if payload else journal.result(step)

    @overload
    def prompt(
        self, name: str, agent: str | type[Agent], prompt: str, *, output: type[M], **options: Any
    ) -> M: ...
    @overload
    def prompt(self, name: str, agent: str | type[Agent], prompt: str, **options: Any) -> str: ...
    def prompt(self, name: str, agent: str | type[Agent], prompt: str, **options: Any) -> Any:
        """Run a turn, and return its text or, given ``output``, a validated object."""
        return self.start_prompt(name, agent, prompt, **options).result()

    def start_prompt(
        self,
        name: str,
        agent: str | type[Agent],
        prompt: str,
        *,
        output: type[BaseModel] | None = None,
        timeout: Duration | None = None,
        cancel_on_timeout: bool = True,
        key: Any = None,
        conversation: str | None = None,
    ) -> PendingPrompt[Any]:
        """With ``conversation``, the turn goes on in the user's conversation of that name."""
        journal = self._journal
        given = {
            "agent": agent if isinstance(agent, str) else agent.slug,
            "prompt": str(prompt),
            "output": output and _path_of(output),
        }
        if conversation is not None:
            given["conversation"] = agent_steps.checked_name(conversation)
        due_at = None if timeout is None else _deadline(timeout, "timeout", name)
        with journal.stepping():
            step = journal.next(Step.Kind.PROMPT, name, key, given)
            if step.pk is None:
                step.due_at = due_at
                agent_steps.require_agent(self.run, step.input["agent"])
                agent_steps.start(journal, step)
            return PendingPrompt(journal, step, output, cancel_on_timeout)


def _path_of(output: type[BaseModel]) -> str:
    try:
        return structured_output.path_of(output)
    except ImproperlyConfigured as error:
        raise InvalidArguments(str(error)) from None


def _deadline(duration: Duration | datetime, field: str, step: str) -> datetime:
    if isinstance(duration, datetime):
        return timezone.make_aware(duration) if timezone.is_naive(duration) else duration
    return clock.now() + timedelta(seconds=_seconds(duration, field, step))


def _seconds(duration: Duration, field: str, step: str) -> float:
    """A negative one counts as none: it is what a time that has just passed gives."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, int | float) or not seconds <= MAX_SECONDS:
        raise InvalidArguments(
            f"“{field}” of the step “{step}” must be seconds or a timedelta, up to 100 years."
        )
    return max(seconds, 0)


def _misfit(model: type[BaseModel], payload: Any) -> str:
    try:
        validated(model, payload)
    except InvalidArguments as error:
        return f"The event's payload does not fit {model.__name__}. {error}"
    return ""
