"""The part of a conversation that its model is shown: a summary, and what that leaves."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple
from uuid import UUID

from agents_app.agents import registry
from agents_app.agents.compaction import Exchange, Point
from agents_app.db import sql
from agents_app.files.outputs import files_in
from agents_app.llm.tokens import Allowed, ModelMessage
from agents_app.memory.recall import Notes, Recall
from agents_app.memory.store import Store
from agents_app.models import Attachment, Compaction, Memory, Message
from agents_app.sender import Sender
from agents_app.turns import posts
from agents_app.turns.data import TurnInput
from agents_app.turns.finish_reasons import HAND_BACK
from agents_app.turns.transcript import (
    Part,
    PartialAnswer,
    is_from_sub_agent,
    is_settled,
    revealed,
    text_of,
)

from . import effects, prompt
from .attachments import Reader
from .prompt import repair

TASK, TASK_ANSWER = 0, 1  # the positions in a sub-agent's own history


class StoredMessage(NamedTuple):
    position: int
    role: str
    parts: list[Part]
    replays: dict[str, Any] | None = None
    replaced_calls: list[Part] | None = None


class View(NamedTuple):
    """What decides how stored messages are put to the model."""

    allowed: Allowed
    pdfs: bool
    text_only_before: int


class History:
    def __init__(self, run: Any) -> None:
        """``run`` is from ``load_run``."""
        self.repaired: list[str] = []
        # For the record of requests, which refers to what they were made from:
        self.as_stored: list[StoredMessage] = []
        self.files: dict[UUID, Attachment] = {}
        self.previous_turn: tuple[int, list[Any] | None] = run.previous_turn
        self._run = run
        self._conversation_id = run.conversation_id
        self._recall: Recall | None = None
        self._notes: tuple[Compaction | None, Notes] | None = None
        self._rendered: dict[View, list[Exchange]] = {}
        self._own_results: dict[View, dict[str, prompt.Content]] = {}
        self._own_with_files: list[Part] = []
        self._is_task = bool(run.parent_id) and not TurnInput.of(run).messages
        self.compaction: Compaction | None = None
        if run.parent_id:
            self.compaction = run.compactions.order_by("id").last()
        if self._is_task:
            self.position = TASK_ANSWER
            self._stored = [
                StoredMessage(TASK, "user", [{"type": "text", "text": TurnInput.of(run).task}])
            ]
            self.as_stored = list(self._stored)
        else:
            if run.has_compactions and not run.parent_id:
                self.compaction = Compaction.objects.in_force(run.conversation_id).first()
            self.position = run.position or 0
            self._stored = self._load()
            if TurnInput.of(run).source == HAND_BACK and not self._ends_with_question:
                note = [{"type": "text", "text": posts.HANDED_BACK}]
                self._stored.append(StoredMessage(self.position - 1, "user", note))
        self._dates = self._load_dates(run) if registry.describe(run.agent).tell_date else {}

    def recall(self, tools: Collection[str], budget: int) -> None:
        """Show the model its memories of the user, as they are now."""
        self._recall = recall = Recall(Store.of(self._run), budget, tools)
        self._stored = [
            message._replace(
                parts=recall.current(message.parts),
                replaced_calls=recall.current(message.replaced_calls or ()),
            )
            for message in self._stored
        ]

    @property
    def memories(self) -> list[Memory]:
        return self._recall.memories if self._recall else []

    @property
    def notes(self) -> Notes:
        """The memories are in no exchange, so no summary keeps one that is deleted later."""
        if self._recall is None:
            return Notes([], {})
        if self._notes is None or self._notes[0] is not self.compaction:
            if self._notes:
                self._recall.reload()  # The summary may replace calls that have just saved some.
            asked = {} if self._is_task else self._times_asked()
            start = min(asked.values(), default=self._run.created_at)
            start = self.compaction.created_at if self.compaction else start
            self._notes = self.compaction, self._recall.notes(start, asked)
        return self._notes[1]

    def _times_asked(self) -> dict[int, datetime]:
        questions = Message.objects.filter(
            conversation=self._conversation_id,
            role="user",
            superseded=False,
            position__range=(self.cut[0], self.position),
        )
        return dict(questions.values_list("position", "created_at"))

    def _with_notes(self, exchanges: Iterable[Exchange]) -> list[Exchange]:
        before = self.notes.before
        return [
            replace(each, messages=[*before[each.point[0]], *each.messages])
            if each.point[0] in before
            else each
            for each in exchanges
        ]

    def _load_dates(self, run: Any) -> dict[int, Part]:
        """By position. They come from stored facts, so that no later request differs in them."""
        if self._is_task:
            return {TASK: prompt.date_note(run.created_at, Sender.from_json(run.sender).time_zone)}
        first = self._stored[0].position if self._stored else self.position
        questions = Message.objects.filter(
            conversation=self._conversation_id, role="user", position__range=(first, self.position)
        )
        return {
            position: prompt.date_note(sent_at, zone)
            for position, sent_at, zone in questions.values_list(
                "position", "created_at", "time_zone"
            )
        }

    def _load(self) -> list[StoredMessage]:
        kept = [position for position, _step in self._kept if position < self.position]
        rows = sql.history(self._conversation_id, self.cut[0], self.position, kept)
        self.as_stored = [StoredMessage(*row) for row in rows]
        return [
            each._replace(parts=posts.for_model(revealed(each.parts, each.replays), each.replays))
            for each in self.as_stored
        ]

    @property
    def _ends_with_question(self) -> bool:
        return bool(self._stored) and self._stored[-1].role == "user"

    @property
    def cut(self) -> Point:
        return (self.compaction.position, self.compaction.step) if self.compaction else (0, 0)

    @property
    def _kept(self) -> set[Point]:
        points = [*self.compaction.head, *self.compaction.pinned] if self.compaction else []
        return {(position, step) for position, step in points}

    @property
    def question(self) -> Point | None:
        asked = [message.position for message in self._stored if message.role == "user"]
        return (asked[-1], 0) if asked else None

    @property
    def unanswered_text(self) -> str:
        asked = takewhile(
            lambda message: message.role == "user" and message.position >= self.cut[0],
            self._stored[::-1],
        )
        return "\n\n".join(text_of(message.parts) for message in list(asked)[::-1])

    def exchanges(self, answer: PartialAnswer, view: View) -> list[Exchange]:
        """Without the summary. The stored messages are rendered once for each view."""
        parts = revealed(answer.parts, answer.replays)
        if self._recall:  # A regenerated answer starts with calls that may be old by now.
            parts = [*self._recall.current(parts[: answer.carried]), *parts[answer.carried :]]
        if (calls := _with_files(parts)) != self._own_with_files:
            self._own_with_files, self._rendered = calls, {}  # newer files get the room first
        if view not in self._rendered:
            self._render(view)
        # The answer's own unsettled calls are half-streamed ones, which this step is closing.
        closing = {part["toolCallId"] for part in answer.unsettled}
        own = StoredMessage(self.position, "assistant", parts, answer.replays)
        exchanges = [
            *self._rendered[view],
            *self._steps(own, view, self._own_results[view], closing),
        ]
        if self.compaction is None:
            return exchanges
        cut, kept = self.cut, self._kept
        return [e for e in exchanges if e.point >= cut or e.point in kept]

    def head_length(self, exchanges: Sequence[Exchange]) -> int | None:
        if self.compaction is None:
            return None
        return sum(list(exchange.point) in self.compaction.head for exchange in exchanges)

    def messages(self, exchanges: Sequence[Exchange]) -> list[ModelMessage]:
        opening, exchanges = self.notes.opening, self._with_notes(exchanges)
        if self.compaction is None:
            return [*opening, *flatten(exchanges)]
        head = self.head_length(exchanges)
        return [*opening, *around(exchanges[:head], self.compaction.summary, exchanges[head:])]

    def without_oldest(self, exchanges: Sequence[Exchange], count: int) -> list[ModelMessage]:
        """For one request, when no summary can be had. The question and the last exchange stay."""
        count = min(count, len(exchanges) - 1)
        question = [exchange for exchange in exchanges[:count] if exchange.point == self.question]
        note = f"{self.compaction.summary}\n" if self.compaction else ""
        rest = self._with_notes([*question, *exchanges[count:]])
        return [*self.notes.opening, *around([], note + prompt.LEFT_OUT, rest)]

    def _render(self, view: View) -> None:
        reading = partial(Reader, self._conversation_id, chars=view.allowed.document)
        native, plain = reading(images=True, pdfs=view.pdfs), reading(images=False, pdfs=False)
        reader = plain if self.position < view.text_only_before else native
        self._own_results[view] = _results(self._own_with_files, reader, view)
        newest_first: list[Exchange] = []
        for message in self._stored[::-1]:
            reader = plain if message.position < view.text_only_before else native
            if message.role == "assistant":
                results = _results(_with_files(message.parts), reader, view)
                newest_first += self._steps(message, view, results)[::-1]
            else:
                parts = message.parts
                if message.replaced_calls:
                    parts = [effects.as_note(message.replaced_calls, view.allowed.output), *parts]
                if note := self._dates.get(message.position):
                    parts = [note, *parts]
                newest_first.append(prompt.question(message.position, reader.content(parts)))
        self._rendered[view] = newest_first[::-1]
        self.files |= native.files | plain.files

    def _steps(
        self,
        message: StoredMessage,
        view: View,
        results: dict[str, prompt.Content],
        waiting: Collection[str] = (),
    ) -> list[Exchange]:
        parts, call_ids = repair([p for p in message.parts if not is_from_sub_agent(p)], waiting)
        self.repaired += [call_id for call_id in call_ids if call_id not in self.repaired]
        return list(
            prompt.answer(message.position, parts, message.replays or {}, view.allowed, results)
        )


def _with_files(parts: list[Part]) -> list[Part]:
    calls = (part for part in parts if "output" in part and files_in(part["output"]))
    return [call for call in calls if is_settled(call) and not is_from_sub_agent(call)]


def _results(calls: list[Part], reader: Reader, view: View) -> dict[str, prompt.Content]:
    return {
        call["toolCallId"]: reader.content(prompt.result_parts(call, view.allowed))
        for call in reversed(calls)
    }


def flatten(exchanges: Iterable[Exchange]) -> list[ModelMessage]:
    return [message for exchange in exchanges for message in exchange.messages]


def around(head: Iterable[Exchange], summary: str, rest: Iterable[Exchange]) -> list[ModelMessage]:
    tail = flatten(rest)
    return [*flatten(head), *prompt.summary(summary, tail[0] if tail else None), *tail]
