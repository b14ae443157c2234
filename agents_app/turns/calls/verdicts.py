"""Settles a call with what ``after_tool`` makes of a result that no worker's thread produced."""

from collections.abc import Callable
from functools import partial

from agents_app.agents.tool_guards import ToolGuards, Verdict
from agents_app.engine.changes import Change
from agents_app.models import ToolCall
from agents_app.tools.files import ToolResult

from . import files, states

Settle = Callable[[Change], bool]


def of_result(guards: ToolGuards, call: ToolCall, result: ToolResult) -> Settle:
    """Asks the guard, so hold no lock. What it returns says whether the result was the first."""
    verdict = guards.after(call, result)
    output = files.stored(verdict.value, guards.run, None)
    cited = verdict.value.citations
    return _recording(verdict, partial(states.succeed, call=call, output=output, citations=cited))


def of_error(guards: ToolGuards, call: ToolCall, error: str, *, lost: bool = False) -> Settle:
    """If the result was ``lost``, the error says why, and the outcome is unknown."""
    verdict = guards.after(call, ToolResult(error), failed=True)
    if lost:
        why = verdict.value.content
        return _recording(verdict, partial(states.mark_unknown, call=call, why=why))
    return _recording(verdict, partial(states.fail, call=call, error=verdict.value.content))


def _recording(verdict: Verdict, settle: Settle) -> Settle:
    def write(change: Change) -> bool:
        if first := settle(change):
            verdict.record()
        return first

    return write
