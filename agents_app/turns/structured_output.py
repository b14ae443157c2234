"""Structured output. A tool carries it, since every provider can call one."""

import sys
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary, WeakValueDictionary

from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string
from pydantic import BaseModel, RootModel

from agents_app.engine.kinds import NotDeployed
from agents_app.tools.base import ServerTool, Toolset
from agents_app.tools.context import ToolContext
from agents_app.tools.schema import json_schema, validated

from . import output_schemas
from .data import TurnInput

NAME = "final_answer"
SCHEMA_ONLY = "schema"

# The models that cannot be imported, for when their own process executes the run.
_local: WeakValueDictionary[str, type[BaseModel]] = WeakValueDictionary()
_local_names: WeakKeyDictionary[type[BaseModel], str] = WeakKeyDictionary()


def path_of(model: type[BaseModel]) -> str:
    _check_is_model(model)
    if not _is_importable(model):
        raise ImproperlyConfigured(
            f"Define {model.__qualname__} at the top of a module, so that any worker can import it."
        )
    return f"{model.__module__}.{model.__name__}"


def _check_is_model(model: Any) -> None:
    if not (isinstance(model, type) and issubclass(model, BaseModel)) or issubclass(
        model, RootModel
    ):
        raise ImproperlyConfigured(f"“output” must be a Pydantic model with fields, not {model!r}.")


def _is_importable(model: type[BaseModel]) -> bool:
    return getattr(sys.modules.get(model.__module__), model.__name__, None) is model


def fields_for(model: type[BaseModel]) -> dict[str, Any]:
    """The fields of ``TurnInput`` that ask for this model, wherever it is defined."""
    _check_is_model(model)
    if _is_importable(model) and model.__module__ != "__main__":
        name = path_of(model)
    else:
        name = _local_names.setdefault(model, f"{SCHEMA_ONLY}:{uuid4().hex}")
        _local[name] = model
    return {"output": name, "output_schema": json_schema(model)}


def fields_for_schema(schema: Any) -> dict[str, Any]:
    """The same for a JSON Schema, which is checked as a client's input."""
    return {"output": SCHEMA_ONLY, "output_schema": output_schemas.checked(schema)}


def model_named(name: str | None) -> type[BaseModel] | None:
    """None if this process does not have it."""
    if not name or name.partition(":")[0] == SCHEMA_ONLY:
        return _local.get(name or "")
    try:
        return import_string(name)  # type: ignore[no-any-return]
    except ImportError:
        return None


class FinalAnswer(ServerTool):
    final = confined = True
    instructions = (
        f"Give your answer by calling the tool {NAME}. Text outside that call is not read."
    )

    @classmethod
    def add_to(cls, toolset: Toolset) -> None:
        if (given := TurnInput.of(toolset.run)).output:
            toolset.tools[NAME] = cls(given.output, given.output_schema)

    def __init__(self, name: str, schema: dict[str, Any] | None = None) -> None:
        self._model = model_named(name)
        if (schema := json_schema(self._model) if self._model else schema) is None:
            raise NotDeployed(f"The output model {name} is not deployed.")
        super().__init__(
            NAME, "Give your final answer. This ends your turn.", schema, idempotent=True
        )

    def bind(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self._model:
            return dict(validated(self._model, arguments))
        output_schemas.validate(self._given_schema, arguments)
        return arguments

    def invoke(self, arguments: dict[str, Any], context: ToolContext) -> Any:
        return "Accepted."
