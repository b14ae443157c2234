"""The list of conversations: titles, marks, other tabs, search, the keyboard and touch."""

import re
from datetime import UTC, datetime, timedelta
from uuid import uuid4
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from agents_app.testing import Reply

from . import axe
from .support import REFUND, WHOLE, ChatPage

pytestmark = pytest.mark.full

SMALL_TARGETS = """() => [...document.querySelectorAll(
  ":is(.ac-sidebar, .ac-header, .ac-actions, .ac-dock) :is(a, button, input, textarea, summary)"
)].filter((e) => {
  const { width, height } = e.getBoundingClientRect();
  return width && Math.min(width, height) < 43.9;
}).map((e) => e.outerHTML)"""


def row(chat, title):
    return chat.page.locator(".ac-history a", has_text=title)


def press(chat, title, action):
    chat.button(f"{action} “{title}”").press("Enter")


def test_titles_news_and_decisions_reach_every_tab(chat, script, tmp_path):
    page, other = chat.page, chat.second_tab()
    script.titles["Wo ist mein Paket?"] = "**„Verbleib des Pakets“**"
    release = script.held("Wo ist mein Paket?")
    chat.say("Wo ist mein Paket?")
    expect(row(other, "Wo ist mein Paket?")).to_be_visible()
    address = page.url
    page.get_by_role("link", name="New chat").click()
    release.set()
    title = "Verbleib des Pakets"
    for tab in (chat, other):
        expect(row(tab, title)).to_have_accessible_name(f"{title} New reply")

    script.on("Refund it", Reply(calls=[REFUND]), "Refunded")
    chat.say("Refund it")
    expect(row(other, "Refund it")).to_have_accessible_name("Refund it Needs your decision")
    page.screenshot(path=tmp_path / "marks.png")
    assert axe.violations(page, ".ac-sidebar", axe.VIEWS[::2]) == []
    chat.button("Approve").click()
    chat.expect_finished("Refunded")
    expect(row(other, "Refund it")).to_have_accessible_name("Refund it")

    row(other, title).click()
    other.expect_finished(WHOLE)
    expect(row(chat, title)).to_have_accessible_name(title)
    press(chat, title, "Pin")
    expect(other.page.locator(".ac-history li")).to_have_text(
        ["Pinned", title, "Today", "Refund it"]
    )
    expect(chat.button(f"Unpin “{title}”")).to_be_focused()
    press(chat, title, "Rename")
    page.get_by_role("textbox", name="Title").fill("Parcel")
    page.keyboard.press("Enter")
    expect(other.page.get_by_role("heading", name="Parcel")).to_be_visible()

    expect(page.get_by_role("dialog")).to_be_hidden()
    press(chat, "Parcel", "Delete")
    chat.button("Delete").click()
    expect(other.page.get_by_role("alert")).to_contain_text("has been deleted")
    expect(row(other, "Parcel")).to_have_count(0)
    page.goto(address)
    missing = page.get_by_text("There is no conversation at this address.")
    expect(missing).to_be_visible()
    chat.photograph(tmp_path / "missing")
    chat.say("Again")
    expect(missing).to_be_hidden()


def test_a_search_opens_at_its_match(chat, script):
    page, filler = chat.page, "\n\n".join(["Filler."] * 40)
    facts = ["It has been **delivered** now.", "Ask at the Café.", "A heron stood by the old mill."]
    script.on("Where", f"\n\n{filler}\n\n".join([*facts, "The end."]))
    page.locator("input[value=desk]").check()
    file = {"name": "invoice-march.txt", "mimeType": "text/plain", "buffer": b"Some notes"}
    page.locator("input[type=file]").set_input_files(file)
    expect(page.locator(".ac-tray [data-state=ready]")).to_have_count(1)
    chat.say("Where")
    expect(chat.button("Regenerate")).to_be_visible()
    for sought, shown in {
        "has been delivered": "delivered",
        "cafe": "Café",
        "mill heron": "A heron",
        "invoice-march.txt": "invoice-march.txt",
    }.items():
        page.get_by_role("link", name="New chat").click()
        page.get_by_role("searchbox").fill("")
        page.get_by_role("searchbox").fill(sought)
        page.locator(".ac-history a", has_text=shown).click()
        expect(page.locator("[data-match]").get_by_text(shown)).to_be_in_viewport()


def test_62_chats_by_date_with_a_keyboard_and_a_thumb(chat, site, tmp_path):
    chat.say("Latest")
    chat.expect_finished("Re: Latest")
    zone = ZoneInfo("Pacific/Auckland")
    now = datetime(2024, 6, 20, 9, tzinfo=zone)  # the 19th in UTC
    hours = [8, 10, 72, 400, *range(1000, 1057)]
    columns = "owner_id, agent_id, tenant, edits, revision, next_position, doubted, checked_at"
    for number, age in enumerate(hours):
        moment = f"{(now - timedelta(hours=age)).astimezone(UTC):%Y-%m-%d %H:%M:%S}"
        site.sql(
            f"INSERT INTO agents_app_conversation (id, name, title, pinned, active_at, created_at, "
            f"{columns}) SELECT %s, %s, %s, %s, %s, created_at, {columns} "
            "FROM agents_app_conversation WHERE name = %s",
            *(uuid4().hex, f"n{number}", f"Chat {number}", number == 60, moment),
            chat.page.url.split("/")[-2],
        )
    browser, signed_in = chat.page.context.browser, chat.page.context.storage_state()
    options = {"storage_state": signed_in, "timezone_id": zone.key}
    with browser.new_context(**options) as context:
        context.clock.set_fixed_time(now)
        page = ChatPage(context.new_page(), problems=chat.problems).page
        page.goto(chat.page.url)
        expect(page.locator(".ac-history li")).to_contain_text(
            [
                *("Pinned", "Chat 60", "Today", "Latest", "Chat 0", "Yesterday", "Chat 1"),
                *("Previous 7 days", "Chat 2", "Previous 30 days", "Chat 3", "May 2024", "Chat 4"),
            ]
        )
        page.get_by_role("button", name="Show more").press("Enter")
        links, messages = page.locator(".ac-history a"), page.get_by_role("region", name="Messages")
        expect(links).to_have_count(62)
        expect(page.get_by_role("link", name="Chat 49")).to_be_focused()
        for key, place in (("End", 61), ("ArrowUp", 60), ("Home", 0), ("ArrowDown", 1)):
            page.keyboard.press(key)
            expect(links.nth(place)).to_be_focused()
        expect(
            page.locator(".ac-history :is(a, button):not([tabindex='-1']):visible")
        ).to_have_count(5)
        skip = page.get_by_role("link", name=re.compile("^Skip to"))
        skip.focus()
        expect(skip).to_be_in_viewport()
        page.screenshot(path=tmp_path / "keyboard.png")
        page.keyboard.press("Enter")
        expect(messages).to_be_focused()
        assert page.url == chat.page.url

    phone = {"viewport": {"width": 390, "height": 760}, "has_touch": True, "is_mobile": True}
    with browser.new_context(**options, **phone, color_scheme="dark") as context:
        tab = ChatPage(context.new_page(), problems=chat.problems)
        tab.page.goto(chat.page.url)
        tab.expect_finished("Re: Latest")
        assert tab.page.evaluate(SMALL_TARGETS) == []
        tab.page.screenshot(path=tmp_path / "touch.png")
        tab.button("Show conversations").tap()
        tab.button("Options for “Chat 1”").tap()
        tab.button("Pin “Chat 1”").tap()
        expect(tab.button("Unpin “Chat 1”")).to_be_visible()
        assert tab.page.evaluate(SMALL_TARGETS) == []
        tab.page.screenshot(path=tmp_path / "drawer.png")
