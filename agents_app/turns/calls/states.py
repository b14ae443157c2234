"""A tool call's states. Only this module changes one, and it logs the change in the same commit.

From                To          By              When
(new)               PENDING     prepare         the call can run
(new)               APPROVAL    prepare         a person must approve it first
(new)               CLIENT      prepare         the browser answers it
(new)               FAILED      prepare         it is invalid, or ``before_tool`` refuses it
PENDING, RUNNING    RUNNING     start           a worker runs it, or repeats it after a crash
PENDING             DELEGATED   delegate        a child run, or another party, answers it
RUNNING, HELD       APPROVAL    ask             the tool asks the user for input
APPROVAL            PENDING     release         it is approved
APPROVAL            PENDING     resume          the input is given, and any worker can go on
APPROVAL            HELD        resume          the same, but one process holds the call open
APPROVAL            DENIED      deny            it is denied
any open state      SUCCEEDED   succeed         it has a result
any open state      FAILED      fail, drop      it has an error, or will never run
any open state      UNKNOWN     mark_unknown    it started, and may or may not have had its effect

The last four are settled, and a settled call never changes: the first result stands.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from agents_app import clock
from agents_app.agents import hooks
from agents_app.agents.base import Agent
from agents_app.agents.tool_guards import BEFORE, ToolGuards
from agents_app.cleaning import clean, depth
from agents_app.conf import conf
from agents_app.db import sql, writes
from agents_app.db.connections import OUTAGES
from agents_app.engine import runner
from agents_app.engine.changes import Change
from agents_app.engine.lease import Lease
from agents_app.engine.log import Entry
from agents_app.llm import CallRequest
from agents_app.models import Approval, Run, ToolCall
from agents_app.realtime.lists import announce_list
from agents_app.tools.base import BaseTool, tool_kinds
from agents_app.tools.citations import Citation
from agents_app.tools.function import ToolError
from agents_app.tools.results import as_error
from agents_app.tools.schema import InvalidArguments
from agents_app.turns import streams
from agents_app.turns.submission import CHANNEL_PREFIX
from agents_app.turns.transcript import is_source

from . import files, hidden, sources

State = ToolCall.Status
RUNNABLE = {State.PENDING, State.RUNNING}
# For an approval that its run's owner cannot give: there is none, or the call is hidden.
STAFF_PERMISSION = "agents_app.change_approval"
OUTCOME_UNKNOWN = (
    "Outcome unknown: {why}, so it may or may not have taken effect. Check before calling it again."
)


_approval_listeners: list[Callable[[Run, Approval], None]] = []


def on_approval_requested(listener: Callable[[Run, Approval], None]) -> None:
    """Have ``listener`` called inside each transaction that requests an approval."""
    if listener not in _approval_listeners:
        _approval_listeners.append(listener)


def streams_arguments(tools: Mapping[str, BaseTool], agent: Agent, name: str) -> bool:
    """Whether users may see a call's arguments just as the model writes them."""
    if name in tools and tools[name].final:
        return True
    return _is_visible(tools, name) and not hooks.defines(agent.slug, BEFORE)


def _is_visible(tools: Mapping[str, BaseTool], name: str) -> bool:
    """An unknown name may be a hidden tool's, misspelt."""
    return tools[name].visible if name in tools else all(t.visible for t in tools.values())


def prepare(
    run: Run,
    step: int,
    call_id: str,
    request: CallRequest,
    tools: Mapping[str, BaseTool],
    agent: Agent,
) -> ToolCall:
    """The row for a call that the model made. One that cannot run is failed from the start."""
    call = ToolCall(id=call_id, run_id=run.id, step=step, index=request.index, name=request.name)
    call.created_at = clock.now()
    # Stands in until the arguments are known to be an object: every later request needs one.
    call.arguments = {"unreadable_arguments": request.arguments[:2000]}
    call.visible = streams_arguments(tools, agent, request.name)
    # An invalid call never reaches ``before_tool``, so nothing that it might remove is kept.
    unchecked = hooks.defines(agent.slug, BEFORE) and not call.visible
    try:
        call.arguments = _parse(request)
        if request.name not in tools:
            known = ", ".join(tools) or "none"
            raise InvalidArguments(f"There is no tool named {request.name!r}. Tools: {known}.")
        tool = tools[request.name]
        call.read_only, call.target = tool.read_only, tool.target
        read = partial(tool.read, call.arguments)
        meant, values = runner.run(read) if tool.has_validators else read()
        call.arguments = _within_depth(meant)
        verdict = ToolGuards(agent, run).before(call, tool, values)
        changed = verdict.value is not call.arguments
        call.arguments, call.record_decision = verdict.value, verdict.record
        call.visible, unchecked = tool.visible, False
        if verdict.refusal:
            raise ToolError(verdict.refusal)
        if changed and callable(tool.needs_approval):
            values = runner.run(lambda: tool.bind(call.arguments))
        if run.is_trial:  # Nobody is asked: ``replay`` answers it.
            call.needs_approval = tool.wants_approval(values, run)
        elif tool.client:
            call.status, call.for_client = State.CLIENT, True
        elif tool.wants_approval(values, run):
            call.status, call.needs_approval = State.APPROVAL, True
    except Exception as error:
        call.error = as_error(error, run, f"the arguments of the tool {call.name}")
        call.status, call.settled_at = State.FAILED, clock.now()
        if unchecked:
            call.arguments = {}
    return call


def _parse(request: CallRequest) -> dict[str, Any]:
    if request.cut_off:
        raise InvalidArguments("The arguments were cut off, so the tool did not run.")
    try:
        arguments = json.loads(request.arguments.strip() or "{}")
        if isinstance(arguments, str) and arguments.strip()[:1] in ("{", ""):  # encoded twice
            arguments = json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise InvalidArguments(f"The arguments are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise InvalidArguments("The arguments must be a JSON object.")
    return dict(clean(_within_depth(arguments)))


def _within_depth(arguments: dict[str, Any]) -> dict[str, Any]:
    if depth(arguments) > conf.MAX_JSON_DEPTH:
        raise InvalidArguments(f"The arguments nest deeper than {conf.MAX_JSON_DEPTH} levels.")
    return arguments


def record(change: Change, calls: list[ToolCall], tools: Mapping[str, BaseTool]) -> None:
    writes.add(*map(writes.insertion, calls))
    for call in calls:
        chunk = {"toolCallId": call.id, "toolName": call.name, "input": call.arguments}
        if call.record_decision:
            call.record_decision()
        if call.status == State.FAILED:
            error = {"type": "tool-input-error", **chunk, "errorText": call.error}
            change.log(*hidden.entries_for(call, [error]))
        elif call.status == State.APPROVAL:
            tool = tools[call.name]
            seconds = tool.approval_timeout or conf.APPROVAL_TIMEOUT
            permission = tool.approval_permission or ("" if call.visible else STAFF_PERMISSION)
            _request_approval(change, call, seconds, permission=permission)
        else:
            change.log(*hidden.entries_for(call, [{"type": "tool-input-available", **chunk}]))


def ask(
    change: Change, call: ToolCall, request: Any, resumption: Any, seconds: float | None
) -> bool:
    """Put a tool's request for input to the user. Returns whether the call is still open."""
    if Approval.objects.filter(call=call, status=Approval.Status.PENDING).exists():
        return True  # an earlier commit of this landed after all
    fields = {"status": State.APPROVAL, "resumption": resumption}
    if still_open := _update(change, call, needs_approval=True, **fields):
        call.needs_approval = True
        _request_approval(change, call, seconds, request=request)
    return still_open


def _request_approval(change: Change, call: ToolCall, seconds: float | None, **fields: Any) -> None:
    chunk = {"toolCallId": call.id, "toolName": call.name, "input": call.arguments}
    expires_at = clock.now() + timedelta(seconds=seconds) if seconds else None
    home = change.run.conversation if change.run.visitor else None
    # A visitor who writes over a channel has no page to decide on.
    if change.run.owner_id is None and (not home or home.name.startswith(CHANNEL_PREFIX)):
        fields["permission"] = fields.get("permission") or STAFF_PERMISSION
    approval = Approval.objects.create(call=call, expires_at=expires_at, **fields)
    announce_list(change.run.owner_id)
    for listener in _approval_listeners:
        listener(change.run, approval)
    details: dict[str, Any] = {"approver": "staff" if approval.permission else "owner"}
    if expires_at:
        details["expiresAt"] = expires_at.isoformat()
    if approval.request:
        details["input"] = approval.request
    _log(
        change,
        call,
        {"type": "tool-input-available", **chunk, "providerMetadata": {"agents": details}},
        {"type": "tool-approval-request", "toolCallId": call.id, "approvalId": str(approval.id)},
    )


def is_permitted(run: Any, tool: BaseTool) -> bool:
    """Asked just before a call runs, which may be days after it was made."""
    return bool(run.may_proceed and tool.is_open_to(run.user))


def start(lease: Lease, call: ToolCall, *, repeatable: bool, timeout: float) -> bool:
    """Whether the call was still open."""

    def fields() -> dict[str, Any]:
        times = {"started_at": (now := clock.now()), "deadline": now + timedelta(seconds=timeout)}
        return {"status": State.RUNNING, "repeatable": repeatable, **times}

    lease.check()
    with suppress(*OUTAGES):
        if sql.update_call_if_leased(lease.run.id, lease.epoch, call.id, fields()):
            return True
    # It waits out an outage, and tells a lost lease from a settled call.
    return lease.commit_patiently(lambda change: _update(change, call, **fields()))


def delegate(change: Change, call: ToolCall) -> None:
    _update(change, call, status=State.DELEGATED, started_at=clock.now())


def release(change: Change, call: ToolCall) -> None:
    """Let an approved call run."""
    _update(change, call, status=State.PENDING)


def resume(change: Change, call: ToolCall, **answers: Any) -> None:
    """Hand the user's answers to the process that holds the call open, or else to any worker."""
    call.refresh_from_db(fields=["resumption"])
    status = State.HELD if is_held(call) else State.PENDING
    resumption = {**call.resumption, **answers}
    _update(change, call, status=status, resumption=resumption, deadline=held_until())


def is_held(call: ToolCall) -> bool:
    return bool(call.resumption and call.resumption.get("held"))


def held_until() -> datetime:
    """The process that holds a call renews this deadline for as long as it lives."""
    return clock.now() + timedelta(seconds=conf.LEASE_SECONDS)


def expire_held(change: Change, open_calls: list[ToolCall]) -> list[datetime]:
    """Settle the calls whose processes are gone. Returns when to look at the others again."""
    deadlines = []
    for call in open_calls:
        if call.status == State.HELD and call.deadline:
            if call.deadline > clock.now():
                deadlines.append(call.deadline)
            else:
                mark_unknown(change, call, "the process that held the call open was interrupted")
    return deadlines


def drop(change: Change, call: ToolCall, why: str) -> None:
    """Settle a call that was waiting, in words that say how far it had got."""
    if is_held(call):
        mark_unknown(change, call, f"{why}, and the tool had already started")
    else:
        fail(change, call, f"{'Not finished' if call.resumption else 'Not run'}: {why}.")


def note_answer(change: Change, call: ToolCall, **answer: Any) -> None:
    _log(change, call, {"mark": "answer", "toolCallId": call.id, **answer})


def succeed(
    change: Change, call: ToolCall, output: Any, citations: Sequence[Citation] = ()
) -> bool:
    chunk = {"type": "tool-output-available", "toolCallId": call.id, "output": output}
    if first := _settle(change, call, chunk, citations, status=State.SUCCEEDED, output=output):
        files.keep(change.run, output)
    return first


def fail(change: Change, call: ToolCall, error: str, status: State = State.FAILED) -> bool:
    chunk = {"type": "tool-output-error", "toolCallId": call.id, "errorText": error}
    return _settle(change, call, chunk, status=status, error=error)


def deny(change: Change, call: ToolCall) -> bool:
    chunk = {"type": "tool-output-denied", "toolCallId": call.id}
    return _settle(change, call, chunk, status=State.DENIED)


def mark_unknown(change: Change, call: ToolCall, why: str, details: str = "") -> bool:
    error = f"{OUTCOME_UNKNOWN.format(why=why)} {details}".strip()
    return fail(change, call, error, State.UNKNOWN)


def close_all(change: Change, why: str) -> None:
    """Settle what is still open, because the turn will not wait for it."""
    for kind in tool_kinds():
        kind.close(change, why)
    for call in sql.unsettled_calls(change.run.id):
        if call.status == State.APPROVAL:
            withdraw_question(call)
        if call.status in (State.RUNNING, State.DELEGATED):
            mark_unknown(change, call, f"{why} while the tool was running")
        else:
            drop(change, call, why)


def withdraw_question(call: ToolCall) -> None:
    pending = Approval.objects.filter(call=call, status=Approval.Status.PENDING)
    if pending.update(status=Approval.Status.CANCELLED):
        announce_list(call.run.owner_id)


def _update(change: Change, call: ToolCall, **fields: Any) -> bool:
    return sql.update_unsettled_call(change.run.id, call.id, fields)


def _settle(
    change: Change, call: ToolCall, chunk: Entry, citations: Sequence[Citation] = (), **result: Any
) -> bool:
    """The first result stands. Returns whether this was it."""
    if first := _update(change, call, settled_at=clock.now(), resumption=None, **result):
        _log(change, call, chunk, *sources.record(change, call, citations))
    return first


def _log(change: Change, call: ToolCall, *entries: Entry) -> None:
    change.log(*(logged := hidden.entries_for(call, entries)))
    if change.run.parent_id is None:
        streams.refresh(change)
    elif call.needs_approval:
        streams.show_in_root(change, [entry for entry in logged if not is_source(entry)])
