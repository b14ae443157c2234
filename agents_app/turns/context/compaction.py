"""Runs an agent's compaction function, and stores its summary. A failure changes nothing."""

import asyncio
import logging
import time
from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import replace
from functools import partial

from agents_app import llm
from agents_app.agents import compaction, guards, registry
from agents_app.agents.compaction import CompactContext, CutShort, Exchange, Summary, TooLong
from agents_app.agents.model import Model
from agents_app.cleaning import clean_text
from agents_app.conf import conf
from agents_app.db.connections import is_outage, release_connection
from agents_app.engine import events
from agents_app.engine.changes import Change
from agents_app.engine.kinds import Failure
from agents_app.engine.lease import Interrupted, Lease
from agents_app.engine.runner import supervised
from agents_app.llm.tokens import REPLY_PARAMETERS, ModelMessage, estimate
from agents_app.models import Cause, Compaction
from agents_app.threads import shared_loop
from agents_app.tools.calling import call
from agents_app.turns import tracing
from agents_app.turns.endpoints.gate import Gate
from agents_app.turns.guards.request import decide
from agents_app.turns.guards.text import SummaryGuard
from agents_app.turns.output import pulse_for
from agents_app.turns.requests.record import SUMMARY
from agents_app.turns.requests.recorder import Recorder
from agents_app.turns.setup import TurnSetup
from agents_app.usage import limits, recording

from .history import around
from .window import Window

logger = logging.getLogger(__name__)

CHUNK = "data-compaction"
RUNNING = {"type": CHUNK, "data": {"status": "running"}, "transient": True}
HEARTBEAT_SECONDS = 2
POLL_SECONDS = 0.1
PINNED_SHARE = 0.4
MAX_SUMMARY_CHARS = 100_000
# An agent's parameters that suit its answers, and would spoil a summary.
ANSWER_SHAPING = ("response_format", "text", "stop", "stop_sequences", *REPLY_PARAMETERS)


class CompactionJob:
    """One attempt to summarise a conversation."""

    def __init__(
        self, lease: Lease, setup: TurnSetup, window: Window, gate: Gate, recorder: Recorder
    ) -> None:
        self._recorder = recorder
        self._lease, self._setup, self._window, self._gate = lease, setup, window, gate
        self.asked = self.failed = self._over = False
        self._error_elsewhere: llm.ModelError | None = None  # of a model that is not the turn's
        self._parent_span = tracing.here()
        self._last_guarded = ""

    def run(self, exchanges: list[Exchange]) -> bool:
        """Returns whether it stored a summary. After an overflow, a passing error is raised."""
        row = None
        try:
            job = partial(
                call, self._setup.agent.compact, list(exchanges), self._context(exchanges)
            )
            summary = supervised(self._lease, job, timeout=conf.COMPACTION_TIMEOUT)
            row = summary and self._row_for(exchanges, summary)
        except Exception as error:
            passing = isinstance(error, llm.ModelError) and error.retryable
            if passing and self._window.overflow and (other := self._error_elsewhere) is error:
                # It says nothing of the turn's own endpoint, which must not be taken to be down.
                raise Interrupted(Cause.PROVIDER, str(other), other.retry_after) from error
            if (
                (passing and self._window.overflow)
                or isinstance(error, Failure)
                or is_outage(error)
            ):
                raise
            expected = isinstance(error, llm.ModelError | TooLong | CutShort | guards.Blocked)
            logger.warning("Compaction failed: %r", error, exc_info=not expected)
            events.emit("chat:compaction:failed", self._lease.run, error=type(error).__name__)
            self.failed = True
        finally:
            self._over = True
        if row is None and not self.failed:
            self._window.warn_once(
                "chat:compaction:ineffective",
                "Compaction shortened nothing. The threshold may be too low for the protected "
                "head and tail, or the token counter may count too little.",
            )
        self._lease.commit_patiently(partial(self._store, row=row), repeatable=False)
        self._setup.history.compaction = row or self._setup.history.compaction
        return row is not None

    def _context(self, exchanges: list[Exchange]) -> CompactContext:
        window, history = self._window, self._setup.history
        preamble = window.size(history.notes.opening)
        return CompactContext(
            count_tokens=window.count,
            budget=int(max(0, window.threshold - preamble)),
            room=max(0, window.room - preamble),
            earlier_summary=history.compaction.summary if history.compaction else "",
            earlier_head=history.head_length(exchanges),
            ask=self._ask,
            tenant=self._setup.context.tenant,
            context=self._setup.context.context,
        )

    def _row_for(self, exchanges: list[Exchange], summary: Summary) -> Compaction | None:
        """None unless it makes the request shorter."""
        window, history, run = self._window, self._setup.history, self._lease.run
        start, end, text = summary.start, summary.end, clean_text(summary.text).strip()
        if text != self._last_guarded:
            text = self._guarded(text).strip()
        if not (text and 0 <= start < end < len(exchanges)):
            raise ValueError("A summary needs text, and a range that leaves the last exchange.")
        replaced = exchanges[start:end]
        pinned = compaction.pinned(
            replaced,
            [window.calibration.count(exchange.messages) for exchange in replaced],
            question=history.question,
            room=PINNED_SHARE * window.room,
        )
        before = history.messages(exchanges)
        after = around(exchanges[:start], text, [*pinned, *exchanges[end:]])
        after = [*history.notes.opening, *after]
        if estimate(after) >= estimate(before):
            return None
        # A pinned exchange may be older than the earlier cut, which must not move back.
        cut = max(exchanges[end].point, history.cut)
        still_kept = [exchange for exchange in exchanges[end:] if exchange.point < cut]
        return Compaction(
            conversation_id=self._setup.conversation.pk,
            child_id=run.id if run.parent_id else None,
            position=cut[0],
            step=cut[1],
            head=_points(exchanges[:start]),
            pinned=_points([*pinned, *still_kept]),
            summary=text,
            tokens_before=window.measure(before),
            tokens_after=window.measure(after),
        )

    def _store(self, change: Change, row: Compaction | None) -> None:
        self._window.save(change)
        if row is None:
            change.log({"type": CHUNK, "data": {"status": "skipped"}, "transient": True})
            return
        row.save()
        figures = {"tokensBefore": row.tokens_before, "tokensAfter": row.tokens_after}
        data = {"status": "done", "id": row.pk, **figures}
        change.log({"type": CHUNK, "id": str(row.pk), "data": data})
        events.emit(
            "chat:compacted",
            change.run,
            tokens_before=row.tokens_before,
            tokens_after=row.tokens_after,
        )

    def _ask(
        self,
        instructions: str,
        text: str,
        max_chars: int = MAX_SUMMARY_CHARS,
        *,
        model: str | Model = "",
    ) -> str:
        lease, setup = self._lease, self._setup
        config = registry.other_config(setup.agent, model) if model else setup.config
        self._check()
        limits.check(lease.run, setup.agent, config)
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": text}]
        parameters = {k: v for k, v in config.parameters.items() if k not in ANSWER_SHAPING}
        answering = (setup.agent.model, setup.agent.fallback_model)
        if isinstance(model, Model) and model not in answering:
            parameters |= model.parameters  # these were written for summaries
        try:
            with self._gate.side_request(config, self._check):
                return self._request(replace(config, parameters=parameters), messages, max_chars)
        except llm.ModelError as error:
            if error.kind == llm.ErrorKind.OVERFLOW:
                raise TooLong from error
            self._error_elsewhere = None if self._gate.leads_to(config) else error
            raise

    def _request(
        self, config: llm.ModelConfig, messages: list[ModelMessage], max_chars: int
    ) -> str:
        lease, setup = self._lease, self._setup
        decision = decide(lease, setup, config, llm.ModelRequest(messages), SUMMARY)
        config, request = decision.config, decision.request
        release_connection()
        self.asked = True
        listener = _Listener(lease)
        recorded = self._recorder.request(
            setup, config, request, estimate(messages), purpose=SUMMARY, changed=decision.changed
        )
        with (
            tracing.model_call(lease.run, config, request, listener, self._parent_span) as span,
            recorded as ending,
        ):
            reading = llm.stream(
                config,
                request,
                listener if setup.has("guard_output") else span.listener,
                stall_timeout=setup.stall_timeout,
                pulse=pulse_for(lease),
            )
            future = asyncio.run_coroutine_threadsafe(reading, shared_loop())
            try:
                while not wait([future], POLL_SECONDS).done and len(listener.said) < max_chars:
                    self._check()
                completion = future.result() if future.done() else llm.Completion("length")
                ending.completed(completion)
            finally:
                listener.muted = True
                future.cancel()
            span.completed(completion)
        usage = recording.or_estimate(completion.usage, estimate(messages), len(listener.said))
        lease.commit(partial(recording.settle, config=config, usage=usage))
        if completion.finish_reason == "content_filter":
            raise llm.ModelError(llm.ErrorKind.REFUSED, "A content filter stopped the summary.")
        said = self._recorder.summarised(self._guarded(listener.said))
        if completion.finish_reason == "length" and len(listener.said) < max_chars:
            raise CutShort(said)
        if len(listener.said) < max_chars:
            return said
        # Its length tells the caller that it was stopped.
        return said[:max_chars].ljust(max_chars)

    def _guarded(self, text: str) -> str:
        """Users can open a summary."""
        if self._setup.has("guard_output"):
            text = SummaryGuard(self._lease, self._setup).whole(text)
            self._last_guarded = text.strip()
        return text

    def _check(self) -> None:
        self._lease.checkpoint()
        if self._over:
            raise TimeoutError


class _Listener:
    """Collects the summary, and shows viewers and a waiting parent that the turn is alive."""

    def __init__(self, lease: Lease) -> None:
        self.said = ""
        self.muted = False
        self._lease = lease
        self._next_heartbeat = 0.0
        self._unreported = 0
        lease.append(RUNNING)

    def text(self, delta: str, /) -> None:
        self.said += delta
        self._heartbeat(delta)

    def reasoning(self, delta: str, /) -> None:
        self._heartbeat(delta)

    def call_started(self, index: int, name: str, /) -> None:
        """It was offered no tools."""

    def call_delta(self, index: int, delta: str, /) -> None:
        """It was offered no tools."""

    def _heartbeat(self, delta: str) -> None:
        self._unreported += len(delta)
        if not self.muted and time.monotonic() >= self._next_heartbeat:
            self._next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
            self._lease.append(recording.output_mark(self._unreported))
            self._lease.append(RUNNING)
            self._unreported = 0


def _points(exchanges: Sequence[Exchange]) -> list[list[int]]:
    return [list(exchange.point) for exchange in exchanges]
