from playwright.sync_api import expect

from agents_app.testing import Call

from .support import HOSTILE


def test_a_user_reads_edits_and_deletes_what_an_agent_remembers(chat, script, page, tmp_path):
    page.locator("input[value=desk]").check()
    expect(chat.button("Memory")).to_be_hidden()
    chat.agent = "keeper"
    page.locator("input[value=keeper]").check()
    chat.button("Memory").click()
    dialog = page.get_by_role("dialog", name="Memory")
    expect(dialog.get_by_text("Nothing yet.")).to_be_visible()
    chat.button("Close").click()

    facts = ["Lives in Oslo", HOSTILE, "Wants a quiet room on a high floor, far from the lifts"]
    script.on("Note this", *(Call("save_memory", text=fact) for fact in facts), "Noted.")
    chat.say("Note this")
    expect(chat.answers).to_have_text(["Noted."])
    chat.button("Memory").click()
    shown = dialog.locator("[data-ref=text]")
    expect(shown).to_have_text(facts[::-1])
    chat.button("Edit “Lives in Oslo”").click()
    chat.button(f"Delete “{HOSTILE}”").click()
    field = dialog.get_by_role("textbox", name="Fact")
    field.fill("Lives in Bergen")
    page.screenshot(path=tmp_path / "desktop.png")
    page.set_viewport_size({"width": 375, "height": 667})
    page.screenshot(path=tmp_path / "phone.png")
    field.press("Enter")
    expect(field).to_be_hidden()
    chat.button("Delete for good").click()
    expect(shown).to_have_text([facts[2], "Lives in Bergen"])

    chat.button("Close").click()
    chat.say("And now?")
    expect(chat.answers).to_have_count(2)
    page.screenshot(path=tmp_path / "header.png")
    sent = str(script.last_request)
    assert "Bergen" in sent and "Oslo" not in sent and "onerror" not in sent
