"""Sends a transaction's inserts and updates to PostgreSQL as one statement."""
# ruff: noqa: S608 (only names from the models are formatted into the text, never values)

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, NamedTuple

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.models import Expression, Model

from . import raw


class Write(NamedTuple):
    model: type[Model]
    sql: str
    params: list[Any]


def insertion(row: Model, suffix: str = "") -> Write:
    """As by ``bulk_create``, but an automatic key is not read back."""
    meta = row._meta
    fields = (field for field in meta.concrete_fields if field is not meta.auto_field)
    given = {field.name: getattr(row, field.attname) for field in fields}
    # An expression here is a db_default, which is left to the database.
    values = raw.stored(
        type(row), {k: v for k, v in given.items() if not isinstance(v, Expression)}
    )
    row._state.adding, row._state.db = False, DEFAULT_DB_ALIAS
    names, slots = '", "'.join(values), ", ".join(["%s"] * len(values))
    sql = f'INSERT INTO {meta.db_table} ("{names}") VALUES ({slots}) {suffix}'
    return Write(type(row), sql, [*values.values()])


def update(model: type[Model], fields: Mapping[str, Any], rest: str, *params: Any) -> Write:
    values = raw.stored(model, fields)
    assignments = ", ".join(f'"{column}" = %s' for column in values)
    sql = f"UPDATE {model._meta.db_table} SET {assignments} {rest}"
    return Write(model, sql, [*values.values(), *params])


def statement(model: type[Model], sql: str, fields: Mapping[str, Any]) -> Write:
    """``sql`` names the fields' columns in its placeholders."""
    values, (text, columns) = raw.stored(model, fields), _positional(sql)
    return Write(model, text, [values[column] for column in columns])


@cache
def _positional(sql: str) -> tuple[str, list[str]]:
    placeholder = re.compile(r"%\((\w+)\)s")
    return placeholder.sub("%s", sql), placeholder.findall(sql)


@contextmanager
def atomic() -> Iterator[None]:
    """A transaction in which ``add`` holds writes back, to send them together.

    Any other statement sends them first, so nothing can tell that they waited, except that a
    constraint raises later. Catch that outside the block.
    """
    connection: Any = connections[DEFAULT_DB_ALIAS]
    with transaction.atomic():
        if connection.vendor != "postgresql":
            yield
            return
        outer, connection.held_writes = getattr(connection, "held_writes", None), []
        try:
            with connection.execute_wrapper(_after_held):
                yield
                if connection.held_writes and not connection.needs_rollback:
                    send()
        finally:
            connection.held_writes = outer


class Bulk(list[Write]):
    """Held writes that are sent by their form, with all the rows of each form in one trip."""

    def send(self) -> None:
        forms: dict[str, list[list[Any]]] = {}
        for write in self:
            forms.setdefault(write.sql, []).append(write.params)
        self.clear()
        for sql, rows in forms.items():
            raw.execute_many(sql, rows)


@contextmanager
def in_bulk() -> Iterator[None]:
    """As ``atomic``, for many writes whose order does not matter."""
    with atomic():
        if raw.on_postgresql():
            connections[DEFAULT_DB_ALIAS].held_writes = Bulk()  # type: ignore[attr-defined]
        yield


def _after_held(
    execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any
) -> Any:
    if held := context["connection"].held_writes:
        if str(sql).startswith("ROLLBACK"):
            held.clear()  # They are newer than the savepoint, which sent the rest.
        else:
            send()
    return execute(sql, params, many, context)


def add(*writes: Write) -> None:
    """Write now, or inside ``atomic``, before it ends. None may read what another writes."""
    held = getattr(connections[DEFAULT_DB_ALIAS], "held_writes", None)
    for write in writes:
        if held is None:
            raw.execute(write.sql, write.params)
            continue
        # One statement cannot change a row twice. This also leaves few forms to prepare.
        if not isinstance(held, Bulk) and any(each.model is write.model for each in held):
            send()
        held.append(write)


def send(*writes: Write) -> int:
    """Write these now, with any that are held. Returns the number of rows that the last changes."""
    held = getattr(connections[DEFAULT_DB_ALIAS], "held_writes", None)
    if isinstance(held, Bulk):
        held.send()
        held = None
    if held is None:
        return [0, *(raw.execute(write.sql, write.params)[1] for write in writes)][-1]
    add(*writes)
    together = held.copy()
    held.clear()
    sql = _joined(*(write.sql for write in together))
    return raw.execute(sql, [param for write in together for param in write.params])[1]


@lru_cache(1000)
def _joined(*statements: str) -> str:
    *first, last = statements
    parts = ", ".join(f"write{number} AS ({sql})" for number, sql in enumerate(first))
    return f"WITH {parts} {last}" if first else last
