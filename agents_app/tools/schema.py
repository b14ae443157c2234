"""Derives a tool's description, JSON schema and validation from its function."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from types import EllipsisType, NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic_core import SchemaError

from agents_app.cleaning import to_json

from . import annotations, docstrings
from .context import ToolContext

PLAIN = (str, int, float, bool, NoneType)
# What a strict type says of a Python value that it would take from JSON.
_STRICT_ERRORS = {
    *("date_type", "datetime_type", "time_type", "time_delta_type", "bytes_type"),
    *("tuple_type", "set_type", "frozen_set_type", "is_instance_of", "dataclass_exact_type"),
}


class InvalidArguments(ValueError):
    """Worded for the model, so that it can correct its call."""


def json_schema(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=annotations.SchemaGenerator)
    schema.pop("title", None)
    return schema


def validated(
    model: type[BaseModel], arguments: dict[str, Any], extra: Literal["forbid"] | None = None
) -> BaseModel:
    with _in_words():
        try:
            return model.model_validate(arguments, extra=extra)
        except ValidationError as error:
            if any(problem["type"] in _STRICT_ERRORS for problem in error.errors()):
                with suppress(TypeError):  # they did not come as JSON
                    return model.model_validate_json(to_json(arguments), extra=extra)
            raise


@contextmanager
def _in_words(*path: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, (*path, *problem['loc'])))}: {problem['msg']}"
            for problem in error.errors()[:10]
        )
        raise InvalidArguments(f"Invalid arguments. {'; '.join(problems)}") from None


class Signature:
    def __init__(self, function: Callable[..., Any], context: str = "ctx") -> None:
        inner, fixed = annotations.innermost(function)
        self.name: str = getattr(function, "__name__", "") or getattr(inner, "__name__", "")
        label = self.name or type(inner).__name__
        parameters = _parameters(function, label)
        # A partial's own docstring is that of its class, unless it has been given one.
        documented = function if "__doc__" in getattr(function, "__dict__", ()) else inner
        docstring = inspect.getdoc(function if inspect.isroutine(function) else documented) or ""
        if not (inspect.isroutine(inner) or inspect.isclass(inner)):
            docstring = f"{docstring}\n\n{inspect.cleandoc(inner.__call__.__doc__ or '')}"
        hidden = fixed | {context} | _parameters(inner, label).keys()
        untyped = [name for name, each in parameters.items() if each.annotation is each.empty]
        self.description, descriptions = docstrings.divide(
            docstring, parameters.keys() | hidden, untyped
        )
        self.context_name: str | None = None
        fields: dict[str, Any] = {}
        notes: dict[str, list[str]] = {}
        self.is_plain = True  # No code of its author's takes part in checking the arguments.
        # Fields get neutral names, as an argument may well be called "schema" or "json".
        self._names: dict[str, str] = {}
        for index, (name, parameter) in enumerate(parameters.items()):
            if name in fixed:
                continue
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ImproperlyConfigured(_not_named(label, parameter))
            if name == context and parameter.annotation in (str, "str"):
                raise ImproperlyConfigured(
                    f"The tool {label} takes “{name}” as text, but an argument of that name is "
                    "given the context. Rename it."
                )
            hint = ToolContext if name == context else _hint(parameter, inner, label)
            if ToolContext in (hint, *get_args(hint)):
                if self.context_name:
                    raise ImproperlyConfigured(f"The tool {label} takes its context twice.")
                self.context_name = name
                continue
            default = ... if parameter.default is parameter.empty else parameter.default
            self.is_plain &= _is_plain(hint) and isinstance(default, (*PLAIN, EllipsisType))
            fields[f"argument_{index}"] = (Annotated[hint, Field(alias=name)], default)
            notes[f"argument_{index}"] = [descriptions.get(name, "")]
            self._names[f"argument_{index}"] = name
        try:
            config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
            self._model = create_model(label, __config__=config, **fields)
            self.schema = json_schema(self._model)
            self._takes_extras = _takes_extras(self._model.__pydantic_core_schema__)
        except (PydanticUserError, SchemaError) as error:
            culprits = (self._names[key] for key in fields if not _is_expressible(fields[key]))
            # Pydantic's advice, to allow arbitrary types, would not help.
            cause = str(error).partition(" Set `arbitrary_types_allowed")[0]
            raise ImproperlyConfigured(
                f"The tool {label} has an argument that JSON cannot express, "
                f"“{next(culprits, '?')}”: {cause}"
            ) from error
        for key, field in self._model.model_fields.items():
            annotations.describe(self.schema["properties"].get(field.alias, {}), notes[key])

    def bind(self, arguments: dict[str, Any], *, exact: bool = True) -> dict[str, Any]:
        """The function's keyword arguments. ``exact`` also refuses unknown fields inside them."""
        extra: Literal["forbid"] | None = "forbid" if exact and not self._takes_extras else None
        values = validated(self._model, arguments, extra)
        return {name: _whole(getattr(values, field), name) for field, name in self._names.items()}


def _is_plain(hint: Any) -> bool:
    if get_origin(hint) in (list, dict, Union, UnionType):
        return all(map(_is_plain, get_args(hint)))
    if get_origin(hint) is Literal:
        return all(type(value) in PLAIN for value in get_args(hint))
    return hint in PLAIN


def _whole(value: Any, name: str) -> Any:
    """Pydantic would check an ``Iterable`` only as the tool went through it, and only once."""
    if type(value).__name__ != "ValidatorIterator":
        return value
    with _in_words(name):
        return list(value)


def _is_expressible(field: Any) -> bool:
    try:
        json_schema(create_model("Argument", value=field))
    except (PydanticUserError, SchemaError):
        return False
    return True


def _takes_extras(schema: Any) -> bool:
    """Whether a type in this core schema has chosen to allow or ignore unknown fields."""
    if isinstance(schema, dict):
        if schema.get("extra_fields_behavior") in ("allow", "ignore"):
            return True
        schema = list(schema.values())
    return isinstance(schema, list | tuple) and any(map(_takes_extras, schema))


def _parameters(function: Callable[..., Any], label: str) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except (NameError, TypeError, ValueError) as error:
        message = f"The signature of the tool {label} cannot be read: {error}."
        raise ImproperlyConfigured(message) from error


def _not_named(label: str, parameter: inspect.Parameter) -> str:
    advice = "List each one. If a decorator hides them, it must use functools.wraps."
    if parameter.kind is parameter.POSITIONAL_ONLY:
        advice = "Remove the “/” that makes it positional-only."
    return (
        f"The tool {label} takes {parameter}, but a model can only pass named arguments. {advice}"
    )


def _hint(parameter: inspect.Parameter, function: Any, label: str) -> Any:
    try:
        hint = annotations.resolved(parameter, function)
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ImproperlyConfigured(
            f"The annotations of the tool {label} are needed at run time: {error}. Import or "
            f"define the type of “{parameter.name}” at the top of the module."
        ) from error
    for part in annotations.parts_of(hint):
        if Model in getattr(part, "__mro__", ()):
            raise ImproperlyConfigured(
                f"The tool {label} takes “{parameter.name}” as the Django model {part.__name__}, "
                "which JSON cannot express. Take its key, and look it up among the rows that "
                "ctx.user may reach."
            )
        if _takes_no_json(part) and get_origin(hint) is not Annotated:  # which may convert it
            raise ImproperlyConfigured(
                f"The tool {label} takes “{parameter.name}” as {part}, which no JSON value is. "
                "Use an enum, or a Literal of strings."
            )
    return hint


def _takes_no_json(hint: Any) -> bool:
    if get_origin(hint) is Literal:
        return all(isinstance(v, Enum) and not isinstance(v, str | int) for v in get_args(hint))
    return get_origin(hint) is type
