"""Stored streams. Every change is made under the row's lock, so any process may make one."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any, TypeVar
from uuid import UUID

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.conf import conf
from agents_app.db import sql
from agents_app.db.connections import in_thread
from agents_app.errors import Gone, NotFound
from agents_app.models import McpEvent, McpSession, McpStream, Run
from agents_app.realtime.publish import announce
from agents_app.realtime.subscribe import Subscription, subscribe

from . import jsonrpc, run_tools

T = TypeVar("T")

STANDALONE = "standalone"
PAGE = 100
MAX_EVENTS = 1000
EXPIRY_BATCH = 100
BATCH = 200

_watchers: dict[Subscription, UUID] = {}


def event_id(stream_id: UUID, number: int) -> str:
    return f"{stream_id.hex}:{number}"


def parse_event_id(text: str) -> tuple[UUID, int] | None:
    stream, _colon, number = text.partition(":")
    try:
        return (UUID(stream), int(number)) if number.isdecimal() and len(number) < 10 else None
    except ValueError:
        return None


def standalone_of(session: McpSession) -> McpStream:
    return session.streams.get_or_create(scope=session.id.hex, name=STANDALONE)[0]


def held_until() -> datetime:
    """After this, a request that no run answers counts as lost with its web process."""
    return clock.now() + timedelta(seconds=conf.LEASE_SECONDS)


@contextmanager
def editing(stream_id: UUID) -> Iterator[McpStream]:
    with transaction.atomic():
        stream = McpStream.objects.select_for_update().filter(pk=stream_id).first()
        if stream is None:
            raise Gone(_("This stream has expired."))
        yield stream
        stream.active_at = clock.now()
        stream.save()
        announce(stream.id.hex)


async def edit(stream_id: UUID, change: Callable[[McpStream], T]) -> T:
    def apply() -> T:
        with editing(stream_id) as stream:
            return change(stream)

    result = await in_thread(apply)
    wake(stream_id)  # without waiting for the channel layer, which may be down
    return result


def wake(stream_id: UUID | None = None) -> None:
    """Make this process's watchers of one stream, or of all, look again."""
    for subscription, watched in list(_watchers.items()):
        if stream_id in (watched, None):
            subscription.deliver({"type": "changed"})


@asynccontextmanager
async def watching(stream_id: UUID) -> AsyncIterator[Subscription]:
    async with subscribe(stream_id.hex) as subscription:
        _watchers[subscription] = stream_id
        try:
            yield subscription
        finally:
            del _watchers[subscription]


async def changed(subscription: Subscription, timeout: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await subscription.next()


def append(stream: McpStream, message: jsonrpc.Message) -> None:
    stream.length += 1
    McpEvent.objects.create(stream=stream, number=stream.length, message=message)
    if stream.length > MAX_EVENTS:
        # A response in a batch is kept, however much is said after it.
        old = stream.events.filter(number=stream.length - MAX_EVENTS)
        if stream.name or any("method" in event.message for event in old):
            old.delete()


def answer(stream: McpStream, place: str, outcome: jsonrpc.Message) -> None:
    """The first answer stands. The last of a batch finishes its stream."""
    if call := stream.calls.pop(place, None):
        append(stream, jsonrpc.response(call["id"], outcome))
        if not stream.calls:
            stream.finished_at = clock.now()


def take_over(stream: McpStream) -> McpStream:
    stream.reader += 1
    if stream.unclaimed:
        stream.unclaimed, stream.finished_at = False, clock.now()
    return stream


def page(stream_id: UUID, after: int) -> list[tuple[int, Any]]:
    events = McpEvent.objects.filter(stream=stream_id, number__gt=after).order_by("number")
    return list(events.values_list("number", "message")[:PAGE])


def expire() -> bool:
    """Delete old streams and idle sessions, and answer dropped calls. Returns if more remain."""
    if not sql.any_rows("agents_app_mcpstream", "agents_app_mcpsession"):
        return False
    now = clock.now()
    quiet = McpStream.objects.filter(active_at__lt=now - timedelta(seconds=conf.LEASE_SECONDS))
    idle = Q(active_at__lt=now - timedelta(seconds=conf.MCP_RETENTION))
    finished = Q(finished_at__lt=now - timedelta(seconds=conf.MCP_STREAM_GRACE), unclaimed=False)
    more = False
    for rows in (McpStream.objects.filter(idle | finished), McpSession.objects.filter(idle)):
        if ids := list(rows.values_list("id", flat=True)[:EXPIRY_BATCH]):
            rows.filter(pk__in=ids).delete()
        more |= len(ids) == EXPIRY_BATCH
    return answer_ended(quiet) or more


def answer_ended(among: QuerySet[McpStream]) -> bool:
    """Returns whether more remain. A reader that is attached after all gets the same events."""
    waiting = among.filter(finished_at=None, name="").exclude(session=None)
    calls = [
        (stream_id, place, call["run"])
        for stream_id, open_calls in waiting.values_list("id", "calls")
        for place, call in open_calls.items()
        if "run" in call
    ]
    answered = 0
    for start in range(0, len(calls), BATCH):
        if answered >= BATCH:
            return True
        batch = calls[start : start + BATCH]
        runs = Run.objects.unfinished().filter(pk__in=[run_id for *_, run_id in batch])
        going = set(map(str, runs.values_list("id", flat=True)))
        for stream_id, place, run_id in batch:
            if run_id not in going:
                answered += 1
                _answer(stream_id, place, run_id)
    return False


def _answer(stream_id: UUID, place: str, run_id: str) -> None:
    found = McpStream.objects.select_related("session__owner").filter(pk=stream_id).first()
    if not found or not found.session:
        return
    try:
        # Before the lock is taken, as a result's images may come from a slow storage.
        result, visible = run_tools.result_of(found.session.owner, run_id), True
    except NotFound as error:
        result, visible = run_tools.failure(str(error)), False
    with suppress(Gone), editing(stream_id) as stream:
        if not stream.session or not (call := stream.calls.get(place)):
            return
        if visible and call["token"] is not None:
            for number, text in run_tools.progress_since(run_id, call["position"]):
                append(stream, jsonrpc.progress(call["token"], number, None, text))
        answer(stream, place, {"result": result})
        stream.unclaimed = stream.finished_at is not None
