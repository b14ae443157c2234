"""Copying, times, and endings that stay marked."""

import re
import threading
from datetime import datetime
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from agents_app.testing import Fail, Reply
from benchmarks.stack.processes import wait_until

ANSWER = "**Run** this:\n\n```python\nprint(1 < 2)\n```"


def test_copying_without_https_and_times_in_the_readers_zone(phone, script, tmp_path):
    chat, page = phone, phone.page
    page.evaluate("delete Navigator.prototype.clipboard")  # as on plain HTTP
    script.on("How?", ANSWER)
    page.locator("input[value=desk]").check()
    chat.input.fill("How?")
    chat.button("Send").tap()
    expect(chat.button("Regenerate")).to_be_visible()
    copies = {"Copy answer": ANSWER, "Copy code": "print(1 < 2)\n", "Copy message": "How?"}
    for name, text in copies.items():
        chat.button(name).click()
        expect(chat.button(name)).to_be_focused()
        chat.input.fill("")
        chat.input.press("ControlOrMeta+V")
        expect(chat.input).to_have_value(text)
    expect(page.locator("[aria-live]")).to_have_text("Copied")

    times = page.locator("article time")
    expect(times).to_have_count(2)
    for time in times.all():
        moment = datetime.fromisoformat(time.get_attribute("datetime"))
        there = moment.astimezone(ZoneInfo("Asia/Kathmandu"))
        expect(time).to_contain_text(f"{there.hour % 12 or 12}:{there:%M}")
    chat.photograph(tmp_path / "page")


def test_a_failure_and_a_stop_before_the_first_word_stay_marked(chat, script, site, tmp_path):
    release = threading.Event()
    script.on("One", Fail(401, "Bad key"))
    script.on("Two", Reply("Late", hold=(0, release)), "Unused")
    script.on("Three", Fail(401, "Bad key"), "At last")
    chat.say("One")
    expect(chat.failure).to_contain_text("Bad key")
    chat.say("Two")
    wait_until(lambda: script.replies["Two"] == ["Unused"])  # or Stop would withdraw it
    chat.button("Stop").click()
    expect(chat.button("Regenerate")).to_be_visible()
    release.set()
    chat.say("Three")
    expect(chat.failure).to_have_count(2)
    chat.button("Retry").click()
    chat.expect_finished("At last")
    shown = ["One", "Bad key", "Two", "Stopped", "Three", "At last"]
    for _view in ("live", "reloaded"):
        expect(chat.page.get_by_role("article")).to_have_text([*map(re.compile, shown)])
        expect(chat.failure).to_have_count(1)
        expect(chat.button("Retry")).to_have_count(0)
        chat.photograph(tmp_path / "page")
        chat.page.reload()
    listed = chat.page.request.get(f"{site.url}/api/v1/conversations/").json()["results"][0]
    url = f"{site.url}/api/v1/conversations/{listed['id']}"
    messages = chat.page.request.get(f"{url}/messages/").json()["results"]
    outcomes = [message.get("unanswered", {}).get("outcome") for message in messages]
    assert outcomes == [None, None, "aborted", "error"]
    export = chat.page.request.get(f"{url}/export/?as=markdown").text()
    assert re.search("One.*Bad key.*Two.*Stopped.*Three", export, re.DOTALL)
