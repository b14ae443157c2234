import pytest
from playwright.sync_api import expect

from .support import ChatPage


@pytest.mark.parametrize("visiting", [False, True])
def test_a_rating_survives_a_reload_and_can_be_changed(visiting, site, page, request, tmp_path):
    chat = ChatPage(page) if visiting else request.getfixturevalue("chat")

    def load():
        page.goto(f"{site.url}/shop/" if visiting else page.url)
        if visiting:
            chat.button("Open the chat").click()

    load()
    chat.say("Is it in stock?")
    chat.expect_finished("Re: Is it in stock?")
    good, bad = chat.button("Good answer"), chat.button("Bad answer")
    comment = page.get_by_role("textbox", name="Comment on this answer")
    bad.click()
    expect(comment).to_be_focused()
    comment.fill("It only repeats me.")
    chat.photograph(tmp_path / "comment")
    chat.button("Save comment").click()
    expect(chat.button("Edit comment")).to_be_focused()

    load()
    expect(bad).to_have_attribute("aria-pressed", "true")
    chat.button("Edit comment").click()
    expect(comment).to_have_value("It only repeats me.")
    other = None if visiting else chat.second_tab()
    if other:
        expect(other.button("Bad answer")).to_have_attribute("aria-pressed", "true")
    good.click()
    expect(good).to_have_attribute("aria-pressed", "true")
    if other:
        expect(other.button("Good answer")).to_have_attribute("aria-pressed", "true")
    good.click()
    expect(comment).to_be_hidden()
    load()
    expect(page.locator(".ac-rating [aria-pressed=false]:visible")).to_have_count(2)
    assert chat.problems == []
