"""A run's log: a list of JSON entries, stored in batches until it is folded.

An entry with a ``mark`` key records something that happened to the run. Any other is output.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Q

from agents_app import clock
from agents_app.models import LogBatch, Run
from agents_app.models.runs import PAGE_BATCHES, folded_before

Entry = dict[str, Any]

# An entry is read whole, so a fast stream's pieces are not joined without end.
JOINED_CHARS = 16_000


def read(run_id: UUID, start: int = 0) -> list[Entry]:
    """The entries from position ``start`` on. An expired log has none."""
    later = LogBatch.objects.filter(run=run_id, end__gt=start).order_by("end")
    batches = list(later.values_list("end", "entries"))
    entries = folded_before(run_id, start, batches)
    for end, batch in batches:
        entries += batch[max(0, start - (end - len(batch))) :]
    return entries


def scan(run_id: UUID, start: int = 0) -> Iterator[Entry]:
    """Like ``read``, but holds one page at a time."""
    while entries := LogBatch.objects.page(run_id, start):
        yield from entries
        start += len(entries)


def scan_many(run_ids: Collection[UUID]) -> Iterator[tuple[UUID, list[Entry]]]:
    """Each batch of these logs, in order. Short logs share one query.

    Of a log that has been folded it gives nothing, or only the start if that happens meanwhile.
    """
    batches = LogBatch.objects.filter(run__in=run_ids).order_by("run_id", "end")
    later = Q()
    while True:
        rows = list(batches.filter(later).values_list("run", "end", "entries")[:PAGE_BATCHES])
        yield from ((run_id, entries) for run_id, _end, entries in rows)
        if len(rows) < PAGE_BATCHES:
            return
        run_id, end, _entries = rows[-1]
        later = Q(run__gt=run_id) | Q(run=run_id, end__gt=end)


class Batch(NamedTuple):
    committed_at: datetime
    entries: list[Entry]


def stored_batches(run_id: UUID) -> list[Batch]:
    rows = LogBatch.objects.filter(run=run_id).order_by("end")
    return [Batch(*row) for row in rows.values_list("created_at", "entries")]


def timed(run: Run) -> list[Batch]:
    """The whole log, with its times. Folding keeps none for a batch of streamed pieces alone."""
    batches, start = [], 0
    later = stored_batches(run.id)
    entries, times = Run.objects.unfolded_log(run.id)
    for end, after in zip(times[::2], times[1::2], strict=True):
        batches.append(Batch(run.created_at + timedelta(milliseconds=after), entries[start:end]))
        start = end
    if entries:
        batches.append(Batch(run.ended_at or clock.now(), entries[start:]))
    return batches or later


class Tail:
    """The batches that this process has committed to one log, which it need not read back."""

    def __init__(self) -> None:
        self._batches: dict[int, tuple[int, str, datetime]] = {}

    def add(self, start: int, end: int, entries_json: str) -> None:
        self._batches[start] = (end, entries_json, clock.now())

    def read(self, run_id: UUID, start: int, end: int) -> list[Entry]:
        """Up to ``end`` at least. The database is asked if another process wrote any of them."""
        found, position = [], start
        while position < end and position in self._batches:
            position, entries_json, _time = self._batches[position]
            found.append(entries_json[1:-1])
        if not found or position < end:
            return read(run_id, start)
        return list(json.loads(f"[{','.join(found)}]"))

    def batches(self, run_id: UUID, end: int) -> list[Batch]:
        """Like ``read`` from the start, but batch by batch."""
        found, position = [], 0
        while position < end and position in self._batches:
            position, entries_json, time = self._batches[position]
            found.append(Batch(time, json.loads(entries_json)))
        return found if position >= end else stored_batches(run_id)


def coalesce(entries: Iterable[Entry], keys: Collection[str]) -> list[Entry]:
    """Join neighbours that differ only in their piece of streamed text, under one of ``keys``."""
    joined: list[Entry] = []
    key = ""  # of the text in the last of them
    for entry in entries:
        if key and key in entry:
            last, text = joined[-1], joined[-1][key]
            if len(text) < JOINED_CHARS and entry | {key: text} == last:
                last[key] = text + entry[key]
                continue
        key = next(filter(entry.__contains__, keys), "")
        joined.append(entry.copy() if key else entry)
    return joined
