"""An export, rendered by a Markdown program that knows nothing of ours, says what the page says."""

import json

from markdown_it import MarkdownIt
from playwright.sync_api import expect

from agents_app.testing import Call, Fail, Reply

from .support import REFUND, states


def exported(chat, kind="Markdown"):
    chat.page.locator(".ac-history a").hover()
    chat.page.get_by_role("button", name="Export “").click()
    with chat.page.expect_download() as download:
        chat.page.get_by_role("link", name=kind).click()
    return download.value.path().read_text()


def rendered(chat):
    reader = chat.page.context.new_page()
    reader.set_content(MarkdownIt().render(exported(chat)))
    return reader


def test_denials_failures_and_stops(chat, script, tmp_path):
    script.on("Refund", REFUND, REFUND)
    script.on("Fail", Fail(401, "Bad key"))
    script.on("Code", Reply("See:\n\n```python\nprint(1) # and more", stall_after=3))
    chat.say("Refund")
    chat.page.get_by_role("textbox", name="Reason").fill("Too *much*")
    chat.button("Deny").click()
    expect(states(chat)).to_have_text(["Denied", "Needs approval"])
    chat.button("Stop").click()
    expect(chat.button("Regenerate")).to_be_visible()
    chat.say("Fail")
    expect(chat.failure).to_be_visible()
    error = chat.failure.locator("p").inner_text()
    chat.say("Code")
    expect(chat.answers.last).to_contain_text("print(1)")
    chat.button("Stop").click()
    expect(chat.button("Regenerate")).to_be_visible()
    chat.say("<!-- ```\n# Mine")
    expect(chat.answers).to_have_count(2)
    expect(chat.button("Regenerate")).to_be_visible()

    reader = rendered(chat)
    reader.screenshot(path=tmp_path / "export.png", full_page=True)
    expect(reader.locator("h2")).to_contain_text(["You", "Support"] * 4 + ["State"])
    expect(reader.locator("p:has(strong)")).to_have_text(
        [f"Refund order: {state}" for state in states(chat).all_inner_texts()]
    )
    expect(reader.locator("em")).to_have_text(
        [
            "Denied. Too *much*",
            "No longer open.",
            "Stopped",
            f"The answer failed. {error}",
            "Stopped",
        ]
    )
    expect(reader.locator(".language-python")).to_have_text("print(1)")
    expect(reader.locator(".language-text")).to_have_text("<!-- ```\n# Mine")
    expect(reader.get_by_text("Re: <!--")).to_be_visible()
    assert json.loads(exported(chat, "JSON"))["messages"][2]["unanswered"]["error"] == error


def test_background_work_and_a_turn_that_waits(chat, script):
    script.on("Later", Call("scout_later", task="Errand"), "Started")
    script.on("Refund", REFUND)
    chat.say("Later")
    expect(chat.answers.last).to_contain_text("Re: The background task")
    expect(chat.button("Regenerate")).to_be_visible()
    chat.say("Refund")
    expect(states(chat)).to_have_text(["Finished", "Needs approval"])

    reader = rendered(chat)
    expect(reader.locator("h2").nth(2)).to_contain_text("The background task of “scout” has ended")
    expect(reader.locator("p:has(strong)")).to_have_text(
        ["Scout later: Finished", "Refund order: Needs approval"]
    )
    expect(reader.locator("em").last).to_contain_text("was not finished")
