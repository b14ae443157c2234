"""The run whose tool, step or hook is executing. Work that such code starts takes after it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from agents_app.errors import Conflict
from agents_app.models import Run

_run: ContextVar[Run | None] = ContextVar("origin", default=None)
_visitor: ContextVar[str] = ContextVar("origin_visitor", default="")


@contextmanager
def acting_for(run: Run) -> Iterator[None]:
    token = _run.set(run)
    try:
        yield
    finally:
        _run.reset(token)


def current() -> Run | None:
    return _run.get()


def in_trial() -> bool:
    return bool((run := current()) and run.is_trial)


def refuse_in_trial() -> None:
    """Before any write that the host's code could ask for, as a trial runs some of that code."""
    if in_trial():
        raise Conflict("Not done: a trial of an evaluation may start and change nothing.")


@contextmanager
def serving(visitor: str) -> Iterator[None]:
    """For the code that a visitor sets off outside any run, such as a guard or a method."""
    token = _visitor.set(visitor or _visitor.get())
    try:
        yield
    finally:
        _visitor.reset(token)


def visitor() -> str:
    """The key of the visitor whose limits cover work that starts now, if there is one."""
    return run.charged_visitor if (run := current()) else _visitor.get()


def tenant(given: str | None) -> str:
    """The tenant that was named, or else that of the current run."""
    if given is not None:
        return given
    return run.tenant if (run := current()) else ""
