"""Sends a turn's answer, whole or as a stream. Neither holds a thread while it waits."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from django.http import StreamingHttpResponse
from django.utils.translation import gettext as _
from rest_framework.request import Request
from rest_framework.response import Response

from agents_app.api.sse import AccessCheck, event_stream
from agents_app.api.waiting import HeldResponse
from agents_app.cleaning import to_json
from agents_app.conf import conf
from agents_app.db.connections import OUTAGES, in_thread
from agents_app.errors import AgentsError, NotFound
from agents_app.models import Run
from agents_app.services import runs
from agents_app.turns.data import TurnInput
from agents_app.turns.transcript import Chunk

from . import answers, errors

OUTAGE_PAUSE_SECONDS = 1
DONE = "data: [DONE]\n\n"


class Whole(HeldResponse):
    def __init__(self, request: Request, run: Run) -> None:
        self._asked_by = request
        super().__init__(run, conf.MAX_WAIT_SECONDS, self._reply)
        if not self.seconds:
            self._become(self.data)

    async def hold(self) -> None:
        try:
            await super().hold()
        except Exception as error:
            self.data = await in_thread(self._error, error)
        self._become(self.data)

    def _reply(self, run: Run) -> Response:
        try:
            return Response(answers.completion(self._asked_by, run))
        except errors.TurnError as error:
            return self._error(error)

    def _refuse(self, reason: AgentsError) -> None:
        self.data = self._error(reason)

    def _error(self, error: Exception) -> Response:
        return errors.handle(error, {"request": self._asked_by})

    def _become(self, reply: Response) -> None:
        self.status_code, self.data = reply.status_code, reply.data
        for name, value in reply.items():
            if name != "Content-Type":
                self[name] = value


class Stream:
    def __init__(self, request: Request, run: Run, *, include_usage: bool) -> None:
        self._request, self._run, self._include_usage = request, run, include_usage
        self._heading = answers.heading(run, "chat.completion.chunk")
        if include_usage:
            self._heading["usage"] = None
        # Text outside a structured answer is no part of it, so that answer is sent in one piece.
        self._structured = bool(TurnInput.of(run).output)
        self._sent, self._last_char, self._new_part = 0, "", False

    def response(self) -> StreamingHttpResponse:
        # The SDK would take a stream that merely stops for a whole answer.
        check = AccessCheck(self._request, self._run)
        return event_stream(self._events(), check, refusal=self._error)

    async def _events(self) -> AsyncGenerator[str]:
        yield self._delta({"role": "assistant", "content": ""})
        try:
            async with aclosing(runs.events(self._run)) as batches:
                async for batch in batches:
                    if text := "".join(self._text(chunk) for _number, chunk in batch):
                        yield self._delta({"content": text})
                    asks = any(_may_ask(chunk) for _number, chunk in batch)
                    if asks and (ending := await self._ending(only_if_asking=True)):
                        break
                else:
                    ending = await self._ending()
        except Exception as error:
            ending = await in_thread(self._error, error)
        yield ending

    def _text(self, chunk: Chunk) -> str:
        """The pieces add up to what ``text_of`` makes of the answer."""
        self._new_part |= chunk["type"] == "text-start"
        if self._structured or chunk["type"] != "text-delta" or not chunk["delta"]:
            return ""
        text: str = chunk["delta"]
        if self._new_part and self._last_char.strip() and text[0].strip():
            text = f"\n\n{text}"
        self._sent, self._last_char, self._new_part = self._sent + len(text), text[-1], False
        return text

    async def _ending(self, *, only_if_asking: bool = False) -> str:
        while True:
            try:
                return await in_thread(self._read_ending, only_if_asking)
            except OUTAGES:
                await asyncio.sleep(OUTAGE_PAUSE_SECONDS)

    def _read_ending(self, only_if_asking: bool) -> str:
        if (run := Run.objects.filter(pk=self._run.pk).first()) is None:
            return self._error(NotFound(_("The run has been deleted.")))
        if only_if_asking and run.ended:
            return ""  # The rest of its text comes first.
        try:
            completion = answers.completion(self._request, run)
        except errors.TurnError as error:
            return "" if only_if_asking and error.code == "still_running" else self._error(error)
        (choice,) = completion["choices"]
        rest = choice["message"]["content"][self._sent :]
        events = [self._delta({"content": rest})] if rest else []
        if annotations := choice["message"].get("annotations"):
            events.append(self._delta({"annotations": annotations}))
        events.append(self._delta({}, choice["finish_reason"]))
        if self._include_usage:
            events.append(_event({**self._heading, "choices": [], "usage": completion["usage"]}))
        return "".join(events) + DONE

    def _delta(self, delta: dict[str, Any], finish_reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return _event({**self._heading, "choices": [choice]})

    def _error(self, error: Exception) -> str:
        return _event(errors.handle(error, {"request": self._request}).data) + DONE


def _event(data: Any) -> str:
    return f"data: {to_json(data)}\n\n"


def _may_ask(chunk: Chunk) -> bool:
    return chunk["type"] in ("data-status", "tool-approval-request")
