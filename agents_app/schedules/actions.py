"""What a schedule can start: a turn, or a call of an agent's method."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.agents import registry
from agents_app.agents.methods import schedulable_method
from agents_app.auth.access import permits
from agents_app.conf import conf
from agents_app.db.connections import is_outage
from agents_app.engine import events, transitions
from agents_app.engine.changes import Change, locked
from agents_app.engine.kinds import Failure, Kind, NotDeployed
from agents_app.engine.lease import Lease
from agents_app.engine.run_data import RunState
from agents_app.engine.runner import supervised
from agents_app.errors import NotFound, TooMany
from agents_app.models import Conversation, Priority, Run, Schedule
from agents_app.models.runs import IN_LINE
from agents_app.sender import OfRun, Sender
from agents_app.tools.schema import Signature
from agents_app.turns import submission
from agents_app.workflows.routines import CallInput, failure_from, invoke, require_signature

from . import timing

PROMPT = "prompt"
METHOD = "method"


@dataclass(frozen=True)
class ScheduledContext(OfRun):
    user: Any
    conversation: Conversation | None
    run: Run
    idempotency_key: str
    """The same each time that this occasion is tried, and different on the next occasion."""


@dataclass(frozen=True)
class MethodInput(CallInput):
    agent: str = ""


@dataclass(frozen=True)
class MethodState(RunState):
    failures: int = 0
    error: str = ""


def start_turns(keys: Mapping[Schedule, str]) -> list[Run]:
    theirs = Conversation.objects.filter(pk__in=[row.conversation_id for row in keys])
    conversations = {row.pk: row for row in locked(theirs).prefetch_related("agent")}
    in_line = Run.objects.unfinished().filter(IN_LINE, conversation__in=list(conversations))
    waiting = Counter(in_line.values_list("conversation", flat=True))
    runs = []
    for schedule, key in keys.items():
        if schedule.conversation_id not in conversations:
            raise NotFound(_("The conversation has been deleted."))
        if waiting[schedule.conversation_id] >= conf.MAX_QUEUED_TURNS:
            raise TooMany(_("The conversation has too many messages waiting for an answer."))
        runs.append(_start_turn(schedule, conversations[schedule.conversation_id], key))
    return runs


def _start_turn(schedule: Schedule, conversation: Conversation, key: str) -> Run:
    origin = {"source": "schedule", "scheduleId": str(schedule.id)}
    question = submission.Question([{"type": "text", "text": schedule.prompt}], metadata=origin)
    return submission.add_turn(
        conversation,
        [question],
        key=key,
        schedule_id=schedule.id,
        source="schedule",
        priority=Priority.BACKGROUND,
        sender=Sender.from_json(schedule.sender),
    )


def start_methods(keys: Mapping[Schedule, str]) -> list[Run]:
    return [_start_method(schedule, key) for schedule, key in keys.items()]


def _start_method(schedule: Schedule, key: str) -> Run:
    assert schedule.agent
    return transitions.accept(
        kind=METHOD,
        owner_id=schedule.owner_id,
        agent=schedule.agent,
        conversation_id=schedule.conversation_id,
        schedule=schedule,
        tenant=schedule.tenant,
        sender=schedule.sender,
        idempotency_key=key,
        input=MethodInput(schedule.method, schedule.payload, agent=schedule.agent.slug).to_json(),
    )


class MethodKind(Kind):
    event_prefix = "schedule"

    def execute(self, lease: Lease) -> None:
        run, given = lease.run, MethodInput.of(lease.run)
        assert run.agent
        method = schedulable_method(registry.describe(run.agent), given.name)
        if method is None:
            raise NotDeployed(f"The method “{given.name}” of “{run.agent.slug}” is not deployed.")
        if not permits(run.owner, run.agent, run.tenant):
            raise Failure(_("Its agent is disabled, or closed to its owner."), "forbidden", "setup")
        require_signature(run, Signature(method))
        context = ScheduledContext(run.owner, run.conversation, run, run.idempotency_key)
        lease.checkpoint()
        try:
            output = supervised(
                lease, lambda: invoke(method, Signature(method), given.arguments, context)
            )
        except (Exception, SystemExit) as error:
            if is_outage(error):
                raise
            failure = failure_from(error, run)
            failures = MethodState.of(run).failures + 1
            if failures > conf.SCHEDULE_RETRIES:
                raise failure from error
            lease.commit_patiently(lambda change: _retry_later(change, failures, str(failure)))
        else:
            lease.commit_patiently(lambda change: transitions.complete(change, output=output))

    def ended(self, run: Run, failure: Failure | None) -> None:
        if failure:
            events.emit("schedule:error", run, schedule_id=str(run.schedule_id), error=run.error)


def _retry_later(change: Change, failures: int, error: str) -> None:
    change.set(checkpoint=MethodState(failures, error).to_json())
    events.emit(
        "schedule:retry", change.run, schedule_id=str(change.run.schedule_id), attempt=failures + 1
    )
    transitions.suspend(change, clock.now() + timing.backoff(failures, conf.RETRY_BACKOFF))
