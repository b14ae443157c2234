"""The transaction in which a run is locked and changed, and its log grows."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

from django.db import connection, transaction
from django.db.models import Func, QuerySet, TextField, Value

from agents_app.cleaning import to_json
from agents_app.conf import conf
from agents_app.db import sql, writes
from agents_app.models import LogBatch, Run, Status
from agents_app.models.fields import Encoded
from agents_app.realtime.publish import log_notification, publish_on_commit

from . import folding, log

R = TypeVar("R", bound="QuerySet[Any, Any]")
# Finds and locks one run, with a statement of ``db.sql``.
Locker = Callable[[], list[Run]]

_thread = threading.local()


class Change:
    """A locked run. Fields and log entries set here commit together, and are published after."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.entries: list[log.Entry] = []
        self.tail = log.Tail()
        self._fields: dict[str, Any] = {}
        self._epoch = run.epoch
        self._to_fold: tuple[str, list[int]] | None = None

    def set(self, **fields: Any) -> None:
        self._fields.update(fields)
        for name, value in fields.items():
            setattr(self.run, name, value)

    def log(self, *entries: log.Entry) -> None:
        self.entries += entries

    def read_log(self, start: int = 0) -> list[dict[str, Any]]:
        """The stored entries from ``start`` on, then those that this change adds."""
        run = self.run
        stored = self.tail.read(run.id, start, run.log_length) if start < run.log_length else []
        return stored + self.entries

    def read_log_to_fold(self, streamed_keys: Collection[str]) -> list[dict[str, Any]]:
        """``read_log`` for a change that ends the run, whose log is then folded as it is saved."""
        batches = self.tail.batches(self.run.id, self.run.log_length)
        stored = [entry for batch in batches for entry in batch.entries]
        if len(stored) == self.run.log_length:
            self._to_fold = to_json(stored), folding.times(self.run, batches, streamed_keys)
        return stored + self.entries

    def save(self) -> None:
        run, start, text = self.run, self.run.log_length, to_json(self.entries)
        batch = None
        if self.entries:
            self.set(log_length=start + len(self.entries))
            if self._to_fold and (folded := folding.folded(run, *self._to_fold, text)):
                self.set(folded_log=folded)
                sql.delete_batches(run.id)
            else:
                batch = LogBatch(run_id=run.id, end=run.log_length, entries=Encoded(text))
        if self._fields and not sql.save_run(run.id, self._epoch, self._fields, batch):
            raise RuntimeError(f"Run {run.id} changed while it was locked.")
        if self.entries:
            transaction.on_commit(partial(self.tail.add, start, run.log_length, text))
            # While it runs, more is about to follow, and one message can carry both.
            publish_on_commit(log_notification(run, start, text), soon=run.status == Status.RUNNING)


def locked(rows: R, *, skip_locked: bool = False) -> R:
    """Lock these rows for the rest of the transaction."""
    rows = rows.select_for_update(no_key=True, skip_locked=skip_locked)
    if connection.vendor != "postgresql":
        return rows
    # A process frozen mid-transaction would keep the lock, and so block its own takeover.
    setting = Value("idle_in_transaction_session_timeout")
    limit = Value(str(round(conf.LEASE_SECONDS * 1000)))
    return rows.annotate(
        lock_limit=Func(
            setting, limit, Value(True), function="set_config", output_field=TextField()
        )
    )


def lock_free(rows: QuerySet[Any], pks: Iterable[Any]) -> list[Any]:
    """Lock those of these rows that nobody else holds, and return their keys."""
    return [row[0] for row in locked(rows.filter(pk__in=pks).values_list("pk"), skip_locked=True)]


@contextmanager
def changing(runs: QuerySet[Run] | Locker, *, skip_locked: bool = False) -> Iterator[Change | None]:
    """Lock and change the one run that matches. Yields None if none does."""
    with writes.atomic():
        found = runs() if callable(runs) else list(locked(runs, skip_locked=skip_locked))
        underway: dict[UUID, Change] = vars(_thread).setdefault("changes", {})
        if not found or found[0].pk in underway:
            # A walk through a tree of runs may come back to one that is already being changed.
            yield underway[found[0].pk] if found else None
            return
        change = underway[found[0].pk] = Change(found[0])
        try:
            yield change
            change.save()
        finally:
            del underway[change.run.pk]
