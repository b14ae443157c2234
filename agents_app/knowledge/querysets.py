"""Keeps collections in step with the host's querysets.

A saved or deleted row is followed at once. A run compares everything now and then, which catches
what sends no signal, such as ``update()``, and what a crash lost just after a commit.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.db.models import Model, Q, QuerySet
from django.db.models.signals import post_delete, post_save
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.cleaning import clean_text
from agents_app.db.connections import is_outage
from agents_app.engine import transitions
from agents_app.engine.kinds import Failure, Kind, NotDeployed
from agents_app.engine.lease import Lease
from agents_app.engine.runner import supervised
from agents_app.errors import AgentsError, NotFound
from agents_app.models import Collection, Document, Run
from agents_app.tools.citations import Citation
from agents_app.tools.results import as_error

from . import documents
from .reading import one_line

logger = logging.getLogger(__name__)

SYNC = "knowledge_sync"
SYNC_SECONDS = 900
BATCH = 100


@dataclass(frozen=True)
class Entry:
    """A row as a document. ``url`` is where the original can be read."""

    title: str
    text: str
    url: str = ""
    tenant: str = ""


@dataclass(frozen=True, eq=False)
class Followed:
    name: str
    queryset: QuerySet[Any]
    describe: Callable[[Any], Entry]
    groups: Sequence[str]

    @property
    def prefix(self) -> str:
        return f"{self.queryset.model._meta.label_lower}:"

    @property
    def documents(self) -> QuerySet[Document]:
        """In the site's collection, and in every tenant's."""
        rows = Document.objects.filter(origin=Document.Origin.QUERYSET)
        return rows.filter(collection__name=self.name, key__startswith=self.prefix)

    def entry_for(self, row: Model) -> Entry:
        given = self.describe(row)
        if not isinstance(given, Entry):
            raise TypeError(f"A row must be described by an Entry, not {type(given).__name__}.")
        title, text = one_line(str(given.title or row)), clean_text(str(given.text or ""))
        tenant = "" if given.tenant is None else str(given.tenant)
        return Entry(title, text.strip() or title, Citation("", given.url).link, tenant)

    def limit(self) -> None:
        """For collections that were made before the groups were declared, or in another way."""
        for collection in (
            Collection.objects.filter(name=self.name, groups=None) if self.groups else ()
        ):
            # First, so that it is closed even if a group does not exist.
            Collection.objects.filter(pk=collection.pk).update(limited=True)
            try:
                collection.groups.add(*documents.groups_named(self.groups))
            except NotFound as error:
                logger.warning("Only superusers can search %s. %s", collection, error)

    def follow(self, pk: Any) -> None:
        """Make the documents agree with the row as it is now."""
        key, row = f"{self.prefix}{pk}", self.queryset.filter(pk=pk).first()
        entry = None if row is None else self.entry_for(row)
        stored = self.documents.filter(key=key)
        documents.remove(stored.exclude(collection__tenant=entry.tenant) if entry else stored)
        if entry:
            self.limit()
            collection = documents.collection_named(self.name, entry.tenant, self.groups)
            origin = Document.Origin.QUERYSET
            documents.put(collection, key, entry.text.encode(), origin, entry.title, entry.url)

    def on_change(self, sender: type[Model], instance: Model, using: str, **kwargs: Any) -> None:
        pk = instance.pk  # which a deletion clears before it commits
        transaction.on_commit(lambda: self.follow(pk), using, robust=True)


followed: dict[tuple[str, str], Followed] = {}


def keep_in_step(
    collection: str,
    queryset: QuerySet[Any],
    describe: Callable[[Any], Entry],
    *,
    groups: Sequence[str] = (),
) -> None:
    """Keep a document in the collection for each row of the queryset. Call it in ``agents.py``.

    Each collection of that name that has no groups is limited to ``groups``, given by name.
    """
    if not isinstance(queryset, QuerySet) or queryset.query.is_sliced:
        raise ImproperlyConfigured("keep_in_step needs a queryset that is not sliced.")
    if not callable(describe) or isinstance(groups, str):
        raise ImproperlyConfigured("keep_in_step needs a function of a row, and a list of groups.")
    try:
        documents.check_name(collection)
    except AgentsError as error:
        raise ImproperlyConfigured(str(error)) from None
    source = Followed(collection, queryset, describe, groups)
    followed[collection, source.prefix] = source  # Signals hold it weakly, so the old one goes.
    for model in {queryset.model, queryset.model._meta.concrete_model}:
        for signal in (post_save, post_delete):
            signal.connect(source.on_change, sender=model)


def sources_of(name: str) -> list[Followed]:
    return [source for source in followed.values() if source.name == name]


def start_sync(name: str) -> Run:
    return transitions.accept(kind=SYNC, share=documents.INDEXING, input={"name": name})


def sweep() -> None:
    for source in followed.values():
        source.limit()
        now = clock.now()
        due = Q(synced_at=None) | Q(synced_at__lte=now - timedelta(seconds=SYNC_SECONDS))
        try:
            collection = documents.collection_named(source.name, "", source.groups)
        except AgentsError as error:
            logger.warning("The collection %s cannot be created. %s", source.name, error)
            continue
        if (row := Collection.objects.filter(due, pk=collection.pk)).exists():
            with transaction.atomic():
                if row.update(synced_at=now):
                    start_sync(source.name)


class SyncKind(Kind):
    """It starts again after an interruption, which costs little: unchanged rows are skipped."""

    event_prefix = "indexing"

    def execute(self, lease: Lease) -> None:
        name = lease.run.input["name"]
        if not (sources := sources_of(name)):
            raise NotDeployed(f"No queryset is declared for the collection “{name}”.")
        problems = [
            problem
            for source in sources
            for problem in supervised(lease, partial(_compare, source, lease))
        ]
        if problems:
            message = _("Rows that could not be read: %(count)d. The first is %(first)s")
            details = {"count": len(problems), "first": problems[0]}
            raise Failure(message % details, "rows", SYNC)
        lease.commit_patiently(transitions.complete)


def _compare(source: Followed, lease: Lease) -> list[str]:
    """Returns what went wrong. One row's trouble does not hold up the others."""
    source.limit()
    columns = source.documents.values_list("key", "collection__tenant", "digest")
    stored = {key: (tenant, digest) for key, tenant, digest in columns}
    problems: list[str] = []
    rest = rows = source.queryset.order_by("pk")
    while batch := list(rest[:BATCH]):
        lease.checkpoint()
        for row in batch:
            known = stored.pop(key := f"{source.prefix}{row.pk}", None)
            try:
                entry = source.entry_for(row)
                digest = documents.digest_of(entry.text.encode(), entry.title, entry.url)
                if known != (entry.tenant, digest):
                    source.follow(row.pk)
            except Exception as error:
                if is_outage(error):
                    raise
                problems.append(key if problems else f"{key}. {as_error(error, lease.run, SYNC)}")
        rest = rows.filter(pk__gt=batch[-1].pk)
    for key in stored:
        source.follow(key.removeprefix(source.prefix))
    return problems
