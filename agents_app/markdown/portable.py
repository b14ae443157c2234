"""Markdown for other programs to render: each piece shows as on the page, and ends with itself."""

import re

from . import too_costly
from .parser import parser

_LINE_END = re.compile(r"\r\n?|\n")
_MARKUP = re.compile(r"[\\`*_\[\]<>&#~|$]")
_BLOCK_START = re.compile(r"^(?:[ \t+=-]|\d+[.)])", re.MULTILINE)
# Other programs obey HTML and fetch images, where the page shows text and a link.
_LIVE = re.compile(
    r"\\.|(?<!`)(?P<ticks>`++).+?(?<!`)(?P=ticks)(?!`)"
    r"|(?P<tag><(?=[!?]|/?[a-z][a-z\d-]*+(?:/?>|\s|$)))|(?P<image>!(?=\[))",
    re.IGNORECASE,
)
_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)


def contained(text: str) -> str:
    """A model's Markdown, with its code blocks closed and its HTML made text."""
    if too_costly(text):
        return fenced(text)
    source = _LINE_END.split(text)
    lines: list[str | None] = [*map(_inert, source)]
    for token in parser.parse(text):
        if token.type not in ("fence", "code_block", "formula") or not token.map:
            continue
        start, end = token.map
        lines[start:end] = source[start:end]
        # A block inside a list or a quotation ends with that.
        if token.type == "fence" and token.level == 0:
            whole = fenced(token.content.removesuffix("\n"), token.info.replace("`", ""))
            lines[start:end] = [whole, *[None] * (end - start - 1)]
    return "\n".join(line for line in lines if line is not None)


def verbatim(text: str) -> str:
    """Text that is not Markdown, with its lines."""
    if _MARKUP.search(text) or _BLOCK_START.search(text):
        return fenced(text, "text")
    return re.sub(r"(?<=\S)\n(?=\S)", "  \n", text)


def literal(text: str) -> str:
    """Text that is not Markdown, as part of a line."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _inert(line: str) -> str:
    def replace(match: re.Match[str]) -> str:
        if match["image"]:
            return ""
        is_break_in_cell = match["tag"] and "|" in line and _BREAK.match(line, match.start())
        return "&lt;" if match["tag"] and not is_break_in_cell else match[0]

    return _LIVE.sub(replace, line)
