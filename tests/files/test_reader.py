import pytest

from agents_app.models.attachments import FileContent
from agents_app.services import attachments, conversations
from tests.files.samples import data_url, image, pdf

from .support import reader

ASK = {"type": "text", "text": "Look."}


@pytest.fixture
def attach(conversation):
    def attach(name, data):
        stored = attachments.store(conversation, name, data)
        return attachments.parts_for(conversation, [stored.id])[0]

    return attach


def test_a_message_without_files_costs_no_query(conversation, django_assert_num_queries):
    with django_assert_num_queries(0):
        assert reader(conversation).content([ASK]) == "Look."


def test_each_kind_takes_the_form_that_the_model_can_read(conversation, attach):
    paper = pdf("Total 12")
    parts = [attach("a.png", image()), attach("b.pdf", paper), attach("c.txt", b"Hi\r\n"), ASK]
    text = '[Attached file "c.txt"]\nHi\n[End of "c.txt"]\n\nLook.'
    file = {"filename": "b.pdf", "file_data": data_url(paper, "application/pdf")}
    assert reader(conversation).content(parts) == [
        {"type": "image_url", "image_url": {"url": data_url(image())}},
        {"type": "file", "file": file},
        {"type": "text", "text": text},
    ]
    assert reader(conversation, takes=False).content(parts) == (
        '[The attached file "a.png" is left out: you cannot see images.]\n\n'
        f'[Attached file "b.pdf"]\n[Page 1]\nTotal 12\n[End of "b.pdf"]\n\n{text}'
    )


def test_a_scan_is_explained_to_a_model_that_takes_no_pdfs(conversation, attach):
    parts = [attach("scan.pdf", pdf(""))]
    assert "It has no text" in reader(conversation, takes=False).content(parts)
    conversation.attachments.update(unread=None, scans=None)  # as an earlier release stored it
    assert "probably a scan" in reader(conversation, takes=False).content(parts)
    assert reader(conversation).content(parts)[0]["type"] == "file"


def test_older_files_give_way_to_newer_ones(conversation, attach, monkeypatch):
    monkeypatch.setattr(
        "agents_app.turns.context.attachments.MAX_REQUEST_BYTES", len(image()) * 3 // 2
    )
    one = reader(conversation)
    assert one.content([attach("new.png", image())])[0]["type"] == "image_url"
    assert "no room" in one.content([attach("old.png", image())])
    assert "Total 12" in one.content([attach("old.pdf", pdf("Total 12"))])


def test_a_missing_or_foreign_file_becomes_a_note(owner, conversation, attach):
    parts = [attach("a.png", image())]
    other = conversations.open_conversation(owner, "helper", "other")
    assert "no longer stored" in reader(other).content(parts)
    FileContent.objects.all().delete()
    assert "no longer stored" in reader(conversation).content(parts)
