"""``before_request`` and ``get_model``."""

import threading
from dataclasses import replace

import pytest

from agents_app import Compactor, Model, TurnRefused, tool
from agents_app.models import GuardDecision, Message, Run
from agents_app.services.turns import submit
from agents_app.testing import Call, Fail, Reply, ScriptedModel, run_until_idle
from agents_app.turns.endpoints import permits
from tests.turns.context.support import FILLER, Talk
from tests.turns.support import ask, attempt, declare, said, tool_results

from .support import CARD, decisions, everything_stored, redact

OWN = "https://own.test/v1"


@tool
def look() -> str:
    """Look."""
    return "Seen"


def redact_request(self, request, ctx):
    for message in request.messages:
        message["content"] = message["content"] and redact(message["content"])


def test_a_change_holds_through_recovery_and_a_withdrawn_tool_cannot_be_called(owner):
    asked = []

    def before_request(self, request, ctx):
        asked.append((request.purpose, request.instructions, list(request.tools)))
        redact_request(self, request, ctx)
        request.messages.append({"role": "user", "content": f"Note {len(asked)}"})
        request.parameters["temperature"] = 0
        return replace(request, instructions="Be brief.", tools=[])

    agent = declare(look, before_request=before_request, instructions="Help.")
    story = "One two three four five."
    with ScriptedModel(Fail(503), Call("look"), Reply(story, cut_after=2), story) as model:
        run = ask(owner, agent, f"Use {CARD}")
    assert (run.output, asked) == (story, [("answer", "Help.", ["look"])] * 2)
    first, retry, second, continued = model.requests
    assert said(first) == [("system", "Be brief."), ("user", "Use [card]"), *said(first)[2:]]
    assert said(first)[-1] == ("user", "Note 1") and retry == first
    assert first["temperature"] == 0 and "tools" not in first
    assert "no tool named" in tool_results(second)[0]
    assert continued["messages"][: len(second["messages"])] == second["messages"]
    assert CARD in str(Message.objects.get(role="user").parts) and "Note" not in str(run.checkpoint)
    assert decisions() == [("request for the answer", "changed")]


def test_it_sees_the_requests_of_the_summariser_and_the_fallback(owner):
    seen, talk = set(), Talk()

    def before_request(self, request, ctx):
        seen.add((request.model, request.purpose))
        redact_request(self, request, ctx)

    agent = declare(
        before_request=before_request, compact_after=900, model="main", fallback_model="spare"
    )
    with ScriptedModel(respond=talk) as model:
        for number in range(10):
            ask(owner, agent, f"Question {number}, {CARD} {FILLER}")
    with ScriptedModel(Fail(402, "No credit"), "Yes.") as other:
        ask(owner, agent, CARD, conversation="other")
    assert seen == {("main", "answer"), ("main", "summary"), ("spare", "answer")}
    assert CARD not in str([model.requests, other.requests])


def refuse(request):
    raise TurnRefused("Not that.")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (refuse, "Not that."),
        (lambda request: False, "the request or None, not bool"),
        (lambda request: request.tools.append("other"), "removed but not added"),
        (lambda request: request.messages.append(CARD), "dicts with a role"),
        (lambda request: replace(request, model="other"), "cannot be changed"),
        (lambda request: replace(request, instructions=None), "must be a str"),
        (lambda request: request.parameters.update(a=object()), "not JSON serializable"),
        (lambda request: setattr(request, "system", ""), "AttributeError"),
    ],
)
def test_a_refused_or_spoilt_request_is_not_sent(owner, change, reason):
    with ScriptedModel() as model:
        run = ask(owner, declare(before_request=lambda self, request, ctx: change(request)))
    assert (run.error_code, model.requests) == ("refused", [])
    assert reason in GuardDecision.objects.get().reason
    assert Message.objects.get(role="user").superseded == (change is refuse)


def test_get_model_is_asked_for_each_attempt_and_its_turn_has_no_fallback(owner, settings):
    settings.AGENTS_MODEL, keys = "", []

    def get_model(self, ctx):
        keys.append(f"sk-secret-{len(keys)}")
        return Model(f"own-{len(keys)}", base_url=OWN, api_key=keys[-1])

    agent = declare(
        get_model=get_model,
        before_turn=lambda self, ctx: None,
        parameters={"top_p": 1},
        fallback_model=Model("spare", base_url="https://other.test/v1"),
    )
    with ScriptedModel(*[Fail(503)] * 4, Fail(402, "No credit for sk-secret-4")) as model:
        run = ask(owner, agent)
    sent = [(e.body["model"], e.body["top_p"], e.headers["Authorization"]) for e in model.exchanges]
    assert sent == [(f"own-{n + 1}", 1, f"Bearer sk-secret-{n}") for n in range(5)]
    assert run.error_code == "model_quota" and "sk-secret" not in everything_stored()


@pytest.mark.parametrize("fault", ["raises", "returns", "refuses"])
def test_a_turn_whose_model_cannot_be_chosen_asks_no_other(owner, caplog, fault):
    key = "sk-secret"

    def get_model(self, ctx):
        if fault == "returns":
            return key
        raise KeyError(key) if fault == "raises" else TurnRefused("Add a key.")

    with ScriptedModel() as model:
        run = ask(owner, declare(get_model=get_model))
    assert (run.error_code, model.requests) == ("refused" if fault == "refuses" else "hook", [])
    assert key not in everything_stored() + caplog.text


def test_a_summariser_follows_the_chosen_endpoint(owner):
    contexts = []

    class Small(Compactor):
        def __call__(self, exchanges, ctx):
            contexts.append((ctx.tenant, ctx.context))
            return super().__call__(exchanges, ctx)

    chosen = Model("own", base_url=OWN, api_key="sk-own")
    agent = declare(
        get_model=lambda self, ctx: chosen, compact_after=900, compact=Small(model="small")
    )
    with ScriptedModel(respond=Talk()) as model:
        for number in range(10):
            ask(owner, agent, f"Question {number} {FILLER}")
    sent = {(e.body["model"], e.headers["Authorization"]) for e in model.exchanges}
    assert sent == {("own", "Bearer sk-own"), ("small", "Bearer sk-own")}
    assert contexts[0] == ("", {})


def test_each_key_has_a_models_limits_to_itself(owner, settings, monkeypatch):
    settings.AGENTS_MODEL_LIMITS = {"own": {"requests_per_minute": 1}}

    def get_model(self, ctx):
        return Model("own", base_url=OWN, api_key=ctx.conversation.name[0])

    agent = declare(get_model=get_model)
    with ScriptedModel(respond=lambda body: "Yes."):
        runs = [ask(owner, agent, conversation=name) for name in ("a1", "a2", "b1")]
        assert [run.status for run in runs] == ["completed", "queued", "completed"]
        monkeypatch.setattr(permits, "MINUTE", permits.MINUTE * 0)
        permits.sweep()
        run_until_idle()
    assert Run.objects.get(pk=runs[1].pk).status == "completed"


@pytest.mark.full
def test_a_get_model_that_hangs_fails_its_turn(transactional_db, owner, settings):
    settings.AGENTS_HOOK_TIMEOUT, never = 0.2, threading.Event()
    agent = declare(get_model=lambda self, ctx: never.wait(30) and None)
    with ScriptedModel() as model:
        run = attempt(submit(owner, agent, "Hello").run)
    never.set()
    assert (run.error_code, model.requests) == ("hook", [])
