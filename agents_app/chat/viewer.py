"""Tracks what one socket has been sent of a conversation, and sends it what is new."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from uuid import UUID

from django.utils.translation import gettext as _

from agents_app.cleaning import to_json
from agents_app.db.connections import in_thread
from agents_app.engine.log import Entry
from agents_app.errors import NotFound
from agents_app.models import Conversation, Run, Status
from agents_app.realtime.follow import unread
from agents_app.realtime.publish import Notification
from agents_app.realtime.subscribe import Subscription
from agents_app.turns import streams
from agents_app.turns.state import store

from . import queries
from .frames import CALL, RESPONSE, UPDATED, Frame, RunFrames, terminal
from .sub_agent_frames import ChildFrames
from .writer import SocketWriter

DUE = {"type": "update_due"}
CHARS_PER_SECOND = 20_000
BURST_SECONDS = 1
MAX_PAUSE = 3


class MessageUpdates:
    """Sends whole-message updates, pausing by their size. Changes in a pause share one update."""

    def __init__(
        self, subscription: Subscription, send_frame: Callable[[Frame], Awaitable[None]]
    ) -> None:
        self._subscription, self._send_frame = subscription, send_frame
        self._owed: tuple[Run, int, int | None] | None = None
        self._due = 0.0
        self._timer: asyncio.TimerHandle | None = None

    async def owe(self, turn: RunFrames) -> None:
        # A client would show an unfinished continuation's parts twice.
        self._owed = turn.run, turn.position, turn.earlier_parts if turn.continuing else None
        await self.send_if_due()

    async def send_if_due(self) -> None:
        if self._owed is None:
            return
        if (pause := self._due - time.monotonic()) <= 0:
            await self.send()
            return
        if self._timer:
            self._timer.cancel()
        # It comes back as a notification, so that it is sent under the socket's lock.
        self._timer = asyncio.get_running_loop().call_later(pause, self._subscription.deliver, DUE)

    async def send(self) -> None:
        """At once, ahead of a frame that must not overtake it."""
        owed, self._owed = self._owed, None
        if owed and (message := await in_thread(queries.answer_at, *owed)):
            await self._send_frame({"type": UPDATED, "message": message})
            now, pause = time.monotonic(), len(to_json(message)) / CHARS_PER_SECOND
            self._due = min(max(self._due, now - BURST_SECONDS) + pause, now + MAX_PAUSE)


class Viewer:
    """Its methods must not overlap: the consumer calls them under one lock."""

    def __init__(
        self, conversation: Conversation, subscription: Subscription, writer: SocketWriter
    ) -> None:
        self.conversation = conversation
        self.requested: set[str] = set()  # streams that this socket asked for
        # As this socket last knew them, so that its own changes are not echoed to it.
        self.state: store.State | None = None
        self.cleared_at: datetime | None = None
        self.edits = 0
        self._handed_over = False
        self._subscription = subscription
        self._writer = writer
        self._updates = MessageUpdates(subscription, writer.send_frame)
        self._turns: dict[UUID, RunFrames] = {}  # the unfinished ones, in order
        self._children: dict[UUID, ChildFrames] = {}
        self._probing = False
        self._since: int | None = None
        self._offered: set[str] = set()  # withheld until they are acknowledged
        self._probes: list[Frame] = []  # told "pending", and still owed an answer

    async def connect(self, greeting: Frame) -> None:
        """``greeting`` goes out after the state and before anything about the chat."""
        update = await self._read()
        self.cleared_at, self.edits = update.conversation.cleared_at, update.conversation.edits
        for run, entries in update.turns:
            turn = RunFrames(run)
            async for page in queries.pages(run, 0, entries):
                for entry in page:
                    turn.feed(entry)
            if not (turn.ended or run.ended):
                self._turns[run.id] = turn
        stored = store.current(update.conversation)
        identity = {"name": self.conversation.name, "agent": self.conversation.agent.slug}
        follows = {} if stored is None else {"stateFollows": True}
        await self._writer.send_frame({"type": "cf_agent_identity", **identity, **follows})
        await self._sync_state(stored)
        await self._writer.send_frame(greeting)
        await self._sync_hand_over(update.conversation)
        for run, entries in update.children:
            await self._show_child(run, entries, replay=True)
        self._note_positions()
        head = self._head
        await self._snapshot(connect=True)
        if head and head.stream_id:
            await self._offer(head.stream_id, {})
        if head and head.recovering:
            await self._writer.send_frame(head.recovering_frame())
        if head:
            await self._send_status(head)

    async def notify(self, event: Notification) -> None:
        """Send the event's entries if they come next. Otherwise, read the database."""
        run_id = UUID(event["run"]) if event["type"] == "log" else None
        head, child = self._head, self._children.get(run_id) if run_id else None
        if head and head.run.id == run_id and (entries := unread(event, head.position)) is not None:
            await self._show(head, head.run, entries)
        elif child and (entries := unread(event, child.position)) is not None:
            await self._show_child(child.run, entries)
        elif event != DUE and not 0 < (event.get("revision") or 0) <= (
            self._subscription.revision or 0
        ):
            await self.catch_up()
        if event.get("rated") and self._writer.is_page:  # Only the page's messages have ratings.
            await self._snapshot()
        await self._updates.send_if_due()

    async def catch_up(self, accepted: Run | None = None) -> None:
        """``accepted`` is a turn that this socket has just started."""
        update = await self._read(accepted)
        present = {run.id for run, _ in update.turns + update.children}
        erased = self._subscription.positions.keys() - present
        await self._forget(erased)
        if update.conversation.cleared_at != self.cleared_at:
            self.cleared_at = update.conversation.cleared_at
            await self._writer.send_frame({"type": "cf_agent_chat_clear"})
        await self._sync_state(store.current(update.conversation))
        await self._sync_hand_over(update.conversation)
        new = [run for run, _entries in update.turns if run.id not in self._turns]
        self._turns |= {run.id: RunFrames(run) for run in new}
        edited, self.edits = update.conversation.edits != self.edits, update.conversation.edits
        if erased or edited or any(run.request_id not in self.requested for run in new):
            await self._snapshot()
        for run, entries in update.children:
            await self._show_child(run, entries)
        for run, entries in update.turns:
            await self._show(self._turns[run.id], run, entries)
        self._note_positions()

    async def probe(self, probe: Frame) -> None:
        # Listed first, so that a continuation which has already begun is offered, not just shown.
        self._probes = [*self._probes[-9:], probe]
        self._probing = True
        try:
            await self.catch_up()
        finally:
            self._probing = False
        head = self._head
        if not self._probes:
            return
        if head and not head.stream_id and head.status != Status.WAITING:
            await self._writer.send_frame({"type": "cf_agent_stream_pending", **probe})
            return
        stream_id = (
            head.stream_id if head else await in_thread(queries.last_failure, self.conversation.id)
        )
        await self._answer_probes(stream_id)

    async def resend_state(self) -> None:
        """After a refused write: clients do not roll back by themselves."""
        self.state = None
        await self.catch_up()
        await self._sync_state(self.state or {})

    async def resend_messages(self) -> None:
        await self._snapshot()

    async def replay(self, stream_id: str) -> None:
        """Send a stream from its start up to where this viewer is, and let live frames follow."""
        self._offered.add(stream_id)
        await self.catch_up()
        await self._updates.send()
        run = await in_thread(queries.turn_of, self.conversation.id, stream_id)
        self._offered.discard(stream_id)
        live = self._turns.get(run.id) if run else None
        closed = False
        if run:
            again = RunFrames(run)
            async for page in queries.pages(run, 0, [], live.position if live else None):
                for frame in (frame for entry in page for frame in again.feed(entry)):
                    if frame["type"] == RESPONSE and frame["id"] == stream_id:
                        await self._send_response(again, {**frame, "replay": True})
                        closed = frame["done"]
                if closed:
                    break
        if live and not closed:
            await self._writer.send_frame({**live.replay_complete(), "id": stream_id})
            if live.recovering:
                await self._writer.send_frame(live.recovering_frame())
            return
        if not closed:
            ending = streams.ending_of(run) if run else {}
            await self._writer.send_frame({**terminal(stream_id, **ending), "replay": True})
        await self._snapshot()

    @property
    def _head(self) -> RunFrames | None:
        return next(iter(self._turns.values()), None)

    async def _read(self, accepted: Run | None = None) -> queries.Update:
        self._note_positions()
        known = (
            accepted and not self._subscription.positions and queries.after(accepted, self._since)
        )
        update = known or await in_thread(
            queries.update, self.conversation.id, self._since, self._subscription.positions
        )
        if update is None:
            raise NotFound(_("The conversation has been deleted."))
        update.conversation.agent = self.conversation.agent
        seen = [(run.position or 0) + 1 for run, _entries in update.turns + update.children]
        self._since = max([update.conversation.next_position, *seen])
        self._subscription.revision = update.conversation.revision
        return update

    async def _forget(self, erased: set[UUID]) -> None:
        for run_id in erased:
            self._children.pop(run_id, None)
            turn = self._turns.pop(run_id, None)
            if turn and (turn.stream_id or not turn.streams_closed):
                stream_id = turn.stream_id or turn.run.request_id
                self.requested.discard(stream_id)
                await self._writer.send_frame(terminal(stream_id, "aborted"))
            if turn and turn.recovering:
                await self._writer.send_frame({**turn.recovering_frame(), "recovering": False})

    async def _sync_state(self, stored: store.State | None) -> None:
        # Compared as JSON, since to Python 1 and true are equal.
        if stored is not None and to_json(stored) != to_json(self.state):
            self.state = stored
            await self._writer.send_frame({"type": "cf_agent_state", "state": stored})

    async def _sync_hand_over(self, conversation: Conversation) -> None:
        if (now := conversation.handed_over_at is not None) != self._handed_over:
            self._handed_over = now
            await self._writer.send_frame({"type": "agents_hand_over", "handedOver": now})

    async def _show(self, turn: RunFrames, run: Run, entries: list[Entry]) -> None:
        """Show ``entries``, and whatever else ``run`` says that the log has."""
        closed = turn.streams_closed
        async for page in queries.pages(run, turn.position, entries):
            await self._show_entries(turn, page)
        if run.ended and not turn.ended:
            # Its log has expired, but the viewer is still owed an ending and the snapshot after it.
            close = {"mark": "close", **streams.ending_of(run)}
            await self._show_entries(turn, [close, {"mark": "status", "status": run.status}])
        if turn.ended:
            del self._turns[turn.run.id]
            if turn.streams_closed == closed:
                await self._snapshot()  # it ended between streams, with no terminal frame
        if not self._probing and (self._head is None or self._head.status == Status.WAITING):
            await self._answer_probes(self._head.stream_id if self._head else None)
        self._note_positions()

    async def _show_entries(self, turn: RunFrames, entries: list[Entry]) -> None:
        for entry in entries:
            frames = turn.feed(entry)
            if entry.get("mark") == "open" and entry["stream"] not in self.requested:
                await self._answer_probes(entry["stream"])
            for frame in frames:
                await self._forward(turn, frame)
        if not turn.ended and any(entry.get("mark") == "status" for entry in entries):
            await self._send_status(turn)

    async def _send_status(self, turn: RunFrames) -> None:
        if self._writer.is_page:
            await self._writer.send_frame(turn.status_frame())

    async def _show_child(self, run: Run, entries: list[Entry], *, replay: bool = False) -> None:
        async def send(frames: Sequence[Frame]) -> None:
            for frame in frames:
                if frame["event"]["kind"] == "finished":
                    frame["event"]["summary"] = await in_thread(queries.summary_of, run)
                await self._writer.send_frame({**frame, "replay": True} if replay else frame)

        child = self._children.get(run.id)
        if child is None:
            child = ChildFrames(run, tells_decisions=self._writer.is_page)
            self._children[run.id] = child
            await send([child.started()])
        async for page in queries.pages(run, child.position, entries):
            for entry in page:
                await send(child.feed(entry))
        if run.ended and not child.ended:
            await send([child.summary(run)])
        if child.ended:
            del self._children[run.id]
        self._note_positions()

    async def _answer_probes(self, stream_id: str | None) -> None:
        probes, self._probes = self._probes, []
        for probe in probes:
            if stream_id:
                await self._offer(stream_id, probe)
            else:
                await self._writer.send_frame(
                    {"type": "cf_agent_stream_resume_none", "reason": "idle", **probe}
                )

    async def _forward(self, turn: RunFrames, frame: Frame) -> None:
        withheld = frame["type"] == RESPONSE and frame["id"] in self._offered
        if frame["type"] == CALL and not self._writer.is_page:
            await self._updates.owe(turn)
        elif frame["type"] != RESPONSE:
            await self._writer.send_frame(frame)
        elif not withheld:
            await self._updates.send()
            await self._send_response(turn, frame)
        if frame["type"] == RESPONSE and frame["done"]:
            self.requested.discard(frame["id"])
            # The replay of a continuation would add its parts to a snapshot that has them.
            if not (withheld and frame.get("continuation")):
                await self._snapshot()

    async def _send_response(self, turn: RunFrames, frame: Frame) -> None:
        if self._writer.is_page and frame.get("continuation") and frame.get("seq") == 0:
            # Lets the page tell whether a stored answer already has this continuation's parts.
            frame = {**frame, "offset": turn.earlier_parts}
        await self._writer.send_frame(frame)

    def _note_positions(self) -> None:
        followed: list[RunFrames | ChildFrames] = [*self._turns.values(), *self._children.values()]
        self._subscription.positions = {each.run.id: each.position for each in followed}

    async def _snapshot(self, *, connect: bool = False) -> None:
        await self._updates.send()
        # A viewer that is behind must not get an answer whole and then again as a stream.
        ahead = {streams.message_id(t.run) for t in self._turns.values() if not t.streams_closed}
        await self._writer.send_snapshot(ahead, connect=connect)

    async def _offer(self, stream_id: str, probe: Frame) -> None:
        await self._updates.send()
        self._offered.add(stream_id)
        await self._writer.send_frame(
            {"type": "cf_agent_stream_resuming", "id": stream_id, **probe}
        )
