import json

import pytest
from django.contrib.admin.models import LogEntry
from django.core.files.uploadedfile import SimpleUploadedFile

from agents_app import AgentTool, tool
from agents_app.evaluation import dataset_files
from agents_app.models import Approval, Case, Conversation, Dataset, Feedback, Message, Run
from agents_app.services import approvals, datasets, evaluations, turns
from agents_app.testing import Call, ScriptedModel, run_until_idle
from tests.turns.support import ask as ask_agent
from tests.turns.support import declare

from .support import HOSTILE, ask, pay, stock_level, url
from .tenancy import use_tenants

CURATOR = ("add_case", "change_case", "add_dataset", "change_dataset")


@tool(visible=False)
def margin(item: str) -> str:
    return "40%"


def upload(client, text, dataset=None, **fields):
    address = url("dataset", "change", dataset) if dataset else url("dataset", "add")
    file = SimpleUploadedFile("cases.csv", text if isinstance(text, bytes) else text.encode())
    return client.post(address, {"name": "mine", "file": file, **fields}, follow=True).text


@pytest.mark.full
def test_one_click_copies_a_turn_which_then_goes_with_its_user(root, owner, limited):
    junior = AgentTool(declare(stock_level), name="junior")
    agent = declare(margin, junior, tool(needs_approval=True)(pay))
    with ScriptedModel(Call("margin", item="nails"), "Enough."):
        ask_agent(owner, agent, "Margin?")
    attached = {"type": "file", "filename": "plan.pdf", "url": "/a", "mediaType": "text/plain"}
    steps = (Call("margin", item="screws"), Call("junior", task="Count"))
    with ScriptedModel(*steps, Call("stock_level", item="x"), "41", Call("pay", to="Ann"), "No."):
        run = ask_agent(owner, agent, HOSTILE, context={"page": 7}, time_zone="Asia/Tokyo")
        assert "Make a case" not in root.get(url("run", "change", run)).text
        assert "not ended" in root.post(url("run", "case", run), follow=True).text
        approvals.decide(owner, Approval.objects.get(), approved=False, reason="Too dear")
        run_until_idle()
    Message.objects.filter(position=0).update(parts=[attached])
    Conversation.objects.update(state={"basket": 1})

    assert limited("view_run", "add_case").post(url("run", "case", run)).status_code == 403
    assert "Make a case" in root.get(url("run", "change", run)).text
    page = root.post(url("run", "case", run), follow=True).text
    assert "plan.pdf" in page and "latest" in page and HOSTILE not in page
    case = Case.objects.get(dataset__name=agent, user=owner, source_run=run, input=HOSTILE)
    assert (case.sender.context, case.time_zone) == ({"page": 7}, "Asia/Tokyo")
    assert (case.state, case.source_answer) == ({"basket": 1}, "No.")
    assert [part["output"] for part in case.history[1]["parts"] if "output" in part] == ["40%"]
    hidden, delegated, denied, inner = case.recorded_calls
    assert hidden == {
        "tool": "margin",
        "arguments": {"item": "screws"},
        "result": "40%",
        "hidden": True,
    }
    assert (delegated["result"], inner["result"]["left"]) == ("41", 41)
    assert denied["denied"] and "Too dear" in denied["error"]
    for kind in ("csv", "jsonl"):
        data = root.get(url("dataset", "export", case.dataset), {"format": kind}).content
        (copy,) = dataset_files.read(f"a.{kind}", data)
        assert (copy.history, copy.recorded_calls, copy.user) == (
            case.history,
            case.recorded_calls,
            None,
        )

    with ScriptedModel(*steps, Call("pay", to="Ann"), "Still no.") as model:
        trial = evaluations.wait(evaluations.start(run.agent, case.dataset)).trials.get()
    assert (trial.answer, [c["source"] for c in trial.calls]) == ("Still no.", ["recorded"] * 3)
    assert "40%" in json.dumps(model.requests[0])

    # Other staff say what is expected, but cannot put words in the user's mouth.
    curator, address = limited(*CURATOR), url("case", "change", case)
    form = {"dataset": case.dataset_id, "input": "Mine", "no_tools": "on"}
    assert "Clear this" in curator.post(address, form | {"expected_tools": "pay"}).text
    assert curator.post(address, form | {"expected_fields": "n = 1\r\nto=Ann"}).status_code == 302
    case.refresh_from_db()
    assert (case.input, case.expected_tools) == (HOSTILE, [])
    assert case.expected_fields == {"n": 1, "to": "Ann"} and len(case.recorded_calls) == 4
    assert "n = 1\nto = Ann" in curator.get(address).text
    assert "n = 1" in limited("view_case").get(address).text

    chosen = {"action": "make_cases", "_selected_action": [r.pk for r in Run.objects.all()]}
    page = root.post(url("run"), chosen, follow=True).text
    assert "Made 2 cases" in page and "already in the dataset" in page
    assert Case.objects.get(input="Count").history == []
    assert "tools: none" in root.get(url("case")).text
    Conversation.objects.all().delete()
    assert Case.objects.filter(source_run=None).count() == 3
    owner.delete()
    assert not Case.objects.exists()
    assert not LogEntry.objects.filter(object_repr__contains="img").exists()


def test_a_case_has_the_history_that_its_turn_saw(root, owner):
    ask(owner, "One", "1")
    second = ask(owner, "Two", Call("stock_level", item="nails"), "2")
    with ScriptedModel("Again"):
        again = turns.regenerate(second.conversation).run
        run_until_idle()
    again.refresh_from_db()
    rating = Feedback.objects.create(run=second, score=-1)
    root.post(url("feedback"), {"action": "make_cases", "_selected_action": rating.pk})
    for run, answer in (second, "2"), (again, "Again"):
        case, created = datasets.add_run(run)
        assert (created, case.input, case.source_answer) == (run is again, "Two", answer)
        assert [m["parts"][-1]["text"] for m in case.history] == ["One", "1"]


@pytest.mark.full
def test_a_file_gives_no_rights_that_its_importer_lacks(root, owner, limited, settings):
    curator = limited(*CURATOR)
    use_tenants(settings, **{curator.user.username: ["acme"], "owner": ["globex"]})
    assert "line 2: Only a superuser" in upload(curator, "input,user\nHi,owner", tenant="acme")
    assert "valid choice" in upload(curator, "input\nHi", tenant="globex")
    assert "does not belong" in upload(root, "input,user\nHi,owner", tenant="acme")
    assert not Dataset.objects.exists()

    text = 'input;context\nHi;"{""account"": 7}"\nBye'
    assert (
        "Cases added: 2" in (page := upload(curator, text, tenant="acme")) and "instead: 1" in page
    )
    dataset, case = Dataset.objects.get(), Case.objects.get(input="Hi")
    assert (case.sender.context.server, case.sender.context.client) == ({}, {"account": 7})
    assert "Already in the dataset: 2" in upload(curator, text, dataset)
    exported = curator.get(url("dataset", "export", dataset)).content.splitlines()
    assert json.loads(exported[1]) == {"input": "Bye"}

    assert "Cases added: 1" in upload(root, "input,user\nHi,owner", tenant="globex")
    theirs = Case.objects.get(user=owner).dataset
    assert curator.get(url("dataset", "export", theirs)).status_code == 404
    form = {"dataset": theirs.pk, "input": "New", "context": '{"account": 7}'}
    assert "valid choice" in curator.post(url("case", "add"), form).text
    assert "valid choice" in root.post(url("case", "change", case), form).text
    assert curator.post(url("case", "add"), form | {"dataset": dataset.pk}).status_code == 302
    assert Case.objects.get(input="New").context == {}
