"""Asks ``before_tool`` and ``after_tool``. Whoever stores a verdict also stores its decision."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any, Self

from django.utils.translation import gettext as _
from pydantic import BaseModel

from agents_app.cleaning import depth
from agents_app.conf import conf
from agents_app.engine.run_data import RunState
from agents_app.llm.truncation import shorten_text
from agents_app.models import Run, ToolCall
from agents_app.tools import calling
from agents_app.tools.base import BaseTool
from agents_app.tools.citations import Citation
from agents_app.tools.files import ToolFile, ToolResult
from agents_app.tools.function import ToolError
from agents_app.tools.results import MAX_ERROR_CHARS, as_json, as_result
from agents_app.tools.schema import InvalidArguments

from . import guards, hooks, registry
from .base import Agent, declared_agents
from .contexts import RunContext, TurnRefused

BEFORE, AFTER = "before_tool", "after_tool"
WITHHELD = "The tool ran, and any effect that it had stands, but its result is withheld: {why}"
ERROR_WITHHELD = "The tool was called and gave an error, which is withheld: {why}"


@dataclass(frozen=True)
class Withdrawn(RunState):
    withdrawn_tools: Sequence[str] = ()  # those that ``before_request`` took from the latest step


@dataclass
class GuardedCall:
    """What ``before_tool`` and ``after_tool`` are told of a call."""

    id: str
    name: str
    arguments: dict[str, Any]
    failed: bool = False
    """Whether the result that ``after_tool`` is given is the text of an error."""
    files: list[ToolFile] = field(default_factory=list)
    """The result's files, which ``after_tool`` may change or remove."""
    citations: list[Citation] = field(default_factory=list)
    """The result's citations, likewise."""


@dataclass(frozen=True)
class Verdict:
    """The arguments or the result to go on with."""

    value: Any
    refusal: str = ""  # why the call must not run
    record: Callable[[], object] = lambda: None  # call it in the commit that stores the value
    broke: bool = False  # whether ``after_tool`` failed, rather than decided


class ToolGuards:
    """The guards of one run's agent. Those that it lacks let everything pass, at no cost."""

    def __init__(self, agent: Agent, run: Run) -> None:
        self._agent, self.run = agent, run
        self.checks_calls = hooks.defines(agent.slug, BEFORE)
        self.checks_results = hooks.defines(agent.slug, AFTER)
        self.lacks_code = False  # whether this process cannot tell which guards it has

    @classmethod
    def load(cls, run_id: Any) -> Self | None:
        """For a result that arrives outside the turn's worker. None if the run is gone."""
        rows = Run.objects.select_related("agent", "owner", "conversation")
        if (run := rows.filter(pk=run_id).first()) is None or run.agent is None:
            return None
        found = cls(registry.describe(run.agent), run)
        found.lacks_code = run.agent.declared and run.agent.slug not in declared_agents
        return found

    def before(self, call: ToolCall, tool: BaseTool, values: dict[str, Any]) -> Verdict:
        """``values`` are the call's arguments as the tool has validated them."""
        if not self.checks_calls or tool.final:
            return Verdict(call.arguments)
        hook, context = self._agent.before_tool, RunContext.of(self.run)
        record = partial(guards.record, context, BEFORE, _subject(call))
        read = _as_read(call.arguments, values)
        given = GuardedCall(call.id, call.name, deepcopy(read))
        kept: dict[str, Any] = {}  # a guard that breaks may have been about to remove something
        invalid = ""

        def consult() -> dict[str, Any]:
            nonlocal kept, invalid
            try:
                arguments = _arguments_from(calling.call(hook, given, context), given, call.name)
            except (TurnRefused, ToolError):
                kept = _storable(given.arguments)
                raise
            try:
                return call.arguments if arguments == read else tool.read(arguments)[0]
            except InvalidArguments as error:
                kept, invalid = arguments, f"A check changed the arguments. {error}"
                raise

        try:
            arguments = _ask(hook, consult)
        except guards.Blocked as blocked:
            return Verdict(kept, f"Not run: {invalid or _why(blocked)}", partial(record, blocked))
        return Verdict(arguments) if arguments is call.arguments else Verdict(arguments, "", record)

    def after(self, call: ToolCall, result: ToolResult, *, failed: bool = False) -> Verdict:
        """Its value is a ``ToolResult``, whose content is text if the call ``failed``."""
        if not (self.checks_results or self.lacks_code):
            return Verdict(result)
        hook, context = self._agent.after_tool, RunContext.of(self.run)
        record = partial(guards.record, context, AFTER, _subject(call))
        given = GuardedCall(call.id, call.name, deepcopy(call.arguments), failed, [*result.files])
        given.citations = [*result.citations]

        def consult() -> ToolResult:
            content = deepcopy(result.content)
            answer = calling.call(hook, given, content, context)
            if not isinstance(answer, ToolResult):
                kept = content if answer is None else answer
                answer = ToolResult(kept, files=given.files, citations=given.citations)
            checked = as_result(answer)
            if failed:
                return ToolResult(shorten_text(str(checked.content), MAX_ERROR_CHARS))
            return checked

        try:
            if self.lacks_code:
                raise guards.failed(hook, "the agent's code is not deployed")
            checked = _ask(hook, consult)
        except guards.Blocked as blocked:
            text = (ERROR_WITHHELD if failed else WITHHELD).format(why=_why(blocked))
            broke = blocked.outcome == guards.Outcome.FAILED
            return Verdict(ToolResult(text), record=partial(record, blocked), broke=broke)
        return Verdict(result) if vars(checked) == vars(result) else Verdict(checked, "", record)

    def record_overrun(self, call: ToolCall) -> None:
        """The call's time ran out while ``after_tool`` had its result."""
        blocked = guards.failed(self._agent.after_tool, TimeoutError.__name__)
        guards.record(RunContext.of(self.run), AFTER, _subject(call), blocked)


def _ask(hook: Callable[..., Any], consult: Callable[[], Any]) -> Any:
    @wraps(hook)
    def guard() -> Any:
        try:
            return consult()
        except ToolError as error:
            raise TurnRefused(str(error)) from None

    return guards.ask(guard)


def _subject(call: ToolCall) -> str:
    return f"{call.name} ({call.id})"


def _why(blocked: guards.Blocked) -> str:
    return shorten_text(blocked.message, MAX_ERROR_CHARS) or _("It is not allowed.")


def _arguments_from(answer: Any, given: GuardedCall, name: str) -> dict[str, Any]:
    if answer is False:
        raise TurnRefused
    if answer is None or answer is True:
        answer = given
    if isinstance(answer, GuardedCall):
        if answer.name != name:
            raise TypeError("before_tool cannot make a call one of another tool.")
        answer = answer.arguments
    return _storable(answer)


def _storable(arguments: Any) -> dict[str, Any]:
    if not isinstance(arguments, dict):
        raise TypeError("before_tool must return the call, a dict of arguments or None.")
    stored: dict[str, Any] = as_json(arguments)
    if depth(stored) > conf.MAX_JSON_DEPTH:
        raise ValueError("The arguments nest too deeply.")
    return stored


def _as_read(sent: Any, value: Any) -> Any:
    """With numbers and flags as the tool will get them, so that "500" cannot slip past a check."""
    if isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(sent, dict) and isinstance(value, dict):
        return {key: _as_read(each, value.get(key)) for key, each in sent.items()}
    if isinstance(sent, list) and isinstance(value, list | tuple) and len(sent) == len(value):
        return [*map(_as_read, sent, value)]
    return value if isinstance(sent, str) and type(value) in (bool, int, float) else sent
