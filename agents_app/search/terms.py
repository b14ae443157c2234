"""The terms by which a passage is ranked, without being told its language.

A word stands for itself and for its first letters, which its other forms share. A script without
spaces is cut into overlapping pieces. A change here needs every passage to be indexed again.
"""

import re
import zlib
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import Any

from . import words

MAX_INDEXED_BYTES = 500_000
MAX_QUERY_CHARS = 2000
LOTS = 2**31
STEMS = (3, 4, 6)
ENDING = 6  # of a compound, as German and Finnish write them
SHORT_WORD = 5

_is_han = re.compile(f"[{words.HAN}]").match
_is_hangul = re.compile(f"[{words.HANGUL}]").match
_is_southeast_asian = re.compile(f"[{words.SOUTHEAST_ASIAN}]").match
_is_semitic = re.compile("[\u05d0-\u05ea\u0621-\u064a\u0671-\u06d3]").match
_SYLLABLE = re.compile("[b-df-hj-np-tv-xz]{0,3}[aeiouy]{1,3}(?:[cmnpt]|ch|n[gh])?")
_ARTICLE = re.compile("^[وف]?(?:[بك]?ال|لل)(?=..)")
# Three letters and a common ending: "taxes", "paying", "leyes", "Tagen", "yollarda".
_has_short_stem = re.compile("...(?:e[dnrs]|ie[sd]|.?ing|.ed|l[ae]r.*|ments?)").fullmatch

Term = tuple[str, bool]
"""A term, and whether sharing it is enough for a match. The others only help to rank."""


def columns(text: str, scope: int = 0) -> dict[str, Any]:
    """The values that make a ``Searchable`` row findable by this text.

    ``scope`` is the key of its collection, by which the index passes over other collections' rows.
    """
    written = _words(text)
    found = [term for word in written for term, _enough in _terms(word)] + _compounds(written)
    found += [pair for word in written if _is_southeast_asian(word) for pair in _short_words(word)]
    stored = joined(found)
    lot = zlib.crc32(stored.encode()) % LOTS
    return {"terms": f"{of_scope(scope)} {stored}".strip(), "length": len(found), "lot": lot}


def of_scope(scope: int) -> str:
    return f"__{scope}"


def of_query(text: str) -> dict[str, bool]:
    written = _words(text[:MAX_QUERY_CHARS])
    found = dict.fromkeys(_compounds(written), False)
    for word in written:
        for term, enough in _terms(word):
            found[term] = enough or found.get(term, False)
    return found


def joined(terms: Iterable[str]) -> str:
    """As they are stored. PostgreSQL refuses a row with over a megabyte of terms."""
    data = " ".join(terms).encode()
    if len(data) > MAX_INDEXED_BYTES:
        data = data[:MAX_INDEXED_BYTES].rpartition(b" ")[0]
    return data.decode()


def _words(text: str) -> list[str]:
    return words.pattern().findall(words.lower(text))


def _short_words(text: str) -> list[str]:
    """What a query of two letters, such as the Thai for "car", can find in a stretch."""
    return words.pieces(text, 2) if len(text) > 2 else []


def _compounds(written: list[str]) -> list[str]:
    """Vietnamese puts a space between the syllables of a word, and most of them have accents."""
    return [
        f"{first}_{second}"
        for first, second in pairwise(written)
        if _is_syllable(first) and _is_syllable(second) and not (first + second).isascii()
    ]


@lru_cache(maxsize=4096)
def _is_syllable(word: str) -> bool:
    return bool(_SYLLABLE.fullmatch(words.fold(word)))


def _terms(word: str) -> list[Term]:
    return _of_unspaced(word) if words.is_unspaced(word) else _of_word(word[: words.MAX_WORD_CHARS])


def _of_unspaced(text: str) -> list[Term]:
    if _is_southeast_asian(text):  # Its characters are letters, and not syllables.
        return [(piece, True) for piece in words.pieces(text, 3)]
    pairs = [(piece, True) for piece in words.pieces(text, 2)]
    if _is_hangul(text):  # A word may be one syllable and a particle.
        return [*pairs, (f"{text[0]}_", len(text) <= 2)]
    # In Japanese, a character between two syllables of kana is a word, or the stem of one.
    return pairs + [
        (f"{char}_", not _is_han(text[at - 1 : at]) and not _is_han(text[at + 1 : at + 2]))
        for at, char in enumerate(text)
        if _is_han(char)
    ]


@lru_cache(maxsize=4096)
def _of_word(written: str) -> list[Term]:
    word = _ARTICLE.sub("", words.fold(written))
    if not word:
        return []
    found = [(word, True)]
    if not word.isascii() and _is_semitic(word):  # These inflect at both ends.
        return found + [(f"_{piece}_", True) for piece in words.pieces(word, 3)]
    if any(map(str.isdigit, word)):  # A number or a code has no other forms.
        return [*found, (f"{word}_", True)]
    # Three letters are enough only if they may be the whole stem. Endings in English are short.
    short = len(word) <= (4 if written.isascii() else 7) or bool(_has_short_stem(word))
    found += [(f"{word[:size]}_", short or size > 3) for size in STEMS if len(word) >= size]
    if len(word) >= ENDING:
        found.append((f"_{word[-ENDING:]}", True))
    if len(word) <= SHORT_WORD and word.isascii() and not written.isascii():
        found.append((written, False))  # In Vietnamese, little else tells words apart.
    return found
