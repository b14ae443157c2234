"""Turns a run's log into frames of the wire protocol. Pure: a replay gives the same frames."""

from typing import Any

from agents_app import clock
from agents_app.cleaning import to_json
from agents_app.engine.log import Entry
from agents_app.models import ENDINGS, Run, Status
from agents_app.turns.data import TurnInput
from agents_app.turns.streams import message_id
from agents_app.turns.transcript import Outline, is_delta

Frame = dict[str, Any]

RESPONSE = "cf_agent_use_chat_response"
UPDATED = "cf_agent_message_updated"
CALL = "agents_call"
RECOVERING = "cf_agent_chat_recovering"


def _never_available(chunk: Entry) -> list[Entry]:
    """A call that is carried over from an earlier answer goes straight from input to output.

    ``agents`` 0.14 runs any call that it sees as ``input-available``, whoever has executed it.
    """
    if chunk["type"] != "tool-input-available" or not chunk.get("providerExecuted"):
        return [chunk]
    start = {key: value for key, value in chunk.items() if key != "input"}
    # The AI SDK reads the text, and Cloudflare's observers the value.
    given = {"inputTextDelta": to_json(chunk["input"]), "input": chunk["input"]}
    return [
        {**start, "type": "tool-input-start"},
        {"type": "tool-input-delta", "toolCallId": chunk["toolCallId"], **given},
    ]


def terminal(stream_id: str, outcome: str = "completed", error: str = "") -> Frame:
    frame = {"type": RESPONSE, "id": stream_id, "body": error, "done": True, "outcome": outcome}
    return {**frame, "error": True} if outcome == "error" else frame


def rpc_failure(call_id: str, error: str) -> Frame:
    return {"type": "rpc", "id": call_id, "success": False, "error": error}


class RunFrames:
    """Where one viewer is in one turn's log."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.position = 0
        self.status: str = Status.QUEUED
        self.stream_id: str | None = None  # of the stream that is open
        self.streams_closed = 0
        self.recovering = False
        self._detail = ""  # of what it is recovering from
        self._held = False  # back in the queue, until a model's limits have room for it
        self._retry_at = 0.0
        self._flags: Frame = {}
        self._seq = 0
        self._answer = Outline()
        self.earlier_parts = 0  # how many of them came before the open stream
        self._earlier_calls: set[str] = set()

    @property
    def ended(self) -> bool:
        return self.status in ENDINGS

    @property
    def continuing(self) -> bool:
        return bool(self.stream_id and self.streams_closed)

    def feed(self, entry: Entry) -> list[Frame]:
        self.position += 1
        if is_delta(entry):
            return self._chunk(entry)  # The outline keeps no text.
        if self._answer.is_stale(entry):
            return []
        self._answer.extend([entry])
        match entry.get("mark"):
            case "answer":
                if "decision" not in entry:
                    return []
                answer = {key: entry[key] for key in ("toolCallId", "decision")}
                return self._call_moved({"type": "tool-approval-response", **answer})
            case None if "toolCallId" in entry and self._is_earlier(entry):
                return [*self._set_recovering(False), *self._call_moved(entry)]
            case None:
                return self._chunk(entry)
            case "status":
                self._held = (self.status, entry["status"]) == (Status.RUNNING, Status.QUEUED)
                self.status, self._retry_at = entry["status"], entry.get("retry_at", 0)
                if self.status == Status.RUNNING:
                    return []  # it is still recovering until output restarts
                frames = self._set_recovering(
                    self.status == Status.RECOVERING, entry.get("detail", "")
                )
                if self.status == Status.FAILED and (self.stream_id or not self.streams_closed):
                    # The ending was stored without the turn's own code, which had broken.
                    frames.append(
                        terminal(
                            self.stream_id or self.run.request_id, "error", entry.get("error", "")
                        )
                    )
                return frames
            case "open":
                self.stream_id, self._seq = entry["stream"], 0
                self.earlier_parts = len(self._answer.parts)
                self._earlier_calls = set(self._answer.calls)
                self._flags = {"continuation": True} if entry.get("continuation") else {}
            case "close":
                stream_id = self.stream_id or self.run.request_id
                frame = terminal(stream_id, entry["outcome"], entry.get("error", ""))
                self.stream_id = None
                self.streams_closed += 1
                frame |= {**self._flags, "messageIds": TurnInput.of(self.run).messages}
                return [*self._set_recovering(False), frame]
        return []

    def recovering_frame(self) -> Frame:
        frame = {"type": RECOVERING, "recovering": self.recovering, "id": self.run.request_id}
        return {**frame, "detail": self._detail} if self._detail else frame

    def status_frame(self) -> Frame:
        """For the page, which says what a turn waits for. Unlike the rest, it reads the clock."""
        frame = {"type": "agents_status", "id": self.run.request_id, "status": self.status}
        retry_in = max(self._retry_at - clock.now().timestamp(), 0)
        return frame | {"held": self._held, "retryIn": round(retry_in, 1)}

    def replay_complete(self) -> Frame:
        return self._response("", replay=True, replayComplete=True)

    def _is_earlier(self, entry: Entry) -> bool:
        """A stream may mention only the calls that it opened itself."""
        return self.stream_id is None or entry["toolCallId"] in self._earlier_calls

    def _call_moved(self, chunk: Entry) -> list[Frame]:
        if self.continuing and not self._is_earlier(chunk):
            return []
        return [{"type": CALL, "messageId": message_id(self.run), "chunk": chunk}]

    def _chunk(self, chunk: Entry) -> list[Frame]:
        frames = self._set_recovering(False)
        for each in _never_available(chunk) if self.stream_id else ():
            frames.append(self._response(to_json(each), seq=self._seq))
            self._seq += 1
        return frames

    def _response(self, body: str, **fields: Any) -> Frame:
        frame = {"type": RESPONSE, "id": self.stream_id, "body": body, "done": False}
        return frame | self._flags | fields

    def _set_recovering(self, recovering: bool, detail: str = "") -> list[Frame]:
        changed = (recovering, detail) != (self.recovering, self._detail)
        self.recovering, self._detail = recovering, detail
        return [self.recovering_frame()] if changed else []
