"""Passes over the parsed tokens: task boxes, breaks in cells, numbers of items, and direction."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

from markdown_it.rules_core import StateCore
from markdown_it.token import Token

from . import links

_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
_TASK = re.compile(r"\[([ xX])\] +(?=\S)")
_DIRECTIONS = {"L": "ltr", "R": "rtl", "AL": "rtl"}


def tasks(state: StateCore) -> None:
    """Before the text is parsed, the box is taken off it."""
    for item, text in zip(state.tokens, state.tokens[2:], strict=False):
        is_first = item.type == "list_item_open" and text.type == "inline"
        if is_first and (match := _TASK.match(text.content)):
            text.content, text.info = text.content[match.end() :], match[1]


def text(state: StateCore) -> None:
    for parent, token in pairwise(state.tokens):
        if not token.children:
            continue
        children = list(links.without_scheme(state.md, token.children))
        for opening, closing in pairwise(children[:]):
            if opening.type == "link_open" and closing.type == "link_close":
                closing.type, closing.content = "empty_link_close", str(opening.attrs["href"])
        if parent.tag in ("td", "th"):
            children = [piece for child in children for piece in _with_breaks(child)]
        if token.info:
            box = Token("task_open", "label", 1, info=token.info.strip())
            children = [box, *children, Token("task_close", "label", -1)]
        token.children = children


def _with_breaks(token: Token) -> Iterator[Token]:
    if token.type != "text":
        yield token
        return
    for index, line in enumerate(_BREAK.split(token.content)):
        if index:
            yield Token("hardbreak", "br", 0)
        yield Token("text", "", 0, content=line)


def numbers(state: StateCore) -> None:
    """Items keep the numbers that they were given, unless these only repeat the first."""
    first: dict[int, int] = {}
    for token in state.tokens:
        if token.type == "ordered_list_open":
            first[token.level + 1] = int(token.attrs.get("start", 1))
        elif token.tag == "li" and token.info and int(token.info) != first[token.level]:
            token.attrs["value"] = int(token.info)


def directions(state: StateCore) -> None:
    """A block runs the way of its first letter, and says so if its parent runs the other way.

    ``dir="auto"`` would not do: a list takes no direction from items that have their own.
    """
    if state.src.isascii():
        return
    path: list[Token] = []
    for token in state.tokens:
        if token.nesting > 0:
            path.append(token)
        elif token.nesting < 0:
            path.pop()
        elif direction := _direction(token.children or []):
            around = "ltr"
            for block in path:
                if block.hidden or block.tag in ("thead", "tbody", "tr"):
                    continue
                own = block.meta.setdefault("direction", direction)
                if own != around:
                    block.attrs["dir"] = around = own


def _direction(tokens: list[Token]) -> str | None:
    letters = (char for token in tokens if token.type == "text" for char in token.content)
    return next(filter(None, map(_DIRECTIONS.get, map(unicodedata.bidirectional, letters))), None)
