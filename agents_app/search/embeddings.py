"""Asks an OpenAI-compatible endpoint for the vectors of texts."""

import json
import math
import time
from collections.abc import Sequence
from typing import Any

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from agents_app.cleaning import to_json
from agents_app.conf import conf
from agents_app.llm.defaults import is_azure

from . import vectors

BATCH = 32
BATCH_SECONDS = 120
SHORTEST_CUT = 200  # characters, which any model takes
MAX_REPLY_BYTES = 32_000_000
OPENAI_URL = "https://api.openai.com/v1"


class EmbeddingError(Exception):
    """Its message holds no key, and nothing that the endpoint said."""

    def __init__(self, message: str, *, retryable: bool) -> None:
        super().__init__(message)
        self.retryable = retryable


class InputRefused(EmbeddingError):
    """Perhaps because there were too many texts, or one was too long."""


def model_name() -> str:
    return conf.EMBEDDING_MODEL.strip()


def missing(rows: QuerySet[Any]) -> QuerySet[Any]:
    """Those with no vector from the current model."""
    if not (name := model_name()):
        return rows.none()
    return rows.filter(Q(vector_model__lt=name) | Q(vector_model__gt=name))  # An index serves this.


def columns(texts: Sequence[str]) -> list[dict[str, Any]]:
    """For each text, the values that make a ``Searchable`` row findable by its meaning."""
    name = model_name()
    found = _embed_what_fits(texts, name) if texts else []
    return [vectors.columns(vector) | {"vector_model": name} for vector in found]


def _embed_what_fits(texts: Sequence[str], model: str) -> list[list[float]]:
    """Endpoints do not state their limits, and one long text must not hold up all the others."""
    try:
        return embed(texts, model, BATCH_SECONDS)
    except InputRefused:
        if half := len(texts) // 2:
            return _embed_what_fits(texts[:half], model) + _embed_what_fits(texts[half:], model)
        if len(texts[0]) <= SHORTEST_CUT:
            raise
        return _embed_what_fits([texts[0][: len(texts[0]) * 2 // 3]], model)


def embed(texts: Sequence[str], model: str, seconds: float) -> list[list[float]]:
    """Vectors of length 1, in the order of the texts."""
    body = {"model": model, "input": [text.strip() or "-" for text in texts]}
    reply = _post(to_json(body).encode(), seconds)
    try:
        items = sorted(json.loads(reply)["data"], key=lambda item: item.get("index") or 0)
        found = [_unit(item["embedding"]) for item in items]
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
        found = []
    if len(found) != len(texts) or len(set(map(len, found))) != 1:
        message = _("The embedding endpoint did not answer with one vector for each text.")
        raise EmbeddingError(message, retryable=False)
    return found


def _unit(vector: list[float]) -> list[float]:
    length = math.hypot(*vector)
    if not vector or not math.isfinite(length):
        raise ValueError
    return [value / (length or 1) for value in vector]


def _post(body: bytes, seconds: float) -> bytes:
    import httpx2

    # The default model's key goes only to the default model's URL.
    base_url = (conf.EMBEDDING_BASE_URL or conf.BASE_URL).strip()
    shared = base_url.rstrip("/") == conf.BASE_URL.strip().rstrip("/")
    headers = {"content-type": "application/json"}
    if key := (conf.EMBEDDING_API_KEY or (conf.API_KEY if shared else "")).strip():
        headers["authorization"] = f"Bearer {key}"
        if is_azure(base_url):
            headers["api-key"] = key
    if shared:
        headers |= {name.lower(): value for name, value in conf.API_HEADERS.items()}
    deadline, reply = time.monotonic() + seconds, bytearray()
    try:
        url = httpx2.URL(base_url or OPENAI_URL)
        url = url.copy_with(path=f"{url.path.rstrip('/').removesuffix('/embeddings')}/embeddings")
        with httpx2.stream("POST", url, content=body, headers=headers, timeout=seconds) as response:
            if (status := response.status_code) != 200:
                message = _(
                    "The embedding endpoint answered with status %d. Check AGENTS_EMBEDDING_MODEL, "
                    "AGENTS_EMBEDDING_BASE_URL and AGENTS_EMBEDDING_API_KEY."
                )
                retryable = status in (408, 409, 429) or status >= 500
                kind = InputRefused if status in (400, 413, 422) else EmbeddingError
                raise kind(message % status, retryable=retryable)
            for piece in response.iter_bytes():
                reply += piece
                if time.monotonic() > deadline or len(reply) > MAX_REPLY_BYTES:
                    message = _("The embedding endpoint's answer was too slow or too long.")
                    raise EmbeddingError(message, retryable=True)
    # These can quote the key, so neither is chained.
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.LocalProtocolError, ValueError):
        message = _("The embedding endpoint's URL or key is not valid.")
        raise EmbeddingError(message, retryable=False) from None
    except httpx2.HTTPError:
        message = _("The embedding endpoint could not be reached, or did not answer in time.")
        raise EmbeddingError(message, retryable=True) from None
    return bytes(reply)
