"""Runs SQL on either database, with column lists and conversions taken from the models."""
# ruff: noqa: S608 (only names from the models are formatted into the text, never values)

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import islice, product
from types import NoneType
from typing import Any, TypeVar
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, NotSupportedError, OperationalError, connections, models
from django.db.models import Model

from agents_app.models import Run

from . import statements
from .statements import Params

M = TypeVar("M", bound=Model)

UNCONVERTED: dict[type, tuple[type, ...]] = {
    models.BooleanField: (bool,),
    models.CharField: (str,),
}

# What the two databases spell differently, as (PostgreSQL, SQLite).
DIALECT = {
    "{lock}": ("FOR NO KEY UPDATE", ""),
    "{skip_locked}": ("SKIP LOCKED", ""),
    # As in engine.changes.locked.
    "{lock_limit}": ("set_config('idle_in_transaction_session_timeout', %(limit)s, true)", "0"),
    "{now}": ("STATEMENT_TIMESTAMP()", "STRFTIME('%%Y-%%m-%%d %%H:%%M:%%f', 'NOW')"),
    "{in_a_second}": (
        "STATEMENT_TIMESTAMP() + interval '1 second'",
        "STRFTIME('%%Y-%%m-%%d %%H:%%M:%%f', 'NOW', '1 second')",
    ),
    "{now_plus}": (
        "STATEMENT_TIMESTAMP() + %s::interval",
        "STRFTIME('%%Y-%%m-%%d %%H:%%M:%%f', 'NOW', %s)",
    ),
    "{locked_workers}": (
        """SELECT objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND classid = %(class)s
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())""",
        "SELECT id FROM agents_app_worker",
    ),
    "{size}": ("OCTET_LENGTH(parts)", "LENGTH(CAST(parts AS BLOB))"),
    "{in_list}": ("= ANY(%(list)s)", "IN (SELECT value FROM json_each(%(list)s))"),
}


def execute(sql: str, params: Params) -> tuple[list[Any], int]:
    """The rows that the statement returns, and the number that it affects."""
    connection: Any = connections[DEFAULT_DB_ALIAS]
    try:
        sql = _in_dialect(sql, connection.vendor)
        # Django's query log can show only the parameters that were bound in the client.
        if connection.vendor == "postgresql" and not connection.queries_logged:
            return statements.execute(connection, sql, params)
        with connection.cursor() as cursor:
            cursor.execute(sql, params)
            return cursor.fetchall() if cursor.description else [], cursor.rowcount
    except NotSupportedError as error:
        # A migration has changed the type of a column that a prepared statement returns.
        diagnosis = getattr(error.__cause__, "diag", None)
        if not diagnosis or diagnosis.source_function != "RevalidateCachedQuery":
            raise
        if connection.in_atomic_block:
            # The rollback makes psycopg forget its statements, and an outage is retried.
            raise OperationalError(str(error)) from error
        connection.connection.execute("DEALLOCATE ALL", prepare=False)
        return execute(sql, params)


def execute_many(sql: str, each: Sequence[Params]) -> None:
    """For PostgreSQL, whose driver sends them all before it waits for an answer."""
    connection: Any = connections[DEFAULT_DB_ALIAS]
    if connection.queries_logged:
        with connection.cursor() as cursor:
            cursor.executemany(sql, each)
    else:
        statements.execute_many(connection, sql, each)


def rows(sql: str, params: Params) -> list[Any]:
    return execute(sql, params)[0]


@lru_cache(1000)
def _in_dialect(sql: str, vendor: str) -> str:
    for marker, (postgresql, sqlite) in DIALECT.items():
        sql = sql.replace(marker, postgresql if vendor == "postgresql" else sqlite)
    return sql


def on_postgresql() -> bool:
    return connections[DEFAULT_DB_ALIAS].vendor == "postgresql"


def stored(model: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values of these fields as the database takes them, by column."""
    connection, converted = connections[DEFAULT_DB_ALIAS], {}
    for name, value in values.items():
        field, ready = _writer(model, name)
        converted[field.column] = (
            value if type(value) in ready else field.get_db_prep_save(value, connection)
        )
    return converted


@cache
def _writer(model: Any, name: str) -> tuple[Any, tuple[type, ...]]:
    """The field, and the types of value that it would pass on unchanged."""
    field = model._meta.get_field(name)
    return field, (NoneType, *UNCONVERTED.get(type(field), ()))


def as_list(values: list[Any]) -> Any:
    return values if on_postgresql() else json.dumps(values)


def key(pk: UUID | str) -> Any:
    return stored(Run, {"id": pk})["id"]


@cache
def columns(model: Any, alias: str) -> str:
    # Not "*", which would break a prepared statement when a migration adds a column.
    return ", ".join(f'{alias}."{field.column}"' for field in model._meta.concrete_fields)


@cache
def _readers(model: Any) -> tuple[list[str], list[tuple[int, Any]]]:
    """The attribute for each column, and the places of those that a field has to convert."""
    fields = model._meta.concrete_fields
    readers = ((place, getattr(field, "from_db_value", None)) for place, field in enumerate(fields))
    return [field.attname for field in fields], [each for each in readers if each[1]]


def instance(model: type[M], row: Iterator[Any]) -> M | None:
    """Takes its columns from a row of PostgreSQL's, whose driver converts all the built-in types.

    None if they are an outer join's nulls.
    """
    connection, (names, readers) = connections[DEFAULT_DB_ALIAS], _readers(model)
    values = list(islice(row, len(names)))
    if values[names.index(model._meta.pk.attname)] is None:
        return None
    for place, read in readers:
        if values[place] is not None:
            values[place] = read(values[place], None, connection)
    return model.from_db(DEFAULT_DB_ALIAS, names, values)


def select(
    model: type[M],
    rest: str,
    params: Params,
    *,
    related: tuple[str, ...] = (),
    also: tuple[tuple[str, str], ...] = (),
) -> list[M]:
    """``rest`` follows the ``FROM``, in which the model's table is ``t``.

    ``related`` names foreign keys to follow, never to a replica, which may be behind.
    ``also`` has further attributes, each with its SQL.
    """
    keys: list[Any] = [model._meta.get_field(name) for name in related]
    joined = [key for key in keys if on_postgresql() and _is_plain(key.related_model)]
    sql = _selection(model, rest, also, *joined)
    if on_postgresql():
        found = [_with_related(model, iter(row), joined, also) for row in rows(sql, params)]
    else:
        found = list(
            model._base_manager.raw(_in_dialect(sql, "sqlite"), params, using=DEFAULT_DB_ALIAS)
        )
    for row, key in product(found, (key for key in keys if key not in joined)):
        if (pk := getattr(row, key.attname)) is not None:
            setattr(row, key.name, _get(key.related_model, pk))
    return found


@lru_cache(1000)
def _selection(model: Any, rest: str, also: tuple[tuple[str, str], ...], *keys: Any) -> str:
    quoted = connections[DEFAULT_DB_ALIAS].ops.quote_name
    wanted, tables = [columns(model, "t")], f"{quoted(model._meta.db_table)} t"
    for key in keys:
        alias = quoted(key.name)
        wanted.append(columns(key.related_model, alias))
        tables += f" LEFT JOIN {quoted(key.related_model._meta.db_table)} {alias}"
        tables += f' ON {alias}."{key.target_field.column}" = t."{key.column}"'
    wanted += [f"{sql} AS {name}" for name, sql in also]
    return f"SELECT {', '.join(wanted)} FROM {tables} {rest}"


def _with_related(
    model: type[M], row: Iterator[Any], keys: list[Any], also: tuple[tuple[str, str], ...]
) -> M:
    found = instance(model, row)
    assert found
    for key in keys:
        if related := instance(key.related_model, row):
            setattr(found, key.name, related)
    vars(found).update(zip(dict(also), row, strict=True))
    return found


def _get(model: Any, pk: Any) -> Any:
    if not _is_plain(model):
        return model._base_manager.using(DEFAULT_DB_ALIAS).get(pk=pk)
    ((column, value),) = stored(model, {model._meta.pk.name: pk}).items()
    for found in select(model, f'WHERE "{column}" = %s', [value]):
        return found
    raise model.DoesNotExist


@cache
def _is_plain(model: Any) -> bool:
    """Whether it is one table of Django's fields or ours, which ``instance`` can read."""
    return not model._meta.parents and all(
        type(field).__module__.startswith(("django.db.", "agents_app.")) and not field.generated
        for field in model._meta.concrete_fields
    )
