"""Turns a sub-agent's log into ``agent-tool-event`` frames, numbered by position in the log."""

from agents_app.cleaning import to_json
from agents_app.engine.log import Entry
from agents_app.engine.recovery import GIVEN_UP
from agents_app.models import ENDINGS, Run, Status
from agents_app.turns.data import TurnInput
from agents_app.turns.transcript import Outline

from .frames import Frame

PREVIEW_CHARS = 200


class ChildFrames:
    def __init__(self, run: Run, *, tells_decisions: bool = False) -> None:
        self.run = run
        self._tells_decisions = tells_decisions  # other clients know no such event
        self._input = TurnInput.of(run)
        self.position = 0
        self.ended = False
        self._answer = Outline()

    def started(self) -> Frame:
        given = self._input
        return self._event(
            "started",
            agentType=given.agent,
            order=given.order,
            inputPreview=given.task[:PREVIEW_CHARS],
        )

    def feed(self, entry: Entry) -> list[Frame]:
        """The ``summary`` of a ``finished`` event is left for the caller to read."""
        self.position += 1
        stale = self._answer.is_stale(entry)
        self._answer.extend([entry])
        if "mark" not in entry:
            return [] if stale else [self._event("chunk", body=to_json(entry))]
        if entry["mark"] == "answer" and "decision" in entry and self._tells_decisions:
            answer = {key: entry[key] for key in ("toolCallId", "decision")}
            return [self._event("decided", chunk={"type": "tool-approval-response", **answer})]
        if entry["mark"] == "given_up":
            failure = {
                key: entry["failure"][key] for key in ("error", "reason", "childStillRunning")
            }
            return [self._event("interrupted", **failure)]
        if entry["mark"] == "status" and entry["status"] in ENDINGS:
            return [self._ending(entry["status"], entry)]
        return []

    def summary(self, run: Run) -> Frame:
        """The ending alone, for when the log has expired."""
        self.position = run.log_length
        return self._ending(run.status, {"error": run.error, "code": run.error_code})

    def _ending(self, status: str, failure: Entry) -> Frame:
        self.ended = True
        if status == Status.COMPLETED:
            return self._event("finished")
        if status == Status.CANCELLED:
            return self._event("aborted")
        if failure["code"] in GIVEN_UP:
            return self._event(
                "interrupted",
                error=failure["error"],
                reason="recovery_exhausted",
                childStillRunning=False,
            )
        return self._event("error", error=failure["error"])

    def _event(self, kind: str, **fields: object) -> Frame:
        return {
            "type": "agent-tool-event",
            "parentToolCallId": self._input.call,
            "sequence": self.position,
            "event": {"kind": kind, "runId": str(self.run.id), **fields},
        }
