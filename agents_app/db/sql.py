"""SQL for the queries that every turn makes. Use the ORM for any other.

Building a queryset costs several times as much as running it, and PostgreSQL cannot keep its
plan. Each statement here gives the same answer on SQLite and PostgreSQL. Constants are written
into the text, so that a kept plan can use a partial index.
"""
# ruff: noqa: S608 (only names from the models are formatted into the text, never values)

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from django.db import connection
from django.db.models import Model

from agents_app.conf import conf
from agents_app.models import (
    AgentRecord,
    ApiToken,
    Conversation,
    LogBatch,
    Message,
    Run,
    Schedule,
    ToolCall,
)

from . import raw, writes

# The engine.

# The same rule as RunQuerySet.unblocked, for runs in the queue that this worker has not declined.
CLAIMABLE = """
    SELECT id FROM agents_app_run run
    WHERE queued_epoch = epoch AND ended_at IS NULL
        AND NOT (remind_at IS NOT NULL AND declined_by LIKE %(family)s)
        AND (position IS NULL OR parent_id IS NOT NULL OR NOT EXISTS (
            SELECT 1 FROM agents_app_run
            WHERE conversation_id = run.conversation_id AND position < run.position
                AND ended_at IS NULL AND parent_id IS NULL
        ))
"""
# A run that another worker is claiming is passed over, and not waited for.
HEAD = "ORDER BY share, due_at LIMIT 1 {lock} {skip_locked}"
NEXT_IN_QUEUE = f"""queued_epoch = epoch AND id = COALESCE(
    ({CLAIMABLE} AND priority = %(first)s AND share > %(after_first)s {HEAD}),
    ({CLAIMABLE} AND priority = %(first)s {HEAD}),
    ({CLAIMABLE} AND priority = %(second)s AND share > %(after_second)s {HEAD}),
    ({CLAIMABLE} AND priority = %(second)s {HEAD})
)"""


HAS_WEBHOOKS = """EXISTS (
    SELECT 1 FROM agents_app_webhookendpoint WHERE enabled AND (everyone OR user_id = t.owner_id)
)"""
WITH_A_LOCK = (("limited", "{lock_limit}"), ("has_webhooks", HAS_WEBHOOKS))


def _lock_runs(where: str, **params: Any) -> list[Run]:
    params["limit"] = str(round(conf.LEASE_SECONDS * 1000))
    return raw.select(Run, f"WHERE {where} {{lock}}", params, also=WITH_A_LOCK)


def lock_run(pk: UUID, epoch: int) -> list[Run]:
    """The run, unless its status has changed since it had this epoch."""
    return _lock_runs("id = %(id)s AND epoch = %(epoch)s", id=raw.key(pk), epoch=epoch)


class Next(NamedTuple):
    """The next share's oldest run, of the ``first`` priority or else of the ``second``."""

    family: str  # a pattern for LIKE
    first: str
    after_first: str
    second: str
    after_second: str


def lock_next_run(wanted: Next) -> list[Run]:
    return _lock_runs(NEXT_IN_QUEUE, **wanted._asdict())


# What ``transitions.claim`` does to a run that has no incident, in one trip.
CLAIM = f"""
    WITH next AS MATERIALIZED (
        SELECT id, in_incident FROM agents_app_run WHERE {NEXT_IN_QUEUE} FOR NO KEY UPDATE
    ), claimed AS (
        UPDATE agents_app_run SET
            status = 'running', epoch = epoch + 1, worker_id = %(worker)s,
            queued_epoch = NULL, due_at = NULL, remind_at = NULL, waits_for = '',
            started_at = COALESCE(started_at, %(now)s), log_length = log_length + 1
        WHERE id = (SELECT id FROM next WHERE NOT in_incident)
        RETURNING {raw.columns(Run, "agents_app_run")}
    ), logged AS (
        INSERT INTO agents_app_logbatch (run_id, "end", entries, created_at)
        SELECT id, log_length, %(mark)s, %(now)s FROM claimed
    )
    SELECT claimed.* FROM next LEFT JOIN claimed ON true
"""


def claim_next_run(wanted: Next, worker_id: int, now: datetime, mark: str) -> list[Run | None]:
    """For PostgreSQL. None stands for a run that has an incident, and was left as it was."""
    params = {**wanted._asdict(), "worker": worker_id, "now": now, "mark": mark}
    return [raw.instance(Run, iter(row)) for row in raw.rows(CLAIM, params)]


def any_declined() -> bool:
    """Whether any run matches ``DECLINED``, which is rare outside a deploy."""
    sql = """SELECT 1 FROM agents_app_run WHERE queued_epoch = epoch AND remind_at IS NOT NULL
        AND NOT (declined_by = '') ORDER BY due_at LIMIT 1"""
    return bool(raw.rows(sql, []))


def any_claimable(family: str) -> bool:
    sql = f"{CLAIMABLE} ORDER BY priority, share, due_at LIMIT 1"
    return bool(raw.rows(sql, {"family": f"%{family}%"}))


def any_due(model: type[Model], column: str, moment: datetime) -> bool:
    """For the sweep, which asks several times a second and seldom finds anything."""
    sql = f"SELECT 1 FROM {model._meta.db_table} WHERE {column} <= %s ORDER BY {column} LIMIT 1"
    return bool(raw.rows(sql, [raw.stored(model, {column: moment})[column]]))


def any_rows(*sources: str) -> bool:
    """For housekeeping, which seldom finds anything. Each source is what follows a ``FROM``."""
    tests = " OR ".join(f"EXISTS (SELECT 1 FROM {source})" for source in sources)
    return bool(raw.rows(f"SELECT 1 WHERE {tests}", []))


def next_schedule_after(moment: datetime) -> datetime | None:
    where = "WHERE due_at > %s ORDER BY due_at LIMIT 1"
    found = raw.select(Schedule, where, [connection.ops.adapt_datetimefield_value(moment)])
    return found[0].due_at if found else None


def free_to_refer_to(model: Any, pks: set[Any]) -> set[Any]:
    """Those rows that a new foreign key can name without waiting. They stay so until the commit."""
    if not raw.on_postgresql():
        return pks
    table, key = map(connection.ops.quote_name, (model._meta.db_table, model._meta.pk.column))
    given = {model._meta.pk.get_db_prep_value(pk, connection): pk for pk in pks}
    sql = f"SELECT {key} FROM {table} WHERE {key} = ANY(%s) FOR KEY SHARE SKIP LOCKED"
    return {given[pk] for (pk,) in raw.rows(sql, [list(given)])}


class WorkerState(NamedTuple):
    id: int
    draining: bool
    holds_lock: bool
    expired: bool
    lock_is_gone: bool  # Only PostgreSQL can tell.


ADVISORY_CLASS = 0x61676E74  # "agnt"
WORKERS = """SELECT id, draining, holds_lock, expires_at < {now},
    holds_lock AND id NOT IN ({locked_workers}) FROM agents_app_worker"""


def workers() -> list[WorkerState]:
    rows = raw.rows(WORKERS, {"class": ADVISORY_CLASS})
    return [WorkerState(pk, *map(bool, flags)) for pk, *flags in rows]


class Poll(NamedTuple):
    runs_queued: bool
    runs_held: bool
    runs_due: bool
    schedules_near: bool


# Each subquery reads the first entry of an index.
POLL = """SELECT
    (SELECT MIN(priority) FROM agents_app_run WHERE queued_epoch = epoch) IS NOT NULL,
    (SELECT MIN(worker_id) FROM agents_app_run WHERE worker_id IS NOT NULL) IS NOT NULL,
    (SELECT MIN(remind_at) FROM agents_app_run WHERE remind_at IS NOT NULL) <= {now},
    (SELECT MIN(due_at) FROM agents_app_schedule WHERE due_at IS NOT NULL) <= {in_a_second}
"""


def poll() -> Poll:
    """Whether the sweep has anything to look at."""
    return Poll(*map(bool, raw.rows(POLL, [])[0]))


def renew_worker(pk: int, *, holds_lock: bool) -> bool:
    sql = "UPDATE agents_app_worker SET expires_at = {now_plus}, holds_lock = %s WHERE id = %s"
    return bool(raw.execute(sql, [f"{conf.LEASE_SECONDS:f} seconds", holds_lock, pk])[1])


def workers_of_orphans() -> set[int]:
    """The workers that hold runs and have no row."""
    sql = """SELECT worker_id FROM agents_app_run run WHERE worker_id IS NOT NULL
        AND NOT EXISTS (SELECT 1 FROM agents_app_worker WHERE id = run.worker_id)"""
    return {pk for (pk,) in raw.rows(sql, [])}


def epochs_held_by(worker_id: int) -> dict[UUID, int]:
    rows = raw.rows("SELECT id, epoch FROM agents_app_run WHERE worker_id = %s", [worker_id])
    return {UUID(str(pk)): epoch for pk, epoch in rows}


def save_run(pk: UUID, epoch: int, fields: Mapping[str, Any], batch: LogBatch | None) -> bool:
    """If it returns False, the run no longer has this epoch, and the caller must roll back."""
    if batch:
        writes.add(writes.insertion(batch))
    where = "WHERE id = %s AND epoch = %s"
    return bool(writes.send(writes.update(Run, fields, where, raw.key(pk), epoch)))


def delete_batches(run_id: UUID) -> None:
    sql = "DELETE FROM agents_app_logbatch WHERE run_id = %s"
    writes.add(writes.Write(LogBatch, sql, [raw.key(run_id)]))


# Turns.


def agent_open_to_all(slug: str) -> AgentRecord | None:
    where = """WHERE slug = %s AND enabled AND audience = 'everyone' AND NOT EXISTS (
        SELECT 1 FROM agents_app_agentrecord_groups WHERE agentrecord_id = t.id
    )"""
    return next(iter(raw.select(AgentRecord, where, [slug])), None)


def token(digest: str) -> ApiToken | None:
    """A socket checks its token again before each write."""
    where = "WHERE t.digest = %s AND t.revoked_at IS NULL"
    return next(iter(raw.select(ApiToken, where, [digest], related=("user",))), None)


def conversation(pk: UUID, *, lock: bool = False) -> Conversation | None:
    where = "WHERE id = %s AND deleted_at IS NULL" + (" {lock}" if lock else "")
    return next(iter(raw.select(Conversation, where, [raw.key(pk)])), None)


def conversation_named(**identity: Any) -> Conversation | None:
    """By the keys of its ``owner`` and ``agent``, and its ``tenant`` and ``name``."""
    values = raw.stored(Conversation, identity)
    where = "".join(f'"{column}" = %s AND ' for column in values)
    found = raw.select(Conversation, f"WHERE {where}deleted_at IS NULL", [*values.values()])
    return next(iter(found), None)


def unfinished_runs(conversation_id: UUID, owner_id: Any, key: str) -> list[Run]:
    """The conversation's, and also the owner's run that has this idempotency key."""
    where = """WHERE conversation_id = %s AND ended_at IS NULL
        OR owner_id = %s AND idempotency_key = %s AND NOT (idempotency_key = '')"""
    given = {"conversation": conversation_id, "owner": owner_id, "idempotency_key": key}
    if owner_id is None:  # The key is then the conversation's own.
        del given["owner"]
        where = """WHERE conversation_id = %s
            AND (ended_at IS NULL OR idempotency_key = %s AND NOT (idempotency_key = ''))"""
    return raw.select(Run, where, [*raw.stored(Run, given).values()])


def first_in_line(conversation_id: UUID) -> UUID | None:
    sql = """SELECT id FROM agents_app_run WHERE conversation_id = %s AND ended_at IS NULL
        AND position IS NOT NULL AND parent_id IS NULL ORDER BY position LIMIT 1"""
    rows = raw.rows(sql, [raw.key(conversation_id)])
    return UUID(str(rows[0][0])) if rows else None


def known_message_ids(conversation_id: UUID, ids: list[str]) -> set[str]:
    # Superseded messages and the others each have an index of their own.
    sql = """SELECT uid FROM agents_app_message
        WHERE conversation_id = %(id)s AND uid {in_list} AND (superseded OR NOT superseded)"""
    params = {"id": raw.key(conversation_id), "list": raw.as_list(ids)}
    return {uid for (uid,) in raw.rows(sql, params)}


REPLACE_ANSWER = """ON CONFLICT (conversation_id, position) DO UPDATE
    SET parts = excluded.parts, metadata = excluded.metadata, replays = excluded.replays"""


def add_messages(
    conversation_id: UUID, messages: Sequence[Message], *, replace: bool = False, **fields: Any
) -> None:
    """Store the messages, set the conversation's ``fields`` and raise its revision."""
    rest = ", revision = revision + 1 WHERE id = %s AND deleted_at IS NULL"
    rows = (writes.insertion(message, REPLACE_ANSWER if replace else "") for message in messages)
    writes.add(*rows, writes.update(Conversation, fields, rest, raw.key(conversation_id)))


# Newest first, up to the message that takes their size past a limit.
NEWEST_MESSAGES = """
    SELECT {columns} FROM (
        SELECT {columns}, position AS place,
            SUM({size}) OVER (ORDER BY position DESC) - {size} AS newer
        FROM agents_app_message WHERE {where}
    ) sized WHERE newer < %(bytes)s ORDER BY place DESC
"""
HISTORY = NEWEST_MESSAGES.replace(
    "{columns}", "position, role, parts, replays, replaced_calls"
).replace(
    "{where}",
    """NOT superseded AND (
        conversation_id = %(id)s AND position >= %(start)s AND position < %(end)s
        OR conversation_id = %(id)s AND position {in_list}
    )""",
)
SHOWN = "conversation_id = %(id)s AND NOT superseded AND NOT (uid {in_list})"
# The count bounds the rows that are measured. The offset is a subquery because, shown one beyond
# the usual conversation, PostgreSQL would plan to sort all its messages.
SNAPSHOT = NEWEST_MESSAGES.replace("{columns}", "uid, role, parts, metadata").replace(
    "{where}",
    f"""{SHOWN} AND position >= COALESCE((
        SELECT position FROM agents_app_message WHERE {SHOWN}
        ORDER BY position DESC LIMIT 1 OFFSET (SELECT %(count)s - 1)
    ), 0)""",
)


def history(conversation_id: UUID, start: int, end: int, kept: list[int]) -> list[tuple[Any, ...]]:
    """The messages from ``start`` to ``end`` or at a ``kept`` position, oldest first."""
    params = {"id": raw.key(conversation_id), "start": start, "end": end, "list": raw.as_list(kept)}
    rows = raw.rows(HISTORY, {**params, "bytes": conf.HISTORY_BYTES})
    return [
        (position, role, *(text and json.loads(text) for text in texts))
        for position, role, *texts in reversed(rows)
    ]


def latest_messages(conversation_id: UUID, without: list[str]) -> list[tuple[str, ...]]:
    """What people see, oldest first, with the parts and metadata as JSON text."""
    limits = {"count": conf.SNAPSHOT_MESSAGES, "bytes": conf.SNAPSHOT_BYTES}
    params = {"id": raw.key(conversation_id), "list": raw.as_list(without), **limits}
    return raw.rows(SNAPSHOT, params)[::-1]


# Each of these would otherwise be a query of its own.
TURN_FACTS = {
    "agent_has_groups": "agents_app_agentrecord_groups WHERE agentrecord_id = t.agent_id",
    "has_shared_version": "agents_app_agentversion WHERE agent_id = t.agent_id AND share > 0",
    "has_mcp_links": "agents_app_mcplink WHERE agent_id = t.agent_id",
    "has_compactions": "agents_app_compaction WHERE conversation_id = t.conversation_id",
    "any_endpoint_down": "agents_app_endpointoutage WHERE probe_at > %(horizon)s",
    "has_rivals": """agents_app_release WHERE digest <> %(release)s AND family IN (
        SELECT family FROM agents_app_worker WHERE NOT draining AND expires_at > {now}
    )""",
}
# The position and the record of the latest earlier turn that made a model request.
PREVIOUS_TURN = """(
    SELECT position || ' ' || request_record FROM agents_app_run
    WHERE conversation_id = t.conversation_id AND position < t.position
        AND position > t.position - 1000 AND parent_id IS NULL AND t.parent_id IS NULL
        AND request_record <> '[]' ORDER BY position DESC LIMIT 1
)"""
KNOWN_VERSION = """(
    SELECT id FROM agents_app_agentversion
    WHERE agent_id = t.agent_id AND digest = %(digest)s AND published_at IS NOT NULL
)"""
ABOUT_A_TURN = (
    ("known_version_id", KNOWN_VERSION),
    ("previous_turn", PREVIOUS_TURN),
    *((name, f"EXISTS (SELECT 1 FROM {rows})") for name, rows in TURN_FACTS.items()),
)


def turn(pk: UUID, release: str, horizon: datetime, digest: str = "") -> Any:
    """The run with its owner, agent and conversation, and the attributes in ``ABOUT_A_TURN``.

    ``digest`` is that of the version which it is likely to run.
    """
    moment = connection.ops.adapt_datetimefield_value(horizon)
    params = {"id": raw.key(pk), "release": release, "horizon": moment, "digest": digest}
    where = "WHERE t.id = %(id)s AND t.agent_id IS NOT NULL AND t.conversation_id IS NOT NULL"
    related = ("owner", "agent", "conversation")
    for run in raw.select(Run, where, params, related=related, also=ABOUT_A_TURN):
        facts = vars(run)
        position, _, record = (facts["previous_turn"] or "0 null").partition(" ")
        facts |= {name: bool(facts[name]) for name in TURN_FACTS}
        facts["previous_turn"] = int(position), json.loads(record)
        return run
    raise Run.DoesNotExist


def unsettled_calls(run_id: UUID) -> list[ToolCall]:
    rest = 'WHERE run_id = %s AND settled_at IS NULL ORDER BY step, "index"'
    return raw.select(ToolCall, rest, [raw.key(run_id)])


def update_unsettled_call(run_id: UUID, call_id: str, fields: Mapping[str, Any]) -> bool:
    where = "WHERE id = %s AND run_id = %s AND settled_at IS NULL"
    return bool(writes.send(writes.update(ToolCall, fields, where, call_id, raw.key(run_id))))


def update_call_if_leased(
    run_id: UUID, epoch: int, call_id: str, fields: Mapping[str, Any]
) -> bool:
    """It takes the run's lock and checks its epoch, and so needs no transaction."""
    where = """WHERE id = %s AND settled_at IS NULL
        AND run_id = (SELECT id FROM agents_app_run WHERE id = %s AND epoch = %s {lock})"""
    given = call_id, raw.key(run_id), epoch
    return bool(writes.send(writes.update(ToolCall, fields, where, *given)))


def any_webhook_endpoint(run: Run) -> bool:
    """A run that has just been locked knows already."""
    if "has_webhooks" in vars(run):
        return bool(vars(run)["has_webhooks"])
    sql = f"SELECT {HAS_WEBHOOKS} FROM agents_app_run t WHERE id = %s"
    return any(found for (found,) in raw.rows(sql, [raw.key(run.pk)]))
