"""The database's index of a table's ``terms`` column: GIN on PostgreSQL, FTS5 on SQLite.

The column holds finished terms, so neither database parses a language. SQLite drops a table's
triggers when Django rebuilds it, so a migration that does so must end with ``AddTextIndex`` again.
"""

from collections.abc import Collection, Sequence
from typing import Any

from django.db import connection, router
from django.db.migrations import AddIndex
from django.db.migrations.operations.base import Operation
from django.db.models import BooleanField, F, Func, QuerySet

# Its stated cost keeps the planner from calling it for every row when the index would do.
POSTGRESQL = (
    """CREATE OR REPLACE FUNCTION {table}_lexemes(text) RETURNS tsvector LANGUAGE plpgsql
    IMMUTABLE STRICT COST 1000
    AS $$ BEGIN RETURN array_to_tsvector(string_to_array($1, ' ')); END $$""",
    "DROP INDEX {concurrently} IF EXISTS {table}_terms",  # An interrupted build leaves one.
    # Every search reads the whole list of pending entries, so it is kept short.
    """CREATE INDEX {concurrently} {table}_terms ON {table} USING gin ({table}_lexemes(terms))
    WITH (gin_pending_list_limit = 256) WHERE terms IS NOT NULL""",
    # ANALYZE would spend seconds on statistics, and the planner uses none of a partial index.
    "ALTER INDEX {table}_terms ALTER COLUMN 1 SET STATISTICS 0",
)
POSTGRESQL_RESET = (
    """CREATE OR REPLACE FUNCTION {table}_reset() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN NEW.terms = NULL; RETURN NEW; END $$""",
    """CREATE OR REPLACE TRIGGER {table}_reset BEFORE UPDATE OF {sources} ON {table}
    FOR EACH ROW EXECUTE FUNCTION {table}_reset()""",
)
POSTGRESQL_DROP = (
    "DROP FUNCTION IF EXISTS {table}_lexemes CASCADE",
    "DROP FUNCTION IF EXISTS {table}_reset CASCADE",
)

_ADD = "INSERT INTO {table}_terms (rowid, terms) SELECT new.id, new.terms WHERE new.terms != '';"
_REMOVE = """INSERT INTO {table}_terms ({table}_terms, rowid, terms)
    SELECT 'delete', old.id, old.terms WHERE old.terms != '';"""
SQLITE_DROP = (
    *(f"DROP TRIGGER IF EXISTS {{table}}_{name}" for name in ("add", "remove", "change", "reset")),
    "DROP TABLE IF EXISTS {table}_terms",
)
SQLITE = (
    *SQLITE_DROP,
    """CREATE VIRTUAL TABLE {table}_terms USING fts5(
    terms, content={table}, content_rowid=id, detail=none, columnsize=0,
    tokenize="ascii tokenchars '_'")""",
    "INSERT INTO {table}_terms (rowid, terms) SELECT id, terms FROM {table} WHERE terms != ''",
    "CREATE TRIGGER {table}_add AFTER INSERT ON {table} BEGIN " + _ADD + " END",
    "CREATE TRIGGER {table}_remove AFTER DELETE ON {table} BEGIN " + _REMOVE + " END",
    "CREATE TRIGGER {table}_change AFTER UPDATE OF terms ON {table} "
    "WHEN old.terms IS NOT new.terms BEGIN " + _REMOVE + _ADD + " END",
)
SQLITE_RESET = (
    """CREATE TRIGGER {table}_reset AFTER UPDATE OF {sources} ON {table}
    BEGIN UPDATE {table} SET terms = NULL WHERE id = new.id; END""",
)


class AddTextIndex(Operation):
    """A write to one of the columns in ``reset_by`` sets ``terms`` to null, whoever makes it.

    In a migration that is not atomic, PostgreSQL takes writes while it builds the index.
    """

    def __init__(self, model_name: str, reset_by: Collection[str] = ()) -> None:
        self.model_name, self.reset_by = model_name, reset_by

    def describe(self) -> str:
        return f"Create the text index of {self.model_name}"

    def state_forwards(self, app_label: str, state: Any) -> None:
        pass

    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any
    ) -> None:
        sqlite = schema_editor.connection.vendor == "sqlite"
        statements: list[str] = [*(SQLITE if sqlite else POSTGRESQL)]
        if self.reset_by:
            statements += SQLITE_RESET if sqlite else POSTGRESQL_RESET
        self._execute(statements, app_label, schema_editor, to_state)

    def database_backwards(
        self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any
    ) -> None:
        sqlite = schema_editor.connection.vendor == "sqlite"
        self._execute(
            SQLITE_DROP if sqlite else POSTGRESQL_DROP, app_label, schema_editor, to_state
        )

    def _execute(
        self, statements: Collection[str], app_label: str, editor: Any, state: Any
    ) -> None:
        model = state.apps.get_model(app_label, self.model_name)
        if router.allow_migrate_model(editor.connection.alias, model):
            names = {"table": model._meta.db_table, "sources": ", ".join(self.reset_by)}
            names["concurrently"] = "CONCURRENTLY" if _can_build_concurrently(editor) else ""
            for statement in statements:
                editor.execute(statement.format(**names), None)


class AddIndexWhileWriting(AddIndex):
    """For a migration that is not atomic. Django's own works only on PostgreSQL, and only once."""

    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any
    ) -> None:
        model = to_state.apps.get_model(app_label, self.model_name)
        if self.allow_migrate_model(schema_editor.connection.alias, model):
            how = {"concurrently": True} if _can_build_concurrently(schema_editor) else {}
            name = schema_editor.quote_name(self.index.name)
            schema_editor.execute(f"DROP INDEX {'CONCURRENTLY' if how else ''} IF EXISTS {name}")
            schema_editor.add_index(model, self.index, **how)


def _can_build_concurrently(editor: Any) -> bool:
    return editor.connection.vendor == "postgresql" and not editor.connection.in_atomic_block


def query_for(
    terms: Collection[str], prefixes: Collection[str] = (), one_of: Collection[str] = ()
) -> str:
    """In the database's syntax. No term has a quote or a backslash."""
    sqlite = connection.vendor == "sqlite"
    quote, star, both, either = ('"', "*", " AND ", " OR ") if sqlite else ("'", ":*", " & ", " | ")
    parts = [quote + term + quote for term in terms]
    parts += [quote + prefix + quote + star for prefix in prefixes]
    if one_of:
        parts.append(f"({either.join(quote + term + quote for term in one_of)})")
    return both.join(parts)


def keys_matching(rows: QuerySet[Any], queries: Sequence[str], limit: int) -> list[list[int]]:
    """For each query, the keys of up to ``limit`` of these rows. It is one statement."""
    found: list[list[int]] = [[] for _query in queries]
    if not queries:
        return found
    table, blank = rows.model._meta.db_table, HasTerms(["\0"])
    if connection.vendor == "sqlite":
        sql, params = rows.filter(blank).values_list("pk")[:limit].query.sql_with_params()
    else:
        # The index's answer stands in for the table. Left to choose, a planner that has not seen
        # a new collection yet would take it for a single row, and test each row for each query.
        sql, params = rows.values_list("pk")[:limit].query.sql_with_params()
        matching = f"SELECT * FROM {table} WHERE {_matches(table, 'terms')} OFFSET 0"  # noqa: S608
        sql, params = f"WITH {table} AS ({matching}) {sql}", (blank.text, *params)
    selects = (f"SELECT {n}, found.* FROM ({sql}) found" for n in range(len(queries)))  # noqa: S608
    values = [query if param == blank.text else param for query in queries for param in params]
    with connection.cursor() as cursor:
        cursor.execute(" UNION ALL ".join(selects), values)
        for number, pk in cursor.fetchall():
            found[number].append(pk)
    return found


def _matches(table: str, column: str) -> str:
    return f"({column} IS NOT NULL AND {table}_lexemes({column}) @@ %s::tsquery)"


class HasTerms(Func):
    """Whether a row has all these terms, and one that starts with each prefix."""

    output_field = BooleanField()

    def __init__(self, terms: Collection[str], prefixes: Collection[str] = ()) -> None:
        super().__init__(F("pk"), F("terms"))
        self.text = query_for(terms, prefixes)

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **extra: Any) -> Any:
        columns: list[Any] = self.get_source_expressions()
        pk, terms = (compiler.compile(column)[0] for column in columns)
        table = columns[1].target.model._meta.db_table
        if connection.vendor == "sqlite":
            sql = f"{pk} IN (SELECT rowid FROM {table}_terms WHERE {table}_terms MATCH %s)"  # noqa: S608
        else:
            sql = _matches(table, terms)
        return sql, [self.text]
