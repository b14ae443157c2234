"""Keeps a reader's copy of growing Markdown up to date, at a cost in line with its length.

A finished block is rendered once. A long unfinished one, such as a table or a piece of code, is
rendered with its middle left out, if that is seen to make no difference to its end. Text that comes
later can prove this wrong, so the whole block is rendered each time it has grown by half, and when
it is finished.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from django.utils.html import escape

from agents_app import markdown

KEPT_CHARS = 400  # of the end of a block, which is always rendered
TAIL_CHARS = 100  # of the end of the HTML, which is likely to change and so is sent each time
GROWTH = 1.5
TRIES = 8

_TAG = re.compile(r'<(?:[^>"]|"[^"]*")*+>')
_FENCE = re.compile(r"^[ >]*+(```|~~~).*\n", re.MULTILINE)
_PLAIN_END = "</pre>"


@dataclass
class _Abridged:
    """A block's HTML is ``before``, and then that of ``source`` from where ``opening`` ends."""

    source: str = ""
    opening: str = ""
    before: str = ""
    gap: int = 0  # where in ``source`` the middle was left out


class IncrementalHtml:
    def __init__(self) -> None:
        self._text = ""  # all of it, until it is too costly to parse
        self._markup = 0
        self._plain = False
        self._block = ""  # the source of the blocks that may still change
        self._short = _Abridged()
        self._check_at = 0.0
        self._abridge_at = 2.0 * KEPT_CHARS
        self._finished = 0  # the length of the finished blocks' HTML
        self._appended = self._tail = ""  # what the reader has after them

    def add(self, more: str, *, last: bool = False) -> dict[str, Any] | None:
        """The fields of an ``agents_html`` frame, or None if nothing has changed."""
        if self._plain:
            return {"append": escape(more), "tail": _PLAIN_END, "finished": 0} if more else None
        self._text += more
        self._block += more
        self._short.source += more
        self._markup += markdown.count_markup(more)
        if len(self._text) > markdown.MAX_CHARS or self._markup > markdown.MAX_MARKUP:
            return self._turn_plain()
        if not last and (html := self._render_abridged()) is not None:
            return self._change("", html)
        if markdown.too_costly(self._text if last else self._block):
            return self._turn_plain()
        finished, html, self._block = markdown.render_growing(self._block)
        if finished:
            self._abridge_at = 2 * KEPT_CHARS
        self._short = _Abridged(self._block, gap=0 if finished else self._short.gap)
        self._check_at = len(self._block) * GROWTH
        if not last:
            self._abridge(html)
        return self._change(finished, html)

    def _turn_plain(self) -> dict[str, Any]:
        html = markdown.plain(self._text).removesuffix(_PLAIN_END)
        self._plain, self._short = True, _Abridged()
        self._text = self._block = self._appended = ""
        return {"keep": 0, "append": html, "tail": _PLAIN_END, "finished": 0}

    def _render_abridged(self) -> str | None:
        """None if the whole block has to be rendered."""
        short = self._short
        if not short.before or len(self._block) > self._check_at:
            return None
        finished, html, _rest = markdown.render_growing(short.source)
        if finished or not html.startswith(short.opening):
            return None
        self._abridge(html)
        return short.before + html[len(short.opening) :]

    def _abridge(self, html: str) -> None:
        """Leave out more of the source, whose HTML this is."""
        short = self._short
        if len(short.source) < self._abridge_at:
            return
        live = html[len(short.opening) :]
        for gap, source in _abridgements(short.source, short.gap):
            finished, shorter, _rest = markdown.render_growing(source)
            start, end = _shared(html, shorter), _shared(live[::-1], shorter[::-1])
            if finished or _shared(html[::-1], shorter[::-1]) + start < len(shorter):
                continue  # it is not the same HTML with a piece left out
            cut = max(len(shorter) - end, min(start, len(shorter) // 3))
            while _ends_in_a_tag(shorter[:cut]):
                cut = shorter.index(">", cut) + 1
            skipped = live[: len(live) - (len(shorter) - cut)]
            # Sanitised HTML stays safe only if it is joined where both sides are outside any tag.
            if not _ends_in_a_tag(skipped):
                self._short = _Abridged(source, shorter[:cut], short.before + skipped, gap)
                # Code keeps the line that opens a long string. Halving closes in on that line.
                if 3 * KEPT_CHARS < len(source) < len(short.source) * 0.75:
                    self._abridge_at = 0
                    self._abridge(shorter)
                else:
                    self._abridge_at = len(source) + KEPT_CHARS
                return
        self._abridge_at = len(short.source) * GROWTH

    def _change(self, finished: str, unfinished: str) -> dict[str, Any] | None:
        html, change = finished + unfinished, dict[str, Any]()
        if not finished and html == self._appended + self._tail:
            return None
        kept = len(self._appended)
        if not html.startswith(self._appended):
            kept = _shared(html, self._appended)
            change["keep"] = self._finished + _units(html[:kept])
        end = max(kept, len(finished), len(html) - TAIL_CHARS)
        self._finished += _units(finished)
        self._appended, self._tail = html[len(finished) : end], html[end:]
        return change | {"append": html[kept:end], "tail": self._tail, "finished": self._finished}


def _abridgements(source: str, gap: int) -> Iterator[tuple[int, str]]:
    """Where and how to leave out the middle: whole lines, or else part of the last one."""
    early = source[:-KEPT_CHARS]
    lines = [match.end() for match in re.finditer("\n", early)]
    fences = [match.end() for match in _FENCE.finditer(early)]
    last_line = lines[-1] if lines else 0
    if len(early) - last_line < KEPT_CHARS / 2:
        # Two lines hold a table's head. A later start keeps the opening of a nested block.
        starts, ends = [*fences[-1:], *lines[1:2], lines[len(lines) // 2]], lines[-TRIES:]
        if gap in lines and gap > max(fences, default=0):  # It worked last time.
            starts = list(dict.fromkeys([gap, *starts]))
    else:
        words = [match.end() for match in re.compile(" ").finditer(early, last_line + 20)]
        words = words if len(words) > TRIES else [last_line + 20, len(early)]
        starts, ends = words[:2], words[-TRIES:]
    for end, start in product(reversed(ends), starts):
        if start < end:
            yield start, source[:start] + source[end:]
    if fences and fences[-1] < (middle := lines[len(lines) // 2]):
        yield fences[-1], source[: fences[-1]] + source[middle:]


def _shared(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _ends_in_a_tag(html: str) -> bool:
    return "<" in _TAG.sub("", html)


def _units(text: str) -> int:
    """Its length as JavaScript counts it."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2
