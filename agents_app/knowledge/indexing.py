"""The run that reads a collection's waiting documents, and then embeds its passages."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from hashlib import sha256
from typing import Any

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.conf import conf
from agents_app.db.connections import is_outage
from agents_app.engine import faults, transitions
from agents_app.engine.changes import Change, locked
from agents_app.engine.kinds import Failure, Kind
from agents_app.engine.lease import Lease
from agents_app.engine.log import Entry
from agents_app.engine.run_data import RunInput
from agents_app.engine.runner import supervised
from agents_app.errors import AgentsError, NotFound
from agents_app.files.isolation import Busy
from agents_app.models import Collection, Document, Passage, Run

from . import documents, passages, reading

PROGRESS = {"mark": "indexed"}
RETRY_SOON, RETRY_LATER = timedelta(minutes=1), timedelta(hours=1)
INSERT_BATCH = 200

State = Document.Status


@dataclass(frozen=True)
class IndexingInput(RunInput):
    collection: int = 0
    name: str = ""


class IndexingKind(Kind):
    """An unreadable document does not fail the run. Its row says what is wrong."""

    event_prefix = "indexing"

    def execute(self, lease: Lease) -> None:
        collection, failure = IndexingInput.of(lease.run).collection, None
        while True:
            lease.checkpoint()
            if document := _waiting(collection).first():
                _index(lease, document)
                continue
            try:
                if not failure and _embed_some(lease, collection):
                    continue
            except _EmbeddingFailed as error:
                failure = error
            if lease.commit_patiently(partial(_end, collection, failure)):
                return

    def progress(self, entries: list[Entry]) -> int:
        return entries.count(PROGRESS)


class _EmbeddingFailed(Failure):
    def __init__(self, why: str, *, retryable: bool) -> None:
        message = _("The documents can be searched by their words, but not yet by meaning. %s")
        super().__init__(message % why, "embedding", documents.INDEXING)
        self.pause = RETRY_SOON if retryable else RETRY_LATER


def _waiting(collection: int) -> QuerySet[Document]:
    return Document.objects.filter(collection=collection, status=State.PENDING)


def indexed_text(title: str, heading: str, text: str) -> str:
    """A passage is also found by the title and the heading that it stands under."""
    return "\n".join([*(name for name in (title, heading) if name not in text[:300]), text])


def _index(lease: Lease, document: Document) -> None:
    try:
        title, problem, rows = supervised(lease, partial(_prepare, document, lease.run))
    except Busy:
        return  # It has waited for its turn to read, and will wait again.

    def store(change: Change) -> None:
        change.log(PROGRESS)
        same = _waiting(document.collection_id).filter(pk=document.pk, digest=document.digest)
        if not rows:  # any earlier version stays
            same.update(status=State.FAILED, problem=problem, content=None)
        elif same.update(
            status=State.READY, title=title, problem=problem, content=None, indexed_at=clock.now()
        ):
            Passage.objects.filter(document=document).delete()
            Passage.objects.bulk_create([Passage(**row) for row in rows], INSERT_BATCH)

    lease.commit_patiently(store)


def _prepare(document: Document, run: Run) -> tuple[str, str, list[dict[str, Any]]]:
    """Its title, what could not be read, and the fields of its passages."""
    from agents_app.search import terms

    data = bytes(document.content or b"")
    try:
        if document.origin == Document.Origin.QUERYSET:
            title, text, unread = reading.Read(document.title, data.decode())
        else:
            title, text, unread = reading.read(document.key, data)
        pieces = list(passages.split(text))
        rows = [
            {
                "collection_id": document.collection_id,
                "document_id": document.pk,
                "number": number,
                "is_whole": len(pieces) == 1,
                "digest": sha256(piece.text.encode()).hexdigest()[:12],
                **piece._asdict(),
                **terms.columns(indexed_text(title, *piece), document.collection_id),
            }
            for number, piece in enumerate(pieces, 1)
        ]
    except Busy:
        raise
    except AgentsError as error:
        return "", str(error), []
    except Exception as error:
        if is_outage(error):
            raise
        return "", f"“{document.key}”: {faults.notice(error, run, documents.INDEXING)}", []
    if not rows:
        unread = f"{_('“%s” has no text.') % document.key} {unread}".strip()
    return title, unread, rows


def _embed_some(lease: Lease, collection: int) -> bool:
    """Returns whether there were any passages left to embed."""
    from agents_app.search import embeddings

    missing = embeddings.missing(Passage.objects.filter(collection=collection))
    batch = list(
        missing.values_list("pk", "document__title", "heading", "text")[: embeddings.BATCH]
    )
    if not batch:
        return False
    texts = [indexed_text(*row[1:]) for row in batch]
    try:
        columns: Sequence[dict[str, Any]] = supervised(lease, partial(embeddings.columns, texts))
    except embeddings.EmbeddingError as error:
        raise _EmbeddingFailed(str(error), retryable=error.retryable) from None

    def store(change: Change) -> None:
        change.log(PROGRESS)
        for row, values in zip(batch, columns, strict=True):
            Passage.objects.filter(pk=row[0]).update(**values)

    lease.commit_patiently(store)
    return True


def _end(collection: int, failure: _EmbeddingFailed | None, change: Change) -> bool:
    """False if a document has just been added."""
    from agents_app.search import embeddings

    row = Collection.objects.filter(pk=collection)
    list(locked(row))
    if _waiting(collection).exists():
        return False
    if failure:
        row.update(retry_at=clock.now() + failure.pause)
        transitions.fail(change, failure)
    else:
        row.update(retry_at=None, embedded_with=embeddings.model_name())
        transitions.complete(change)
    return True


def sweep() -> None:
    """Embed again after a change of model, or after the endpoint has failed."""
    if not conf.EMBEDDING_MODEL:
        return
    from agents_app.search import embeddings

    now = clock.now()
    behind = Collection.objects.exclude(embedded_with=embeddings.model_name())
    due = behind.filter(Q(retry_at=None) | Q(retry_at__lte=now))
    for collection in due[:100]:
        if due.filter(pk=collection.pk).update(retry_at=now + RETRY_LATER):
            with suppress(NotFound):
                documents.start(collection)
