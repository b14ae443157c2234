"""Text, in whichever encoding it was saved."""

import io

from .base import Findings, Refusal

# What Windows and spreadsheets save. Each further one is another way to misread a short file.
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{number}" for number in (*range(1250, 1259), 874, 932, 949)),
    *("gb18030", "big5hkscs", "cp850", "mac-roman"),
)
CLOSE = 0.6  # of the best guess's confidence


def read(data: bytes) -> Findings:
    import chardet

    best, *others = chardet.detect_all(
        data, ignore_threshold=True, max_bytes=len(data) or 1, include_encodings=ENCODINGS
    )
    encoding = best["encoding"] or "utf-8"  # It names none for a log that is full of colour codes.
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeError:
        raise Refusal("unsupported") from None
    if "\x00" in text:
        raise Refusal("unsupported")
    yield "text", text
    rivals = (
        each["encoding"] for each in others if each["confidence"] > CLOSE * best["confidence"]
    )
    if any(rival and data.decode(rival, "replace") != data.decode(encoding) for rival in rivals):
        yield "unread", "encoding"
