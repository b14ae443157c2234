"""Divides what a tool returns into files, and content that a model can read."""

import base64
import io
import logging
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping, MappingView
from contextlib import suppress
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import Any

from django.core.files import File
from django.core.paginator import Page
from django.db.models import Manager, Model, QuerySet
from django.db.models.fields.files import FieldFile
from django.db.models.query import RawQuerySet
from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from agents_app.cleaning import clean

from .files import IMAGE_SIGNATURES, ToolFile, ToolResult, read_file

logger = logging.getLogger(__name__)

UNDESCRIBED = (
    "The tool ran, and returned an instance of {name}, which has no __str__. Its developer should "
    "return a dict of the fields to show, or use values() on a queryset."
)
_SIGNATURES = {**IMAGE_SIGNATURES, "application/pdf": rb"%PDF-\d"}
_COLLECTIONS: Any = (list, tuple, set, frozenset, deque, range, MappingView, Page, Iterator)


def without_files(value: Any, found: ToolResult, *, top: bool = True) -> Any:
    """Moves the files and citations in what a tool returned to ``found``. A file leaves its name.

    A Django ``File`` inside it stays as it is: ``{"photo": row.photo}`` asks for no contents.
    """
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, ToolResult):
        found.files += value.files
        found.citations += value.citations
        return without_files(value.content, found, top=top)
    value = _unwrapped(value, top)
    if isinstance(value, Mapping):
        return {_key(key): without_files(item, found, top=False) for key, item in value.items()}
    if isinstance(value, _COLLECTIONS):
        return [without_files(item, found, top=False) for item in value]
    if isinstance(value, BaseModel):
        return _model_without_files(value, found)
    if is_dataclass(value) and not isinstance(value, ToolFile | type):
        if _files_in(parts := {f.name: getattr(value, f.name) for f in fields(value)}):
            return without_files(parts, found, top=False)
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        value = _file_or_text(bytes(value), len(found.files) + 1)
    if isinstance(value, ToolFile):
        found.files.append(value)
        return value.name
    return value


def for_model(value: Any) -> Any:
    return to_jsonable_python(clean(value), fallback=_fallback, bytes_mode="base64")


def _unwrapped(value: Any, top: bool) -> Any:
    """What it holds, if it is a wrapper whose ``str`` would say nothing of that."""
    if isinstance(value, Manager | QuerySet | RawQuerySet):
        return _fallback(value)
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, io.BytesIO | io.StringIO):
        return value.getvalue()
    if top and isinstance(value, io.BufferedReader) and isinstance(value.name, str):
        with File(value) as file:
            return read_file(file)
    if top and isinstance(value, File) and not (isinstance(value, FieldFile) and not value):
        return read_file(value)
    pillow = sys.modules.get("PIL.Image")  # slow to import, and loaded already if this is one
    if pillow and isinstance(value, pillow.Image):
        kind = "JPEG" if value.format == "JPEG" else "PNG"
        fits = value.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
        (value if fits else value.convert("RGB")).save(buffer := io.BytesIO(), kind)
        return buffer.getvalue()
    return value


def _key(key: Any) -> Any:
    if isinstance(key, tuple | frozenset):
        return ",".join(map(str, key))
    return key


def _file_or_text(data: bytes, number: int) -> ToolFile | str | bytes:
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, data):
            kind, _, suffix = media_type.partition("/")
            name = f"{'image' if kind == 'image' else 'file'}-{number}.{suffix}"
            return ToolFile(name, media_type, data)
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return data.decode()
    return data


def _files_in(value: Any) -> list[Any]:
    """Those that its fields hold. It runs no query, and uses up no iterator."""
    if isinstance(value, ToolFile):
        return [value]
    if isinstance(value, io.BytesIO):
        value = value.getvalue()
    if isinstance(value, bytes | bytearray | memoryview):
        return [value] if any(re.match(each, value) for each in _SIGNATURES.values()) else []
    if isinstance(value, BaseModel):
        value = dict(value)
    elif is_dataclass(value) and not isinstance(value, type):
        value = [getattr(value, each.name) for each in fields(value)]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [file for item in value for file in _files_in(item)]
    pillow = sys.modules.get("PIL.Image")
    is_image = pillow and isinstance(value, pillow.Image)
    return [value] if is_image or isinstance(value, ToolResult) else []


def _model_without_files(model: BaseModel, found: ToolResult) -> Any:
    """The model serialises itself first, so that what it excludes or masks stays unsent."""
    forms: list[tuple[Any, Any]] = []
    for file in _files_in(model):
        if isinstance(file, ToolFile):  # as a model that writes bytes as text has it
            forms.append((vars(file) | {"data": file.data.decode(errors="replace")}, file))
        if isinstance(file, bytes | bytearray):
            forms.append((base64.b64encode(file).decode(), file))
        forms.append((for_model(file), file))

    def restored(part: Any) -> Any:
        for form, file in forms:
            if part == form:
                return file
        if isinstance(part, dict):
            return {key: restored(item) for key, item in part.items()}
        return [restored(item) for item in part] if isinstance(part, list) else part

    return without_files(restored(_dumped(model)), found, top=False)


def _dumped(model: BaseModel) -> Any:
    """By default a model refuses bytes that are not text. A field with some stays as it is."""
    with suppress(UnicodeDecodeError):
        return for_model(model)
    if isinstance(model, RootModel):
        return model.root
    content: dict[str, Any] = {}
    for name in [*dict(model), *type(model).model_computed_fields]:
        try:
            content |= to_jsonable_python(model, include={name}, fallback=_fallback)
        except UnicodeDecodeError:
            [key] = model.model_dump(include={name}, by_alias=True)
            content[key] = getattr(model, name)
    return content


def _fallback(value: Any) -> Any:
    """An object's fields may be private, so only the developer can choose which are sent."""
    if isinstance(value, Manager | QuerySet | RawQuerySet):
        rows = list(value.all() if isinstance(value, Manager) else value)
        is_row = rows and isinstance(rows[0], Model)
        return [_fallback(rows[0])] * len(rows) if is_row and _is_undescribed(rows[0]) else rows
    if hasattr(type(value), "tolist"):  # an array, or one of NumPy's numbers
        return value.tolist()
    if _is_undescribed(value):
        name = value._meta.label if isinstance(value, Model) else type(value).__qualname__
        logger.warning(text := UNDESCRIBED.format(name=name))
        return f"[{text}]"
    return str(value)


def _is_undescribed(value: Any) -> bool:
    kind: Any = type(value)
    if isinstance(value, Model):
        return kind.__str__ is Model.__str__
    return kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__
