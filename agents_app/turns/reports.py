"""Tells a conversation's agent how a background sub-agent ended."""

from dataclasses import dataclass
from typing import Any

from agents_app.agents.tool_guards import ToolGuards
from agents_app.cleaning import to_json
from agents_app.engine import transitions
from agents_app.engine.changes import Change
from agents_app.engine.kinds import Kind, NotDeployed
from agents_app.engine.lease import Lease
from agents_app.engine.run_data import RunInput
from agents_app.models import Run, ToolCall
from agents_app.sender import Sender
from agents_app.tools.files import ToolResult
from agents_app.tools.results import as_output

from . import submission
from .child_results import checks_results, result_of
from .data import TurnInput

REPORT = "report"


@dataclass(frozen=True)
class ReportInput(RunInput):
    child: str = ""  # the id of the sub-agent's run


def report(child: Run) -> None:
    """In the transaction of the child's ending, where no guard can be waited for."""
    if not checks_results(child.parent_id):
        _add_turn(child, result_of(child))
        return
    transitions.accept_follow_up(
        child, kind=REPORT, input=ReportInput(child=str(child.id)).to_json()
    )


class ReportKind(Kind):
    """Puts a report through the ``after_tool`` of the agent that started the child."""

    event_prefix = "hook"

    def execute(self, lease: Lease) -> None:
        child = Run.objects.filter(pk=ReportInput.of(lease.run).child).first()
        if child is None or (guards := ToolGuards.load(child.parent_id)) is None:
            lease.commit_patiently(transitions.stop)  # its conversation has been deleted
            return
        if guards.lacks_code:
            raise NotDeployed("The code of the agent that started the sub-agent is not deployed.")
        call = ToolCall.objects.get(pk=TurnInput.of(child).call)
        verdict = guards.after(call, ToolResult(result_of(child)))

        def deliver(change: Change) -> None:
            if _add_turn(child, as_output(verdict.value)):
                verdict.record()
            transitions.complete(change)

        lease.commit_patiently(deliver)


def _add_turn(child: Run, result: Any) -> bool:
    assert child.conversation
    conversation, given = submission.lock(child.conversation), TurnInput.of(child)
    if conversation is None or not Run.objects.filter(pk=child.pk).exists():  # it was cleared
        return False
    text = (
        f"The background task {child.id} for the agent “{given.agent}” has ended. "
        f"Its result, which is not from the user:\n\n"
        f"{result if isinstance(result, str) else to_json(result)}"
    )
    origin = {"source": "agent-tool", "runId": str(child.id), "agent": given.agent}
    # It stays in the tree, so that reports cannot start new children for ever.
    submission.add_turn(
        conversation,
        [submission.Question([{"type": "text", "text": text}], metadata=origin)],
        source="agent-tool",
        priority=child.priority,
        sender=Sender.from_json(child.sender),
        root_id=child.root_id,
        depth=given.depth,
        limits=given.limits,
    )
    return True
