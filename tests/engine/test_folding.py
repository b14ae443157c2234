"""An ended turn's log is folded into its row, and reads as it did before."""

import json
import random
from datetime import timedelta

import pytest
from django.utils import timezone
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agents_app import tool
from agents_app.cleaning import to_json
from agents_app.engine import changes, folding, log, transitions
from agents_app.engine.lease import Lease
from agents_app.models import LogBatch, Run, Upgrade, runs
from agents_app.services.runs import outputs_of
from agents_app.services.turns import submit
from agents_app.testing import Call, ScriptedModel
from agents_app.turns.requests import record
from tests.turns.support import ask, declare


@pytest.fixture
def published(monkeypatch):
    """Each run's entries by position, as viewers were sent them live."""
    logs, notification = {}, changes.log_notification

    def note(run, start, text):
        logs.setdefault(run.id, {}).update(enumerate(json.loads(text), start))
        return notification(run, start, text)

    monkeypatch.setattr(changes, "log_notification", note)
    return logs


@pytest.fixture
def upgrade(db):
    def at(moment):
        Upgrade.objects.update_or_create(feature="folded_logs", defaults={"migrated_at": moment})
        folding.upgraded_at.cache_clear()

    yield at
    folding.upgraded_at.cache_clear()


def streaming(owner, pieces):
    """A turn that has stored each piece in a batch of its own."""
    run = submit(owner, declare(), "Hi").run
    lease = Lease(transitions.claim(run.id, worker_id=0))
    opening = [{"mark": "open", "stream": "s"}, {"type": "text-start", "id": "0"}]
    for entry in [*opening, *({"type": "text-delta", "id": "0", "delta": p} for p in pieces)]:
        lease.commit(lambda change, entry=entry: change.log(entry))
    return run


def cancelled(run):
    transitions.cancel(run.id)
    run.refresh_from_db()
    return run


@settings(
    derandomize=True,
    max_examples=15,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.text('a "\\\n%é😀\0\ud800', max_size=5), max_size=6))
def test_every_entry_keeps_its_position(owner, published, monkeypatch, pieces):
    monkeypatch.setattr(runs, "PAGE_BYTES", 150)
    run = streaming(owner, pieces)
    before = log.read(run.id)

    assert cancelled(run).folded_log and not run.log.exists()

    whole = log.read(run.id)
    assert whole[: len(before)] == before and len(whole) == run.log_length
    assert published[run.id].items() <= dict(enumerate(whole)).items()
    for start in range(len(whole) + 1):
        assert log.read(run.id, start) == list(log.scan(run.id, start)) == whole[start:]
    assert len(LogBatch.objects.page(run.id, 0)) < len(whole)


def test_a_reader_carries_on_across_the_fold(owner, monkeypatch):
    monkeypatch.setattr(runs, "PAGE_BATCHES", 2)
    run = streaming(owner, "abcdef")
    reader = log.scan(run.id)
    first = [next(reader) for _ in range(3)]
    cancelled(run)
    assert [*first, *reader] == log.read(run.id)


def test_a_list_keeps_the_text_of_a_turn_that_ends_while_it_is_read(owner):
    listed = Run.objects.get(pk=streaming(owner, "ab").pk)
    transitions.cancel(listed.id)
    assert outputs_of([listed]) == {listed.id: "ab"}


def test_the_times_of_marks_are_kept(owner):
    run = streaming(owner, "ab")
    for batch in run.log.all():
        run.log.filter(pk=batch.pk).update(created_at=run.created_at + timedelta(seconds=batch.end))
    batches = log.timed(cancelled(run))
    assert [(time - run.created_at).seconds for time, _entries in batches[:-1]] == [1, 2, 3]
    assert [entry for batch in batches for entry in batch.entries] == log.read(run.id)


def test_a_long_answer_is_not_stored_again(owner):
    chance = random.Random(0)
    pieces = [f"{chance.getrandbits(64):x} " for _ in range(150)]
    run = cancelled(streaming(owner, pieces))
    assert run.output == "".join(pieces)
    assert len(run.folded_log) < len(run.output) / 3


def test_it_outlasts_the_turn_that_its_record_follows_on_from(owner):
    agent = declare(tool(name="ping")(lambda: "pong"))
    with ScriptedModel("One.", Call("ping"), "Two."):
        first, second = ask(owner, agent), ask(owner, agent)
    whole = log.read(second.id)
    assert second.folded_log and "pong" in to_json(whole)

    record.detach(Run.objects.filter(pk=first.pk))

    assert Run.objects.get(pk=second.pk).request_record != second.request_record
    assert log.read(second.id) == whole


def test_entries_that_come_after_the_ending_follow_it(owner):
    run = cancelled(streaming(owner, "ab"))
    whole = [*log.read(run.id), {"mark": "late"}]
    with changes.changing(Run.objects.filter(pk=run.pk)) as change:
        change.log(whole[-1])
    for start in range(len(whole)):
        assert log.read(run.id, start) == list(log.scan(run.id, start)) == whole[start:]


def test_erasing_the_output_erases_it_from_the_log(owner, caplog):
    run = cancelled(streaming(owner, ["A secret"]))
    Run.objects.update(output="Erased")
    assert log.read(run.id) == []
    assert "was edited after it ended" in caplog.text


@pytest.mark.parametrize("limit", ["MAX_CHARS", "MAX_FOLDED_BYTES"])
def test_a_very_large_log_stays_in_its_batches(owner, monkeypatch, limit):
    monkeypatch.setattr(folding, limit, 20)
    run = cancelled(streaming(owner, "ab"))
    assert run.folded_log is None and len(log.read(run.id)) == run.log_length


@pytest.mark.parametrize(("hours", "folded"), [(23, False), (25, True)])
def test_an_earlier_release_can_read_logs_for_a_day_after_an_upgrade(owner, upgrade, hours, folded):
    upgrade(timezone.now() - timedelta(hours=hours))
    run = cancelled(streaming(owner, "ab"))
    in_batches = sum(map(len, run.log.values_list("entries", flat=True)))
    assert in_batches == (0 if folded else run.log_length)
    assert len(log.read(run.id)) == run.log_length
