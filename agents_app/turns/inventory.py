"""Whether this worker has the code for a turn, and whether another has more of it."""

from collections.abc import Iterator, Mapping
from typing import Any

from agents_app.agents import hooks
from agents_app.agents.base import declared_agents
from agents_app.engine import deploys
from agents_app.models import Run, ToolCall
from agents_app.tools.base import BaseTool

from . import long_files
from .data import TurnInput

HOOKS = (
    "before_turn",
    "get_model",
    "guard_output",
    "before_request",
    "before_tool",
    "after_tool",
    "validate_state",
    "keep_recovering",
    "on_recovery",
    *hooks.ENDING_HOOKS,
)
TO_RUN = (ToolCall.Status.PENDING, ToolCall.Status.APPROVAL, ToolCall.Status.RUNNING)


def inventory() -> Iterator[str]:
    for slug in declared_agents:
        yield from _pieces_of(slug)


def _pieces_of(slug: str) -> Iterator[str]:
    if agent := declared_agents.get(slug):
        yield from (f"agent {slug} hook {hook}" for hook in HOOKS if hooks.defines(slug, hook))
        for tool in agent.tools:
            yield (piece := f"agent {slug} tool {tool.name}")
            yield from (f"{piece} {argument}" for argument in tool.schema.get("properties", ()))


def defer_to_fuller_agent(run: Any) -> None:
    """Or the turn would go without a new tool, or past a new guard, with nothing to show for it."""
    prefix, own = f"agent {run.agent.slug} ", set(_pieces_of(run.agent.slug))
    deploys.prefer(
        run,
        lambda code: own < {piece for piece in code if piece.startswith(prefix)},
        f"Another worker has more tools or hooks for the agent “{run.agent.slug}”.",
    )


def require_tools(run: Run, tools: Mapping[str, BaseTool]) -> None:
    """Those of the calls that the turn has still to run."""
    names = {direct["name"]} if (direct := TurnInput.of(run).direct) else set()
    if run.epoch > 1:  # on its first claim it has made none
        for call in ToolCall.objects.filter(run=run.id, status__in=TO_RUN):
            lost = call.status == ToolCall.Status.RUNNING and not call.repeatable
            if not (lost or call.target):
                names.add(call.name)
    if missing := sorted(names - tools.keys() - set(long_files.NAMES)):
        deploys.leave(run, f"The tool “{missing[0]}” is not deployed.")
