"""Replaces what is stored elsewhere with references to it, and back.

In a packed value, ``"#KEY"`` is a whole source, and ``{"#": pieces}`` is a text whose pieces are
literal strings, ``[KEY]`` or ``[KEY, start, end]``. A string or a dict's key that begins with
``#`` gets a second one.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from django.utils.translation import gettext as _

from agents_app.cleaning import to_json

from .sources import FILE, MEMORY, VALUE, Finder, Source

BLOCK = 16  # characters by which a part of a source is found
MIN_WHOLE = 17  # A shorter text is smaller than a reference to it.
MIN_PART = 32

Piece = str | list[Any]


class Packer:
    def __init__(self, sources: Iterable[Source], erasable: Sequence[Source] = ()) -> None:
        """``sources`` come likeliest first. No copy is made of an ``erasable`` one, if short."""
        self._unread = iter(sources)
        self._read: dict[tuple[bool, str], Source] = {}
        self._erasable = sorted((s for s in erasable if s.text), key=lambda s: -len(s.text))

    def pack(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, list):
            return [*map(self.pack, value)]
        if not isinstance(value, dict):
            return value
        if ("role" in value or "function" in value) and (
            found := self._whole(to_json(value), is_value=True)
        ):
            return f"#{found.key}"
        return {_escaped(key): self.pack(each) for key, each in value.items()}

    def line(self, text: str) -> Any:
        """For instructions, which are in no message, though a hook may put memories in them."""
        return _joined([*self._without_erasable(text)])

    def _whole(self, text: str, *, is_value: bool = False) -> Source | None:
        while (is_value, text) not in self._read and (source := next(self._unread, None)):
            self._read[source.kind == VALUE, source.text] = source
        return self._read.get((is_value, text))

    def _text(self, text: str) -> Any:
        if len(text) < MIN_WHOLE:
            return _escaped(text)
        if found := self._whole(text):
            return f"#{found.key}"
        pieces: list[Piece] = []
        for piece in self._without_erasable(text):
            pieces += self._parts(piece) if isinstance(piece, str) else [piece]
        return _joined(pieces)

    def _without_erasable(self, text: str) -> Iterator[Piece]:
        pieces: list[Piece] = [text]
        for source in (each for each in self._erasable if each.text in text):
            # A short file is known by the lines that frame it.
            edge = "\n" if source.kind == FILE and len(source.text) < MIN_PART else ""
            whole, pieces = pieces, []
            for piece in whole:
                if not isinstance(piece, str):
                    pieces.append(piece)
                    continue
                first, *rest = piece.split(f"{edge}{source.text}{edge}")
                pieces.append(first)
                for after in rest:
                    pieces += [edge, [source.key], edge + after]
        return filter(None, pieces)

    @cached_property
    def _blocks(self) -> dict[str, tuple[Source, int]]:
        """Only once ``_whole`` has missed, and so has read every source."""
        texts = [source for source in self._read.values() if source.kind != VALUE]
        return {
            source.text[start : start + BLOCK]: (source, start)
            for source in (*self._erasable, *texts)
            # Backwards, so that a block which repeats is found where it has most after it.
            for start in reversed(range(0, len(source.text) - BLOCK + 1, BLOCK))
        }

    def _parts(self, text: str) -> Iterator[Piece]:
        done = at = 0
        blocks, keys = self._blocks, dict[Source, str]()
        while at <= len(text) - BLOCK:
            if found := blocks.get(text[at : at + BLOCK]):
                source, start = found
                back = 0
                while back < min(at - done, start) and (
                    text[at - back - 1] == source.text[start - back - 1]
                ):
                    back += 1
                ahead = _shared(text, at, source.text, start)
                if back + ahead >= MIN_PART:
                    key = keys.get(source) or keys.setdefault(source, source.key)
                    span = [start - back, start + ahead]
                    yield text[done : at - back]
                    yield [key] if span == [0, len(source.text)] else [key, *span]
                    done = at = at + ahead
                    continue
            at += 1
        yield text[done:]


def _shared(one: str, start: int, other: str, other_start: int) -> int:
    """For how many characters the two agree from these places on."""
    size, most = 0, min(len(one) - start, len(other) - other_start)
    for step in (4096, 64, 1):
        while size + step <= most and one.startswith(
            other[other_start + size : other_start + size + step], start + size
        ):
            size += step
    return size


def _escaped(text: str) -> str:
    return f"#{text}" if text.startswith("#") else text


def _joined(pieces: list[Piece]) -> Any:
    if all(isinstance(piece, str) for piece in pieces):
        return _escaped("".join(map(str, pieces)))
    return {"#": [*filter(None, pieces)]}


class Unpacker:
    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self.missing = 0
        """How many references have led nowhere. A note stands in for each."""

    def unpack(self, value: Any) -> Any:
        match value:
            case str() if value.startswith("#"):
                return value[1:] if value.startswith("##") else self._piece([value[1:]])
            case {"#": pieces}:
                return "".join(map(self._piece, pieces))
            case dict():
                return {key.removeprefix("#"): self.unpack(each) for key, each in value.items()}
            case list():
                return [*map(self.unpack, value)]
        return value

    def _piece(self, piece: Piece) -> Any:
        if isinstance(piece, str):
            return piece
        key, *span = piece
        if (found := self._finder.get(key)) is not None:
            return found[span[0] : span[1]] if span else found
        self.missing += 1
        if key[0] == MEMORY:
            return _("[A memory that has since been changed or deleted]")
        return _("[A file that is no longer stored]") if key[0] == FILE else _("[No longer stored]")
