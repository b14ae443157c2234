"""Tells a user's open pages that their list of conversations has changed, and nothing more."""

from typing import Any
from uuid import UUID, uuid5

from .publish import SITE_TOPIC, announce


def topic_of(owner_id: Any) -> str:
    return uuid5(UUID(SITE_TOPIC), f"list:{owner_id}").hex


def announce_list(owner_id: Any) -> None:
    if owner_id is not None:
        announce(topic_of(owner_id))
