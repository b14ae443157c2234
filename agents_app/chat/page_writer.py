"""What the chat page gets on top of the wire protocol: short snapshots, and Markdown as HTML."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import takewhile
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Q

from agents_app import markdown
from agents_app.cleaning import to_json
from agents_app.conf import conf
from agents_app.db.connections import in_thread
from agents_app.models import Message, Run, ToolCall
from agents_app.models.runs import UNFINISHED
from agents_app.services.conversations import messages_of
from agents_app.services.feedback import shown_with, with_ratings
from agents_app.turns import streams
from agents_app.turns.branches import display
from agents_app.turns.data import TurnInput
from agents_app.turns.submission import QUEUE

from .frames import RESPONSE, UPDATED, Frame
from .incremental_html import IncrementalHtml
from .writer import SocketWriter

Wire = dict[str, Any]


class _Digest(NamedTuple):
    id: str
    details: bytes
    parts: list[bytes]


class HeldMessages:
    def __init__(self) -> None:
        self._held: list[_Digest] = []

    def forget(self) -> None:
        self._held = []

    def changes(self, messages: list[Wire]) -> list[Wire]:
        """The end of ``messages``, from the last place at which the page can join it on."""
        new = [
            _Digest(each["id"], _hash({**each, "parts": None}), [*map(_hash, each["parts"])])
            for each in messages
        ]
        old, self._held = self._held, new
        ids = [each.id for each in old]
        if not new or new[0].id not in ids:
            return messages
        old = old[ids.index(new[0].id) :]
        same = _shared(old, new)
        if same < min(len(old), len(new)) and old[same].id == new[same].id:
            changed, kept = messages[same], _shared(old[same].parts, new[same].parts)
            rest = {**changed, "kept": kept, "parts": changed["parts"][kept:]}
            return [rest, *messages[same + 1 :]]
        return messages[same - 1 :]


def _hash(value: Any) -> bytes:
    return blake2b(to_json(value).encode(errors="surrogatepass"), digest_size=16).digest()


def _shared(old: list[Any], new: list[Any]) -> int:
    return sum(takewhile(bool, (a == b for a, b in zip(old, new, strict=False))))


PAGE_SIZE = 30
MIN_PAUSE = 0.03
# A long unfinished block is rendered less often, so that it takes a bounded share of the CPU.
PAUSE_PER_SECOND_SPENT = 10
# Text waits to be rendered, during a replay or a pause, only until there is this much.
MAX_WAITING_CHARS = 50_000


@dataclass
class _Text:
    """A text part that is streaming."""

    html: IncrementalHtml = field(default_factory=IncrementalHtml)
    waiting: str = ""  # not rendered yet
    ended: bool = False


class PageWriter(SocketWriter):
    is_page = True

    def __init__(self, conversation_id: UUID, send_text: Callable[[str], Awaitable[None]]) -> None:
        super().__init__(conversation_id, send_text)
        self._streams: dict[str, dict[str, _Text]] = {}
        self._painting = asyncio.Lock()
        self._painter: asyncio.Task[None] | None = None
        self._behind: set[str] = set()  # live streams with text that is not rendered yet
        self._held = HeldMessages()

    async def send_frame(self, frame: Frame) -> None:
        if frame["type"] == RESPONSE:
            await self._send_response(frame)
        elif frame["type"] == "agent-tool-event":
            await self._send_child_event(frame)
        else:
            if frame["type"] in (UPDATED, "cf_agent_chat_clear"):
                self._held.forget()
            if frame["type"] == UPDATED:
                await asyncio.to_thread(_add_html, [frame["message"]])
            await super().send_frame(frame)

    async def send_snapshot(self, without: set[str], *, connect: bool) -> None:
        for run_id in list(self._streams) if connect else ():
            await self._paint(run_id)  # the replays of sub-agents that are still running
        await self.send_text(await in_thread(self._snapshot, without, connect))

    async def _send_response(self, frame: Frame) -> None:
        if frame["done"] or frame.get("replayComplete"):
            await self._paint(frame["id"], last=frame["done"])
            if frame["done"]:
                self._streams.pop(frame["id"], None)
            await super().send_frame(frame)
            return
        if frame["seq"] == 0:
            async with self._painting:  # no HTML of an earlier pass may follow this frame
                self._behind.discard(frame["id"])
                self._streams[frame["id"]] = {}
        await self._send_chunk(frame, frame["id"], frame["body"])

    async def _send_child_event(self, frame: Frame) -> None:
        event = frame["event"]
        run_id = event["runId"]
        if event["kind"] == "chunk":
            await self._send_chunk(frame, run_id, event["body"])
            return
        if event["kind"] == "decided":
            await super().send_frame(frame)
            return
        await self._paint(run_id, last=not event.get("childStillRunning"))
        if event["kind"] == "finished" and run_id not in self._streams:
            # Its log has expired, so this is all there is of its answer.
            html = await asyncio.to_thread(markdown.render, event["summary"])
            frame = {**frame, "event": {**event, "html": html}}
        if not event.get("childStillRunning"):
            self._streams.pop(run_id, None)
        await super().send_frame(frame)

    async def _send_chunk(self, frame: Frame, stream_id: str, body: str) -> None:
        await super().send_frame(frame)
        if (text := self._note(stream_id, json.loads(body))) is None:
            return
        if len(text.waiting) > MAX_WAITING_CHARS or (text.ended and frame.get("replay")):
            await self._paint(stream_id)
        elif not frame.get("replay"):
            self._behind.add(stream_id)
            if self._painter is None or self._painter.done():
                self._painter = asyncio.create_task(self._keep_painting())

    def _note(self, stream_id: str, chunk: Frame) -> _Text | None:
        """Returns the part, if it has something new to render."""
        if not chunk["type"].startswith("text-"):
            return None
        text = self._streams.setdefault(stream_id, {}).setdefault(chunk["id"], _Text())
        text.waiting += chunk.get("delta", "")
        text.ended = chunk["type"] == "text-end"
        return text if text.waiting or text.ended else None

    async def _keep_painting(self) -> None:
        while self._behind:
            began = time.monotonic()
            await self._paint(self._behind.pop())
            spent = time.monotonic() - began
            await asyncio.sleep(min(max(MIN_PAUSE, spent * PAUSE_PER_SECOND_SPENT), 2))

    async def _paint(self, stream_id: str, *, last: bool = False) -> None:
        async with self._painting:
            texts = self._streams.get(stream_id, {})
            for part_id, text in list(texts.items()):
                more, text.waiting, ended = text.waiting, "", text.ended or last
                if ended:
                    del texts[part_id]
                if (more or ended) and (
                    change := await asyncio.to_thread(text.html.add, more, last=ended)
                ):
                    frame = {"type": "agents_html", "id": stream_id, "part": part_id}
                    await super().send_frame(frame | change)

    def _snapshot(self, without: set[str], connect: bool) -> str:
        # A turn in ``without`` may have ended, but this socket has yet to be told so.
        turns = list(
            Run.objects.filter(UNFINISHED | Q(pk__in=without))
            .in_line(self.conversation_id)
            .order_by("position")
            .only("request_id", "position", "input")
        )
        latest, older = self._latest(without, turns)
        versions = display.details(latest)
        messages = self._held.changes(
            [
                each.as_wire()
                | each.details(timed=True)
                | shown_with(each, unrated=True)
                | versions[each.position]
                for each in reversed(latest)
            ]
        )
        _add_html(messages)
        frame = {
            "type": "cf_agent_chat_messages",
            "messages": messages,
            "older": older,
            "turns": [
                {
                    "id": run.request_id,
                    "answerId": streams.message_id(run),
                    "after": next((m.uid for m in latest if m.position < (run.position or 0)), ""),
                    "steering": TurnInput.of(run).steering or QUEUE,
                }
                for run in turns
            ],
            "clientCalls": _client_calls(turns),
        }
        return json.dumps({**frame, "connect": True} if connect else frame, separators=(",", ":"))

    def _latest(self, without: set[str], turns: list[Run]) -> tuple[list[Message], bool]:
        """The messages to show, newest first, and whether there are earlier ones."""
        stored = messages_of(self.conversation_id).exclude(uid__in=without).order_by("-position")
        count = stored.fitting(conf.SNAPSHOT_BYTES, PAGE_SIZE + len(turns))
        stored = display.with_versions(with_ratings(stored), self.conversation_id)
        latest = list(stored[:count])
        if not latest:
            return [], False
        earlier = stored.filter(position__lt=latest[-1].position)
        # Neither a long queue nor a long answer may push the current question out of view.
        edge = (turns[0].position or 0) if turns else latest[0].position
        if latest[-1].position >= edge:
            latest += [*earlier.filter(position__gte=edge), *earlier.filter(position__lt=edge)[:1]]
        return latest, earlier.filter(position__lt=latest[-1].position).exists()


def _add_html(messages: list[dict[str, Any]]) -> None:
    for message in messages:
        for part in message["parts"] if message["role"] == "assistant" else ():
            if part["type"] == "text":
                part["html"] = markdown.render(part["text"])


def _client_calls(turns: list[Run]) -> list[Frame]:
    """The page cannot go by a tool's name: one of the server's may have the same."""
    waiting = ToolCall.objects.filter(run__in=turns, status=ToolCall.Status.CLIENT)
    return [
        {"toolCallId": call.id, "toolName": call.name, "input": call.arguments}
        for call in waiting.order_by("step", "index")
    ]
