"""Finds the words of a text in any script, and folds away their case and accents."""
# ruff: noqa: RUF001

import re
import unicodedata
from functools import cache

MAX_WORD_CHARS = 64

HAN = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af"
KANA = "\u3041-\u3096\u309d\u309e\u30a1-\u30fa\u30fc-\u30fe"
HANGUL = "\uac00-\ud7a3"
# Thai, Lao, Myanmar and Khmer, without their punctuation
SOUTHEAST_ASIAN = "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0edf\u1000-\u103f\u1050-\u108f\u1780-\u17d3"
# Scripts in which a space does not end each word. Korean joins particles and compounds.
UNSPACED = HAN + KANA + HANGUL + SOUTHEAST_ASIAN
is_unspaced = re.compile(f"[{UNSPACED}]").match

# Accents, the optional vowels of Hebrew and Arabic, and Devanagari's dot. Other marks are letters.
ACCENTS = "\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670\u093c"
_ACCENT = re.compile(f"[{ACCENTS}]")
_INVISIBLE = re.compile("[\xad\u200c-\u200f\u2060\ufe00-\ufe0f\ufeff]")
# Letters that Unicode does not take apart, and those that writers use for one another.
_SAME = dict(zip("ıøłđðħىیکةٱँ", "iolddhييكهاं", strict=True)) | {"æ": "ae", "œ": "oe"}
_SAME |= dict(zip("ךםןףץ", "כמנפצ", strict=True))  # Hebrew's forms for the end of a word
_VARIANT = re.compile(rf"[{''.join(_SAME)}]|(?![0-9])\d")


def lower(text: str) -> str:
    """One spelling for every case and width. Accents stay."""
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text).replace("™", " "))
    return unicodedata.normalize("NFC", text.replace("İ", "i").casefold())


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    bare = _ACCENT.sub("", unicodedata.normalize("NFD", lower(text)))
    plain = _VARIANT.sub(lambda found: _SAME.get(found[0]) or str(int(found[0])), bare)
    return unicodedata.normalize("NFC", plain)


@cache
def pattern() -> re.Pattern[str]:
    """Matches a word, or a stretch of an unspaced script. To Python, vowel signs end a word."""
    characters = map(chr, range(0x300, 0x2000))
    marks = "".join(
        c for c in characters if unicodedata.category(c)[0] == "M" and not is_unspaced(c)
    )
    letter = rf"[^\W_{UNSPACED}]"
    return re.compile(
        f"{letter}+(?:[{marks}]+{letter}*)*|[{HAN}{KANA}]+|[{HANGUL}]+|[{SOUTHEAST_ASIAN}]+"
    )


def pieces(text: str, size: int) -> list[str]:
    """Every stretch of this many characters, or else the whole text."""
    return [text[start : start + size] for start in range(max(len(text) - size, 0) + 1)]
