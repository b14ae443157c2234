"""What is exported shows the same in a plain CommonMark program, and leaves what follows alone."""

import pytest
from markdown_it import MarkdownIt

from agents_app.markdown.portable import contained, verbatim


def html_of(piece):
    html = MarkdownIt().render(f"{piece}\n\n## Next")
    assert html.endswith("<h2>Next</h2>\n")
    return html


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("```html\n<b>", '<code class="language-html">&lt;b&gt;\n</code>'),
        ("~~~~\na\n```", "<code>a\n```\n</code>"),
        ("```", "<code>"),
        ("1. Run:\n   ```\n   <a>", "<code>&lt;a&gt;\n"),
        (
            "```markdown\nSo:\n```py\nx\n```\n```\nDone",
            "So:\n```py\nx\n```\n</code></pre>\n<p>Done",
        ),
        ("<!-- open", "&lt;!-- open"),
        ("<script\nx", "&lt;script"),
        ("A List<String> or `List<T>`", "List&lt;String&gt; or <code>List&lt;T&gt;</code>"),
        ("![pixel](https://example.com/p)", '<p><a href="https://example.com/p">pixel</a>'),
        ("<https://example.com>", '<a href="https://example.com">'),
        ("| Mon<br>Tue |", "Mon<br>Tue"),
    ],
)
def test_an_answer(text, shown):
    assert shown in html_of(contained(text))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("One\nTwo", "<p>One<br />\nTwo</p>"),
        ("2*3*4", "2*3*4"),
        ("Title\n===", "Title\n==="),
        ("````\n## You", "````\n## You"),
    ],
)
def test_typed_text(text, shown):
    assert shown in html_of(verbatim(text))
