import random
from datetime import timedelta

import pytest
from django.utils import timezone

from agents_app.models import Attempt, Incident, Run
from agents_app.testing import Fail, Reply

from .support import ask, exhaust, url, waiting, worker


@pytest.fixture
def incident(owner):
    """An exhausted incident, after a day of others."""
    dice, run = random.Random(1), ask(owner, "Hello", "Hi.", conversation="earlier")
    for _ in range(50):
        at = timezone.now() - timedelta(hours=dice.triangular(0, 23, 7))
        outcome = dice.choice(["completed"] * 12 + ["exhausted", "failed", "skipped"])
        cause = dice.choice(["worker_lost", "handover"])
        past = Incident.objects.create(
            run=run, cause=cause, outcome=outcome, opened_at=at, closed_at=at
        )
        started = at + timedelta(seconds=dice.random())
        past.attempts.create(number=1, cause=cause, detected_at=at, started_at=started)
    overloaded = Fail(503, "The model is overloaded.")
    incident = exhaust(owner, Reply("We have 41 nails", cut_after=2), *[overloaded] * 2, attempts=2)
    Attempt.objects.update(interrupted_worker="worker-a:1", worker="worker-b:1")
    Run.objects.update(input_tokens=1200, output_tokens=340)
    worker("worker-a"), worker("worker-b")
    ask(owner, "Hello", conversation="queued")
    return incident


def test_from_the_overview_to_a_retry(page, live_server, incident, shoot):
    def check(name):
        assert page.locator("#content :is([style], style, script:not([src]))").count() == 0
        shoot(name)

    page.goto(f"{live_server}/admin/agents_app/")
    page.get_by_role("link", name="Overview").click()
    page.get_by_role("img", name="Bar chart of 51 incidents").wait_for()
    check("overview")
    page.locator(".agents-legend").get_by_role("link", name="exhausted").click()
    page.locator("#result_list").wait_for()
    check("incidents")
    page.get_by_role("link", name=str(incident)).click()
    assert page.locator(".agents-banner p").inner_text() == "We lost that one."
    check("incident")
    page.get_by_role("button", name="Acknowledge").click()
    page.get_by_text("Acknowledged 1 incident.").wait_for()
    page.get_by_role("button", name="Retry this turn").click()
    page.get_by_text("Retried 1 turn.").wait_for()
    page.goto(f"{live_server}{url('run', 'change', incident.run)}")
    assert page.get_by_role("link", name="View the new turn").is_visible()
    check("run")


def test_charts_and_decisions_are_in_view_on_a_phone(page, live_server, owner):
    ask(owner, "Hello", "Hi.")
    waiting(owner)
    page.set_viewport_size({"width": 390, "height": 800})
    for model, part in (("dailyusage", ".agents-chart rect"), ("approval", "[value=Deny]")):
        page.goto(f"{live_server}{url(model)}")
        box = page.locator(part).last.bounding_box()
        assert 0 < box["x"] < box["x"] + box["width"] < 390
