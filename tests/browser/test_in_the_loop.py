"""Approvals, the host page's tools and sub-agents."""

import threading

from playwright.sync_api import expect

from agents_app.testing import Call, Fail, Reply

from .support import HALF, HOST, REFUND, REGISTER, WHOLE, states


def held():
    release = threading.Event()
    return Reply(WHOLE, hold=(20, release)), release


def test_an_approved_turn_goes_on_in_the_same_bubble(chat, script, tmp_path):
    question, first = (
        "Please refund order A-1042.",
        "The order arrived damaged, so I can refund it.",
    )
    rest, release = held()
    script.on(question, Reply(first, calls=[REFUND]), rest)
    chat.say(question)
    expect(chat.button("Approve")).to_be_visible()
    other = chat.second_tab()
    expect(other.button("Approve")).to_have_accessible_description("Order A-1042 Cents 4900")
    chat.photograph(tmp_path / "page")

    chat.button("Approve").press("Enter")
    expect(chat.page.locator(".ac-tool > details > summary")).to_be_focused()
    expect(other.answers).to_have_text([first, HALF])
    other.page.reload()
    for tab in (chat, other):
        expect(tab.answers).to_have_text([first, HALF])
        expect(tab.page.locator(".ac-approval strong")).to_have_text("Approved.")
        expect(states(tab)).to_have_text(["Done"])
        expect(tab.page.get_by_role("article", name="Answer")).to_have_count(1)
    release.set()
    for tab in (chat, other):
        tab.expect_finished(first, WHOLE)


def test_a_denial_keeps_its_reason_and_a_second_request_can_follow(chat, script):
    odd = Call("refund_order", order="A\u202e1", cents=12345678901234567891)
    script.on("Deny", Reply("One", calls=[REFUND]), Reply("Two", calls=[odd]), "Three")
    chat.say("Deny")
    chat.page.get_by_role("textbox", name="Reason").fill("Too much")
    chat.button("Deny").click()
    for _view in ("live", "reloaded"):
        expect(states(chat)).to_have_text(["Denied", "Needs approval"])
        expect(chat.page.locator(".ac-approval").first).to_contain_text("Denied. Too much")
        expect(chat.button("Approve")).to_have_accessible_description(
            r"Order A\u202e1 Cents 12345678901234567891"
        )
        chat.page.reload()
    chat.button("Approve").click()
    chat.expect_finished("One", "Two", "Three")


def test_a_wait_ends_with_stop_or_a_new_message(chat, script):
    script.on("Close", Reply(calls=[Call("close_account")]))
    script.on("Refund", Reply(calls=[REFUND]))
    chat.page.evaluate("document.documentElement.lang = 'en_US'")  # a host's slip breaks nothing
    chat.say("Close")
    expect(chat.page.locator(".ac-approval")).to_contain_text("Waiting for staff. Expires")
    expect(chat.button("Approve")).to_have_count(0)
    chat.button("Stop").click()
    expect(chat.button("Regenerate")).to_be_visible()

    chat.say("Refund")
    expect(chat.button("Approve")).to_be_visible()
    chat.input.fill("Never mind")
    expect(chat.page.get_by_text("Sending this closes the open request")).to_be_visible()
    expect(chat.button("Add to this answer")).to_be_hidden()
    chat.input.press("Enter")
    chat.expect_finished("Re: Never mind")
    expect(chat.page.locator(".ac-approval strong")).to_have_text(["No longer open."] * 2)


def test_a_refused_decision_is_explained_on_its_card(chat, script, site):
    script.on("Late", Reply(calls=[REFUND]))
    chat.say("Late")
    expect(chat.button("Approve")).to_be_visible()
    site.sql("UPDATE agents_app_approval SET expires_at = '2020-01-01 00:00:00'")
    chat.button("Approve").click()
    expect(chat.page.locator(".ac-approval").get_by_role("alert")).to_contain_text("expired")
    expect(chat.button("Approve")).to_have_count(0)


def test_client_tools_run_once_and_never_for_a_server_tool(chat, script, tmp_path):
    counting = Call("count_boxes", until=str(tmp_path / "go"))
    calls = [Call("locate", near="Oslo"), Call("broken"), counting]
    script.on("Where", Reply(calls=calls), "In Oslo")
    chat.page.evaluate(REGISTER)
    chat.say("Where")
    cards = chat.page.locator(".ac-tool")
    expect(cards.last).to_contain_text("Result so far3 so far")
    expect(chat.page.get_by_role("progressbar", name="Counting")).to_have_attribute("value", "0.5")
    other = chat.second_tab()
    expect(states(other).last).to_have_text("Running")
    other.page.evaluate(REGISTER)
    chat.photograph(tmp_path / "page")
    (tmp_path / "go").touch()

    for tab in (chat, other):
        tab.expect_finished("In Oslo")
    expect(cards).to_contain_text(['"city": "Oslo"', "No signal", "7 in all"])
    expect(chat.page.get_by_role("progressbar")).to_have_count(0)
    assert sorted(chat.page.evaluate("ran") + other.page.evaluate("ran")) == ["broken", "locate"]


def test_state_and_methods_reach_the_host_page_and_clear_reaches_other_tabs(chat):
    chat.say("Hello")
    chat.expect_finished("Re: Hello")
    other = chat.second_tab()
    other.expect_finished("Re: Hello")
    seen = chat.page.evaluate(f"""async () => {{
      const chat = {HOST}, seen = [chat.state];
      const next = (type) => new Promise((done) => chat.addEventListener(type, done));
      chat.setState({{total: -1}});
      const [refusal] = await Promise.all([next("stateerror"), next("state")]);
      seen.push(refusal.detail, chat.state);
      chat.setState({{total: 2}});
      seen.push(await chat.call("add", [3], {{onChunk: (piece) => seen.push(piece)}}));
      return [...seen, await chat.call("nothing").catch((error) => error.message)];
    }}""")
    assert seen == [
        *({"total": 0}, "The total cannot be negative.", {"total": 0}),
        *("adding", 5, "The agent has no callable method “nothing”."),
    ]
    other.page.wait_for_function(f"{HOST}.state.total === 5")

    chat.button("Clear").click()
    chat.button("Clear messages").click()
    for tab in (chat, other):
        expect(tab.questions).to_have_count(0)
    chat.say("Afresh")
    for tab in (chat, other):
        tab.expect_finished("Re: Afresh")


def test_sub_agents_nest_and_are_replayed(chat, script, site, tmp_path):
    rest, release = held()
    tasks = [Call("scout", task="Middle"), Call("scout", task="Doomed")]
    script.on("Top", Reply(calls=tasks), "All done")
    script.on("Middle", Reply("**Digging**\n\nDeeper", calls=[Call("scout", task="Leaf")]), "Dug")
    script.on("Leaf", Reply(calls=[REFUND]), rest)
    script.on("Doomed", Fail(401, "Bad key"))
    links = []
    chat.page.route_web_socket(
        "**/agents/**", lambda link: links.append(link) or link.connect_to_server()
    )
    chat.page.reload()
    chat.say("Top")
    expect(chat.page.get_by_text("Asked by the sub-agent “scout”.")).to_be_visible()
    expect(chat.page.locator(".ac-child .ac-prose strong")).to_have_text("Digging")
    expect(chat.page.locator(".ac-tool > .ac-banner:visible")).to_contain_text("key")
    chat.photograph(tmp_path / "page")
    chat.button("Approve").click()
    for change in (lambda: None, lambda: links[-1].close(code=1000), chat.page.reload):
        change()
        expect(chat.page.get_by_text("Reconnecting…")).to_be_hidden()
        expect(chat.page.locator(".ac-child .ac-child .ac-prose")).to_have_text([HALF])
        expect(chat.answers).to_have_text(["DiggingDeeper", HALF])
        expect(states(chat)).to_have_text(["Running", "Running", "Done", "Failed", "Done"])
    release.set()
    chat.expect_finished("DiggingDeeper", WHOLE, "Dug", "All done")

    site.sql("DELETE FROM agents_app_logbatch")
    site.sql("UPDATE agents_app_run SET folded_log = NULL")
    chat.page.reload()
    expect(states(chat)).to_have_text(["Finished", "Failed", "Done"])
    expect(chat.page.locator(".ac-child .ac-prose")).to_contain_text("Dug")


def test_a_silent_child_is_interrupted_and_a_stopped_one_says_so(chat, script):
    release = script.held("Slow")
    script.held("Endless")
    script.on("Hurry", Reply(calls=[Call("scout_briefly", task="Slow")]), "Gave up")
    script.on("Wait", Reply(calls=[Call("scout", task="Endless")]))
    chat.say("Hurry")
    chat.expect_finished(HALF, "Gave up")
    expect(states(chat)).to_have_text(["Interrupted"])
    release.set()
    expect(states(chat)).to_have_text(["Finished"])

    chat.say("Wait")
    expect(chat.answers).to_have_text([WHOLE, "Gave up", HALF])
    chat.button("Stop").click()
    expect(states(chat)).to_have_text(["Finished", "Stopped"])


def test_a_background_child_asks_at_the_end_and_reports_quietly(chat, script, tmp_path):
    script.on("Later", Reply(calls=[Call("scout_later", task="Errand")]), "Started")
    script.on("Errand", Reply(calls=[REFUND]), "Errand run")
    chat.say("Later")
    chat.expect_finished("Started")
    chat.page.reload()
    chat.button("Approve").click()
    expect(chat.page.locator(".ac-report summary")).to_contain_text("“scout” has ended")
    expect(states(chat)).to_have_text(["Finished", "Done"])
    expect(chat.answers).to_contain_text(["Errand run", "Started", "Re: The background task"])
    expect(chat.questions).to_have_text(["Later"])
    chat.photograph(tmp_path / "page")


def test_a_tool_s_files_are_shown_and_open(chat, script, tmp_path):
    script.on("Chart the sales.", Call("draw_chart"))
    script.on("A file", "Here they are.")  # the image follows the result, in a user message
    chat.say("Chart the sales.")
    for _view in ("live", "stored"):
        chat.expect_finished("Here they are.")
        expect(chat.page.locator(".ac-tool .ac-chip bdi")).to_have_text(
            ["sales.png", "<b>sales.csv"]
        )
        expect(chat.page.locator(".ac-tool img:visible")).to_have_js_property("naturalWidth", 400)
        chat.photograph(tmp_path / "page")
        link = chat.page.get_by_role("link", name="sales.csv").evaluate("link => link.href")
        assert chat.page.request.get(link).body() == b"May,12"
        chat.page.reload()
