import pytest

from agents_app.admin import evaluations as pages
from agents_app.agents import versions
from agents_app.models import AgentRecord, Dataset, Evaluation, Trial
from agents_app.services import evaluations
from agents_app.testing import Call, ScriptedModel, run_until_idle
from agents_app.turns import structured_output

from .pages import fields_of
from .support import queries, url
from .tenancy import use_tenants

pytestmark = pytest.mark.full


@pytest.fixture
def draft(storeman):
    versions.current(storeman)
    edited = AgentRecord.objects.get(pk=storeman.pk)
    edited.instructions = "Count twice."
    return versions.store(edited)[0]


@pytest.fixture
def dataset():
    dataset = Dataset.objects.create(name="Stock")
    dataset.cases.create(name="Nothing to check", input="Hello")
    dataset.cases.create(name="Fixed", input="Bolts?", expected="twelve")
    dataset.cases.create(name="Judged", input="Nuts?", rubric="Gives a number.")
    dataset.cases.create(name="Broken <b>", input="Nails?", expected="some")
    return dataset


def respond(body):
    last = body["messages"][-1]["content"]
    if "Rubric:" in last:
        verdict = {"reason": "It has <i>a number</i>.", "passed": "twelve" in last}
        return Call(structured_output.NAME, **verdict)
    return "We have <b>twelve</b>." if "Count twice." in str(body) else "We have some."


def test_from_a_draft_to_the_result(root, draft, dataset, monkeypatch):
    first = root.get(f"{url('evaluation', 'add')}?dataset={dataset.pk}&agent=x")
    assert f'name="dataset" value="{dataset.pk}"' in first.text
    address = f"{url('evaluation', 'add')}?dataset={dataset.pk}&version={draft.pk}"
    fields = fields_of(root.get(address))
    assert "from 1 to 50" in root.post(address, fields | {"repeats": 51}).text
    assert root.post(address, fields | {"scorers": "os.getcwd"}).context["errors"]
    page = root.post(address, fields, follow=True)
    evaluation = Evaluation.objects.get()
    assert "0 of 8 trials are done" in page.text and "Cancel this evaluation" in page.text
    before = root.get(url("evaluation", "version", evaluation)).text
    assert before == page.context["version"]

    with ScriptedModel(respond=respond):
        run_until_idle()

    assert root.get(url("evaluation", "version", evaluation)).text != before
    page = root.get(address := url("evaluation", "change", evaluation))
    names = [case["name"] for case in page.context["cases"]]
    assert names == ["Broken <b>", "Fixed", "Judged", "Nothing to check"]
    assert page.context["summary"][0] == ("Passed", ["1 of 3", "2 of 3"])
    for text in ("2 better, 1 worse", "within the noise", "A model&#x27;s verdict", "not scored"):
        assert text in page.text
    assert "<b>twelve" not in page.text and "<i>a number" not in page.text
    assert "Review and publish storeman v2" in page.text
    assert all(url("run", "change", trial.run) in page.text for trial in Trial.objects.all())

    whole = len(queries(root, address))
    monkeypatch.setattr(pages, "CASES_PER_PAGE", 1)
    assert len(queries(root, address)) == whole
    assert [case["name"] for case in root.get(f"{address}?page=2").context["cases"]] == ["Fixed"]

    dataset.delete()
    assert "We have some." in root.get(address).text
    assert "storeman v1 → storeman v2" in root.get(f"{url('evaluation')}?q=stock").text
    root.post(url("evaluation", "delete", evaluation), {"post": "yes"})
    assert not Trial.objects.exists()


def test_who_may_see_start_and_cancel(limited, storeman, dataset, settings):
    evaluation = evaluations.start(storeman, dataset)
    address, cancel = (url("evaluation", view, evaluation) for view in ("change", "cancel"))
    add = f"{url('evaluation', 'add')}?agent={storeman.pk}&dataset={dataset.pk}"
    nobody, viewer = limited(), limited("view_evaluation")
    starter = limited("view_evaluation", "add_evaluation", "view_dataset")

    assert nobody.get(address).status_code == 403
    assert nobody.get(url("evaluation", "version", evaluation)).status_code == 403
    assert "Bolts?" not in viewer.get(address).text and viewer.get(add).status_code == 403
    assert [each.post(cancel).status_code for each in (viewer, starter)] == [403, 403]

    fields = fields_of(starter.get(add))
    page = starter.post(add, fields, follow=True)
    cancel = url("evaluation", "cancel", page.context["original"])
    question = starter.post(cancel, fields_of(page))
    assert "stop for good" in question.text
    assert "Cancelled 1" in starter.post(cancel, fields_of(question), follow=True).text

    use_tenants(settings, **{starter.user.username: ["acme"]})
    assert starter.get(address).status_code == 404
    fields = fields_of(starter.get(add)) | {"dataset": dataset.pk}
    assert "dataset" in starter.post(add, fields).context["errors"]


def test_a_case_is_no_way_into_an_agent_that_is_closed_to_its_author(limited, storeman, dataset):
    address = f"{url('evaluation', 'add')}?dataset={dataset.pk}&agent={storeman.pk}"
    form = {"dataset": dataset.pk, "repeats": 1, "scorers": "text"}
    tester = limited("add_evaluation", "view_dataset")
    assert tester.post(address, form).status_code == 302
    storeman.groups.create(name="Stores")
    assert "able to use or change it" in tester.post(address, form).text
    editor = limited("add_evaluation", "view_dataset", "change_agentrecord")
    assert editor.post(address, form).status_code == 302
    assert Evaluation.objects.count() == 2
