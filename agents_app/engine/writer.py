"""Group commit: one transaction stores the buffered output of every run in the process."""

import logging
import math
import threading
import time
from collections.abc import Iterable
from contextlib import nullcontext
from itertools import islice
from typing import NamedTuple

from django.db import connection, transaction

from agents_app import clock
from agents_app.cleaning import to_json
from agents_app.conf import conf
from agents_app.db import raw, sql
from agents_app.db.connections import dedicate_connection, release_connection, require_connection
from agents_app.models import LogBatch
from agents_app.models.fields import Encoded
from agents_app.realtime.publish import log_notification, publisher

from .lease import Lease
from .log import Entry

logger = logging.getLogger(__name__)

# Under load the interval stretches, by FLUSH_INTERVAL for each this many runs, up to a limit.
RUNS_PER_STRETCH = 20
MAX_STRETCH = 4
BUSY = 8
# A group is stored, published and shown as a whole, so its first run waits for its last.
MAX_GROUP = 100

# One statement, and so one trip and one commit. It skips the rows that are locked, and appends only
# under the lease's epoch, to a log that has lost nothing that the lease took to be stored.
APPEND = """
    WITH free AS MATERIALIZED (
        SELECT id FROM agents_app_run WHERE id = ANY(%(ids)s) FOR NO KEY UPDATE SKIP LOCKED
    ), grown AS (
        UPDATE agents_app_run run SET log_length = log_length + batch.count,
            version_id = COALESCE(run.version_id, batch.version)
        FROM unnest(
            %(ids)s::uuid[], %(epochs)s::integer[], %(floors)s::integer[], %(counts)s::integer[],
            string_to_array(%(texts)s, chr(10)), %(versions)s::bigint[]
        ) WITH ORDINALITY batch (id, epoch, floor, count, text, version, number)
        WHERE run.id = ANY(ARRAY(SELECT id FROM free)) AND run.id = batch.id
            AND run.epoch = batch.epoch AND run.log_length >= batch.floor
        RETURNING run.id, run.log_length, batch.text, batch.number
    ), added AS (
        INSERT INTO agents_app_logbatch (run_id, "end", entries, created_at)
        SELECT id, log_length, text, %(now)s FROM grown
    )
    SELECT number, log_length FROM grown
"""


class Writer:
    def __init__(self) -> None:
        self._lock = threading.Condition()
        self._waiting: dict[Lease, float] = {}  # since when, the earliest first
        self._urgent: set[Lease] = set()
        self._urgent_due = 0.0
        self._stretch = 1.0
        self._stopped = False

    def flush_soon(self, lease: Lease, *, urgent: bool) -> None:
        # No lock is needed here: a lease stops waiting before its buffer is taken.
        if lease in self._waiting and not urgent:
            return
        with self._lock:
            if urgent:
                self._urgent.add(lease)
            else:
                self._waiting.setdefault(lease, time.monotonic())
            if len(self._urgent if urgent else self._waiting) == 1:
                self._lock.notify()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._lock.notify()

    def run(self) -> None:
        dedicate_connection()
        while leases := self._next_group():
            try:
                unwritten = write_group(leases)
            except Exception as error:
                logger.warning("Could not store output. %r", error)
                release_connection()
                time.sleep(0.25)
                unwritten = leases
            for lease in unwritten:
                if not lease.lost:
                    self.flush_soon(lease, urgent=False)
        release_connection()

    def _next_group(self) -> set[Lease]:
        with self._lock:
            while not self._stopped:
                now = time.monotonic()
                oldest = next(iter(self._waiting.values()), math.inf)
                due = oldest + conf.FLUSH_INTERVAL * self._stretch
                if now >= due:
                    self._stretch = min(1 + len(self._waiting) / RUNS_PER_STRETCH, MAX_STRETCH)
                    return self._take({*islice(self._waiting, MAX_GROUP)})
                if self._urgent:
                    # Under load, a first token too may wait a moment to share a commit.
                    if len(self._waiting) < BUSY or now >= self._urgent_due:
                        return self._take(set())
                    due = min(due, self._urgent_due)
                self._lock.wait(None if due == math.inf else due - now)
            return set()

    def _take(self, leases: set[Lease]) -> set[Lease]:
        group, self._urgent = leases | self._urgent, set()
        self._urgent_due = time.monotonic() + conf.FLUSH_INTERVAL
        for lease in group:
            self._waiting.pop(lease, None)
        return group


class Batch(NamedTuple):
    lease: Lease
    entries: list[Entry]
    text: str
    """As JSON, encoded once for both the database and the viewers."""


def write_group(leases: set[Lease]) -> set[Lease]:
    """Commit, then publish. Returns the leases whose rows were busy, to be tried again."""
    if not (leases := {lease for lease in leases if lease.has_output}):
        return set()
    require_connection()  # a failure here leaves no doubt, and so costs no lease
    borrowed: dict[Lease, list[Entry]] = {}
    try:
        # On SQLite the one write lock comes first, as it does for a lease's own commits.
        with nullcontext() if connection.vendor == "postgresql" else transaction.atomic():
            for lease in leases:
                if entries := lease.borrow_buffer():
                    borrowed[lease] = entries
            batches = [Batch(*taken, to_json(taken[1])) for taken in borrowed.items()]
            ends = _store(batches) if batches else {}
    except BaseException:
        # The commit may or may not have landed. Recovery carries on from whatever is stored.
        for lease in borrowed:
            lease.lose()
            lease.return_buffer([])
        raise
    notifications = []
    for lease, entries, text in batches:
        if end := ends.get(lease):
            lease.taken_up_to = end
            lease.tail.add(end - len(entries), end, text)
            notifications.append(log_notification(lease.run, end - len(entries), text))
            leases.remove(lease)
        lease.return_buffer([] if end else entries)
    publisher().send(notifications)
    return leases


def _store(batches: list[Batch]) -> dict[Lease, int]:
    """The new length of each log that was appended to. A busy or lost run's is not."""
    if connection.vendor != "postgresql":
        return {batch.lease: end for batch in batches if (end := _store_one(batch))}
    given = {
        "ids": _array(batch.lease.run.pk.hex for batch in batches),
        "epochs": _array(batch.lease.epoch for batch in batches),
        "floors": _array(batch.lease.taken_up_to for batch in batches),
        "counts": _array(len(batch.entries) for batch in batches),
        "texts": "\n".join(batch.text for batch in batches),  # Compact JSON has no line breaks.
        "versions": _array(batch.lease.run.version_id or "NULL" for batch in batches),
        "now": clock.now(),
    }
    return {batches[number - 1].lease: end for number, end in raw.rows(APPEND, given)}


def _array(values: Iterable[int | str]) -> str:
    """Of values that need no quoting. psycopg would examine each one, which is slow."""
    return "{" + ",".join(map(str, values)) + "}"


def _store_one(batch: Batch) -> int | None:
    lease = batch.lease
    run = next(iter(sql.lock_run(lease.run.pk, lease.epoch)), None)
    if run is None or run.log_length < lease.taken_up_to:
        return None
    end = run.log_length + len(batch.entries)
    row = LogBatch(run_id=run.pk, end=end, entries=Encoded(batch.text))
    fields = {"log_length": end, "version_id": run.version_id or lease.run.version_id}
    sql.save_run(run.pk, lease.epoch, fields, row)
    return end
