import io
import random
import struct
import zipfile
from base64 import b64decode, b64encode

from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import (
    ArrayObject,
    DecodedStreamObject,
    DictionaryObject,
    NameObject,
    RectangleObject,
    TextStringObject,
)


def image(kind="PNG", side=32):
    pixels = random.Random(side).randbytes(side * side * 3)
    Image.frombytes("RGB", (side, side), pixels).save(saved := io.BytesIO(), kind)
    return saved.getvalue()


def pdf(*pages, password=None):
    def dictionary(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer = PdfWriter()
    font = dictionary(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page = writer.add_blank_page(200, 200)
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F1=font))
        stream = DecodedStreamObject()
        stream.set_data(f"BT /F1 12 Tf 20 100 Td ({text}) Tj ET".encode())
        page.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(saved := io.BytesIO())
    return saved.getvalue()


def data_url(data, media_type="image/png"):
    return f"data:{media_type};base64,{b64encode(data).decode()}"


def saved_as(picture, kind, **options):
    picture.save(saved := io.BytesIO(), kind, **options)
    return saved.getvalue()


def package(parts):
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return saved.getvalue()


SCHEMAS = "http://schemas.openxmlformats.org"
RELATED = f"{SCHEMAS}/officeDocument/2006/relationships"
WORD = f'xmlns:w="{SCHEMAS}/wordprocessingml/2006/main"'


def _links(*targets):
    links = (
        f'<Relationship Id="r{n}" Type="{RELATED}/{kind}" Target="{target}"/>'
        for n, (kind, target) in enumerate(targets)
    )
    namespace = f"{SCHEMAS}/package/2006/relationships"
    return f'<Relationships xmlns="{namespace}">{"".join(links)}</Relationships>'


def _office(main, kind, parts):
    kind = f"application/vnd.openxmlformats-officedocument.{kind}.main+xml"
    types = f'<Override PartName="/{main}" ContentType="{kind}"/>'
    types = f'<Types xmlns="{SCHEMAS}/package/2006/content-types">{types}</Types>'
    start = {"[Content_Types].xml": types, "_rels/.rels": _links(("officeDocument", main))}
    return package(start | parts)


def paragraph(text):
    return f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"


def docx(text, *rows, parts=()):
    cells = ("".join(f"<w:tc>{paragraph(cell)}</w:tc>" for cell in row) for row in rows)
    table = "".join(f"<w:tr>{row}</w:tr>" for row in cells)
    body = (
        f"<w:document {WORD}><w:body>{paragraph(text)}<w:tbl>{table}</w:tbl></w:body></w:document>"
    )
    main = "word/document.xml"
    return _office(main, "wordprocessingml.document", {main: body, **dict(parts)})


def xlsx(**sheets):
    def cell(place, value):
        if value == "#N/A":
            return f'<c r="{place}" t="e"><v>{value}</v></c>'
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{value}</t></is></c>'
        return f'<c r="{place}"><v>{value}</v></c>'

    def sheet(rows):
        cells = (
            f'<row r="{n}">{"".join(cell(f"{chr(65 + c)}{n}", v) for c, v in enumerate(row))}</row>'
            for n, row in enumerate(rows, 1)
        )
        return f"<worksheet {names}><sheetData>{''.join(cells)}</sheetData></worksheet>"

    names = f'xmlns="{SCHEMAS}/spreadsheetml/2006/main" xmlns:r="{RELATED}"'
    tabs = (f'<sheet name="{s}" sheetId="{n + 1}" r:id="r{n}"/>' for n, s in enumerate(sheets))
    parts = {
        "xl/workbook.xml": f"<workbook {names}><sheets>{''.join(tabs)}</sheets></workbook>",
        "xl/_rels/workbook.xml.rels": _links(
            *(("worksheet", f"worksheets/{s}.xml") for s in sheets)
        ),
        **{f"xl/worksheets/{name}.xml": sheet(rows) for name, rows in sheets.items()},
    }
    return _office("xl/workbook.xml", "spreadsheetml.sheet", parts)


def pptx(text):
    names = f'xmlns:p="{SCHEMAS}/presentationml/2006/main" xmlns:r="{RELATED}"'
    names += f' xmlns:a="{SCHEMAS}/drawingml/2006/main"'
    shape = f"<p:sp><p:txBody><a:p><a:r><a:t>{text}</a:t></a:r></a:p></p:txBody></p:sp>"
    tree = f"<p:spTree>{shape}</p:spTree>"
    slides = '<p:sldIdLst><p:sldId id="256" r:id="r0"/></p:sldIdLst>'
    parts = {
        "ppt/presentation.xml": f"<p:presentation {names}>{slides}</p:presentation>",
        "ppt/_rels/presentation.xml.rels": _links(("slide", "slides/slide1.xml")),
        "ppt/slides/slide1.xml": f"<p:sld {names}><p:cSld>{tree}</p:cSld></p:sld>",
    }
    return _office("ppt/presentation.xml", "presentationml.presentation", parts)


def open_document(kind, content):
    urn = "urn:oasis:names:tc:opendocument:xmlns"
    names = " ".join(f'xmlns:{name}="{urn}:{name}:1.0"' for name in ("office", "text", "table"))
    body = f"<office:body><office:{kind}>{content}</office:{kind}></office:body>"
    return package(
        {
            "mimetype": f"application/vnd.oasis.opendocument.{kind}",
            "META-INF/manifest.xml": f'<manifest:manifest xmlns:manifest="{urn}:manifest:1.0"/>',
            "content.xml": f"<office:document-content {names}>{body}</office:document-content>",
        }
    )


def form_and_scan(value, *, listed=True):
    """Page 1 has a label and a filled field. Page 2 is a red picture."""
    writer = PdfWriter(io.BytesIO(pdf("Name:")))
    field = DictionaryObject(
        {
            NameObject("/Subtype"): NameObject("/Widget"),
            NameObject("/FT"): NameObject("/Tx"),
            NameObject("/T"): TextStringObject("name"),
            NameObject("/V"): TextStringObject(value),
            NameObject("/Rect"): RectangleObject([70, 95, 190, 115]),
        }
    )
    fields = ArrayObject([writer.add_annotation(0, field).indirect_reference])
    if listed:
        form = DictionaryObject({NameObject("/Fields"): fields})
        writer.root_object[NameObject("/AcroForm")] = form
    writer.append(io.BytesIO(saved_as(Image.new("RGB", (60, 80), "red"), "PDF")))
    writer.write(saved := io.BytesIO())
    return saved.getvalue()


# A red square, 64 pixels wide. The library that we read HEIC with cannot write it.
HEIC = b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAVZtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAACJpbG9jAAAAAERAAAEAAQAAAAABegABAAAAAAAAAB0AAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABo"
    "dmMxAAAAAA5waXRtAAAAAAABAAAA1mlwcnAAAAC3aXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEA"
    "GEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbqSSmubgIaDAgAAAMAyAAA"
    "AwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAQAAAABBwaXhpAAAAAAMI"
    "CAgAAAAXaXBtYQAAAAAAAAABAAEEgQIDBAAAACVtZGF0AAAAGSgBrxOA5qhw0//+JpR//Trnh+nl0tJ5v3w="
)


def compound_file(streams):
    """The container of Outlook's messages, with a few short streams."""
    end = none = 0xFFFFFFFE

    def entry(name, kind, right, child, start, size):
        head = struct.pack("<64sHBB", name.encode("utf-16-le"), 2 * len(name) + 2, kind, 1)
        return head + struct.pack("<III36xIQ", none + 1, right, child, start, size)

    def sector(numbers):
        return struct.pack(f"<{len(numbers)}I", *numbers).ljust(512, b"\xff")

    entries = entry("Root Entry", 5, none + 1, 1, 4, 512)
    for n, (name, data) in enumerate(streams.items(), 1):
        entries += entry(
            name, 2, n + 1 if n < len(streams) else none + 1, none + 1, n - 1, len(data)
        )
    sizes = struct.pack("<16x5H10xII4x5I", 62, 3, 0xFFFE, 9, 6, 1, 1, 4096, 3, 1, end, 0)
    header = (bytes.fromhex("d0cf11e0a1b11ae1") + sizes + bytes(4)).ljust(512, b"\xff")
    contents = b"".join(data.ljust(64, b"\0") for data in streams.values()).ljust(512, b"\0")
    table = sector([0xFFFFFFFD, 2, end, end, end])
    return header + table + entries.ljust(1024, b"\0") + sector([end] * len(streams)) + contents


def outlook_message(subject, body):
    texts = {0x0037001F: subject, 0x1000001F: body}
    listed = bytes(32) + b"".join(struct.pack("<I12x", tag) for tag in texts)
    streams = {f"__substg1.0_{tag:08X}": text.encode("utf-16-le") for tag, text in texts.items()}
    return compound_file({"__properties_version1.0": listed, **streams})
