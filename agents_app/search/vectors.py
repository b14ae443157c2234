"""Finds the rows whose vectors are nearest to a query's.

The signs of the numbers, a bit each, choose a shortlist, and the whole vectors put it in order.
PostgreSQL compares the bits by itself, or through pgvector's index if there is one.
"""

import hashlib
import heapq
import struct
from operator import mul
from typing import Any

from django.db import connection, transaction
from django.db.models import F, FloatField, Func, QuerySet

SHORTLIST = 200


def columns(vector: list[float]) -> dict[str, Any]:
    return {"vector": struct.pack(f"<{len(vector)}e", *vector), "signs": _signs(vector)}


def models_of(rows: QuerySet[Any]) -> list[str]:
    """The models whose vectors these rows have. It skips through the table's index."""
    names = rows.model._base_manager.order_by("vector_model").values_list("vector_model", flat=True)
    found = [""]
    while name := names.filter(vector_model__gt=found[-1]).first():
        found.append(name)
    return [name for name in found[1:] if rows.filter(vector_model=name).exists()]


def nearest(rows: QuerySet[Any], model: str, vector: list[float], limit: int) -> list[int]:
    rows = rows.filter(vector_model=model).order_by()
    shortlist = _shortlist(rows, model, _signs(vector), max(SHORTLIST, limit))
    layout = struct.Struct(f"<{len(vector)}e")
    scores = [
        (-sum(map(mul, vector, layout.unpack(stored))), pk)
        for pk, stored in rows.filter(pk__in=shortlist).values_list("pk", "vector")
        if len(stored) == layout.size
    ]
    return [pk for score, pk in heapq.nsmallest(limit, scores) if score < 0]


def add_index(rows: QuerySet[Any], model: str) -> bool:
    """Build pgvector's index for one model, and drop those of others. False if no row has it."""
    signs = rows.filter(vector_model=model).values_list("signs", flat=True).first()
    if not signs:
        return False
    table, name = rows.model._meta.db_table, _index_name(rows, model, signs)
    with connection.cursor() as cursor:
        cursor.execute("CREATE EXTENSION IF NOT EXISTS vector")
        cursor.execute(
            "SELECT relname, indisvalid FROM pg_index JOIN pg_class ON oid = indexrelid"
            " WHERE indrelid = %s::regclass AND starts_with(relname, %s)",
            [table, f"{table}_signs_"],
        )
        for found, valid in cursor.fetchall():
            if found != name or not valid:
                cursor.execute(f"DROP INDEX CONCURRENTLY {connection.ops.quote_name(found)}")
        operations: Any = connection.ops
        statement = (
            f"CREATE INDEX CONCURRENTLY IF NOT EXISTS {name} ON {table}"
            f" USING hnsw (({_bits('signs', signs)}) bit_hamming_ops) WHERE vector_model = %s"
        )
        cursor.execute(operations.compose_sql(statement, [model]))
    return True


def _signs(vector: list[float]) -> str:
    bits = "".join("1" if value > 0 else "0" for value in vector)
    return f"{int(bits, 2):0{(len(bits) + 3) // 4}x}"


def _bits(column: str, like: str) -> str:
    return f"('x' || {column})::bit({len(like) * 4})"


def _index_name(rows: QuerySet[Any], model: str, signs: str) -> str:
    digest = hashlib.sha256(f"{model} {len(signs)}".encode()).hexdigest()[:12]
    return f"{rows.model._meta.db_table}_signs_{digest}"


def _shortlist(rows: QuerySet[Any], model: str, signs: str, count: int) -> list[int]:
    if connection.vendor == "sqlite":
        wanted = int(signs, 16)
        stored = rows.values_list("pk", "signs").iterator()
        distances = (((int(other, 16) ^ wanted).bit_count(), pk) for pk, other in stored)
        return [pk for _distance, pk in heapq.nsmallest(count, distances)]

    def closest(template: str) -> list[int]:
        sql = template.format(_bits("%(expressions)s", signs), f"x'{signs}'")
        distance = Func(F("signs"), template=sql, output_field=FloatField())
        return list(rows.order_by(distance).values_list("pk", flat=True)[:count])

    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SELECT to_regclass(%s)", [_index_name(rows, model, signs)])
        if cursor.fetchone()[0]:
            cursor.execute("SET LOCAL hnsw.ef_search = 1000")
            # The index knows nothing of access, so rows out of reach may fill its answer.
            if len(found := closest("{} <~> {}")) == count:
                return found
    return closest("bit_count({} # {})")
