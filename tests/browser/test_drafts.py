"""What the user has written outlasts reloads and sessions, and stays their own."""

import pytest
from playwright.sync_api import expect

from .support import ChatPage

NOTES = {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"Some notes"}


@pytest.fixture
def chat(chat):
    yield chat
    # Chromium logs each refused request.
    chat.problems[:] = [each for each in chat.problems if "status of 40" not in each]


def attach(chat):
    expect(chat.button("Attach files")).to_be_enabled()
    chat.page.locator(".ac-composer input[type=file]").first.set_input_files(NOTES)
    expect(files(chat)).to_have_count(1)


def files(chat):
    return chat.page.locator('.ac-tray [data-state="ready"]')


def greet(chat):
    chat.say("Hello")
    chat.expect_finished("Re: Hello")


def enter(page, site, username):
    page.get_by_label("Username").fill(username)
    page.get_by_label("Password").fill(site.user(username))
    page.get_by_role("button", name="Sign in").click()


def sign_in_elsewhere(chat, site, username):
    other = chat.second_tab()
    other.button("Sign out").click()
    enter(other.page, site, username)
    expect(other.input).to_be_focused()
    return other


def come_back(chat):
    chat.page.bring_to_front()
    chat.page.evaluate("dispatchEvent(new Event('focus'))")  # no tab of a headless browser loses it


def test_each_chat_keeps_its_draft_until_it_is_sent(chat, script):
    page = chat.page
    greet(chat)
    chat.input.fill("For the first")
    page.get_by_role("link", name="New chat").click()
    expect(chat.input).to_have_value("")
    page.locator("input[value=clerk]").check()
    chat.input.fill("For a new one")
    attach(chat)
    page.reload()
    expect(chat.input).to_have_value("For a new one")
    expect(page.locator("input[value=clerk]")).to_be_checked()
    expect(files(chat)).to_have_count(1)
    chat.input.press("Enter")
    chat.expect_finished("Re: For a new one")
    assert "Some notes" in str(script.last_request)
    page.get_by_role("link", name="Hello").click()
    expect(chat.input).to_have_value("For the first")
    chat.input.press("Enter")
    chat.expect_finished("Re: Hello", "Re: For the first")
    assert page.evaluate("localStorage.length") == 0


def test_a_file_that_cannot_follow_the_draft_to_another_agent_says_so(chat):
    attach(chat)
    chat.page.reload()
    expect(files(chat)).to_have_count(1)
    chat.page.locator("input[value=clerk]").check()
    expect(chat.page.locator(".ac-tray")).to_contain_text("Attach this file again.")


def test_a_returned_message_that_is_changed_comes_back_once(chat):
    chat.agent = "wary"
    greet(chat)
    chat.say("My password is x")
    expect(chat.page.get_by_role("alert")).to_have_text("Leave your password out.")
    expect(chat.input).to_have_value("My password is x")
    chat.input.fill("I forgot it")
    chat.page.reload()
    chat.expect_finished("Re: Hello")
    expect(chat.input).to_have_value("I forgot it")


@pytest.mark.parametrize("embedded", [False, True])
def test_an_expired_session_links_back_to_the_chat_and_its_draft(chat, site, tmp_path, embedded):
    def embed(route):
        response = route.fetch()
        route.fulfill(response=response, body=response.text().replace("whole-page", "embedded"))

    greet(chat)
    page, url = chat.page, f"{chat.page.url}?from=a&b"
    if embedded:
        page.context.grant_permissions(["local-network-access"])
        page.route(lambda asked: asked == url, embed)
    page.goto(url)
    chat.expect_finished("Re: Hello")
    chat.input.fill("Still there?")
    site.sql("DELETE FROM django_session")
    chat.button("Regenerate").click()
    expect(page.get_by_role("alert")).to_have_text("You are signed out. Sign in to carry on")
    chat.photograph(tmp_path / "expired")
    page.get_by_role("link", name="Sign in to carry on").click()
    enter(page, site, chat.username)
    expect(page).to_have_url(url)
    expect(chat.input).to_have_value("Still there?")


def test_a_new_chat_finds_out_that_its_session_has_expired(chat, site):
    chat.input.fill("Half a thought")
    site.sql("DELETE FROM django_session")
    chat.page.locator(".ac-composer input[type=file]").set_input_files(NOTES)
    chat.page.get_by_role("link", name="Sign in to carry on").click()
    enter(chat.page, site, chat.username)
    expect(chat.input).to_have_value("Half a thought")


@pytest.mark.parametrize("begun", [False, True])
def test_after_a_new_sign_in_in_another_tab_files_and_signing_out_work(chat, site, script, begun):
    if begun:
        greet(chat)
    chat.input.fill("Read this")
    sign_in_elsewhere(chat, site, chat.username).page.close()
    come_back(chat)
    attach(chat)
    expect(chat.page.get_by_role("link", name="Sign in to carry on")).to_be_hidden()
    chat.input.press("Enter")
    expect(chat.answers.last).to_have_text("Re: Read this")
    assert "Some notes" in str(script.last_request)
    chat.button("Sign out").click()
    expect(chat.button("Sign in")).to_be_visible()


def test_the_next_user_of_the_browser_gets_no_draft(chat, site):
    page = chat.page
    chat.input.fill("Private and new")
    page.goto(f"{site.url}/chat/desk/default/")
    greet(chat)
    chat.input.fill("Private and old")
    other = sign_in_elsewhere(chat, site, f"{chat.username}-next")
    for path in ("/chat/", "/chat/desk/default/"):
        other.page.goto(site.url + path)
        expect(other.input).to_be_focused()
        expect(other.input).to_have_value("")
    come_back(chat)
    expect(page.get_by_role("alert")).to_contain_text("Someone else has signed in")
    expect(chat.input).to_have_value("")

    other.button("Sign out").click()
    enter(other.page, site, chat.username)
    expect(other.input).to_have_value("Private and new")
    come_back(chat)
    expect(chat.input).to_have_value("Private and old")


def test_a_visitors_draft_survives_a_reload(site, page):
    chat = ChatPage(page)
    page.goto(f"{site.url}/shop/")
    chat.button("Open the chat").click()
    chat.input.fill("Do you ship")
    page.reload()
    expect(page.locator("textarea[data-ref=input]").first).to_have_value("Do you ship")
    assert page.evaluate("localStorage.length") == 0
