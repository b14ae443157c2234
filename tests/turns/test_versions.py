"""Which configurations make a version, and that a turn keeps its own."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.utils import translation
from django.utils.translation import gettext_lazy

from agents_app import Model, tool
from agents_app.agents import registry, restoring, versions
from agents_app.agents.base import declared_agents
from agents_app.engine import wakeups
from agents_app.models import AgentRecord, AgentVersion, Approval, Run
from agents_app.services import approvals
from agents_app.services.turns import submit
from agents_app.testing import Call, ScriptedModel, run_until_idle

from .support import ask, declare


@tool(needs_approval=True)
def refund() -> str:
    """Pay it back."""
    return "Paid."


@tool
def look_up() -> str:
    """Find an order."""
    return "Found."


def deploy(slug, *tools, **attributes):
    declare(*tools, slug=slug, **attributes)
    registry.ensure_row(slug)
    return AgentRecord.objects.get(slug=slug)


def sent(request):
    tools = sorted(each["function"]["name"] for each in request.get("tools", ()))
    parameters = {name: request[name] for name in ("temperature", "seed") if name in request}
    return request["messages"][0]["content"], request["model"], parameters, tools


@pytest.fixture(autouse=True)
def quiet(db):
    with wakeups.muted():
        yield


def test_a_process_that_knows_a_version_notices_each_change_of_it(owner, settings, monkeypatch):
    slug = declare(instructions="First.")
    changes = [
        lambda: None,
        lambda: AgentRecord.objects.filter(slug=slug).update(max_steps=3),
        lambda: monkeypatch.setattr(declared_agents[slug], "instructions", "Second."),
        lambda: setattr(settings, "AGENTS_MODEL", "another"),
    ]
    numbers = []
    with ScriptedModel(*["Done."] * 8):
        for change in changes:
            change()
            numbers += [ask(owner, slug).version.number for _ in range(2)]
    assert numbers == [1, 1, 2, 2, 3, 3, 4, 4]


def test_a_turn_keeps_its_version_through_a_wait_an_edit_and_a_deploy(owner, settings):
    settings.AGENTS_MODEL = "old"
    slug = declare(refund, instructions="Old.", parameters={"temperature": 0})
    with ScriptedModel(Call("refund"), *["Done."] * 3) as model:
        run = ask(owner, slug)
        settings.AGENTS_MODEL = "new"
        record = deploy(slug, look_up, refund, instructions=property(lambda self: "Computed."))
        AgentRecord.objects.filter(slug=slug).update(parameters={"seed": 1})
        approvals.decide(owner, Approval.objects.get(), approved=True)
        run_until_idle()
        later = ask(owner, slug)
        chosen = submit(owner, slug, "Hello").run
        Run.objects.filter(pk=chosen.pk).update(version=run.version)
        run_until_idle()
    old = ("Old.", "old", {"temperature": 0}, ["refund"])
    new = ("Computed.", "new", {"seed": 1}, ["look_up", "refund"])
    assert [*map(sent, model.requests)] == [old, old, new, old]
    assert [*versions.of_agent(record)] == [later.version, Run.objects.get(pk=run.pk).version]
    assert (str(later.version), later.version.author) == (f"{slug} v2", None)


def test_a_patched_class_or_setting_holds_for_the_next_turn(owner, settings, monkeypatch):
    slug, settings.AGENTS_MODEL = declare(instructions="Old."), "old"
    with ScriptedModel(*["Done."] * 3) as model:
        first = ask(owner, slug)
        with monkeypatch.context() as patch:
            patch.setattr(declared_agents[slug], "instructions", "New.")
            patch.setattr(declared_agents[slug], "tools", [look_up])
            settings.AGENTS_MODEL = "new"
            ask(owner, slug)
        settings.AGENTS_MODEL = "old"
        assert ask(owner, slug).version == first.version
    old = ("Old.", "old", {}, [])
    assert [*map(sent, model.requests)] == [old, ("New.", "new", {}, ["look_up"]), old]


def test_keys_access_computed_values_and_alternating_releases_make_no_versions():
    count, slug = itertools.count(), declare()
    public = {"seed": 1, "schema": {"properties": {"token": {"type": "string"}}}}

    def release(key, **more):
        model = Model(
            "m",
            base_url=f"https://me:{key}@models.test/v1?by=a@b&k={key}",
            api_key=key,
            headers={"X-Key": key},
            parameters={
                "extra_headers": {"A": key},
                "data_sources": [{"type": "search", "key": key}],
                "store": f"mongodb://me:{key}@db.test/",
                **public,
            },
        )
        steps = property(lambda self: next(count))
        return deploy(slug, model=model, max_steps=steps, instructions=gettext_lazy("Yes"), **more)

    first = versions.current(release("hush-1"))
    for _ in range(2):
        assert versions.current(release("hush-2", tell_date=True)).number == 2
        with translation.override("de"):
            assert versions.current(release("hush-3", allow_visitors=True)) == first
    assert first.configuration["parameters"] == public
    assert "hush" not in str([*AgentVersion.objects.values()])

    moved = deploy(slug, model=Model("other", base_url="https://other.test", api_key="hush-4"))
    with pytest.raises(restoring.Unreachable, match=r"models\.test"):
        restoring.row_for(moved, first)
    agent = registry.load(restoring.row_for(moved, first, any_model=True))
    assert (agent.instructions, agent.model.name) == ("Yes", "other")


def test_a_rollback_takes_no_secret_parameter_to_another_url():
    def reach(record, version):
        row = restoring.row_for(record, version)
        config = registry.model_config(registry.load(row))
        return config.base_url, dict(config.parameters)

    slug, secret = declare(), {"extra_headers": {"X-Key": "hush"}}
    one, two, own = (f"https://{host}.test/@team/v1" for host in ("one", "two", "own"))
    first = versions.current(deploy(slug, base_url=one))
    second = versions.current(record := deploy(slug, base_url=two, parameters=secret))
    assert reach(record, first) == (one, {})
    assert reach(restoring.row_for(record, first), second) == (two, secret)
    record.base_url = own  # Staff may send it to a gateway.
    third, record.base_url = versions.current(record), ""
    assert reach(record, third) == (own, secret)
    with pytest.raises(restoring.Unreachable):
        reach(deploy(slug, base_url=one, parameters=secret), second)


@pytest.mark.full
@pytest.mark.skipif(connection.vendor != "postgresql", reason="SQLite has one writer")
@pytest.mark.django_db(transaction=True)
def test_workers_that_race_store_each_version_once():
    pk, start = AgentRecord.objects.create(slug="raced").pk, threading.Barrier(6)

    def number(text):
        record = AgentRecord(pk=pk, slug="raced", instructions=text)
        start.wait(30)
        try:
            return text, versions.current(record).number
        finally:
            connection.close()

    with ThreadPoolExecutor(6) as pool:
        assert sorted(n for _, n in set(pool.map(number, "aabbcc"))) == [1, 2, 3]
