"""Viewers end up with exactly the stored text, however slow or many they are."""

import json
import socket
import threading
import time
from contextlib import closing

import httpx2

from agents_app.testing import Reply
from benchmarks.stack import Chat, wait_until
from tests.chat.support import HALF, STORY, assert_told_once, finish, words


def subscribers(cluster):
    groups = cluster.redis.pubsub_channels("*agents.*")
    return sum(count for _group, count in cluster.redis.pubsub_numsub(*groups))


def test_a_reader_that_sleeps_through_5000_chunks_misses_none(cluster, script):
    cluster.workers(1)
    # On a busy machine the reader sleeps for longer than the server waits for its pong.
    stack, port = cluster.stack, cluster.web(UVICORN_WS_PING_TIMEOUT="600")
    # More text than the kernel will buffer, so that the server's sends really block.
    text = words(5000).replace("w", "w" * 1000)
    narrow = socket.socket()
    narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)
    narrow.connect(("127.0.0.1", port))
    url = f"ws://127.0.0.1:{port}/agents/clerk/{cluster.name}?token={stack.token()}"
    with closing(Chat(url, sock=narrow, max_queue=1, compression=None, ping_interval=None)) as slow:
        request = slow.send_message(script.question(Reply(text, delay=0.0001)))
        wait_until(lambda: cluster.run(request, "ended_at"), 90)
        assert_told_once(slow, request, text)


def test_a_lost_last_event_is_made_up_for(cluster, script):
    cluster.workers(1)
    chat, (question, go) = cluster.chat(), script.held(after=20)
    request = chat.send_message(question)
    events = cluster.stack.api().events(cluster.run(request, "id"))
    chunks = [next(events).data]
    chat.until_text(STORY)
    cluster.redis.execute_command("ACL SETUSER default -publish")
    cluster.cleanup.callback(cluster.redis.execute_command, "ACL SETUSER default +publish")
    go.set()
    assert_told_once(chat, request)
    assert chunks + [event.data for event in events] == chat.streams[request]


def test_live_news_outlasts_an_idle_spell_and_a_redis_restart(cluster, script):
    cluster.workers(1)
    # Without the poll, a frame can only have come through Redis.
    chat = cluster.chat(port=cluster.web(AGENTS_VIEWER_POLL_INTERVAL="600"))
    time.sleep(6)  # redis-py's default read timeout is 5 s
    assert_told_once(chat, chat.send_message(script.question(STORY)))

    before = subscribers(cluster)
    cluster.stack.redis.restart()
    wait_until(lambda: subscribers(cluster) >= before > 0)
    assert_told_once(chat, chat.send_message(script.question(STORY)))


def test_200_viewers_hold_no_connection_and_wait_for_no_slow_handler(cluster, script):
    cluster.workers(1)
    stack = cluster.stack
    sender, (question, go) = cluster.chat(), script.held()
    request = sender.send_message(question)
    sender.until_text(HALF)
    chats = [cluster.chat() for _ in range(100)]
    http = httpx2.Client(limits=httpx2.Limits(), timeout=60, trust_env=False)
    cluster.cleanup.enter_context(http)
    url = f"{stack.url}/api/v1/runs/{cluster.run(request, 'id')}/events/"
    headers = {"Authorization": f"Bearer {stack.token()}", "Accept": "text/event-stream"}
    streams = []
    for _ in range(100):
        response = cluster.cleanup.enter_context(http.stream("GET", url, headers=headers))
        streams.append(line[5:].strip() for line in response.iter_lines() if line[:5] == "data:")
        assert json.loads(next(streams[-1]))["type"] == "start"
    # The web process's pool has 16, so it would have run dry long ago if viewers kept theirs.
    assert cluster.sessions() < 50

    stuck = cluster.chat(f"{cluster.name}-stuck")
    lock = cluster.connect()
    row = "SELECT 1 FROM agents_app_conversation WHERE name = %s FOR UPDATE"
    lock.execute(row, [f"{cluster.name}-stuck"])
    delayed = stuck.send_message(script.question(STORY))
    wait_until(lambda: cluster.sessions("wait_event_type = 'Lock'"))
    go.set()
    for chat in chats:
        assert_told_once(chat, request)
    for stream in streams:
        *events, done = stream
        assert ("".join(json.loads(e).get("delta", "") for e in events), done) == (STORY, "[DONE]")
    lock.rollback()
    assert_told_once(stuck, delayed)


def test_10000_chunks_are_batched_and_outlast_redis(cluster, script):
    cluster.workers(1)
    chat, text, go = cluster.chat(), words(10_000), threading.Event()
    finish(chat, chat.send_message(script.question("Hello.")))  # connects to Redis
    cluster.redis.config_resetstat()
    question = script.question(Reply(text, delay=0.0001, hold=(3000, go)))
    request = chat.send_message(question)
    chat.until_text(" w2999 ")
    assert cluster.redis.info("stats")["total_connections_received"] < 15
    assert 0 < cluster.redis.info("commandstats")["cmdstat_publish"]["calls"] < 1500

    cluster.stack.redis.stop()
    go.set()
    assert_told_once(chat, request, text)
    assert len(script.requests[question]) == 1
    assert len(chat.streams[request]) < 5000
