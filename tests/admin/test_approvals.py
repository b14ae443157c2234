import pytest
from django.contrib.admin.models import LogEntry
from django.urls import reverse

from agents_app import tool
from agents_app.models import AgentRecord, Approval, Conversation, Run
from agents_app.services import approvals
from agents_app.testing import Call, ScriptedModel, run_until_idle
from tests.turns.support import ask

from .support import HOSTILE, finish, pay, queries, url, waiting

tip = tool(name="tip", needs_approval=True)(pay)


def statuses(*rows):
    return [Approval.objects.get(pk=row.pk).status for row in rows]


def test_a_clerk_sees_and_decides_just_the_requests_for_their_permission(limited, owner):
    first, private, second = waiting(owner), waiting(owner, tip), waiting(owner)
    clerk = limited("add_effect")
    assert url("approval") in clerk.get(reverse("admin:index")).text
    assert clerk.get(url("approval", "change", private)).status_code == 404
    assert clerk.post(url("approval", "approve", private)).status_code == 404
    assert clerk.get(url("approval", "approve", second)).status_code == 405

    queue = clerk.post(url("approval", "deny", second), {"reason": "No."}, follow=True)
    assert list(queue.context["cl"].result_list) == [first, second]
    assert f"{clerk.user}, " in queue.text

    chosen = {"action": "approve_selected", "_selected_action": [first.pk, private.pk, second.pk]}
    queue = clerk.post(url("approval"), chosen, follow=True)
    assert "Approved 1 call." in queue.text and "it was denied" in queue.text
    assert statuses(first, private, second) == ["approved", "pending", "denied"]
    assert set(LogEntry.objects.values_list("user", "object_id", "change_message")) == {
        (clerk.user.pk, str(second.pk), "Denied."),
        (clerk.user.pk, str(first.pk), "Approved."),
    }


def test_viewing_is_not_deciding_even_for_a_superuser(limited, root, owner):
    queued, private = waiting(owner), waiting(owner, tip)
    for client, approval in [(limited("view_approval"), queued), (root, private)]:
        assert "/approve/" not in client.get(url("approval", "change", approval)).text
        refused = client.post(url("approval", "approve", approval), follow=True)
        assert "Someone else has to decide" in refused.text
    assert statuses(queued, private) == ["pending", "pending"]
    assert root.post(url("approval", "delete", queued)).status_code == 403
    assert root.get(url("approval") + "?call__arguments__contains=A").status_code == 400


def test_arguments_are_whole_and_inert_before_anyone_is_offered_a_button(root, owner):
    approval = waiting(owner, to=f"{HOSTILE}\u202e{'x' * 30_000}END")
    queue, page = (root.get(url("approval", *v)).text for v in [(), ("change", approval)])
    assert "/approve/" not in queue and "/approve/" in page
    assert "\\u202e" in page and "xEND" in page
    assert "<img src=x" not in queue + page


def test_the_queue_and_the_tree_cost_the_same_with_more_rows(root, staff, owner):
    approvals.decide(staff, first := waiting(owner), approved=True)
    finish()  # An ended run's page has more on it, so both trees are ended ones.
    small = first.call.run.root
    few = [len(queries(root, a)) for a in (url("approval"), url("run", "change", small))]
    waiting(owner)
    AgentRecord.objects.create(slug="a", sub_agents=["a"])
    deeper = Call("a", task="Dig")
    with ScriptedModel([deeper] * 2, deeper, *["Done."] * 4):
        large = ask(owner, "a")
    assert [len(queries(root, a)) for a in (url("approval"), url("run", "change", large))] == few

    tree = root.get(url("run", "change", large.descendants.latest("position"))).context["tree"]
    assert [len(node.levels) for node in tree.nodes] == [0, 1, 2, 1]
    assert tree.output_tokens == sum(r.output_tokens for r in [large, *large.descendants.all()])


def test_a_transcript_shows_the_decision_and_no_sub_agents_turn(root, staff, owner):
    approval = waiting(owner)
    address = url("conversation", "change", approval.call.run.conversation)
    assert "waiting for approval" in root.get(address).text
    approvals.decide(staff, approval, approved=False, reason="Not <today>.")
    finish()
    page = root.get(address)
    assert [entry.role for entry in page.context["transcript"].entries] == ["user", "assistant"]
    assert "Denied.</b> Not &lt;today&gt;." in page.text
    assert "called by the sub-agent" in page.text
    assert "Settle up" in root.get(url("run", "change", approval.call.run)).text


@pytest.mark.parametrize("what", ["user", "agent", "conversation"])
def test_deleting_takes_trees_and_approvals_along(root, owner, what):
    agent = AgentRecord.objects.create(slug="senior", sub_agents=["junior"])
    AgentRecord.objects.create(slug="junior", tools=[f"{pay.__module__}.tip"])
    asking = Call("junior", task="Tip"), Call("tip", to="Ann")
    with ScriptedModel(*asking, "Tipped.", "Done.", *asking):
        ask(owner, "senior")
        approvals.decide(owner, Approval.objects.get(), approved=True)
        run_until_idle()
        run = ask(owner, "senior")
    address = {
        "user": reverse("admin:auth_user_delete", args=[owner.pk]),
        "agent": url("agentrecord", "delete", agent),
        "conversation": url("conversation", "delete", run.conversation),
    }[what]
    assert root.get(address).status_code == 200
    assert root.post(address, {"post": "yes", "slug": "senior"}).status_code == 302
    assert not any(model.objects.exists() for model in (Approval, Run, Conversation))


def test_deleting_a_sub_agent_lets_its_parent_go_on(root, owner):
    AgentRecord.objects.create(slug="senior", sub_agents=["junior"])
    junior = AgentRecord.objects.create(slug="junior", tools=[f"{pay.__module__}.tip"])
    with ScriptedModel(Call("junior", task="Tip"), Call("tip", to="Ann")):
        run = ask(owner, "senior")
    Run.objects.update(due_at=None)  # As once it has found that its child waits for a person.
    assert root.post(url("agentrecord", "delete", junior), {"post": "yes"}).status_code == 302
    finish()
    run.refresh_from_db()
    assert (run.status, Approval.objects.count()) == ("completed", 0)


def test_a_waiting_run_links_to_the_requests_that_the_reader_may_see(limited, owner):
    approval = waiting(owner)
    page, link = url("run", "change", approval.call.run.root), url("approval", "change", approval)
    decider = limited("view_run", "add_effect")
    assert link not in limited("view_run").get(page).text
    assert link in decider.get(page).text
    decider.post(url("approval", "approve", approval))
    assert link not in decider.get(page).text


def test_from_the_queue_to_the_tree(page, live_server, owner, shoot):
    first, second = waiting(owner), waiting(owner, to="Bob")
    waiting(owner, tip)
    page.goto(f"{live_server}{url('approval')}")
    page.get_by_role("row").filter(has_text="Bob").get_by_role("button", name="Approve").click()
    page.get_by_text("Approved 1 call.").wait_for()
    shoot("queue")
    page.goto(f"{live_server}{url('approval', 'change', first)}")
    page.get_by_label("Reason").fill("Wrong account.")
    shoot("approval")
    page.get_by_role("button", name="Deny").click()
    page.get_by_text("Denied 1 call.").wait_for()
    page.goto(f"{live_server}{url('run', 'change', first.call.run)}")
    assert page.locator(".agents-tree tbody a").all_inner_texts() == [
        run.agent.slug for run in (first.call.run.root, first.call.run)
    ]
    shoot("tree")
    assert statuses(first, second) == ["denied", "approved"]


def test_approve_selected_skips_what_the_list_did_not_show(root, owner):
    short, long = waiting(owner), waiting(owner, to="Ann " * 200)
    asking, later = waiting(owner), waiting(owner)
    Approval.objects.filter(pk=asking.pk).update(request={"server": "Shop", "requests": {}})
    ticked = [short.pk, long.pk, asking.pk]
    chosen = {"action": "approve_selected", "_selected_action": ticked, "select_across": "1"}
    queue = root.post(url("approval"), chosen, follow=True)
    assert statuses(short, long, asking, later) == ["approved", "pending", "pending", "pending"]
    told = " ".join(map(str, queue.context["messages"]))
    assert "Read it all to decide" in told and "Read the question" in told
    assert "Skipped 1 call that was not on the page" in told

    root.post(url("approval", "approve", long))
    assert statuses(long) == ["approved"]


def test_characters_that_draw_nothing_are_shown_as_escapes(root, owner):
    waiting(owner, to="A\u3164n\U000e0100n\u2028é")
    assert r"A\u3164n\udb40\udd00n\u2028é" in root.get(url("approval")).text


def test_select_all_stops_where_the_list_stops_counting(root, owner, monkeypatch):
    rows = [waiting(owner) for _ in range(3)]
    monkeypatch.setattr("agents_app.admin.base.CappedPaginator.cap", 2)
    chosen = {"action": "deny_selected", "_selected_action": rows[2].pk, "select_across": "1"}
    assert "only the first 2" in root.post(url("approval"), chosen, follow=True).text
    assert statuses(*rows) == ["pending", "denied", "denied"]
