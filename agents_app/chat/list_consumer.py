"""The WebSocket at ``/agents/``, for a chat page that has no conversation open."""

import asyncio
import time
from contextlib import AsyncExitStack
from typing import Any

from agents_app.conf import conf
from agents_app.db.connections import OUTAGES, in_thread
from agents_app.errors import AgentsError
from agents_app.realtime.lists import topic_of
from agents_app.realtime.subscribe import subscribe

from . import list_frames
from .base_consumer import BaseConsumer
from .consumer import TRY_AGAIN, Handshake


class ListConsumer(BaseConsumer):
    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        self._handshake = Handshake(scope)
        self._check_due = 0.0
        async with AsyncExitStack() as self._cleanup:
            await super().__call__(scope, receive, send)

    async def connect(self) -> None:
        await self.accept()
        self._open = True
        if self._handshake.query.get("view") != "page":
            await self._close(4404)
        elif user := await self._authenticate():
            subscription = await self._cleanup.enter_async_context(subscribe(topic_of(user.pk)))
            relay = asyncio.create_task(list_frames.relay(subscription, self._tell))
            self._cleanup.callback(relay.cancel)
            await self._send_text(list_frames.CHANGED)  # It may have, while the page had no socket.

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        """The page sends nothing but pings."""
        await self._send_text('{"type":"agents_pong"}')

    async def _tell(self, text: str) -> None:
        if self._open and (time.monotonic() < self._check_due or await self._authenticate()):
            await self._send_text(text)

    async def _authenticate(self) -> Any:
        """The user, or else None, and the socket is closed."""
        self._check_due = time.monotonic() + conf.ACCESS_CHECK_INTERVAL
        try:
            return await in_thread(self._handshake.authenticate)
        except AgentsError as error:
            await self._close(4000 + error.status)
        except OUTAGES:
            await self._close(TRY_AGAIN)
        return None
