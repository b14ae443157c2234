import json

import pytest
from playwright.sync_api import expect

from .axe import violations
from .support import HOSTILE, ChatPage

LONG = "Which of the boxes that came last week are still waiting to be counted, and where are they?"


@pytest.fixture
def suggested(site):
    update = "UPDATE agents_app_agentrecord SET suggested_questions = %s WHERE slug = 'desk'"
    site.sql(update, json.dumps([HOSTILE, LONG]))
    yield
    site.sql(update, None)


def offered(page):
    return page.get_by_role("list", name="Suggested questions").get_by_role("button")


def test_an_empty_chat_offers_the_chosen_agents_questions(suggested, chat, page, tmp_path):
    page.locator("input[value=assistant]").check()
    expect(offered(page).first).to_have_text("Tell me a long story")
    page.locator("input[value=wary]").check()
    expect(offered(page)).to_have_count(0)
    page.locator("input[value=desk]").check()
    expect(offered(page)).to_have_text([HOSTILE, LONG])
    expect(offered(page).first).to_be_in_viewport()
    chat.photograph(tmp_path / "offered")
    assert violations(page, ".ac-suggestions") == []

    chat.input.fill("My draft")
    chat.button(LONG).click()
    expect(chat.input).to_have_value(f"My draft\n\n{LONG}")
    expect(chat.questions).to_have_count(0)
    chat.input.fill("")
    chat.button(LONG).dblclick()
    chat.expect_finished(f"Re: {LONG}")
    expect(chat.questions).to_have_text([LONG])
    expect(offered(page)).to_have_count(0)
    assert "/chat/desk/" in page.url


def test_a_visitor_begins_with_a_suggested_question(site, page, tmp_path):
    chat, question = ChatPage(page), "How long does shipping take?"
    page.goto(f"{site.url}/shop/")
    chat.button("Open the chat").click()
    expect(offered(page)).to_have_count(2)
    expect(chat.button("Reminders")).to_have_count(0)
    chat.photograph(tmp_path / "bubble")
    chat.button(question).dblclick()
    chat.expect_finished(f"Re: {question}")
    expect(chat.questions).to_have_text([question])
    expect(chat.input).to_have_value("")
    assert chat.problems == []
