"""OpenAI's Chat Completions API, which most other servers also speak."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

from agents_app.cleaning import clean
from agents_app.llm.errors import ErrorKind, ModelError, NotACompletion, ProviderFailure
from agents_app.llm.types import CallRequest, Completion, Listener, ModelRequest, Usage

from .history import portable
from .http import parse_url, with_path
from .openai import Dialect, OpenAIProvider, Remedy, function_of, read_usage
from .parsing import Assembler, count, finish_reason, mapping, mappings, text_of
from .think_tags import ThinkTags

_CALL_FIELDS = {"index", "id", "type", "function"}
# What Gemini accepts on a call that it did not make.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
# Only these go back. Providers add other fields to their deltas that they refuse in a request.
_OPAQUE = frozenset({"reasoning_details", "extra_content", "reasoning_opaque", "encrypted_content"})
_DETAIL_TEXT = {"reasoning.text": "text", "reasoning.summary": "summary"}

_refuse_stream_options: set[str] = set()  # origins


class ChunkAssembler(Assembler):
    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        self._tags = ThinkTags(self.text.feed, self.reasoning.feed)
        self._server = ""
        self._refused = False
        self._reasoning_field = ""
        self._details: list[dict[str, Any]] = []
        self._extras: dict[str, Any] = {}

    def feed(self, chunk: dict[str, Any]) -> bool:
        if chunk.get("error") or chunk.get("error_message") or chunk.get("object") == "error":
            raise ProviderFailure(chunk)
        if usage := chunk.get("usage"):
            counted = read_usage(mapping(usage), "prompt_tokens", "completion_tokens")
            self.usage = self.usage if counted == Usage() else counted
        if chunk.get("system_fingerprint") == "fp_ollama":
            self._server = "ollama"
        elif "timings" in chunk:
            self._server = "llama.cpp"
        choices = chunk.get("choices")
        if not choices or not isinstance(choices, list):
            return False
        choice = mapping(choices[0])
        if choice.get("index"):
            return False  # An alternative answer, asked for with the parameter "n".
        delta = choice.get("delta")
        active = self._read_delta(delta) if isinstance(delta, dict) else False
        reason = choice.get("finish_reason")
        if reason == "error" or choice.get("error"):
            raise ProviderFailure({"error": choice.get("error")})
        # A gateway may add a reason of its own after the filter's.
        if reason and isinstance(reason, str) and self.finish_reason != "content_filter":
            self.finish_reason = finish_reason(reason)
        return active

    def feed_whole(self, completion: dict[str, Any]) -> None:
        choices = completion.get("choices")
        if choices and isinstance(choices, list):
            choice = mapping(choices[0])
            delta = mapping(choice.get("message"))
            for index, call in enumerate(mappings(delta.get("tool_calls"))):
                call["index"] = index
            completion = {**completion, "choices": [{**choice, "delta": delta}]}
        self.feed(completion)
        if not choices:
            raise NotACompletion

    def close(self) -> Completion:
        self._tags.flush()
        if self._refused and self.finish_reason in ("stop", "tool_calls"):
            self.finish_reason = "content_filter"
        done = super().close()
        return replace(done, replay=self._replay(done.calls), server=self._server)

    def _replay(self, calls: list[CallRequest]) -> dict[str, Any]:
        replay: dict[str, Any] = {}
        extras = self._extras
        if self._details:  # They hold the text too, in the blocks that were signed.
            extras = extras | {"reasoning_details": self._details}
        elif self._reasoning_field:
            replay["field"] = self._reasoning_field
        if extras:
            replay["message"] = clean(extras)
        if any(call.extras for call in calls):
            replay["calls"] = [call.extras for call in calls]
        return replay

    def _read_delta(self, delta: dict[str, Any]) -> bool:
        active = False
        # Some servers send the same reasoning under both names.
        named = delta.get("reasoning_content")
        reasoning = named or delta.get("reasoning")
        if reasoning and isinstance(reasoning, str):
            self.reasoning.feed(reasoning)
            self._reasoning_field = "reasoning_content" if named else "reasoning"
            active = True
        elif named == "" and not self._reasoning_field:
            self._reasoning_field = "reasoning_content"  # DeepSeek wants even an empty one back.
        if content := delta.get("content") or delta.get("refusal"):
            self._refused |= not delta.get("content")
            if isinstance(content, str):
                self._tags.feed(content)
            else:
                for part in mappings(content):
                    self.reasoning.feed(text_of(part.get("thinking")))
                    self._tags.feed(text_of(part.get("text")))
            active = True
        if calls := delta.get("tool_calls"):
            self._tags.flush()
            for call in mappings(calls):
                active |= self._read_call(call)
        if not _OPAQUE.isdisjoint(delta):
            extras = {name: value for name, value in delta.items() if value and name in _OPAQUE}
            active |= bool(extras)
            for detail in mappings(extras.pop("reasoning_details", None)):
                self._read_detail(detail)
            self._extras |= extras
        return active

    def _read_call(self, call: dict[str, Any]) -> bool:
        function = mapping(call.get("function"))
        name, arguments = function.get("name"), function.get("arguments")
        extras = {k: v for k, v in call.items() if k not in _CALL_FIELDS and v is not None}
        return self.calls.feed(
            call.get("index"), id=call.get("id"), name=name, arguments=arguments, extras=extras
        )

    def _read_detail(self, detail: dict[str, Any]) -> None:
        """Text comes in pieces, and its signature last. Encrypted blocks come whole."""
        last = self._details[-1] if self._details else {}
        key = _DETAIL_TEXT.get(str(detail.get("type")))
        same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if key and same and not (last.get("signature") and detail.get(key)):
            text = text_of(last.get(key)) + text_of(detail.get(key))
            last |= {name: value for name, value in detail.items() if value} | {key: text}
        else:
            self._details.append(detail)


class ChatCompletions(OpenAIProvider):
    label = "Chat Completions"
    path = "/chat/completions"
    assembler = ChunkAssembler
    dialects = (
        Dialect(flags=True, prefix=True),
        Dialect(prefix=True),
        Dialect(flags=True),
        Dialect(),
    )
    on_azure_deployments = True
    _asks_for_usage = True

    async def _send(self, request: ModelRequest, listener: Listener, timeout: float) -> Completion:
        """Some servers, such as Mistral's, refuse to be asked for usage, and send it unasked."""
        config = self.config
        self._asks_for_usage = config.origin not in _refuse_stream_options
        try:
            return await super()._send(request, listener, timeout)
        except ModelError as error:
            ours = self._asks_for_usage and "stream_options" not in config.parameters
            refused = error.kind is ErrorKind.REFUSED and error.status is not None
            if not (ours and refused and "stream_options" in error.message):
                raise
        self._asks_for_usage = False
        done = await super()._send(request, listener, timeout)
        _refuse_stream_options.add(config.origin)  # only now, as an error may quote a whole request
        return done

    def body(self, request: ModelRequest) -> dict[str, Any]:
        usage = {"include_usage": True} if self._asks_for_usage else None
        options = {"stream_options": usage, **self.config.parameters}
        history = portable(request.messages, files_in_results=False)
        messages = [self._answer(m) if m["role"] == "assistant" else m for m in history]
        body = {"model": self.config.model, "messages": messages, "stream": True}
        body |= self._options(request, options, "messages")
        if request.tools:
            body["tools"] = [
                {"type": "function", "function": function_of(tool)} for tool in request.tools
            ]
        return body

    def _answer(self, message: dict[str, Any]) -> dict[str, Any]:
        """An assistant message, with its replay under the provider's own names."""
        if not ("replay" in message or "reasoning" in message or self.remedy):
            return message
        answer = {k: v for k, v in message.items() if k not in ("replay", "reasoning")}
        kept = self._replay(message)
        if field := kept.get("field"):
            answer[field] = message.get("reasoning") or ""
        answer |= kept.get("message", {})
        if (calls := answer.get("tool_calls")) and "calls" in kept:
            extras: Iterable[dict[str, Any]] = chain(kept["calls"], repeat({}))
            answer["tool_calls"] = [
                call | extra for call, extra in zip(calls, extras, strict=False)
            ]
        if self.remedy is Remedy.BLANK_REASONING:
            # Some providers take an empty string for a missing one.
            answer["reasoning_content"] = answer.get("reasoning_content") or " "
        elif self.remedy is Remedy.BLANK_SIGNATURES and calls:
            first, *rest = answer["tool_calls"]
            answer["tool_calls"] = [_UNSIGNED | first, *rest]
        return answer

    async def context_window(self, server: str) -> int:
        """These local servers would otherwise overrun their window without an error."""
        url, model = parse_url(self.base_url())._replace(query=""), self.config.model
        if server == "ollama":
            loaded = await self.get(with_path(url, f"{self._root()}/api/ps"))
            names = {model.lower(), f"{model.lower()}:latest"}
            own = (m for m in mappings(loaded.get("models")) if str(m.get("name")).lower() in names)
            return count(next(own, None), "context_length")
        properties = await self.get(with_path(url, f"{self._root()}/props"), model=model)
        return count(properties.get("default_generation_settings"), "n_ctx")
