"""Reads the text of a file, and says what of it was not read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agents_app.cleaning import clean_text
from agents_app.errors import InvalidInput

from . import isolation
from .parsers import base, plain

MAX_TEXT_CHARS = 1_000_000
MAX_TITLE_CHARS = 200
MAX_LISTED = 20

UNREAD = {
    "pictures": gettext_lazy("Its pictures and charts were not read."),
    "embedded": gettext_lazy("The files or dynamic forms that are embedded in it were not read."),
    "attachments": gettext_lazy("Some of its attachments were not read, or only in part."),
    "comments": gettext_lazy("Any comments in it were not read."),
    "formulas": gettext_lazy("Formulas whose results were never saved were read as empty cells."),
    "margins": gettext_lazy("Any page headers and footers in it were not read."),
    "long": gettext_lazy("The rest of this file was not read: it is too long."),
    "damaged": gettext_lazy("The rest of this file was not read: it is damaged."),
}


class Unsupported(InvalidInput):
    pass


@dataclass(frozen=True)
class Document:
    media_type: str
    text: str = ""
    title: str = ""
    unread: list[str] = field(default_factory=list)
    """Sentences for people and models. They quote nothing from the file."""
    scans: list[int] = field(default_factory=list)
    has_unread_text: bool = False
    """Whether what was not read is more than pictures."""


def read_document(
    name: str, data: bytes, *, max_chars: int | None = None, seconds: float | None = None
) -> Document:
    """Raises ``InvalidInput`` or ``TooLarge`` if none of it can be read."""
    max_chars, seconds = max_chars or MAX_TEXT_CHARS, seconds or isolation.SECONDS
    media_type = base.type_of(name, data)
    if media_type == base.TEXT:
        found, ending = _decode(data)
    else:
        found, ending = isolation.run({"name": name, "chars": max_chars}, data, seconds)

    def all_of(wanted: str) -> list[Any]:
        return [value for kind, value in found if kind == wanted]

    text, scans, causes = "".join(all_of("text")), all_of("scan"), all_of("unread")
    if ending == "unsupported":
        message = _("“%s” is not a kind of file whose text can be read.")
        raise Unsupported(message % name, field="file")
    if not (text.strip() or scans) and (ending or not (causes or media_type == base.PDF)):
        raise isolation.refusal(name, ending or "empty", seconds)
    if ending or len(text) > max_chars:
        causes.append("damaged" if ending == "damaged" else "long")
    unread = [str(UNREAD[cause]) for cause in dict.fromkeys(causes)]
    if scans:
        sentence = _("These pages are scans or pictures, and were not read as text: %s.")
        unread.insert(0, sentence % listed(scans))
    elif not text.strip():
        unread.insert(0, _("It has no text."))
    for encoding in all_of("encoding"):
        sentence = _("Its encoding was guessed as %s. If letters look wrong, save it as UTF-8.")
        unread.append(sentence % encoding)
    return Document(
        media_type=dict(found).get("type", media_type),
        text=clean_text(text[:max_chars] if media_type == base.TEXT else text[:max_chars].strip()),
        title=clean_text(" ".join(dict(found).get("title", "").split())[:MAX_TITLE_CHARS]),
        unread=unread,
        scans=scans,
        has_unread_text=bool(set(causes) - {"pictures"}),
    )


def _decode(data: bytes) -> tuple[list[tuple[str, Any]], str]:
    """Text unpacks to no more than it is, so it needs no process."""
    try:
        return list(plain.read(data)), ""
    except base.Refusal as refusal:
        return [], str(refusal)


def listed(pages: Sequence[int]) -> str:
    """Such as “1-3, 7”."""
    known = set(pages)
    firsts = [page for page in pages if page - 1 not in known]
    lasts = [page for page in pages if page + 1 not in known]
    runs = [f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True)]
    return ", ".join(runs[:MAX_LISTED]) + (", …" if runs[MAX_LISTED:] else "")
