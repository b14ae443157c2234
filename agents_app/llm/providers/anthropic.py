"""Anthropic's Messages API."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agents_app.cleaning import to_json
from agents_app.llm import strict
from agents_app.llm.errors import ErrorKind, ModelError, PrefillRefused
from agents_app.llm.types import Completion, Listener, ModelConfig, ModelRequest, ToolSpec

from .anthropic_events import BlockAssembler
from .anthropic_history import messages_of, system_of
from .http import HttpProvider, parse_url, with_path
from .parsing import count, mapping

VERSION = "2023-06-01"  # The next refuses temperature, top_p and top_k, and adds nothing we use.
MAX_TOKENS = 32_000  # The API has no default.

_RESERVED = {"model", "messages", "system", "tools", "stream", "stream_options"}
_CHOICES = {"required": "any"}
_PROPERTY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_COMBINATORS = ("anyOf", "oneOf", "allOf")
_STATUSES = {"billing_error": 402, "request_too_large": 413}

_NO_THINKING_FIRST = re.compile(r"expected .?thinking|must start with a thinking block")
_BAD_THINKING = re.compile(r"thinking.? block|thinking\.(signature|thinking)")
_OUTPUT_LIMIT = re.compile(r"max_tokens: \d+ > (\d+)")


class Anthropic(HttpProvider):
    label = "Anthropic Messages"
    name = "anthropic"
    default_url = "https://api.anthropic.com/v1"
    path = "/messages"
    assembler = BlockAssembler
    supports_prefill = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(replace(config, base_url=config.base_url.strip() or self.default_url))
        self._options = _renamed(config.parameters)
        self._withhold = False
        self._may_force = True
        self._most_tokens = MAX_TOKENS + count(self._options.get("thinking"), "budget_tokens")

    def base_url(self) -> str:
        """Anthropic's own SDK takes the URL without /v1, so that is how gateways give it."""
        url = parse_url(super().base_url())
        root = url.path.rstrip("/").removesuffix("/messages")
        return with_path(url, root.removesuffix("/v1") + "/v1")

    def headers(self) -> dict[str, str]:
        key = {"x-api-key": self.api_key} if self.api_key else super().headers()
        return {"anthropic-version": VERSION, **key}

    def body(self, request: ModelRequest) -> dict[str, Any]:
        options = dict(self._options)
        marker = options.pop("cache_control", {"type": "ephemeral"})
        choice = _choice(request.tool_choice or options.get("tool_choice"))
        if choice["type"] in ("any", "tool") and not self._may_force:
            choice = {"type": "auto"}
        if options.pop("parallel_tool_calls", None) is False and choice["type"] != "none":
            choice["disable_parallel_tool_use"] = True
        options["tool_choice"] = choice if request.tools and choice != {"type": "auto"} else None

        tools = [_tool(tool) for tool in request.tools]
        system = system_of(request.messages)
        messages = messages_of(request.messages, prefill=request.prefill, withhold=self._withhold)
        if marker:
            # The last but one is where the previous request ended. The API looks only 20 blocks
            # back from a breakpoint, so without it a long step would lose the whole history.
            asked = [message["content"] for message in messages if message["role"] == "user"]
            for blocks in filter(None, (tools, system, *asked[-2:])):
                blocks[-1]["cache_control"] = marker
        body = {"model": self.config.model, "max_tokens": self._most_tokens, "stream": True}
        body |= {k: v for k, v in options.items() if v is not None and k not in _RESERVED}
        prompt = {"tools": tools, "system": system, "messages": messages}
        return body | {name: blocks for name, blocks in prompt.items() if blocks}

    def classify(self, body: object, status: int | None, headers: Mapping[str, str]) -> ModelError:
        fields = mapping(mapping(body).get("error")) or mapping(body)
        spent = "api usage limits" in str(fields.get("message")).lower()
        spent |= mapping(fields.get("details")).get("error_code") == "enforced_spend_limit_reached"
        meant = 402 if spent else _STATUSES.get(str(fields.get("type")), status)
        error = super().classify(body, meant, headers)
        error.status = status
        return error

    async def stream(
        self, request: ModelRequest, listener: Listener, stall_timeout: float
    ) -> Completion:
        thinks = mapping(self._options.get("thinking")).get("type", "disabled") != "disabled"
        if request.prefill and thinks:
            raise PrefillRefused
        while True:
            try:
                done = await super().stream(request, listener, stall_timeout)
            except ModelError as error:
                # An error with no status came inside a stream, perhaps after some of the answer.
                if error.kind is not ErrorKind.REFUSED or error.status is None:
                    raise
                refused = self.body(request)
                self._adapt(error.message.lower())
                if self.body(request) != refused:
                    continue
                if request.prefill:
                    raise PrefillRefused from None
                raise
            if self._withhold:
                return replace(done, replay={**done.replay, "withheld": True})
            return done

    def _adapt(self, complaint: str) -> None:
        """Each change goes one way, so the requests come to an end."""
        if _NO_THINKING_FIRST.search(complaint):  # The turn was begun by another model.
            self._options.pop("thinking", None)
            self._withhold = True
        elif _BAD_THINKING.search(complaint):
            # A signature covers all that came before it, which a summary or a new tool changes.
            self._withhold = True
        elif "tool_choice" in complaint and "tool_choice" not in self._options:
            self._may_force = False
        elif limit := _OUTPUT_LIMIT.search(complaint):
            self._most_tokens = min(self._most_tokens, int(limit[1]))

    async def context_window(self, server: str) -> int:
        """``server`` is the size of a request and reply that filled the window."""
        return int(server)


def _renamed(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The site's parameters serve every API, so OpenAI's common ones are renamed."""
    options = dict(parameters)
    for name in ("max_completion_tokens", "max_output_tokens"):
        if limit := options.pop(name, None):
            options.setdefault("max_tokens", limit)
    if stop := options.pop("stop", None):
        options.setdefault("stop_sequences", [stop] if isinstance(stop, str) else stop)
    if effort := options.pop("reasoning_effort", None):
        effort = "low" if effort in ("none", "minimal") else effort
        options["output_config"] = {"effort": effort, **mapping(options.get("output_config"))}
    return options


def _choice(given: object) -> dict[str, Any]:
    if isinstance(given, str):
        return {"type": _CHOICES.get(given, given)}
    choice = mapping(given)
    if choice.get("type") == "function":
        return {"type": "tool", "name": mapping(choice.get("function", choice)).get("name")}
    return {"type": "auto", **choice}


def _tool(tool: ToolSpec) -> dict[str, Any]:
    """What the API refuses at the top of a schema is said in another way."""
    schema, description = {**tool.parameters, "type": "object"}, tool.description
    if rules := {name: schema.pop(name) for name in _COMBINATORS if name in schema}:
        description = f"{description}\n\nThe input must also match: {to_json(rules)}".lstrip()
    properties = mapping(schema.get("properties"))
    if odd := [name for name in properties if not _PROPERTY.fullmatch(name)]:
        schema["properties"] = {k: v for k, v in properties.items() if k not in odd}
        schema["patternProperties"] = mapping(schema.get("patternProperties")) | {
            "^" + re.sub(r"[][\\^$.*+?(){}|]", r"\\\g<0>", name) + "$": properties[name]
            for name in odd
        }
    described = {"description": description} if description else {}
    if tool.strict and (exact := strict.for_anthropic(schema)):
        return {"name": tool.name, **described, "input_schema": exact, "strict": True}
    return {"name": tool.name, **described, "input_schema": schema}
