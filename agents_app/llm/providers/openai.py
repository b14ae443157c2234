"""What Chat Completions and Responses share, on OpenAI, Azure and compatible servers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Self
from urllib.parse import SplitResult, parse_qsl, urlencode

from agents_app.llm import strict
from agents_app.llm.defaults import AZURE_HOST, is_openai
from agents_app.llm.errors import ErrorKind, ModelError, PrefillRefused
from agents_app.llm.types import Completion, Listener, ModelRequest, ToolSpec, Usage

from .errors import OPENAI_URL
from .http import HttpProvider, parse_url, with_path
from .parsing import count, mapping

_OPERATION = re.compile(r"(/chat/completions|/responses)?/*$")
_DEPLOYMENT = re.compile(r"/openai/deployments/[^/]+$")
_AZURE_ROOT = re.compile(r"(/api/projects/[^/]+)?")
_AZURE_VERSION = "2024-10-21"
_REFUSALS = (None, 400, 404, 405, 422, 500, 501)  # None is an error inside a stream
_UNEXPLAINED = (ErrorKind.REFUSED, ErrorKind.NOT_FOUND, ErrorKind.TRANSIENT)


class Remedy(Enum):
    """What to change in a request that was refused for the reasoning in its history."""

    WITHHOLD = auto()
    BLANK_REASONING = auto()
    BLANK_SIGNATURES = auto()


# A provider's demands also cover messages that it did not write, such as those before a fallback.
_COMPLAINTS = (
    (r"missing.{0,20}thought_signature", Remedy.BLANK_SIGNATURES),
    (
        r"missing.{0,20}reasoning_content|reasoning_content.{0,40}(is missing|be passed back)",
        Remedy.BLANK_REASONING,
    ),
    (
        (
            r"reasoning_(content|details)|(assistant|\d\]?)\.reasoning\b|property 'reasoning'"
            r"|type 'reasoning'|extra_content|encrypted[_ ]content|thought[_ ]signature"
            r"|signature.{0,20}thinking"
        ),
        Remedy.WITHHOLD,
    ),
)


@dataclass(frozen=True)
class Dialect:
    """A way to ask for a prefill. llama.cpp and Ollama need none of these, and ignore them."""

    flags: bool = False  # vLLM and SGLang
    prefix: bool = False  # Mistral and DeepSeek
    beta: bool = False  # DeepSeek has it only under /beta
    unthinking: bool = False  # llama.cpp refuses it while the model is to think first


class OpenAIProvider(HttpProvider):
    name = "openai"
    supports_prefill = True
    dialects: Sequence[Dialect] = (Dialect(),)
    on_azure_deployments = False  # whether a deployment's URL serves this API
    remedy: Remedy | None = None

    @property
    def _url(self) -> SplitResult:
        return parse_url(self.config.base_url.strip() or OPENAI_URL)

    def base_url(self) -> str:
        url = self._url
        path = _OPERATION.sub("", url.path)
        if _is_azure(url):
            url, path = _azure(url, path, deployments=self.on_azure_deployments)
        return with_path(url, path or "/")

    def headers(self) -> dict[str, str]:
        # On Azure only an Entra ID token, which is a JWT, is a bearer token.
        if self.api_key and not self.api_key.startswith("eyJ") and _is_azure(self._url):
            return {"api-key": self.api_key}
        return super().headers()

    def _options(
        self, request: ModelRequest, options: dict[str, Any], *reserved: str
    ) -> dict[str, Any]:
        """The parameters that may be sent with this request."""
        if request.tool_choice:
            options = options | {"tool_choice": request.tool_choice}
        dropped = {"model", "tools", "stream", *reserved}
        if not request.tools:
            dropped |= {"tool_choice", "parallel_tool_calls"}
        return {k: v for k, v in options.items() if v is not None and k not in dropped}

    def _replay(self, message: dict[str, Any]) -> dict[str, Any]:
        return {} if self.remedy is Remedy.WITHHOLD else mapping(message.get("replay"))

    async def stream(
        self, request: ModelRequest, listener: Listener, stall_timeout: float
    ) -> Completion:
        send = self._prefill if request.prefill else self._send
        return await send(request, listener, stall_timeout)

    async def _send(self, request: ModelRequest, listener: Listener, timeout: float) -> Completion:
        try:
            return await super().stream(request, listener, timeout)
        except ModelError as error:
            # The history stays as it is, so without this every later turn would be refused too.
            if (remedy := _remedy_for(error)) is None:
                raise
            refused, self.remedy = self.body(request), remedy
            if self.body(request) == refused:
                raise
        return await super().stream(request, listener, timeout)

    async def _prefill(
        self, request: ModelRequest, listener: Listener, timeout: float
    ) -> Completion:
        """A URL does not say which server is behind it, so each dialect is tried in turn."""
        if _is_azure(self._url) or is_openai(self.config.base_url):
            raise PrefillRefused  # they would charge for the prompt, and begin a new message
        untried = list(self.dialects)
        *history, last = request.messages
        while untried:
            dialect = untried.pop(0)
            messages = [*history, last | {"prefix": True} if dialect.prefix else last]
            provider = self._in_dialect(dialect)
            try:
                return await provider._send(replace(request, messages=messages), listener, timeout)
            except ModelError as error:
                refused = error.kind in _UNEXPLAINED and error.status in _REFUSALS
                if not refused or provider._chunks.has_output:
                    raise
                words = error.message.lower()
                if "enable_thinking" in words and not dialect.unthinking:
                    untried = [replace(dialect, unthinking=True)]
                elif dialect.prefix and "beta" in words and not dialect.beta:
                    untried = [Dialect(prefix=True, beta=True)]
                elif error.retryable or "not be used with prefix" in words:
                    break  # a server in trouble is not asked four times, and DeepSeek's no is final
        raise PrefillRefused

    def _in_dialect(self, dialect: Dialect) -> Self:
        parameters, url = dict(self.config.parameters), self.config.base_url
        if dialect.flags:
            parameters |= {"continue_final_message": True, "add_generation_prompt": False}
        if dialect.unthinking:
            own = mapping(parameters.get("chat_template_kwargs"))
            parameters["chat_template_kwargs"] = own | {"enable_thinking": False}
        if dialect.beta:
            url = self._url._replace(path=self._root().removesuffix("/beta") + "/beta").geturl()
        return type(self)(replace(self.config, base_url=url, parameters=parameters))

    def _root(self) -> str:
        return parse_url(self.base_url()).path.rstrip("/").removesuffix("/v1")


def _remedy_for(error: ModelError) -> Remedy | None:
    # An error inside a stream has no status, and the listener may have heard part of an answer.
    if error.kind is not ErrorKind.REFUSED or error.status is None:
        return None
    words = error.message.lower()
    return next((remedy for pattern, remedy in _COMPLAINTS if re.search(pattern, words)), None)


def _is_azure(url: SplitResult) -> bool:
    """A gateway in front of Azure has a host of its own, but keeps Azure's paths and query."""
    return bool(
        AZURE_HOST.search(url.hostname or "")
        or "/openai/deployments/" in url.path
        or "api-version" in _parameters(url)
    )


def _azure(url: SplitResult, path: str, *, deployments: bool) -> tuple[SplitResult, str]:
    if deployment := _DEPLOYMENT.search(path):
        if deployments:
            return _with_parameters(url, {"api-version": _AZURE_VERSION, **_parameters(url)}), path
        root = path[: deployment.start()]  # A deployment's URL does not serve Responses.
    elif path.endswith("/openai"):
        if not deployments and "api-version" in _parameters(url):
            return url, path
        root = path.removesuffix("/openai")
    elif AZURE_HOST.search(url.hostname or "") and _AZURE_ROOT.fullmatch(path):
        root = path
    else:
        return url, path
    others = {name: value for name, value in _parameters(url).items() if name != "api-version"}
    return _with_parameters(url, others), f"{root}/openai/v1"


def _parameters(url: SplitResult) -> dict[str, str]:
    return dict(parse_qsl(url.query, keep_blank_values=True))


def _with_parameters(url: SplitResult, parameters: dict[str, str]) -> SplitResult:
    return url._replace(query=urlencode(parameters))


def function_of(tool: ToolSpec) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description}
    if tool.strict and (schema := strict.for_openai(tool.parameters)):
        return {**function, "parameters": schema, "strict": True}
    return {**function, "parameters": dict(tool.parameters)}


def read_usage(usage: dict[str, Any], input_name: str, output_name: str) -> Usage:
    prompt, reply = count(usage, input_name), count(usage, output_name)
    details = usage.get(f"{input_name}_details")
    cached = max(
        count(details, "cached_tokens"),
        count(usage, "cached_tokens"),  # Moonshot
        count(usage, "prompt_cache_hit_tokens"),  # DeepSeek
        count(usage, "cache_read_input_tokens"),  # gateways to Anthropic
    )
    written = max(
        count(details, "cache_write_tokens"),  # OpenAI, OpenRouter
        count(details, "cache_creation_tokens"),  # LiteLLM
        count(details, "cache_creation_input_tokens"),  # gateways to Anthropic
        count(usage, "cache_creation_input_tokens"),
    )
    surplus = max(0, count(usage, "total_tokens") - prompt - reply)

    # Anthropic leaves the cache out of its input. Some gateways add it, and others pass that on.
    apart = count(usage, "cache_creation_input_tokens")
    if not 0 < count(details, "cached_tokens") <= prompt:
        apart += count(usage, "cache_read_input_tokens")
    if cached + written > prompt or surplus == apart:
        prompt, surplus = prompt + apart, max(0, surplus - apart)
    if not prompt:
        prompt, surplus = surplus, 0

    # Gemini and xAI leave thinking out of the reply's count, but not out of the total.
    reasoning = max(
        count(usage.get(f"{output_name}_details"), "reasoning_tokens"),
        count(usage, "reasoning_tokens"),
        surplus,
    )
    output = reply + (reasoning if reasoning > reply + surplus else surplus)
    cached = min(cached, prompt)
    return Usage(prompt, output, cached, reasoning, min(written, prompt - cached))
