"""Puts documents into collections, and sees to it that a run will index them.

Whoever adds a document holds its collection's lock, and so does the run as it ends. The run
therefore either sees the document, or has ended and is replaced. A run's lock is taken first.
"""

from collections.abc import Iterable
from hashlib import sha256
from pathlib import PurePosixPath

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from agents_app.cleaning import clean_text, to_json
from agents_app.engine import transitions
from agents_app.engine.changes import locked
from agents_app.engine.origin import refuse_in_trial
from agents_app.errors import InvalidInput, NotFound, TooLarge
from agents_app.models import Collection, Document, Run

from .reading import one_line

INDEXING = "indexing"
MAX_DOCUMENT_BYTES = 50_000_000
MAX_KEY_CHARS = 500


def collection_named(name: str, tenant: str = "", groups: Iterable[str] = ()) -> Collection:
    """It is created if need be, and only then limited to the groups, which are given by name."""
    if found := Collection.objects.filter(name=clean_text(name), tenant=clean_text(tenant)).first():
        return found
    check_name(name, tenant)
    members = groups_named(groups)
    with transaction.atomic():
        collection, created = Collection.objects.get_or_create(name=name, tenant=tenant)
        if created and members:
            collection.groups.add(*members)
    return collection


def check_name(name: str, tenant: str = "") -> None:
    try:
        Collection(name=name, tenant=tenant).clean_fields()
    except ValidationError as error:
        field, (problem, *_others) = next(iter(error.message_dict.items()))
        message = _("A collection cannot have that %(field)s. %(problem)s")
        raise InvalidInput(message % {"field": field, "problem": problem}) from None


def groups_named(names: Iterable[str]) -> list[int]:
    wanted = set(names)
    rows = apps.get_model("auth", "Group").objects.filter(name__in=wanted)
    found = dict(rows.values_list("name", "pk"))
    if missing := wanted - found.keys():
        raise NotFound(_("There is no group named “%s”.") % min(missing))
    return list(found.values())


def check_size(name: str, size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        message = _("“%(name)s” is larger than the limit of %(limit)d bytes.")
        raise TooLarge(message % {"name": name, "limit": MAX_DOCUMENT_BYTES})


def digest_of(data: bytes, title: str = "", url: str = "") -> str:
    return sha256(to_json([title, url]).encode() + data).hexdigest()


def put(
    collection: Collection, key: str, data: bytes, origin: str, title: str = "", url: str = ""
) -> bool:
    """Add a document, or replace the one with this key. Returns False if that is unchanged."""
    refuse_in_trial()
    key = clean_text(key)
    check_size(key, len(data))
    if len(key) > MAX_KEY_CHARS:
        message = _("“%(name)s” has a name of more than %(limit)d characters.")
        raise TooLarge(message % {"name": key, "limit": MAX_KEY_CHARS})
    digest, rows = digest_of(data, title, url), collection.documents.filter(key=key)
    if rows.filter(digest=digest).exclude(status=Document.Status.FAILED).exists():
        return False
    fields = {"origin": origin, "digest": digest, "content": data, "url": url, "problem": ""}
    fields |= {"status": Document.Status.PENDING} | ({"title": title} if title else {})
    with transaction.atomic():
        start(collection)
        if not rows.update(**fields):
            named = {"title": one_line(PurePosixPath(key).name), **fields}
            collection.documents.create(key=key, **named)
    return True


def remove(rows: QuerySet[Document]) -> None:
    """Locked first, so that no run adds passages to a document that is being deleted."""
    refuse_in_trial()
    with transaction.atomic():
        plain = Document.objects.filter(pk__in=rows.values("pk")).only("pk")
        if list(locked(plain.order_by("pk"))):
            plain.delete()


def latest_run(collection: Collection) -> Run | None:
    return Run.objects.filter(pk=collection.run_id).first() if collection.run_id else None


def start(collection: Collection) -> Run:
    """The collection's unfinished run, or else a new one."""
    row = Collection.objects.filter(pk=collection.pk)
    with transaction.atomic():
        if (current := locked(row).first()) is None:
            raise NotFound(_("The collection has been deleted."))
        if (run := latest_run(current)) and not run.ended:
            return run
        run = transitions.accept(
            kind=INDEXING,
            tenant=current.tenant,
            share="" if current.tenant else INDEXING,
            input={"collection": current.pk, "name": current.name},
        )
        row.update(run_id=run.pk, embedded_with="")
    return run
