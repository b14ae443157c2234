"""Turns what a tool returns or raises into something that can be stored and sent."""

import logging
from collections.abc import Iterator
from typing import Any

import pydantic
from django.core.exceptions import (
    NON_FIELD_ERRORS,
    ObjectDoesNotExist,
    PermissionDenied,
    ValidationError,
)
from django.db.models import QuerySet
from django.http import Http404
from django.utils.text import camel_case_to_spaces
from django.utils.translation import gettext as _
from pydantic_core import to_jsonable_python

from agents_app.cleaning import clean
from agents_app.engine import faults
from agents_app.engine.faults import masked
from agents_app.errors import AgentsError
from agents_app.llm.truncation import shorten, shorten_text
from agents_app.models import Run

from .files import ToolResult
from .function import ToolError
from .schema import InvalidArguments
from .values import for_model, without_files

MAX_PROBLEMS = 10


def in_words(error: BaseException) -> str | None:
    """None for any other exception. Only a validation error's messages are written for users."""
    from rest_framework import exceptions as drf  # late, as a worker has no other use for it

    if isinstance(error, ObjectDoesNotExist | Http404 | drf.NotFound):
        # get_object_or_404 raises while it handles the model's own exception.
        if name := _model_name(error) or _model_name(error.__context__):
            return _("Not found: there is no such %s.") % name
        return _("Not found: what was asked for does not exist.")
    if isinstance(error, PermissionDenied | drf.PermissionDenied | drf.NotAuthenticated):
        return _("Not allowed: the user does not have permission to do this.")
    if isinstance(error, ValidationError):
        problems = _flatten(error.message_dict if hasattr(error, "error_dict") else error.messages)
    elif isinstance(error, drf.ValidationError):
        problems = _flatten(error.detail)
    elif isinstance(error, pydantic.ValidationError):
        problems = map(_without_input, error.errors())
    else:
        return None
    return _("Not valid: %s") % masked("; ".join(list(problems)[:MAX_PROBLEMS]))


def _model_name(error: BaseException | None) -> str:
    for kind in type(error).__mro__:
        if issubclass(kind, ObjectDoesNotExist) and kind.__qualname__.endswith(".DoesNotExist"):
            return camel_case_to_spaces(kind.__qualname__.split(".")[-2])
    return ""


def _flatten(detail: Any, *path: Any) -> Iterator[str]:
    if isinstance(detail, dict):
        for name, inner in detail.items():
            general = name in (NON_FIELD_ERRORS, "non_field_errors")
            yield from _flatten(inner, *path, *([] if general else [name]))
    elif isinstance(detail, list):
        for index, inner in enumerate(detail):
            yield from _flatten(inner, *path, *([] if isinstance(inner, str) else [index]))
    else:
        yield _at(path, str(detail))


def _without_input(problem: Any) -> str:
    """What was validated may be another service's reply, and some messages quote it."""
    message = problem["msg"]
    for quoted in (problem["input"], problem.get("ctx", {}).get("tag")):
        if isinstance(quoted, str | int) and len(str(quoted)) > 3:
            message = message.replace(str(quoted), "…")
    return _at(problem["loc"], message)


def _at(path: tuple[Any, ...], message: str) -> str:
    return f"{'.'.join(map(str, path))}: {message}" if path else message


MAX_OUTPUT_CHARS = 1_000_000
MAX_ERROR_CHARS = 4_000


def as_json(value: Any) -> Any:
    return clean(to_jsonable_python(clean(value), fallback=_plain, bytes_mode="base64"))


def as_result(value: Any) -> ToolResult:
    """What a tool returned, as its files, its citations and content that can be stored."""
    result = ToolResult()
    result.content = shorten(clean(for_model(without_files(value, result))), MAX_OUTPUT_CHARS)
    return result


def as_output(value: Any) -> Any:
    """For a reader that cannot be given files, such as a skill's script."""
    result = as_result(value)
    names = clean([file.name for file in result.files])
    return {"result": result.content, "files_left_out": names} if names else result.content


def as_error(error: BaseException, run: Run | None = None, source: str = "a tool") -> str:
    """What the user and the model are told. What they are not told is recorded for staff."""
    if isinstance(error, ToolError | InvalidArguments | AgentsError):
        text = str(error) or type(error).__name__
    elif words := in_words(error):
        faults.record(error, run, source, logging.INFO)  # it may yet be a bug
        text = words
    else:
        text = faults.notice(error, run, source)
    return shorten_text(text, MAX_ERROR_CHARS)


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, QuerySet) else str(value)
