"""Filling datasets, from runs and from files. The caller has checked the admin's permissions."""

from collections import Counter
from functools import cache, partial
from hashlib import sha256
from typing import Any, NamedTuple

from django.db import transaction
from django.utils.translation import gettext as _

from agents_app.auth.tenants import belongs
from agents_app.cleaning import to_json
from agents_app.errors import Conflict, Forbidden, TooLarge
from agents_app.evaluation import case_fields, dataset_files, from_runs
from agents_app.models import Case, Dataset, Run

BATCH = 50


class Import(NamedTuple):
    new: list[Case]
    already_there: int
    distrusted: int
    """The cases whose ``context`` has become the client's."""


def may_act_as_anyone(staff: Any) -> bool:
    """A case's live tools run with its user's rights, and trust its context from the server."""
    return bool(getattr(staff, "is_superuser", False))


def may_rewrite(staff: Any, case: Case) -> bool:
    """Whether they may choose what the case asks, which would be to borrow its user's rights."""
    is_own = case.user_id in (None, staff.pk) and not (case.visitor or case.context)
    return is_own or may_act_as_anyone(staff)


def usual_name(run: Run) -> str:
    """Of the dataset that a run goes to if none is chosen."""
    return run.agent.slug if run.agent else ""


def add_run(run: Run, dataset: Dataset | None = None) -> tuple[Case, bool]:
    """Returns the run's case in that dataset, and whether it is new."""
    if dataset and dataset.tenant != run.tenant:
        raise Conflict(_("The dataset is not in the run's tenant."))
    case = from_runs.case_of(run)
    with transaction.atomic():
        if dataset is None:
            dataset = Dataset.objects.get_or_create(name=usual_name(run), tenant=run.tenant)[0]
        _lock(dataset)
        if existing := dataset.cases.filter(source_run=run).first():
            return existing, False
        check_room(dataset, 1)
        case.dataset = dataset
        case.save()
    return case, True


def read_file(staff: Any, tenant: str, name: str, data: bytes) -> list[Case]:
    """Refuses a file that names a user whom they may not act as."""
    return dataset_files.read(name, data, cache(partial(_user_for, staff, tenant)))


def plan_import(staff: Any, dataset: Dataset, cases: list[Case]) -> Import:
    """Leaves out the cases that the dataset, which may be unsaved, has already in every column."""
    stored = Counter(map(_digest, dataset.cases.iterator(BATCH)) if dataset.pk else ())
    new, distrusted = [], 0
    for case in cases:
        distrust = bool(case.context) and not (may_act_as_anyone(staff) or stored[_digest(case)])
        if distrust:
            case.context, case.client_context = {}, case.client_context | case.context
        if stored[digest := _digest(case)]:
            stored[digest] -= 1
        else:
            new.append(case)
            distrusted += distrust
    check_room(dataset, len(new))
    return Import(new, len(cases) - len(new), distrusted)


def add_cases(dataset: Dataset, cases: list[Case]) -> None:
    for case in cases:
        case.dataset = dataset
    Case.objects.bulk_create(cases, batch_size=BATCH)


def check_room(dataset: Dataset, more: int) -> None:
    if (dataset.cases.count() if dataset.pk else 0) + more > dataset_files.MAX_CASES:
        raise TooLarge(_("A dataset holds at most %d cases.") % dataset_files.MAX_CASES)


def _user_for(staff: Any, tenant: str, name: str) -> Any:
    if name != staff.get_username() and not may_act_as_anyone(staff):
        raise Forbidden(_("Only a superuser may make a case run as another “user”."))
    user = dataset_files.user_named(name)
    if not belongs(user, tenant):
        raise Forbidden(_("“%s” does not belong to the dataset's tenant.") % name)
    return user


def _lock(dataset: Dataset) -> None:
    list(Dataset.objects.filter(pk=dataset.pk).select_for_update().values_list("pk"))


def _digest(case: Case) -> bytes:
    return sha256(to_json([getattr(case, name) for name in case_fields.CHECKS]).encode()).digest()
