"""A scripted model for tests: a real HTTP server, reached through the real adapter."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

from aiohttp import web

from agents_app.llm import ErrorKind, ModelConfig, ModelError, redirect
from agents_app.llm.types import PURPOSE_HEADER

from .formats import messages_of
from .playback import is_prefill, play
from .replies import Answer, Call, Fail, Raw, Reply, as_reply
from .server import LoopbackServer

__all__ = ["Call", "Fail", "Raw", "ReceivedRequest", "Reply", "ScriptedModel", "block_real_models"]

_serving: set[str] = set()


@dataclass
class ReceivedRequest:
    """One request that a scripted model received."""

    body: dict[str, Any]
    path: str
    headers: Mapping[str, str] = field(repr=False)
    query: Mapping[str, str] = field(repr=False)
    arrived: float
    """By ``time.monotonic()``."""
    client_closed: threading.Event = field(default_factory=threading.Event)
    """Set if the client hangs up before the reply ends."""


class ScriptedModel:
    """Answers requests with the given replies in order, or with ``respond(body)``.

    While it is entered, every agent in this process talks to it. Other processes can use
    ``base_url``. Leaving fails the test if a request had no reply or a reply went unused.

    Unless ``prefill`` is set, it refuses a request that ends with an assistant's message, as many
    providers do. That takes no reply and is not recorded, so each attempt is one request.

    A script that ends with a 429 or 5xx stays down: later requests get the same, unrecorded.

    A request for a conversation's title takes no reply and is not recorded. ``title(body)`` answers
    it, and without that it is refused.
    """

    def __init__(
        self,
        *replies: Answer,
        respond: Callable[[dict[str, Any]], Answer] | None = None,
        prefill: bool = False,
        title: Callable[[dict[str, Any]], Answer] | None = None,
    ) -> None:
        if replies and respond:
            raise TypeError("Give ScriptedModel either replies or respond, not both.")
        self.exchanges: list[ReceivedRequest] = []
        self._replies = deque(as_reply(reply) for reply in replies)
        self._last = self._replies[-1] if replies else None
        self._respond = respond
        self._prefill = prefill
        self._title = title or (lambda body: Fail(400, "The script has no titles."))
        self._errors: list[Exception] = []
        self._exit = ExitStack()

    @property
    def base_url(self) -> str:
        return self._server.base_url

    @property
    def requests(self) -> list[dict[str, Any]]:
        """The body of each request so far."""
        return [exchange.body for exchange in self.exchanges]

    def __enter__(self) -> Self:
        self._server = LoopbackServer(self._handle)
        self._exit.callback(self._server.stop)
        _serving.add(self.base_url)
        self._exit.callback(_serving.discard, self.base_url)
        self._exit.enter_context(redirect(self._redirect))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._exit.close()
        if error is not None:
            for problem in self._errors[:1]:
                error.add_note(f"The scripted model had failed: {problem!r}")
        elif self._errors:
            raise self._errors[0]
        elif self._replies:
            raise AssertionError(f"The scripted model has unused replies: {list(self._replies)}")

    def _redirect(self, config: ModelConfig) -> ModelConfig:
        scripted = config.base_url.startswith(tuple(url.removesuffix("v1") for url in _serving))
        base_url = config.base_url if scripted else self.base_url
        return replace(config, model=config.model or "scripted", base_url=base_url)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        arrived = time.monotonic()
        body = await request.json()
        if request.headers.get(PURPOSE_HEADER) == "title":
            return await play(as_reply(await asyncio.to_thread(self._title, body)), request, body)
        if not self._prefill and is_prefill(messages_of(body)):
            return await play(
                Fail(400, "The last message must not be an assistant's."), request, body
            )
        last = None if self._replies else self._last
        if isinstance(last, Fail) and (last.status == 429 or last.status >= 500):
            return await play(last, request, body)
        exchange = ReceivedRequest(body, request.path, request.headers, request.query, arrived)
        self.exchanges.append(exchange)
        try:
            return await play(await self._next(exchange.body), request, exchange.body)
        except (asyncio.CancelledError, ConnectionError) as error:
            if not self._server.stopping:
                exchange.client_closed.set()
            if isinstance(error, ConnectionError):
                return web.Response()
            raise

    async def _next(self, body: dict[str, Any]) -> Reply | Fail | Raw:
        try:
            if self._respond:
                # In a thread, so that it may block or use the ORM.
                return as_reply(await asyncio.to_thread(self._respond, body))
            if not self._replies:
                raise AssertionError(
                    f"The scripted model has no reply for request {len(self.exchanges)}, "
                    f"which ends with {messages_of(body)[-1:]}"
                )
            return self._replies.popleft()
        except Exception as error:
            self._errors.append(error)
            return Fail(400, "The script has no reply for this request.")


@contextmanager
def block_real_models() -> Iterator[None]:
    """Make every model call in this process fail, except while a ScriptedModel is entered."""

    def guard(config: ModelConfig) -> ModelConfig:
        if _serving:
            return config
        raise ModelError(
            ErrorKind.REFUSED,
            "Calls to real models are blocked in this test. Wrap it in a ScriptedModel.",
        )

    with redirect(guard):
        yield
