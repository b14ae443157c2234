"""What ``before_request`` is given."""

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True, kw_only=True)
class OutgoingRequest:
    """A request that is about to go to a model. Change it, or return another.

    It is a copy, so a change holds for this request alone and never reaches the transcript.
    """

    instructions: str
    """The system prompt."""
    messages: list[dict[str, Any]]
    """The history, in the Chat Completions format."""
    tools: list[str]
    """The names of the tools on offer. One that is removed cannot be called in this step."""
    parameters: dict[str, Any]
    """Extra fields of the request's body, such as ``temperature``."""
    model: str = ""
    """The model's name. Only ``get_model`` and ``before_turn`` can choose another."""
    purpose: str = ""
    """``answer``, ``summary`` or ``title``."""
