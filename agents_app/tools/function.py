"""The ``@tool`` decorator."""

import inspect
from collections.abc import AsyncIterator, Callable
from functools import partial, update_wrapper
from typing import Any, TypedDict, Unpack, overload

from django.core.exceptions import ImproperlyConfigured

from .annotations import innermost
from .base import Predicate, ServerTool
from .calling import call
from .context import ToolContext
from .schema import Signature

# By dotted path, for staff to choose from in the admin.
registered_tools: dict[str, "Tool"] = {}


class ToolError(Exception):
    """Raise it to tell the model about an expected failure, without a traceback in the log."""


class ResultLost(ToolError):
    """The call was sent, and may have had its effect. The text says why no result came."""


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    read_only: bool
    idempotent: bool
    atomic: bool
    timeout: float
    client: bool
    exposed: bool
    visible: bool
    needs_approval: bool | Predicate
    approval_permission: str
    approval_timeout: float
    permission: str


class Tool(ServerTool):
    """A function that a model may call. Calling the tool yourself calls the function."""

    def __init__(self, function: Callable[..., Any], **options: Unpack[ToolOptions]) -> None:
        rest: dict[str, Any] = dict(options)
        _refuse_method(function)
        update_wrapper(self, function, updated=("__dict__",) * inspect.isroutine(function))
        self.function = function
        self.signature = Signature(function)
        self.takes_context = bool(self.signature.context_name)
        self.has_validators = not self.signature.is_plain
        self.client = rest.pop("client", False)
        self.exposed: bool = rest.pop("exposed", False)
        name = rest.pop("name", "") or self.signature.name
        if not name:
            raise ImproperlyConfigured(f"{function!r} has no name. Give it one with name=.")
        description = str(rest.pop("description", "")) or self.signature.description
        super().__init__(name, description, self.signature.schema, **rest)
        if self.client and self.needs_approval:
            raise ImproperlyConfigured(f"The browser runs {self.name}, so only it can ask first.")
        if self.client and self.exposed:
            raise ImproperlyConfigured(f"The browser runs {self.name}, so it cannot be exposed.")
        if not self.visible:
            self._check_can_be_hidden()

    def _check_can_be_hidden(self) -> None:
        if self.client:
            why = "the browser runs it"
        elif self.exposed:
            why = "it is exposed, so users call it themselves"
        elif self.needs_approval and not self.approval_permission:
            why = "its user would approve arguments unseen. Give it an approval_permission"
        else:
            return
        raise ImproperlyConfigured(f"The tool {self.name} cannot have visible=False, as {why}.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def bind(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self.signature.bind(arguments)

    def invoke(self, arguments: dict[str, Any], context: ToolContext) -> Any:
        kwargs = self.bind(arguments)
        if self.signature.context_name:
            kwargs[self.signature.context_name] = context
        return call(_whole, partial(self.function, **kwargs), timeout=self.timeout)


def _whole(function: Callable[[], Any]) -> Any:
    """A generator's result is the list of what it yields, and then of what it returns."""
    result = function()
    if inspect.isasyncgen(result):
        return _collect(result)
    if not inspect.isgenerator(result):
        return result
    items = []
    while True:
        try:
            items.append(next(result))
        except StopIteration as end:
            return items if end.value is None else [*items, end.value]


async def _collect(items: AsyncIterator[Any]) -> list[Any]:
    return [item async for item in items]


def _refuse_method(function: Any) -> None:
    if not isinstance(function, classmethod):
        if not callable(function):
            raise ImproperlyConfigured(
                f"@tool takes a function and named options, not {function!r}."
            )
        if not inspect.isfunction(function) or inspect.ismethod(inner := inspect.unwrap(function)):
            return
        first = getattr(getattr(inner, "__code__", None), "co_varnames", ())[:1]
        owner = function.__qualname__.rpartition(".")[0]
        if first not in (("self",), ("cls",)) or not owner or owner.endswith("<locals>"):
            return
    raise ImproperlyConfigured(
        f"@tool is on the method {function.__qualname__}, which has no instance to be called on. "
        "Make it a function, with a ToolContext for what it needs, or use tool(instance.method)."
    )


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a function a tool. Its signature and docstring tell the model how to call it."""

    def register(function: Callable[..., Any]) -> Tool:
        made = Tool(function, **options)
        source = innermost(function)[0] if isinstance(function, partial) else function
        registered_tools[f"{source.__module__}.{made.name}"] = made
        return made

    return register(function) if function else register
