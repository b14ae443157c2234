import json

import pytest
from django.utils import timezone

from agents_app.models import AgentRecord, Message
from agents_app.services.turns import submit
from agents_app.testing import Fail, Raw, Reply, ScriptedModel
from benchmarks.stack import free_port

from .support import answer_of, ask, attempt, declare, said

STORY = "Once upon a time there was a very durable agent."


def sse(*chunks):
    return Raw(*(f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks))


def test_transient_errors_are_retried(owner):
    with ScriptedModel(Fail(503), Fail(429), "At last.") as model:
        run = ask(owner, declare())
    assert (run.status, run.output) == ("completed", "At last.")
    assert model.requests[0] == model.requests[2]


def test_retry_after_is_honoured_without_holding_a_worker(owner):
    run = submit(owner, declare(), "Hi").run
    with ScriptedModel(Fail(429, retry_after=40)):
        attempt(run)
    assert (run.status, run.worker_id) == ("recovering", None)
    assert 30 < (run.due_at - timezone.now()).total_seconds() <= 45


def test_a_cut_stream_continues_in_the_same_text_part(owner):
    with ScriptedModel(Reply(STORY, cut_after=4), STORY, "Next.") as model:
        run = ask(owner, agent := declare(), "Tell")
        ask(owner, agent, "More")

    assert [part.get("text") for part in answer_of(run).parts] == [None, STORY]
    *before, nudge = said(model.requests[1])
    assert before == [("user", "Tell"), ("assistant", "Once upon a time ")]
    assert nudge[0] == "user"
    assert said(model.requests[2]) == [("user", "Tell"), ("assistant", STORY), ("user", "More")]


def test_a_model_that_starts_again_is_not_shown_twice(owner):
    with ScriptedModel(Reply(STORY, cut_after=6), Reply(STORY, resume=False)):
        assert ask(owner, declare()).output == STORY


def test_an_error_inside_a_200_fails_the_turn_and_keeps_the_text(owner):
    text = {"choices": [{"delta": {"content": "So far"}}]}
    with ScriptedModel(sse(text, {"error": {"message": "Policy says no.", "code": 400}})):
        run = ask(owner, declare())

    assert (run.status, run.output) == ("failed", "So far")
    assert "Policy says no." in run.error
    assert answer_of(run).metadata == {"outcome": "error", "error": run.error}


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (Fail(401, "Incorrect API key provided: sk-secret"), "key"),
        (Fail(404, "The model `nope` does not exist", code="model_not_found"), "model"),
        (Raw(b"<html>", status=404, content_type="text/html"), "URL"),
    ],
)
def test_a_wrong_setting_ends_the_turn_at_once_and_is_named(owner, failure, cause):
    with ScriptedModel(failure):
        run = ask(owner, declare(api_key="sk-secret"))
    assert run.status == "failed"
    assert run.error.startswith("The agent cannot answer until") and cause in run.error
    assert "sk-secret" not in run.error
    assert not Message.objects.filter(role="assistant").exists()


@pytest.mark.full
def test_a_url_where_nothing_listens_ends_the_turn_and_is_named(owner):
    url = f"http://127.0.0.1:{free_port()}/v1"
    run = ask(owner, declare(model="m", base_url=url))
    assert run.status == "failed"
    assert url in run.error


def test_the_sites_key_never_goes_to_an_agents_own_url(owner, settings):
    settings.AGENTS_API_KEY = "site-key"
    with ScriptedModel("a", "b", "c") as model:
        ask(owner, declare())
        ask(owner, declare(base_url=model.base_url))
        record = AgentRecord(slug="made", model="tiny", base_url=model.base_url)
        record.api_key, record.parameters = "own-key", {"temperature": 0.1}
        record.save()
        ask(owner, "made")

    site, foreign, own = (e.headers.get("Authorization", "") for e in model.exchanges)
    assert (site, own) == ("Bearer site-key", "Bearer own-key")
    assert "site-key" not in foreign
    assert (model.requests[2]["model"], model.requests[2]["temperature"]) == ("tiny", 0.1)
    assert "own-key" not in record.encrypted_api_key


def test_a_reasoning_model_continues_in_the_same_text_part(owner):
    with ScriptedModel(Reply(STORY, cut_after=4), Reply(STORY, reasoning="I was cut off.")):
        run = ask(owner, declare())
    assert [part.get("text") for part in answer_of(run).parts] == [None, STORY]
