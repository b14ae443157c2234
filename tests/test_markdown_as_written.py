"""Text as models write it: it comes out as meant, and none of it is lost to markup."""

import random
import re
import subprocess
import sys
from html import unescape

import pytest

from agents_app import markdown
from agents_app.chat.incremental_html import IncrementalHtml
from agents_app.markdown import code, mathml, render, render_for_mail, shown_text
from tests.chat.support import Reader

AS_WRITTEN = r"""
$5 and $12
$5-$10
US$5 or 4$
$5 (about 4$)
$HOME/$USER
${a}/${b}
from $$ to $$$
2*3*4
a*b*c
x**2 + y**2
(a+b)*(c+d)*e
COUNT(*) and COUNT(*)
src/**/*.ts
*.*
__init__
pkg/__main__.py
__FILE__
snake_case_name
C:\Users\_me\.git\*.txt
C:\Program Files\_old\
\\server\share\$x
%APPDATA%\.cache
..\.env
\d+\.\d+
List<T>
<br>
setup.py
git@example.com:a/b.git
https://example.com/a_b_/__init__?x=1&copy=1&reg;y
[^1]
arr[0](x)
\(\unknown{a_1}*b*\)
""".strip().splitlines()
LINES = ["1986.", "1986. A good year", "[^1]: A note", '[a]: https://example.com "A"', "+", "#"]
LINES += ["$$\n\\unknown\n- a\n=\n$$", "run \\\nmore", "\\]"]
MARKED = [r"\(\pi r^2\)", "$x_1$", "**提示：**请", "`a|b`", "www.example.com", "مرحبا", "*so*"]
BLOCKS = ["$$\na\n- b\n$$", "\\[\nx^2\n\\]", "- [x] done\n- [ ] مرحبا", "3. a\n7. b", "> q"]
BLOCKS += ["```md\nRun:\n```\nls\n```\n\n```py\nx = 1\n```\n```", "| a |\n|---|\n| b<br>c | d |"]
BLOCKS += ['```python\ndef f():\n    """A\n\n    b"""\n```', "$$", "```", "```math\na\n\n+ b\n```"]


def brief(text):
    return re.sub(r' (target|rel)="[^"]*"|\n', "", render(text))


def words(text):
    return " ".join(text.split())


def test_all_usual_delimiters_are_typeset():
    area = "<mi>π</mi><msup><mi>r</mi><mn>2</mn></msup></math>"
    for text in (r"\(\pi r^2\)", r"$\pi r^2$", r"$ \pi r^2 $"):
        assert brief(f"面积{text}。") == f"<p>面积<math>{area}。</p>"
    for opening, closing in (("$$", "$$"), (r"\[", r"\]")):
        for shape in ("{}{}{}", "{}\n{}\n{}", "So {} {} {}.", "- So:\n  {}\n  {}\n  {}\n  Next"):
            assert f'<math display="block">{area}' in render(
                shape.format(opening, r"\pi r^2", closing)
            )
    assert f'<math display="block">{area}' in render("```math\n\\pi r^2\n```")
    for unfit in ("```math\nx^2", "```math\nx^2\n", "```math\n\\unknown\n```"):
        assert '<code class="language-math">' in render(unfit)
    assert "<li>" not in render("So:\n$$\na\n- b\n=\nc\n$$")
    assert words(shown_text(r"$5 for $x$, \(50% y\) \[1\]")) == "$5 for x , 50%y [1]"
    for text in (r"$$a &= b \\[2pt] c &= d \tag{7}$$", "\\begin{align}\na &= b\n\\end{align}"):
        assert '<mtd class="tex-right tex-tight-right">' in render(text)
    assert "math" not in render_for_mail("$x^2$") and "$x^2$" in render_for_mail("$x^2$")


def test_a_formula_makes_no_link_style_or_script_and_its_cost_is_bounded():
    refused = [r"\href{https://example.com}{x}", r"\eqref{a}", r"\style{color:red}{x}", r"\frac{"]
    refused += [r"\hspace{9999em}"]
    refused += [r"\newcommand{\a}{\a\a}\a", "{" * 31 + "x" + "}" * 31]
    refused += [r"\not" * 900 + " x", r"\}{" * 31 + "x" + "}" * 31]
    for latex in (*refused, "x" * (mathml.MAX_CHARS + 1)):
        assert brief(rf"\({latex}\)") == rf'<p><code class="agents-latex">\({latex}\)</code></p>'
    for latex in (
        r"\color{red}x",
        r"\text{</math><script>}",
        r"\begin{align}x\label{a}\end{align}",
    ):
        html = render(f"$${latex}$$")
        assert "<math" in html and not re.search(r"style=\"[^tf]|<script| id=", html)


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("**提示：**请先备份。", "<strong>提示：</strong>请先备份。"),
        (
            "これは**「重要」**です~~（旧）~~の",
            "これは<strong>「重要」</strong>です<s>（旧）</s>の",
        ),
        ("**a**/**B**old _c_ __d e__", "<strong>a</strong>/<strong>B</strong>old <em>c</em>"),
        (
            "At https://example.com/t/17.",
            '"https://example.com/t/17">https://example.com/t/17</a>.',
        ),
        ("见https://example.com/a，或https://example.com查看", "/a</a>，或<a "),
        ("https://example.com查看", ">https://example.com</a>查看"),
        ("(https://example.com/wiki/東京_(a))", "/東京_(a)</a>)"),
        ("**https://example.com**", ">https://example.com</a></strong>"),
        ("[https://example.com/a](https://example.com/b)", '/b">https://example.com/a</a></p>'),
        ("[](https://example.com)", ">https://example.com</a>"),
        ("www.example.com, a@example.com.", '</a>, <a href="mailto:a@example.com">a@example.com<'),
        ("- [x] a\n- [ ] b", '<label><input disabled="" checked="" type="checkbox"> a</label>'),
        ("| a |\n|---|\n| Mon<br>Tue `<br>` |", "<td>Mon<br>Tue <code>&lt;br&gt;</code></td>"),
        ("| a | b |\n|---|---|\n| `x|y` | 2 | 3 |", "<td><code>x|y</code></td><td>2 | 3</td>"),
        ("| a | b |\n|---|---|\n| $|x|$ | 2 |", "</math></td><td>2</td>"),
        ("3. a\n7. b", '<ol start="3"><li>a</li><li value="7">b</li>'),
        ("```text a.txt\n```", '<code class="language-text" title="a.txt">'),
        ("```text\tac-dock\n```", '<code class="language-text" title="ac-dock">'),
        ("Hello\n\n`x` مرحبا", '<p>Hello</p><p dir="rtl">'),
        ("- שלום\n- Hello", '<ul dir="rtl"><li>שלום</li><li dir="ltr">Hello</li>'),
        ("| a |\n|---|\n| שלום |", '<td dir="rtl">'),
    ],
)
def test_it_comes_out_as_meant(text, html):
    assert html in brief(text)


@pytest.mark.parametrize(
    "shape", ["{pmatrix}", "{cases}", "{eqnarray*}", "$${split}$$", "${smallmatrix}$"]
)
def test_an_environment_is_typeset(shape):
    html = render(re.sub("{.*}", r"\\begin\g<0> a & b \\\\ c & d \\end\g<0>", shape))
    assert html.count("<mtr>") == 2


def test_deep_nesting_loses_no_text():
    items = "".join(f"{'  ' * depth}- item{depth}\n" for depth in range(15))
    assert re.findall(r"item(\d+)", render(items)) == [str(depth) for depth in range(15)]
    assert words(shown_text(">" * 30 + " deep")) == ">" * 12 + " deep"


def test_code_with_a_long_run_of_white_space_is_not_coloured():
    assert "hl-" in render(f"```c\nint{' ' * code.MAX_SPACES}x;")
    assert "hl-" not in render(f"```c\nint {' ' * code.MAX_SPACES}x;")


def test_code_is_coloured_and_keeps_its_exact_text(monkeypatch):
    example = "\n# Use\n```python\nif 1 < 2:\n\tpass  \n```\nRun:\n```\nls\n```\n"
    html = render(f"```markdown\n{example}```\n\nAfter")
    assert unescape(re.sub("<[^>]*>", "", html)) == f"{example}\nAfter\n"
    assert html.endswith("<p>After</p>\n")
    assert '<span class="hl-keyword">if</span>' in render("```Python\nif x")
    assert words(shown_text("```python\nf(x.y)\n```\n$mc^2$")) == "f(x.y) mc2"
    monkeypatch.setattr(code, "MAX_SECONDS", 1e-12)
    monkeypatch.setattr(code, "SECONDS_PER_CHAR", -1)
    assert brief("```python\nif x") == '<pre><code class="language-python">if x</code></pre>'


@pytest.mark.full
def test_every_language_has_a_lexer_and_none_is_loaded_for_plain_text():
    for name in code._LEXERS:
        html = render(f'```{name}\n\ufeffif (a < 1) "é" # b\n```')
        assert unescape(re.sub("<[^>]*>", "", html)) == '\ufeffif (a < 1) "é" # b\n\n'
    program = "from agents_app.markdown import render; import sys; render('$5 `a`');"
    program += "assert not {'pygments.lexer', 'math_core'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("seed", range(4))
def test_no_character_is_lost_to_markup(seed):
    chance = random.Random(seed)
    for _ in range(40):
        line = " and ".join(["So", *chance.choices(AS_WRITTEN, k=4), "on"])
        shape = chance.choice(["{}", "- {}", "> {}", "## {}", "**{}**", "| |\n|---|\n| {} | x |"])
        if "|" in shape:
            line = line.replace("<br>", "")
        lines = chance.sample(LINES, 2)
        shown = shown_text("\n\n".join([lines[0], shape.format(line), lines[1]]))
        assert words(shown) == words(f"{lines[0]} {line} {'| x' * ('|' in shape)} {lines[1]}")


@pytest.mark.parametrize("seed", range(6))
def test_an_answer_looks_the_same_at_every_point_of_its_stream(seed):
    chance = random.Random(seed)
    pieces = chance.choices([*AS_WRITTEN[::4], *LINES, *MARKED * 2, *BLOCKS * 2], k=20)
    text = "".join(piece + chance.choice([" ", "\n", "\n\n", "\n\n"]) for piece in pieces)
    growing, reader, at = IncrementalHtml(), Reader(), 0
    while at < len(text):
        more = text[at : at + chance.randint(1, 14)]
        at += len(more)
        reader.apply(growing.add(more))
        assert reader.html == markdown.render(text[:at]), text[:at]


def test_plain_words_stream_as_the_parser_would_render_them():
    chance = random.Random(0)
    pieces = [*" .,:;!?'\"()/%+=#-1aéЖ提。\u2019\xa0\u3000\u2028ש<&$@_", "www.", "https://", "a.bc"]
    for _ in range(600):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 5)))
        for start in ("", "A "):
            assert markdown.render_growing(start + text)[1] == render(start + text)
    assert markdown.render_growing("1. a\n\nThen")[2] == "Then"
