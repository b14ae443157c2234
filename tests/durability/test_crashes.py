"""Workers that are killed or shut down while a viewer stays connected."""

import json
import signal

from agents_app import folded_logs
from agents_app.testing import Call, Reply
from agents_app.turns.context.prompt import NUDGE
from agents_app.turns.requests.record import Record
from benchmarks.stack import wait_until
from tests.chat.support import (
    HALF,
    STORY,
    assert_told_once,
    finish,
    recovering_flags,
    texts,
)

from .support import tool_parts


def test_a_kill_before_the_first_token_retries_and_spares_the_last_answer(cluster, script):
    cluster.workers(2)
    chat, (question, _go) = cluster.chat(), script.held(after=0)
    finish(chat, chat.send_message(script.question("Earlier.")))
    earlier = chat.messages
    request = chat.send_message(question)
    wait_until(lambda: script.requests[question])
    cluster.holder(request).kill()

    assert_told_once(chat, request)
    assert chat.messages[:2] == earlier
    assert texts(chat.messages[2:]) == [question, STORY]
    first, retry = script.requests[question]
    assert retry == first


def test_a_kill_mid_answer_continues_the_message_and_repeats_no_tool(cluster, script):
    cluster.workers(2)
    chat = cluster.chat()
    call = Call("record", key=cluster.name)
    question = script.question(call, Reply(STORY, stall_after=10), STORY)
    request = chat.send_message(question)
    chat.until_text(HALF)
    cluster.holder(request).kill()

    assert_told_once(chat, request)
    assert recovering_flags(chat) == [True, False]
    assert texts(chat.messages) == [question, STORY]
    assert cluster.effects() == 1
    *_, result, partial, nudge = script.requests[question][-1]
    assert (result["content"], partial["content"].strip()) == ("recorded", HALF)
    assert nudge["role"] == "user" and nudge["content"].startswith(NUDGE)
    ((kept,),) = cluster.sql(
        "SELECT request_record FROM agents_app_run WHERE request_id = %s", request
    )
    killed = Record.from_json(json.loads(kept)).requests[1]
    assert killed.sent and killed.reply and killed.duration is None

    follow_up = script.question("Yes.")
    finish(chat, chat.send_message(follow_up))
    assert NUDGE not in str(script.requests[follow_up])
    assert NUDGE not in str(cluster.sql("SELECT parts FROM agents_app_message"))


def test_a_kill_inside_a_card_number_shows_none_of_it_and_stores_no_key(cluster, script):
    cluster.workers(2)
    chat, story = cluster.chat(agent="discreet"), "I found it. Use 4111 1111 1111 1111 now. Bye."
    question = script.question(Reply(story, stall_after=6), story)
    request = chat.send_message(question)
    chat.until_text("I found it.")
    cluster.holder(request).kill()

    assert finish(chat, request)["outcome"] == "completed"
    assert chat.text(request) == "I found it. Use [card] now. Bye."
    asked = [exchange for exchange in script.model.exchanges if question in str(exchange.body)]
    keys = {exchange.headers["Authorization"] for exchange in asked}
    assert len(keys) == 2 and all(key.startswith("Bearer sk-own-") for key in keys)
    for table in ("run", "logbatch", "message", "incident", "attempt", "guarddecision"):
        rows = str(cluster.sql(f"SELECT * FROM agents_app_{table}"))
        assert "4111 1111" not in rows and "sk-own" not in rows, table
    columns = "folded_log, id, request_id, output::json, request_record::json"
    [(folded, *given)] = cluster.sql(
        f"SELECT {columns} FROM agents_app_run WHERE request_id = %s", request
    )
    entries = str(folded_logs.unfold(folded, folded_logs.known(*given)))
    assert "[card]" in entries and "4111 1111" not in entries and "sk-own" not in entries


def test_a_kill_during_tools_repeats_only_those_that_are_safe_to(cluster, script):
    cluster.workers(2)
    chat = cluster.chat(agent="teller")
    gate, atomic_key = str(cluster.gate), f"{cluster.name}-atomic"
    calls = [
        Call("record_then_block", key=cluster.name, until=gate),
        Call("record_atomically_then_block", key=atomic_key, until=gate),
        Call("reserve", until=gate),
    ]
    request = chat.send_message(script.question(calls, STORY))
    wait_until(lambda: cluster.effects() and cluster.gate.with_suffix(".started").exists())
    wait_until(cluster.reservations)
    cluster.holder(request).kill()
    cluster.gate.touch()

    assert_told_once(chat, request)
    plain, atomic, idempotent = tool_parts(chat.messages[1])
    first_key, second_key = cluster.reservations()
    assert (idempotent["output"], second_key) == ("reserved", first_key)
    assert plain["errorText"].startswith("Outcome unknown")
    assert atomic["output"] == "released"
    assert cluster.effects() == 1
    assert cluster.sql("SELECT count(*) FROM shop_effect WHERE key = %s", atomic_key) == [(1,)]


def test_a_kill_as_a_memory_is_saved_keeps_one_and_the_start_of_the_request(cluster, script):
    cluster.workers(2)
    chat, fact = cluster.chat(agent="keeper"), str(cluster.gate)
    calls = [Call("save_memory", text=fact)] * 2
    question = script.question(calls, STORY)
    request = chat.send_message(question)
    wait_until(cluster.gate.with_suffix(".started").exists)
    cluster.holder(request).kill()
    cluster.gate.touch()

    assert_told_once(chat, request)
    statuses = sorted(part["output"]["status"] for part in tool_parts(chat.messages[1]))
    assert statuses == ["already known", "saved"]
    assert cluster.sql("SELECT count(*) FROM agents_app_memory WHERE text = %s", fact) == [(1,)]
    first, second = script.requests[question]
    assert second[: len(first)] == first


def test_a_deploy_hands_the_answer_over_and_spends_no_attempt(cluster, script):
    cluster.workers(2)
    chat, (question, _go) = cluster.chat(), script.held()
    request = chat.send_message(question)
    chat.until_text(HALF)
    assert cluster.holder(request).terminate() == 0
    assert_told_once(chat, request)
    assert cluster.run(request, "attempts") == 0


def test_a_turn_stopped_while_its_worker_shuts_down_is_not_revived(cluster, script):
    cluster.workers(2)
    chat = cluster.chat()
    call = Call("record_then_block", key=cluster.name, until=str(cluster.gate))
    question = script.question(Reply("Working.", calls=[call]), "Revived.")
    request = chat.send_message(question)
    wait_until(cluster.effects)
    worker = cluster.holder(request)
    worker.send(signal.SIGTERM)
    draining = "SELECT 1 FROM agents_app_worker WHERE pid = %s AND draining"
    wait_until(lambda: cluster.sql(draining, worker.pid))
    chat.cancel(request)

    assert finish(chat, request)["outcome"] == "aborted"
    assert worker.wait() == 0
    assert_told_once(chat, chat.send_message(script.question(STORY)))
    assert texts(chat.messages)[1] == "Working."
    assert cluster.run(request, "status") == "cancelled"
    assert len(script.requests[question]) == 1


def test_heartbeats_alone_notice_a_killed_worker(cluster, script):
    cluster.workers(2, AGENTS_LIVENESS="heartbeat")
    chat, (question, _go) = cluster.chat(), script.held()
    request = chat.send_message(question)
    chat.until_text(HALF)
    assert not cluster.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'")
    cluster.holder(request).kill()
    assert_told_once(chat, request)
