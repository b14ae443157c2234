"""Files as offices and phones make them, from the upload to the model's request."""

import asyncio
import io
import random
import sys
import threading
from base64 import b64decode
from email.message import EmailMessage
from zipfile import ZipFile

import pytest
from django.core.files.base import ContentFile
from PIL import ExifTags, Image

from agents_app import ToolResult, tool
from agents_app.db.connections import in_thread
from agents_app.errors import InvalidInput, TooLarge
from agents_app.files import intake, isolation, pictures
from agents_app.files.reading import read_document
from agents_app.models import Attachment, Message
from agents_app.testing import Call, ScriptedModel, run_until_idle
from agents_app.turns.context.attachments import Reader
from tests.turns.support import ask, declare

from . import samples
from .samples import docx, form_and_scan, open_document, paragraph, saved_as, xlsx
from .support import reader


def sent(api, data, name="file"):
    """The upload's reply, and the text and pictures that the model gets."""
    upload = api.upload(data, name).json()
    assert "id" in upload, upload
    api.submit("Look.", attachments=[upload["id"]])
    with ScriptedModel("Seen.") as model:
        run_until_idle()
    return upload, *seen(model.requests[0]["messages"][-1]["content"])


def seen(content):
    if isinstance(content, str):
        return content, []
    urls = [part["image_url"]["url"] for part in content if part["type"] == "image_url"]
    assert all(len(url) < 5_000_000 for url in urls)
    shown = [Image.open(io.BytesIO(b64decode(url.partition(",")[2]))) for url in urls]
    return "\n".join(part.get("text", "") for part in content), shown


TEXTS = [
    ("cp1252", "Name;Betrag\nJürgen Maß;12,50 €"),
    ("cp1252", "Nom;Ville\nFrançois Lefèvre;Besançon\nHélène Cœur;Orléans\n"),
    ("cp1250", "Imię;Miasto\nMałgorzata Wiśniewska;Łódź\nPaweł Dąbrowski;Gdańsk\n"),
    ("cp1251", "Имя;Город\nИван Петров;Москва\nМария Иванова;Казань\n"),
    ("cp932", "名前,住所\n山田太郎,東京都千代田区\n鈴木さくら,大阪府\n"),
    ("gbk", "姓名,城市\n张伟,北京市\n王芳,上海市\n"),
    ("cp850", "Name;Betrag\nJürgen Maß;Größe"),
    ("utf-16", "Name\tBetrag\nJürgen\t12 €\n"),
    ("utf-8", "ok\n" * 100_000 + "Größe"),
    ("utf-8", '<meta charset="iso-8859-1"><p>Größe</p>'),
    ("utf-8", "\x1b[31mFAILED\x1b[0m test_one\n"),
    ("utf-16", "Лена;Льгов\n"),  # has the byte that starts a colour code
    ("ascii", "BMW,3\nAudi,4\n"),
]


@pytest.mark.parametrize(("encoding", "text"), TEXTS, ids=[name for name, _text in TEXTS])
def test_text_is_read_in_the_encoding_that_it_was_saved_in(encoding, text):
    assert read_document("a.csv", text.replace("\n", "\r\n").encode(encoding)).text == text


def test_a_table_from_excel_reaches_the_model_and_is_kept_as_it_came(api):
    upload, text, _shown = sent(api, data := TEXTS[0][1].encode("cp1252"))
    assert TEXTS[0][1] in text and api.get(upload["url"]).content == data
    assert upload["unread"] == []
    assert "guessed as cp1251" in read_document("a", TEXTS[3][1].encode("cp1251")).unread[0]


@pytest.mark.parametrize("text", ["tea,£5", "Hall,19 °C", "Niño;España", "Acme® Widget™", "½ µm"])
def test_a_short_western_text_is_read_right_or_said_to_be_a_guess(text):
    found = read_document("a.csv", text.encode("cp1252"))
    assert found.text == text or "was guessed" in found.unread[0]


CELL = '<table:table-cell office:value-type="string"><text:p>Größe</text:p></table:table-cell>'
SHEET = f'<table:table table:name="One"><table:table-row>{CELL}</table:table-row></table:table>'
OFFICE = {
    "docx": (docx("Offer", ["Item", "Price"], ["Größe", "12"]), ["Offer", "| Größe | 12 |"]),
    "xlsx": (
        xlsx(
            Sales=[["Item", "", "Sum"], ["a, b", 4711, 12.5]], Costs=[["Rent", 0.1 + 0.2, "#N/A"]]
        ),
        ['[Sheet Sales]\nItem,,Sum\n"a, b",4711,12.5\n', "[Sheet Costs]\nRent,0.3,#N/A\n"],
    ),
    "pptx": (samples.pptx("Größe"), ["Größe"]),
    "odt": (open_document("text", "<text:p>Größe</text:p>"), ["Größe"]),
    "ods": (open_document("spreadsheet", SHEET), ["[Sheet One]\nGröße"]),
    "msg": (samples.outlook_message("Größe", "Thanks"), ["Subject: Größe\n\nThanks"]),
    "rtf": (rb"{\rtf1\ansi\ansicpg1252 Gr\'f6\'dfe\par}", ["Größe"]),
}


@pytest.mark.full
@pytest.mark.parametrize(("data", "expected"), OFFICE.values(), ids=OFFICE)
def test_an_office_document_is_known_by_its_bytes_and_read_whole(api, data, expected):
    upload, text, _shown = sent(api, data)
    assert [words for words in expected if words not in text] == []
    assert api.get(upload["url"]).content == data
    hides_its_margins = data in (OFFICE["odt"][0], OFFICE["rtf"][0])
    assert "headers and footers" in text if hides_its_margins else upload["unread"] == []


@pytest.mark.full
def test_what_is_beside_a_documents_body_is_named(api):
    parts = {
        "word/footer1.xml": f"<w:ftr {samples.WORD}>{paragraph('IBAN DE02')}</w:ftr>",
        "word/comments.xml": f"<w:comments {samples.WORD}>{paragraph('Too low')}</w:comments>",
        "word/media/image1.png": samples.image(),
        "docProps/core.xml": '<p xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:title>Bid</dc:title></p>',
    }
    upload, text, _shown = sent(api, data := docx("Offer", parts=parts))
    assert upload["unread"] == [
        "Any page headers and footers in it were not read.",
        "Any comments in it were not read.",
        "Its pictures and charts were not read.",
    ]
    assert all(words in text for words in ["Offer", *upload["unread"]])
    assert Message.objects.get(role="user").parts[0]["providerMetadata"]["agents"]["unread"]
    assert read_document("a", data).title == "Bid"


@pytest.mark.full
def test_a_chart_on_its_own_sheet_is_named_and_the_next_sheet_is_read():
    with ZipFile(io.BytesIO(xlsx(Chart=[], Sales=[["Tea", 5]]))) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    del parts["xl/worksheets/Chart.xml"]
    parts["xl/chartsheets/Chart.xml"] = b"<chartsheet/>"
    links = "xl/_rels/workbook.xml.rels"
    parts[links] = parts[links].replace(b"worksheet", b"chartsheet", 2)
    found = read_document("a", samples.package(parts))
    assert found.text == "[Sheet Sales]\nTea,5"
    assert found.unread == ["Its pictures and charts were not read."]


@pytest.mark.full
@pytest.mark.parametrize("kind", ["text", "spreadsheet"])
def test_an_open_document_with_a_password_is_said_to_need_it(kind):
    names = 'xmlns:manifest="urn:oasis:names:tc:opendocument:xmlns:manifest:1.0"'
    entry = '<manifest:file-entry manifest:full-path="content.xml"><manifest:encryption-data/>'
    manifest = f"<manifest:manifest {names}>{entry}</manifest:file-entry></manifest:manifest>"
    parts = {
        "mimetype": f"application/vnd.oasis.opendocument.{kind}",
        "META-INF/manifest.xml": manifest,
        **dict.fromkeys(["content.xml", "meta.xml"], random.Random(1).randbytes(200)),
    }
    with pytest.raises(InvalidInput, match="needs a password"):
        read_document("a", samples.package(parts))


@pytest.mark.full
def test_a_saved_email_is_read_with_its_attachments(api):
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "Jürgen <j@example.com>", "Größe"
    mail.set_content("<p>Grüße &amp; Dank</p>", subtype="html", charset="cp1252", cte="base64")
    mail.add_attachment(samples.pdf("Total 12"), "application", "pdf", filename="bill.pdf")
    mail.add_attachment(samples.image(), "image", "png", filename="a.png")
    upload, text, _shown = sent(api, mail.as_bytes(), "saved.EML")
    assert "From: Jürgen <j@example.com>\nSubject: Größe\n\nGrüße & Dank\n" in text
    assert "[Attachment bill.pdf]\n[Page 1]\nTotal 12" in text and "a.png, not read]" in text
    assert "attachments were not read" in upload["unread"][0]
    assert read_document("a.eml", "Subject: Hi\n\nGrüße".encode()).text.endswith("Grüße")


@pytest.mark.full
@pytest.mark.parametrize("listed", [True, False])
def test_a_form_has_its_values_and_a_scanned_page_is_seen(api, conversation, listed):
    upload, text, [page] = sent(api, form_and_scan("Jürgen Maß", listed=listed), "a.pdf")
    assert "Name:\n[Form field] name: Jürgen Maß" in text and '[Page 2 of "a.pdf"]' in text
    assert page.getpixel((20, 20)) == pytest.approx((255, 0, 0), abs=8)
    assert "not read as text: 2." in upload["unread"][0]
    blind = reader(conversation, takes=False).content(Message.objects.get(role="user").parts)
    assert upload["unread"][0] in blind and "you cannot see images" in blind


@pytest.mark.full
def test_no_picture_of_a_page_is_shown_where_images_are_ruled_out(api, settings):
    settings.AGENTS_FILE_KINDS = ["pdf"]
    _upload, text, shown = sent(api, form_and_scan("Ann"))
    assert shown == [] and "not read as text: 2." in text


@pytest.mark.full
def test_a_guard_leaves_nothing_of_what_it_took_out(conversation):
    for name, data in ("a.pdf", form_and_scan("4711")), ("a.docx", docx("Pin", ["4711"])):
        file = intake.store(conversation, name, data, guard=lambda t, _: t.replace("4711", "#"))
        assert (file.filename, file.media_type, file.scans) == (f"{name}.txt", "text/plain", None)
        assert "#" in file.text and file.read() == file.text.encode()


def sideways():
    """Upright, it is 20 wide and 40 high, and red at the top."""
    photo, exif = Image.new("RGB", (40, 20), "blue"), Image.Exif()
    photo.paste("red", (0, 0, 20, 20))
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (52.0, 31.0, 12.0)
    return saved_as(photo, "JPEG", exif=exif, comment="At home", xmp=b"<home/>")


@pytest.mark.full
def test_a_photo_is_upright_and_has_no_location_whoever_gave_it(api, owner):
    upload, _text, [uploaded] = sent(api, data := sideways())
    assert api.get(upload["url"]).content == data
    agent = declare(tool(name="snap")(lambda: ToolResult(files=[ContentFile(data)])))
    with ScriptedModel(Call("snap"), "Seen.") as model:
        ask(owner, agent)
    for photo in uploaded, *seen(model.requests[1]["messages"][-1]["content"])[1][:1]:
        assert photo.size == (20, 40) and photo.getpixel((10, 5))[0] > 200
        assert not photo.getexif() and not {"exif", "comment", "xmp"} & photo.info.keys()


@pytest.mark.full
def test_an_image_with_damaged_tags_is_still_seen(api):
    _upload, _text, [shown] = sent(api, saved_as(Image.new("RGB", (8, 4)), "PNG", exif=b"not tags"))
    assert shown.size == (8, 4)


@pytest.mark.full
def test_twelve_megapixels_are_scaled_down(api):
    noise = Image.frombytes("L", (4000, 3000), random.Random(1).randbytes(12_000_000))
    upload, _text, [photo] = sent(api, saved_as(noise, "JPEG", quality=90))
    assert upload["size"] > 5_000_000 and photo.size == (2000, 1500)


@pytest.mark.full
@pytest.mark.parametrize("kind", ["heic", "avif", "bmp", "tiff"])
def test_an_image_that_providers_do_not_take_is_converted(api, kind):
    data = samples.HEIC if kind == "heic" else saved_as(Image.new("RGB", (64, 64), "red"), kind)
    upload, _text, [photo] = sent(api, data)
    assert upload["media_type"] == f"image/{kind}" and photo.format in ("JPEG", "PNG")
    assert photo.getpixel((5, 5)) == pytest.approx((255, 0, 0), abs=8)


@pytest.mark.full
@pytest.mark.parametrize(("kind", "pages"), [("PDF", [1, 2]), ("TIFF", None)])
def test_the_pages_of_one_file_are_scaled_down_to_fit_together(monkeypatch, kind, pages):
    monkeypatch.setattr(pictures, "MAX_TOTAL_BYTES", 30_000)
    page = Image.open(io.BytesIO(samples.image(side=200)))
    urls = pictures.draw("a", saved_as(page, kind, save_all=True, append_images=[page]), pages).urls
    assert len(urls) == 2 and sum(map(len, urls)) <= 30_000


@pytest.mark.full
def test_files_that_the_previous_release_stored_still_reach_the_model(api, conversation):
    files = {"a.jpg": sideways(), "text.pdf": samples.pdf("Total"), "scan.pdf": form_and_scan("")}
    ids = [api.upload(data, name).json()["id"] for name, data in files.items()]
    Attachment.objects.update(unread=None, scans=None)
    Attachment.objects.filter(filename="scan.pdf").update(text="")
    api.submit("Look.", attachments=ids)
    reading = Reader(conversation.id, images=True, pdfs=False, chars=1000)
    text, [photo] = seen(reading.content(Message.objects.get(role="user").parts))
    assert photo.size == (20, 40) and "Total" in text and "probably a scan" in text


@pytest.mark.full
def test_the_pages_of_a_fax_are_seen_up_to_a_limit(api, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PAGES", 2)
    page = Image.new("I;16", (8, 8), 0x8000)
    upload, text, shown = sent(api, saved_as(page, "TIFF", save_all=True, append_images=[page] * 2))
    assert [page.getpixel((0, 0)) for page in shown] == [(128, 128, 128)] * 2
    assert "after number 2" in upload["unread"][0] and upload["unread"][0] in text


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_a_small_file_that_unpacks_to_too_much_is_refused(conversation, monkeypatch):
    monkeypatch.setattr(isolation, "MAX_MEMORY_BYTES", 100_000_000)
    assert read_document("a", docx("Fine")).text == "Fine"
    bombs = docx("a" * 60_000_000), saved_as(Image.new("1", (8000, 8000)), "PNG")
    for bomb in bombs:
        with pytest.raises(TooLarge, match="too much memory"):
            intake.store(conversation, "bomb", bomb)
    with pytest.raises(InvalidInput, match="not a kind of file"):
        intake.store(conversation, "a.zip", samples.package({"a.txt": "Words"}))
    assert not Attachment.objects.exists()


@pytest.mark.full
def test_files_that_wait_to_be_read_hold_up_no_socket(monkeypatch):
    """They outnumber the places that sockets have for their queries."""
    monkeypatch.setattr(isolation, "_places", places := threading.Semaphore(0))

    async def story():
        reads = [asyncio.create_task(in_thread(read_document, "a.eml", b"\nHi")) for _ in range(7)]
        await asyncio.sleep(0)  # so that they are first in the queue
        try:
            assert await asyncio.wait_for(in_thread(lambda: "answered"), 20) == "answered"
        finally:
            places.release(len(reads))
        assert {read.text for read in await asyncio.gather(*reads)} == {"Hi"}

    asyncio.run(story())
