"""Searches rows by their words and, if there is an embedding model, by their meaning."""

import logging
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet

from agents_app.conf import conf

from . import bm25, embeddings, terms, vectors

logger = logging.getLogger(__name__)

DEPTH = 50  # of each list that is fused
RANK_OFFSET = 2
REST_SECONDS = 30

_failed_at: dict[tuple[str, str], float] = {}


@dataclass(frozen=True)
class Match:
    pk: int
    score: float  # comparable only within one search
    by_words: bool
    by_meaning: bool


def search(
    rows: QuerySet[Any], query: str, limit: int, scopes: Collection[int] = ()
) -> list[Match]:
    """The best of these ``Searchable`` rows, best first. No other row affects the result.

    ``scopes`` are those that the rows were indexed under. They only make the search faster.
    """
    if not query.strip() or limit < 1:
        return []
    depth = max(DEPTH, limit)
    by_words = bm25.rank(rows, query, depth, scopes)
    by_meaning = _by_meaning(rows, query, depth) if embeddings.model_name() else {}
    if not by_meaning:
        return [Match(pk, score, True, False) for pk, score in by_words[:limit]]

    words = _votes([pk for pk, _score in by_words])
    meaning = {pk: vote for pks in by_meaning.values() for pk, vote in _votes(pks).items()}
    # A row that could not be compared by meaning must not lose by that.
    uncompared = rows.filter(pk__in=list(words)).exclude(vector_model__in=list(by_meaning))
    second = meaning | {pk: words[pk] for pk in uncompared.values_list("pk", flat=True)}
    matches = [
        Match(pk, words.get(pk, 0) + second.get(pk, 0), pk in words, pk in meaning)
        for pk in words | meaning  # Words win a tie.
    ]
    return sorted(matches, key=lambda match: -match.score)[:limit]


def _votes(pks: list[int]) -> dict[int, float]:
    return {pk: 1 / (RANK_OFFSET + rank) for rank, pk in enumerate(pks)}


def _by_meaning(rows: QuerySet[Any], query: str, depth: int) -> dict[str, list[int]]:
    """For each model that answers. While rows move to a new model, the old one is asked too."""
    found = {}
    for model in vectors.models_of(rows):
        endpoint = (conf.EMBEDDING_BASE_URL or conf.BASE_URL, model)
        if time.monotonic() < _failed_at.get(endpoint, -REST_SECONDS) + REST_SECONDS:
            continue
        started = time.monotonic()
        try:
            [vector] = embeddings.embed(
                [query[: terms.MAX_QUERY_CHARS]], model, conf.EMBEDDING_TIMEOUT
            )
        except embeddings.EmbeddingError as error:
            logger.warning("Searching without the embedding model %s. %s", model, error)
            # Only a slow failure is worth avoiding, and a quick one may be this query's own.
            if time.monotonic() - started >= conf.EMBEDDING_TIMEOUT / 2:
                _failed_at[endpoint] = time.monotonic()
            continue
        if pks := vectors.nearest(rows, model, vector, depth):
            found[model] = pks
    return found
