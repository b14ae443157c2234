"""Gives a file to its parser, and each file inside it to theirs."""

from . import base, mail, office, pdf, plain
from .base import Findings, Refusal

PARSERS = {
    base.PDF: pdf.read,
    base.TEXT: plain.read,
    base.MAIL: mail.read,
    base.RTF: office.read,
    base.CONTAINER: office.read,
}


def parse(name: str, data: bytes) -> Findings:
    if not (parser := PARSERS.get(base.type_of(name, data))):
        raise Refusal("unsupported")
    for kind, value in parser(data):
        yield from _attached(*value) if kind == "file" else [(kind, value)]


def _attached(name: str, data: bytes) -> Findings:
    try:
        found = list(parse(name, data))
    except (ImportError, MemoryError):
        raise
    except Exception:  # One attachment is no reason to lose the mail.
        found = []
    texts = [value for kind, value in found if kind == "text" and value]
    if not texts or any(kind in ("scan", "unread") for kind, _value in found):
        yield "unread", "attachments"
    yield "text", f"\n[Attachment {name}{'' if texts else ', not read'}]\n"
    yield from (("text", text) for text in texts)
