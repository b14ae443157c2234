import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agents_app.engine import wakeups
from agents_app.llm import Usage
from agents_app.models import LogBatch, Message, Run
from agents_app.testing import Fail, Reply, ScriptedModel, run_until_idle
from tests.engine.support import drop_logs

from .conftest import answered, refusal
from .support import read_events, text_in


def test_a_run_is_accepted_and_then_answered(api):
    response = api.submit()
    accepted = response.json()
    assert (response.status_code, accepted["status"], accepted["output"]) == (202, "queued", "")
    with ScriptedModel(Reply("Hi there", usage=Usage(input_tokens=7, output_tokens=2))):
        run_until_idle()
    run = api.get(f"runs/{accepted['id']}/?wait=5").json()
    assert run.pop("created_at") <= run.pop("started_at") <= run.pop("ended_at")
    assert run == {
        "id": accepted["id"],
        "kind": Run.objects.get().kind,
        "status": "completed",
        "priority": "interactive",
        "agent": "helper",
        "conversation": "default",
        "tenant": "",
        "conversation_id": accepted["conversation_id"],
        "parent": None,
        "root": None,
        "name": None,
        "schedule": None,
        "snapshot": None,
        "continued_by": None,
        "request_id": accepted["id"],
        "output": "Hi there",
        "finish_reason": "stop",
        "error": None,
        "error_code": None,
        "usage": {
            "input_tokens": 7,
            "output_tokens": 2,
            "total_tokens": 9,
            "cached_tokens": 0,
            "cost": "0.0000000000",
            "unpriced_requests": 1,
        },
    }


def test_a_message_queues_unless_it_asks_to_interrupt(api):
    first = api.submit().json()["id"]
    assert refusal(api.submit(steering="now")) == (400, "invalid", "steering")
    api.submit()
    assert api.get(f"runs/{first}/").json()["status"] == "queued"
    assert api.submit(steering="interrupt").status_code == 202
    assert api.get(f"runs/{first}/").json()["status"] == "cancelled"


def test_a_failed_run_says_why(api):
    run_id = api.submit().json()["id"]
    with ScriptedModel(Fail(401, "Incorrect API key")):
        run_until_idle()
    run = api.get(f"runs/{run_id}/").json()
    assert run["status"] == "failed" and "key" in run["error"] and run["error_code"]


def test_a_resent_submission_is_one_run_one_message_and_one_model_request(api):
    first, second = (api.submit(headers={"Idempotency-Key": "order-1"}) for _ in range(2))
    assert (first.status_code, second.status_code) == (202, 200)
    assert first.json() == second.json()
    with ScriptedModel("Once") as model:
        run_until_idle()
    assert len(model.requests) == Message.objects.filter(role="user").count() == 1


def test_cancelling_is_idempotent_and_leaves_an_ended_run_alone(api, owner):
    done = answered(owner)
    assert api.post(f"runs/{done.id}/cancel/").json()["status"] == "completed"
    path = f"runs/{api.submit().json()['id']}/cancel/"
    first, second = api.post(path).json(), api.post(path).json()
    assert first == second and first["status"] == "cancelled"


def test_runs_are_filtered_and_paged_newest_first(api, owner):
    done = answered(owner, conversation="old")
    queued = [api.submit().json()["id"] for _ in range(3)][::-1]

    def ids(query):
        return [run["id"] for page in api.pages(f"runs/?limit=2&{query}") for run in page]

    assert ids("") == ids("agent=helper") == [*queued, str(done.id)]
    assert ids("status=queued") == ids("conversation=default") == queued
    assert ids(f"conversation_id={done.conversation_id}") == [str(done.id)]
    assert ids("agent=assistant") == []


def test_a_list_shows_partial_output_in_a_flat_number_of_queries(api):
    def listed():
        with CaptureQueriesContext(connection) as queries:
            outputs = [run["output"] for run in api.get("runs/").json()["results"]]
        return outputs, len(queries)

    run = Run.objects.get(pk=api.submit().json()["id"])
    chunks = [{"type": "text-start", "id": "0"}, {"type": "text-delta", "id": "0", "delta": "So"}]
    LogBatch.objects.create(run=run, end=run.log_length + 2, entries=chunks)
    _, queries = listed()
    for name in "abcde":
        api.submit(conversation=name)
    assert listed() == (["", "", "", "", "", "So"], queries)


@pytest.mark.django_db(transaction=True)
def test_an_ended_run_replays_from_any_event(api, owner):
    with wakeups.muted():
        run = answered(owner, answer="One\u2028two three")
    path = f"runs/{run.id}/events/"
    response = api.get(path, headers={"Accept": "text/event-stream"})
    assert response["Content-Type"] == "text/event-stream"
    assert response["X-Accel-Buffering"] == "no"
    events = read_events(response)
    assert text_in(events) == "One\u2028two three"
    for seen, (number, _) in enumerate(events, 1):
        assert read_events(api.get(path, headers={"Last-Event-ID": str(number)})) == events[seen:]


@pytest.mark.django_db(transaction=True)
def test_an_expired_log_gives_the_output_but_cannot_be_resumed(api, owner):
    with wakeups.muted():
        path = f"runs/{answered(owner).id}/events/"
    drop_logs()
    Run.objects.update(log_expires_at=None)
    assert text_in(read_events(api.get(path))) == "Hi there"
    headers = {"Last-Event-ID": "1", "Accept": "text/event-stream"}
    assert refusal(api.get(path, headers=headers)) == (410, "gone", None)


@pytest.mark.django_db(transaction=True)
def test_waiting_is_bounded(api, settings):
    settings.AGENTS_MAX_WAIT_SECONDS = 0.05
    with wakeups.muted():
        response = api.submit(path="runs/?wait=100000")
    assert (response.status_code, response.json()["status"]) == (202, "queued")


@pytest.mark.django_db(transaction=True)
def test_a_wait_that_runs_out_while_it_subscribes_still_ends(api):
    with wakeups.muted():
        path = f"runs/{api.submit().json()['id']}/"
    for step in range(40):
        assert api.get(path, {"wait": 0.002 + step * 0.0002}).json()["status"] == "queued"
