import pytest
from django.contrib.admin.models import LogEntry
from django.utils.html import escape

from agents_app.engine import sweep, transitions
from agents_app.models import AgentRecord, Attempt, Cause, Incident, Message, Run
from agents_app.services import runs
from agents_app.testing import Call, Fail, Reply, ScriptedModel, run_until_idle

from .support import HOSTILE, ask, exhaust, queries, url


@pytest.fixture
def incident(owner):
    return exhaust(owner)


def act(client, model, action, *objs):
    chosen = {"action": f"{action}_selected", "_selected_action": [obj.pk for obj in objs]}
    return client.post(url(model), chosen, follow=True)


def logged():
    return sorted(LogEntry.objects.values_list("content_type__model", "change_message"))


@pytest.mark.parametrize("partial", [True, False])
def test_the_banner_is_the_one_the_user_saw_on_every_page(root, owner, partial):
    banner = f"**Sorry**\n  {HOSTILE}"
    first = Reply("Half an answer", cut_after=1) if partial else Fail(503, HOSTILE)
    incident = exhaust(owner, first, Fail(503), banner=banner)
    AgentRecord.objects.update(terminal_message="Reworded since.")
    run = incident.run
    assert run.messages.filter(role="assistant").exists() == partial
    for model, obj in [("incident", incident), ("run", run), ("conversation", run.conversation)]:
        page = root.get(url(model, "change", obj)).text
        assert page.count(f">{escape(banner)}</p>") == 1 and "as the user saw it" in page
        assert HOSTILE not in page and "Reworded" not in page


def test_the_timeline_has_each_attempt(root, owner):
    incident = exhaust(owner, Fail(503), Reply("One two", cut_after=1), Fail(503))
    Attempt.objects.update(worker=f"new{HOSTILE}", interrupted_worker="old:1")
    response = root.get(url("incident", "change", incident))
    facts = [dict(step.facts) for step in response.context["steps"]]
    assert [(f["Kind"], f["Progress made"]) for f in facts] == [("retry", 4), ("continue", 0)]
    for text in ("Attempt 2, after: provider error", "old:1", "Too many attempts without progress"):
        assert text in response.text
    assert escape(HOSTILE) in response.text and HOSTILE not in response.text


def test_a_run_shows_its_incidents_to_those_who_may_view_them(limited, incident):
    page, link = url("run", "change", incident.run), url("incident", "change", incident)
    assert link not in limited("view_run").get(page).text
    shown = limited("view_run", "view_incident").get(page).text
    assert link in shown and "Interrupted: provider error" in shown
    assert page not in limited("view_incident").get(link).text
    assert limited("view_conversation").get(link).status_code == 403


def test_search_and_filters(root, incident, outsider, storeman):
    other = ask(outsider, "Hello", Fail(503), "Hi.").incidents.get()
    elsewhere = AgentRecord.objects.create(slug="other")
    Run.objects.filter(pk=other.run_id).update(request_id="req-7", agent=elsewhere)
    Incident.objects.filter(pk=other.pk).update(
        agent=elsewhere, cause="stall", opened_at="2020-01-01T00:00Z"
    )
    act(root, "incident", "acknowledge", other)
    for query, found in [
        ({"q": str(incident.id)[:8]}, [incident]),
        ({"q": str(incident.run_id)}, [incident]),
        ({"q": "req-7"}, [other]),
        ({"q": "outsider"}, [other]),
        ({"q": HOSTILE}, []),
        ({"outcome__exact": "exhausted"}, [incident]),
        ({"cause__exact": "stall"}, [other]),
        ({"agent__id__exact": storeman.pk}, [incident]),
        ({"acknowledged": "yes"}, [other]),
        ({"acknowledged": "no"}, [incident]),
        ({"opened_at__gte": "2021-01-01T00:00Z"}, [incident]),
    ]:
        assert list(root.get(url("incident"), query).context["cl"].result_list) == found, query
    for hidden in ("run__output__contains", "run__owner__password__startswith"):
        assert root.get(url("incident"), {hidden: "a"}).status_code == 400


@pytest.mark.parametrize("holder", ["run", "owner", "agent"])
def test_an_incident_has_its_runs_owner_and_agent_and_goes_with_any_of_them(
    incident, owner, storeman, holder
):
    assert (incident.owner, incident.agent) == (owner, storeman)
    getattr(incident, holder).delete()
    assert not Incident.objects.exists()


def test_query_counts_stay_flat(root, incident, django_user_model):
    def counts(one):
        pages = [url("incident"), url("incident", "change", one), url("run", "change", one.run)]
        return [len(queries(root, page)) for page in pages]

    few = counts(incident)
    more = [exhaust(django_user_model.objects.create_user(name), attempts=3) for name in "abc"]
    assert counts(more[0]) == few


def test_acknowledging_keeps_the_first_name(limited, root, incident):
    address = url("incident", "acknowledge", incident)
    viewer, operator = limited("view_incident", "change_run"), limited("change_incident")
    assert address not in viewer.get(url("incident", "change", incident)).text
    assert viewer.post(address).status_code == 403
    act(viewer, "incident", "acknowledge", incident)
    assert operator.get(address).status_code == 405
    assert "Acknowledged 1 incident." in operator.post(address, follow=True).text
    assert "Already acknowledged." in act(root, "incident", "acknowledge", incident).text
    assert Incident.objects.get().acknowledged_by == operator.user
    assert logged() == [("incident", "Acknowledged.")]


def test_retrying_answers_the_owner_once(limited, incident, owner):
    address = url("incident", "retry", incident)
    for client in (limited("change_incident", "view_run"), limited("change_run")):
        assert client.post(address).status_code == 403
        act(client, "incident", "retry", incident)
    operator = limited("view_incident", "change_run")
    assert operator.get(address).status_code == 405
    assert Run.objects.count() == 1
    assert "Retried 1 turn." in operator.post(address, follow=True).text
    assert "no longer the last turn" in act(operator, "run", "retry", incident.run).text
    with ScriptedModel("Plenty.") as model:
        run_until_idle()
    again = Run.objects.exclude(pk=incident.run_id).get()
    assert (again.owner, again.output) == (owner, "Plenty.")
    assert model.requests[0]["messages"][-1]["content"] == "Nails?"
    assert logged() == [(model, f"Retried as {again}.") for model in ("incident", "run")]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda run: ask(run.owner, "More", "Yes."), "no longer the last turn"),
        (lambda run: Message.objects.update(superseded=True), "no longer part of"),
        (lambda run: AgentRecord.objects.update(enabled=False), "may no longer use this agent"),
        (lambda run: Run.objects.update(status="completed"), "Only a failed turn"),
        (lambda run: Run.objects.update(kind="other", conversation=None), "Only a chat turn"),
    ],
)
def test_a_refused_retry_says_why_and_changes_nothing(root, incident, change, reason):
    change(incident.run)
    before = list(Message.objects.values()), Run.objects.count()
    assert reason in act(root, "incident", "retry", incident).text
    assert (
        url("run", "retry", incident.run) not in root.get(url("run", "change", incident.run)).text
    )
    assert (list(Message.objects.values()), Run.objects.count()) == before
    assert logged() == []


def test_a_withdrawn_message_does_not_block_a_retry(root, incident, owner):
    runs.cancel(ask(owner, "Never mind"))
    assert "Retried 1 turn." in root.post(url("run", "retry", incident.run), follow=True).text


def test_cancelling_from_an_open_incident(limited, owner):
    run = ask(owner, "Hello")
    transitions.claim(run.id, worker_id=0)
    sweep.take_over(Run.objects.filter(pk=run.pk), Cause.WORKER_LOST, None)
    incident = run.incidents.get()
    address = url("incident", "cancel", incident)
    assert limited("change_incident").post(address).status_code == 403
    operator = limited("view_incident", "change_run")
    assert address in operator.get(url("incident", "change", incident)).text
    assert "Cancelled 1 run." in act(operator, "incident", "cancel", incident).text
    assert (Run.objects.get().status, Incident.objects.get().outcome) == ("cancelled", "skipped")
    assert logged() == [("incident", "Cancelled."), ("run", "Cancelled.")]


def test_incidents_are_read_only(root, incident):
    assert root.post(url("incident", "change", incident)).status_code == 405
    assert root.post(url("incident", "delete", incident), {"post": "yes"}).status_code == 403
    assert "delete_selected" not in root.get(url("incident")).text


def test_the_timeline_ends_with_the_interruption_that_got_no_attempt(root, owner):
    incident = exhaust(owner, Fail(503, "First trouble."), Fail(503, "Last <straw>."))
    ending = root.get(url("incident", "change", incident)).text.rpartition("Last interruption")[2]
    assert "provider error" in ending and "Last &lt;straw&gt;." in ending


def test_a_sub_agent_cannot_be_retried_and_does_not_keep_its_parent_from_it(root, owner, storeman):
    AgentRecord.objects.create(slug="junior", max_attempts=0)
    AgentRecord.objects.filter(pk=storeman.pk).update(sub_agents=["junior"])
    parent = exhaust(owner, Call("junior", task="Count"), Fail(503), Fail(503), attempts=0)
    child = parent.run.children.get().incidents.get()
    assert "only its parent" in root.post(url("incident", "retry", child), follow=True).text
    assert "Retried 1 turn" in root.post(url("incident", "retry", parent), follow=True).text
