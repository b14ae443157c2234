"""Text, in whichever encoding it was saved."""

import io

from .base import Findings, Refusal

# What Windows and spreadsheets save. Each further one is another way to misread a short file.
USUAL = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be", "cp1252"),
)
OTHERS = (
    *(f"cp{number}" for number in (1250, 1251, *range(1253, 1259), 850, 874, 932, 949)),
    *("gb18030", "big5hkscs", "mac-roman"),
)


def read(data: bytes) -> Findings:
    import chardet

    encoding = chardet.detect(
        data.replace(b"\x1b", b" "),  # To chardet, a log's colour codes are binary data.
        max_bytes=len(data) or 1,
        include_encodings=(*USUAL, *OTHERS),
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    if not encoding:
        raise Refusal("unsupported")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeError:
        raise Refusal("damaged") from None
    if "\x00" in text:
        raise Refusal("unsupported")
    yield "text", text
    if encoding not in USUAL:
        yield "encoding", encoding
