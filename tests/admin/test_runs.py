import pytest
from django.contrib.admin.models import LogEntry

from agents_app.models import Run
from agents_app.testing import Call, Fail
from tests.engine.support import drop_logs

from .support import ask, url


@pytest.fixture
def run(owner):
    return ask(owner, "Nails?", Fail(503), Call("stock_level", item="nails"), "Plenty.")


def labels(response):
    return [event.label.partition(" (")[0] for event in response.context["events"]]


def test_the_timeline_with_and_without_the_log(root, run):
    tool, lost = "Tool stock_level: succeeded", "Interrupted: provider error"
    live = root.get(url("run", "change", run))
    assert live.text.count(url("conversation", "change", run.conversation)) == 1
    start = ["Accepted", "Running"]
    assert labels(live) == [
        *start,
        lost,
        "Recovering",
        "Running",
        tool,
        "Model output",
        "Completed",
    ]
    drop_logs()
    Run.objects.update(log_expires_at=None)
    expired = root.get(url("run", "change", run))
    assert labels(expired) == [*start, lost, tool, "Answer stored", "Completed"]
    for page in (live.text, expired.text):
        assert "Nails?" in page and "Plenty." in page and "&quot;left&quot;: 41" in page


def test_content_needs_the_permission_on_conversations(limited, run):
    client = limited("view_run")
    page = client.get(url("run", "change", run)).text
    assert "stock_level" in page and "Plenty" not in page and "nails" not in page.lower()
    assert client.get(url("run"), {"output__contains": "Plenty"}).status_code == 400
    assert limited("view_conversation").get(url("run", "change", run)).status_code == 403


def test_search_and_filters(root, run, outsider, storeman):
    other = ask(outsider, "Hello")
    for query, found in [
        ({"q": str(run.id)}, [run]),
        ({"q": str(run.id)[:8]}, [run]),
        ({"q": "outsider"}, [other]),
        ({"q": "no such thing"}, []),
        ({"status__exact": "queued", "agent__id__exact": storeman.pk}, [other]),
        ({"conversation": run.conversation_id}, [run]),
    ]:
        assert list(root.get(url("run"), query).context["cl"].result_list) == found


def test_cancelling_takes_a_post_and_the_change_permission(limited, owner):
    run = ask(owner, "Hello")
    address, viewer, operator = (
        url("run", "cancel", run),
        limited("view_run"),
        limited("change_run"),
    )
    assert address not in viewer.get(url("run", "change", run)).text
    assert viewer.post(address).status_code == 403
    viewer.post(url("run"), {"action": "cancel_selected", "_selected_action": run.pk})
    assert operator.get(address).status_code == 405
    assert Run.objects.get().status == "queued"
    assert "Cancelled 1 run." in operator.post(address, follow=True).text
    assert "Already ended" in operator.post(address, follow=True).text
    assert Run.objects.get().status == "cancelled"
    assert LogEntry.objects.get().user == operator.user


def test_the_cancel_action_skips_ended_runs(root, run, owner):
    queued = ask(owner, "More")
    root.post(url("run"), {"action": "cancel_selected", "_selected_action": [run.pk, queued.pk]})
    assert dict(Run.objects.values_list("id", "status")) == {
        run.id: "completed",
        queued.id: "cancelled",
    }
    assert LogEntry.objects.get().object_id == str(queued.pk)


def test_runs_are_read_only_even_to_a_superuser(root, run):
    assert root.post(url("run", "change", run), {"status": "queued"}).status_code == 405
    assert root.post(url("run", "delete", run), {"post": "yes"}).status_code == 403
    assert root.get(url("run", "add")).status_code == 403
    assert "delete_selected" not in root.get(url("run")).text
