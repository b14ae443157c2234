import json

import pytest

from agents_app import Agent, TurnRefused
from agents_app.engine import origin, sweep
from agents_app.errors import Conflict
from agents_app.models import Conversation, Feedback, Incident, Run, WebhookEndpoint
from agents_app.models.runs import TRIAL
from agents_app.services import conversations, feedback, retention, schedules, turns
from agents_app.testing import Clock, ScriptedModel, run_until_idle
from tests.turns.support import ask, declare

from .conftest import answered, refusal

DAY = 24 * 3600


def test_a_rating_is_given_changed_shown_announced_and_taken_back(
    api, owner, caplog, django_capture_on_commit_callbacks
):
    run = answered(owner)
    hook = WebhookEndpoint.objects.create(url="https://hook.invalid/", user=owner)
    route, chat = f"runs/{run.id}/feedback/", f"conversations/{run.conversation_id}/"
    assert refusal(api.get(route))[0] == 404
    assert "feedback" not in api.get(f"{chat}messages/").text
    for score in (0, 2, True, "1", 1.5, None, [1]):
        assert refusal(api.post(route, {"score": score}))[::2] == (400, "score")
    for comment in ("x" * (feedback.MAX_COMMENT_CHARS + 1), 5):
        assert refusal(api.post(route, {"score": 1, "comment": comment}))[::2] == (400, "comment")

    with caplog.at_level("INFO"), django_capture_on_commit_callbacks(execute=True):
        assert api.post(route, {"score": 1}).status_code == 201
    assert "chat:feedback:given" in caplog.text
    bad = {"score": -1, "comment": "Wrong <b>price</b>"}
    feedback.mark_handled(Feedback.objects.get(), owner)
    assert [api.post(route, bad).status_code for _twice in "ab"] == [200, 200]
    assert Feedback.objects.get().handled_at is None
    assert api.get(route).json().items() >= bad.items()
    answer, question = api.get(f"{chat}messages/").json()["results"]
    assert (answer["feedback"], "feedback" in question) == (bad, False)
    assert json.loads(b"".join(api.get(f"{chat}export/?as=json")))["messages"][1]["feedback"] == bad
    assert b"*Rated bad.* Wrong \\<b" in b"".join(api.get(f"{chat}export/?as=markdown"))

    assert [api.delete(route).status_code for _twice in "ab"] == [204, 204]
    bodies = [json.loads(row.body) for row in hook.deliveries.order_by("created_at")]
    assert [(body["type"], body["data"].get("score")) for body in bodies] == [
        ("feedback.given", 1),
        ("feedback.given", -1),
        ("feedback.withdrawn", None),
    ]
    queued = turns.submit(owner, "helper", "And?").run
    assert refusal(api.post(f"runs/{queued.id}/feedback/", bad))[0] == 409


def test_a_comment_passes_the_input_guard(api, owner):
    def guard_input(self: Agent, text, ctx):
        if "rude" in text:
            raise TurnRefused("Be kind.")
        return text.replace("4242", ctx.source)

    with ScriptedModel("Hi"):
        route = f"runs/{ask(owner, declare(guard_input=guard_input)).id}/feedback/"
    assert refusal(api.post(route, {"score": -1, "comment": "rude"}))[1] == "refused"
    assert api.post(route, {"score": -1, "comment": "4242"}).json()["comment"] == "feedback"


def test_a_rated_run_outlives_retention_but_not_its_user(api, owner, settings):
    settings.AGENTS_CONVERSATION_RETENTION = DAY
    unrated, rated = answered(owner), answered(owner)
    answered(owner, conversation="other")
    visited = answered(owner, conversation="visited")
    Run.objects.filter(pk=visited.pk).update(owner=None, visitor="key")
    Incident.objects.create(run=rated, cause="stall", closed_at=rated.ended_at)
    for run in (rated, visited):
        feedback.rate(run, -1)
    with Clock() as time:
        time.advance(days=400)
        retention.expire_feedback()
        retention.expire_runs()
        retention.expire_conversations()
        sweep.prune_incidents()
        assert list(Run.objects.all()) == [rated] == [Incident.objects.get().run]
        assert Conversation.objects.get().messages.count() == 4
        assert refusal(api.post(f"runs/{unrated.id}/feedback/", {"score": 1}))[0] == 404
        shown = api.get(f"conversations/{rated.conversation_id}/messages/?html=1").json()
        assert ["feedback" in each for each in shown["results"]] == [True, False, False, False]
    owner.delete()
    assert not Feedback.objects.exists()


def test_a_rating_stays_with_a_regenerated_answer_and_goes_with_a_cleared_one(api, owner):
    old = answered(owner)
    feedback.rate(old, -1)
    turns.regenerate(old.conversation)
    with ScriptedModel("Better"):
        run_until_idle()
    assert Run.objects.filter(status="completed").count() == 2
    assert "feedback" not in api.get(f"conversations/{old.conversation_id}/messages/").text
    assert api.get(f"runs/{old.id}/feedback/").json()["score"] == -1
    conversations.clear(old.conversation)
    assert not Feedback.objects.exists()
    assert refusal(api.post(f"runs/{old.id}/feedback/", {"score": 1}))[0] == 404


def test_code_that_runs_in_a_trial_cannot_rate_or_edit_a_schedule(agent, owner):
    run, plan = answered(owner), schedules.schedule(owner, "helper", "Hi", every=600)
    with origin.acting_for(Run(kind=TRIAL)):
        for write in (lambda: feedback.rate(run, 1), lambda: schedules.change(plan, "Bye")):
            with pytest.raises(Conflict, match="a trial"):
                write()


def test_ratings_can_be_given_a_period_of_their_own(agent, owner, settings):
    settings.AGENTS_FEEDBACK_RETENTION = DAY
    feedback.rate(answered(owner), 1)
    with Clock() as time:
        for days, left in ((0.9, 1), (0.2, 0)):
            time.advance(days=days)
            retention.expire_feedback()
            assert Feedback.objects.count() == left
