"""Ranking by words, in a small collection and through the database's index."""

import random

import pytest

from agents_app.search import bm25, terms

TEXTS = {
    "Refunds take five days.": ["refunded", "REFUND", "ｒｅｆｕｎｄｓ", "re\xadfunds"],
    "Le café ferme à midi.": ["cafe", "CAFE\u0301S"],
    "Die Reiseversicherung der Straße": ["Versicherung", "Reisen", "STRASSE"],
    "Возврат книги занимает пять дней, ещё дома": ["книгами", "возврата", "еще", "дом"],
    "İstanbul'daki ılık okul": ["istanbul", "ILIK", "okullarda"],
    "يُمكن إرجاع الكتاب إلى المكتبة": ["كتاب", "بالمكتبه", "ارجاع", "يمكن"],
    "ניתן להחזיר את הספרים של המלך": ["ספרים", "מלכים"],
    "هر روز می\u200cپرسیم": ["پرسیدن"],
    "Pay the tax in the city": ["paying", "payments", "taxes", "cities"],
    "La ley de devolución": ["leyes", "devoluciones"],
    "Kirjaston aukioloajat": ["kirjastossa", "aukioloaika"],
    "Bu yol kapalı": ["yollarda", "KAPALI"],
    "sinh học và viên": ["sinh học"],
    "và viên học sinh": ["học sinh"],
    "ซื้อรถใหม่": ["รถ"],
    "किताबें पाँच दिनों में लौटाएँ ४२": ["किताब", "दिन", "पांच", "42"],
    "Η επιστροφή των χρημάτων": ["ΕΠΙΣΤΡΟΦΕΣ", "χρήματα"],
    "การคืนเงินใช้เวลาห้าวัน": ["คืนเงิน"],
    "返品はｶｰﾄﾞで、猫も受け付けます": ["返品したい", "カード", "猫が"],
    "환불은 영업일 기준, 책을 보내세요": ["환불이", "책"],
    "退款需要五个工作日iPhone15": ["工作日是几天", "iphone15"],
    "Łódź, Đà Nẵng": ["lodz", "nang"],
}


@pytest.fixture(params=["read whole", "through the index"], autouse=True)
def size(request, monkeypatch):
    if request.param == "through the index":
        monkeypatch.setattr(bm25, "SAMPLE", 4)


def test_words_are_found_in_any_form_and_script(shelf):
    shelf.add(*TEXTS)
    for text, queries in TEXTS.items():
        for query in queries:
            assert shelf.search(query, 1) == [text], query


def test_a_query_is_only_text(shelf):
    shelf.add(*TEXTS, "", "x" * 5000)
    for query in ["", " ", "'", '"', "\\", "*", "%s", "\0", "\ud800", "q:* | !b", "NEAR(", "ـ"]:
        assert shelf.search(query) == [], query
    for query in ['-refunds" OR (', "NOT refunds", "refunds " + "ü" * 100_000]:
        assert shelf.search(query) == ["Refunds take five days."]
    assert shelf.search("x" * 5000) == ["x" * 5000]
    assert shelf.search("reflection") == []


def test_rare_words_count_most_and_other_tenants_not_at_all(shelf, monkeypatch):
    monkeypatch.setattr(bm25, "MAX_ROWS_OF_A_TERM", 10)
    shelf.add(*(f"order order status {number}" for number in range(40)), "a walrus")
    before = shelf.matches("order status walrus")
    assert shelf.search("order status walrus", 1) == ["a walrus"]
    assert len(shelf.search("order status", 30)) == 30
    shelf.add(*(f"walrus walrus {number}" for number in range(60)), tenant="other")
    assert shelf.matches("order status walrus") == before

    shelf.rows.filter(text="a walrus").update(**terms.columns("a heron"))
    assert (shelf.search("walrus"), len(shelf.search("heron"))) == ([], 1)
    shelf.rows.filter(text="a walrus").delete()
    assert shelf.search("heron") == []


def test_a_text_with_too_many_terms_keeps_its_start(shelf):
    chance = random.Random(1)
    text = "".join(chr(chance.randrange(0xAC00, 0xD7A3)) for _ in range(120_000))
    shelf.add(text)
    assert len(shelf.matches(text[:4])) == 1
