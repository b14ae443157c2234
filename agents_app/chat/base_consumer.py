"""What the chat's WebSockets share: how they dispatch, send and close."""

from contextlib import suppress
from typing import Any

from channels.consumer import get_handler_name
from channels.generic.websocket import AsyncWebsocketConsumer


class BaseConsumer(AsyncWebsocketConsumer):
    # No channel for each socket: the process subscribes once for them all.
    channel_layer_alias = ""

    _open = False

    async def dispatch(self, message: Any) -> None:
        # Channels would first wait for Django's one sync thread, to close connections we lack.
        await getattr(self, get_handler_name(message))(message)

    async def _send_text(self, text: str) -> None:
        if self._open:
            try:
                await self.send(text)
            except (OSError, RuntimeError):
                self._open = False  # the client has gone, and its disconnect is on the way

    async def _close(self, code: int) -> None:
        if self._open:
            self._open = False
            with suppress(OSError, RuntimeError):
                await self.close(code)
