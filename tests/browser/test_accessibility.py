"""axe-core finds nothing serious in the main states: light and dark, on a phone and a desktop."""

import pytest
from playwright.sync_api import expect

from agents_app.testing import Call, Fail, Reply
from benchmarks.stack import Embedded

from .axe import violations
from .support import parcel

WIDE = "wide_" * 40
RICH = rf"""## Your order

It is **late** [1]. See https://example.com/t/17, `A-17` and \(\pi r^2\).

$${" + ".join(["x^2"] * 40)}$$

- [x] Packed
- [ ] Sent

> A quotation

| Item | Code |
|---|---|
| Tent | {WIDE} |

```python
def total(items):  # a comment
    return sum(items) * 2, "{WIDE}"
```"""


@pytest.fixture(scope="module")
def site(script):
    with Embedded(settings="tests.browser.widget_settings", env=script.env) as site:
        site.start_web()
        yield site


@pytest.fixture
def check(chat, tmp_path):
    """Looks at a state. The test fails at its end, with what was found in all of them."""
    found = []

    def check(state):
        found.extend(f"{state}, {each}" for each in violations(chat.page))
        chat.page.screenshot(path=tmp_path / f"{state}.png")

    yield check
    assert not found, "\n".join(found)


@pytest.mark.parametrize("place", ["chat", "inline", "bubble"])
def test_a_conversation(chat, script, site, check, tmp_path, place):
    page = chat.page
    calls = [Call("find_article"), Call("draw_chart"), Call("scout_later", task="Errand")]
    script.on("Order", Reply(reasoning="Let me see.", calls=[*calls, Call("refund_order")]))
    script.on("A file", RICH)  # the chart follows the results, in a user message
    script.on("Errand", parcel())
    script.on("Fail", Fail(401, "Bad key"))
    script.on("Count", Reply("Counting.", calls=[Call("count_boxes", until=str(tmp_path / "go"))]))
    page.goto(f"{site.url}/{place}/")
    if place == "bubble":
        chat.button("Open the chat").click()
    expect(chat.input).to_be_visible()
    check("new")

    chat.say("Order")
    expect(chat.button("Regenerate")).to_be_visible()
    expect(chat.button("Approve")).to_be_visible()
    chat.button("Bad answer").click()
    expect(page.get_by_label("Comment on this answer")).to_be_visible()
    chat.say("Fail")
    expect(chat.failure).to_be_visible()
    chat.say("Count")
    expect(page.get_by_role("progressbar")).to_be_visible()
    chat.say("Queued")
    expect(chat.button("Withdraw")).to_be_visible()
    chat.input.fill("A draft")
    page.locator(".ac-column details").evaluate_all("all => all.forEach((d) => d.open = true)")
    check("busy")
    (tmp_path / "go").touch()
    chat.button("Stop").click()


def test_editing_the_list_and_the_dialogs(chat, check):
    page = chat.page
    chat.say("Birds")
    chat.expect_finished("Re: Birds")
    chat.button("Regenerate").click()
    expect(chat.button("Previous version")).to_be_visible()
    chat.button("Edit message").click()
    page.get_by_role("searchbox").fill("birds")
    expect(page.get_by_text("Matches shown: 1")).to_be_visible()
    check("editing")
    page.get_by_role("searchbox").press("Escape")
    for dialog in ("Rename", "Export", "Delete"):
        page.locator(".ac-history a").hover()
        page.get_by_role("button", name=f"{dialog} “").click()
        check(dialog)
        page.keyboard.press("Escape")
    page.set_viewport_size({"width": 390, "height": 800})
    chat.button("Show conversations").click()
    assert violations(page, views=[("light", 390), ("dark", 390)]) == []
