"""The engine with a kind of run that is neither a turn nor a workflow."""

import pytest
from django.utils import timezone

from agents_app.engine import kinds, log, transitions
from agents_app.engine.changes import changing
from agents_app.engine.execution import execute
from agents_app.engine.lease import Lease, LeaseLost
from agents_app.models import Run


class Pausing(kinds.Kind):
    def execute(self, lease):
        lease.commit(transitions.suspend)


def claim(run):
    Run.objects.filter(pk=run.pk).update(due_at=timezone.now())
    return Lease(transitions.claim(run.id, worker_id=0))


def attempt(run):
    execute(claim(run))
    run.refresh_from_db()
    return run.status


def test_of_two_claims_one_wins(db):
    run = transitions.accept(kind="test")
    assert [bool(transitions.claim(run.id, worker_id)) for worker_id in (1, 2)] == [True, False]


def test_a_lease_that_was_taken_over_writes_nothing(db):
    run = transitions.accept(kind="test")
    first = claim(run)
    with changing(Run.objects.filter(pk=run.pk)) as change:
        transitions.reschedule(change)
    second = claim(run)

    first.append({"said": "stale"})
    with pytest.raises(LeaseLost):
        first.commit(transitions.complete)
    second.append({"said": "fresh"})
    second.commit(transitions.complete)

    assert [entry["said"] for entry in log.read(run.id) if "said" in entry] == ["fresh"]


@pytest.mark.parametrize(("ran_between", "status"), [(False, "failed"), (True, "waiting")])
def test_only_an_unbroken_wait_for_a_deploy_counts(db, settings, monkeypatch, ran_between, status):
    run = transitions.accept(kind="test")
    assert attempt(run) == "waiting"
    if ran_between:
        with monkeypatch.context() as deployed:
            deployed.setitem(kinds._kinds, "test", Pausing())
            attempt(run)
    settings.AGENTS_DEPLOY_WAIT = 1e-6
    assert attempt(run) == status
