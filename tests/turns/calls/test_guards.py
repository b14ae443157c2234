"""``before_tool`` and ``after_tool``."""

import json
import threading
from dataclasses import replace

import pytest
from django.apps import apps
from django.db import connection

from agents_app import ToolContext, ToolError, ToolFile, ToolResult, TurnRefused, tool
from agents_app.engine import wakeups
from agents_app.engine.lease import Interrupted
from agents_app.models import Approval, Attachment, Cause, GuardDecision, Run, ToolCall
from agents_app.sender import Sender
from agents_app.services import approvals, turns
from agents_app.testing import Call, Reply, ScriptedModel
from agents_app.turns.calls import states as call_states
from agents_app.turns.sub_agents import SubAgentTool
from tests.engine.support import logged
from tests.shop.models import Effect
from tests.turns.calls.support import (
    ask_with_client_tools,
    carry_on,
    delegate,
    helper,
    park,
    pay,
    pending,
)
from tests.turns.support import ask, attempt, declare, tool_parts, tool_results

CARD = "4111-1111-1111-1111"
free = tool(pay)


def redact(self, call, result, ctx):
    return json.loads(json.dumps(result).replace(CARD, "[card]"))


def refuse(self, *given):
    raise TurnRefused("Not today.")


def break_down(self, *given):
    raise ValueError(CARD)


def decisions():
    return list(GuardDecision.objects.order_by("id").values_list("hook", "outcome", "reason"))


def tables_with(text):
    models = apps.get_app_config("agents_app").get_models()
    tables = {model.__name__: list(model._base_manager.values()) for model in models}
    return [name for name, rows in (tables | {"LogBatch": logged()}).items() if text in str(rows)]


def in_place(self, call, ctx):
    call.arguments["amount"] = min(call.arguments["amount"], 50)


async def as_a_dict(self, call, ctx):
    return {"amount": min(call.arguments["amount"], 50)}


def as_a_call(self, call, ctx):
    return replace(call, arguments={"amount": min(call.arguments["amount"], 50)})


@pytest.mark.parametrize("guard", [in_place, as_a_dict, as_a_call])
def test_a_person_approves_the_changed_call_and_the_guard_is_not_asked_again(owner, guard):
    agent = declare(tool(needs_approval=lambda amount: amount == 50)(pay), before_tool=guard)
    with ScriptedModel([Call("pay", amount="987654321"), Call("pay", amount=2)], "Done.") as model:
        run = ask(owner, agent)
        [approval] = pending()
        assert approval.call.arguments == {"amount": 50}
        approvals.decide(owner, approval, approved=True)
        carry_on(run)
    assert tool_results(model.requests[1]) == ["paid 50", "paid 2"]
    assert decisions() == [("before_tool", "changed", "")]
    assert tables_with("987654321") == []


def with_tool_error(self, call, ctx):
    raise ToolError(f"Not for {ctx.user.username}.")


@pytest.mark.parametrize(
    ("guard", "told", "outcome"),
    [
        (refuse, "Not today.", "refused"),
        (with_tool_error, "Not for owner.", "refused"),
        (lambda *given: False, "not allowed", "refused"),
        (break_down, "could not be made", "failed"),
        (lambda *given: "yes", "could not be made", "failed"),
        (lambda self, call, ctx: replace(call, name="other"), "could not be made", "failed"),
        (lambda *given: {"amount": "lots"}, "amount", "failed"),
    ],
)
def test_a_refused_call_does_not_run_and_the_model_goes_on(owner, guard, told, outcome):
    with ScriptedModel(Call("pay", amount=5), "Sorry.") as model:
        run = ask(owner, declare(free, before_tool=guard))
    [result] = tool_results(model.requests[1])
    assert result.startswith("Error: Not run: ") and told in result
    assert (run.output, Effect.objects.count(), tables_with(CARD)) == ("Sorry.", 0, [])
    assert [each[:2] for each in decisions()] == [("before_tool", outcome)]


def test_results_errors_files_and_work_in_progress_all_pass_the_guard(owner):
    @tool
    def look(ctx: ToolContext):
        ctx.preliminary(CARD)
        ctx.progress(CARD, 0.5)
        files = [ToolFile("card.txt", "", CARD.encode()), ToolFile("note.txt", "", b"Fine.")]
        return ToolResult({"card": CARD}, files=files)

    @tool
    def fail():
        raise ToolError(f"Declined: {CARD}")

    def after_tool(self, call, result, ctx):
        assert call.failed == (call.name == "fail")
        call.files = [file for file in call.files if CARD.encode() not in file.data]
        return redact(self, call, result, ctx)

    with ScriptedModel([Call("look"), Call("fail"), Call("pay", amount=1)], "Done.") as model:
        run = ask(owner, declare(look, fail, free, after_tool=after_tool))
    looked, failed, paid = tool_parts(run)
    assert (looked["output"]["result"], paid["output"]) == ({"card": "[card]"}, "paid 1")
    assert failed["errorText"] == "Declined: [card]"
    assert [file.filename for file in Attachment.objects.all()] == ["note.txt"]
    assert tables_with(CARD) == [] and CARD not in str(model.requests)
    assert decisions() == [("after_tool", "changed", "")] * 2


def bad_query(self, *given):
    connection.cursor().execute("SELECT * FROM no_such_table")


@pytest.mark.parametrize("atomic", [False, True])
@pytest.mark.parametrize("guard", [refuse, bad_query])
def test_a_call_whose_result_is_withheld_is_known_to_have_run(owner, guard, atomic):
    with ScriptedModel(Call("pay", amount=5), "Done.", "Again.") as model:
        run = ask(owner, declare(tool(atomic=atomic)(pay), after_tool=guard))
        carry_on(turns.regenerate(run.conversation).run)
    [result] = tool_results(model.requests[2])
    assert result.startswith("The tool ran") and tables_with("paid 5") == []
    assert (ToolCall.objects.get().status, Effect.objects.count()) == ("succeeded", 1)
    assert len(decisions()) == 1


@pytest.mark.full
@pytest.mark.parametrize(
    ("hook", "told", "effects"),
    [("before_tool", "Error: Not run", 0), ("after_tool", "The tool ran", 1)],
)
def test_a_guard_that_hangs_refuses(transactional_db, owner, settings, hook, told, effects):
    settings.AGENTS_HOOK_TIMEOUT, released = 1, threading.Event()
    agent = declare(free, **{hook: lambda *given: released.wait(60)})
    try:
        with ScriptedModel(Call("pay", amount=5), "Done.") as model, wakeups.muted():
            attempt(turns.submit(owner, agent, "Pay").run)
    finally:
        released.set()
    assert tool_results(model.requests[1])[0].startswith(told)
    assert Effect.objects.count() == effects
    assert [each[:2] for each in decisions()] == [(hook, "failed")]


@pytest.mark.full
def test_a_guard_that_hangs_undoes_an_atomic_call(transactional_db, owner, settings):
    if connection.vendor == "sqlite":
        pytest.skip("SQLite has one lock for everything.")
    settings.AGENTS_HOOK_TIMEOUT, released = 1, threading.Event()
    slow = tool(atomic=True, timeout=2)(pay)
    agent = declare(slow, after_tool=lambda *given: released.wait(60))
    try:
        with ScriptedModel(Call("pay", amount=5), "Done.") as model, wakeups.muted():
            attempt(turns.submit(owner, agent, "Pay").run)
    finally:
        released.set()
    assert tool_results(model.requests[1])[0].startswith("Error: Nothing was changed")
    assert not Effect.objects.exists()


def test_an_interruption_before_the_commit_stores_nothing_and_repeats_nothing(owner, monkeypatch):
    def interrupted(*given, **named):
        raise Interrupted(Cause.HANDOVER)

    monkeypatch.setattr(call_states, "succeed", interrupted)
    with ScriptedModel(Call("pay", amount=5), "Done.") as model:
        ask(owner, declare(free, after_tool=lambda *given: "changed"))
    assert "Outcome unknown" in tool_results(model.requests[1])[0]
    assert (Effect.objects.count(), tables_with("paid 5"), decisions()) == (1, [], [])


def test_a_browsers_call_is_guarded_both_ways(owner):
    agent = declare(
        allow_client_tools=True, before_tool=lambda *given: {"field": "pan"}, after_tool=redact
    )
    with ScriptedModel([Call("read", field="all")] * 2, "Done.") as model:
        run = carry_on(ask_with_client_tools(owner, agent, "read"))
        assert [part["input"] for part in tool_parts(run)] == [{"field": "pan"}] * 2
        first, second = ToolCall.objects.all()
        approvals.answer_call(first, output=[CARD])
        approvals.answer_call(second, error=CARD)
        carry_on(run)
    assert tool_results(model.requests[1]) == ['["[card]"]', "Error: [card]"]
    assert tables_with(CARD) == []


@pytest.mark.parametrize("background", [False, True])
def test_a_sub_agents_task_and_answer_pass_its_parents_guards(owner, background):
    seen = []

    def after_tool(self, call, result, ctx):
        seen.append((call.name, call.arguments, result))
        return redact(self, call, result, ctx)

    def reply(request):
        said = request["messages"][-1]["content"]
        return {"Go": delegate(), "Guarded": CARD}.get(said, "Done.")

    child = helper(declare(public=False), background=background)
    agent = declare(child, before_tool=lambda *given: {"task": "Guarded"}, after_tool=after_tool)
    with ScriptedModel(respond=reply) as model:
        ask(owner, agent, "Go", context={"page": "/7"})
    assert seen == [("helper", {"task": "Guarded"}, CARD)]
    assert "[card]" in str(model.requests[-1]) and CARD not in str(model.requests)
    assert [each[0] for each in decisions()] == ["before_tool", "after_tool"]
    assert {run.status for run in Run.objects.all()} == {"completed"}
    assert all(Sender.from_json(run.sender).context == {"page": "/7"} for run in Run.objects.all())


def test_a_child_that_ends_as_its_parent_begins_to_wait_is_guarded_too(
    transactional_db, owner, monkeypatch
):
    monkeypatch.setattr(SubAgentTool, "results", lambda open_calls: [])
    parent = park(owner, declare(helper(declare()), after_tool=redact), delegate())
    with ScriptedModel(CARD, "Done.") as model:
        attempt(parent.children.get())
        assert attempt(parent).status == "waiting" and ToolCall.objects.get().output is None
        monkeypatch.undo()
        carry_on(parent)
    assert tool_results(model.requests[1]) == ["[card]"]


def test_a_run_with_no_owner_has_no_permissions_and_asks_staff(staff):
    tools = tool(name="limited", permission="auth.add_user")(pay), tool(needs_approval=True)(pay)
    with ScriptedModel([Call("limited", amount=1), Call("pay", amount=2)], "Done.") as model:
        run = ask(None, declare(*tools))
        assert Approval.objects.get().permission == "agents_app.change_approval"
        approvals.decide(staff, Approval.objects.get(), approved=True)
        carry_on(run)
    refused, paid = tool_results(model.requests[1])
    assert "not permitted" in refused and paid == "paid 2"


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_number_that_the_model_puts_in_a_call_can_be_kept_out_of_every_table(owner, api):
    @tool
    def note(text: str) -> str:
        return f"{text} is {CARD}"

    def before_tool(self, call, ctx):
        return redact(self, call, call.arguments, ctx)

    agent = declare(note, before_tool=before_tool, after_tool=redact, api=api)
    calls = [Call("note", text=CARD), Call("note", text=[CARD]), Call("other", text=CARD)]
    with ScriptedModel(Reply("", reasoning="Noting it.", calls=calls), "Done.") as model:
        run = ask(owner, agent)
    assert (run.output, tool_parts(run)[0]["output"]) == ("Done.", "[card] is [card]")
    assert tables_with(CARD) == [] and CARD not in str(model.requests)
