"""Building the index of messages on a site that is in use."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import OperationalError, connection, connections
from django.db.migrations.executor import MigrationExecutor

from benchmarks.stack import wait_until

WRITE = "UPDATE agents_app_message SET superseded = true WHERE id = 0"
BUILDERS = """SELECT pid FROM pg_stat_activity WHERE datname = current_database()
    AND wait_event = 'virtualxid' AND query LIKE 'CREATE INDEX%'"""
INDEXES = """SELECT indisvalid FROM pg_index
    WHERE indexrelid::regclass::text IN ('agents_message_unindexed', 'agents_app_message_terms')"""


def migrate(targets):
    try:
        MigrationExecutor(connection).migrate(targets)
    finally:
        connection.close()


def sql(query, *values):
    with connection.cursor() as cursor:
        cursor.execute(query, values or None)
        return [row[0] for row in cursor.fetchall()] if cursor.description else None


@pytest.mark.full
@pytest.mark.skipif(connection.vendor != "postgresql", reason="SQLite has one writer anyway")
def test_writes_go_on_and_an_interrupted_build_can_be_repeated(transactional_db):
    latest = MigrationExecutor(connection).loader.graph.leaf_nodes()
    migrate([("agents_app", "0034_knowledge")])
    writer = connections.create_connection("default")
    with ThreadPoolExecutor(1) as pool:
        try:
            writer.cursor().execute(f"BEGIN; {WRITE}")  # It keeps the build from ending.
            build = pool.submit(migrate, latest)
            wait_until(lambda: sql(BUILDERS), 60)
            sql(f"SET LOCAL lock_timeout = '20s'; {WRITE}")
            sql("SELECT pg_cancel_backend(%s)", *sql(BUILDERS))
            assert isinstance(build.exception(60), OperationalError)
            assert sql(INDEXES) == [False]
        finally:
            writer.cursor().execute("ROLLBACK")
            writer.close()
            pool.submit(migrate, latest).result()
    assert sql(INDEXES) == [True, True]
