"""Ranks one user's memories for a query. They are few and short, so they need no index."""

import math
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from agents_app.models import Memory

PIECE = 3  # characters. Words that differ in their endings, or have no spaces, still share some.


def best_first(memories: Sequence[Memory], query: str) -> list[Memory]:
    """Those that share part of a word with the query. A rare part counts for more."""
    wanted = {
        word[start : start + size]
        for word in _words(query)
        for size in _sizes(word)
        for start in range(len(word) - size + 1)
    }
    wanted.discard(" ")
    texts = ("".join(_words(memory.text)) for memory in memories)
    found = [[piece for piece in wanted if piece in text] for text in texts]
    counts = Counter(piece for pieces in found for piece in pieces)
    scores = [math.fsum(math.log1p(len(found) / counts[p]) for p in pieces) for pieces in found]
    ranked = sorted(zip(scores, memories, strict=True), key=lambda pair: -pair[0])
    return [memory for score, memory in ranked if score]


def _words(text: str) -> list[str]:
    """Without case or accents. A space on each side lets a word's start and end count."""
    bare = (c for c in unicodedata.normalize("NFKD", text.casefold()) if not _is_accent(c))
    runs = groupby(unicodedata.normalize("NFC", "".join(bare)), _is_in_a_word)
    return [f" {''.join(chars)} " for in_a_word, chars in runs if in_a_word]


def _sizes(word: str) -> tuple[int, ...]:
    """In Chinese and Japanese, one character may be a word."""
    is_wide = any(unicodedata.east_asian_width(char) == "W" for char in word)
    return (1, 2) if is_wide else (PIECE,)


def _is_accent(char: str) -> bool:
    return "\u0300" <= char <= "\u036f"


def _is_in_a_word(char: str) -> bool:
    return unicodedata.category(char)[0] in "LMN"
