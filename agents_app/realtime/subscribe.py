"""Passes notifications to the viewers in a web process, and polls for any that were lost."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from uuid import UUID

from channels.layers import get_channel_layer

from agents_app.conf import conf
from agents_app.db.connections import in_thread
from agents_app.models import Conversation, Run

from .publish import Notification, group_name, publisher

logger = logging.getLogger(__name__)

INBOX_SIZE = 256
INBOX_CHARS = 250_000
LAYER_TIMEOUT = 2
RENEW_SECONDS = 600
DELIVERY_GRACE = 0.25


class Subscription:
    """One viewer's inbox. The viewer says how far it has read, and is told when it is behind."""

    def __init__(self, topic: str) -> None:
        self.topic, self.id = topic, UUID(topic)
        self.revision: int | None = None  # of the conversation that is the topic
        self.positions: dict[UUID, int] = {}  # in the logs being followed
        self.is_idle = False  # it has dealt with everything, and waits for more
        self._inbox: asyncio.Queue[Notification] = asyncio.Queue(INBOX_SIZE)
        self._chars = 0  # of the log entries in the inbox

    async def next(self) -> Notification:
        self.is_idle = self._inbox.empty()
        notification = await self._inbox.get()
        self._chars -= len(notification.get("entries", ""))
        return notification

    def drop_waiting(self) -> None:
        while not self._inbox.empty():
            self._inbox.get_nowait()
        self._chars = 0

    def deliver(self, notification: Notification) -> None:
        self.is_idle = False
        self._chars += len(notification.get("entries", ""))
        if self._inbox.full() or self._chars > INBOX_CHARS:
            # A slow reader goes back to the database instead of getting an ever longer queue.
            self.drop_waiting()
            notification = {"type": "changed"}
        self._inbox.put_nowait(notification)


class Feed:
    """One channel and one poll for all the viewers on an event loop."""

    def __init__(self) -> None:
        self._layer = get_channel_layer()
        # Some layers forget a group's members after a while.
        self._renew_after = min(RENEW_SECONDS, getattr(self._layer, "group_expiry", math.inf) / 2)
        self._channel: str | None = None
        self._lock = asyncio.Lock()
        self._topics: dict[str, set[Subscription]] = defaultdict(set)
        self._joined: dict[str, float] = {}
        self._receiver: asyncio.Task[None] | None = None
        self._poller: asyncio.Task[None] | None = None
        self._joining: set[asyncio.Task[None]] = set()
        self._heard: dict[str, float] = {}  # when each run's log last had a notification
        self._layer_down = False

    async def add(self, subscription: Subscription) -> None:
        publisher().viewers_loop = asyncio.get_running_loop()
        self._topics[subscription.topic].add(subscription)
        self._poller = self._poller or asyncio.create_task(self._poll_forever())
        group = group_name(subscription.topic)
        if group not in self._joined and not self._layer_down:
            # In a task of its own: on Python 3.11 redis-py can swallow a cancellation, and the
            # viewer's timeout or disconnect would then never take effect.
            joining = asyncio.create_task(self._join(group))
            self._joining.add(joining)
            joining.add_done_callback(self._joining.discard)
            await asyncio.shield(joining)

    def remove(self, subscription: Subscription) -> None:
        """The group is left at the next poll, unless another viewer has come by then."""
        self._topics[subscription.topic].discard(subscription)

    async def _join(self, group: str) -> None:
        if self._layer is None:
            return
        try:
            async with asyncio.timeout(LAYER_TIMEOUT):
                async with self._lock:
                    self._channel = self._channel or await self._layer.new_channel()
                    self._receiver = self._receiver or asyncio.create_task(self._receive_forever())
                await self._layer.group_add(group, self._channel)
        except Exception as error:
            logger.warning("Could not subscribe; viewers will read the database. %r", error)
            self._layer_down = True
        else:
            self._joined[group], self._layer_down = time.monotonic(), False

    async def _receive_forever(self) -> None:
        while self._layer and self._channel:
            try:
                message = await self._layer.receive(self._channel)
            except Exception as error:
                logger.warning("Could not receive from the channel layer. %r", error)
                await asyncio.sleep(1)
            else:
                self._deliver(message["news"])

    def _deliver(self, notifications: list[Notification]) -> None:
        now = time.monotonic()
        for notification in notifications:
            for subscription in self._topics.get(notification["topic"], ()):
                subscription.deliver(notification)
                if notification["type"] == "log":
                    self._heard[notification["run"]] = now

    async def _poll_forever(self) -> None:
        while True:
            await asyncio.sleep(conf.VIEWER_POLL_INTERVAL)
            try:
                await self._poll()
                await self._refresh_groups()
            except Exception as error:
                logger.warning("Could not check on viewers. %r", error)

    async def _poll(self) -> None:
        # A log whose notifications are arriving is left alone, however late they are. Sending its
        # viewers to the database would make a process that has fallen behind fall further.
        lately = time.monotonic() - conf.VIEWER_POLL_INTERVAL / 2
        self._heard = {run: at for run, at in self._heard.items() if at > lately}
        viewers = [viewer for viewers in self._topics.values() for viewer in viewers]
        if not viewers:
            return
        watching = [viewer for viewer in viewers if viewer.revision is not None]
        runs = {run_id for viewer in viewers for run_id in viewer.positions}
        runs = {run_id for run_id in runs if run_id.hex not in self._heard}
        revisions = await in_thread(_lookup, Conversation, "revision", {v.id for v in watching})
        lengths = await in_thread(_lookup, Run, "log_length", runs)
        # A notification may still be on its way, and a needless read would slow a busy process.
        await asyncio.sleep(min(DELIVERY_GRACE, conf.VIEWER_POLL_INTERVAL))
        behind = {v for v in watching if (v.revision or 0) < revisions.get(v.id, math.inf)}
        runs = {run_id for run_id in runs if run_id.hex not in self._heard}
        # One that is busy may be catching up already, and will be looked at again.
        for viewer in (viewer for viewer in viewers if viewer.is_idle):
            if viewer in behind or any(
                run_id in runs and position < lengths.get(run_id, math.inf)
                for run_id, position in viewer.positions.items()
            ):
                viewer.deliver({"type": "changed"})

    async def _refresh_groups(self) -> None:
        self._layer_down = False
        stale = time.monotonic() - self._renew_after
        for topic in [topic for topic, viewers in self._topics.items() if not viewers]:
            del self._topics[topic]
        wanted = set(map(group_name, self._topics))
        unwanted = self._joined.keys() - wanted
        self._joined = {group: at for group, at in self._joined.items() if group in wanted}
        for group in unwanted:
            # A viewer may have come, and joined it again, while the others were being left.
            if group not in self._joined and self._layer and self._channel:
                with suppress(Exception):
                    await self._layer.group_discard(group, self._channel)
        for group in wanted:
            if not self._layer_down and self._joined.get(group, -math.inf) < stale:
                await self._join(group)


def _lookup(model: type[Conversation | Run], field: str, ids: set[UUID]) -> dict[UUID, int]:
    return dict(model.objects.filter(pk__in=ids).values_list("pk", field)) if ids else {}


_feeds: dict[asyncio.AbstractEventLoop, Feed] = {}


@asynccontextmanager
async def subscribe(topic: str) -> AsyncIterator[Subscription]:
    """Subscribe first and read the database second, so that nothing falls between the two."""
    loop = asyncio.get_running_loop()
    if loop not in _feeds:
        for closed in [known for known in list(_feeds) if known.is_closed()]:
            _feeds.pop(closed, None)
        _feeds[loop] = Feed()
    feed, subscription = _feeds[loop], Subscription(topic)
    try:
        await feed.add(subscription)
        yield subscription
    finally:
        feed.remove(subscription)
