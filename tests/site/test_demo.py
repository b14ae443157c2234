"""The demo's workflow, reminders and skills, answered by the demo's own model."""

import io
from xml.etree import ElementTree

import pytest
from django.contrib.admin.models import LogEntry
from django.core.management import call_command
from django.utils import timezone
from playwright.sync_api import expect

from agents_app.agents.base import declared_agents
from agents_app.models import Run, Schedule
from agents_app.services import turns, workflows
from agents_app.testing import ScriptedModel, run_until_idle
from agentsite import demo_model
from agentsite.agents import Assistant
from agentsite.triage import triage_ticket
from tests.browser.support import ChatPage

# Each card of files asks for the list of conversations, before the last request is answered.
SLOW_LISTS = """{
  const plain = fetch;
  let asked = 0;
  window.fetch = async (url, ...rest) => {
    const pause = String(url).endsWith("/conversations/") ? 500 * ++asked : 0;
    await new Promise((resolve) => setTimeout(resolve, pause));
    return plain(url, ...rest);
  };
}"""


@pytest.fixture
def _demo(monkeypatch):
    monkeypatch.setattr(demo_model, "SECONDS_PER_WORD", 0)
    with ScriptedModel(respond=demo_model.answer):
        yield


@pytest.mark.usefixtures("_demo")
@pytest.mark.parametrize(
    ("review", "outcome"),
    [({"approved": True}, "assigned"), ({"approved": False}, "rejected"), (None, "escalated")],
)
def test_a_ticket_is_triaged_reviewed_and_recorded_once(staff, review, outcome):
    run = triage_ticket.start({"ticket": "I was charged twice."}, user=staff)
    run_until_idle()
    if review:
        workflows.signal(run, "review", review)
    else:
        run.steps.filter(name="review").update(due_at=timezone.now())
        Run.objects.filter(pk=run.pk).update(due_at=timezone.now())
    run_until_idle()
    assert (
        LogEntry.objects.get().change_message == f"Ticket {outcome} (billing): I was charged twice."
    )


@pytest.mark.usefixtures("_demo")
def test_the_assistant_sets_a_reminder(owner):
    turns.submit(owner, "assistant", "remind me in 10 seconds")
    run_until_idle()
    row = Schedule.objects.get()
    assert round((row.next_at - row.created_at).total_seconds()) == 10


@pytest.mark.usefixtures("_demo")
@pytest.mark.parametrize(
    ("slug", "tools"),
    [
        ("assistant", [None, "current_time", "activate_skill", "schedule_message"]),
        ("support", ["find_order", "find_order", "search_knowledge", "researcher"]),
        ("researcher", ["read_policy", "read_policy"]),
    ],
)
def test_the_demo_model_has_an_answer_to_each_suggested_question(owner, slug, tools):
    questions = declared_agents[slug].suggested_questions
    for number, (question, tool) in enumerate(zip(questions, tools, strict=True)):
        turns.submit(owner, slug, question, conversation=f"suggested-{number}")
        run_until_idle()
        run = Run.objects.get(conversation__name=f"suggested-{number}", parent=None, kind="turn")
        if tool:
            assert tool in run.tool_calls.values_list("name", flat=True)
        else:
            assert run.output == demo_model.STORY


def test_the_demo_skills_pass_the_strict_check_and_scripts_are_off(db):
    call_command("check_skills", stdout=(output := io.StringIO()))
    assert "No problems" in output.getvalue()
    assert not Assistant.skill_scripts


def test_a_real_server_draws_a_chart_reminds_and_triages(embedded, page, tmp_path):
    web = embedded.start_web()
    api = embedded.api("admin").http
    body = {"workflow": "triage_ticket", "input": {"ticket": "My parcel is late."}}
    gated = api.post("workflows/?wait=50", json=body).json()
    assert [step["status"] for step in gated["steps"]] == ["completed", "waiting"]
    review = {"event": "review", "payload": {"approved": True}}
    output = api.post(f"workflows/{gated['id']}/events/?wait=50", json=review).json()["output"]
    assert (output["outcome"], output["team"]) == ("assigned", "shipping")

    chat = ChatPage(page)
    chat.sign_in(embedded, "bob")
    chat.say("A chart of tea 12, coffee 30, juice 7")
    expect(chat.answers.last).to_contain_text("Total: 49. Highest: coffee.", timeout=30_000)
    expect(page.get_by_role("link", name="data.csv")).to_be_visible()
    chat.say("A chart of tea 1, coffee 2")
    expect(chat.answers.last).to_contain_text("Total: 3. Highest: coffee.", timeout=30_000)
    expect(chat.button("Regenerate")).to_be_visible()
    page.add_init_script(SLOW_LISTS)
    page.reload()
    charts = page.get_by_role("link", name="chart.svg")
    expect(charts).to_have_count(2, timeout=30_000)
    with page.expect_download() as download:
        charts.last.click()
    assert download.value.suggested_filename == "chart.svg"
    assert "coffee" in ElementTree.parse(download.value.path()).getroot().itertext()

    chat.say("Remind me in 1 second to stretch")
    expect(page.get_by_text("Here is your reminder: stretch.")).to_be_visible(timeout=30_000)
    expect(page.locator(".ac-report summary")).to_have_text("A scheduled message was sent")
    page.screenshot(path=tmp_path / "demo.png")
    assert chat.problems == []
    assert "Traceback" not in web.log


@pytest.mark.parametrize(
    ("said", "called"),
    [
        ("How long does shipping take?", ["read_policy"]),
        ("Can I talk to a person?", ["hand_over"]),
        ("Hello", []),
    ],
)
def test_the_shopfront_reads_policies_and_hands_over(said, called):
    tools = [{"function": {"name": name}} for name in ("read_policy", "hand_over")]
    reply = demo_model.answer({"messages": [{"role": "user", "content": said}], "tools": tools})
    assert [call.name for call in reply.calls] == called
