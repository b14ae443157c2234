"""Splits a document's text into passages, at the strongest break that gives an even size."""

import math
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

MAX_CHARS = 2_000
MAX_BYTES = 3_000  # as UTF-8, which follows the count of tokens better than characters do
MAX_HEADING_CHARS = 200

_HEADING = re.compile(r"^(?:#{1,6} +(\S.*)|(\[(?:Page|Sheet|Slide) .*\]))$", re.MULTILINE)
_SECTION = re.compile(r"\n(?=#{1,6} |\[(?:Page|Sheet|Slide) )")
_PARAGRAPH = re.compile(r"\n[ \t]*\n")
# The full stops of Latin, Arabic, Indic and Armenian, and then of Ethiopic, Myanmar, Khmer and CJK.
_SENTENCE = re.compile(
    r"[.!?\u061f\u06d4\u0964\u0965\u0589]['\"\u201d\u2019\u00bb)]*\s"
    r"|[\u1362\u104b\u17d4\u3002\uff01\uff1f][\u300d\u300f\u201d\uff09]*"
)
_LINE = re.compile(r"\n")
_WORD = re.compile(r"[\s\u200b\u3001\uff0c\uff1b]")


class Piece(NamedTuple):
    heading: str  # the last one before it
    text: str


def split(text: str) -> Iterator[Piece]:
    text = text.replace("\r\n", "\n").strip()
    start, heading = 0, ""
    while start < len(text):
        end = start + _length(text[start : start + MAX_CHARS], len(text) - start)
        if piece := text[start:end].strip():
            yield Piece("" if _HEADING.match(piece) else heading, piece)
            for found in _HEADING.finditer(piece):
                heading = (found[1] or found[2])[:MAX_HEADING_CHARS]
        start = end


def _length(ahead: str, left: int) -> int:
    ahead = ahead.encode()[:MAX_BYTES].decode(errors="ignore")
    if left <= len(ahead):
        return left
    even = left / math.ceil(left / len(ahead))
    # A table or a list has few sentences, and a full stop in a row is no end of one.
    has_rows = ahead.count("\n") > 2 * len(_SENTENCE.findall(ahead))
    lesser = (_LINE, _SENTENCE) if has_rows else (_SENTENCE, _LINE)
    for pattern in (_SECTION, _PARAGRAPH, *lesser, _WORD):
        ends = [
            found.end()
            for found in pattern.finditer(ahead, len(ahead) // 4)
            if not _ends_with_heading(ahead, found.start())
        ]
        if ends:
            return min(ends, key=lambda end: abs(end - even))
    cut = min(int(even), len(ahead) - 1)
    # Not between a letter and its marks.
    return next((n for n in range(cut, 0, -1) if unicodedata.category(ahead[n])[0] != "M"), cut)


def _ends_with_heading(text: str, end: int) -> bool:
    return bool(_HEADING.match(text[:end].rstrip().rpartition("\n")[2]))
