import pytest
from django.utils.translation import gettext_lazy

from agents_app import Agent
from agents_app.agents import checks, overrides
from agents_app.agents.base import declared_agents
from agents_app.models import AgentRecord
from agents_app.services import versions

from .support import url


@pytest.fixture
def record(db):
    class Asked(Agent):
        slug = "admin-asked"
        suggested_questions = ["Where is it?", gettext_lazy("When?")]

    yield AgentRecord.objects.create(slug=Asked.slug, declared=True)
    del declared_agents[Asked.slug]


def offered(client):
    agents = client.get("/chat/").context["agents"]
    in_page = next(a["suggestedQuestions"] for a in agents if a["slug"] == "admin-asked")
    assert client.get("/api/v1/agents/admin-asked/").json()["suggested_questions"] == in_page
    return in_page


def test_staff_replace_the_questions_and_go_back_to_the_code(root, record):
    address, form = url("agentrecord", "change", record), {"enabled": "on", "audience": "everyone"}
    assert 'placeholder="Where is it?\nWhen?"' in root.get(address).text
    root.post(address, form)
    assert offered(root) == ["Where is it?", "When?"]

    root.post(address, {**form, "suggested_questions": " Why? \r\n\r\nHow?\r\nWhy?"})
    assert offered(root) == ["Why?", "How?"]
    assert "Why?\nHow?</textarea>" in root.get(address).text
    record.refresh_from_db()
    [override] = overrides.of(record)
    assert (override.admin, override.code) == ("Why?\nHow?", "Where is it?\nWhen?")

    versions.use_code(record, "suggested_questions", None)
    assert offered(root) == ["Where is it?", "When?"]


def test_one_question_outside_a_list_is_an_error(record):
    agent = declared_agents[record.slug]
    assert [problem for problem in checks.check_agents() if problem.obj is agent] == []
    agent.suggested_questions = "Where is it?"
    [problem] = [problem for problem in checks.check_agents() if problem.obj is agent]
    assert problem.id == "agents_app.E020"
