"""Responses of server-sent events, which last only as long as their access does."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from django.http import StreamingHttpResponse

from agents_app.cleaning import to_json
from agents_app.turns.draft import Chunk

from .admission import Admission

KEEP_ALIVE_SECONDS = 15

Batches = AsyncGenerator[list[tuple[int, Chunk]]]


def event_stream(
    frames: AsyncGenerator[str], admission: Admission, keep_alive: float = KEEP_ALIVE_SECONDS
) -> StreamingHttpResponse:
    """``frames``, with a comment in each pause. It is cut off if the ``admission`` ends first."""
    return StreamingHttpResponse(
        _kept_alive(frames, admission, keep_alive),
        content_type="text/event-stream",
        headers={
            "Cache-Control": "no-cache, no-store, no-transform",
            "X-Accel-Buffering": "no",
            # Django 5.2's GZipMiddleware zips each piece apart, and Chromium stops after one.
            "Content-Encoding": "identity",
        },
    )


async def chunk_events(batches: Batches) -> AsyncGenerator[str]:
    async with aclosing(batches):
        async for batch in batches:
            yield "".join(f"id: {number}\ndata: {to_json(chunk)}\n\n" for number, chunk in batch)
    yield "data: [DONE]\n\n"


async def _kept_alive(
    frames: AsyncGenerator[str], admission: Admission, seconds: float
) -> AsyncGenerator[str]:
    async with aclosing(frames):
        guard = asyncio.create_task(admission.until_shut_out())
        # A task, because a timeout around the read would end the generator that it interrupts.
        reading = asyncio.ensure_future(anext(frames, None))
        try:
            while True:
                done, _pending = await asyncio.wait(
                    [reading, guard], timeout=seconds, return_when=asyncio.FIRST_COMPLETED
                )
                if not done:
                    yield ": keep-alive\n\n"
                    continue
                if (guard.done() and guard.result()) or (frame := reading.result()) is None:
                    return
                yield frame
                reading = asyncio.ensure_future(anext(frames, None))
        finally:
            guard.cancel()
            if reading.cancel():
                await asyncio.wait([reading])
