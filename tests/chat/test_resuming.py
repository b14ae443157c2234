"""Probes, offers, acks and replays, for a client that arrives at each moment of a turn."""

import threading

from agents_app.llm.providers.history import BETWEEN_QUESTIONS
from agents_app.testing import Fail, Reply
from benchmarks.stack import wait_until

from .support import (
    ACK,
    HALF,
    NOTHING,
    OFFER,
    PENDING,
    PROBE,
    RECOVERING,
    RESPONSE,
    SNAPSHOT,
    STORY,
    assert_told_once,
    finish,
    recovering_flags,
    responses,
    texts,
    types,
)


def probe(chat):
    chat.send(PROBE, probeId="p")
    return chat.until(lambda frame: frame.get("probeId") == "p")


def half_told(tab, script):
    sender, (question, go) = tab(), script.held()
    request = sender.send_message(question)
    sender.until_text(HALF)
    return sender, request, go


def test_an_idle_conversation_has_nothing_to_resume(tab, script):
    chat, question = tab(), script.question(STORY)
    assert probe(chat) == {"type": NOTHING, "reason": "idle", "probeId": "p"}
    finish(chat, chat.send_message(question))
    later = tab()
    assert texts(later.messages) == [question, STORY]
    later.send(PROBE)
    assert later.sync() == [{"type": NOTHING, "reason": "idle"}]


def test_arriving_while_one_turn_streams_and_another_is_queued(tab, script):
    go = threading.Event()
    sender = tab()
    sender.send_message(script.held()[0])
    sender.until_text(HALF)
    (running,) = sender.streams
    request = sender.send_message(script.question(Reply(STORY, hold=(10, go), resume=False)))
    sender.sync()

    chat = tab()
    chat.until(lambda frame: frame.get("replayComplete"))
    assert len(chat.messages) == 2
    sender.cancel(running)
    chat.until_done(running)
    go.set()
    assert_told_once(chat, request)


def test_a_turn_that_has_not_started_is_pending_and_then_offered(tab, script, name, server):
    # No worker may take the turn until the test says so.
    server.sql(
        f"CREATE TRIGGER hold_{name} AFTER INSERT ON agents_app_run WHEN NEW.request_id = '{name}'"
        " BEGIN UPDATE agents_app_run SET due_at = NULL, remind_at = NULL, queued_epoch = NULL"
        " WHERE id = NEW.id; END"
    )
    sender, question = tab(), script.question(STORY)
    sender.send_message(question, request_id=name)
    sender.sync()
    chat = tab()
    assert texts(chat.messages) == [question]
    assert probe(chat)["type"] == PENDING

    server.sql(
        "UPDATE agents_app_run SET due_at = created_at, remind_at = created_at"
        " WHERE request_id = %s",
        name,
    )
    assert chat.until_type(OFFER) == {"type": OFFER, "id": name, "probeId": "p"}
    assert_told_once(chat, name)


def test_arriving_before_the_first_token(tab, script):
    sender, (question, go) = tab(), script.held(after=0)
    request = sender.send_message(question)
    sender.until_type(RESPONSE)
    chat = tab()
    chat.until(lambda frame: frame.get("replayComplete"))
    assert chat.text() == ""
    go.set()
    assert_told_once(chat, request)


def test_arriving_mid_stream_gives_a_replay_and_then_live_frames(tab, script):
    _sender, request, go = half_told(tab, script)
    chat = tab(auto_ack=False)
    assert types(chat.frames[2:-1]) == [SNAPSHOT, OFFER]
    assert [message["role"] for message in chat.messages] == ["user"]
    chat.send(ACK, id=request)
    replayed = chat.sync()
    assert all(frame["replay"] for frame in replayed)
    assert replayed[-1]["replayComplete"]
    go.set()
    assert_told_once(chat, request)
    assert not any("replay" in frame for frame in responses(chat, request)[len(replayed) :])


def test_reconnecting_again_and_again_while_words_arrive(tab, script):
    sender, (question, go) = tab(), script.held(after=20, delay=0.03)
    request = sender.send_message(question)
    sender.until_type(RESPONSE)
    sender.close()
    for _ in range(2):
        tab().close()
    chats = [tab() for _ in range(5)]
    go.set()
    for chat in chats:
        assert_told_once(chat, request)


def test_every_probe_is_offered_the_stream_and_every_ack_replays_it(tab, script):
    sender, request, go = half_told(tab, script)
    sender.auto_ack = False
    replays = []
    for _ in range(2):
        assert probe(sender) == {"type": OFFER, "id": request, "probeId": "p"}
        sender.send(ACK, id=request)
        replays.append(sender.sync())
    assert replays[0] == replays[1]
    assert replays[0][0]["seq"] == 0
    go.set()
    finish(sender, request)
    assert sender.text(request) == STORY


def test_frames_are_withheld_until_the_ack_even_if_the_turn_ends(tab, script):
    sender, request, go = half_told(tab, script)
    chat = tab(auto_ack=False)
    go.set()
    finish(sender, request)
    chat.sync()
    assert responses(chat, request) == []
    chat.send(ACK, id=request)
    assert_told_once(chat, request)
    assert all(frame["replay"] for frame in responses(chat, request))


def test_an_ack_of_an_unknown_stream_gets_an_ending(tab):
    chat = tab()
    chat.send(ACK, id="unknown")
    ending, snapshot = chat.sync()
    assert (ending["id"], ending["done"], ending["replay"]) == ("unknown", True, True)
    assert snapshot["type"] == SNAPSHOT


def test_arriving_mid_recovery_shows_the_indicator_after_the_replay(tab, script):
    sender, go = tab(), threading.Event()
    _question, request = script.break_off(sender, then=Reply(STORY, hold=(0, go)))
    sender.until_type(RECOVERING)
    chat = tab()
    chat.until(lambda frame: frame.get("replayComplete"))
    cause = "The model's answer broke off before its end."
    assert chat.receive() == {
        "type": RECOVERING,
        "recovering": True,
        "id": request,
        "detail": cause,
    }
    go.set()
    for each in (sender, chat):
        assert_told_once(each, request)
        assert recovering_flags(each)[-1] is False


def test_a_later_client_sees_the_failure_that_a_live_one_saw(tab, script):
    live = tab()
    question, request = script.break_off(live, then=Fail(503))
    ending = finish(live, request)
    assert (ending["outcome"], ending["error"]) == ("error", True)
    assert recovering_flags(live) == [True, True, False]  # once for each cause
    assert texts(live.messages) == [question, live.text(request)]

    later = tab()
    assert probe(later)["id"] == request
    finish(later, request)
    assert responses(later, request) == [{**f, "replay": True} for f in responses(live, request)]
    assert later.messages == live.messages
    assert True not in recovering_flags(later)


def test_a_failure_is_no_answer_and_is_forgotten_at_the_next_turn(tab, script):
    chat, failing, working = tab(), script.question(Fail(401)), script.question(STORY)
    assert finish(chat, chat.send_message(failing))["error"]
    assert texts(chat.messages) == [failing]
    finish(chat, chat.send_message(working))
    said = [m["content"] for m in script.requests[working][0] if m["role"] == "assistant"]
    assert said == [BETWEEN_QUESTIONS]
    assert probe(chat)["type"] == NOTHING


def test_a_viewer_that_missed_an_ending_gets_it_after_the_log_expired(tab, script, server):
    chat, request, _go = half_told(tab, script)
    server.sql(
        "UPDATE agents_app_run SET status = 'failed', error = 'Long ago.', ended_at = created_at,"
        " worker_id = NULL, epoch = epoch + 1, log_length = log_length + 5 WHERE request_id = %s",
        request,
    )
    chat.auto_ack = False
    chat.send(PROBE)
    assert chat.until_done(request, timeout=10)["body"] == "Long ago."
    assert_told_once(chat, chat.send_message(script.question("Next.")), "Next.")


def test_a_failure_outlives_its_log(tab, script, server):
    chat = tab()
    request = chat.send_message(script.question(Fail(401)))
    ending = finish(chat, request)
    run = "SELECT id FROM agents_app_run WHERE request_id = %s"
    server.sql(f"UPDATE agents_app_run SET log_expires_at = created_at WHERE id = ({run})", request)
    logged = f"{run} AND log_expires_at IS NOT NULL"
    wait_until(lambda: not server.sql(logged, request))
    later = tab()
    probe(later)
    assert finish(later, request)["body"] == ending["body"]
