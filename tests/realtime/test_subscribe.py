"""How notifications reach the viewers in a web process."""

import asyncio
from uuid import uuid4

import pytest
from channels.layers import get_channel_layer

from agents_app.engine import transitions, wakeups
from agents_app.models import Run
from agents_app.realtime.publish import group_name, log_notification
from agents_app.realtime.subscribe import subscribe


def test_a_viewer_outlives_the_layers_group_expiry(settings):
    settings.AGENTS_VIEWER_POLL_INTERVAL = 0.05
    settings.CHANNEL_LAYERS = {
        "default": {
            "BACKEND": "channels.layers.InMemoryChannelLayer",
            "CONFIG": {"group_expiry": 1},
        }
    }
    notification = {"type": "changed", "topic": uuid4().hex}

    async def listen():
        async with subscribe(notification["topic"]) as subscription:
            await asyncio.sleep(2.1)
            await asyncio.sleep(0.2)  # a turn for the renewal, even if the first sleep overran
            await get_channel_layer().group_send(
                group_name(notification["topic"]), {"news": [notification]}
            )
            return await asyncio.wait_for(subscription.next(), 10)

    assert asyncio.run(listen()) == notification


@pytest.mark.django_db(transaction=True)
def test_a_viewer_that_is_behind_reads_the_database_only_once_notifications_stop(settings):
    settings.AGENTS_VIEWER_POLL_INTERVAL = 0.4
    with wakeups.muted():
        run = transitions.accept(kind="test")
    Run.objects.update(log_length=1000)
    late = {"news": [log_notification(run, 0, "[]")]}

    async def listen():
        async with subscribe(run.topic) as subscription:
            subscription.positions, heard = {run.id: 0}, set()
            for _ in range(100):
                await get_channel_layer().group_send(group_name(run.topic), late)
                heard.add((await subscription.next())["type"])
                await asyncio.sleep(0.01)
            return heard, await asyncio.wait_for(subscription.next(), 10)

    assert asyncio.run(listen()) == ({"log"}, {"type": "changed"})


@pytest.mark.django_db(transaction=True)
def test_a_busy_viewer_is_told_that_it_is_behind_once_it_waits_again(settings):
    settings.AGENTS_VIEWER_POLL_INTERVAL = 0.05
    with wakeups.muted():
        run = transitions.accept(kind="test")
    Run.objects.update(log_length=1000)

    async def listen():
        async with subscribe(run.topic) as busy, subscribe(run.topic) as idle:
            busy.positions = idle.positions = {run.id: 0}
            for _ in range(3):  # Each takes a poll.
                await asyncio.wait_for(idle.next(), 10)
            busy.deliver({"type": "first"})
            return [(await asyncio.wait_for(busy.next(), 10))["type"] for _ in range(2)]

    assert asyncio.run(listen()) == ["first", "changed"]
