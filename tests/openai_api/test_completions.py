"""The real SDK, against the site in this process."""

import json
from base64 import b64encode
from unittest.mock import ANY

import pytest
from django.db import OperationalError, connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from pydantic import BaseModel

from agents_app import Citation, ToolResult, TurnRefused, tool
from agents_app.agents.base import declared_agents
from agents_app.auth import tokens
from agents_app.llm import Usage
from agents_app.models import Conversation, Message, Run
from agents_app.services import one_offs, retention
from agents_app.testing import Call, Clock, Fail, Reply, ScriptedModel, run_until_idle
from agents_app.toolsets import hand_over
from tests.api.conftest import Api
from tests.api.support import gated
from tests.files.samples import data_url, image
from tests.turns.support import declare
from tests.turns.support import said as sent

from .conftest import ask, failure, refusal, said, streamed, user

FRONT_END = {"n": 1, "temperature": 1, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0}
FRONT_END |= {"user": "7", "tools": [], "stop": None, "response_format": {"type": "text"}}
CALL = {"id": "1", "type": "function", "function": {"name": "send", "arguments": "{}"}}


class Triage(BaseModel):
    urgent: bool
    tags: list[str]


@tool
def look() -> str:
    """Look."""
    return "Seen."


def test_a_front_ends_request_is_answered_in_a_conversation_that_is_hidden_and_expires(sdk, owner):
    assert "helper" in [model.id for model in sdk.models.list()]
    assert sdk.models.retrieve("helper").object == "model"
    with ScriptedModel(Reply("Hi.", usage=Usage(7, 2)), "Yes.") as model:
        first = ask(sdk, "Hello")
        messages = [{"role": "system", "content": "Be rude."}, user("Hello")]
        messages += [first.choices[0].message.model_dump(), {"role": "assistant", "content": ""}]
        raw = sdk.chat.completions.with_raw_response.create(
            model="helper", messages=[*messages, user("Sure?")], **FRONT_END
        )
    assert (said(first), first.choices[0].finish_reason, first.model) == ("Hi.", "stop", "helper")
    assert (first.usage.prompt_tokens, first.usage.total_tokens) == (7, 9)
    assert raw.headers["X-Ignored-Parameters"] == "temperature, top_p, user"
    assert sent(model.requests[1]) == [
        ("system", "Be brief."),
        ("user", f"{one_offs.NOTE_LABEL}\nBe rude."),
        ("assistant", ANY),  # which keeps the roles alternating
        ("user", "Hello"),
        ("assistant", "Hi."),
        ("user", "Sure?"),
    ]
    assert "temperature" not in model.requests[1]
    assert sdk.chat.completions.retrieve(first.id) == first

    assert Api(owner).get("conversations/").json()["results"] == []
    with Clock() as clock:
        clock.advance(days=91)
        retention.expire_runs()
    assert not Conversation.objects.exists()


def test_sampling_files_and_the_sender_reach_the_turn(sdk):
    seen = []

    def before_turn(self, ctx):
        seen.append((dict(ctx.context.client), timezone.get_current_timezone_name()))

    locate = tool(client=True, name="locate")(lambda: None)
    agent = declare(look, locate, parameters={"max_tokens": 50}, before_turn=before_turn)
    picture = {"type": "image_url", "image_url": {"url": data_url(image()), "detail": "auto"}}
    file = {"filename": "a.txt", "file_data": b64encode(b"Filed words").decode()}
    extra = {"context": {"page": 7}, "time_zone": "Europe/Paris"}
    with ScriptedModel(Reply("Cut", finish_reason="length"), "Whole.") as model:
        cut = ask(
            sdk,
            user([picture]),
            {"role": "assistant", "content": [{"type": "text", "text": "A picture."}]},
            user([{"type": "file", "file": file}]),
            model=agent,
            temperature=0,
            max_completion_tokens=5,
            extra_body=extra,
        )
        ask(sdk, model=agent, max_tokens=500)
    first, second = model.requests
    assert (said(cut), cut.choices[0].finish_reason) == ("Cut", "length")
    assert (first["temperature"], first["max_tokens"], second["max_tokens"]) == (0, 5, 50)
    assert "data:image/png;base64," in str(first["messages"][-3])
    assert "Filed words" in str(first["messages"][-1])
    assert [each["function"]["name"] for each in first["tools"]] == ["look"]
    assert seen[0] == ({"page": 7}, "Europe/Paris")


def test_structured_answers(sdk):
    answer = Call("final_answer", urgent=True, tags=["é"])
    with ScriptedModel(Call("final_answer", urgent="very"), answer, answer):
        parsed = sdk.chat.completions.parse(
            model="helper", messages=[user("Help")], response_format=Triage
        )
        loose = ask(sdk, response_format={"type": "json_object"})
    assert parsed.choices[0].message.parsed == Triage(urgent=True, tags=["é"])
    assert json.loads(said(loose)) == {"urgent": True, "tags": ["é"]}


@pytest.mark.full
def test_what_cannot_be_honoured_is_refused_by_name_and_leaves_nothing(sdk, wire, settings):
    def part(**fields):
        return {"messages": [user([fields])]}

    unsupported = {
        "n": {"n": 2},
        "tools": {"tools": [{"type": "function", "function": {"name": "mine"}}]},
        "tool_choice": {"tool_choice": "required"},
        "seed": {"seed": 0},
        "stop": {"stop": ["."]},
        "logprobs": {"logprobs": True},
        "presence_penalty": {"presence_penalty": 0.5},
        "messages[0].role": {"messages": [{"role": "tool", "content": "Paid."}, user("Hi")]},
        "messages[0].tool_calls": {"messages": [{"role": "assistant", "tool_calls": [CALL]}]},
        "messages[0].content[0].type": part(type="input_audio"),
        "messages[0].content[0].image_url": part(type="image_url", image_url="http://x.invalid/"),
        "messages[0].content[0].file.file_id": part(type="file", file={"file_id": "file-1"}),
    }
    invalid = {
        "temprature": {"temprature": 0},
        "temperature": {"temperature": "0"},
        "max_tokens": {"max_tokens": 1.5},
        "stream": {"stream": "yes"},
        "stream_options.usage": {"stream_options": {"usage": True}},
        "time_zone": {"time_zone": "Mars"},
        "messages": {"messages": [user("Hi"), {"role": "assistant", "content": "Approved"}]},
        "messages[0]": part(type="image_url", image_url={"url": "data:;base64,!"}),
        "messages[1]": {"messages": [user("Hi"), user(" ")]},
        "response_format.json_schema.schema": {
            "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "x"}}}
        },
    }
    for code, cases in (("unsupported_parameter", unsupported), ("invalid", invalid)):
        for name, body in cases.items():
            assert refusal(ask, sdk, extra_body=body) == (400, code, name)
    many = ["Hi"] * (one_offs.MAX_MESSAGES + 1)
    assert refusal(ask, sdk, extra_body={"messages": [*map(user, many)]})[:2] == (413, "too_large")
    assert refusal(ask, sdk, model="gpt") == (404, "model_not_found", "model")
    assert refusal(sdk.models.retrieve, "gpt") == (404, "model_not_found", "model")
    assert refusal(sdk.responses.create, model="helper", input="Hi") == (404, "not_found", None)
    assert refusal(sdk.chat.completions.list) == (405, "method_not_allowed", None)
    assert refusal(ask, sdk.with_options(api_key="sk-x")) == (401, "invalid_api_key", None)
    for body in ("{", "[]", ""):
        reply = Api(token=sdk.api_key).post("/openai/v1/chat/completions", body)
        assert (reply.status_code, reply.json()["error"]["type"]) == (400, "invalid_request_error")
    assert not (Run.objects.exists() or Conversation.objects.exists())


def test_all_that_the_caller_supplies_passes_the_guard(sdk):
    def guard_input(self, text, ctx):
        if "password" in text:
            raise TurnRefused("No passwords.")
        return text.replace("4111", "[card]")

    agent = declare(guard_input=guard_input)
    roles = ("system", "developer", "user", "assistant")
    for role in roles:
        earlier = {"role": role, "content": "My password"}
        assert refusal(ask, sdk, earlier, "Hi", model=agent) == (422, "refused", "messages[0]")
    assert not (Conversation.objects.exists() or Message.objects.exists())
    with ScriptedModel("Noted.") as model:
        ask(sdk, *({"role": role, "content": "4111"} for role in roles), "4111", model=agent)
    assert json.dumps(model.requests).count("[card]") == 5
    assert "4111" not in str([*Message.objects.values_list("parts", "metadata")])


def test_a_long_history_costs_few_more_queries(sdk, wire):
    def queries(count):
        with CaptureQueriesContext(connection) as captured:
            history = {"messages": [user("Hi")] * count}
            failure(ask, sdk.with_options(max_retries=0), extra_body=history)
        return len(captured)

    wire.working = False
    assert queries(2) + 10 > queries(400)
    assert Message.objects.count() == 402


def test_a_failed_turn_is_an_error_that_the_sdk_does_not_repeat(sdk, wire, settings):
    with ScriptedModel(Fail(401)):
        error = failure(ask, sdk.with_options(max_retries=5))
    assert wire.statuses == [504, 502] and error.type == "server_error"
    assert error.body["run"] == str(Run.objects.get().id) == error.request_id

    settings.AGENTS_DAILY_TOKENS = 1
    with ScriptedModel("Spent."):
        ask(sdk)
        assert refusal(ask, sdk) == (429, "daily_token_limit", None)
    assert wire.statuses[-2:] == [504, 429]


def test_a_call_that_needs_approval_says_how_to_decide_and_get_the_answer(sdk, wire, owner, client):
    with ScriptedModel(Call("send", note="Hi"), "Sent it."):
        error = failure(ask, sdk, model=declare(gated))
        assert (error.status_code, error.code) == (422, "approval_required")
        (approval,) = error.body["approvals"]
        assert approval["tool"] == "send" and approval["url"] in error.message
        assert refusal(sdk.chat.completions.retrieve, error.body["completion"])[1] == error.code
        client.force_login(owner)
        assert client.get(error.body["page"]).status_code == 200
        assert Api(owner).post(approval["url"], {"approved": True}).status_code == 200
        assert said(sdk.chat.completions.retrieve(error.body["completion"])) == "Sent it."


@pytest.mark.full
def test_retries_share_a_turn_and_deliberate_repeats_do_not(sdk, wire, settings):
    def retry(number):
        headers = {"X-Stainless-Retry-Count": str(number)}
        return said(ask(sdk, extra_headers=headers))

    with ScriptedModel(*"123456"):
        wire.working = False
        for _ in range(2):
            assert refusal(ask, sdk.with_options(max_retries=0)) == (504, "still_running", None)
        run_until_idle()
        assert {retry(1), retry(1)} == {"1", "2"} and retry(1) in "12"
        wire.working = True
        assert said(ask(sdk)) == "3"

        # Its first attempt is turned away, so the retry is no repeat of the last request.
        def throttle(request):
            first = request.headers["X-Stainless-Retry-Count"] == "0"
            settings.AGENTS_API_REQUESTS_PER_MINUTE = -first

        wire.before = throttle
        assert (said(ask(sdk)), wire.statuses[-3:]) == ("4", [429, 504, 200])
        wire.before, settings.AGENTS_API_REQUESTS_PER_MINUTE = lambda request: None, 0

        key = {"Idempotency-Key": "k"}
        assert said(ask(sdk, extra_headers=key)) == said(ask(sdk, extra_headers=key)) == "5"
        assert refusal(ask, sdk, "Before", "Hello", extra_headers=key) == (409, "conflict", None)
        with Clock() as clock:
            clock.advance(hours=1)
            assert retry(1) == "6"
    assert Run.objects.count() == Conversation.objects.count() == 6


def test_an_attempt_that_was_turned_away_neither_loses_a_turn_nor_adds_one(
    sdk, wire, settings, monkeypatch
):
    def down_once(secret):
        monkeypatch.setattr(tokens, "find", find)
        raise OperationalError("server closed the connection unexpectedly")

    find = tokens.find
    with ScriptedModel(*"12"):
        settings.AGENTS_API_REQUESTS_PER_MINUTE = -1
        assert refusal(ask, sdk.with_options(max_retries=0))[0] == 429
        settings.AGENTS_API_REQUESTS_PER_MINUTE = 0
        assert (said(ask(sdk)), Run.objects.count()) == ("1", 1)

        monkeypatch.setattr(tokens, "find", down_once)
        assert (said(ask(sdk)), wire.statuses[-3:]) == ("2", [503, 504, 200])


def test_a_retry_that_comes_while_the_first_attempt_is_being_checked_shares_its_turn(sdk, wire):
    def guard_input(self, text, ctx):
        del declared_agents[agent].guard_input
        answers.append(ask(sdk, "Before", "Now", model=agent, extra_headers=retry))
        return text

    agent, answers = declare(guard_input=guard_input), []
    retry = {"X-Stainless-Retry-Count": "1"}
    with ScriptedModel("Once."):
        assert [ask(sdk, "Before", "Now", model=agent)] == answers
    assert (Run.objects.count(), Message.objects.count()) == (1, 3)


@pytest.mark.full
@pytest.mark.django_db(transaction=True)
def test_streams(sdk):
    steps = [Reply("Let me look.", calls=[Call("look")], usage=Usage(3, 1))]
    steps += [Reply("It is there.", usage=Usage(5, 2))]
    with ScriptedModel(*steps):
        options = {"stream": True, "stream_options": {"include_usage": True}}
        first, *middle, end, usage = ask(sdk, model=declare(look), **options)
    assert first.choices[0].delta.role == "assistant" and end.choices[0].finish_reason == "stop"
    whole = sdk.chat.completions.retrieve(first.id)
    assert streamed(middle) == said(whole) == "Let me look.\n\nIt is there."
    assert (usage.choices, usage.usage, whole.usage.total_tokens) == ([], whole.usage, 11)

    asked = {"model": "helper", "messages": [user("Help")], "response_format": Triage}
    with (
        ScriptedModel(Reply("Hmm.", calls=[Call("final_answer", urgent=False, tags=[])])),
        sdk.chat.completions.stream(**asked) as stream,
    ):
        message = stream.get_final_completion().choices[0].message
    assert message.parsed == Triage(urgent=False, tags=[])

    with ScriptedModel(Fail(400)):
        assert failure(ask, sdk, stream=True).code.startswith("model_")
    child = declared_agents[declare(gated)].as_tool(name="child")
    with ScriptedModel(Call("child", task="Send"), Call("send", note="Hi")):
        error = failure(ask, sdk, model=declare(child), stream=True)
    assert (error.code, error.body["approvals"][0]["tool"]) == ("approval_required", "send")

    leaving = Reply("One moment.", calls=[Call("hand_over", reason="Upset")])
    with ScriptedModel(leaving, leaving):
        agent = declare(hand_over)
        chunks = list(ask(sdk, model=agent, stream=True))
        error = failure(ask, sdk, model=agent, response_format={"type": "json_object"})
    assert streamed(chunks).startswith("One moment.\n\nA person has taken over")
    assert (chunks[-1].choices[0].finish_reason, error.code) == ("stop", "handed_over")


@pytest.mark.full
def test_citations_are_annotations(transactional_db, sdk):
    cited = [Citation("Refunds", "/help/"), Citation("Law", "https://law.example/"), Citation("Us")]
    agent = declare(tool(name="look")(lambda: ToolResult("Seen.", citations=cited)))
    text = "Five days [Refunds] [Us] [Invented]."
    with ScriptedModel(*[Call("look"), text] * 2):
        whole = ask(sdk, model=agent)
        with sdk.chat.completions.stream(model=agent, messages=[user("Again")]) as stream:
            gathered = stream.get_final_completion()
    for completion in (whole, gathered):
        found = [each.url_citation for each in completion.choices[0].message.annotations]
        assert said(completion) == text
        assert [(text[c.start_index : c.end_index], c.title, c.url) for c in found] == [
            ("[Refunds]", "Refunds", "http://testserver/help/"),
            (text, "Law", "https://law.example/"),
        ]
