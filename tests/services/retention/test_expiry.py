from datetime import timedelta

from django.db.models import F
from django.utils import timezone

from agents_app.chat import queries
from agents_app.models import Conversation, Message, Run, ToolCall
from agents_app.services import conversations, retention, schedules, turns
from agents_app.testing import Call, ScriptedModel, run_until_idle
from tests.api.conftest import answered
from tests.engine.support import logged
from tests.turns.support import said

from .support import filled, housekeeping

DAY = 24 * 3600


def age(rows, days, *fields):
    rows.update(**{field: F(field) - timedelta(days=days) for field in fields})


def names():
    return set(Conversation.with_deleted.values_list("name", flat=True))


def test_an_abandoned_chats_log_expires_without_another_turn(owner, agent):
    answered(owner)
    housekeeping()
    assert logged()
    age(Run.objects, 1, "log_expires_at")
    housekeeping()
    assert not logged() and Message.objects.count() == 2
    assert Run.objects.get().folded_log is None


def test_idle_conversations_go_unless_something_is_to_come(owner, agent, settings, monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 1)
    for name in ("scheduled", "queued", "idle", "also idle"):
        filled(owner, "Hi", name=name)
    schedules.schedule(owner, "helper", "News?", conversation="scheduled", every=60)
    turns.submit(owner, "helper", "Hi", conversation="queued")
    age(Conversation.objects, 31, "active_at")
    filled(owner, "Hi", name="recent")
    housekeeping()
    assert len(names()) == 5
    settings.AGENTS_CONVERSATION_RETENTION = 30 * DAY
    housekeeping()
    assert names() == {"scheduled", "queued", "recent"}


def test_unused_conversations_go_unless_a_socket_has_them_open(owner, agent):
    _left, watched, _stateful = (
        conversations.open_conversation(owner, "helper", name)
        for name in ("left", "watched", "stateful")
    )
    Conversation.objects.filter(name="stateful").update(state={"a": 1})
    schedules.schedule(owner, "helper", "News?", conversation="scheduled", every=60)
    for _day in range(3):
        age(Conversation.objects, 2, "checked_at")
        housekeeping()
        # The feed's poll makes a viewer read again when the revision is not the one it knows.
        assert Conversation.objects.get(pk=watched.pk).revision > watched.revision
        watched = queries.update(watched.pk, None, {}).conversation
    assert names() == {"watched", "stateful", "scheduled"}


def test_old_runs_go_as_whole_trees_and_leave_the_messages(owner, agent, settings):
    agent.sub_agents = ["cashier"]
    agent.save()
    run = turns.submit(owner, "helper", "Ask", idempotency_key="once").run
    with ScriptedModel(Call("cashier", task="Count"), "Two.", "It says two."):
        run_until_idle()
    age(Run.objects, 91, "created_at")
    age(Run.objects.filter(pk=run.pk), 91, "ended_at")
    housekeeping()
    assert Run.objects.count() == 2  # the child ended lately

    Run.objects.update(ended_at=timezone.now() - timedelta(days=91))
    settings.AGENTS_RUN_RETENTION = 0
    housekeeping()
    assert Run.objects.count() == 2
    settings.AGENTS_RUN_RETENTION = 90 * DAY
    housekeeping()
    assert not Run.objects.exists() and not ToolCall.objects.exists()

    assert turns.submit(owner, "helper", "And?", idempotency_key="once").created
    with ScriptedModel("Still two.") as model:
        run_until_idle()
    assert {("user", "Ask"), ("assistant", "It says two.")} <= set(said(model.requests[0]))
