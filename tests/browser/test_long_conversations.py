"""Steering, files, summaries, search, export, limits and a restart."""

import io
import json
import threading
import time

from PIL import Image
from playwright.sync_api import expect

from agents_app.llm import Usage
from agents_app.testing import Call, Reply
from agents_app.usage.prices import CACHE_SECONDS

from .support import HALF, HOSTILE, WHOLE

HOSTILE_NAME = "<img src=x onerror=alert(1)>.txt"
# Hands the page a file as the clipboard or a drag would.
TRANSFER = """(element, [type, name, size]) => {
  const data = new DataTransfer();
  data.items.add(new File(["x".repeat(size)], name));
  const options = {bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data};
  element.dispatchEvent(new (type === "paste" ? ClipboardEvent : DragEvent)(type, options));
}"""


def transcript(chat):
    return chat.page.locator(".ac-bubble:visible, .ac-prose")


def chips(chat, state):
    return chat.page.locator(f".ac-tray [data-state={state}]")


def attach(chat, files):
    with chat.page.expect_file_chooser() as chooser:
        chat.button("Attach files").click()
    chooser.value.set_files(
        [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()]
    )


def picture():
    buffer = io.BytesIO()
    Image.radial_gradient("L").save(buffer, "PNG")
    return buffer.getvalue()


def test_an_injected_message_waits_for_the_next_step(chat, script, tmp_path):
    done = tmp_path / "done"
    script.on("Count", Reply("Counting.", calls=[Call("count_boxes", until=str(done))]))
    chat.say("Count")
    expect(chat.page.locator(".ac-progress")).to_be_visible()
    expect(chat.button("Add to this answer")).to_be_hidden()
    chat.say("Then this")
    chat.input.fill("Only the red ones")
    chat.button("Add to this answer").click()
    expect(chat.input).to_be_focused()
    for _view in ("live", "reloaded"):
        notes = chat.page.locator(".ac-queued .ac-note")
        expect(notes).to_contain_text(["Queued", "reads this as soon as it can"])
        expect(chat.page.get_by_role("link", name="Count")).to_be_visible()
        chat.page.reload()
    chat.input.fill("And another thing")
    expect(chat.button("Interrupt now")).to_be_visible()
    chat.photograph(tmp_path / "steering")

    done.touch()
    chat.expect_finished("Counting.", "Re: Only the red ones")
    expect(transcript(chat)).to_have_text(
        ["Count", "Counting.", "Then this", "Only the red ones", "Re: Only the red ones"]
    )
    expect(chat.page.get_by_text("Moved on to your next message")).to_be_visible()
    expect(chat.input).to_have_value("And another thing")
    expect(chat.button("Interrupt now")).to_be_hidden()


def test_interrupting_keeps_the_text_and_the_queued_questions(chat, script):
    script.held("Ramble")
    chat.say("Ramble")
    expect(chat.answers).to_have_text([HALF])
    chat.say("Queued one")
    chat.input.fill("Enough")
    chat.button("Interrupt now").press("Enter")
    for _view in ("live", "reloaded"):
        chat.expect_finished(HALF, "Re: Enough")
        expect(transcript(chat)).to_have_text(
            ["Ramble", HALF, "Queued one", "Enough", "Re: Enough"]
        )
        expect(chat.page.get_by_role("article").get_by_text("Stopped")).to_have_count(1)
        expect(chat.input).to_have_value("")
        chat.page.reload()


def test_files_are_chosen_pasted_or_dropped_and_stay_with_their_message(chat, script, tmp_path):
    page = chat.page
    chat.input.fill("Read these")
    attach(chat, {"dot.png": picture(), HOSTILE_NAME: b"The code is 4711.", "a.exe": b"MZ\0\xff"})
    chat.input.evaluate(TRANSFER, ["paste", "pasted.txt", 5])
    chat.input.evaluate(TRANSFER, ["drop", "huge.txt", 20_000_001])
    expect(chips(chat, "ready")).to_contain_text(["dot.png", HOSTILE_NAME, "pasted.txt"])
    expect(chips(chat, "refused")).to_contain_text(["not a kind of file", "limit of 20"])
    chat.input.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Remove the files")
    chat.photograph(tmp_path / "tray")
    for name in ("a.exe", "huge.txt", "pasted.txt"):
        chat.button(f"Remove “{name}”").click()
    expect(page.get_by_role("alert")).to_be_empty()
    assert "400" in chat.problems.pop()  # the browser logs the refused upload
    attach(chat, {"tea.csv": b"item,price\ntea,\xa35\n"})
    expect(chips(chat, "ready").last).to_contain_text("Its encoding was guessed")
    chat.button("Remove “tea.csv”").click()

    page.locator("input[value=desk]").check()  # they were uploaded for another agent
    expect(chips(chat, "ready")).to_have_count(2)
    script.on("Read these", "Seen", "Seen again")
    chat.input.press("Enter")
    chat.expect_finished("Seen")
    page.reload()
    chat.button("Regenerate").click()
    chat.expect_finished("Seen again")
    assert "4711" in json.dumps(script.last_request)
    links = page.get_by_role("list", name="Attached files").get_by_role("link")
    expect(links).to_contain_text(["dot.png", HOSTILE_NAME])
    expect(page.locator("img:visible")).to_have_js_property("naturalWidth", 256)
    with page.expect_download() as download:
        links.last.click()
    assert download.value.path().read_text() == "The code is 4711."
    chat.photograph(tmp_path / "sent")


def test_a_file_can_be_sent_alone_once_uploaded_and_is_given_back(chat, script):
    release = script.held("Wait")
    chat.say("Wait")
    expect(chat.answers).to_have_text([HALF])
    uploads = []
    chat.page.route("**/attachments/", lambda route, _request: uploads.append(route))
    chat.input.evaluate(TRANSFER, ["drop", "notes.txt", 5])
    expect(chips(chat, "uploading")).to_contain_text("Uploading…")
    chat.input.press("Enter")
    expect(chat.page.get_by_role("alert")).to_contain_text("still uploading")
    uploads[0].continue_()
    expect(chips(chat, "ready")).to_have_count(1)

    chat.button("Send").click()
    chat.button("Withdraw").click()
    expect(chips(chat, "ready")).to_contain_text("notes.txt")
    chat.button("Send").click()
    release.set()
    chat.expect_finished(WHOLE, 'Re: [Attached file "notes.txt"] xxxxx [End of "notes.txt"]')
    expect(chat.page.locator(".ac-attachments li")).to_contain_text(["notes.txt"])


def test_only_this_sites_attachments_are_linked(chat):
    own = f"/api/v1/attachments/{'0' * 36}/content/"
    others = ["javascript:alert(1)", f"//127.0.0.1:1{own}", f"{own}../../../../../admin/", None]
    located = chat.page.evaluate(
        """async urls => {
          const { locate } = await import("/static/agents_app/chat/attachments.js");
          return urls.map((url) => locate(url, "/api/v1/")?.path);
        }""",
        [own, *others],
    )
    assert located == [own, None, None, None, None]


def test_a_summary_is_announced_and_opens_as_text(chat, script, tmp_path):
    release = threading.Event()
    script.summary = Reply(f"So far: {HOSTILE}", hold=(1, release))
    chat.agent = "forgetful"
    asked = [f"Part {number}. {'Lorem ipsum. ' * 12}".strip() for number in range(7)]
    for number, question in enumerate(asked):
        script.on(question, Reply(f"Noted {number}", usage=Usage(60 * (number + 1), 2)))
        chat.say(question)
    working = chat.page.locator(".ac-compacting:visible")
    expect(working).to_have_text("Summarising earlier messages…")
    chat.page.reload()
    expect(working).to_be_visible()
    chat.photograph(tmp_path / "summarising")

    release.set()
    for view in ("live", "reloaded"):
        chat.expect_finished(*[f"Noted {number}" for number in range(7)])
        expect(chat.questions).to_have_text(asked)
        expect(working).to_have_count(0)
        marker = chat.page.locator(".ac-compaction").first
        marker.locator("summary").press("Enter")
        expect(marker).to_contain_text(f"So far: {HOSTILE}")
        chat.photograph(tmp_path / view)
        chat.page.reload()


def test_search_and_export(chat, script, tmp_path):
    page = chat.page
    script.on("Birds", f"A heron {HOSTILE}")
    for question in ("Birds", "Fish"):
        page.get_by_role("link", name="New chat").click()
        chat.say(question)
        expect(chat.button("Regenerate")).to_be_visible()
    listed, search = page.locator(".ac-history a"), page.get_by_role("searchbox")
    search.fill("walrus")
    expect(page.get_by_text("No conversation matches.")).to_be_visible()
    expect(page.get_by_role("heading", name="Fish")).to_be_visible()
    search.fill("heron")
    expect(listed).to_contain_text(["A heron <img src=x"])
    listed.click()
    expect(chat.questions).to_have_text(["Birds"])
    expect(page.locator("[data-match]")).to_contain_text("A heron")
    chat.photograph(tmp_path / "search")

    for kind, start in (("JSON", "{"), ("Markdown", "#")):
        chat.button("Export “Birds”").press("Enter")
        page.screenshot(path=tmp_path / "export.png")
        with page.expect_download() as download:
            page.get_by_role("link", name=kind).click()
        text = download.value.path().read_text()
        assert text.startswith(start)
        assert "A heron" in text
    search.press("Escape")
    expect(listed).to_have_text(["Fish", "Birds"])


def test_earlier_messages_are_offered_when_size_cuts_the_snapshot_short(chat, site):
    asked = ["First", "Second", "Third"]
    for question in asked:
        chat.say(question)
    chat.expect_finished(*[f"Re: {question}" for question in asked])
    bulk = {"type": "data-bulk", "data": "x" * 4_000_000}
    site.sql(
        "UPDATE agents_app_message SET parts = '[' || %s || ',' || substr(parts, 2) "
        "WHERE parts LIKE %s OR parts LIKE %s",
        json.dumps(bulk),
        "%Re: Second%",
        "%Re: Third%",
    )
    chat.page.reload()
    expect(transcript(chat)).to_have_text(["Third", "Re: Third"])
    chat.button("Show earlier messages").click()
    expect(chat.answers).to_have_text(["Re: Second", "Re: Third"])
    chat.button("Show earlier messages").click()
    expect(chat.questions).to_have_text(asked)
    expect(chat.button("Show earlier messages")).to_be_hidden()

    chat.page.reload()
    expect(transcript(chat)).to_have_text(["Third", "Re: Third"])
    chat.page.get_by_role("searchbox").fill("first re")
    chat.page.locator(".ac-history a", has_text="Re: First").click()
    expect(chat.page.locator("[data-match]")).to_contain_text("Re: First")
    expect(chat.page.locator("[data-match]")).to_be_in_viewport()


def test_a_spending_limit_is_a_banner_under_the_partial_answer(chat, script, tmp_path):
    chat.agent = "thrifty"
    call = Call("count_boxes", until=str(tmp_path))
    script.on("Spend", Reply("Let me count.", calls=[call], usage=Usage(200, 5)))
    chat.say("Spend")
    for view in ("live", "reloaded"):
        expect(chat.failure).to_contain_text("limit of 100 usage units")
        expect(chat.answers).to_have_text(["Let me count."])
        assert chat.failure.bounding_box()["y"] > chat.answers.bounding_box()["y"]
        chat.photograph(tmp_path / view)
        chat.page.reload()


def test_a_daily_limit_is_a_banner_live_and_after_a_reload(chat, site):
    site.sql(
        "INSERT INTO agents_app_allowance (user_id, daily_tokens) "
        "SELECT id, 1 FROM auth_user WHERE username = %s",
        chat.username,
    )
    chat.say("Hello")
    chat.expect_finished("Re: Hello")
    time.sleep(CACHE_SECONDS)  # a row written in SQL tells no process to read it
    chat.say("More")
    for _view in ("live", "reloaded"):
        expect(chat.failure).to_contain_text("You have reached your daily limit of 1 usage unit")
        expect(chat.questions).to_have_text(["Hello", "More"])
        chat.page.reload()


def test_embedded_mode_reconnects_after_kill_9(chat, site, script):
    script.held("Survive", WHOLE)
    script.on("Sent offline", "Received")
    chat.say("Survive")
    expect(chat.answers).to_have_text([HALF])

    site.processes[-1].kill()
    try:
        expect(chat.page.get_by_text("Reconnecting…")).to_be_visible()
        chat.say("Sent offline")
    finally:
        site.start_web()

    chat.expect_finished(WHOLE, "Received")
    expect(chat.questions).to_have_text(["Survive", "Sent offline"])
    expect(chat.page.get_by_text("Reconnecting…")).to_be_hidden()
    chat.problems[:] = [problem for problem in chat.problems if "net::ERR_" not in problem]
