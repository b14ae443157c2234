"""Statements that stay with a PostgreSQL connection, so that running one again is cheap."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from django.db.backends.utils import CursorWrapper

Params = Sequence[Any] | Mapping[str, Any]

KEPT = 100  # as many as psycopg prepares
PLACEHOLDER = re.compile(r"%(?:%|s|\((\w+)\)s)")


class Statement:
    """psycopg would read a long text again each time, and look up how to convert each value."""

    def __init__(self, connection: Any, sql: str) -> None:
        self._keys: list[Any] = []
        self._text = PLACEHOLDER.sub(self._number, sql)
        # It binds in the server, so ``prepare_threshold`` in ``OPTIONS`` applies.
        driver = connection.connection
        usual, driver.cursor_factory = driver.cursor_factory, connection.Database.RawCursor
        try:
            self.cursor = connection.cursor().cursor
        finally:
            driver.cursor_factory = usual

    def __getattr__(self, name: str) -> Any:
        """The host's execute wrappers are given this as their cursor."""
        return getattr(self.cursor, name)

    def _number(self, placeholder: re.Match[str]) -> str:
        if placeholder[0] == "%%":
            return "%"
        if (key := placeholder[1] or len(self._keys)) not in self._keys:
            self._keys.append(key)
        return f"${self._keys.index(key) + 1}"

    def execute(self, _sql: str, params: Params) -> None:
        self.cursor.execute(self._text, [params[key] for key in self._keys])

    def executemany(self, _sql: str, each: Sequence[Any]) -> None:
        self.cursor.executemany(self._text, [[row[key] for key in self._keys] for row in each])


def _kept(connection: Any, sql: str) -> Statement:
    connection.close_if_health_check_failed()
    connection.ensure_connection()
    kept: dict[str, Statement] = vars(connection.connection).setdefault("agents_statements", {})
    if sql not in kept:
        if len(kept) >= KEPT:
            kept.clear()
        kept[sql] = Statement(connection, sql)
    return kept[sql]


def execute_many(connection: Any, sql: str, each: Sequence[Any]) -> None:
    CursorWrapper(_kept(connection, sql), connection).executemany(sql, each)


def execute(connection: Any, sql: str, params: Params) -> tuple[list[Any], int]:
    statement = _kept(connection, sql)
    cursor = statement.cursor
    CursorWrapper(statement, connection).execute(sql, params)
    with connection.wrap_database_errors:
        # psycopg's ``description`` would tell too, but is slow to build.
        found = [] if cursor.rownumber is None else cursor.fetchall()
    cursor.pgresult.clear()  # It may be a whole history.
    return found, cursor.rowcount
