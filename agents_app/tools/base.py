"""The interface between a turn and its tools, whoever answers their calls."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ImproperlyConfigured

from agents_app.conf import conf
from agents_app.engine import faults, runner
from agents_app.engine.changes import Change
from agents_app.engine.lease import Lease
from agents_app.models import Run, ToolCall

from . import calling
from .context import ToolContext
from .lenient import as_meant
from .repair import alternatives, repaired
from .schema import InvalidArguments

if TYPE_CHECKING:
    from agents_app.agents.base import Agent

MAX_NAME_CHARS = 64  # what providers accept
LEGAL_NAME = re.compile(rf"[a-zA-Z0-9_-]{{1,{MAX_NAME_CHARS}}}")

Predicate = Callable[..., Any]


class CallSuspended(Exception):
    """Raised by ``execute`` when the call has to wait, without a worker, before it can go on."""

    def store(self, lease: Lease, call: ToolCall) -> None:
        """Move the call to the state in which it waits."""
        raise NotImplementedError


@dataclass(frozen=True)
class Toolset:
    """The tools of one turn, by name. ``before_turn`` may remove some once all are added."""

    lease: Lease
    run: Any  # from ``load_run``
    agent: "Agent"
    tools: dict[str, "BaseTool"]


class BaseTool:
    """All that a turn knows of a tool. Each kind of tool is a subclass.

    Most kinds subclass ``ServerTool`` and define ``invoke``, and agents list them in ``tools``.
    A kind that overrides a class method must also be named in ``registration.py``.

    A turn uses the methods in this order: ``add_to`` as it is set up; ``bind`` and
    ``wants_approval`` when the model makes a call; ``handles``, ``hand_off`` and ``execute`` to
    run it; ``results`` and ``review`` while calls wait; and ``close`` if it ends before they do.
    """

    client = False  # the user's browser answers its calls
    final = False  # a valid call is the turn's answer, so before_turn cannot remove the tool
    confined = False  # it changes nothing outside its conversation, so a trial always runs it
    idempotent = False  # a call may run again after a crash
    atomic = False  # a call's database writes commit together with its result
    visible = True  # users are shown a call's arguments and result
    takes_context = True  # a call may use its ``ToolContext``
    has_validators = True  # ``bind`` may call users' code, and so needs a thread and a time limit
    instructions = ""  # added to the agent's own while the turn has this tool
    target: dict[str, Any] | None = None  # stored with each call, if a name is not enough
    _timeout: float | None = None

    def __init__(
        self,
        name: str,
        description: str,
        schema: dict[str, Any],
        *,
        read_only: bool = False,
        needs_approval: bool | Predicate = False,
        approval_permission: str = "",
        approval_timeout: float | None = None,
        permission: str = "",
    ) -> None:
        if not LEGAL_NAME.fullmatch(name):
            raise ImproperlyConfigured(
                f"The tool name {name!r} must be 1 to {MAX_NAME_CHARS} letters, digits, '_' or '-'."
            )
        self.name, self.description, self.schema = name, description, repaired(schema)
        self._given_schema = schema
        self.read_only = read_only
        self.needs_approval = needs_approval or bool(approval_permission)
        self.approval_permission = approval_permission
        self.approval_timeout = approval_timeout
        self.permission = permission

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @property
    def timeout(self) -> float:
        return self._timeout or conf.TOOL_TIMEOUT

    @classmethod
    def add_to(cls, toolset: Toolset) -> None:
        """Add the turn's tools of this kind. Those that the agent lists are already there."""

    def bind(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The validated arguments, as Python values. Raises ``InvalidArguments``."""
        return arguments

    def read(self, sent: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments that a model meant, to be stored, and what ``bind`` makes of them."""
        if type(self).bind is not BaseTool.bind:  # its types know more than their schema does
            with suppress(InvalidArguments):
                return sent, self.bind(sent)
        meant = as_meant(sent, self.schema | alternatives(self._given_schema))
        return meant, self.bind(meant)

    def wants_approval(self, arguments: dict[str, Any], run: Run | None = None) -> bool:
        """A predicate takes the arguments that it names, or all of them as ``args``."""
        predicate = self.needs_approval
        if not callable(predicate):
            return predicate
        try:
            return runner.run(lambda: bool(_ask(predicate, arguments)))
        except Exception as error:
            faults.record(error, run, f"the approval predicate of {self.name}")
            return True

    def is_open_to(self, user: Any) -> bool:
        """A run with no user has no permissions."""
        return not self.permission or bool(user and user.has_perm(self.permission))

    def handles(self, call: ToolCall) -> bool:
        """Whether a stored call is for this tool. It may have been made days ago."""
        return call.name == self.name and not call.target

    def hand_off(self, lease: Lease, call: ToolCall) -> bool:
        """Return True after delegating or settling a pending call, which is then not executed.

        A kind that delegates must set ``target``, by which ``review`` knows its own calls.
        """
        return False

    def execute(self, call: ToolCall, context: ToolContext) -> Any:
        """The call's result. This runs in a thread of its own, for at most ``timeout``."""
        raise NotImplementedError

    @classmethod
    def results(cls, open_calls: list[ToolCall]) -> list[tuple[ToolCall, Any]]:
        """The results that this kind's waiting calls have by now, for the agent's ``after_tool``.

        No guard can be asked under ``review``'s lock, so for such an agent it leaves them open.
        """
        return []

    @classmethod
    def review(cls, change: Change, open_calls: list[ToolCall]) -> list[datetime]:
        """Settle this kind's waiting calls that are done. Returns when to look at the others."""
        return []

    @classmethod
    def close(cls, change: Change, why: str) -> None:
        """The turn is ending. Calls that this leaves open are closed with a general message."""


_kinds: list[type[BaseTool]] = []


def register_tool_kinds(*kinds: type[BaseTool]) -> None:
    """Kinds add their tools in this order."""
    _kinds.extend(kind for kind in kinds if kind not in _kinds)


def tool_kinds() -> tuple[type[BaseTool], ...]:
    return tuple(_kinds)


def _ask(predicate: Predicate, arguments: dict[str, Any]) -> Any:
    parameters = inspect.signature(predicate).parameters
    if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return calling.call(lambda: predicate(**arguments))
    if parameters.keys() <= arguments.keys():
        return calling.call(lambda: predicate(**{name: arguments[name] for name in parameters}))
    if list(parameters) in (["args"], ["arguments"]):
        return calling.call(predicate, arguments)
    raise TypeError(f"It takes {list(parameters)}, but the tool has {list(arguments)}.")


class ServerTool(BaseTool, ABC):
    """A tool whose calls a worker runs. A skill's script can call one too, with ``invoke``."""

    def __init__(
        self,
        name: str,
        description: str,
        schema: dict[str, Any],
        *,
        idempotent: bool = False,
        atomic: bool = False,
        timeout: float | None = None,
        visible: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(name, description, schema, **options)
        if timeout is not None and timeout <= 0:
            raise ImproperlyConfigured(f"The timeout of the tool {name} must be above 0.")
        self.visible = visible
        self.idempotent, self.atomic, self._timeout = idempotent or self.read_only, atomic, timeout

    def execute(self, call: ToolCall, context: ToolContext) -> Any:
        return self.invoke(call.arguments, context)

    @abstractmethod
    def invoke(self, arguments: dict[str, Any], context: ToolContext) -> Any: ...
