"""Text as models write it, under a strict Content-Security-Policy."""

import pytest
from playwright.sync_api import expect

from agents_app.testing import Reply

from . import axe

POLICY = "default-src 'self'; require-trusted-types-for 'script'; trusted-types agents-chat"
CODE = 'def area(r):\n\t"""In m²."""\n\treturn 3.14 * r**2 < 9  # roughly\n'
ARABIC = "مرحبا بكم في المتجر."
ANSWER = rf"""The area is \(\pi r^2\). It costs $5 and $12, and 2*3*4 is in __init__.py.

$$
\begin{{aligned}} x &= \frac{{-b \pm \sqrt{{b^2-4ac}}}}{{2a}} \\
\boxed{{y}} &= \sum_{{i=1}}^n \begin{{pmatrix}} 1 & 2 \\ 3 & 4 \end{{pmatrix}} \end{{aligned}}
$$

\[ {" + ".join(f"a_{n}" for n in range(10))} = \int_0^1 f(x)\,dx + \color{{red}} 100 \]

**提示：**请先备份。Track it at https://example.com/t/17.

{ARABIC}

- [x] Packed
- [ ] Sent

| Days | Note |
|---|---|
| Mon<br>Tue | שלום! |

```python area.py
{CODE}```
"""
# Whether the first letter of an element's last line is to the right of its last character.
RUNS_LEFT = """element => {
  const text = element.lastChild, range = new Range();
  const left = (at) => {
    range.setStart(text, at), range.setEnd(text, at + 1);
    return range.getBoundingClientRect().left;
  };
  return left(text.data.lastIndexOf("\\n") + 1) > left(text.length - 1);
}"""


@pytest.mark.parametrize("kind", ["whole-page", "embedded"])
def test_an_answer_comes_out_as_meant_live_and_after_a_reload(chat, script, tmp_path, kind):
    def add_policy(route):
        response = route.fetch()
        headers = response.headers | {"content-security-policy": POLICY}
        body = response.text().replace("whole-page", kind)
        route.fulfill(response=response, headers=headers, body=body)

    page, answer = chat.page, chat.answers
    page.context.grant_permissions(["clipboard-read", "clipboard-write", "local-network-access"])
    page.set_viewport_size({"width": 1100, "height": 1100})
    page.route(lambda url: "/chat/" in url and "/static/" not in url, add_policy)
    page.reload()
    script.on(f"Hello\n{ARABIC}", Reply(ANSWER, delay=0.002))
    chat.say(f"Hello\n{ARABIC}")
    expect(chat.button("Regenerate")).to_be_visible()
    expect(answer).to_contain_text("# roughly")

    expect(answer.locator("math")).to_have_count(3)
    expect(answer.locator("math[display]").first).to_have_css("math-style", "normal")
    expect(answer.locator("mtable").first).to_have_css("math-style", "normal")
    page.wait_for_function("() => [...document.fonts].some((font) => font.status === 'loaded')")
    root = answer.locator("msqrt")
    assert root.bounding_box()["width"] > root.locator("> *").bounding_box()["width"] + 5
    expect(answer).to_contain_text("It costs $5 and $12, and 2*3*4 is in __init__.py.")
    expect(answer.locator("strong")).to_have_text("提示：")
    expect(answer.get_by_role("link")).to_have_attribute("href", "https://example.com/t/17")
    expect(answer.get_by_role("checkbox", name="Packed")).to_be_checked()
    assert answer.get_by_role("cell").first.inner_text().split("\n") == ["Mon", "Tue"]
    for element in (answer.get_by_text(ARABIC), answer.get_by_role("cell").last, chat.questions):
        assert element.evaluate(RUNS_LEFT)
    expect(answer.locator("p").first).to_have_css("direction", "ltr")
    expect(chat.input).to_have_css("unicode-bidi", "plaintext")
    expect(answer.locator(".hl-keyword").first).to_have_css("color", "rgb(179, 32, 60)")
    expect(answer.locator(".ac-code-bar")).to_contain_text("python area.py")
    live = answer.inner_html()
    chat.photograph(tmp_path / "text")

    if kind == "whole-page":
        assert axe.violations(page, ".ac-prose", axe.VIEWS[::3]) == []
        page.reload()
        expect(answer).to_contain_text("# roughly")
        assert answer.inner_html() == live
        page.emulate_media(color_scheme="dark")
        expect(answer.locator(".hl-keyword").first).to_have_css("color", "rgb(255, 148, 146)")
    chat.button("Copy code").click()
    expect(chat.button("Copy code")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == CODE
