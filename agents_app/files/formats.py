"""Decides whether a file may be attached, and refuses one that a model could not read.

A provider rejects a whole request for one damaged file, and would do so on every later turn.
"""

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agents_app.conf import conf
from agents_app.errors import InvalidInput

from . import pictures
from .parsers import base
from .reading import Document, Unsupported, read_document

KINDS = {
    "image": gettext_lazy("images (PNG, JPEG, GIF, WebP, HEIC, AVIF, TIFF, BMP)"),
    "pdf": gettext_lazy("PDFs"),
    "text": gettext_lazy("text"),
    "document": gettext_lazy("office documents"),
}


def examine(name: str, data: bytes) -> Document:
    if not data:
        raise InvalidInput(_("“%s” is empty.") % name, field="file")
    media_type = base.type_of(name, data)
    other = "image" if media_type.startswith("image/") else "text"
    kind = {base.PDF: "pdf", base.CONTAINER: "document"}.get(media_type, other)
    if kind not in conf.FILE_KINDS:
        raise _unsupported(name)
    if kind == "image":
        drawn = pictures.draw(name, data)
        rest = _("Its pages or frames after number %d were not read.") % len(drawn.urls)
        return Document(media_type, unread=[] if drawn.whole else [rest])
    try:
        return read_document(name, data)
    except Unsupported:
        cause = _("It has bytes that text does not have, such as NUL or other control codes.")
        message = f"{_unsupported(name)} {cause}" if kind == "text" else str(_unsupported(name))
        raise InvalidInput(message, field="file") from None


def _unsupported(name: str) -> InvalidInput:
    allowed = "; ".join(str(label) for kind, label in KINDS.items() if kind in conf.FILE_KINDS)
    if not allowed:
        return InvalidInput(_("Files cannot be attached."), field="file")
    message = _("“%(name)s” is not a kind of file that can be attached. These are: %(kinds)s.")
    return InvalidInput(message % {"name": name, "kinds": allowed}, field="file")
