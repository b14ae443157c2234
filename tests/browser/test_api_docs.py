import json

from tests.stack.fixtures import sign_in


def test_the_docs_can_start_a_run_and_load_nothing_from_elsewhere(site, page, tmp_path):
    sign_in(page, site.url, "bob", site.user("bob"))
    page.wait_for_url("**/chat/**")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(f"{site.url}/api/v1/docs/")
    operation = page.locator("#operations-runs-runs_create")
    operation.click()
    operation.get_by_role("button", name="Try it out").click()
    operation.locator("textarea").fill(json.dumps({"agent": "assistant", "input": "Hello"}))
    with page.expect_response("**/api/v1/runs/**") as reply:
        operation.get_by_role("button", name="Execute").click()
    assert reply.value.status == 202
    page.screenshot(path=tmp_path / "docs.png", full_page=True)
    assert all(url.startswith((site.url, "data:")) for url in requested)
