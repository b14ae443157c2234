"""The frame that makes the chat page read its list of conversations again."""

import asyncio
from collections.abc import Awaitable, Callable

from agents_app.realtime.subscribe import Subscription

CHANGED = '{"type":"agents_list_changed"}'
PAUSE_SECONDS = 0.5


async def relay(subscription: Subscription, send: Callable[[str], Awaitable[None]]) -> None:
    """The changes that come during a pause share one frame."""
    while True:
        await subscription.next()
        subscription.drop_waiting()
        await send(CHANGED)
        await asyncio.sleep(PAUSE_SECONDS)
