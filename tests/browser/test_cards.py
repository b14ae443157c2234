"""What a tool's card says, and where a background sub-agent asks."""

from playwright.sync_api import expect

from agents_app.testing import Call, Reply

from .support import REFUND, parcel, states


def test_a_card_has_a_title_and_fields_before_any_json(chat, script, tmp_path):
    script.on("Ship it", parcel(), "Shipped")
    chat.say("Ship it")
    card = chat.page.locator(".ac-tool")
    expect(card.locator(".ac-tool-title")).to_have_text("Ship parcel")
    expect(chat.button("Approve")).to_have_accessible_description(
        "Address Street Storgata 1 Post code 0155 Items Sku TENT-2 Quantity 1 Sku PEG Quantity 12 "
        "Express Yes Note Empty"
    )
    expect(card.locator("pre:visible")).to_have_count(0)
    chat.photograph(tmp_path / "asking")
    chat.button("Approve").click()
    chat.expect_finished("Shipped")
    expect(card.locator("dt", has_text="Tracking ID")).to_be_visible()
    card.get_by_text("JSON").click()
    expect(card.get_by_text("ship_parcel")).to_be_visible()
    expect(card.get_by_text('"postCode": "0155"')).to_be_visible()
    chat.photograph(tmp_path / "done")


def test_a_stopped_call_says_how_far_it_got(chat, script, tmp_path):
    calls = [Call("count_boxes", until=str(tmp_path / "go")), REFUND, Call("refund_order")]
    script.on("Count", Reply(calls=calls))
    script.on("Delegate", Call("scout", task="Errand"))
    script.on("Errand", REFUND)
    chat.say("Count")
    expect(chat.page.get_by_role("progressbar")).to_be_visible()
    chat.button("Stop").click()
    expect(states(chat)).to_have_text(["Outcome unknown", "Not run", "Failed"])
    (tmp_path / "go").touch()
    expect(chat.button("Regenerate")).to_be_visible()
    chat.say("Delegate")
    expect(states(chat).nth(5)).to_have_text("Needs approval")
    chat.button("Stop").click()
    for _view in ("live", "reloaded"):
        expect(states(chat)).to_have_text(
            ["Outcome unknown", "Not run", "Failed", "Stopped", "Not run", "Not run"]
        )
        chat.photograph(tmp_path / "page")
        chat.page.reload()


def test_a_background_request_follows_the_conversation(chat, script, tmp_path):
    long = "\n\n".join(["A line."] * 40)
    script.on("Later", Call("scout_later", task="Errand"), "Started")
    script.on("Errand", parcel(until=str(tmp_path / "go")), REFUND, "Errand run")
    script.on("Meanwhile", long)
    chat.say("Later")
    chat.expect_finished("Started")
    chat.say("Meanwhile")
    expect(chat.answers.last).to_contain_text("A line.")
    other = chat.second_tab()
    for tab in (chat, other):
        expect(tab.button("Approve")).to_be_in_viewport()
        expect(tab.page.locator(".ac-requests")).to_contain_text("Asked by the sub-agent “scout”.")
        expect(tab.page.locator(".ac-child:visible")).to_contain_text(
            "Waiting for the decision below."
        )
    chat.photograph(tmp_path / "page")

    chat.button("Approve").press("Enter")
    expect(chat.page.get_by_role("region", name="Messages")).to_be_focused()
    other.page.reload()
    for tab in (chat, other):  # The tool is still running, and nobody is asked again.
        expect(tab.page.locator(".ac-child .ac-approval strong")).to_have_text("Approved.")
        expect(tab.button("Approve")).to_have_count(0)
    (tmp_path / "go").touch()
    other.page.get_by_role("textbox", name="Reason").fill("Too much")
    other.button("Deny").click()
    for tab in (chat, other):
        expect(states(tab)).to_have_text(["Finished", "Done", "Denied"])
        expect(tab.page.locator(".ac-child:visible")).to_contain_text("Denied. Too much")
