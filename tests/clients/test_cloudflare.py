"""Cloudflare's published JavaScript clients, against a web process and a worker."""

import threading

import pytest

from agents_app.testing import Call, Fail, Reply
from tests.chat.support import HALF, STORY, calls_in, effects, texts

pytestmark = pytest.mark.timeout(300)


def saying(text):
    return lambda shown: any(text in said for said in texts(shown["messages"]))


def settles_on(client, site, name, *said):
    """The page comes to rest showing these texts, and the calls as the server stored them."""

    def outline(messages):
        calls = [(p["toolCallId"], p["state"], p.get("output")) for p in calls_in(messages)]
        return [message["id"] for message in messages], texts(messages), calls

    def at_rest(shown):
        if shown["status"] != "ready" or shown["busy"] or shown["recovering"]:
            return False
        stored = api.http.get(f"{site.url}/agents/cashier/{name}/get-messages").json()
        return texts(stored) == list(said) and outline(shown["messages"]) == outline(stored)

    api = site.api()
    return client.until(at_rest)


def half_told(client, script):
    question, go = script.held()
    client.do("say", question)
    assert client.until(saying(HALF))["status"] == "streaming"
    return question, go


def test_a_turn_a_reload_and_a_clear(client, load, site, script, name):
    question, go = half_told(client, script)
    go.set()
    assert settles_on(client, site, name, question, STORY)["errors"] == []
    settles_on(load(), site, name, question, STORY)
    client.do("clear")
    settles_on(client, site, name)


def test_a_dropped_socket(client, site, script, name):
    question, go = half_told(client, script)
    client.do("drop")
    client.until(lambda _: any("replayComplete" in frame for frame in client.do("frames")))
    client.until(lambda shown: [text.strip() for text in texts(shown["messages"])][1:] == [HALF])
    go.set()
    assert settles_on(client, site, name, question, STORY)["error"] is None


def test_a_killed_worker(client, site, script, name):
    go = threading.Event()
    question = script.question(Reply(STORY, stall_after=10), Reply(STORY, hold=(0, go)))
    client.do("say", question)
    client.until(saying(HALF))
    site.processes[-1].kill()
    site.start_worker()
    assert client.until(lambda shown: shown["recovering"])["status"] == "streaming"
    go.set()
    assert settles_on(client, site, name, question, STORY)["errors"] == []


@pytest.mark.parametrize(
    ("approved", "state"), [(True, "output-available"), (False, "output-denied")]
)
def test_an_approval(client, site, script, name, approved, state):
    go = threading.Event()
    asking = Reply("One moment.", calls=[Call("refund", key=name)])
    question = script.question(asking, Reply(STORY, hold=(10, go)))
    client.do("say", question)
    [call] = calls_in(settles_on(client, site, name, question, "One moment.")["messages"])
    assert (call["state"], call["input"]) == ("approval-requested", {"key": name})

    client.do("decide", call["approval"]["id"], approved)
    client.until(lambda shown: saying(HALF)(shown) and shown["status"] == "streaming")
    go.set()
    shown = settles_on(client, site, name, question, f"One moment.{STORY}")
    assert [call["state"] for call in calls_in(shown["messages"])] == [state]
    assert (effects(site, name), shown["errors"]) == (int(approved), [])


def test_a_sub_agents_approval_after_a_reload(client, load, site, script, name):
    task = script.question(Call("refund", key=name), "Refunded.")
    question = script.question(Call("runner", task=task), "Done.")

    def is_asking(shown):
        # Not at rest: 0.14.0 reports streaming for as long as any call is input-available.
        states = [call["state"] for call in calls_in(shown["messages"])]
        return shown["status"] == "ready" and states == ["input-available", "approval-requested"]

    client.do("say", question)
    client.until(is_asking)
    asked = calls_in(load().until(is_asking)["messages"])[-1]
    client.do("decide", asked["approval"]["id"], True)
    shown = settles_on(client, site, name, question, "Done.")
    assert [call["output"] for call in calls_in(shown["messages"])] == ["Refunded.", "refunded"]
    assert shown["errors"] == []


def test_client_tools_beside_a_server_tool(client, site, script, name):
    calls = [Call("locate"), Call("record", key=name), Call("locate")]
    question = script.question(calls, "You are in Lisbon.")
    client.do("say", question)
    shown = settles_on(client, site, name, question, "You are in Lisbon.")
    outputs = [call["output"] for call in calls_in(shown["messages"])]
    assert outputs == ["Lisbon", "recorded", "Lisbon"]
    assert (len(script.requests[question]), shown["errors"]) == (2, [])


def test_exhaustion_is_an_error_that_outlives_a_reload(client, load, script):
    go = threading.Event()
    question = script.question(Reply(STORY, hold=(10, go), cut_after=10), Fail(503))
    client.do("say", question)
    client.until(saying(HALF))
    go.set()

    def has_failed(shown):
        said = [text.strip() for text in texts(shown["messages"])]
        return shown["status"] == "error" and not shown["recovering"] and said == [question, HALF]

    assert client.until(has_failed)["error"] == "The till is closed."
    assert load().until(has_failed)["error"] == "The till is closed."


@pytest.mark.parametrize(
    ("given", "told"),
    [("stop", "stop"), ("length", "length"), ("content_filter", "content-filter")],
)
def test_the_finish_reason_reaches_on_finish(client, site, script, name, given, told):
    question = script.question(Reply(HALF, finish_reason=given))
    client.do("say", question)
    shown = settles_on(client, site, name, question, HALF)
    assert (shown["finishes"][-1], shown["errors"]) == (told, [])


def test_a_retry_goes_on_from_a_refund_that_was_paid(client, site, script, name):
    asking = Reply("One moment.", calls=[Call("refund", key=name)])
    question = script.question(asking, Fail(401), "Paid.")
    client.do("say", question)
    [call] = calls_in(settles_on(client, site, name, question, "One moment.")["messages"])
    client.do("decide", call["approval"]["id"], True)
    client.until(lambda shown: shown["messages"][-1].get("metadata", {}).get("outcome") == "error")

    client.do("regenerate")
    shown = settles_on(client, site, name, question, "One moment.Paid.")
    assert [call["output"] for call in calls_in(shown["messages"])] == ["refunded"]
    assert (effects(site, name), shown["error"]) == (1, None)


def test_a_regenerate_repeats_no_tool_of_the_server_or_the_browser(load, site, script, name):
    go = threading.Event()
    calls = [Call("locate"), Call("record", key=name)]
    question = script.question(calls, "First.", Reply(STORY, hold=(10, go)))
    client = load()
    client.do("say", question)
    assert len(settles_on(client, site, name, question, "First.")["located"]) == 1

    load().do("regenerate")  # a new page, which does not remember the call
    shown = client.until(saying(HALF))
    assert [call["output"] for call in calls_in(shown["messages"])] == ["Lisbon", "recorded"]
    assert [call["input"] for call in calls_in(shown["messages"])] == [{}, {"key": name}]
    assert (shown["located"], shown["errors"]) == ([], [])
    load().until(saying(HALF))  # and one that is given the stream as a replay
    go.set()
    shown = settles_on(client, site, name, question, STORY)
    assert (effects(site, name), shown["located"], shown["errors"]) == (1, [], [])


def test_a_regenerate_that_fails_leaves_the_answer(client, load, site, script, name):
    question = script.question("Good.", Fail(401, "Bad key"))
    client.do("say", question)
    settles_on(client, site, name, question, "Good.")
    client.do("regenerate")

    def has_both(shown):
        return shown["status"] == "error" and texts(shown["messages"]) == [question, "Good."]

    assert "key" in client.until(has_both)["error"]
    assert "key" in load().until(has_both)["error"]


def test_citations_arrive_and_outlast_a_regenerate(client, site, script, name):
    question = script.question(Call("cite"), "First.", "Second.")
    for action, text in (("say", question), "First."), (("regenerate",), "Second."):
        client.do(*action)
        shown = settles_on(client, site, name, question, text)
        cited = [part["title"] for part in shown["messages"][-1]["parts"] if "sourceId" in part]
        assert (cited, shown["errors"]) == (["Refunds", "Handbook"], [])


def test_state(client, site, script, name):
    other = site.chat(agent="cashier", name=name)
    assert other.until_type("cf_agent_state")["state"] == client.do("look")["state"] == {"total": 0}
    client.do("setState", {"total": 2})
    assert other.until_type("cf_agent_state")["state"] == {"total": 2}

    client.do("setState", {"total": -1})
    shown = client.until(lambda shown: shown["errors"] and shown["state"] == {"total": 2})
    assert shown["errors"] == ["The total cannot be negative."]

    client.do("say", script.question(Call("ring_up", amount=3), "Done."))
    client.until(lambda shown: shown["state"] == {"total": 5})


@pytest.mark.parametrize("call", ["call", "callWithoutReact"])
def test_rpc(client, call):
    assert client.do(call, "add", 4) == {"result": 4, "pieces": []}
    client.until(lambda shown: shown["state"] == {"total": 4})
    assert client.do(call, "count", 3) == {"result": "counted", "pieces": [0, 1, 2]}
    assert "no callable method" in client.do(call, "open_till")["error"]
