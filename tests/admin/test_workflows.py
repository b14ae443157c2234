from agents_app.models import Incident, Run
from agents_app.services import workflows
from agents_app.testing import Call, ScriptedModel, run_until_idle
from agentsite import triage  # noqa: F401
from tests.api import routines

from .support import HOSTILE, queries, url


def test_a_failed_workflow_is_resumed_and_both_runs_link(root, limited, monkeypatch):
    run = routines.gate.start({"note": HOSTILE})
    run_until_idle()
    viewer, page = limited("view_run"), url("run", "change", run)
    event = {"event": "go", "payload": '"Secret"'}
    assert viewer.post(url("run", "signal", run), event).status_code == 403
    assert root.post(url("run", "signal", run), event).url == page
    monkeypatch.setattr(routines, "broken", True)
    run_until_idle()
    assert "has ended" in root.post(url("run", "signal", run), event).text
    whole, partial = root.get(page).text, viewer.get(page).text
    assert "Secret" in whole and "&lt;img" in whole and "<img src=x" not in whole
    assert "deliver" in partial and "Secret" not in partial and "&lt;img" not in partial

    monkeypatch.undo()
    assert viewer.post(url("run", "resume", run)).status_code == 403
    after = root.post(url("run", "resume", run), follow=True).text
    run_until_idle()
    successor = workflows.successor_of(run)
    assert successor.output == "Secret"
    assert url("run", "change", successor) in after
    assert page in root.get(url("run", "change", successor)).text


def test_starting_needs_the_add_permission_and_the_workflows_own(limited):
    start, clerk = url("run", "start"), limited("add_run", "view_run")
    assert limited("change_run").post(start, {"workflow": "gate"}).status_code == 403
    for form, field in [
        ({"workflow": "for_superusers"}, "workflow"),
        ({"workflow": "judge", "input": ""}, "input"),
    ]:
        assert list(clerk.post(start, form).context["adminform"].form.errors) == [field]
    assert clerk.post(start, {"workflow": "gate"}).url == url("run", "change", Run.objects.get())


def test_every_page_copes_with_runs_that_have_no_agent(root, owner):
    fiber, flow = routines.count_pages.start(), routines.gate.start()
    run_until_idle()
    incident = Incident.objects.create(run=fiber, cause="stall")
    lists = [url("run"), url("incident"), url("approval"), f"{url('run')}overview/"]
    pages = [*lists, url("run", "change", flow)]
    few = [len(queries(root, page)) for page in pages]
    for _ in range(3):
        workflows.signal(flow, "other")
        Incident.objects.create(run=routines.count_pages.start(), cause="stall")
    run_until_idle()
    assert [len(queries(root, page)) for page in pages] == few
    assert "count_pages" in root.get(url("incident", "change", incident)).text
    assert "&quot;page&quot;: 7" in root.get(url("run", "change", fiber)).text
    assert list(root.get(f"{url('run')}?kind=workflow").context["cl"].result_list) == [flow]


def test_triage_and_a_schedule_in_a_browser(page, live_server, shoot):
    def press(name):
        with page.expect_navigation():
            page.get_by_role("button", name=name, exact=True).click()

    page.goto(f"{live_server}{url('run')}")
    page.get_by_role("link", name="Start a workflow").click()
    with page.expect_navigation():
        page.get_by_label("Workflow:").select_option("triage_ticket")
    page.get_by_label("Ticket:").fill("I was charged <b>twice</b>.")
    press("Start")
    with ScriptedModel(Call("final_answer", team="billing", urgent=True, summary=HOSTILE)):
        run_until_idle()
    press("Send an event")
    assert page.get_by_label("Event:").input_value() == "review"
    page.get_by_label("Approved").select_option("Yes")
    press("Send")
    run_until_idle()
    page.reload()
    assert page.locator(".agents-steps b").all_inner_texts() == ["classify", "review", "record"]
    shoot("workflow")
    page.get_by_role("link", name="View turn").click()
    page.get_by_text("Answer stored").or_(page.get_by_text("Tool final_answer")).first.wait_for()

    page.goto(f"{live_server}{url('schedule', 'add')}")
    page.get_by_label("Agent:").select_option(index=1)
    page.get_by_label("Prompt").fill("Plan my day")
    page.get_by_label("Cron").fill("0 25 * * *")
    press("Schedule")
    assert "cron line" in page.locator(".field-cron .errorlist").inner_text()
    shoot("form")
    page.get_by_label("Cron").fill("0 9 * * *")
    press("Schedule")
    press("Run now")
    assert page.locator(".agents-tree tbody tr").count() == 1
    shoot("schedule")
