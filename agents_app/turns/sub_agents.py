"""Sub-agents. Each is a turn of its own, with a parent that holds no worker while it waits."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import F

from agents_app import clock
from agents_app.agents import hooks, registry
from agents_app.agents.base import Agent
from agents_app.agents.sub_agents import AgentTool, AgentToolFailure
from agents_app.agents.tool_guards import AFTER
from agents_app.auth.access import agent_for
from agents_app.cleaning import to_json
from agents_app.conf import conf
from agents_app.db import sql
from agents_app.engine import events
from agents_app.engine.changes import Change, changing
from agents_app.engine.lease import Lease
from agents_app.models import LogBatch, Run, Status, ToolCall
from agents_app.realtime.publish import announce
from agents_app.tools.base import BaseTool, Toolset
from agents_app.tools.citations import Citation
from agents_app.tools.files import ToolResult
from agents_app.usage.limits import of_tree

from . import inherited, reports, streams, submission
from .calls import sources, states
from .child_results import awaits_child, calls_made, checks_results, failure, result_of, run_id_for
from .data import TurnInput
from .setup import load_run

RETRY_SOON = timedelta(seconds=1)


class SubAgentTool(BaseTool):
    """An ``AgentTool`` in the turn of the agent that lists it."""

    def __init__(self, declared: AgentTool, parent: Agent) -> None:
        vars(self).update(vars(declared))
        self._declared, self._parent = declared, parent

    @classmethod
    def add_to(cls, toolset: Toolset) -> None:
        for name, tool in toolset.tools.items():
            if isinstance(tool, AgentTool):
                toolset.tools[name] = cls(tool, toolset.agent)

    def bind(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._declared.bind(arguments)

    def hand_off(self, lease: Lease, call: ToolCall) -> bool:
        lease.commit_patiently(partial(_start, call=call, tool=self._declared, agent=self._parent))
        return True

    @classmethod
    def results(cls, open_calls: list[ToolCall]) -> list[tuple[ToolCall, Any]]:
        delegated = {run_id_for(call): call for call in open_calls if awaits_child(call)}
        ended = (child for child in Run.objects.filter(pk__in=delegated) if child.ended)
        return [
            (delegated[child.id], ToolResult(result_of(child), citations=_citations_of(child)))
            for child in ended
        ]

    @classmethod
    def review(cls, change: Change, open_calls: list[ToolCall]) -> list[datetime]:
        if change.run.has_children:
            _give_up_on_silent(change.run)
        return _collect(change, open_calls)

    @classmethod
    def close(cls, change: Change, why: str) -> None:
        """Say what the children that the turn was waiting for have already done."""
        for call in sql.unsettled_calls(change.run.id) if change.run.has_children else ():
            if awaits_child(call) and (done := calls_made(run_id_for(call))):
                if checks_results(change.run.id):  # no guard can be asked in an ending
                    done = [{"tool": each["tool"]} for each in done]
                details = f"The sub-agent had made these calls: {to_json(done)}"
                states.mark_unknown(change, call, f"{why} while the tool was running", details)


def _start(change: Change, call: ToolCall, tool: AgentTool, agent: Agent) -> None:
    run = load_run(change.run.id)
    if not ToolCall.objects.filter(pk=call.id, run=run, status=states.State.PENDING).exists():
        return
    if call.needs_approval:
        streams.lock_ancestors(change)  # they are told the result, and lock before a conversation
    registry.ensure_row(tool.slug)
    record = agent_for(run.user, tool.slug, run.tenant)
    # Every run of the tree takes this lock, so the count of its children is exact.
    conversation = submission.lock(run.conversation)
    limits, depth = of_tree(run, agent), TurnInput.of(run).depth + 1
    descendants = Run.objects.filter(root=run.root_id or run.id).exclude(parent=None)
    if conversation is None or record is None or not states.is_permitted(run, tool):
        refusal = f"The agent {tool.slug!r} is not available to this user."
    elif depth > limits["depth"]:
        refusal = f"Sub-agents may nest only {limits['depth']} deep."
    elif descendants.count() >= limits["children"]:
        refusal = f"One turn may start only {limits['children']} sub-agents in all."
    else:
        child = submission.add_child(
            change,
            conversation,
            record,
            run_id_for(call),
            awaited=not tool.background,
            task=tool.task(call.arguments),
            call=call.id,
            order=call.index,
            depth=depth,
            limits=limits,
            background=tool.background,
            patience=tool.silence_timeout or conf.CHILD_SILENCE_TIMEOUT,
            **inherited.for_child(run),
        )
        announce(run.topic)
        if tool.background:
            states.succeed(change, call, {"ok": True, "status": "started", "runId": str(child.id)})
        else:
            states.delegate(change, call)
        return
    states.succeed(change, call, failure("error", refusal))


def _give_up_on_silent(parent: Run) -> None:
    """Stop awaiting children that have been silent too long. They are not cancelled.

    A child's row is never waited for, so one that is wedged cannot hold its parent up.
    """
    for child in parent.children.unfinished().filter(awaited=True):
        deadline = _silent_at(child)
        if deadline and deadline <= clock.now():
            row = Run.objects.unfinished().filter(pk=child.pk, log_length=child.log_length)
            with changing(row, skip_locked=True) as change:
                if change:
                    change.set(awaited=False)
                    change.log({"mark": "given_up", "failure": _silence(child)})
                    _emit("deadline", parent, child)


def _collect(change: Change, open_calls: Iterable[ToolCall]) -> list[datetime]:
    """Settle the calls whose children are done. Returns when to look at the others again."""
    delegated = {run_id_for(c): c for c in open_calls if awaits_child(c)}
    children: dict[UUID, Any] = Run.objects.annotate(caller=F("parent__agent__slug")).in_bulk(
        delegated
    )
    parent, deadlines = change.run, []
    recovering = parent.in_incident and bool(delegated)
    if recovering:
        events.emit("agent_tool:recovery:begin", parent, run_count=len(delegated))
    for run_id, call in delegated.items():
        child = children.get(run_id)
        if child is None:
            states.succeed(change, call, failure("error", "The sub-agent's run was deleted."))
            events.emit("agent_tool:recovery:failed", parent, child_run_id=str(run_id))
        elif child.ended and hooks.defines(child.caller, AFTER):
            deadlines.append(clock.now())  # it ended just after ``results`` was asked
        elif child.ended or not child.awaited:
            result = result_of(child) if child.ended else _silence(child)
            states.succeed(change, call, result, _citations_of(child))
            if recovering:
                _emit("row", parent, child)
        else:
            if deadline := _silent_at(child):
                deadlines.append(max(deadline, clock.now() + min(RETRY_SOON, _patience(child))))
            if recovering:
                _emit("reattach", parent, child)
    if recovering:
        events.emit("agent_tool:recovery:complete", parent, run_count=len(delegated))
    return deadlines


def _citations_of(child: Run) -> list[Citation]:
    return sources.cited_by(child) if child.status == Status.COMPLETED else []


def report_from_background(child: Run) -> None:
    reports.report(child)


def _silent_at(child: Run) -> datetime | None:
    """None while it waits for a person, or for children of its own that it is timing itself."""
    if child.status == Status.WAITING:
        return None
    if child.due_at:
        # Waiting for a worker is not silence. Its claim will restart the clock.
        return max(clock.now(), child.due_at) + _patience(child)
    spoke = LogBatch.objects.filter(run=child.id).order_by("-end").values_list("created_at").first()
    quiet_from = spoke[0] if spoke else child.created_at
    running = [c for c in sql.unsettled_calls(child.id) if c.status == states.State.RUNNING]
    return max([quiet_from + _patience(child), *(c.deadline for c in running if c.deadline)])


def _patience(child: Run) -> timedelta:
    return timedelta(seconds=TurnInput.of(child).patience)


def _silence(child: Run) -> AgentToolFailure:
    seconds = TurnInput.of(child).patience
    error = f"The sub-agent was silent for {seconds:g} seconds. It may yet finish."
    return {**failure("interrupted", error), "reason": "no_progress", "childStillRunning": True}


def _emit(what: str, parent: Run, child: Run) -> None:
    name = f"agent_tool:recovery:{what}"
    events.emit(name, parent, child_run_id=str(child.id), status=child.status)
