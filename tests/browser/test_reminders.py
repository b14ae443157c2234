import secrets

import pytest
from playwright.sync_api import expect

from agents_app.testing import Call

from .axe import violations
from .support import HOSTILE


@pytest.fixture
def page(browser):
    with browser.new_context(timezone_id="Asia/Tokyo") as context:
        yield context.new_page()


def schedule(api, text, **fields):
    body = {"agent": "desk", "input": text, **fields}
    return api.post("schedules/", json=body).raise_for_status().json()["id"]


def test_a_user_sees_and_cancels_their_own_reminders(chat, site, script, page, tmp_path):
    api, dialog = site.api(chat.username).http, page.get_by_role("dialog", name="Reminders")
    schedule(site.api(f"other-{secrets.token_hex(3)}").http, "Not mine", delay=9000)
    chat.agent = "assistant"
    page.locator("input[value=assistant]").check()
    chat.button("Reminders").click()
    expect(dialog.get_by_text("No reminders are set.")).to_be_visible()
    chat.button("Close").click()

    call = Call("schedule_message", message="Call the dentist", at="2035-01-31T00:30+00:00")
    script.on("Remind me", call, "I will.")
    chat.say("Remind me")
    chat.expect_finished("I will.")
    chat.photograph(tmp_path / "header")
    paused = schedule(api, HOSTILE, every=86400)
    api.post(f"schedules/{paused}/pause/").raise_for_status()
    api.delete(f"schedules/{schedule(api, 'Cancelled', delay=9000)}/").raise_for_status()
    chat.button("Reminders").click()
    rows = dialog.get_by_role("listitem")
    expect(rows).to_contain_text([HOSTILE, "Call the dentist"])
    expect(rows.locator("small")).to_have_text(
        ["Paused · Repeats · Support", "Jan 31, 2035, 9:30 AM · Assistant"], use_inner_text=True
    )

    chat.button("Cancel “Call the dentist”").click()
    chat.photograph(tmp_path / "reminders")
    assert violations(page, "dialog[open]") == []
    chat.button("Keep").click()
    chat.button("Cancel “Call the dentist”").click()
    chat.button("Cancel reminder").click()
    expect(rows).to_have_count(1)
    expect(chat.button(f"Cancel “{HOSTILE}”")).to_be_focused()
    statuses = {row["input"]: row["status"] for row in api.get("schedules/").json()["results"]}
    assert (statuses["Call the dentist"], statuses[HOSTILE]) == ("cancelled", "paused")


def test_one_that_code_set_is_shown_and_a_late_cancel_says_so(chat, site, page):
    api = site.api(chat.username).http
    page.goto(f"{site.url}/chat/desk/default/")
    expect(page.get_by_role("heading", name="What can I help with?")).to_be_visible()
    expect(chat.button("Reminders")).to_be_hidden()
    made = schedule(api, "Water the plants", delay=9000)
    page.reload()
    chat.button("Reminders").click()
    chat.button("Cancel “Water the plants”").click()
    api.post(f"schedules/{made}/run/").raise_for_status()
    chat.button("Cancel reminder").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("too late to cancel")
    expect(page.get_by_text("No reminders are set.")).to_be_visible()
    assert "409" in chat.problems.pop()
