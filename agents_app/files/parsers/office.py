"""Office documents as Markdown, and spreadsheets as CSV."""

import csv
import io
import re
from datetime import datetime, time
from typing import TYPE_CHECKING
from xml.etree import ElementTree
from zipfile import ZipFile

from . import mail
from .base import Findings, Refusal

if TYPE_CHECKING:
    from anydoc import Format
    from python_calamine import CalamineWorkbook

_OFFICE = "application/vnd.openxmlformats-officedocument."
_OPEN = "application/vnd.oasis.opendocument."
TYPES = {
    "doc": "application/msword",
    "docx": f"{_OFFICE}wordprocessingml.document",
    "ppt": "application/vnd.ms-powerpoint",
    "pptx": f"{_OFFICE}presentationml.presentation",
    "xlsx": f"{_OFFICE}spreadsheetml.sheet",
    "odt": f"{_OPEN}text",
    "odp": f"{_OPEN}presentation",
    "ods": f"{_OPEN}spreadsheet",
    "rtf": "application/rtf",
    "epub": "application/epub+zip",
}
# By name, the parts of a package that the libraries leave out.
UNREAD_PARTS = {
    "pictures": r"(\w+/(media|charts|drawings(?=/drawing))|Pictures)/.",
    "embedded": r"\w+/embeddings/.",
    "comments": r"(word|xl|ppt)/(threaded)?[cC]omments.",
    "margins": r"word/(header|footer)\d*\.xml",
}
# What they leave out of the formats in which it has no part of its own.
UNREAD_IN = {"doc": ("margins", "comments"), "rtf": ("margins", "comments"), "odt": ("margins",)}
_UNCALCULATED = re.compile(rb"</f>(<v ?/>|<v></v>)?</c>")
_STRING_FORMULA = re.compile(rb'<c [^>]*t="str"[^>]*>')


def read(data: bytes) -> Findings:
    import anydoc

    package = ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
    if (kind := anydoc.format_from_bytes(data)) not in TYPES:
        if package:
            raise Refusal("unsupported")
        yield from _read_compound_file(data)
        return
    old_excel = kind == "xlsx" and not package
    yield "type", "application/vnd.ms-excel" if old_excel else TYPES[kind]
    # First, since the properties of a file with a password cannot be parsed either.
    content = _sheets(_workbook(data)) if kind in ("xlsx", "ods") else _document(data, kind)
    if package:
        yield from _properties(package)
    yield from (("unread", why) for why in UNREAD_IN.get(kind, ()))
    yield from content


def _document(data: bytes, kind: "Format") -> Findings:
    import anydoc

    try:
        text = anydoc.to_markdown_bytes(data, kind, ocr="reject")  # never its hosted service
        pictures = [("unread", "pictures")] if anydoc.to_document(data, kind).assets else []
    except anydoc.EncryptedError:
        raise Refusal("locked") from None
    except anydoc.ResourceLimitError:
        raise Refusal("memory") from None
    return iter([*pictures, ("text", text)])


def _read_compound_file(data: bytes) -> Findings:
    """Outlook saves in this form, and so does Office for a document with a password."""
    from olefile import OleFileIO

    streams = OleFileIO(io.BytesIO(data))
    if streams.exists("__properties_version1.0"):
        return mail.read_outlook(data)
    raise Refusal("locked" if streams.exists("EncryptedPackage") else "unsupported")


def _xml(package: ZipFile, name: str) -> ElementTree.Element:
    return ElementTree.fromstring(package.read(name))  # noqa: S314 (this process has limits)


def _properties(package: ZipFile) -> Findings:
    for name in package.namelist():
        if name in ("docProps/core.xml", "meta.xml"):
            yield "title", _xml(package, name).findtext(".//{*}title", "")
        if name.startswith("xl/worksheets/") and _lacks_results(package.read(name)):
            yield "unread", "formulas"
        yield from (("unread", why) for why, parts in UNREAD_PARTS.items() if re.match(parts, name))


def _lacks_results(sheet: bytes) -> bool:
    """Programs other than spreadsheets write formulas, but do not calculate them."""
    cells = (sheet[sheet.rfind(b"<c ", 0, m.start()) :][:99] for m in _UNCALCULATED.finditer(sheet))
    return any(not _STRING_FORMULA.match(cell) for cell in cells)


def _workbook(data: bytes) -> "CalamineWorkbook":
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        return CalamineWorkbook.from_filelike(io.BytesIO(data))
    except CalamineError:  # Given bytes, it has one error for both causes.
        raise Refusal("locked or damaged") from None


def _sheets(book: "CalamineWorkbook") -> Findings:
    from python_calamine import CalamineError, SheetTypeEnum, SheetVisibleEnum

    for sheet in book.sheets_metadata:
        if sheet.typ != SheetTypeEnum.WorkSheet:
            yield "unread", "pictures" if sheet.typ == SheetTypeEnum.ChartSheet else "embedded"
            continue
        hidden = "" if sheet.visible == SheetVisibleEnum.Visible else ", hidden"
        try:
            rows = book.get_sheet_by_name(sheet.name).to_python(preserve_errors=True)
        except CalamineError as error:
            raise Refusal("memory" if "limit exceeded" in str(error) else "damaged") from None
        yield "text", f"[Sheet {sheet.name}{hidden}]\n"
        for start in range(0, len(rows), 1000):
            table = csv.writer(text := io.StringIO(), lineterminator="\n")
            table.writerows(filter(any, ([*map(_cell, row)] for row in rows[start : start + 1000])))
            yield "text", text.getvalue()
        yield "text", "\n"


def _cell(value: object) -> str:
    if isinstance(value, float):  # A spreadsheet has 15 digits. More are noise from binary.
        return str(int(value)) if value.is_integer() and abs(value) < 1e21 else f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value).upper() if isinstance(value, bool) else str(value)
