from django.db import connection


def test_the_migrations_leave_the_triggers_that_fill_the_index(db):
    """If this fails, a migration has rebuilt the table, and must end with AddTextIndex again."""
    if connection.vendor != "sqlite":
        return  # PostgreSQL never rebuilds a table, and keeps its index by itself.
    with connection.cursor() as cursor:
        cursor.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'")
        found = {name.removeprefix("agents_app_") for (name,) in cursor.fetchall()}
    usual = {f"{t}_{name}" for t in ("message", "passage") for name in ("add", "remove", "change")}
    assert {*usual, "message_reset"} <= found
