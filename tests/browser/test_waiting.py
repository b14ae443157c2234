"""What the page says of the model: that it is slow, busy or scripted."""

import re
import threading

import pytest
from playwright.sync_api import expect

from agents_app.testing import Fail, Reply
from benchmarks.stack import Embedded

from .support import REFUND, ChatPage


@pytest.fixture(scope="module")
def site(script):
    with Embedded(settings="tests.browser.waiting_settings", env=script.env) as site:
        site.start_web()
        yield site


def test_a_model_that_hangs_and_the_answer_in_line_behind_it(chat, script, tmp_path):
    release = threading.Event()
    script.on("Hang", Reply("Late", hold=(0, release)))
    other = chat.second_tab()
    chat.say("Hang")
    while script.last_request is None or "Hang" not in str(script.last_request):
        chat.page.wait_for_timeout(20)
    other.say("Me too")
    expect(other.page.get_by_text("The model is busy with other requests.")).to_be_visible()
    other.page.screenshot(path=tmp_path / "busy.png")
    silent = "Waiting for the model. If it stays silent, it will be asked again."
    expect(chat.page.get_by_text(silent)).to_be_visible()
    chat.page.screenshot(path=tmp_path / "silent.png")
    release.set()
    chat.expect_finished("Late")
    other.expect_finished("Re: Me too")
    expect(chat.page.locator(".ac-wait:visible, .ac-recovering:visible")).to_have_count(0)


def test_a_wait_for_a_person_is_not_blamed_on_the_model(chat, script):
    script.on("Refund", Reply(calls=[REFUND]), "Done")
    chat.page.clock.install()
    chat.page.reload()
    chat.say("Refund")
    expect(chat.page.get_by_text("Allow this call?")).to_be_visible()
    chat.page.clock.run_for(6_000)
    expect(chat.page.locator(".ac-wait:visible")).to_have_count(0)
    chat.button("Approve").click()
    chat.expect_finished("Done")


def test_only_a_scripted_agent_is_called_scripted(chat, site, page):
    notice = page.get_by_text("These answers are scripted")
    update = "UPDATE agents_app_agentrecord SET base_url = %s, model = %s WHERE slug = 'assistant'"
    site.sql(update, f"{site.url}/own/v1", "own")
    page.reload()
    for agent, scripted in (("desk", True), ("assistant", False), ("discreet", False)):
        page.locator(f"input[value={agent}]").check()
        expect(notice).to_be_visible(visible=scripted)
        direct = ChatPage(page.context.new_page(), problems=chat.problems)
        direct.page.goto(f"{site.url}/chat/{agent}/direct/")
        expect(direct.input).to_be_focused()
        expect(direct.page.get_by_text("These answers are scripted")).to_be_visible(
            visible=scripted
        )
        direct.page.close()


# Last, since the model then counts as down for other turns.
def test_a_rate_limit_says_when_the_next_try_is(chat, script, tmp_path):
    script.on("Again", Fail(429, "Slow down", retry_after=40))
    chat.say("Again")
    for _view in ("live", "reloaded"):
        expect(chat.recovering).to_contain_text("limiting the rate of requests")
        expect(chat.recovering).to_contain_text(re.compile(r"Trying again in [34]\d seconds\."))
        chat.photograph(tmp_path / "limited")
        chat.page.reload()
    chat.button("Stop").click()
    expect(chat.recovering).to_have_count(0)
