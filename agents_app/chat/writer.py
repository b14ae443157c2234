"""Writes frames to a socket."""

import json
from collections.abc import Awaitable, Callable
from uuid import UUID

from agents_app.db.connections import in_thread
from agents_app.services.conversations import snapshot

from .frames import Frame

_encode = json.JSONEncoder(separators=(",", ":")).encode


class SocketWriter:
    is_page = False  # Our own page takes a change to a call without the whole message.

    def __init__(self, conversation_id: UUID, send_text: Callable[[str], Awaitable[None]]) -> None:
        self.conversation_id = conversation_id
        self.send_text = send_text

    async def send_frame(self, frame: Frame) -> None:
        await self.send_text(_encode(frame))

    async def send_snapshot(self, without: set[str], *, connect: bool) -> None:
        messages = await in_thread(snapshot, self.conversation_id, without=without)
        flag = '"connect":true,' if connect else ""
        await self.send_text(f'{{"type":"cf_agent_chat_messages",{flag}"messages":{messages}}}')
