import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from agents_app.files import isolation, pictures, reading
from agents_app.models import Attachment
from agents_app.models.attachments import FileContent
from agents_app.services import attachments
from tests.api.conftest import refusal
from tests.files.conftest import Uploader
from tests.files.samples import compound_file, image, pdf

TEXT = "Größe: 5 €\nsecond line\n"


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
def test_an_image_is_known_by_its_bytes_and_shown_inline(api, kind):
    response = api.upload(data := image(kind), "photo.txt")
    shown = response.json()
    assert response.status_code == 201
    assert shown == {
        "id": shown["id"],
        "filename": "photo.txt",
        "media_type": f"image/{kind.lower()}",
        "size": len(data),
        "url": f"/api/v1/attachments/{shown['id']}/content/",
        "unread": [],
    }
    assert api.get(f"attachments/{shown['id']}/").json() == shown
    content = api.get(shown["url"])
    assert (content.content, content["Content-Type"]) == (data, shown["media_type"])
    assert content["Content-Disposition"] == 'inline; filename="photo.txt"'


@pytest.mark.parametrize("data", [b"<svg onload='go()'/>", b"<!doctype html><script>go()</script>"])
def test_markup_is_only_ever_text_to_save(api, data):
    content = api.get(api.upload(data, "../a\u202e;b.svg").json()["url"])
    assert (content.content, content["Content-Type"]) == (data, "text/plain")
    assert content["Content-Disposition"] == 'attachment; filename="a_b.svg"'
    assert content["X-Content-Type-Options"] == "nosniff"
    assert content["Content-Security-Policy"].startswith("sandbox;")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_text_reads_the_same_however_it_was_saved(api, encoding):
    api.upload(TEXT.replace("\n", "\r\n").encode(encoding))
    assert Attachment.objects.get().text == TEXT


def test_a_pdf_that_only_restricts_copying_is_read(api):
    api.upload(pdf("First", "Second", password=""))
    assert Attachment.objects.get().text == "[Page 1]\nFirst\n\n[Page 2]\nSecond"


REFUSED = {
    "empty": (b"", "is empty"),
    "only a byte order mark": (b"\xef\xbb\xbf\r\n", "is empty"),
    "half a zip": (b"PK\x03\x04\x14\x00\x00\x00", "damaged or incomplete"),
    "program": (b"\x7fELF" + bytes(range(256)), "PNG, JPEG, GIF, WebP"),
    "locked PDF": (pdf("Secret", password="word"), "needs a password"),
    "locked workbook": (
        compound_file({"EncryptionInfo": b"a", "EncryptedPackage": b"b"}),
        "needs a password",
    ),
    "half a PDF": (pdf("Text")[:300], "damaged or incomplete"),
    **{
        f"half a {kind}": (image(kind)[:-200], "damaged or incomplete")
        for kind in ("PNG", "JPEG", "GIF", "WEBP")
    },
}


@pytest.mark.parametrize(("data", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_file_that_no_model_could_read_is_refused(api, stored_files, data, cause):
    response = api.upload(data, "mine")
    assert refusal(response) == (400, "invalid", "file")
    assert cause in response.text and "“mine”" in response.text
    assert not stored_files() and not Attachment.objects.exists()


def test_only_the_configured_kinds_are_taken(api, settings):
    settings.AGENTS_FILE_KINDS = ["pdf"]
    assert "These are: PDFs." in api.upload(image()).text
    settings.AGENTS_FILE_KINDS = []
    assert "Files cannot be attached" in api.upload(b"words").text


def test_each_limit_is_named(api, settings, monkeypatch, stored_files):
    def too_large(data):
        response = api.upload(data)
        assert refusal(response) == (413, "too_large", "file")
        return response.text

    settings.AGENTS_MAX_FILE_BYTES, settings.AGENTS_MAX_FILE_BYTES_PER_USER = 5000, 7000
    monkeypatch.setattr(pictures, "MAX_PIXELS", 1000)
    assert "5000 bytes" in too_large(b"a" * 5001)
    assert "5000 bytes" in too_large(b"a" * 50_000)
    assert "1000 pixels" in too_large(image())
    monkeypatch.setattr(isolation, "SECONDS", 0.001)
    assert "0.001 seconds" in too_large(pdf("Slow"))
    assert api.upload(b"a" * 5000, conversation="other").status_code == 201
    assert "7000 bytes" in too_large(b"a" * 2001)
    assert api.upload(b"a" * 2000).status_code == 201
    assert len(stored_files()) == 2


def test_very_long_text_is_cut_and_said_to_be(conversation, monkeypatch):
    monkeypatch.setattr(reading, "MAX_TEXT_CHARS", 12)
    stored = attachments.store(conversation, "long.pdf", pdf("abcdefgh", "more"))
    assert stored.text == "[Page 1]\nabc"
    assert stored.unread == ["The rest of this file was not read: it is too long."]


def test_a_request_must_be_a_form_with_one_file(api):
    two = [SimpleUploadedFile(name, b"words") for name in "ab"]
    assert refusal(api.upload(b"", file=two)) == (400, "invalid", "file")
    assert refusal(api.upload(b"", file="words")) == (400, "invalid", "file")
    assert refusal(api.upload(b"words", agent="nobody")) == (404, "not_found", "agent")
    assert refusal(api.post("attachments/", {"agent": "helper"}))[0] == 415
    assert refusal(api.generic("POST", "attachments/", "x", "multipart/form-data"))[0] == 400


def test_a_session_uploads_with_its_csrf_token(owner, conversation, settings):
    browser = Uploader()
    browser.force_login(owner)
    assert browser.upload(b"words").status_code == 403
    browser.get(reverse("agents_app:api-docs"))
    headers = {"X-CSRFToken": browser.cookies["csrftoken"].value}
    assert browser.upload(b"words", headers=headers).status_code == 201
    settings.AGENTS_MAX_FILE_BYTES = 10
    assert refusal(browser.upload(b"a" * 50_000, headers=headers)) == (413, "too_large", "file")


def test_a_file_that_the_storage_lost_is_gone(api):
    url = api.upload(b"words").json()["url"]
    FileContent.objects.all().delete()
    assert refusal(api.get(url)) == (410, "gone", None)
