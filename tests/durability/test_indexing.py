"""A worker that is killed while it indexes a collection."""

from uuid import UUID

from benchmarks.stack import wait_until

START = """
from agents_app.knowledge import documents
documents.start(documents.collection_named("killed"))
"""
DOCUMENT = """INSERT INTO agents_app_document
    (id, collection_id, key, origin, title, url, digest, content, status, problem)
    VALUES (%s, %s, %s, 'upload', '', '', '', 'Refunds take five days.', 'pending', '')"""
PASSAGES = "SELECT id, document_id FROM agents_app_passage WHERE collection_id = %s ORDER BY id"


def test_another_worker_carries_on_and_indexes_nothing_twice(cluster):
    cluster.workers(2)
    [(collection,)] = cluster.sql(
        "INSERT INTO agents_app_collection (name, tenant, limited, embedded_with, created_at)"
        " VALUES ('killed', '', false, '', now()) RETURNING id"
    )
    documents = [UUID(int=number) for number in range(1, 5)]  # They are indexed in this order.
    for document in documents:
        cluster.sql(DOCUMENT, document, collection, f"{document}.txt")
    lock = cluster.connect()
    lock.execute("SELECT FROM agents_app_document WHERE id = %s FOR UPDATE", [documents[2]])
    cluster.stack.manage("shell", "-c", START)

    def run(column):
        query = f"SELECT {column} FROM agents_app_run WHERE id = ({latest})"
        return cluster.sql(query, collection)[0][0]

    latest = "SELECT run_id FROM agents_app_collection WHERE id = %s"
    wait_until(lambda: len(cluster.sql(PASSAGES, collection)) == 2, 60)
    before = cluster.sql(PASSAGES, collection)
    pid = wait_until(lambda: run("(SELECT pid FROM agents_app_worker WHERE id = worker_id)"))
    next(p for p in reversed(cluster.stack.processes) if p.pid == pid).kill()
    lock.rollback()

    wait_until(lambda: run("status") == "completed", 90)
    after = cluster.sql(PASSAGES, collection)
    assert after[:2] == before and [document for _id, document in after] == documents
