"""A user and a member of staff, each in a browser."""

import re
import secrets

from playwright.sync_api import expect

from tests.stack.fixtures import sign_in

from .support import HALF, HOSTILE


def test_staff_take_a_conversation_reply_live_and_hand_it_back(
    chat, site, script, browser, tmp_path
):
    page, title = chat.page, f"Parcel {secrets.token_hex(3)}"
    release = script.held(title)
    chat.say(title)
    expect(chat.answers).to_have_text([HALF])
    with browser.new_context() as context:
        desk, inbox = context.new_page(), context.new_page()
        name = f"staff-{secrets.token_hex(3)}"
        sign_in(desk, site.url, name, site.user(name, staff=True))
        desk.wait_for_url("**/chat/")
        inbox.goto(f"{site.url}/admin/agents_app/handover/")
        desk.goto(f"{site.url}/admin/agents_app/conversation/")
        desk.get_by_role("link", name=title).click()
        desk.get_by_label("Reason").fill("Sounds upset")
        desk.get_by_role("button", name="Hand over to a person").click()
        expect(page.locator(".ac-hand-over")).to_contain_text("A person has been asked for")
        release.set()
        expect(chat.button("Regenerate")).to_be_hidden()

        draft = desk.get_by_label("Your reply")
        draft.fill(f"**On it.** {HOSTILE}")
        chat.say("Is anyone there?")
        expect(desk.get_by_text("Is anyone there?")).to_be_visible()
        expect(inbox.get_by_role("row", name=title)).to_contain_text("Sounds upset")
        expect(draft).to_be_focused()
        desk.get_by_label("Your name").fill("Sam")
        desk.get_by_role("button", name="Send reply").click()
        for _view in ("live", "reloaded"):
            reply = page.get_by_role("article", name="Sam")
            expect(reply.locator("strong")).to_have_text("On it.")
            expect(page.locator(".ac-hand-over")).to_have_text("You are talking to a person.")
            assert not reply.locator("img").count() and name not in page.content()
            others = re.compile("^(?!Copy message$|Continue in a new chat$)")
            expect(reply.get_by_role("button", name=others)).to_have_count(0)
            page.reload()
        chat.say("Thanks")
        expect(desk.get_by_text("Thanks")).to_be_visible()
        chat.photograph(tmp_path / "chat")
        desk.screenshot(path=tmp_path / "reply.png", full_page=True)
        inbox.screenshot(path=tmp_path / "inbox.png")
        desk.get_by_role("button", name="Hand back").click()
        expect(chat.answers.last).to_have_text("Re: Thanks")
        expect(chat.answers.first).to_have_text(HALF)
        expect(page.locator(".ac-hand-over")).to_have_count(0)
        expect(chat.questions).to_have_text([title, "Is anyone there?", "Thanks"])
        expect(inbox.get_by_role("row", name=title)).to_have_count(0)
