"""What goes into a model call and what comes out, whichever API serves it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Protocol

from .defaults import api_for

PURPOSE_HEADER = "X-Agents-Purpose"  # by which a scripted model knows a request for a title


@dataclass(frozen=True)
class ModelConfig:
    """Which model to call, and where. ``api`` names the Provider."""

    model: str
    base_url: str = ""
    api_key: str = field(default="", repr=False)
    parameters: Mapping[str, Any] = field(default_factory=dict)
    strict_finish: bool = False
    api: str = "chat"
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Sent with every request, in place of any of the provider's own with the same name."""
    api_from_url: bool = False
    """Nothing named an API, so ``api`` follows the URL, also in a copy that has another URL."""

    def __post_init__(self) -> None:
        if self.api_from_url:
            object.__setattr__(self, "api", api_for(self.base_url, self.parameters))

    @property
    def origin(self) -> str:
        """Names the model and its provider, without the secrets that a URL may hold."""
        place = sha256(f"{self.api} {self.base_url.partition('?')[0]}".encode()).hexdigest()[:8]
        return f"{self.model}@{place}"


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: Mapping[str, Any]
    strict: bool = False
    """Whether to hold the model to the schema, if the provider can."""


@dataclass(frozen=True)
class ModelRequest:
    """``messages`` have the shape of Chat Completions, which other providers translate.

    An assistant message may also have its Completion's "replay", and its "reasoning" as text.
    With ``prefill``, the last message is an assistant's, and the server is to go on from its end.
    """

    messages: list[dict[str, Any]]
    tools: list[ToolSpec] = field(default_factory=list)
    tool_choice: str | None = None
    prefill: bool = False


class Listener(Protocol):
    """Receives output as it arrives, on the event loop. Deltas are storable and never empty."""

    def text(self, delta: str, /) -> None: ...

    def reasoning(self, delta: str, /) -> None: ...

    def call_started(self, index: int, name: str, /) -> None:
        """Called once for each tool call. ``index`` counts from 0, whatever the provider sent."""

    def call_delta(self, index: int, delta: str, /) -> None:
        """More of the arguments of a call that has started."""


@dataclass(frozen=True)
class CallRequest:
    """A tool call as the model wrote it. One that is ``cut_off`` must not run.

    ``provider_id`` may be empty or repeated, and ``arguments`` need not be JSON.
    """

    index: int
    provider_id: str
    name: str
    arguments: str
    cut_off: bool = False
    extras: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Usage:
    """Cache reads and writes are among the input tokens, and reasoning is among the output."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_tokens: int = 0
    hour_cache_write_tokens: int = 0
    """Those of the cache writes that are kept for an hour, which cost more."""


@dataclass(frozen=True)
class Completion:
    """How a response ended.

    ``finish_reason`` is "stop", "tool_calls", "length", "content_filter", "unknown" if the
    provider gave none, or else the provider's own word in lower case.
    ``replay`` is opaque JSON that the provider needs back with this message, if there is any.
    """

    finish_reason: str
    calls: list[CallRequest] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    replay: dict[str, Any] = field(default_factory=dict)
    server: str = ""
    """Set if the server can be asked for its context window. Only the provider reads it."""
