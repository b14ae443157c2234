"""When a run's log is folded: moved from its batches to its row, in the update that ends it."""

import json
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import cache

from django.db import DEFAULT_DB_ALIAS

from agents_app import clock, folded_logs
from agents_app.cleaning import to_json
from agents_app.models import Run, Upgrade

from .log import Batch

# To a process of an earlier release a folded log looks expired, so a deploy gets this long.
DEPLOY_TIME = timedelta(days=1)
# A folded log is read whole, and comes with its run's row. A larger one stays in its batches.
MAX_CHARS = 1_000_000
MAX_FOLDED_BYTES = 100_000


@cache
def upgraded_at() -> datetime | None:
    """None if no earlier release has used this database."""
    upgrades = Upgrade.objects.using(DEFAULT_DB_ALIAS).filter(feature="folded_logs")
    return upgrades.values_list("migrated_at", flat=True).first()


def times(run: Run, batches: list[Batch], streamed_keys: Collection[str]) -> list[int]:
    """For the admin's timeline, as ``Unfolded.times`` has them."""
    found, end = list[int](), 0
    for committed_at, entries in batches:
        end += len(entries)
        if any(entry.keys().isdisjoint(streamed_keys) for entry in entries):
            found += end, (committed_at - run.created_at) // timedelta(milliseconds=1)
    return found


def folded(run: Run, stored_json: str, times: list[int], last_json: str) -> bytes | None:
    """An ended run's log, from its stored entries and its last. None if it is to stay as it is."""
    if (upgraded := upgraded_at()) and clock.now() < upgraded + DEPLOY_TIME:
        return None
    if len(stored_json) + len(last_json) > MAX_CHARS:
        return None
    whole = ",".join(batch[1:-1] for batch in (stored_json, last_json) if batch != "[]")
    output, record = json.loads(to_json([run.output, run.request_record]))  # as they will be read
    known = folded_logs.known(run.id, run.request_id, output, record)
    data = folded_logs.fold(f"[{whole}]", times, known)
    return data if len(data) <= MAX_FOLDED_BYTES else None
