"""The writer's group commit, and the buffer that it shares with a lease's own commits."""

import threading

import pytest
from django.db import OperationalError, transaction

from agents_app.agents import versions
from agents_app.engine import log, transitions, wakeups, writer
from agents_app.engine.changes import changing
from agents_app.engine.lease import Lease, LeaseLost
from agents_app.engine.writer import Writer, write_group
from agents_app.models import AgentRecord, Run
from agents_app.threads import start_thread
from benchmarks.stack import wait_until


@pytest.fixture
def lease(db):
    return claim()


def claim(flusher=None):
    with wakeups.muted():
        return Lease(transitions.claim(transitions.accept(kind="test").id, worker_id=0), flusher)


def append(lease, *numbers):
    for number in numbers:
        lease.append({"type": "data-number", "data": number})


def stored(lease):
    length = Run.objects.get(pk=lease.run.pk).log_length
    return [entry["data"] for entry in log.Tail().read(lease.run.pk, 0, length) if "data" in entry]


def test_a_group_is_stored_but_for_a_lease_that_was_taken_over(lease):
    other, stale = claim(), claim()
    with changing(Run.objects.filter(pk=stale.run.pk)) as change:
        transitions.reschedule(change, 60)
    append(lease, 1, 2), append(other, 3), append(stale, 4)
    assert write_group({lease, other, stale}) == {stale}
    assert [stored(one) for one in (lease, other, stale)] == [[1, 2], [3], []]


def test_the_writer_and_a_commit_keep_the_order(lease):
    append(lease, 1)
    write_group({lease})
    append(lease, 2)
    lease.commit(lambda change: change.log({"type": "data-number", "data": 3}))
    append(lease, 4)
    write_group({lease})
    assert stored(lease) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "store", [lambda lease: write_group({lease}), lambda lease: lease.commit(id)]
)
def test_a_version_is_stored_with_the_first_output(lease, store):
    lease.run.version_id = versions.current(AgentRecord.objects.create(slug="versioned")).pk
    append(lease, 1)
    store(lease)
    assert Run.objects.get().version.agent.slug == "versioned"


def test_what_the_writer_gives_back_comes_first(lease):
    append(lease, 1, 2)
    borrowed = lease.borrow_buffer()
    append(lease, 3)
    assert lease.borrow_buffer() == []
    lease.return_buffer(borrowed)
    lease.retract(lambda entry: entry["data"] == 2)
    lease.commit(lambda change: None)
    assert stored(lease) == [1, 3]


def test_a_commit_gives_up_on_a_writer_that_keeps_the_buffer(lease, settings):
    settings.AGENTS_LEASE_SECONDS = 0.01
    append(lease, 1)
    lease.borrow_buffer()
    with pytest.raises(LeaseLost):
        lease.retract(bool)
    assert lease.lost


@pytest.mark.parametrize(("step", "lost"), [("require_connection", False), ("_store", True)])
def test_a_failure_costs_the_lease_only_if_the_commit_may_have_landed(
    lease, monkeypatch, step, lost
):
    def fail(*args):
        monkeypatch.undo()
        raise OperationalError

    monkeypatch.setattr(writer, step, fail)
    append(lease, 1)
    with pytest.raises(OperationalError):
        write_group({lease})
    write_group({lease})
    assert (lease.lost, stored(lease)) == (lost, [] if lost else [1])


def test_nothing_follows_entries_that_were_rolled_back(lease):
    append(lease, 1)
    with transaction.atomic():
        lease.commit(lambda change: None)
        transaction.set_rollback(True)
    append(lease, 2)
    write_group({lease})
    with pytest.raises(LeaseLost):
        lease.commit(lambda change: None)
    assert stored(lease) == []


@pytest.mark.django_db(transaction=True)
def test_entries_that_race_with_commits_are_stored_once_and_in_order(settings):
    settings.AGENTS_FLUSH_INTERVAL = 0.001
    thread = start_thread("writer", (flusher := Writer()).run)
    lease = claim(flusher)
    try:
        for number in range(100):
            append(lease, number)
            threading.Event().wait(0.0005)
            if number % 7 == 0:
                lease.commit(lambda change: None)
        wait_until(lambda: len(stored(lease)) >= 100)
    finally:
        flusher.stop()
        thread.join(20)
    assert stored(lease) == list(range(100))


def test_a_crowd_is_stored_in_groups_with_the_longest_waiting_first(settings, monkeypatch):
    settings.AGENTS_FLUSH_INTERVAL = 0
    monkeypatch.setattr(writer, "MAX_GROUP", 2)
    groups, flusher = [], Writer()

    def note(leases):
        groups.append(leases)
        if len(groups) == 3:
            flusher.stop()
        return set()

    monkeypatch.setattr(writer, "write_group", note)
    for lease in "abacdef":
        flusher.flush_soon(lease, urgent=False)
    flusher.flush_soon("f", urgent=True)
    start_thread("writer", flusher.run).join(20)
    assert groups == [{"a", "b", "f"}, {"c", "d"}, {"e"}]
