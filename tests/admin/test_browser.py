from agents_app.services import turns
from agents_app.testing import Call, Fail, Reply

from .support import HOSTILE, ask, url

ANSWER = (
    "## Stock\nWe have **41**:\n\n- small\n- large\n\n```\norder(9)\n```\n\n|a|b|\n|-|-|\n|1|2|"
)


def test_every_page_works_under_a_strict_policy(page, live_server, owner, storeman, shoot):
    thinking = Reply(reasoning="Let me count.", calls=[Call("stock_level", item="nails")])
    run = ask(owner, "How many nails are left?", Fail(503), thinking, ANSWER)
    ask(owner, HOSTILE, Call("stock_level"), HOSTILE)
    queued = turns.regenerate(run.conversation).run
    problems = []
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("console", lambda line: "Security Policy" in line.text and problems.append(line.text))

    def strict(route):
        response = route.fetch(max_redirects=0)
        policy = {"Content-Security-Policy": "default-src 'self'"}
        route.fulfill(response=response, headers=response.headers | policy)

    page.emulate_media(color_scheme="dark")
    page.route(f"{live_server}/admin/agents_app/**", strict)
    for model, view, obj in [
        ("agentrecord", "changelist", None),
        ("agentrecord", "change", storeman),
        ("agentrecord", "delete", storeman),
        ("conversation", "changelist", None),
        ("conversation", "change", run.conversation),
        ("run", "changelist", None),
        ("run", "change", run),
    ]:
        assert page.goto(f"{live_server}{url(model, view, obj)}").ok
        shoot(f"{model}-{view}")
    thought = page.locator("div.agents-text", has_text="Let me count.")
    assert not thought.is_visible()
    page.locator("details", has=thought).last.get_by_text("Reasoning", exact=True).click()
    assert thought.is_visible()

    page.goto(f"{live_server}{url('run', 'change', queued)}")
    shoot("run-queued")
    page.get_by_role("button", name="Cancel this run").click()
    page.get_by_role("button", name="Yes").click()
    page.get_by_text("Cancelled 1 run.").wait_for()
    page.goto(f"{live_server}{url('apitoken', 'add')}")
    page.get_by_role("button", name="Save").click()
    assert page.locator(".agents-secret").inner_text().startswith("dda_")
    shoot("apitoken-created")
    page.get_by_role("link", name="Back to the tokens").click()
    page.locator("#result_list").wait_for()
    shoot("apitoken-changelist")
    assert problems == []
