"""Editing a question, and moving between versions."""

from playwright.sync_api import expect

from agents_app.testing import Reply

from .axe import violations
from .support import REFUND, ChatPage, states


def editor(chat):
    return chat.page.get_by_role("textbox", name="Edit your question")


def places(chat):
    return chat.page.locator(".ac-versions:visible")


def files(chat):
    return chat.page.locator(".ac-user .ac-attachments:visible bdi")


def choose(chat, button, *names):
    with chat.page.expect_file_chooser() as chooser:
        chat.button(button).click()
    chooser.value.set_files(
        [{"name": name, "mimeType": "text/plain", "buffer": name.encode()} for name in names]
    )
    expect(chat.page.locator(".ac-tray [data-state=ready]", has_text=names[-1])).to_be_visible()
    expect(chat.page.locator(".ac-tray [data-state=uploading]")).to_have_count(0)


def test_an_earlier_question_is_edited_with_its_files(chat, script, site, tmp_path):
    page = chat.page
    script.on("Refund it", Reply(calls=[REFUND]), "Refunded")
    chat.say("Hello")
    chat.expect_finished("Re: Hello")
    choose(chat, "Attach files", "kept.txt", "dropped.txt")
    chat.say("Read")
    chat.expect_finished("Re: Hello", "Re: Read")
    chat.say("Refund it")
    chat.button("Approve").click()
    chat.expect_finished("Re: Hello", "Re: Read", "Refunded")
    other = chat.second_tab()

    edit = chat.button("Edit message").nth(1)
    edit.click()
    expect(editor(chat)).to_be_focused()
    editor(chat).fill("Never mind")
    page.keyboard.press("Escape")
    expect(edit).to_be_focused()
    page.keyboard.press("Enter")
    expect(editor(chat)).to_have_value("Read")
    chat.button("Remove “dropped.txt”").click()
    choose(chat, "Add files", "added.txt")
    editor(chat).fill("Read again")
    page.reload()
    expect(editor(chat)).to_have_value("Read again")
    chat.photograph(tmp_path / "editor")
    editor(chat).press("Enter")
    for tab in (chat, other):
        tab.expect_finished("Re: Hello", "Re: Read again")
        expect(files(tab)).to_have_text(["kept.txt", "added.txt"])
        expect(places(tab)).to_have_text(["2/2"])
        expect(tab.page.get_by_role("group", name="Done in another version")).to_be_visible()
        expect(states(tab)).to_have_text(["Done"])
    chat.photograph(tmp_path / "edited")
    chat.button("Edit message").first.click()
    assert violations(page, ".ac-messages") == []
    editor(chat).press("Escape")

    chat.button("Previous version").click()
    for tab in (chat, other):
        tab.expect_finished("Re: Hello", "Re: Read", "Refunded")
        expect(files(tab)).to_have_text(["kept.txt", "dropped.txt"])
        expect(tab.page.get_by_role("group", name="Done in another version")).to_be_hidden()
    expect(chat.button("Previous version")).to_be_focused()
    dropped = page.get_by_role("link", name="dropped.txt").get_attribute("href")
    assert page.request.get(site.url + dropped).ok

    original = page.url
    chat.button("Continue in a new chat").nth(1).click()
    expect(page).not_to_have_url(original)
    expect(page.get_by_role("heading", level=1)).to_have_text("Copy of Hello")
    chat.expect_finished("Re: Hello")
    chat.say("Elsewhere")
    chat.expect_finished("Re: Hello", "Re: Elsewhere")
    other.expect_finished("Re: Hello", "Re: Read", "Refunded")


def test_a_visitor_moves_between_answers_and_edits_in_the_bubble(site, script, page, tmp_path):
    chat = ChatPage(page)
    script.on("Which?", "First", "Second")
    page.goto(f"{site.url}/shop/")
    chat.button("Open the chat").click()
    chat.say("Which?")
    chat.expect_finished("First")
    chat.button("Regenerate").click()
    chat.expect_finished("Second")
    chat.button("Previous version").press("Enter")
    chat.expect_finished("First")
    expect(chat.button("Previous version")).to_be_focused()
    expect(chat.button("Previous version")).to_be_disabled()
    expect(page.get_by_role("group", name="Version 1 of 2")).to_be_visible()
    expect(chat.button("Continue in a new chat")).to_have_count(0)
    chat.say("Go on")
    chat.expect_finished("First", "Re: Go on")
    assert "Second" not in str(script.last_request["messages"])

    chat.button("Edit message").last.click()
    page.keyboard.press("Escape")  # which leaves the bubble open
    chat.button("Edit message").last.click()
    editor(chat).fill("Stop there")
    chat.button("Save and send").click()
    chat.expect_finished("First", "Re: Stop there")
    expect(places(chat)).to_have_text(["1/2", "2/2"])
    chat.photograph(tmp_path / "bubble")
    assert chat.problems == []


def test_an_edit_that_is_refused_or_has_lost_its_question_is_kept(chat):
    chat.agent = "wary"
    chat.say("Hello")
    chat.expect_finished("Re: Hello")
    chat.say("Next")
    chat.expect_finished("Re: Hello", "Re: Next")
    other = chat.second_tab()
    other.button("Edit message").last.click()
    editor(other).fill("Half written")

    chat.button("Edit message").first.click()
    editor(chat).fill("My password is x")
    editor(chat).press("Enter")
    expect(chat.page.get_by_role("alert")).to_have_text("Leave your password out.")
    expect(editor(chat)).to_have_value("My password is x")
    chat.expect_finished("Re: Hello", "Re: Next")
    editor(chat).fill("Hi")
    editor(chat).press("Enter")
    chat.expect_finished("Re: Hi")
    expect(places(chat)).to_have_text(["2/2"])
    expect(other.input).to_have_value("Half written")


def test_going_back_to_a_long_version_keeps_the_place_on_a_phone(phone, site, tmp_path):
    chat, page = phone, phone.page
    page.locator("input[value=desk]").check()
    chat.input.fill("Start")
    chat.button("Send").tap()
    chat.expect_finished("Re: Start")
    api = f"{site.url}/api/v1/conversations/"
    url = f"{api}{page.request.get(api).json()['results'][0]['id']}/messages/"
    headers = {"X-CSRFToken": page.locator(".agents-chat").get_attribute("data-csrf-token")}
    for number in range(32):
        assert page.request.post(url, data={"text": f"Note {number}"}, headers=headers).ok
    expect(chat.questions.last).to_have_text("Note 31")
    page.reload()
    chat.button("Show earlier messages").tap()
    expect(chat.questions.first).to_have_text("Start")
    chat.button("Edit message").first.tap()
    editor(chat).fill("Begin")
    chat.button("Save and send").tap()
    chat.expect_finished("Re: Begin")
    page.screenshot(path=tmp_path / "touch.png")
    for button in page.locator(".ac-actions button:visible").all():
        box = button.bounding_box()
        assert min(box["width"], box["height"]) >= 44
        expect(button).to_have_css("opacity", "0.4" if button.is_disabled() else "1")
    arrow = chat.button("Previous version")
    arrow.tap()
    expect(chat.questions).to_have_count(33)
    expect(arrow).to_be_focused()
    expect(arrow).to_be_in_viewport()
