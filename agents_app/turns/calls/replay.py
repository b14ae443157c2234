"""Decides every tool call of a trial, before any kind of tool sees it.

A call is answered from the case's recording, or runs if it can have no effect, or is reported as
unrecorded. A kind of tool that says nothing about itself therefore never runs in a trial.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agents_app.engine.changes import Change
from agents_app.engine.lease import Lease
from agents_app.engine.run_data import RunState
from agents_app.files import outputs
from agents_app.models import Run, ToolCall
from agents_app.tools.base import BaseTool, ServerTool
from agents_app.usage.limits import TrialInput

from . import states

RECORDED, LIVE, UNRECORDED, INVALID = "recorded", "live", "unrecorded", "invalid"
NOT_RECORDED = (
    "Not run: this call is unrecorded. No result is on record for these arguments, and the tool "
    "cannot be run here. Go on without its result."
)


@dataclass(frozen=True)
class ReplayState(RunState):
    # By the id of each call that did not run, its place in the recording. None if it has none.
    replayed: dict[str, int | None] = field(default_factory=dict)


def answer(lease: Lease, call: ToolCall, tool: BaseTool | None) -> bool:
    """Settle the call, unless it may run. Returns whether it did."""
    if tool and tool.confined:
        return False
    place = _place_of(call, lease.run)
    harmless = isinstance(tool, ServerTool) and tool.read_only and not tool.client
    if place is None and harmless and not call.needs_approval:
        return False
    lease.commit_patiently(partial(_settle, call=call, place=place))
    return True


def _place_of(call: ToolCall, run: Run) -> int | None:
    """Each recorded call answers once, so a repeat gets the next result, or none."""
    used = set(ReplayState.of(run).replayed.values())
    for place, each in enumerate(TrialInput.of(run).recorded):
        same = (each["tool"], each.get("arguments") or {}) == (call.name, call.arguments)
        if same and place not in used:
            return place
    return None


def _settle(change: Change, call: ToolCall, place: int | None) -> None:
    """``after_tool`` is not asked: a recording holds what it has already passed."""
    found = {"error": NOT_RECORDED} if place is None else TrialInput.of(change.run).recorded[place]
    result: Any = found.get("result")
    if found.get("denied"):
        first = states.deny(change, call)
    elif found.get("error"):
        first = states.fail(change, call, str(found["error"]))
    else:  # Its files belong to another conversation.
        first = states.succeed(
            change, call, result["result"] if outputs.files_in(result) else result
        )
    if first:
        replayed = {**ReplayState.of(change.run).replayed, call.id: place}
        ReplayState.update(change, replayed=replayed)


def calls_of(run: Run) -> list[dict[str, Any]]:
    """What a trial called, with where each result came from."""
    replayed, made = ReplayState.of(run).replayed, []
    for call in ToolCall.objects.filter(run=run.id):
        if call.id in replayed:
            source = UNRECORDED if replayed[call.id] is None else RECORDED
        else:
            source = LIVE if call.started_at else INVALID
        outcome = {"error": call.error or call.status}
        if call.status == states.State.SUCCEEDED:
            outcome = {"result": call.output}
        made.append({"tool": call.name, "arguments": call.arguments, **outcome, "source": source})
    return made
