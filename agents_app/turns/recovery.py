"""Recovery of a turn: its budget, what counts as progress, and the agent's hooks."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import timedelta
from typing import Any

from agents_app import clock
from agents_app.agents import hooks, registry
from agents_app.agents.base import Agent
from agents_app.agents.contexts import RecoveryContext
from agents_app.db.connections import release_connection
from agents_app.engine import faults, incidents, log, recovery, transitions
from agents_app.engine.changes import Change, changing
from agents_app.engine.kinds import site_budget
from agents_app.engine.lease import LeaseLost
from agents_app.engine.retry import Budget
from agents_app.models import Attempt, Cause, Incident, Outcome, Run

from .data import TurnInput, TurnState
from .setup import load_run
from .transcript import PartialAnswer


def progress(entries: Iterable[log.Entry]) -> int:
    """Only what the next model request builds on. Reasoning and half a call are done over."""
    total = 0
    for entry in entries:
        if entry.get("type") == "text-delta":
            total += len(entry["delta"])
        elif entry.get("type") in ("tool-input-available", "tool-output-available"):
            total += not entry.get("preliminary")
        elif entry.get("type") == "data-compaction":
            total += not entry.get("transient")
    return total


def budget_of(agent: Agent) -> Budget:
    own: dict[str, Any] = {
        "max_attempts": agent.max_attempts,
        "no_progress_timeout": agent.no_progress_timeout,
        "max_recoveries": agent.max_recoveries,
        "terminal_message": str(agent.terminal_message) or None,
        "counts_outages": agent.max_attempts is not None or None,
    }
    return replace(site_budget(), **{k: value for k, value in own.items() if value is not None})


def consult(run: Run, agent: Agent) -> None:
    """Before an attempt starts, let the agent decline it. Raises the ``Failure`` if it does."""
    asked = any(hooks.defines(agent.slug, hook) for hook in ("keep_recovering", "on_recovery"))
    attempt = incidents.latest_attempt(run) if asked and not run.is_trial else None
    if attempt is None:
        return
    run = load_run(run.id)
    facts = _facts(run, log.read(run.id), agent, attempt.incident)
    context = RecoveryContext(run.user, run.conversation, run, **facts)
    release_connection()
    interruption = (budget_of(agent), attempt.cause, attempt.detail)
    if attempt.cause != Cause.HANDOVER and _says_no(agent.keep_recovering, context):
        raise recovery.giving_up(*interruption, "keep_recovering")
    if _says_no(agent.on_recovery, context):
        raise recovery.giving_up(*interruption, "declined", Outcome.SKIPPED)


def _says_no(hook: Callable[[RecoveryContext], Any], context: RecoveryContext) -> bool:
    try:
        return hooks.ask(hook, context) is False
    except Exception as error:
        faults.record(error, context.run, f"the hook {hook.__qualname__}")
        return False


def exhaustion(change: Change) -> dict[str, Any]:
    """What ``on_exhausted`` is told, read in the transaction of the ending."""
    run = change.run
    assert run.agent
    incident = run.incidents.latest("opened_at")
    facts = _facts(run, change.read_log(), registry.describe(run.agent), incident)
    return {**facts, "reason": incident.reason, "terminal_message": run.error}


def _facts(run: Run, entries: list[log.Entry], agent: Agent, incident: Incident) -> dict[str, Any]:
    answer = PartialAnswer(entries)
    streams = [entry["stream"] for entry in entries if entry.get("mark") == "open"]
    stream_id = streams[-1] if streams else run.request_id
    return {
        "incident_id": str(incident.id),
        "cause": incident.last_cause,
        "attempt": incident.idle_attempts + incident.idle_waits,
        "max_attempts": budget_of(agent).max_attempts,
        "recoveries": run.attempts + sum(run.incidents.values_list("wait_count", flat=True)),
        "kind": Attempt.Kind.CONTINUE.value if progress(entries) else Attempt.Kind.RETRY.value,
        "request_id": stream_id,
        "root_request_id": run.request_id,
        "stream_id": stream_id,
        "partial_text": answer.text,
        "partial_parts": answer.parts,
        "started_at": run.started_at,
    }


def resume_under_parent(child: Run) -> None:
    """Called as each of an awaited child's attempts starts."""
    parent = Run.objects.filter(pk=child.parent_id or child.root_id or child.id)
    if not parent.unfinished().exists():
        # Its parent's ending was stored, but a crash kept it from reaching this child.
        transitions.cancel(child.id)
        raise LeaseLost
    if TurnState.of(child).parked:
        # A parent has no deadline while its child waits. Now it needs one again.
        with changing(parent) as change:
            if change:
                transitions.wake_by(
                    change, clock.now() + timedelta(seconds=TurnInput.of(child).patience)
                )
