"""Runs a step's tool calls side by side, each in a thread and under its time limit."""

import time
from collections.abc import Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

from django.db import connection, transaction

from agents_app.agents.base import Agent
from agents_app.agents.tool_guards import ToolGuards, Verdict
from agents_app.conf import conf
from agents_app.db import sql
from agents_app.db.connections import is_outage, release_connection, sole_transaction
from agents_app.engine import runner
from agents_app.engine.changes import Change
from agents_app.engine.lease import Interrupted, Lease, LeaseLost
from agents_app.files import outputs
from agents_app.models import Cause, Run, ToolCall
from agents_app.tools.base import BaseTool, CallSuspended, tool_kinds
from agents_app.tools.calling import as_in_a_worker
from agents_app.tools.context import ToolContext
from agents_app.tools.files import ToolResult
from agents_app.tools.function import ResultLost, ToolError
from agents_app.tools.results import as_error, as_json, as_output, as_result
from agents_app.turns import streams, tracing
from agents_app.turns.setup import load_run
from agents_app.turns.state.working_copy import Update, WorkingCopy

from . import files, replay, states, verdicts, waiting

OUTAGE_PAUSE = 0.25

# The run whose tool is executing in this thread.
current_run: ContextVar[Run | None] = ContextVar("current_run", default=None)


class Invocation:
    """One attempt at one call, from the check of its permission to its stored result."""

    def __init__(self, lease: Lease, call: ToolCall, tool: BaseTool, agent: Agent) -> None:
        self._lease, self._call, self._tool = lease, call, tool
        self._agent = Agent() if tool.final else agent  # an answer is for guard_output to check
        self._guard_time = 0.0  # added to the tool's own, so that a slow guard cannot use it up
        self._checking = False
        self._started: float | None = None
        self._over = False
        self._parent_span = tracing.here()

    @property
    def time_left(self) -> float:
        elapsed = (
            0 if self._started is None else time.monotonic() - self._started - self._state.waited
        )
        return self._tool.timeout + self._guard_time - elapsed

    @property
    def cancelled(self) -> bool:
        return self._over or self._lease.lost or self.time_left <= 0

    def start(self) -> runner.Job[None]:
        job = runner.prepare(self, runner.Lane.TOOL, share=runner.share_of(self._lease))
        job.time_left = lambda: self.time_left
        return job.submit()

    def __call__(self) -> None:
        lease, call, tool = self._lease, self._call, self._tool
        lease.checkpoint()
        run = load_run(lease.run.id)
        if not states.is_permitted(run, tool):
            if call.status == states.State.RUNNING and not tool.atomic:
                why = "the tool was interrupted and the user is no longer permitted to use it"
                lease.commit_patiently(partial(states.mark_unknown, call=call, why=why))
            else:
                refusal = "Not run: the user is not permitted to use this tool."
                lease.commit_patiently(partial(states.fail, call=call, error=refusal))
            return
        repeatable = tool.idempotent or tool.atomic
        if not states.start(lease, call, repeatable=repeatable, timeout=tool.timeout):
            return
        release_connection()
        self._state = WorkingCopy(run.conversation, run.user, call.id, lambda: self.cancelled)
        self._context = ToolContext(run, call.id, self._state, self)
        self._guards = ToolGuards(self._agent, run)
        self._started = time.monotonic()
        token = current_run.set(run)
        try:
            self._invoke()
        except (LeaseLost, Interrupted):
            raise
        except CallSuspended as suspension:
            suspension.store(lease, call)
        except BaseException as error:
            if is_outage(error) and self.time_left <= 0:
                lease.commit_patiently(self.time_out)  # its connection was taken away
                return
            if repeatable and is_outage(error) and not isinstance(error, ToolError):
                raise Interrupted(Cause.DATABASE) from error
            self._report(error)
        finally:
            current_run.reset(token)
            self._over = True

    @property
    def _shows_work(self) -> bool:
        """What a tool says on the way would get past ``visible=False`` and ``after_tool``."""
        return self._call.visible and not self._guards.checks_results

    def show(self, output: Any) -> None:
        chunk = {"toolCallId": self._call.id, "output": as_output(output), "preliminary": True}
        if self._shows_work and not self.cancelled:
            self._lease.append({"type": "tool-output-available", **chunk})

    def report(self, progress: dict[str, Any]) -> None:
        data = {"toolCallId": self._call.id, **as_json(progress)}
        if not self._shows_work:
            data["message"] = ""
        if not self.cancelled:
            self._lease.append({"type": "data-tool-progress", "data": data, "transient": True})

    def save_state(self) -> None:
        if self._tool.atomic:
            return  # nothing that it writes is seen before its result
        if not self.cancelled:
            self._state.save(lambda write: self._lease.commit(lambda _: write(), flush=False))

    def _invoke(self) -> None:
        if self._tool.atomic:
            with runner.isolated():
                self._invoke_atomically()
            return
        with runner.isolated():
            returned = self._work()
        output = files.stored(returned, self._context.run, self._wait_for_database)
        while True:
            try:
                result, update = output, self._state.update()
            except Exception as error:
                if is_outage(error) and self._wait_for_database():
                    continue
                # The tool has had its effect, so the model must not take it for a failure.
                why = as_error(error, self._lease.run, "validate_state")
                parts = outputs.files_in(output)
                noted = {"result": output["result"] if parts else output, "state_not_saved": why}
                result, update = outputs.with_files(noted, parts), None
            try:
                if self._lease.commit_patiently(partial(self._settle, result, update)) is not None:
                    return
            except Exception as error:
                raise Interrupted(Cause.DATABASE) from error

    def _wait_for_database(self) -> bool:
        """Pause in an outage, and say whether to try again."""
        if worthwhile := not self.cancelled and self._lease.draining_since is None:
            release_connection()
            time.sleep(OUTAGE_PAUSE)
        return worthwhile

    def _invoke_atomically(self) -> None:
        call, tool = self._call, self._tool
        if connection.vendor == "sqlite" and tool.takes_context:
            self._state.get()  # its transaction would keep the state's holder from finishing
        with sole_transaction(call.id, evict=call.status == states.State.RUNNING):
            output, first = files.stored(self._work(), self._context.run, None), None
            while first is None:
                settle = partial(self._settle, output, self._state.update())
                if self.time_left <= 0:
                    raise TimeoutError
                first = self._lease.commit(settle, flush=False)
            if not first:
                transaction.set_rollback(True)

    def _work(self) -> ToolResult:
        call, guarded = self._call, self._guards.checks_results
        with tracing.tool_call(self._lease.run, call, self._parent_span, guarded=guarded) as span:
            returned = self._tool.execute(call, self._context)
            with as_in_a_worker():  # a queryset is read only now
                result = as_result(returned)
            self._verdict = self._check(result)
            checked: ToolResult = self._verdict.value
            tracing.note_result(span, checked.content)
        return checked

    def _check(self, result: ToolResult) -> Verdict:
        if not self._guards.checks_results:
            return Verdict(result)
        self._allow_for_guard()
        self._checking = True
        if self._tool.atomic:
            with transaction.atomic():  # a guard's failed query must not undo the tool's writes
                verdict = self._guards.after(self._call, result)
                if verdict.broke:
                    transaction.set_rollback(True)
        else:
            verdict = self._guards.after(self._call, result)
        self._checking = False
        return verdict

    def _allow_for_guard(self) -> None:
        if self._guards.checks_results and self.time_left > 0:
            self._guard_time += conf.HOOK_TIMEOUT + 1

    def _settle(self, output: Any, update: Update | None, change: Change) -> bool | None:
        """Whether this was the call's first result. None if ``update`` is out of date."""
        call = self._call
        if update:
            if call.needs_approval:
                streams.lock_ancestors(change)  # their locks come before a conversation's
            if not self._state.lock_for(update):
                return None
        self._lease.retract(lambda entry: entry.get("toolCallId") == call.id)
        first = states.succeed(change, call, output, self._verdict.value.citations)
        if first:
            self._verdict.record()
        if first and update:
            self._state.store(update)
        return first

    def _report(self, error: BaseException) -> None:
        lease, call = self._lease, self._call
        match error:
            case TimeoutError() | ResultLost() if self.time_left <= 0:
                lease.commit_patiently(self.time_out)
            case ResultLost():
                self._allow_for_guard()
                lease.commit_patiently(verdicts.of_error(self._guards, call, str(error), lost=True))
            case _:
                text = as_error(error, lease.run, f"the tool {self._tool.name}")
                self._allow_for_guard()
                lease.commit_patiently(verdicts.of_error(self._guards, call, text))

    def time_out(self, change: Change) -> bool:
        why = f"the tool timed out after {self._tool.timeout:g} seconds"
        if self._tool.atomic:
            if checking := self._checking:
                why = "a safety check of the result took too long"
            first = states.fail(change, self._call, f"Nothing was changed: {why}.")
            if first and checking:
                self._guards.record_overrun(self._call)
            return first
        states.withdraw_question(self._call)  # the tool may have asked at the last moment
        return states.mark_unknown(change, self._call, why)


def run_calls(lease: Lease, tools: Mapping[str, BaseTool], agent: Agent) -> None:
    """Run the open calls, whether new or left by an earlier attempt. Wait for any others."""
    open_calls, invocations = sql.unsettled_calls(lease.run.id), []
    must_wait = any(call.status not in states.RUNNABLE for call in open_calls)
    for call in (call for call in open_calls if call.status in states.RUNNABLE):
        tool = next((tool for tool in tools.values() if tool.handles(call)), None)
        if lease.run.is_trial and replay.answer(lease, call, tool):
            continue
        if call.status == states.State.RUNNING and (why := _unrepeatable(call, tool)):
            lease.commit_patiently(partial(states.mark_unknown, call=call, why=why))
        elif tool is None or tool.client:
            error = f"The tool {call.name!r} is no longer available."
            lease.commit_patiently(partial(states.fail, call=call, error=error))
        elif call.status == states.State.PENDING and tool.hand_off(lease, call):
            must_wait = True
        else:
            invocations.append(Invocation(lease, call, tool, agent))
    running: dict[runner.Job[None], Invocation] = {}
    try:
        for invocation in invocations:
            running[invocation.start()] = invocation
        _supervise(lease, running)
    finally:
        for job in reversed(running):  # or the place of one would go to the next in line
            job.abandon()
    if must_wait:
        _check_results(lease, ToolGuards(agent, lease.run))
        lease.commit_patiently(waiting.review)


def _check_results(lease: Lease, guards: ToolGuards) -> None:
    """Those that others have produced while the turn waited."""
    if guards.checks_results:
        open_calls = sql.unsettled_calls(lease.run.id)
        for call, result in [found for kind in tool_kinds() for found in kind.results(open_calls)]:
            lease.checkpoint()
            given = result if isinstance(result, ToolResult) else ToolResult(result)
            lease.commit_patiently(verdicts.of_result(guards, call, given))


def _unrepeatable(call: ToolCall, tool: BaseTool | None) -> str | None:
    """Why a call caught in flight cannot run again. A release may have changed its tool since."""
    if tool is None:
        return f"the tool {call.name!r} was interrupted and is no longer available"
    if not (call.repeatable and (tool.idempotent or tool.atomic)):
        return "the server was interrupted while the tool was running"
    return None


def _supervise(lease: Lease, running: dict[runner.Job[None], Invocation]) -> None:
    """Wait for every call, even after one is interrupted, so that no result is thrown away."""
    interruption: BaseException | None = None
    while True:
        for job, invocation in list(running.items()):
            if job.done():
                interruption = interruption or job.exception()
                del running[job]
            elif invocation.time_left <= 0:
                job.abandon()  # first, as the commit may need a lock that it holds
                lease.commit_patiently(invocation.time_out)
                del running[job]
        if not running:
            break
        patience = min(invocation.time_left for invocation in running.values())
        if lease.grace_left <= 0:
            lease.checkpoint()
        lease.wait(running, min(patience, lease.grace_left))
    if interruption:
        raise interruption
