"""Asks the host which tenants the owners of due schedules belong to. A slow answer delays one."""

from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from django.contrib.auth import get_user_model
from django.db import transaction
from django.db.models import QuerySet

from agents_app.auth import tenants
from agents_app.engine import runner
from agents_app.engine.changes import locked
from agents_app.models import Schedule
from agents_app.threads import PerProcess

PATIENCE = 0.1

_asked = PerProcess(dict[Any, Future[frozenset[str]]])


def ask(due: QuerySet[Schedule], limit: int) -> dict[Any, frozenset[str]]:
    """The tenants of each owner for whom an answer has come. A later call collects the others.

    At most ``limit`` questions are open. More would run out of time as they waited for a
    connection, and that counts as a refusal.
    """
    asked = _asked()
    room = max(limit - len(asked), 0)
    unasked = due.exclude(tenant="").exclude(owner=None).exclude(owner__in=list(asked))
    with transaction.atomic():  # only to pass over the rows that another worker is firing
        owners = {row[0] for row in locked(unasked.values_list("owner"), skip_locked=True)[:room]}
    jobs = {
        user.pk: runner.prepare(partial(tenants.tenants_of, user), runner.Lane.BRIEF).submit()
        for user in get_user_model()._base_manager.filter(pk__in=owners)
    }
    asked.update(jobs)
    wait(jobs.values(), PATIENCE)
    return collect()


def collect() -> dict[Any, frozenset[str]]:
    """An answer is given out once, so that none is used after it has grown old."""
    asked = _asked()
    answered = {pk: asked.pop(pk, None) for pk, job in asked.copy().items() if job.done()}
    return {pk: job.result() for pk, job in answered.items() if job}
