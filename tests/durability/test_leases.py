"""A run has one writer, however many workers believe that it is theirs."""

import time

from celery import Celery

from agents_app.engine.wakeups import TASK_NAME
from agents_app.testing import Call, Reply
from benchmarks.stack import wait_until
from tests.chat.support import HALF, STORY, assert_told_once, texts

from .support import LEASE, tool_parts


def stored(cluster, request):
    log = "(SELECT array_agg(entries ORDER BY id) FROM agents_app_logbatch WHERE run_id = r.id)"
    query = f"SELECT epoch, status, output, folded_log, {log} FROM agents_app_run r"
    return cluster.sql(f"{query} WHERE request_id = %s", request)


def thaw_until_it_gives_up(cluster, worker, request):
    farewell = f"Run {cluster.run(request, 'id')} "
    worker.thaw()
    wait_until(lambda: f"{farewell}is no longer this worker's" in worker.log)


def test_a_message_that_reaches_two_workers_is_one_turn(cluster, script):
    cluster.workers(2)
    chat, (question, go) = cluster.chat(), script.held()
    # The first claim cannot commit while more wake-ups arrive.
    lock = cluster.connect()
    lock.execute("LOCK TABLE agents_app_logbatch IN SHARE MODE")
    request = chat.send_message(question)
    run_id = cluster.run(request, "id")
    wait_until(lambda: cluster.sessions("wait_event_type = 'Lock' AND application_name <> ''"))
    with Celery(broker=cluster.stack.redis.url, set_as_current=False) as app:
        for _ in range(20):
            app.send_task(TASK_NAME, [run_id.hex])
    wait_until(lambda: not cluster.redis.llen("celery"))
    lock.rollback()

    chat.until_text(HALF)
    go.set()
    assert_told_once(chat, request)
    assert len(script.requests[question]) == 1
    assert texts(chat.messages) == [question, STORY]


def test_a_tool_that_blocks_for_three_leases_keeps_its_turn(cluster, script):
    cluster.workers(2)
    chat = cluster.chat()
    call = Call("record_then_block", key=cluster.name, until=str(cluster.gate))
    request = chat.send_message(script.question(call, STORY))
    wait_until(cluster.effects)
    time.sleep(3 * LEASE)
    cluster.gate.touch()
    assert_told_once(chat, request)
    assert tool_parts(chat.messages[1])[0]["output"] == "released"
    assert (cluster.effects(), cluster.run(request, "attempts")) == (1, 0)


def test_a_thawed_worker_saves_nothing_and_starts_no_tool(cluster, script):
    cluster.workers(2)
    chat = cluster.chat()
    question, go = script.held(calls=[Call("record", key=cluster.name)])
    request = chat.send_message(question)
    chat.until_text(HALF)
    frozen = cluster.holder(request)
    frozen.freeze()
    go.set()  # the rest of its answer, and a tool call, will be waiting when it wakes
    assert_told_once(chat, request)

    before = stored(cluster, request)
    thaw_until_it_gives_up(cluster, frozen, request)
    assert stored(cluster, request) == before
    assert cluster.effects() == 0
    assert chat.sync() == []


def test_a_worker_frozen_while_it_locks_the_run_cannot_block_the_takeover(cluster, script):
    cluster.workers(2)
    chat = cluster.chat()
    question, go = script.held(calls=[Call("record", key=cluster.name)])
    request = chat.send_message(question)
    chat.until_text(HALF)
    frozen = cluster.holder(request)
    # The worker locks the run, and then waits here to store its tool call.
    lock = cluster.connect()
    lock.execute("LOCK TABLE agents_app_toolcall IN SHARE MODE")
    go.set()
    wait_until(lambda: cluster.sessions("wait_event = 'relation'"))
    frozen.freeze()
    lock.rollback()
    assert_told_once(chat, request)

    before = stored(cluster, request)
    thaw_until_it_gives_up(cluster, frozen, request)
    assert stored(cluster, request) == before
    assert cluster.effects() == 0


def test_an_atomic_tool_frozen_in_its_transaction_takes_effect_once(cluster, script):
    cluster.workers(2)
    chat, started = cluster.chat(), cluster.gate.with_suffix(".started")
    call = Call("record_atomically_then_block", key=cluster.name, until=str(cluster.gate))
    request = chat.send_message(script.question(call, Reply(STORY)))
    wait_until(lambda: started.exists() and started.read_text())
    frozen = cluster.holder(request)
    frozen.freeze()
    cluster.gate.touch()
    assert_told_once(chat, request)

    thaw_until_it_gives_up(cluster, frozen, request)
    wait_until(lambda: not cluster.sessions("state = 'idle in transaction'"))
    assert started.read_text().split() == ["started", "started"]
    assert cluster.effects() == 1
