"""The tool loop. Each round starts from the stored log, so recovery is not a special case."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from agents_app import llm
from agents_app.agents.compaction import Exchange
from agents_app.conf import conf
from agents_app.engine import events, transitions
from agents_app.engine.changes import Change
from agents_app.engine.kinds import Failure
from agents_app.engine.lease import Interrupted, Lease
from agents_app.llm.streaming import check_prefill
from agents_app.llm.tokens import ModelMessage
from agents_app.memory import tools as memory_tools
from agents_app.models import Cause, Status, ToolCall
from agents_app.usage import limits, recording

from . import long_files, recovery, repetition, streams, submission, tracing
from .calls import states
from .calls.execution import run_calls
from .context import prompt
from .context.compaction import CompactionJob
from .context.window import MAX_OVERFLOWS, Overrun, Window, has_media, too_long
from .continuation import strategies
from .continuation.join import JoinFailed
from .data import TurnInput, TurnState
from .endpoints import fallback
from .endpoints.gate import Gate
from .guards import decisions
from .guards.reply import GuardedReply
from .guards.request import Decision, decide
from .guards.text import TextGuard
from .output import OutputWriter, new_call_id, pulse_for
from .requests.recorder import Recorder
from .setup import TurnSetup, set_up
from .transcript import PartialAnswer

MAX_EMPTY_REPLIES = 3
EMPTY_NOTE = "Your reply was empty. Write your answer now."
ANSWER_NOTE = (
    "No more tools can be called. Answer now with what you know, and say what is not done."
)


class Reply(NamedTuple):
    writer: OutputWriter
    completion: llm.Completion
    decision: Decision
    guard: GuardedReply | None


class Loop:
    def __init__(self, lease: Lease) -> None:
        decisions.uphold_refusal(lease.run)
        self.lease = lease
        self.answer = PartialAnswer()
        self.recorder = Recorder(lease, self.answer)
        self._repairs_reported = False
        self._set_up()

    def _set_up(self) -> None:
        self.setup = setup = set_up(self.lease)
        self.window = Window(self.lease, setup)
        if names := memory_tools.among(setup.tools):
            setup.history.recall(names, self.window.memory_budget)
        self.gate = Gate(
            self.lease,
            setup.config,
            any_down=setup.any_endpoint_down,
            own_account=setup.own_endpoint,
        )
        self._compacted_at: tuple[int, int] | None = None
        self._summariser_failed = False
        self._next_compaction = 0.0

    def run(self) -> None:
        try:
            self._run_steps()
        finally:
            self.gate.leave()

    def _run_steps(self) -> None:
        lease, direct = self.lease, TurnInput.of(self.lease.run).direct
        recovery.consult(lease.run, self.setup.agent)
        if lease.run.awaited:
            recovery.resume_under_parent(lease.run)
        while lease.run.status == Status.RUNNING:
            lease.checkpoint()
            self.answer.extend(entries := lease.read_log(self.answer.length))
            self.recorder.catch_up(entries)
            if self.answer.has_open_calls:
                long_files.restore(self.setup.tools, self.answer.unsettled, self.window.room)
                run_calls(lease, self.setup.tools, self.setup.agent)
            elif self._is_answered or (self.answer.halted and not lease.run.parent_id):
                lease.commit_patiently(transitions.complete)
            elif direct:
                self._call_directly(direct["name"], direct["arguments"])
            elif lease.run.steered and not self.answer.in_step:
                lease.commit_patiently(submission.give_way)
            else:
                self._advance()

    def _call_directly(self, name: str, arguments: str) -> None:
        """A turn with no model: make one call of an exposed tool, and end once it is settled."""
        lease, tools = self.lease, self.setup.tools
        if self.answer.steps:
            lease.commit_patiently(transitions.complete)
            return
        request = llm.CallRequest(0, "", name, arguments)
        call = states.prepare(lease.run, 0, new_call_id(), request, tools, self.setup.agent)

        def record(change: Change) -> None:
            change.log(*streams.opening(change.run, self.answer), {"type": "start-step"})
            states.record(change, [call], tools)
            change.log({"type": "finish-step"})

        lease.commit_patiently(record, repeatable=False)

    def _advance(self) -> None:
        lease, answer, window = self.lease, self.answer, self.window
        self._check_limits()
        for entry in [*streams.opening(lease.run, answer), *answer.loose_ends(keep_text=True)]:
            lease.append(entry)
        if not self.gate.enter():
            return
        exchanges = window.exchanges(answer)
        self._report_repairs()
        messages = self.setup.history.messages(exchanges)
        occasion = (answer.steps, window.overflow.get("count", 0))
        try:
            if occasion != self._compacted_at and self._needs_compaction(messages):
                self._compacted_at = occasion
                self._compact(exchanges, messages)
            else:
                messages = window.fitted(answer, messages, unsummarised=self._summariser_failed)
                long_files.offer(self.setup.tools, messages, self.window.room)
                self._step(messages)
                self.gate.leave()
        except llm.ModelError as error:
            self._handle(error, messages)

    def _needs_compaction(self, messages: list[ModelMessage]) -> bool:
        window = self.window
        threshold = max(window.threshold, self._next_compaction)
        return bool(window.overflow) or window.measure(messages) > threshold

    def _compact(self, exchanges: list[Exchange], messages: list[ModelMessage]) -> None:
        job = CompactionJob(self.lease, self.setup, self.window, self.gate, self.recorder)
        stored = job.run(exchanges)
        self._summariser_failed, self._next_compaction = job.failed, 0
        if job.asked and not stored:
            # The same request would be paid for, and wasted, at every step.
            self._next_compaction = 1.5 * self.window.measure(messages)

    def _step(self, messages: list[ModelMessage]) -> None:
        lease, answer, setup = self.lease, self.answer, self.setup
        said = prompt.said_in(prompt.steps_of(answer.parts)[-1]) if answer.in_step else ""
        if not answer.in_step:
            lease.append({"type": "start-step"})
        tokens = self.window.size(messages)
        writer, completion, decision, guard = self._ask(messages, said, tokens)
        counted = replace(completion, usage=llm.Usage()) if decision.resized else completion
        overrun = self.window.learn(messages, counted)
        unconfirmed = strategies.may_be_cut(completion, writer) or (guard and guard.broke_off)
        completion = replace(
            completion, usage=recording.or_estimate(completion.usage, tokens, writer.chars)
        )
        if unconfirmed:
            lease.commit(partial(self._note_reply, completion=completion))
            raise Interrupted(Cause.PROVIDER, _("The model's answer broke off before its end."))
        # What was written from half a prompt is asked for again, unless it has been shown.
        if overrun is Overrun.REPLY or (overrun is Overrun.PROMPT and not writer.shown):
            lease.commit(partial(self._note_reply, completion=replace(completion, replay={})))
            self._compacted_at = None
            return
        if guard:
            guard.release()
        writer.close()
        has_text = bool((said + writer.shown).strip() or (guard and guard.changed_answer))
        if completion.finish_reason == "content_filter":
            completion = replace(completion, calls=[])  # however whole they look
            if not has_text:
                lease.commit(partial(self._note_filtered, completion=completion))
                message = _("The model provider's content filter withheld the answer.")
                raise Failure(message, "model_refused", "stream")
        elif completion.finish_reason == "tool_calls" and not completion.calls:
            completion = replace(completion, finish_reason="stop")
        final = setup.final_tool
        if not (has_text or completion.calls or final or completion.finish_reason == "length"):
            lease.commit(partial(self._note_empty, completion=completion))
            return
        # On the last step the model is asked for an answer, and no tool runs.
        answering = final and all(call.name == final.name for call in completion.calls)
        if completion.calls and self._is_last_step and not answering:
            if final or TurnState.of(lease.run).tools_withheld:
                lease.commit(partial(self._note_reply, completion=completion))
                raise self._out_of_steps()
            lease.commit(partial(self._withhold_tools, completion=completion))
            return
        offered = {name: t for name, t in setup.tools.items() if name not in decision.withdrawn}
        made = [
            states.prepare(
                lease.run,
                answer.steps,
                writer.call_ids.get(request.index) or new_call_id(),
                request,
                offered,
                setup.agent,
            )
            for request in completion.calls
        ]

        def finish(change: Change) -> None:
            self._note_reply(change, completion)
            _finish_step(change, completion, made, setup)

        lease.commit_patiently(finish, repeatable=False)

    def _ask(self, history: list[ModelMessage], said: str, tokens: int) -> Reply:
        """One reply, which goes on from ``said``. It may take several requests to get one."""
        lease, setup = self.lease, self.setup
        correction = TurnState.of(lease.run).correction
        if not said and repetition.identical_steps(self.answer) >= repetition.TELL_AT:
            correction = correction or repetition.NOTE
        joiner = strategies.first_joiner(said, correction)
        # What was decided for a step holds for each request that carries its answer on.
        earlier, cut = (history[:-1], history[-1:]) if joiner.before else (history, [])
        decision = decide(lease, setup, setup.config, self._request(earlier), "answer")
        whole = replace(decision.request, messages=[*decision.request.messages, *cut])
        while True:
            request = strategies.request_for(joiner, whole, correction)
            self.gate.before_request(lease.checkpoint)
            shows = partial(states.streams_arguments, setup.tools, setup.agent)
            writer = OutputWriter(lease, self.answer, joiner, shows)
            with tracing.model_call(lease.run, setup.config, request, writer) as span:
                guard = None
                if setup.has("guard_output"):
                    guard = GuardedReply(lease, setup, writer, span.listener)
                try:
                    check_prefill(decision.config, request)  # What is not sent is not recorded.
                    with self.recorder.request(
                        setup,
                        decision.config,
                        request,
                        tokens,
                        changed=decision.changed,
                        fallback=setup.falling_back,
                        continuation=bool(joiner.before),
                    ) as ending:
                        reading = llm.stream(
                            decision.config,
                            request,
                            guard or span.listener,
                            stall_timeout=setup.stall_timeout,
                            pulse=pulse_for(lease),
                        )
                        read = guard.read if guard else lease.stream
                        completion = read(reading, self.gate.watcher(writer))
                        ending.completed(completion)
                        self.gate.answered()
                        span.completed(completion, guarded=setup.has("before_tool"))
                        writer.flush(completion.finish_reason)
                except (JoinFailed, llm.PrefillRefused) as problem:
                    if isinstance(problem, JoinFailed):  # the provider charges for it all the same
                        lease.append(recording.output_mark(writer.chars or 1))
                    joiner = strategies.next_joiner(joiner, problem)
                except llm.ModelError as error:
                    error.after_output = bool(writer.chars)
                    raise
                else:
                    return Reply(writer, completion, decision, guard)

    def _note_filtered(self, change: Change, completion: llm.Completion) -> None:
        self._note_reply(change, completion)
        _note_step(change, invalid=False, finish_reason=completion.finish_reason)

    def _note_empty(self, change: Change, completion: llm.Completion) -> None:
        self._note_reply(change, replace(completion, replay={}))
        count = TurnState.of(change.run).empty_replies + 1
        TurnState.update(change, empty_replies=count, correction=EMPTY_NOTE)

    def _withhold_tools(self, change: Change, completion: llm.Completion) -> None:
        """Some servers ignore ``tool_choice``, so one more request offers no tools at all."""
        self._note_reply(change, replace(completion, replay={}))
        _note_step(change, invalid=False, correction=ANSWER_NOTE, tools_withheld=True)
        change.log({"type": "finish-step"})

    def _note_reply(self, change: Change, completion: llm.Completion) -> None:
        notes = {"replay": completion.replay} if completion.replay else {}
        recording.settle(change, self.setup.config, completion.usage, **notes)
        self.window.save(change)

    @property
    def _is_answered(self) -> bool:
        final = self.setup.final_tool
        return final is not None and self.answer.accepted_input(final.name) is not None

    @property
    def _is_last_step(self) -> bool:
        return (
            self.answer.steps + 1 >= self.setup.max_steps
            or TurnState.of(self.lease.run).tools_withheld
            or repetition.identical_steps(self.answer) >= repetition.MAX_IDENTICAL_STEPS
        )

    def _request(self, history: list[ModelMessage]) -> llm.ModelRequest:
        setup, messages = self.setup, [*self.window.system, *history]
        if TurnState.of(self.lease.run).tools_withheld:
            return llm.ModelRequest(messages)
        last = self._is_last_step
        final = setup.final_tool if last else None
        offered = [final] if final else setup.tools.values()
        tools = [llm.ToolSpec(t.name, t.description, t.schema, strict=t.final) for t in offered]
        return llm.ModelRequest(messages, tools, "none" if last and not final else None)

    def _report_repairs(self) -> None:
        if self.setup.history.repaired and not self._repairs_reported:
            call_ids, self._repairs_reported = list(self.setup.history.repaired), True
            events.emit("chat:transcript:repaired", self.lease.run, tool_call_ids=call_ids)

    def _handle(self, error: llm.ModelError, sent: list[ModelMessage]) -> None:
        """Returns if the step can be tried again at once, in another form."""
        lease, window, kinds = self.lease, self.window, llm.ErrorKind
        if error.kind == kinds.OVERFLOW:
            lease.commit(partial(window.note_overflow, sent=sent, stated=error.window or 0))
            if window.overflow["count"] > MAX_OVERFLOWS:
                raise too_long() from error
        elif error.kind == kinds.BAD_TOOL_CALL:
            fault = str(error)  # which may quote what the model wrote
            if self.setup.has("guard_output"):
                fault = TextGuard(lease, self.setup, "rejected call").whole(fault)
            correction = f"Your tool call was rejected. Correct it and try again. {fault}"
            lease.commit(partial(_note_step, invalid=True, correction=correction))
        elif has_media(sent) and (error.kind == kinds.REFUSED or error.rejects_media):
            window.text_only = True
            lease.commit(window.save)
        elif error.kind == kinds.STALLED:
            events.emit("chat:stream:stalled", lease.run, timeout=self.setup.stall_timeout)
            raise Interrupted(Cause.STALL, str(error)) from error
        elif error.outage:
            raise self.gate.failed(error) from error
        elif error.retryable:
            raise Interrupted(Cause.PROVIDER, str(error), error.retry_after) from error
        elif lease.commit(partial(fallback.avoid, error=error)):
            self.gate.leave()
            self._set_up()
        else:
            message = str(error)
            if error.kind in (kinds.AUTH, kinds.NOT_FOUND):
                advice = _("The agent cannot answer until whoever set it up corrects a setting.")
                message = f"{advice} {message}"
            raise Failure(message, f"model_{error.kind}", "stream") from error

    def _check_limits(self) -> None:
        decisions.uphold_refusal(self.lease.run)  # a compaction function may have caught it
        limits.check(self.lease.run, self.setup.agent, self.setup.config)
        state = TurnState.of(self.lease.run)
        if state.empty_replies >= MAX_EMPTY_REPLIES:
            message = _("The model sent %d empty replies in a row.") % MAX_EMPTY_REPLIES
            raise Failure(message, "empty_reply", "stream")
        if state.invalid_steps > conf.MAX_INVALID_STEPS:
            message = _("The model kept making tool calls that could not be run.")
            if self.setup.final_tool:
                message = _("The model kept failing to give a valid answer or tool call.")
            raise Failure(message, "invalid_tool_calls", "tool")

    def _out_of_steps(self) -> Failure:
        if self.answer.steps + 1 < self.setup.max_steps:
            message = _("The model kept repeating a tool call that gave the same result.")
            return Failure(message, "repeated_calls", "tool")
        message = _("The agent reached its limit of %d steps without an answer.")
        return Failure(message % self.setup.max_steps, "step_limit", "tool")


def _finish_step(
    change: Change, completion: llm.Completion, made: list[ToolCall], setup: TurnSetup
) -> None:
    if not made and setup.final_tool:
        _note_step(change, invalid=True, correction=setup.final_tool.instructions)
        change.log({"type": "finish-step"})
        return
    ending = {} if made else {"finish_reason": completion.finish_reason}
    _note_step(change, invalid=bool(made) and all(call.settled_at for call in made), **ending)
    states.record(change, made, setup.tools)
    change.log({"type": "finish-step"})
    if not made:
        transitions.complete(change)


def _note_step(change: Change, *, invalid: bool, **notes: Any) -> None:
    in_a_row = TurnState.of(change.run).invalid_steps + 1 if invalid else None
    cleared = dict.fromkeys(("correction", "empty_replies", "overflow", "paused", "parked"))
    TurnState.update(change, invalid_steps=in_a_row, **cleared | notes)
