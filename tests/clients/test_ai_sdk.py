"""The AI SDK's ``useChat``, in versions 6 and 7, against a web process and a worker."""

import threading

import pytest

from agents_app.testing import Call, Fail, Reply
from tests.chat.support import HALF, STORY, calls_in, effects, texts

from .support import VERSIONS, driving, install

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module", params=VERSIONS)
def page(request, site):
    install()
    with driving(request.param, site.url, "use_chat.mjs") as driver:
        yield driver


@pytest.fixture
def load(page, site, name):
    def load(location="Lisbon"):
        page.do("open", "cashier", name, site.token(), location)

    load()
    return load


def outline(messages):
    calls = [(p["toolCallId"], p["state"], p.get("output")) for p in calls_in(messages)]
    return [message["id"] for message in messages], texts(messages), calls


def settles_on(page, *said):
    """The page comes to rest showing these texts, and the calls as the server stored them."""

    def at_rest(shown):
        if shown["status"] != "ready" or texts(shown["messages"]) != list(said):
            return False
        return outline(shown["messages"]) == outline(page.do("history"))

    return page.until(at_rest)


def half_told(shown):
    return shown["status"] == "streaming" and texts(shown["messages"])[-1].strip() == HALF


def test_each_word_comes_once_through_a_drop_a_reload_and_a_kill(page, load, site, script):
    go = threading.Event()
    question = script.question(Reply(STORY, stall_after=10), Reply(STORY, hold=(0, go)))
    page.do("send", {"text": question})
    page.until(half_told)
    page.do("drop")
    page.until(lambda shown: shown["status"] == "ready")
    page.do("resume")
    page.until(half_told)
    load()
    page.until(half_told)
    site.processes[-1].kill()
    site.start_worker()
    page.until(lambda shown: "recovering" in shown["data"])
    go.set()
    assert settles_on(page, question, STORY)["errors"] == []
    load()
    assert settles_on(page, question, STORY)["errors"] == []


def test_tools_approvals_regenerating_and_editing(page, load, site, script, name):
    asking = Reply("One moment.", calls=[Call("refund", key=name), Call("refund", key=name)])
    first = [Call("locate"), Call("record", key=name)]
    question = script.question(first, asking, "Paid.", "Again.", "And again.")
    load(location=None)  # This page is closed before it answers.
    page.do("send", {"text": question})
    assert settles_on(page, question, "")["called"] == ["locate"]
    load()
    shown = settles_on(page, question, "One moment.")
    assert (shown["called"], shown["posts"]) == (["locate", "refund", "refund"], 1)

    for call, approved in zip(calls_in(shown["messages"])[2:], (True, False), strict=True):
        page.do("decide", call["approval"]["id"], approved)
    shown = settles_on(page, question, "One moment.Paid.")
    outputs = [call.get("output") for call in calls_in(shown["messages"])]
    assert outputs == ["Lisbon", "recorded", "refunded", None]

    for text in ("Again.", "And again."):
        page.do("regenerate")
        shown = settles_on(page, question, f"One moment.{text}")
    said, second, edited = texts(shown["messages"]), script.question("A."), script.question("B.")
    page.do("send", {"text": second})
    asked = settles_on(page, *said, second, "A.")["messages"][2]
    page.do("send", {"text": edited, "messageId": asked["id"]})
    shown = settles_on(page, *said, edited, "B.")
    assert (effects(site, name), shown["called"].count("locate")) == (2, 1)
    assert (shown["errors"], shown["posts"]) == ([], 6)


@pytest.mark.parametrize("reload", [False, True])
def test_a_sub_agents_approval(page, load, site, script, name, reload):
    task = script.question(Call("refund", key=name), "Refunded.")
    question = script.question(Call("runner", task=task), "Done.")
    page.do("send", {"text": question})
    settles_on(page, question, "")
    if reload:
        load()
    page.until(lambda shown: shown["called"] == ["refund"])
    asked = calls_in(settles_on(page, question, "")["messages"])[-1]
    page.do("decide", asked["approval"]["id"], True)
    shown = settles_on(page, question, "Done.")
    assert [call["output"] for call in calls_in(shown["messages"])] == ["Refunded.", "refunded"]
    assert (effects(site, name), shown["errors"]) == (1, [])


def test_citations_arrive_once_through_a_drop(page, load, script):
    go = threading.Event()
    question = script.question(Call("cite"), Reply(STORY, hold=(10, go)))
    page.do("send", {"text": question})
    page.until(half_told)
    page.do("drop")
    page.until(lambda shown: shown["status"] == "ready")
    page.do("resume")
    page.until(half_told)
    go.set()
    shown = settles_on(page, question, STORY)
    cited = [part["title"] for part in shown["messages"][-1]["parts"] if "sourceId" in part]
    assert (cited, shown["errors"]) == (["Refunds", "Handbook"], [])


def test_errors_stopping_and_files(page, load, script):
    page.do("send", {"text": " "})
    assert page.until(lambda shown: shown["errors"])["errors"] == ["The message is empty."]

    load()
    question = script.question(Fail(401, "Bad key"), Reply(STORY, stall_after=10), "Read.")
    page.do("send", {"text": question})
    assert "key" in page.until(lambda shown: shown["status"] == "error")["errors"][0]
    page.do("regenerate")
    page.until(half_told)
    page.do("cancel")
    shown = page.until(lambda shown: shown["status"] == "ready")
    assert shown["messages"][-1]["metadata"]["outcome"] == "aborted"

    file = {"type": "file", "mediaType": "text/plain", "filename": "note.txt"}
    said = texts(shown["messages"])  # The script answers the last question that it knows.
    page.do("send", {"files": [file | {"url": "data:text/plain;base64,U2hpYmJvbGV0aA=="}]})
    assert len(settles_on(page, *said, "", "Read.")["errors"]) == 1
    assert "Shibboleth" in str(script.requests[question][-1])
