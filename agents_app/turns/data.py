"""What a turn keeps in ``Run.input`` and ``Run.checkpoint``. The field names are stored keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agents_app.engine.deploys import DeployInput
from agents_app.usage.limits import UsageInput, UsageState


@dataclass(frozen=True)
class TurnInput(UsageInput, DeployInput):
    messages: Sequence[str] = ()  # the ids of the user's messages that it answers
    source: str = ""  # "schedule", "workflow" or "agent-tool", if no person sent it
    steering: str = ""  # "inject", if the turn ahead is to give way to it
    digest: str = ""  # of the request, to tell a repeat from a reused idempotency key
    replaces: Sequence[int] = ()  # the positions of the messages that a retry or an edit hid
    client_tools: Sequence[dict[str, Any]] = ()  # the tools that the browser declared
    direct: dict[str, str] | None = None  # the name and arguments of a call to make with no model
    output: str | None = None  # names the model for a structured answer, by its path if it has one
    output_schema: dict[str, Any] | None = None  # for a worker that lacks that model
    sampling: dict[str, float] | None = None  # its caller's temperature, top_p and max_tokens
    no_browser: bool = False  # whether its caller cannot run a browser's tools
    channel: bool = False  # whether its conversation is held over a channel, such as email
    wants_title: bool = False  # whether the model is to name the conversation after it
    depth: int = 0  # how many sub-agents deep it is

    # Only for the child of a turn or a workflow:
    task: str = ""  # its first message
    call: str = ""  # the tool call or workflow step that started it
    order: int = 0  # that call's place among its siblings
    parents: Sequence[str] = ()  # the ids of the agents above it whose hooks it inherits
    background: bool = False  # whether its parent goes on without it
    patience: float = 0  # the seconds for which it may be silent before its parent stops waiting

    @classmethod
    def stored(cls, **fields: Any) -> dict[str, Any]:
        """Unlike ``to_json`` this keeps defaults, which a worker of an older release may need."""
        return {name: value for name, value in vars(cls(**fields)).items() if name in fields}


@dataclass(frozen=True)
class TurnState(UsageState):
    choices: dict[str, Any] | None = None  # the instructions, model and tools after before_turn
    gauge: dict[str, Any] | None = None  # by model, the fields of a ``Calibration``
    fallback: bool | None = None  # whether it is on the fallback model. None if it never was
    either_model: bool = False  # whether it may go back and forth, as both models have been down
    invalid_steps: int = 0  # steps in a row that made no valid call or answer
    tools_withheld: bool = False  # whether the model called a tool when it was told to answer
    finish_reason: str | None = None  # why the answer ended
    continued_by: str | None = None  # the id of the turn that it gave way to

    # Removed at the end of each step:
    correction: str = ""  # what to tell the model about its last, invalid reply
    empty_replies: int = 0  # replies with no text and no call
    overflow: dict[str, int] | None = None  # the count, size and ceiling of over-long requests
    paused: bool = False  # whether it closed its stream to wait for a person
    parked: bool = False  # whether it gave up its worker to wait
