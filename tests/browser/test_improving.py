"""Follows docs/improving.md on the demo. The guide's screenshots are those that this leaves."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from agents_app.testing import ScriptedModel
from agentsite import demo_model
from tests.stack.fixtures import sign_in

from .support import ChatPage

ROOT = Path(__file__).parents[2]
QUESTION = "Where is order 1043?"
COMMENT = "But when will it arrive?"
RUBRIC = "Says when the order arrives."
RULE = "If an order has shipped, say that it arrives in two to four days."
CASES = "agentsite/cases.jsonl"
MENDED = "It arrives in two to four days."


@pytest.fixture
def demo(embedded, monkeypatch):
    """``make dev``, with a copy of its model that does not pause between words."""
    monkeypatch.setattr(demo_model, "SECONDS_PER_WORD", 0)
    with ScriptedModel(respond=demo_model.answer) as model:
        embedded.env |= {"AGENTS_MODEL": "demo", "OPENAI_BASE_URL": model.base_url}
        yield embedded


def test_from_a_thumbs_down_to_a_published_fix(demo, page, tmp_path):
    guide = " ".join((ROOT / "docs/improving.md").read_text().split())
    assert all(text in guide for text in (QUESTION, COMMENT, RUBRIC, RULE, CASES, MENDED))
    web = demo.start_web()
    page.set_viewport_size({"width": 1000, "height": 800})
    chat, main = ChatPage(page, agent="support"), page.locator("#content")

    def follow(name):
        main.get_by_role("link", name=name, exact=isinstance(name, str)).first.click()

    def photograph(name):
        main.screenshot(path=tmp_path / f"{name}.png")

    sign_in(page, demo.url, *re.search(r"Sign in +(\S+) / (\S+)", web.log).groups())
    expect(page.get_by_role("heading", name="What can I help with?")).to_be_visible()
    chat.say(QUESTION)
    chat.expect_finished("Order 1043 (Wool blanket, $89.00) has been shipped.")
    chat.button("Bad answer").click()
    page.get_by_role("textbox", name="Comment on this answer").fill(COMMENT)
    chat.button("Save comment").click()
    expect(chat.button("Edit comment")).to_be_visible()

    page.goto(f"{demo.url}/admin/")
    follow(re.compile("bad rating to deal with"))
    follow(COMMENT)
    expect(chat.button("Make a case")).to_be_visible()
    rating = page.url
    photograph("rating")
    follow("Run")
    page.locator("#request-1 > summary").click()
    expect(page.locator("#request-1")).to_contain_text("Help the customer with their orders.")

    chat.button("Make a case").click()
    page.get_by_label("Rubric").fill(RUBRIC)
    page.get_by_label("Expected tools").fill("find_order")
    photograph("case")
    chat.button("Save").click()
    page.get_by_label("Import cases").set_input_files(ROOT / CASES)
    chat.button("Save and continue editing").click()
    expect(main).to_contain_text("2 cases")

    page.goto(rating)
    follow("support v1")
    follow("Edit a copy")
    instructions = page.get_by_label("Instructions", exact=False).first
    instructions.fill(f"{instructions.input_value()} {RULE}")
    expect(instructions).to_have_value(re.compile("^Help the customer"))
    chat.button("Save as a draft").first.click()
    expect(main.locator("ins")).to_contain_text(RULE)
    photograph("draft")

    follow("Evaluate")
    page.get_by_label("Dataset").select_option(label="support")
    page.get_by_label("Repeats").fill("5")
    chat.button("Start").click()
    expect(main).to_contain_text("Cases: 1 better, 0 worse, 1 the same.", timeout=120_000)
    mended = main.locator("section", has_text=QUESTION)
    expect(mended.locator("header").first).to_contain_text("beyond the noise")
    expect(mended).to_contain_text(MENDED)
    expect(main.locator("section", has_text="A refund")).to_contain_text("Refunded $38.50")
    photograph("evaluation")

    follow("Review and publish support v2")
    chat.button("Publish").click()
    expect(page.get_by_text("Published support v2.")).to_be_visible()
    page.goto(rating)
    chat.button("Mark as dealt with").click()
    expect(page.get_by_text("1 rating is dealt with.")).to_be_visible()

    page.goto(f"{demo.url}/chat/")
    chat.say(QUESTION)
    expect(chat.answers.last).to_contain_text(MENDED)
    chat.say("Where is order 1042?")
    expect(chat.answers.last).to_contain_text("has been delivered")  # and not refunded
    assert chat.problems == []
    assert "Traceback" not in web.log
