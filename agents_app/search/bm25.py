"""BM25 among the rows of a queryset, at a cost that hardly grows with their number.

Nothing is counted ahead of time, so rows outside the queryset have no say. A sample gives the
share of rows that have each common term, and the database's index lists the rows that have each
rare one. The rows with the most weight of rare terms are then read and scored in full.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from django.db.models import QuerySet

from agents_app.db.text_index import keys_matching, query_for

from . import terms

K1, B = 1.2, 0.75
SAMPLE = 256
CANDIDATES = 100
MAX_LOOKUPS = 48  # terms of one query
MAX_ROWS_OF_A_TERM = 1000
MAX_ROWS_LISTED = 4000


class Row(NamedTuple):
    length: int
    counts: Counter[str]  # of the query's terms


def rank(
    rows: QuerySet[Any], query: str, limit: int, scopes: Collection[int]
) -> list[tuple[int, float]]:
    """The keys and scores of the best rows, best first."""
    if not (wanted := terms.of_query(query)):
        return []
    rows = rows.order_by()

    def having(groups: list[list[str]], most: int) -> list[list[int]]:
        within = [terms.of_scope(scope) for scope in scopes]
        return keys_matching(rows, [query_for(group, one_of=within) for group in groups], most)

    sample = list(rows.order_by("lot").values_list("pk", "length", "terms", "lot")[: SAMPLE + 1])
    if not sample:
        return []
    read = _counted(sample, wanted)
    average = sum(row.length for row in read.values()) / len(read) or 1
    seen = Counter(term for row in read.values() for term in row.counts)
    total: float = len(read)
    frequency: dict[str, float] = {term: seen[term] for term in wanted}
    if total > SAMPLE:
        total = max(total, SAMPLE * terms.LOTS / (sample[-1][-1] + 1))
        frequency = {term: count * total / len(read) for term, count in frequency.items()}
        chosen = _candidates(having, wanted, frequency, total, max(CANDIDATES, limit)) - set(read)
        read |= _counted(rows.filter(pk__in=chosen).values_list("pk", "length", "terms"), wanted)

    weights = {term: _rarity(count, total) for term, count in frequency.items()}
    scores = []
    for pk, (length, counts) in read.items():
        if any(wanted[term] for term in counts):
            damping = K1 * (1 - B + B * length / average)
            scores.append((pk, sum(weights[t] * n / (n + damping) for t, n in counts.items())))
    return heapq.nsmallest(limit, scores, key=lambda scored: (-scored[1], scored[0]))


def _counted(rows: Iterable[tuple[Any, ...]], wanted: dict[str, bool]) -> dict[int, Row]:
    return {
        pk: Row(length, Counter(filter(wanted.__contains__, stored.split(" "))))
        for pk, length, stored, *_lot in rows
    }


def _rarity(count: float, total: float) -> float:
    return math.log(1 + (max(total - count, 0) + 0.5) / (count + 0.5))


def _candidates(
    having: Callable[[list[list[str]], int], list[list[int]]],
    wanted: dict[str, bool],
    frequency: dict[str, float],
    total: float,
    count: int,
) -> set[int]:
    """The rows worth reading. It corrects ``frequency`` for the terms whose rows it lists."""
    by_rarity = sorted(wanted, key=lambda term: (frequency[term], not wanted[term], -len(term)))
    rare, expected = [], 0.0
    for term in by_rarity[:MAX_LOOKUPS]:
        expected += frequency[term]
        if frequency[term] <= MAX_ROWS_OF_A_TERM and expected <= MAX_ROWS_LISTED:
            rare.append(term)
    weight: dict[int, float] = defaultdict(float)
    matching = set()
    common = by_rarity[len(rare) :]
    for term, pks in zip(rare, having([[t] for t in rare], MAX_ROWS_OF_A_TERM), strict=True):
        frequency[term] = len(pks)
        rarity = _rarity(len(pks), total)
        for pk in pks:
            weight[pk] += rarity
        if wanted[term]:
            matching.update(pks)
        if len(pks) == MAX_ROWS_OF_A_TERM:  # The sample made it look rarer than it is.
            common.insert(0, term)
    chosen = set(heapq.nlargest(count, matching, key=lambda pk: (weight[pk], -pk)))

    # A row may also win by having many of the common terms together.
    common = [term for term in common if wanted[term] and frequency[term]]
    sizes = sorted({min(size, len(common)) for size in (2, 4, 8, 16)} - {0}, reverse=True)
    groups = [common[:size] for size in sizes]
    if len(chosen) < count:
        groups += [[term] for term in common[:2]]
    together = dict.fromkeys(pk for pks in having(groups, count) for pk in pks)
    return chosen | set(list(together)[:count])
