"""The text of a mail's HTML, in time that grows only with its length."""

import html
import re

MAX_QUOTE_DEPTH = 5

_TOKEN = re.compile(r"<!--|<(/?)([a-zA-Z!?][^\s<>/]*+)([^<>]*+)>")
_HREF = re.compile(r"""\bhref\s*=\s*["']?((?:https?|mailto):[^"'\s]+)""", re.IGNORECASE)
_UNSEEN = {"script", "style", "title"}
_PARAGRAPHS = {"p", "blockquote", "pre", "table", "ul", "ol", "hr", *(f"h{n}" for n in range(1, 7))}
_LINES = {"div", "tr", "li", "dt", "dd", "section", "article", "header", "footer"}


class _Lines:
    """The text of a page, as it is being collected."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.words: list[str] = []
        self.depth = self.preformatted = 0

    def add(self, source: str) -> None:
        first, *others = html.unescape(source).split("\n") if self.preformatted else [None]
        self.words.append(html.unescape(source) if first is None else first)
        for line in others:
            self.end_line(even_if_empty=True)
            self.words.append(line or "")

    def end_line(self, *, even_if_empty: bool = False) -> None:
        line = "".join(self.words)
        line = line.rstrip() if self.preformatted else " ".join(line.split())
        if line or even_if_empty:
            line = "-- " if line == "--" else line
            self.lines.append("> " * min(self.depth, MAX_QUOTE_DEPTH) + line)
        self.words = []


def from_html(source: str) -> str:
    """Quotations get the marks that plain mail has, and links keep their addresses."""
    page, at, link = _Lines(), 0, ""
    while token := _TOKEN.search(source, at):
        page.add(source[at : token.start()])
        at, opens, tag = token.end(), not token[1], (token[2] or "").lower()
        if not tag or (opens and tag in _UNSEEN):
            end = re.compile(f"</{tag}[^<>]*+>" if tag else "-->", re.IGNORECASE).search(source, at)
            at = end.end() if end else len(source)
        elif tag == "br":
            page.end_line(even_if_empty=True)
        elif tag == "a":
            if link and not opens and link.removeprefix("mailto:") not in "".join(page.words[-3:]):
                page.words.append(f" ({link})")
            link = html.unescape(href[1]) if (href := _HREF.search(token[3])) else ""
        elif tag in ("td", "th"):
            page.words.append(" ")
        elif tag in _LINES or tag in _PARAGRAPHS:
            page.end_line()
            step = 1 if opens else -1
            page.depth = max(0, page.depth + step * (tag == "blockquote"))
            page.preformatted = max(0, page.preformatted + step * (tag == "pre"))
            if tag in _PARAGRAPHS and not opens:
                page.end_line(even_if_empty=True)
            elif tag == "li" and opens:
                page.words.append("- ")
    page.add(source[at:])
    page.end_line()
    return re.sub(r"\n{3,}", "\n\n", "\n".join(page.lines)).strip("\n")
