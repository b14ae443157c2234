"""The Markdown parser with our rules, and the HTML of the tokens that need their own.

``env`` may have ``colours=False`` for plain code, and ``mail=True`` for no MathML and no controls.
"""

import re
from collections.abc import Sequence
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from . import blocks, code, finishing, formulas, inline, links, mathml

_LINKABLE = re.compile(r"(https?://|mailto:)", re.IGNORECASE)


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:  # noqa: N802
        return _LINKABLE.match(url) is not None


def _image(token: Token, env: Any) -> str:
    """A link, because fetching an image would send its address, and any secret in it, unasked."""
    source = str(token.attrs["src"])
    return f'<a href="{escape(source)}">{escape(token.content or source)}</a>'


def _cell(token: Token, env: Any) -> str:
    """Alignment as an attribute, since a strict Content-Security-Policy forbids inline style."""
    side = str(token.attrs.get("style", "")).removeprefix("text-align:")
    return f"<{token.tag}{_attributes({'align': side, 'dir': token.attrs.get('dir')})}>"


def _fence(token: Token, env: Any) -> str:
    language, _space, caption = " ".join(token.info.split()).partition(" ")
    if token.info.strip() == "math" and _is_closed(token) and (html := _typeset(token, env)):
        return f"<p>{html}</p>\n"
    html = code.highlight(token.content, language if env.get("colours", True) else "", env)
    attributes = {"class": language and f"language-{language}", "title": caption}
    return f"<pre><code{_attributes(attributes)}>{html}</code></pre>\n"


def _is_closed(fence: Token) -> bool:
    start, end = fence.map or (0, 0)
    return fence.content.endswith("\n") and end - start == fence.content.count("\n") + 2


def _typeset(token: Token, env: Any) -> str | None:
    if not token.content.strip() or env.get("mail"):
        return None
    return mathml.typeset(token.content, display=bool(token.info))


def _formula(token: Token, env: Any) -> str:
    if not (html := _typeset(token, env)):
        written = escape(token.markup).replace("\n", "<br>\n")
        html = f'<code class="agents-latex">{written}</code>'
    return f"<p>{html}</p>\n" if token.block else html


def _task(token: Token, env: Any) -> str:
    if env.get("mail"):
        return "<label>☑ " if token.info else "<label>☐ "
    return f"<label><input disabled{' checked' if token.info else ''}> "


def _empty_link(token: Token, env: Any) -> str:
    return f"{escape(token.content)}</a>"


def _attributes(values: dict[str, Any]) -> str:
    return "".join(f' {name}="{escape(value)}"' for name, value in values.items() if value)


def _build() -> MarkdownIt:
    # Without reference links, a block renders the same whatever follows it, and one long address
    # cannot be multiplied into a huge page.
    parser = _Parser("commonmark", {"html": False, "breaks": True})
    parser.enable(["table", "strikethrough"]).disable("reference")

    parser.block.ruler.at("table", blocks.table, {"alt": ["paragraph"]})
    parser.block.ruler.before("fence", "example", blocks.example)
    parser.block.ruler.before("fence", "formula", formulas.block, {"alt": ["paragraph"]})
    parser.block.ruler.before("blockquote", "too_deep", blocks.too_deep)
    parser.block.ruler.before("fence", "not_a_marker", blocks.not_a_marker)
    for rule in (links.with_scheme, formulas.inline, inline.literal, inline.delimiters):
        parser.inline.ruler.before("escape", rule.__name__, rule)
    parser.core.ruler.before("inline", "tasks", finishing.tasks)
    parser.core.ruler.after("inline", "text", finishing.text)  # while escapes are still apart
    parser.core.ruler.push("numbers", finishing.numbers)
    parser.core.ruler.push("directions", finishing.directions)

    writers = {"image": _image, "th_open": _cell, "td_open": _cell, "fence": _fence}
    writers |= {"formula": _formula, "task_open": _task, "empty_link_close": _empty_link}

    def write(renderer: Any, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
        return writers[tokens[index].type](tokens[index], env)

    for name in writers:
        parser.add_render_rule(name, write)
    return parser


parser = _build()
