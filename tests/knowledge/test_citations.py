import json

import pytest

from agents_app import Citation, ToolResult, TurnRefused, tool
from agents_app.agents.base import declared_agents
from agents_app.engine.lease import LeaseLost
from agents_app.services import turns
from agents_app.testing import Call, ScriptedModel, run_until_idle
from agents_app.turns.calls import execution
from tests.api.conftest import Api
from tests.engine.support import logged
from tests.turns.support import ask, crash, declare, tool_results

from .support import sources

REFUNDS = Citation(title="Refunds", url="/help/refunds/")


def citing(*citations, **options):
    return tool(name="look", **options)(lambda: ToolResult("Five days.", citations=citations))


def cite(owner, *tools, **attributes):
    with ScriptedModel(Call("look"), "Five days [Refunds] [Invented].") as model:
        run = ask(owner, declare(*tools, **attributes))
    assert run.status == "completed"
    return run, tool_results(model.requests[1])


@pytest.mark.parametrize("atomic", [False, True])
def test_citations_are_source_parts_in_rest_and_in_the_export(owner, atomic):
    run, results = cite(owner, citing(REFUNDS, Citation("Handbook"), REFUNDS, atomic=atomic))
    assert results == ["Five days."]
    call = run.tool_calls.get().id
    details = {"providerMetadata": {"agents": {"toolCallId": call}}}
    expected = [
        {"type": "source-url", "url": REFUNDS.url, "title": "Refunds", "sourceId": f"{call}-1"},
        {
            "type": "source-document",
            "mediaType": "text/plain",
            "title": "Handbook",
            "sourceId": f"{call}-2",
        },
    ]
    assert sources(run) == [part | details for part in expected]
    api, conversation = Api(owner), f"conversations/{run.conversation_id}"
    assert api.get(f"{conversation}/messages/").text.count("source-url") == 1
    assert b"/help/refunds/" in b"".join(api.get(f"{conversation}/export/?as=markdown"))


def test_only_a_web_address_is_a_link():
    unsafe = ["javascript:x", " JavaScript:x", "java\tscript:x", "\x01javascript:x", "data:,x"]
    assert [Citation("A", url).link for url in [*unsafe, "/" + "a" * 2000, None]] == [""] * 7
    assert Citation("A", "https://[host]/a").link == ""
    safe = ["HTTPS://example.com/a:b", "/a?at=1:2", "help/refunds"]
    assert [Citation("A", url).link for url in safe] == safe
    for wrong in ("Refunds", ["Refunds"], [{"title": "Refunds"}]):
        with pytest.raises(TypeError, match="list of Citation"):
            ToolResult("", citations=wrong)


def test_a_hidden_or_withheld_result_cites_nothing(owner):
    def refuse(self, call, result, ctx):
        raise TurnRefused("No.")

    cite(owner, citing(REFUNDS, visible=False))
    cite(owner, citing(REFUNDS), after_tool=refuse)
    cite(owner, citing(REFUNDS), after_tool=lambda self, call, result, ctx: call.citations.clear())
    assert REFUNDS.url not in json.dumps(logged())
    run, results = cite(owner, citing(REFUNDS), after_tool=lambda *args: "Changed.")
    assert results == ["Changed."] and len(sources(run)) == 1


def test_citations_outlast_a_crash_and_a_regenerate(owner, monkeypatch):
    def die(*args):
        raise LeaseLost

    with ScriptedModel(Call("look"), "One.", "Two."):
        with monkeypatch.context() as patch:
            supervise = execution._supervise
            patch.setattr(execution, "_supervise", lambda *args: die(supervise(*args)))
            run = ask(owner, declare(citing(REFUNDS)))
        crash(run)
        run_until_idle()
        (before,) = sources(run)
        again = turns.regenerate(run.conversation).run
        run_until_idle()
    assert sources(again) == [before]


@pytest.mark.parametrize(
    ("options", "hooks", "count"),
    [({}, {}, 1), ({}, {"after_tool": lambda *args: None}, 1), ({"visible": False}, {}, 0)],
)
def test_a_parent_cites_what_its_sub_agent_did(owner, options, hooks, count):
    child = declared_agents[declare(citing(REFUNDS, **options), description="Looks.")]
    with ScriptedModel(Call(child.slug, task="Look"), Call("look"), "Found.", "Five days."):
        run = ask(owner, declare(child.as_tool(), **hooks))
    assert run.output == "Five days."
    assert [part["url"] for part in sources(run)] == [REFUNDS.url] * count
