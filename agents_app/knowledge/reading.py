"""The title and the text of a document's file."""

import html
import re
from pathlib import PurePosixPath
from typing import NamedTuple

from agents_app.cleaning import clean_text
from agents_app.tools.citations import MAX_TITLE_CHARS

MAX_DOCUMENT_CHARS = 5_000_000
READING_SECONDS = 60

_FRONT_MATTER = re.compile(r"\A---\n((?:[\w-]+:.*\n)(?:.*\n){0,100}?)---\n")
_BLOCK = re.compile(
    r"<(?=/?(?:p|div|h[1-6]|ul|ol|table|section|article|pre|blockquote)[\s>])", re.IGNORECASE
)
_LINE = re.compile(r"<(?=(?:br|li|tr|dt|dd)[\s/>])", re.IGNORECASE)
_CELL = re.compile(r"<(?=t[dh][\s>])", re.IGNORECASE)


class Read(NamedTuple):
    title: str
    text: str
    unread: str = ""  # what was left out


def read(path: str, data: bytes) -> Read:
    """Raises an ``AgentsError`` that names the file and the cause."""
    from agents_app.files.reading import read_document

    file = PurePosixPath(path)
    found = read_document(path, data, max_chars=MAX_DOCUMENT_CHARS, seconds=READING_SECONDS)
    title, text = "", found.text.replace("\r\n", "\n")
    if file.suffix.lower() in (".md", ".markdown", ".mdx"):
        title, text = _markdown(text)
    elif file.suffix.lower() in (".html", ".htm", ".xhtml"):
        title, text = _html(text)
    title = one_line(title) or one_line(found.title) or one_line(file.name)
    return Read(title, clean_text(text), " ".join(found.unread))


def one_line(title: str) -> str:
    return " ".join(clean_text(title).split())[:MAX_TITLE_CHARS]


def _markdown(text: str) -> tuple[str, str]:
    if front := _FRONT_MATTER.match(text):
        text = text[front.end() :]
        if title := re.search(r"^title:(.+)", front[1], re.MULTILINE):
            return title[1].strip().strip("\"'"), text
    heading = re.match(r"\s*# +(.+)", text)
    return heading[1] if heading else "", text


def _html(source: str) -> tuple[str, str]:
    import nh3

    title = re.search(r"<title[^<>]*>([^<]*)</title", source, re.IGNORECASE)
    spaced = _CELL.sub(" <", _LINE.sub("\n<", _BLOCK.sub("\n\n<", " ".join(source.split()))))
    unseen = {"script", "style", "title", "template", "nav"}
    text = html.unescape(nh3.clean(spaced, tags=set(), clean_content_tags=unseen))
    return html.unescape(title[1]) if title else "", re.sub(r"\n\s*\n", "\n\n", text)
