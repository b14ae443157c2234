"""Evaluations run to their end, within their limits, and change nothing."""

import json
from decimal import Decimal

import pytest
from django.db.models import Sum

from agents_app import Agent, AgentTool, ToolContext, TurnRefused, clock, models, schedule, tool
from agents_app.agents import registry, versions
from agents_app.auth.access import runs_for
from agents_app.engine import kinds
from agents_app.errors import AgentsError
from agents_app.llm import Usage
from agents_app.memory.store import Store
from agents_app.models import AgentRecord, Case, Dataset, Run
from agents_app.monitoring import overview
from agents_app.services import conversations, deletion, evaluations, posting, retention, visitors
from agents_app.services.evaluations import Candidate
from agents_app.signals import event
from agents_app.testing import Call, Fail, Reply, ScriptedModel, run_until_idle
from agents_app.toolsets import hand_over, scheduling_tools
from tests.admin.tenancy import use_tenants
from tests.shop.agents import Clerk, record, refund
from tests.shop.models import Effect
from tests.skills.support import kit

pytestmark = pytest.mark.django_db

A_DOLLAR = Reply("Done.", usage=Usage(input_tokens=1000, output_tokens=0))


def row(agent):
    registry.ensure_row(agent.slug)
    return AgentRecord.objects.get(slug=agent.slug)


def evaluate(agent, cases, **options):
    return evaluations.wait(evaluations.start(row(agent), cases, **options))


def statuses(evaluation):
    return [trial.status for trial in evaluation.trials.all()]


def text(role, words):
    return {"id": "same", "role": role, "parts": [{"type": "text", "text": words}]}


@pytest.mark.full
def test_no_kind_of_tool_has_an_effect(owner, staff, settings, client):
    use_tenants(settings, owner=["acme"])
    heard, refused = [], []

    @tool(read_only=True)
    def look(ctx: ToolContext) -> list:
        """Look, and try every way to write."""
        ctx.state["total"] += 1
        for write in (
            lambda: Clerk.start("Hi", user=ctx.user),
            lambda: schedule(ctx.user, "clerk", "Hi", delay=60),
            lambda: posting.post(real, "Hi"),
            lambda: conversations.delete(real),
            lambda: Store.of(ctx.run).save("Is rich."),
        ):
            try:
                write()
            except AgentsError as error:
                refused.append(str(error))
        return [ctx.user.username, ctx.tenant, ctx.context["page"], ctx.state, ctx.hand_over()]

    @tool(read_only=True, needs_approval=True)
    def peek() -> None:
        """Read something private."""
        heard.append("peek")

    @tool(client=True, read_only=True)
    def locate() -> None:
        """Ask the browser."""

    class Desk(Agent):
        slug, remembers = "test-desk", True
        tools = [refund, record, look, peek, locate, hand_over, *scheduling_tools]
        tools += [AgentTool("clerk", name="ask_clerk", description="Ask.")]

        def guard_input(self, text, ctx):
            return text.replace("4111", "[card]")

        def after_turn(self, result):
            heard.append("after_turn")

    def listen(name, **kwargs):
        heard.append(name)

    real = conversations.open_conversation(owner, "test-desk", "real", "acme")
    models.Memory.objects.create(owner=owner, agent=row(Desk), tenant="acme", text="Likes tea.")
    dataset = Dataset.objects.create(name="refunds", tenant="acme")
    paid = {"tool": "refund", "arguments": {"key": "a"}}
    case = dataset.cases.create(
        input="Refund 4111.",
        history=[text("user", "Hello."), text("assistant", "Good day.")],
        user=owner,
        context={"page": "/orders/"},
        state={"total": 1},
        recorded_calls=[
            paid | {"result": "first"},
            paid | {"error": "Already paid."},
            {"tool": "locate", "arguments": {}, "result": "Oslo"},
        ],
        expected="refunded",
    )
    unrecorded = [
        Call("refund", key="a"),
        Call("refund", key="b"),
        Call("record", key="a"),
        Call("peek"),
        Call("locate"),
        Call("hand_over", reason="Help."),
        Call("schedule_message", message="Hi", delay=60),
        Call("save_memory", text="Is rich."),
        Call("ask_clerk", task="Record it."),
    ]
    first = [Call("refund", key="a"), Call("refund", key="a"), Call("locate"), Call("look")]
    event.connect(listen)
    with ScriptedModel(first, [*unrecorded, Call("refund")], "Refunded.") as model:
        models.WebhookEndpoint.objects.create(url=model.base_url, secret="hush", tenant="acme")
        evaluation = evaluate(Desk, dataset, author=staff)
        run_until_idle()
    event.disconnect(listen)

    case.delete()
    trial = evaluation.trials.get()
    assert (evaluation.status, evaluation.progress) == ("completed", (1, 1))
    assert (trial.answer, trial.case.expected) == ("Refunded.", "refunded")
    assert [score["passed"] for score in trial.scores] == [True]
    sources = [*["recorded"] * 3, "live", *["unrecorded"] * len(unrecorded), "invalid"]
    assert [call["source"] for call in trial.calls] == sources
    seen = ["owner", "acme", "/orders/", {"total": 2}, False]
    told = [call.get("result") or call["error"] for call in trial.calls[:4]]
    assert told == ["first", "Already paid.", "Oslo", seen]
    sent = json.dumps(model.requests[-1]["messages"])
    assert all(words in sent for words in ("Good day.", "Likes tea.", "Refund [card]."))
    assert sent.count("unrecorded") == len(unrecorded)

    assert ["trial" in why for why in refused] == [True] * 5
    assert (heard, models.Memory.objects.count(), real.messages.count()) == ([], 1, 0)
    for table in (Effect, models.Approval, models.Schedule, models.HandOver):
        assert not table.objects.exists()
    assert {*Run.objects.values_list("kind", "owner")} == {("evaluation", None), ("trial", None)}
    assert {*models.DailyUsage.objects.values_list("user", "tenant")} == {(None, "")}
    client.force_login(owner)
    assert client.get(f"/api/v1/runs/{trial.run_id}/").status_code == 404
    for query in ("", "?search=Refund"):
        listed = client.get(f"/api/v1/conversations/{query}")
        assert listed.status_code == 200 and str(trial.pk) not in listed.text
    for page in ("", "messages/", "export/"):
        assert client.get(f"/api/v1/conversations/{trial.pk}/{page}").status_code == 404
    assert [*conversations.conversations_for(owner)] == [real]
    assert not runs_for(owner).exists()  # which is all that MCP can reach
    client.force_login(staff)
    for query in ("", "?q=Refund", f"?q={trial.pk}"):
        listed = client.get(f"/admin/agents_app/conversation/{query}").context["cl"].result_list
        assert [*listed] == ([] if query else [real])
    assert client.get(f"/admin/agents_app/conversation/{trial.pk}/change/").status_code == 200
    assert (
        sum(overview.runs_by_state(Run.objects.all(), overview.Window.last(2, "day")).values()) == 1
    )
    for run_id, words in (trial.run_id, "Already paid."), (evaluation.run_id, "test-desk"):
        assert words in client.get(f"/admin/agents_app/run/{run_id}/change/").text

    owner.delete()
    assert not any(m.objects.exists() for m in (models.CaseCopy, models.Message, models.ToolCall))


@pytest.mark.full
def test_candidates_are_repeated_and_share_one_judge():
    class Critic(Agent):
        slug, instructions, model, tools = "test-critic", "Be brief.", "usual", [record]

        def before_turn(self, ctx):
            if ctx.text == "Rude":
                raise TurnRefused("No.")

    def respond(body):
        names = [each["function"]["name"] for each in body["tools"]]
        if body["model"] != "wise":
            return Call("final_answer", by=body["model"])
        assert names == ["final_answer"] and "Be brief." not in str(body)
        return Call("final_answer", reason="So.", passed="other" in str(body["messages"]))

    schema = {"type": "object", "properties": {"by": {"type": "string"}}}
    cases = [Case(input="Who?", rubric="It is new.", output_schema=schema), Case(input="Rude")]
    both = [Candidate(), Candidate(model="other")]
    with ScriptedModel(respond=respond):
        evaluation = evaluate(Critic, cases, candidates=both, repeats=2, judge_model="wise")
    found = [
        (t.output, t.error, t.calls, t.cost, [(s["passed"], s["by_model"]) for s in t.scores])
        for t in evaluation.trials.all()
    ]
    assert found == 2 * [
        ({"by": "usual"}, "", [], None, [(False, True)]),
        ({"by": "other"}, "", [], None, [(True, True)]),
        *[(None, "No.", [], 0, [])] * 2,
    ]


@pytest.mark.full
def test_skills_are_read_but_scripts_and_remote_tools_never_run():
    class Handy(Agent):
        slug, skill_scripts, tools, script_tools = "test-handy", True, [record], ["record"]
        skills = [kit({"notes.md": "Be kind.", "scripts/go.py": "print(1)"})]

    calls = [
        Call("read_skill_resource", skill="kit", path="notes.md"),
        Call("run_skill_script", skill="kit", path="scripts/go.py"),
        Call("tool_bank_pay"),
    ]
    pay = {"name": "pay", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    with ScriptedModel(Call("activate_skill", name="kit"), calls, "Done.") as model:
        known = {"state": "ready", "checked_at": clock.now(), "catalogue": {"tools": [pay]}}
        bank = models.McpServer.objects.create(server_id="bank", url=model.base_url, **known)
        bank.links.create(agent=row(Handy), tools=["*"])
        trial = evaluate(Handy, [Case(input="Go.")]).trials.get()
    assert [call["source"] for call in trial.calls] == ["live", "live", "unrecorded", "unrecorded"]
    assert "Be kind." in str(trial.calls[1]["result"])


@pytest.mark.full
def test_a_trial_runs_its_own_version_and_summarises_its_own_history():
    agent = AgentRecord.objects.create(slug="plain", instructions="Old.", compact_after=1500)
    old = versions.current(agent)
    agent.instructions = "New."
    agent.save()
    history = [text(role, "word " * 400) for _ in range(6) for role in ("user", "assistant")]
    with ScriptedModel(respond=lambda body: body["messages"][0]["content"][:4]):
        evaluation = evaluate(
            agent, [Case(input="Hi", history=history)], candidates=[Candidate(old), Candidate()]
        )
    assert [trial.answer for trial in evaluation.trials.all()] == ["Old.", "New."]
    assert models.Compaction.objects.count() == 2

    evaluation.delete()
    while deletion.carry_on():
        pass
    assert not models.Message.objects.exists()


@pytest.mark.full
def test_a_visitors_case_goes_with_them_or_with_the_user_they_become(owner):
    dataset = Dataset.objects.create(name="visits")
    for key in ("gone", "here", "joined"):
        dataset.cases.create(input=key, visitor=key)
    models.Conversation.objects.create(agent=row(Clerk), name="a", visitor="here")
    with ScriptedModel(respond=lambda body: "Hello."):
        evaluate(Clerk, dataset)
    visitors.adopt(owner, models.Visitor("joined"))

    def left():
        tables = (Case, models.CaseCopy)
        cases, copies = ({*table.objects.values_list("visitor", flat=True)} for table in tables)
        assert cases == copies
        assert models.Conversation.objects.filter(visitor="").count() == len(cases)
        return cases

    retention.expire_visitors_cases()
    assert left() == {"here", "joined"}
    assert Case.objects.get(user=owner).acts_as == models.Visitor("joined")
    owner.delete()
    assert left() == {"here"}


class TestLimits:
    cases = (Case(input="Hi"),) * 4

    def test_the_cost_limit_stops_it(self):
        models.Price.objects.create(model="dear", input=1000, output=0)
        options = {"candidates": [Candidate(model="dear")], "concurrency": 1, "cost_limit": "1.5"}
        with ScriptedModel(A_DOLLAR, A_DOLLAR):
            evaluation = evaluate(Clerk, self.cases, **options)
        assert (evaluation.status, evaluation.cost) == ("failed", Decimal(2))
        assert "limit of 1.50" in evaluation.error
        assert statuses(evaluation) == ["done", "done", "skipped", "skipped"]
        assert models.DailyUsage.objects.aggregate(all=Sum("cost"))["all"] == 2

    def test_under_a_limit_a_model_with_no_price_is_not_asked(self):
        with ScriptedModel():
            evaluation = evaluate(
                Clerk, self.cases, candidates=[Candidate(model="x")], cost_limit=1
            )
        assert "“x” has no price" in evaluation.error
        assert statuses(evaluation) == ["skipped"] * 4

    def test_a_tenants_own_staff_spend_its_allowance(self, owner, settings):
        use_tenants(settings, owner=["acme"])
        models.Allowance.objects.create(tenant="acme", daily_tokens=500)
        with ScriptedModel(A_DOLLAR):
            evaluation = evaluate(Clerk, self.cases, tenant="acme", author=owner, concurrency=1)
        assert "organisation" in evaluation.error
        assert statuses(evaluation) == ["done", *["skipped"] * 3]

    def test_no_fallback_answers_for_a_candidate(self, settings):
        settings.AGENTS_FALLBACK_MODEL, settings.AGENTS_MAX_ATTEMPTS = "spare", 2
        with ScriptedModel(respond=lambda body: Fail(500)) as model:
            evaluation = evaluate(Clerk, self.cases[:1])
        assert evaluation.trials.get().error
        assert "spare" not in {body["model"] for body in model.requests}

    def test_cancelling_keeps_what_is_done(self):
        evaluation = evaluations.start(row(Clerk), self.cases, concurrency=1)
        with ScriptedModel("Hello."), pytest.raises(AssertionError, match="still ready"):
            run_until_idle(limit=3)
        assert evaluations.cancel(evaluation)
        assert (evaluation.status, evaluation.progress) == ("cancelled", (1, 4))
        assert not Run.objects.unfinished().exists()
        assert not evaluations.cancel(evaluation)

    @pytest.mark.parametrize(
        "options",
        [
            *({"cost_limit": limit} for limit in (0, -1, "NaN", "much")),
            *({"repeats": repeats} for repeats in (0, 51, "2")),
            {"scorers": ["nobody"]},
            {"candidates": [Candidate()] * 11},
        ],
    )
    def test_bad_input_is_named(self, options):
        with pytest.raises(AgentsError) as raised:
            evaluations.start(row(Clerk), self.cases, **options)
        assert [raised.value.field] == [*options]


def test_a_worker_without_evaluations_leaves_a_trial_alone(monkeypatch):
    evaluation = evaluations.start(row(Clerk), [Case(input="Hi")])
    monkeypatch.delitem(kinds._kinds, "trial")
    with ScriptedModel():
        run_until_idle()
    assert not evaluation.trials.get().run.ended
