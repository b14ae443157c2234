import pytest
from django.core import checks

from agents_app import Agent, tool
from agents_app.admin import differences
from agents_app.agents import registry, restoring, versions
from agents_app.agents.base import declared_agents
from agents_app.models import AgentRecord, Conversation, Run
from agents_app.testing import ScriptedModel
from agents_app.tools.function import registered_tools
from tests.turns.support import ask

from .support import HOSTILE, STOCK_LEVEL, stock_level, url
from .tenancy import use_tenants

SLUG = "versioned"


def deploy(**attributes):
    type("Versioned", (Agent,), {"slug": SLUG, **attributes})
    registry.ensure_row(SLUG)
    return AgentRecord.objects.get(slug=SLUG)


@pytest.fixture
def record():
    yield deploy(instructions="Be brief.", tools=[stock_level])
    del declared_agents[SLUG]


def save(client, record, query="", **fields):
    data = {"slug": record.slug, "enabled": "on", "audience": "everyone", **fields}
    response = client.post(url("agentrecord", "change", record) + query, data)
    record.refresh_from_db()
    return response


def press(client, version, button, **data):
    return client.post(url("agentversion", button, version), data, follow=True).text


def request_of(user, conversation="default"):
    with ScriptedModel(respond=lambda body: "Done.") as model:
        run = ask(user, SLUG, conversation=conversation)
    return model.requests[0] if model.requests else run.error


def told(user, conversation="default"):
    return request_of(user, conversation)["messages"][0]["content"]


def reported():
    return {m.id[-4:]: m.msg for m in checks.run_checks(tags=["agents"]) if SLUG in m.msg}


@pytest.mark.full
def test_a_draft_is_tried_shared_published_and_rolled_back(root, limited, owner, record):
    editor = limited("change_agentrecord")
    refused = save(editor, record, instructions="Be kind.", name="Other", _draft="1")
    assert list(refused.context["adminform"].form.errors) == ["name"]
    refused = save(editor, record, parameters='{"extra_headers": {"A": "b"}}', _draft="1")
    assert list(refused.context["adminform"].form.errors) == ["parameters"]
    text = f"Be kind. {HOSTILE}"
    saved = save(editor, record, instructions=text, version_note="Was curt", _draft="1")
    draft, first = versions.of_agent(record)
    assert (draft.author, draft.note, draft.published_at) == (editor.user, "Was curt", None)
    page = editor.get(saved.url).text
    assert "Be <del>brief.</del><ins>kind. &lt;img" in page and HOSTILE not in page
    assert (
        "Be kind." in editor.get(url("agentrecord", "change", record), {"version": draft.pk}).text
    )

    viewer = limited("view_agentrecord")
    assert "Publish" not in viewer.get(saved.url).text.replace("Published", "")
    for button in ("publish", "share", "chat"):
        assert viewer.post(url("agentversion", button, draft)).status_code == 403

    name = editor.post(url("agentversion", "chat", draft)).url.strip("/").rpartition("/")[2]
    assert (told(editor.user, name), told(owner, name)) == (text, "Be brief.")
    assert [run.version for run in Run.objects.filter(versions.COUNTED)] == [first]

    assert "from 0 to 100" in press(editor, draft, "share", share="101")
    press(editor, draft, "share", share="100")
    assert (told(owner, name), told(owner, "new")) == ("Be brief.", text)
    press(editor, draft, "share", share="1")
    assert told(owner, "new") == text
    assert "1% of new conversations" in root.get(url("agentversion"), {"agent": record.pk}).text
    press(editor, draft, "share", share="0")
    assert told(owner, "new") == "Be brief."

    assert f"Published {SLUG} v2." in press(editor, draft, "publish")
    assert told(owner) == text
    press(editor, first, "publish")
    record.refresh_from_db()
    assert (told(owner), record.instructions, record.versions.count()) == ("Be brief.", "", 2)

    editor.user.is_staff = False
    editor.user.save()
    assert "no longer use this private chat" in request_of(editor.user, name)
    assert Conversation.objects.filter(preview=True).count() == 1


@pytest.mark.full
def test_staff_and_check_are_told_when_an_edit_hides_new_code(root, owner, record):
    form = url("agentrecord", "change", record)
    assert "Be brief.</textarea>" in root.get(form).text
    save(root, record, instructions="Be brief.\r\n")
    assert (record.instructions, record.versions.count()) == ("", 1)
    save(root, record, instructions="Edited.")
    assert [*reported()] == ["I001"] and "code has changed" not in root.get(form).text
    deploy(instructions="Be thorough.", tools=[stock_level])
    save(root, record, instructions="Edited.", max_attempts=3)  # which settles nothing
    assert "instructions" in reported()["W022"]
    assert "Be <del>brief.</del><ins>thorough.</ins>" in root.get(form).text
    assert "code change overridden" in root.get(url("agentrecord")).text
    root.post(url("agentrecord", "overrides", record))
    assert ([*reported()], told(owner)) == (["I001"], "Edited.")
    AgentRecord.objects.update(overridden=None)  # as an earlier release left it
    assert [*reported()] == ["W023"]
    root.post(url("agentrecord", "overrides", record), {"use_code": "instructions"})
    assert (reported(), told(owner)) == ({}, "Be thorough.")


@pytest.mark.full
def test_a_rollback_undoes_a_deploy_as_far_as_the_code_allows(root, owner, record):
    first, before = versions.current(record), request_of(owner, "a")
    added = tool(name="order_more")(lambda: "Ordered.")
    reworded = tool(name="stock_level", description="Count.")(stock_level.function)
    try:
        deploy(tools=[reworded, added], model="big", parameters={"seed": 1}, tell_date=True)
        assert request_of(owner, "b")["seed"] == 1
        assert f"Published {SLUG} v1." in press(root, first, "publish")
        assert request_of(owner, "c") == before
        for name in ("parameters.seed", "tools.order_more", "tools.stock_level.description"):
            root.post(url("agentrecord", "overrides", record), {"use_code": name})
        after = request_of(owner, "d")
        assert (after["seed"], len(after["tools"]), "Count." in str(after)) == (1, 2, True)
        deploy(tools=[tool(name="stock_level")(lambda: "Other arguments.")])
        assert "cannot restore" in root.get(first.admin_url()).text
        assert "cannot give" in press(root, first, "publish")
    finally:
        registered_tools[STOCK_LEVEL] = stock_level


def test_each_key_goes_only_to_its_own_url(root, storeman):
    def reach(version):
        config = registry.model_config(registry.load(restoring.row_for(storeman, version)))
        return config.base_url, config.api_key

    one, two = "https://one.test/v1", "https://two.test/v1"
    save(root, storeman, base_url=one, new_api_key="sk-1")
    first = versions.current(storeman)
    save(root, storeman, base_url=one, new_api_key="sk-rotated")
    save(root, storeman, base_url=two, new_api_key="sk-2", _draft="1")
    second = versions.of_agent(storeman)[0]
    assert (second.number, reach(second)) == (first.number + 1, (two, "sk-2"))
    root.post(url("agentversion", "publish", second))
    storeman.refresh_from_db()
    first.refresh_from_db()
    assert (storeman.api_key, reach(first)) == ("sk-2", (one, "sk-rotated"))
    assert "sk-" not in str([*storeman.versions.values("configuration")])
    refused = save(root, storeman, base_url=f"{two}?v=2", new_api_key="sk-2", _draft="1")
    assert "base_url" in refused.context["adminform"].form.errors


@pytest.mark.full
def test_staff_of_a_tenant_can_only_read_versions(limited, record, settings):
    editor, version = limited("change_agentrecord"), versions.current(record)
    use_tenants(settings, **{editor.user.username: ["acme"]})
    assert "Be brief." in editor.get(version.admin_url()).text
    buttons = [url("agentversion", name, version) for name in ("publish", "share", "chat")]
    for address in (*buttons, url("agentrecord", "overrides", record)):
        assert editor.post(address).status_code == 403
    assert save(editor, record, instructions="Mine.", _draft="1").status_code == 403


def test_a_difference_marks_what_changed_and_no_more():
    assert differences.marked("Be kind.", "Be kind. Cite.") == "Be kind.<ins> Cite.</ins>"
    changes = differences.between({"compact_after": None}, {"compact_after": 0})
    assert changes == [("compact_after", "<ins>0</ins>")]
