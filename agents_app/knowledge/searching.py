"""Finds passages in the collections that someone may read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.urls import NoReverseMatch, reverse
from django.utils.translation import gettext as _

from agents_app.cleaning import clean_text
from agents_app.errors import InvalidInput, NotFound
from agents_app.models import Collection, Passage
from agents_app.tools.citations import Citation

from . import access

MAX_HITS = 100
USUAL_HITS = 5


@dataclass(frozen=True)
class Hit:
    """A passage, with the title of its document."""

    title: str
    text: str
    url: str
    """Of the page that shows it. Empty if the project does not serve the app's URLs."""
    document: UUID
    number: int
    """Its place in the document, from 1."""
    section: str = ""
    heading: str = ""
    score: float = 0.0

    @classmethod
    def of(cls, passage: Passage, score: float = 0.0) -> "Hit":
        return cls(
            title=passage.document.title,
            text=passage.text,
            url=url_of(passage),
            document=passage.document_id,
            number=passage.number,
            section="" if passage.is_whole else f"§{passage.number}",
            heading=passage.heading,
            score=score,
        )

    @property
    def citation(self) -> Citation:
        return Citation(self.title, self.url, self.section)


def url_of(passage: Passage) -> str:
    try:
        return reverse("agents_app:passage", args=[passage.document_id, passage.digest])
    except NoReverseMatch:
        return ""


def passages() -> QuerySet[Passage]:
    """With their documents, and without the large columns of either."""
    return Passage.objects.select_related("document").defer(*Passage.COLUMNS, "document__content")


def search(
    collection: str | Sequence[str],
    query: str,
    limit: int = USUAL_HITS,
    tenant: str = "",
    *,
    user: Any = None,
) -> list[Hit]:
    """The best passages of the site's and the tenant's collections of that name, best first.

    One that is limited to groups is searched only for a ``user`` who is in one of them.
    """
    names = [collection] if isinstance(collection, str) else list(collection)
    if not all(isinstance(value, str) for value in (*names, query, tenant)):
        raise InvalidInput(_("The collection, the query and the tenant must be text."))
    if not isinstance(limit, int) or not 0 <= limit <= MAX_HITS:
        raise InvalidInput(_("“limit” must be from 0 to %d.") % MAX_HITS, field="limit")
    names = [*map(clean_text, names)]
    known = Collection.objects.filter(name__in=names).values_list("name", flat=True).distinct()
    if unknown := set(names) - set(known):
        raise NotFound(_("There is no collection named “%s”.") % min(unknown))
    return search_in(access.reached(names, clean_text(tenant), user), query, limit)


def search_in(collections: Sequence[int], query: str, limit: int = USUAL_HITS) -> list[Hit]:
    from agents_app.search import ranking

    if not (collections and limit):
        return []
    rows = Passage.objects.filter(collection__in=collections)
    for _attempt in range(3):
        matches = ranking.search(rows, query, limit, scopes=collections)
        found = passages().in_bulk([match.pk for match in matches])
        if len(found) == len(matches):
            break  # or else a document has just been replaced, and its new passages are there
    return [Hit.of(found[match.pk], match.score) for match in matches if match.pk in found]
