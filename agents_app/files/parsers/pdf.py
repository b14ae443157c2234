"""A PDF's text, with what was typed into its forms, and pictures of its pages."""

import ctypes
from collections.abc import Iterator
from typing import Any

from .base import Findings, Refusal

# A page is a scan if pictures cover this much of it, and it has no more text than a stamp has.
SCAN_SHARE, STAMP_CHARS = 0.3, 200
PICTURE_SHARE = 0.1  # less is taken for a logo
MAX_SCALE = 200 / 72


def _open(data: bytes) -> Any:
    import pypdfium2

    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        locked = error.err_code in (
            pypdfium2.raw.FPDF_ERR_PASSWORD,
            pypdfium2.raw.FPDF_ERR_SECURITY,
        )
        raise Refusal("locked" if locked else "damaged") from None
    document.init_forms()
    return document


def read(data: bytes) -> Findings:
    from pypdfium2 import raw

    document = _open(data)
    yield "title", document.get_metadata_value("Title")
    if document.count_attachments() or document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        yield "unread", "embedded"
    for number, page in enumerate(document, 1):
        text = page.get_textpage().get_text_range().replace("\r\n", "\n")
        text = text.replace("\ufffe", "").replace("\x02", "").strip()  # hyphens at lines' ends
        share = _pictured(page)
        if (share > SCAN_SHARE and len(text) < STAMP_CHARS) or (
            not text and raw.FPDFPage_CountObjects(page)
        ):
            yield "scan", number
        elif share > PICTURE_SHARE:
            yield "unread", "pictures"
        if lines := [*filter(None, [text]), *dict.fromkeys(_annotations(document, page))]:
            yield "text", "\n".join([f"[Page {number}]", *lines, "\n"])
        page.close()


def _pictured(page: Any) -> float:
    from pypdfium2 import raw

    area = 0.0
    for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]):
        left, bottom, right, top = image.get_bounds()
        area += (right - left) * (top - bottom)
    return area / float(page.get_width() * page.get_height())


def _annotations(document: Any, page: Any) -> Iterator[str]:
    """Form fields, comments, and the boxes of text with which people fill in a flat form."""
    from pypdfium2 import raw

    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        mark = raw.FPDFPage_GetAnnot(page, index)
        kind = raw.FPDFAnnot_GetSubtype(mark)
        if kind == raw.FPDF_ANNOT_WIDGET:
            if form := document.formenv:
                name = _string(raw.FPDFAnnot_GetFormFieldName, form, mark)
                value = _string(raw.FPDFAnnot_GetFormFieldValue, form, mark)
            else:  # Tools that merge PDFs keep the fields, but not the form that lists them.
                name, value = (_string(raw.FPDFAnnot_GetStringValue, mark, k) for k in (b"T", b"V"))
            if value:
                label = _string(raw.FPDFAnnot_GetStringValue, mark, b"TU") or name
                yield f"[Form field] {label}: {value}"
        elif kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP) and (
            said := _string(raw.FPDFAnnot_GetStringValue, mark, b"Contents")
        ):
            yield f"[Annotation] {said}"
        raw.FPDFPage_CloseAnnot(mark)


def _string(getter: Any, *args: Any) -> str:
    size = getter(*args, None, 0)
    getter(*args, buffer := (ctypes.c_ushort * (size // 2))(), size)
    return "\n".join(bytes(buffer)[:-2].decode("utf-16-le", "replace").splitlines()).strip()


def draw(data: bytes, pages: list[int], limits: dict[str, int]) -> Findings:
    from .images import picture, shared

    document, limits = _open(data), shared(limits, len(pages))
    for number in pages:
        page = document[number - 1]
        scale = min(MAX_SCALE, limits["side"] / max(page.get_size()))
        yield "picture", picture(page.render(scale=scale).to_pil(), limits, photo=True)
        page.close()
