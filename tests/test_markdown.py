import random
import re

import pytest

from agents_app.markdown import MAX_CHARS, render, render_growing


def test_tables_strikethrough_and_code():
    html = render("| a |\n|--:|\n| ~~b~~ |\n\n```python\n1 < 2\n```")
    assert '<td align="right"><s>b</s></td>' in html
    assert '<code class="language-python"><span class="hl-value">1</span> &lt; ' in html
    assert "style" not in html


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        "<img src=x onerror=alert(1)>",
        "[a](javascript:alert(1))",
        "[a](JaVa&#115;cript:alert(1))",
        "![a](data:image/png;base64,AAAA)",
        "[a](/accounts/logout/)",
        "[a](//example.com)",
    ],
)
def test_raw_html_and_unsafe_links_are_shown_as_text(text):
    assert re.findall(r"<(\w+)", render(text)) == ["p"]


def test_an_image_becomes_a_link_that_leaks_nothing():
    assert render('![a "<b>"](https://example.com/a.png)') == (
        '<p><a href="https://example.com/a.png" target="_blank"'
        ' rel="noopener noreferrer nofollow">a "&lt;b&gt;"</a></p>\n'
    )


@pytest.mark.parametrize(
    "text",
    ["[" * 50_000, "a" * (MAX_CHARS + 1), "|a" * 300 + "\n" + "|-" * 300 + "\n" + "a\n" * 5000],
    ids=["brackets", "length", "padded table"],
)
def test_costly_text_is_shown_whole_but_not_parsed(text):
    assert render(f"<i>{text}") == f'<pre class="agents-plain">&lt;i&gt;{text}</pre>'


def test_only_the_unfinished_block_is_rendered_again():
    assert render_growing("One\n\nTwo\nand") == (
        "<p>One</p>\n",
        "<p>Two<br>\nand</p>\n",
        "Two\nand",
    )


@pytest.mark.parametrize("seed", range(40))
def test_rendering_as_text_grows_matches_rendering_it_whole(seed):
    chance = random.Random(seed)
    lines = ["", "", "", "text *a*", "1. one", "2. two", "- item", "  more", "    code", "```"]
    lines += [
        "# Title",
        "---",
        "> quote",
        "| a | b |",
        "|---|---|",
        "[a]: https://a.example",
        "[a]",
    ]
    text = chance.choice(["\n", "\r\n"]).join(chance.choices(lines, k=30))
    settled = tail = source = ""
    position = 0
    while position < len(text):
        delta = text[position : position + chance.randint(1, 8)]
        position += len(delta)
        more, tail, source = render_growing(source + delta)
        settled += more
    assert settled + tail == render(text)
