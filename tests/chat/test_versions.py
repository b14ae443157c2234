"""Every tab and client is shown the same version."""

from .support import SNAPSHOT, finish, texts, user_message


def test_all_tabs_follow_an_edit_and_a_change_of_version(server, tab, dial, script):
    plain, page = tab(), dial(f"token={server.token('alice')}&view=page")

    def showing(chat, answer):
        found = chat.until(lambda f: f["type"] == SNAPSHOT and answer in texts(f["messages"]))
        return found["messages"]

    for answer in ("First.", "Second."):
        finish(plain, plain.send_transcript([user_message(script.question(answer), "same")]))
    showing(page, "Second.")
    page.send("agents_show_version", messageId="same", version=0)

    assert showing(page, "First.")[0]["versions"] == {"index": 0, "count": 2}
    assert sorted(showing(plain, "First.")[0]) == ["id", "parts", "role"]
    page.send("agents_show_version", messageId="same", version=2)
    assert "0 to 1" in page.until_type("agents_error")["error"]
