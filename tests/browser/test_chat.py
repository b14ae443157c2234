"""The page's everyday work, against a web process and a worker on PostgreSQL and Redis."""

import re
import threading

import pytest
from playwright.sync_api import expect

from agents_app.testing import Call, Fail, Reply
from benchmarks.stack import Stack
from tests.stack.fixtures import SETTINGS, needing_programs

from .support import HALF, HOSTILE, WHOLE


@pytest.fixture(scope="module")
def site(postgres, script):
    with needing_programs(), Stack(postgres, settings=SETTINGS, env=script.env) as stack:
        stack.start_web()
        stack.worker = stack.start_worker()
        yield stack


@pytest.fixture
def chat(chat):
    chat.agent = "assistant"
    return chat


def test_an_answer_survives_a_killed_worker_with_each_word_once(chat, site, script):
    resume = threading.Event()  # keeps the turn recovering for long enough to be seen
    script.held("Count", Reply(WHOLE, hold=(0, resume), delay=0.01))
    chat.say("Count")
    expect(chat.answers).to_have_text([HALF])

    site.worker.kill()
    site.worker = site.start_worker()
    expect(chat.recovering).to_be_visible()
    expect(chat.answers).to_have_text([HALF])
    resume.set()

    chat.expect_finished(WHOLE)
    expect(chat.recovering).to_have_count(0)
    chat.page.reload()
    chat.expect_finished(WHOLE)


def test_a_message_that_no_worker_has_taken_says_that_it_is_in_the_queue(chat, site, tmp_path):
    site.worker.kill()
    try:
        chat.say("Anyone?")
        expect(chat.page.get_by_text("Waiting in the queue.")).to_be_visible()
        chat.photograph(tmp_path / "queue")
    finally:
        site.worker = site.start_worker()
    chat.expect_finished("Re: Anyone?")
    expect(chat.page.get_by_text("Waiting in the queue.")).to_have_count(0)


def test_a_reload_and_a_second_tab_pick_up_mid_stream(chat, script):
    release = script.held("Long")
    chat.say("Long")
    expect(chat.answers).to_have_text([HALF])
    chat.page.reload()
    other = chat.second_tab()
    for tab in (chat, other):
        expect(tab.answers).to_have_text([HALF])
    release.set()
    for tab in (chat, other):
        tab.expect_finished(WHOLE)

    other.say("More")
    chat.expect_finished(WHOLE, "Re: More")
    expect(chat.questions).to_have_text(["Long", "More"])


def test_a_selection_survives_the_rest_of_the_answer(chat, script):
    release = script.held("Select")
    chat.say("Select")
    expect(chat.answers).to_have_text([HALF])
    chat.answers.locator("p").evaluate(
        "p => getSelection().setBaseAndExtent(p.firstChild, 6, p.firstChild, 11)"
    )
    release.set()
    chat.expect_finished(WHOLE)
    assert chat.page.evaluate("getSelection().toString()") == "word1"


def test_stop_keeps_the_partial_answer_and_regenerate_replaces_it(chat, script):
    script.held("Stop me", "Second try")
    chat.say("Stop me")
    expect(chat.answers).to_have_text([HALF])
    chat.button("Stop").click()
    chat.expect_finished(HALF)
    expect(chat.page.get_by_role("article").get_by_text("Stopped")).to_be_visible()

    chat.button("Regenerate").click()
    chat.expect_finished("Second try")
    expect(chat.questions).to_have_text(["Stop me"])
    expect(chat.page.locator("[aria-live]")).to_have_text("Second try")


def test_messages_sent_during_a_turn_queue_and_can_be_withdrawn(chat, script):
    release = script.held("First")
    script.on("Third", "Last")
    chat.say("First")
    expect(chat.answers).to_have_text([HALF])
    chat.say("Second")
    chat.say("Third")
    expect(chat.button("Withdraw")).to_have_count(2)
    chat.button("Withdraw").first.click()
    expect(chat.input).to_have_value("Second")
    chat.page.reload()
    expect(chat.page.locator(".ac-bubble, .ac-prose")).to_have_text(["First", HALF, "Third"])
    expect(chat.button("Withdraw")).to_have_count(1)
    release.set()
    chat.expect_finished(WHOLE, "Last")


def test_a_failure_is_shown_live_and_after_a_reload_and_can_be_retried(chat, script):
    refusal = Fail(401, "Bad key")
    script.on("Fail", refusal, Reply(WHOLE, cut_after=20), refusal, "Fine")
    chat.say("Fail")
    for partial in ([], [HALF]):
        for _view in ("live", "reloaded"):
            expect(chat.answers).to_have_text(partial)
            expect(chat.failure).to_contain_text("key")
            chat.page.reload()
        chat.button("Retry").click()
    chat.expect_finished("Fine")
    expect(chat.failure).to_have_count(0)


def test_the_terminal_banner_sits_under_the_partial_answer(chat, script, site, tmp_path):
    banner = "We lost the thread. <b>Try again</b> soon."
    update = "UPDATE agents_app_agentrecord SET terminal_message = %s, max_attempts = %s"
    site.sql(update, banner, 1)
    try:
        cut = [Reply(WHOLE, cut_after=20), Fail(503)]
        script.on("Give up", *cut, *cut, WHOLE)
        chat.say("Give up")
        for view in ("live", "reloaded"):  # Retry is pressed once in each
            expect(chat.failure.locator("p")).to_have_text(banner)
            if view == "reloaded":
                chat.page.reload()
                expect(chat.failure).to_contain_text(banner)
            expect(chat.answers).to_have_text([HALF])
            expect(chat.recovering).to_have_count(0)
            assert chat.failure.bounding_box()["y"] > chat.answers.bounding_box()["y"]
            chat.page.screenshot(path=tmp_path / f"{view}.png")
            chat.button("Retry").click()
            expect(chat.failure).to_have_count(0)
        chat.expect_finished(WHOLE)
    finally:
        site.sql(update, "", None)


def test_a_refused_message_is_given_back(chat):
    chat.say("Hello")
    chat.expect_finished("Re: Hello")
    chat.say("\x1f")  # blank to the server, though not to the browser
    expect(chat.page.get_by_role("alert")).to_have_text("The message is empty.")
    expect(chat.input).to_have_value("\x1f")
    expect(chat.questions).to_have_text(["Hello"])


def test_what_is_typed_before_the_scripts_have_loaded_stays(chat):
    chat.say("First")
    expect(chat.answers).to_have_text("Re: First")

    def type_first(route):
        chat.input.fill("Second")
        route.continue_()

    chat.page.route("**/chat/main*.js", type_first)
    chat.page.reload()
    expect(chat.answers).to_have_text("Re: First")
    expect(chat.input).to_have_value("Second")


def test_rename_and_delete(chat):
    page = chat.page
    chat.say("Old title")
    chat.expect_finished("Re: Old title")
    page.get_by_role("link", name="New chat").click()
    expect(chat.questions).to_have_count(0)
    page.go_back()
    chat.expect_finished("Re: Old title")

    page.get_by_role("link", name="Old title").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.get_by_role("textbox", name="Title").fill("New title")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="New title")).to_be_visible()
    page.reload()

    page.get_by_role("link", name="New title").hover()
    chat.button("Delete “New title”").click()
    chat.button("Delete").click()
    expect(page).to_have_url(re.compile("/chat/$"))
    expect(page.get_by_role("alert")).to_be_empty()
    page.reload()
    expect(page.get_by_text("Your conversations will appear here.")).to_be_visible()


def test_older_messages_are_paged_and_scrolling_yields_to_the_reader(chat, script):
    asked = [f"Question {number}" for number in range(18)]
    for question in asked:
        chat.say(question)
    expect(chat.answers.last).to_have_text("Re: Question 17")
    chat.page.reload()
    expect(chat.questions).to_have_text(asked[3:])
    expect(chat.answers.last).to_be_in_viewport()

    release = script.held("Go on")
    chat.say("Go on")
    expect(chat.answers.last).to_have_text(HALF)
    chat.button("Show earlier messages").click()
    expect(chat.questions).to_have_text([*asked, "Go on"])
    release.set()
    chat.expect_finished(*[f"Re: {question}" for question in asked], WHOLE)
    expect(chat.questions.nth(3)).to_be_in_viewport()
    chat.button("Go to the latest message").click()
    expect(chat.answers.last).to_be_in_viewport()


def test_hostile_text_stays_text(chat, script):
    answer = f"{HOSTILE} ![pixel](http://127.0.0.1:1/p.png) [link](javascript:alert(3))"
    call = Call("current_time", timezone=HOSTILE)
    script.on(HOSTILE, Reply(reasoning=HOSTILE, calls=[call]), answer)
    chat.say(HOSTILE)
    for _view in ("live", "reloaded"):
        chat.expect_finished(f"{HOSTILE} pixel [link](javascript:alert(3))")
        for place in (".ac-bubble", ".ac-reasoning", ".ac-tool", ".ac-history", "h1"):
            expect(chat.page.locator(place)).to_contain_text(HOSTILE)
        expect(chat.page.locator("body img, body script:not([type])")).to_have_count(0)
        chat.page.reload()


def test_code_can_be_copied_under_a_strict_content_security_policy(chat, script):
    def add_policy(route):
        response = route.fetch()
        policy = {"content-security-policy": "default-src 'self'"}
        route.fulfill(response=response, headers=response.headers | policy)

    chat.page.context.grant_permissions(
        ["clipboard-read", "clipboard-write", "local-network-access"]
    )
    chat.page.route("**/chat/", add_policy)
    chat.page.reload()
    script.on("Code", Reply("| a |\n|--:|\n| 1 |\n\n```python\nprint(1 < 2)\n```", delay=0.01))
    chat.say("Code")
    expect(chat.button("Regenerate")).to_be_visible()
    chat.button("Copy code").click()
    expect(chat.button("Copy code")).to_have_text("Copied")
    assert chat.page.evaluate("navigator.clipboard.readText()") == "print(1 < 2)\n"


def test_on_a_phone_the_list_is_a_drawer_and_signing_out_works(chat):
    chat.page.set_viewport_size({"width": 375, "height": 700})
    chat.page.reload()
    expect(chat.page.get_by_role("radio").last).not_to_be_in_viewport()
    expect(chat.page.get_by_role("radio", checked=True)).to_be_in_viewport()
    expect(chat.button("Go to the latest message")).to_be_hidden()
    expect(chat.button("Sign out")).to_be_hidden()
    chat.button("Show conversations").click()
    chat.page.keyboard.press("Escape")
    expect(chat.button("Show conversations")).to_be_focused()
    chat.page.keyboard.press("Enter")
    expect(chat.page.get_by_role("link", name="Admin")).to_have_count(0)
    chat.button("Sign out").click()
    expect(chat.button("Sign in")).to_be_visible()


def test_an_ended_session_says_so_and_keeps_the_text(chat, site):
    chat.say("Hello")
    chat.expect_finished("Re: Hello")
    chat.page.wait_for_load_state("networkidle")
    chat.input.fill("Still there?")
    site.user(chat.username)  # a new password ends the session
    chat.page.keyboard.press("Enter")
    expect(chat.page.get_by_role("alert")).to_contain_text("Sign in")
    expect(chat.input).to_have_value("Still there?")
    chat.page.close()  # a request that was under way may be refused, which Chromium logs
    chat.problems[:] = [problem for problem in chat.problems if "401" not in problem]


def test_the_cause_of_an_outage_is_shown_as_text_until_it_is_over(chat, script):
    resume = threading.Event()
    script.on("Down", Fail(503, "Too <b>busy</b>"), Reply(WHOLE, hold=(0, resume)))
    chat.say("Down")
    expect(chat.recovering).to_contain_text("The provider said: Too <b>busy</b>")
    chat.page.reload()
    expect(chat.recovering).to_contain_text("temporary problem")
    resume.set()
    chat.expect_finished(WHOLE)
    expect(chat.recovering).to_have_count(0)
