"""Gives all the attempts at one request the same conversation, which has room for one turn.

OpenAI's SDKs send no idempotency key. A retry has the same body, and a header that counts the
attempts before it. So a conversation's name starts with a digest of the request: a first attempt
always makes a new one, before anything slow is done, and a retry looks for a recent one.
"""

import hashlib
import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from django.core.cache import cache
from django.db.models import Exists, OuterRef, Q
from rest_framework.request import Request

from agents_app import clock, idempotency
from agents_app.auth import access, tokens
from agents_app.db.connections import release_connection
from agents_app.models import Conversation, Run
from agents_app.services.conversations import open_conversation
from agents_app.services.validation import checked_tenant, identifier
from agents_app.workflows.batches import ONE_OFF

logger = logging.getLogger(__name__)

RETRY_SECONDS = 900  # after a turn's end. The SDKs notice a lost reply within ten minutes
OVERTAKING_SECONDS = 0.25  # how long a retry waits for a first attempt that it may have passed
MAX_ALIKE = 100
HALF = 16  # of the hexadecimal digits in a one-off conversation's name


class Attempt:
    def __init__(self, request: Request, body: bytes) -> None:
        self._request, self._opened = request, False
        headers = request.headers
        self._key = headers.get("Idempotency-Key", "")
        count = headers.get("X-Stainless-Retry-Count", "")
        self._number = int(count) if count.isdecimal() and len(count) < 10 else 0
        # Not the token's row, which cannot be read while the database is down.
        token = tokens.digest(tokens.bearer_token(headers.get("Authorization", "")) or "")
        same = [token, request.query_params.get("tenant")]
        self._digest = idempotency.digest([*same, hashlib.sha256(body).hexdigest()])[:HALF]
        self._turned_away = f"agents_app:openai:{self._digest}"

    @property
    def _user(self) -> Any:
        return self._request.user

    def note_turned_away(self) -> None:
        """Its retry must start a turn, and not be given an earlier request's."""
        if not (self._number or self._key or self._opened):
            with _cache_may_fail():
                if not cache.add(self._turned_away, 1, RETRY_SECONDS):
                    cache.incr(self._turned_away)

    def conversation(self, agent: str, tenant: str, meaning: Any) -> tuple[Conversation, str]:
        """With the idempotency key for its turn."""
        if self._key:
            # With other input it leads to another conversation, where the key is then refused.
            key = hashlib.sha256(identifier(self._key, "Idempotency-Key").encode()).hexdigest()
            digits = idempotency.digest([key, meaning])[: 2 * HALF]
        elif not self._number or self._follows_one_turned_away():
            key = digits = self._digest + secrets.token_hex(HALF // 2)
        else:
            key = digits = self._earlier(agent, tenant)
        name = ONE_OFF + digits
        conversation = open_conversation(self._user, agent, name, tenant, only_public=True)
        self._opened = True
        if not (self._number or self._key):
            # Those turned away may never come back, and this one's retry must not pass for theirs.
            with _cache_may_fail():
                cache.delete(self._turned_away)
        return conversation, f"openai:{key}"

    def _follows_one_turned_away(self) -> bool:
        with _cache_may_fail(), suppress(ValueError):  # which says that there is no such count
            if cache.decr(self._turned_away) >= 0:
                return True
            cache.incr(self._turned_away)
        return False

    def _earlier(self, agent: str, tenant: str) -> str:
        record = access.get_agent(self._user, agent, checked_tenant(tenant), only_public=True)
        start, since = ONE_OFF + self._digest, clock.now() - timedelta(seconds=RETRY_SECONDS)
        alike = (
            Conversation.objects.filter(owner=self._user, agent=record, tenant=tenant)
            .filter(name__range=(start + "0" * HALF, start + "f" * HALF))
            .alias(busy=Exists(Run.objects.unfinished().in_line(OuterRef("pk"))))
            .filter(Q(created_at__gte=since) | Q(active_at__gte=since) | Q(busy=True))
            .order_by("-created_at")
            .values_list("name", flat=True)
        )
        if not (names := list(alike[:MAX_ALIKE])):
            release_connection()
            time.sleep(OVERTAKING_SECONDS)
            names = list(alike[:MAX_ALIKE])
        if not names:  # Retries that arrive together must agree.
            return f"{self._digest}{int(since.timestamp() // RETRY_SECONDS):0{HALF}x}"
        return next(filter(self._claim, names), names[0]).removeprefix(ONE_OFF)

    def _claim(self, name: str) -> bool:
        """So that the retries of identical requests, made side by side, get an answer each."""
        with _cache_may_fail():
            return cache.add(f"agents_app:openai:{name}:{self._number}", 1, RETRY_SECONDS)
        return True


@contextmanager
def _cache_may_fail() -> Iterator[None]:
    """Without the cache, a retry still starts no second turn."""
    try:
        yield
    except Exception as error:
        logger.warning("Could not keep count of a request's attempts. %r", error)
