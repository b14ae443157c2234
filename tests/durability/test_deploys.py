"""SIGTERM, and then a release with different code."""

import signal

import pytest

from agents_app.testing import Call
from benchmarks.stack import wait_until
from tests.chat.support import HALF, STORY, assert_told_once, recovering_flags

from .support import PREFORK, tool_parts


@pytest.mark.parametrize("flags", [(), PREFORK], ids=["threads", "prefork"])
def test_streams_leave_at_once_and_tools_get_their_grace(cluster, script, flags):
    (old,) = cluster.workers(1, *flags, AGENTS_SHUTDOWN_GRACE="3")
    chats = [cluster.chat(f"{cluster.name}-{n}", agent="teller") for n in range(3)]
    soon, never = cluster.gate.with_suffix(".soon"), str(cluster.gate)
    quick_call = Call("record_then_block", key=cluster.name, until=str(soon))
    slow_calls = [
        Call("record_then_block", key=cluster.name, until=never),
        Call("reserve", until=never),
    ]
    questions = [script.held()[0], *(script.question(c, STORY) for c in (quick_call, slow_calls))]
    streaming, quick, slow = requests = [
        chat.send_message(question) for chat, question in zip(chats, questions, strict=True)
    ]
    chats[0].until_text(HALF)
    wait_until(lambda: cluster.effects() == 2 and cluster.reservations())

    old.send(signal.SIGTERM)
    wait_until(lambda: cluster.run(streaming, "status") == "recovering")
    assert [cluster.run(request, "status") for request in (quick, slow)] == ["running"] * 2
    soon.touch()
    assert old.wait() == 0
    assert {cluster.run(request, "status") for request in requests} == {"recovering"}

    midway = cluster.chat(f"{cluster.name}-0", agent="teller")
    midway.until_text(HALF)
    midway.sync()
    assert recovering_flags(midway)[-1] is True

    cluster.workers(1, SHOP_RESERVE_NAME="book", AGENTS_DEPLOY_GRACE="0.5")
    for chat, request in [*zip(chats, requests, strict=True), (midway, streaming)]:
        assert_told_once(chat, request)
        assert recovering_flags(chat)[-1] is False
        assert cluster.attempts(request) == [("handover", "continue", "completed")]
        assert cluster.run(request, "attempts") == 0
    assert tool_parts(chats[1].messages[1])[0]["output"] == "released"
    abandoned, renamed = (part["errorText"] for part in tool_parts(chats[2].messages[1]))
    assert abandoned.startswith("Outcome unknown: the server was interrupted")
    assert renamed.startswith("Outcome unknown: the tool 'reserve' was interrupted and is no")
    assert (cluster.effects(), len(cluster.reservations())) == (2, 1)


def test_a_killed_turn_keeps_its_version_under_new_code(cluster, script):
    cluster.workers(1, exactly=True)
    chat, (question, _go) = cluster.chat(), script.held()
    request = chat.send_message(question)
    chat.until_text(HALF)
    version = cluster.run(request, "version_id")
    cluster.holder(request).kill()
    cluster.workers(1, SHOP_INSTRUCTIONS="Sell more.")
    assert_told_once(chat, request)
    first, *_, last = (messages[0]["content"] for messages in script.requests[question])
    assert first.startswith("Keep the shop's") and last.startswith("Keep the shop's")

    later = chat.send_message(question := script.question(STORY))
    wait_until(lambda: cluster.run(later, "status") == "completed")
    assert script.requests[question][0][0]["content"] == "Sell more."
    assert cluster.run(request, "version_id") == version != cluster.run(later, "version_id")
