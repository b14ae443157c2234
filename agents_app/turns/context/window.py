"""Measures a turn's requests against its model's window, and learns from the provider."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from enum import Enum, auto
from typing import Any

from django.utils.translation import gettext as _

from agents_app import llm
from agents_app.agents import hooks
from agents_app.agents.compaction import Exchange
from agents_app.cleaning import to_json
from agents_app.conf import conf
from agents_app.engine import events, faults, runner
from agents_app.engine.changes import Change
from agents_app.engine.kinds import Failure
from agents_app.engine.lease import Lease
from agents_app.llm import tokens
from agents_app.llm.tokens import Calibration, ModelMessage, estimate
from agents_app.models import AgentRecord
from agents_app.tools.calling import call
from agents_app.turns.data import TurnState
from agents_app.turns.setup import TurnSetup
from agents_app.turns.transcript import PartialAnswer

from .history import View

logger = logging.getLogger(__name__)

MAX_OVERFLOWS = 4  # for one step
MAX_HALVINGS = 8
GUESS = 0.8  # of a request that was refused
SMALLEST_WINDOW = 1000
MEMORY_SHARE = 0.25  # of a small window


class Overrun(Enum):
    """What a request lost to a window that was not known, though the server gave no error."""

    PROMPT = auto()
    REPLY = auto()


class Window:
    def __init__(self, lease: Lease, setup: TurnSetup) -> None:
        self._lease, self._setup = lease, setup
        self._origin = setup.config.origin
        self._known_window: int = setup.record.learnt_windows.get(self._origin, 0)
        self._server_window: int | None = None  # as the server gave it during this turn
        self._calibrations = {
            **(setup.conversation.gauge or {}),
            **(TurnState.of(lease.run).gauge or {}),
        }
        self.calibration = Calibration(**self._calibrations.get(self._origin, {}))
        self._has_counter = hooks.defines(setup.agent.slug, "count_tokens")
        self.text_only = False  # on trial, after a refusal that the files may have caused
        self.system: list[ModelMessage] = []
        if setup.instructions:
            self.system.append({"role": "system", "content": setup.instructions})
        # The tools are part of every prompt, so a counter is given them as a message.
        self._preamble = list(self.system)
        if specs := [[t.name, t.description, t.schema] for t in setup.tools.values()]:
            self._preamble.append({"role": "system", "content": to_json(specs)})

    @property
    def overflow(self) -> dict[str, int]:
        """What is known of the provider's refusals of the current step. Empty if there was none."""
        return TurnState.of(self._lease.run).overflow or {}

    @property
    def room(self) -> float:
        return self._room(self.calibration.ceiling, self.overflow.get("ceiling", 0))

    @property
    def threshold(self) -> float:
        return min(self._setup.agent.compact_after or conf.COMPACT_AFTER, self.room)

    @property
    def memory_budget(self) -> int:
        return int(min(conf.MEMORY_TOKENS, MEMORY_SHARE * self.threshold))

    def _room(self, *guesses: int) -> float:
        # An agent's own window is that of its main model.
        own = None if self._setup.falling_back else self._setup.agent.context_window
        known = (own or conf.CONTEXT_WINDOW, self._known_window, *guesses)
        return tokens.room_in(min(filter(None, known), default=None), self._setup.config.parameters)

    def count(self, messages: Sequence[ModelMessage]) -> int:
        if self._has_counter:
            try:
                if own := runner.run(lambda: call(self._setup.agent.count_tokens, messages)):
                    return int(own)
            except TimeoutError as error:
                self._has_counter = False  # or each count of this attempt would wait as long
                faults.record(error, self._lease.run, "count_tokens")
        return self.calibration.count(messages)

    def measure(self, history: Sequence[ModelMessage]) -> int:
        """The tokens of a request with this history."""
        return self.count([*self._preamble, *history])

    def estimate(self, history: Sequence[ModelMessage]) -> int:
        return estimate(self._preamble) + estimate(history)

    def size(self, history: Sequence[ModelMessage]) -> int:
        """``measure``, but safe from a counter that gives the same total whatever it is shown."""
        return min(
            self.measure(history), round(2 * self.calibration.ratio * self.estimate(history))
        )

    def exchanges(self, answer: PartialAnswer) -> list[Exchange]:
        return self._setup.history.exchanges(answer, self._view)

    def fitted(
        self, answer: PartialAnswer, messages: list[ModelMessage], *, unsummarised: bool
    ) -> list[ModelMessage]:
        """If compaction has left too much, the model is shown less of each output and file.

        If the summariser has failed, the oldest exchanges are left out first.
        """
        history, view, left_out = self._setup.history, self._view, 0
        while unsummarised and not self._fits(messages):
            exchanges = history.exchanges(answer, view)
            if left_out >= len(exchanges) - 1:
                break
            left_out += max(1, (len(exchanges) - left_out) // 4)
            messages = history.without_oldest(exchanges, left_out)
        for _halving in range(MAX_HALVINGS):
            if self._fits(messages):
                break
            view = view._replace(allowed=view.allowed.halved())
            exchanges = history.exchanges(answer, view)
            messages = (
                history.without_oldest(exchanges, left_out)
                if left_out
                else history.messages(exchanges)
            )
        if self._was_refused(messages):
            raise too_long()
        return messages

    @property
    def _view(self) -> View:
        allowed = tokens.allowed_in(self.room, conf.MODEL_OUTPUT_CHARS)
        after_answer = self._setup.history.position + 1
        before = after_answer if self.text_only else self.calibration.text_only_before
        return View(allowed, self._setup.agent.native_pdfs, before)

    def _fits(self, messages: Sequence[ModelMessage]) -> bool:
        return self.size(messages) <= self.room and not self._was_refused(messages)

    def _was_refused(self, messages: Sequence[ModelMessage]) -> bool:
        return bool(self.overflow) and self.estimate(messages) >= self.overflow["size"]

    def learn(self, sent: Sequence[ModelMessage], completion: llm.Completion) -> Overrun | None:
        """Learn from a request that the provider took. Says if it has shown the window too late."""
        position = self._setup.history.position + 1  # its own tools' files count too
        if self.text_only and self.calibration.text_only_before < position:
            self.calibration = replace(self.calibration, text_only_before=position)
            events.emit("chat:files:refused", self._lease.run)
        usage, size, room = completion.usage, self.size(sent), self.room
        if completion.server and self._server_window is None:
            self._server_window = self._lease.stream(
                llm.window_of(self._setup.config, completion.server)
            )
            self._remember(self._server_window)
        # The estimate for a file is too rough to learn from.
        dropped = not has_media(sent) and self._calibrate(sent, usage)
        if dropped:
            self.warn_once(
                "chat:context:truncated",
                f"The provider read {usage.input_tokens} tokens of a prompt of about {size}. Its "
                f"window is now taken to be {self._known_window} tokens.",
            )
        filled = self._was_filled(completion)
        if filled and not self._server_window:
            self._remember(usage.input_tokens + usage.output_tokens)
        if self.room >= room:
            return None
        # Only a history can be compacted, and only if it took room that the reply should have had.
        if filled and usage.input_tokens > self.room and len(sent) > 2:
            return Overrun.REPLY
        return Overrun.PROMPT if dropped else None

    def _calibrate(self, sent: Sequence[ModelMessage], usage: llm.Usage) -> bool:
        """Calibrates by the provider's count, unless that shows a part was dropped."""
        reported, estimated = usage.input_tokens, self.estimate(sent)
        # Chat templates drop earlier reasoning, so with it a count may fall for a good reason.
        comparable = not any(message.get("reasoning") for message in sent)
        window = self.calibration.window_shown(reported, estimated, comparable=comparable)
        if self._server_window:
            expected = estimated * self.calibration.ratio
            window = (
                self._server_window
                if expected > self._server_window and 0 < reported < 0.8 * expected
                else 0
            )
        if window:
            self._remember(window)
        else:
            self.calibration = self.calibration.calibrated(reported, estimated)
        last = [reported, estimated] if comparable and reported >= tokens.NO_CUT_BELOW else ()
        self.calibration = replace(self.calibration, last=last)
        return bool(window)

    def _was_filled(self, completion: llm.Completion) -> bool:
        """Whether the reply was stopped by the end of the window, and not by a limit of its own."""
        usage = completion.usage
        total = usage.input_tokens + usage.output_tokens
        if completion.finish_reason != "length" or not usage.input_tokens:
            return False
        if usage.output_tokens in tokens.reply_limits(self._setup.config.parameters):
            return False
        return (
            total >= self._server_window - tokens.SLACK
            if self._server_window
            else tokens.is_round(total)
        )

    def _remember(self, window: int) -> None:
        if window and window != self._known_window:
            self._known_window = window
            windows = {**self._setup.record.learnt_windows, self._origin: window}
            AgentRecord.objects.filter(pk=self._setup.record.pk).update(learnt_windows=windows)

    def note_overflow(self, change: Change, sent: Sequence[ModelMessage], stated: int) -> None:
        counted = self.size(sent)
        ceiling = 0 if 0 < stated < counted else max(1, int(GUESS * counted))
        self._remember(stated)
        # A guess holds for this conversation alone, whose text may be of a costly kind.
        if ceiling >= SMALLEST_WINDOW and not has_media(sent):
            self.calibration = replace(
                self.calibration, ceiling=min(ceiling, self.calibration.ceiling or ceiling)
            )
        count = self.overflow.get("count", 0) + 1
        self.save(
            change, overflow={"count": count, "size": self.estimate(sent), "ceiling": ceiling}
        )
        events.emit("chat:context:overflow", change.run, tokens=counted, window=stated or None)

    def warn_once(self, event: str, message: str) -> None:
        if event not in self.calibration.warned:
            self.calibration = replace(self.calibration, warned=[*self.calibration.warned, event])
            logger.warning("Conversation %s: %s", self._setup.conversation.pk, message)
            events.emit(event, self._lease.run)

    def save(self, change: Change, **notes: Any) -> None:
        """The calibration goes with the turn, and from there to its conversation."""
        learnt = {k: v for k, v in asdict(self.calibration).items() if v != getattr(Calibration, k)}
        calibrations = {**self._calibrations, self._origin: learnt}
        TurnState.update(change, gauge=calibrations, **notes)


def has_media(messages: Sequence[ModelMessage]) -> bool:
    return any(isinstance(message["content"], list) for message in messages)


def too_long() -> Failure:
    message = _(
        "The conversation is too long for the model, and could not be shortened enough. "
        "Try a shorter message, or a new conversation."
    )
    return Failure(message, "model_overflow", "stream")
