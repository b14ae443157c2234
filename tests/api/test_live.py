"""Streaming, waiting and outages, against real server processes."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import httpx2
import pytest

from agents_app.testing import Call, Reply
from benchmarks.stack import Embedded, Stack, wait_until
from tests.chat.support import script_fixture
from tests.stack.fixtures import SETTINGS, needing_programs

from .conftest import refusal

pytestmark = pytest.mark.full

ANSWER = "One two three four."


script = script_fixture("module")


@pytest.fixture(scope="module")
def embedded(script):
    with Embedded(settings=SETTINGS, env=script.env) as site:
        site.start_web()
        yield site


@pytest.fixture(scope="module")
def stack(postgres):
    """A web process with few connections, and no worker."""
    env = {"DATABASE_POOL_SIZE": "2"}
    with needing_programs(), Stack(postgres, settings=SETTINGS, env=env) as site:
        site.start_web()
        yield site


def text_in(events):
    return "".join(event.data["delta"] for event in events if event.data["type"] == "text-delta")


def test_events_and_waiting_follow_a_turn_as_it_happens(embedded, script):
    go_on = threading.Event()
    question = script.question(Reply(ANSWER, hold=(2, go_on)), "Again.")
    body = {"agent": "assistant", "input": question}
    api = embedded.api()
    api.http.headers["Accept"] = "text/event-stream"
    run_id = api.submit("assistant", question, key="k")["id"]

    seen = []
    with closing(api.events(run_id)) as events:
        while text_in(seen) != "One two ":
            seen.append(next(events))
    timed_out = api.http.get(f"runs/{run_id}/?wait=0.1").json()
    assert (timed_out["status"], timed_out["output"]) == ("running", "One two ")

    with ThreadPoolExecutor() as pool:
        rest = pool.submit(list, api.events(run_id, seen[-1].id))
        repeated = pool.submit(
            api.http.post, "runs/?wait=50", json=body, headers={"Idempotency-Key": "k"}
        )
        assert api.http.get(f"runs/{run_id}/?wait=0.2").json()["status"] == "running"
        assert not (rest.done() or repeated.done())
        go_on.set()
    assert text_in(rest.result()) == "three four."
    assert seen + rest.result() == list(api.events(run_id))
    assert (repeated.result().status_code, repeated.result().json()["output"]) == (200, ANSWER)

    # An iterator is sent in chunks, with no Content-Length.
    chunked, headers = iter([json.dumps(body).encode()]), {"Content-Type": "application/json"}
    held = api.http.post("runs/?wait=50", content=chunked, headers=headers)
    assert (held.status_code, held.json()["output"]) == (202, "Again.")
    assert "Traceback" not in embedded.logs()


def test_idle_clients_hold_no_database_connection(stack):
    api = stack.api()
    run_id = api.submit("assistant", "Nobody is working")["id"]
    with ExitStack() as clients:

        def ask(path):
            client = clients.enter_context(closing(HTTPConnection("127.0.0.1", stack.port, 60)))
            client.request("GET", f"/api/v1/runs/{run_id}/{path}", headers=dict(api.http.headers))
            return client

        waiting = [ask("?wait=280") for _ in range(20)]
        streams = [ask("events/").getresponse() for _ in range(200)]
        assert api.cancel(run_id)["status"] == "cancelled"
        assert all(stream.read().endswith(b"data: [DONE]\n\n") for stream in streams)
        assert {json.load(client.getresponse())["status"] for client in waiting} == {"cancelled"}
    assert "Traceback" not in stack.logs()


def test_openai_clients_hold_none_either(stack):
    api = stack.api()
    with ExitStack() as clients:

        def ask(**fields):
            client = clients.enter_context(closing(HTTPConnection("127.0.0.1", stack.port, 60)))
            body = {"model": "assistant", "messages": [{"role": "user", "content": "Hi"}], **fields}
            path, headers = "/openai/v1/chat/completions", dict(api.http.headers)
            client.request("POST", path, json.dumps(body), headers)
            return client

        streams = [ask(stream=True).getresponse() for _ in range(4)]
        waiting = [ask() for _ in range(4)]
        queued = "SELECT id FROM agents_app_run WHERE ended_at IS NULL"
        wait_until(lambda: len(stack.sql(queued)) >= 8, 60)
        for (run_id,) in stack.sql(queued):
            api.cancel(run_id)
        for reply in (*streams, *(client.getresponse() for client in waiting)):
            assert b'"code":"cancelled"' in reply.read()
    assert "Traceback" not in stack.logs()


def test_the_probe_stays_up_without_redis_and_says_so(stack):
    def probe():
        response = httpx2.get(f"{stack.url}/healthz", trust_env=False, timeout=30)
        return response.status_code, response.json()["redis"]

    wait_until(lambda: probe() == (200, "ok"))
    stack.redis.stop()
    wait_until(lambda: probe() == (200, "down"))
    stack.redis.start()
    wait_until(lambda: probe() == (200, "ok"))


def test_a_stopped_database_is_a_503_until_it_returns(stack):
    api, probe = stack.api(), f"{stack.url}/healthz"
    stack.postgres.stop()
    with ThreadPoolExecutor() as pool:
        runs, health = pool.map(api.http.get, ["runs/", probe])
    assert refusal(runs) == (503, "unavailable", None)
    assert health.status_code == 503
    stack.postgres.start()
    wait_until(lambda: api.http.get(probe).status_code == 200, 30, "a healthy reply")


def test_waiting_outlasts_a_sub_agent_and_ends_when_a_person_is_needed(embedded, script):
    go_on = threading.Event()
    task = script.question(Reply("Refunds are fine.", hold=(1, go_on)))
    question = script.question(
        Call("researcher", task=task), Call("refund", number="1042"), "Refunded."
    )
    with ThreadPoolExecutor() as pool:
        http = embedded.api("admin").http
        held = pool.submit(http.post, "runs/?wait=50", json={"agent": "support", "input": question})
        wait_until(lambda: script.requests[task], 30, "the sub-agent's request")
        run_id = http.get("runs/?agent=support").json()["results"][0]["id"]
        assert http.get(f"runs/{run_id}/?wait=0.3").json()["status"] == "waiting"
        assert not held.done()

        go_on.set()
        assert held.result().json()["status"] == "waiting"
        (approval,) = http.get(f"approvals/?status=pending&run={run_id}").json()["results"]
        http.post(f"approvals/{approval['id']}/", json={"approved": True})
        assert http.get(f"runs/{run_id}/?wait=50").json()["output"] == "Refunded."
        # The order is one of those that `manage.py dev` seeds.
        assert script.requests[question][-1][-1]["content"] == "Refunded $38.50 for order 1042."
