"""What a parent's viewers see of its sub-agents."""

import json
import threading

from agents_app.testing import Call, Fail, Reply
from benchmarks.stack import wait_until

from .support import (
    APPROVAL,
    HALF,
    STORY,
    assert_only_forwards,
    calls_in,
    effects,
    finish,
    texts,
    until_stored,
)


def events(chat, task):
    """The frames about the child that was given this task, with no mark of being replayed."""
    frames = [frame for frame in chat.frames if frame["type"] == "agent-tool-event"]
    runs = [f["event"]["runId"] for f in frames if f["event"].get("inputPreview") == task]
    own = [frame for frame in frames if frame["event"]["runId"] in runs]
    return [{key: value for key, value in frame.items() if key != "replay"} for frame in own]


def said(frames):
    chunks = [json.loads(f["event"]["body"]) for f in frames if f["event"]["kind"] == "chunk"]
    return "".join(chunk["delta"] for chunk in chunks if chunk["type"] == "text-delta")


def test_every_viewer_gets_the_same_events_through_a_restart_and_a_failing_sibling(till, script):
    go = threading.Event()
    good = script.question(Reply(STORY, hold=(10, go), cut_after=10), STORY)
    bad = script.question(Fail(401))
    first = till()
    request = first.send_message(
        script.question([Call("runner", task=good), Call("runner", task=bad)], "Done.")
    )
    first.until(lambda _: HALF in said(events(first, good)))
    midway = till()
    assert all(f["replay"] for f in midway.frames[:5] if f["type"] == "agent-tool-event")
    go.set()
    for chat in (first, midway):
        finish(chat, request)
    afterwards = till()

    story, failure = events(first, good), events(first, bad)
    for chat in (midway, afterwards):
        assert (events(chat, good), events(chat, bad)) == (story, failure)
    numbers = [frame["sequence"] for frame in story]
    assert numbers == sorted(set(numbers))
    assert (story[0]["event"]["kind"], story[0]["event"]["agentType"]) == ("started", "runner")
    assert said(story) == story[-1]["event"]["summary"] == STORY
    assert (failure[0]["event"]["order"], failure[-1]["event"]["kind"]) == (1, "error")
    calls = calls_in(first.messages)
    assert [c["toolCallId"] for c in calls] == [e[0]["parentToolCallId"] for e in (story, failure)]
    assert (calls[0]["output"], calls[1]["output"]["status"]) == (STORY, "error")


def test_the_start_and_the_ending_outlive_the_childs_log(till, script, server):
    chat, task = till(), script.question(STORY)
    finish(chat, chat.send_message(script.question(Call("runner", task=task), "Done.")))
    live = events(chat, task)
    child = live[0]["event"]["runId"].replace("-", "")
    server.sql("UPDATE agents_app_run SET log_expires_at = created_at WHERE id = %s", child)
    logged = "SELECT 1 FROM agents_app_run WHERE id = %s AND log_expires_at IS NOT NULL"
    wait_until(lambda: not server.sql(logged, child))
    assert events(till(), task) == [live[0], live[-1]]


def test_a_childs_approval_is_asked_and_answered_at_the_top(till, script, server, name):
    chat, task = till(), script.question(Call("refund", key=name), "Refunded.")
    question = script.question(Call("runner", task=task), "Done.")
    finish(chat, chat.send_message(question))
    reloaded = till()
    delegation, asked = calls_in(reloaded.messages)
    assert (delegation["state"], asked["state"]) == ("input-available", "approval-requested")
    assert asked["callProviderMetadata"]["agents"]["agent"] == "runner"

    reloaded.send(APPROVAL, toolCallId=asked["toolCallId"], approved=True, autoContinue=True)
    for each in (chat, reloaded):
        until_stored(each, "Done.")
        assert texts(each.messages) == [question, "Done."]
        assert [call["output"] for call in calls_in(each.messages)] == ["Refunded.", "refunded"]
        assert events(each, task)[-1]["event"]["summary"] == "Refunded."
        assert_only_forwards(each.frames)
    assert effects(server, name) == 1
