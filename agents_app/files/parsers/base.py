"""What parsers report, and which of them a file is for."""

import re
from collections.abc import Iterator
from typing import Any

Findings = Iterator[tuple[str, Any]]
"""Pairs of a kind (type, title, text, encoding, picture, scan, file or unread) and its value."""

PDF = "application/pdf"
TEXT = "text/plain"
MAIL = "message/rfc822"
RTF = "application/rtf"
CONTAINER = "application/octet-stream"  # until its parser has looked inside

SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/avif": rb"\0...ftypavi[fs]",
    "image/heic": rb"\0...ftyp(he[iv][cxms]|m[is]f1)",
    "image/tiff": rb"II[*+]\0|MM\0[*+]",
    "image/bmp": rb"BM....\0\0\0\0..\0\0",
    PDF: rb"(\xef\xbb\xbf)?\s{0,1000}%PDF-\d",
    RTF: rb"\{\\rtf\d",
    CONTAINER: rb"PK\x03\x04|\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
}


class Refusal(Exception):
    """Its argument is ``unsupported``, ``pixels``, or a cause in ``isolation.refusal``."""


def type_of(name: str, data: bytes) -> str:
    """A mail has no signature, so it alone is known by its name."""
    matches = (known for known, start in SIGNATURES.items() if re.match(start, data, re.DOTALL))
    return next(matches, MAIL if name.lower().endswith(".eml") else TEXT)
