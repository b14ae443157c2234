"""Prices and daily limits, as staff have set them."""

import time
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import Q
from django.db.models.signals import post_delete, post_migrate, post_save
from django.dispatch import receiver

from agents_app.agents.access import users_have_groups
from agents_app.conf import conf
from agents_app.models import Allowance, Price

CACHE_SECONDS = 5


@dataclass(frozen=True)
class Limits:
    """Zero is no limit."""

    tokens: int
    cost: Decimal


@dataclass(frozen=True)
class _Snapshot:
    read_at: float
    prices: dict[str, Price]
    has_allowances: bool


class _Cache:
    """Spares each step the queries for what seldom changes."""

    def __init__(self) -> None:
        self.snapshot: _Snapshot | None = None
        self.trusted_from = 0.0

    def get(self) -> _Snapshot:
        now, known = time.monotonic(), self.snapshot
        if known is None or known.read_at < max(self.trusted_from, now - CACHE_SECONDS):
            prices = {price.model: price for price in Price.objects.all()}
            known = self.snapshot = _Snapshot(now, prices, Allowance.objects.exists())
        return known


_cache = _Cache()


@receiver([post_save, post_delete], sender=Price)
@receiver([post_save, post_delete], sender=Allowance)
def _distrust_cache(**kwargs: Any) -> None:
    # For a while, as the change has yet to be committed, and may be rolled back.
    _cache.trusted_from = time.monotonic() + CACHE_SECONDS


@receiver(post_migrate)  # also sent when a test's tables are flushed
def forget(**kwargs: Any) -> None:
    _cache.snapshot, _cache.trusted_from = None, 0


def price_of(model: str) -> Price | None:
    return _cache.get().prices.get(model)


def daily_limits(user_id: Any) -> Limits:
    """Each limit is the user's own, or else the most generous of their groups', or the site's."""
    allowances = _allowances_of(user_id) if _cache.get().has_allowances else []

    def chosen(field: str, site: float) -> Any:
        given = [row for row in allowances if getattr(row, field) is not None]
        values = [getattr(row, field) for row in [row for row in given if row.user_id] or given]
        return 0 if 0 in values else max(values, default=site or 0)

    return Limits(
        chosen("daily_tokens", conf.DAILY_TOKENS),
        Decimal(str(chosen("daily_cost", conf.DAILY_COST))),
    )


def _allowances_of(user_id: Any) -> list[Allowance]:
    theirs, users = Q(user=user_id), get_user_model()
    if users_have_groups():
        theirs |= Q(group__in=users._base_manager.filter(pk=user_id).values("groups"))
    return list(Allowance.objects.filter(theirs))
