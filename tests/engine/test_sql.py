"""The hand-written SQL gives what the ORM gives."""

from contextlib import closing, suppress
from datetime import timedelta

import pytest
from django.contrib.auth import get_user_model
from django.db import IntegrityError, OperationalError, connection, transaction

from agents_app import clock
from agents_app.auth import tokens
from agents_app.db import raw, sql, writes
from agents_app.db.connections import is_outage
from agents_app.engine import transitions
from agents_app.models import Conversation, LogBatch, Message, Run, Schedule, Worker
from agents_app.services.turns import submit
from tests.turns.support import declare

AWKWARD = "100% '; -- %s \\ {lock} é"


@pytest.fixture
def run(owner):
    return submit(owner, declare(), AWKWARD, idempotency_key="key").run


def fields_of(row):
    values = {field.attname: getattr(row, field.attname) for field in row._meta.concrete_fields}
    return {name: (type(value), value) for name, value in values.items()}


def test_rows_are_the_same_as_the_orms(run):
    expected, turn = Run.objects.get(), sql.turn(run.pk, "", clock.now())
    for found in (
        turn,
        *sql.lock_run(run.pk, 0),
        *sql.unfinished_runs(run.pk, run.owner_id, "key"),
    ):
        assert fields_of(found) == fields_of(expected)
    assert fields_of(turn.owner) == fields_of(expected.owner)
    assert fields_of(turn.agent) == fields_of(expected.agent)
    for found in (turn.conversation, sql.conversation(run.conversation_id, lock=True)):
        assert fields_of(found) == fields_of(expected.conversation)
    assert all(getattr(turn, fact) is False for fact in sql.TURN_FACTS)
    said = Message.objects.values_list("position", "role", "parts", "replays", "replaced_calls")
    assert sql.history(run.conversation_id, 0, 1, []) == list(said)
    assert sql.history(run.conversation_id, 1, 1, [0]) == list(said)


def test_the_poll_sees_each_kind_of_work(run):
    def seen():
        return {name for name, found in sql.poll()._asdict().items() if found}

    Run.objects.update(remind_at=clock.now() + timedelta(hours=1))
    Schedule.objects.create(due_at=clock.now() + timedelta(hours=1))
    assert seen() == {"runs_queued"}
    Run.objects.update(remind_at=clock.now() - timedelta(seconds=1))
    assert seen() == {"runs_queued", "runs_due"}
    transitions.claim(run.pk, 7)
    assert (seen(), sql.workers_of_orphans()) == ({"runs_held"}, {7})
    transitions.cancel(run.pk)
    assert seen() == set()
    Schedule.objects.update(due_at=clock.now() + timedelta(seconds=0.5))
    assert seen() == {"schedules_near"}


def test_workers_and_their_runs(run):
    live, dead = (
        Worker.objects.create(pid=1, expires_at=clock.now() + timedelta(minutes=minutes))
        for minutes in (1, -1)
    )
    assert {w.id: w.expired for w in sql.workers()} == {live.pk: False, dead.pk: True}
    transitions.claim(run.pk, live.pk)
    assert (sql.epochs_held_by(live.pk), sql.epochs_held_by(dead.pk)) == ({run.pk: 1}, {})


def test_a_save_cleans_its_values_and_needs_the_epoch(run):
    fields = {"error": f"{AWKWARD}\0", "output": {"n": float("nan")}}
    assert sql.save_run(run.pk, 0, fields, LogBatch(run=run, end=1, entries=[{}]))
    assert not sql.save_run(run.pk, 1, {"error": ""}, LogBatch(run=run, end=2, entries=[{}]))
    run.refresh_from_db()
    assert (run.error, run.output) == (f"{AWKWARD}\ufffd", {"n": None})


def test_a_claim_in_one_statement_stores_what_any_other_claim_does(run):
    def stored_by(claim):
        with transaction.atomic():
            claimed = claim()
            (row,) = Run.objects.values()
            assert row == {name: getattr(claimed, name) for name in row}
            assert row.pop("started_at")
            stored = row, list(LogBatch.objects.values_list("end", "entries"))
            transaction.set_rollback(True)
        return stored

    wanted = sql.Next("nobody", run.priority, "", run.priority, "")
    quick = stored_by(lambda: transitions.claim_next(wanted, 7))
    assert quick == stored_by(lambda: transitions.claim(run.pk, 7))


def retitle(run, title):
    where = "WHERE id = %s"
    writes.add(writes.update(Conversation, {"title": title}, where, raw.key(run.conversation_id)))


def test_a_write_that_is_held_back_is_seen_by_the_next_query_and_kept_in_order(run):
    with writes.atomic():
        retitle(run, "First")
        assert Conversation.objects.get().title == "First"
        retitle(run, "Second")
        retitle(run, "Third")
    assert Conversation.objects.get().title == "Third"


@pytest.mark.parametrize("inner", [transaction.atomic, writes.atomic])
def test_a_rollback_takes_only_its_own_held_writes(run, inner):
    with writes.atomic():
        retitle(run, "Kept")
        with suppress(ZeroDivisionError), inner():
            retitle(run, "Undone")
            raise ZeroDivisionError
    assert Conversation.objects.get().title == "Kept"


@pytest.mark.parametrize("inner", [transaction.atomic, writes.atomic])
def test_a_held_write_that_clashes_fails_its_own_block_only(run, inner):
    clash = Message(conversation_id=run.conversation_id, position=0, uid="other", role="user")
    with writes.atomic():
        retitle(run, "Kept")
        with pytest.raises(IntegrityError), inner():
            writes.add(writes.insertion(clash))
    assert Conversation.objects.get().title == "Kept"


def test_a_message_that_clashes_changes_nothing(run):
    clash = Message(conversation_id=run.conversation_id, position=0, uid="other", role="user")
    with pytest.raises(IntegrityError), transaction.atomic():
        sql.add_messages(run.conversation_id, [clash], title="Changed")
    assert Conversation.objects.get().title != "Changed"


@pytest.mark.skipif(connection.vendor != "postgresql", reason="Only PostgreSQL keeps plans.")
def test_a_migration_under_a_running_process_breaks_no_turn(transactional_db, run):
    def widen(length):
        with closing(connection.copy()) as migrating, migrating.cursor() as cursor:
            cursor.execute(f"ALTER TABLE agents_app_conversation ALTER name TYPE varchar({length})")

    pk = run.conversation_id
    assert sql.conversation(pk, lock=True)
    widen(200)
    assert sql.conversation(pk, lock=True)
    widen(128)
    with pytest.raises(OperationalError) as raised, transaction.atomic():
        sql.conversation(pk, lock=True)
    with transaction.atomic():
        assert is_outage(raised.value) and sql.conversation(pk, lock=True)


class UsersOnAReplica:
    def db_for_read(self, model, **hints):
        return "replica" if model is get_user_model() else None


@pytest.mark.parametrize("own_fields", [False, True])
def test_a_user_is_never_read_from_a_replica(run, owner, settings, monkeypatch, own_fields):
    secret = tokens.create(owner)[1]
    monkeypatch.setattr(raw, "_is_plain", lambda model: not own_fields)
    settings.DATABASE_ROUTERS = [UsersOnAReplica()]
    assert sql.turn(run.pk, "", clock.now()).owner == owner
    assert tokens.authenticate(secret) == owner


def test_a_hosts_execute_wrapper_is_given_a_whole_cursor(run):
    seen = []

    def wrapper(execute, text, params, many, context):
        result = execute(text, params, many, context)
        seen.append((context["cursor"].rowcount, context["cursor"].connection))
        return result

    with connection.execute_wrapper(wrapper):
        assert sql.save_run(run.pk, 0, {"error": "Seen"}, None)
    assert seen == [(1, connection.connection)]
