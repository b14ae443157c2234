"""Collections of documents that agents search and cite."""

from .querysets import Entry, keep_in_step
from .searching import Hit, search

__all__ = ["Entry", "Hit", "keep_in_step", "search"]
