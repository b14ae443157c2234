"""Renders untrusted Markdown as safe HTML, for the chat page and the admin alike."""

import re
from html import unescape

import nh3
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe
from markdown_it.token import Token

from . import code, mathml
from .parser import parser as _parser

# Past either limit, text is shown as it was written. The parser's cost follows the punctuation.
MAX_CHARS = 200_000
MAX_MARKUP = 20_000
MAX_TABLE_CELLS = 20_000

_MARKUP = re.compile(r"[\n*_~`|<>\[\]&\\]")
# One line of left-to-right words, with nothing that any rule or the sanitiser would change.
_WORDS = re.compile(
    r"(?=[^\W\d])(?!.*(?:://|www\.))"
    r"[A-Za-z0-9 .,:;!?'\"()/%+=#\u00a1-\u052f\u2010-\u2027\u3001-\ud7a3\uff01-\uff5e-]++"
)
_INLINE_TAG = re.compile(r"</?(?:a|b|code|em|i|s|span|strong|m[ino]|mrow|msu[bp])\b[^>]*>")
_TAG = re.compile(r"<[^>]*>")

_BLOCKS = {"blockquote", "h1", "h2", "h3", "h4", "h5", "h6", "li", "ol", "p", "table", "ul"}
_cleaner = nh3.Cleaner(
    tags={"a", "b", "br", "code", "em", "hr", "i", "input", "label", "pre", "s", "span", "strong"}
    | {"tbody", "td", "th", "thead", "tr", *_BLOCKS, *mathml.TAGS},
    attributes={
        **{tag: {"dir"} for tag in _BLOCKS},
        **dict.fromkeys(mathml.TAGS, mathml.ATTRIBUTES),
        "a": {"href", "title"},
        "code": {"class", "title"},
        "input": {"checked", "disabled", "type"},
        "li": {"dir", "value"},
        "ol": {"dir", "start"},
        "td": {"align", "dir"},
        "th": {"align", "dir"},
    },
    allowed_classes={"span": code.CLASSES, "mtd": set(mathml.CELL_CLASSES.values())},
    url_schemes={"http", "https", "mailto"},
    link_rel="noopener noreferrer nofollow",
    set_tag_attribute_values={"a": {"target": "_blank"}, "input": {"type": "checkbox"}},
)


def render(text: str) -> SafeString:
    """HTML that is safe to put in a page. Raw HTML in ``text`` is shown, not obeyed."""
    return plain(text) if too_costly(text) else _html(_parser.parse(text))


def render_for_mail(text: str) -> SafeString:
    """Mail programs drop MathML, controls and classes, so formulas stay as they were written."""
    return plain(text) if too_costly(text) else _html(_parser.parse(text), colours=False, mail=True)


def shown_text(text: str) -> str:
    """What a reader sees of it, with spaces between blocks."""
    if too_costly(text):
        return text
    html = _html(_parser.parse(text), colours=False)
    return unescape(_TAG.sub(" ", _INLINE_TAG.sub("", html)))


def render_growing(text: str) -> tuple[SafeString, SafeString, str]:
    """Render text to which more will be appended.

    Returns the HTML of the blocks that can no longer change, the HTML of the rest, and the
    source of the rest, which is all that need be passed next time.
    """
    if len(text) <= MAX_CHARS and _WORDS.fullmatch(text):
        return SafeString(), SafeString(f"<p>{text.rstrip()}</p>\n"), text
    if too_costly(text):
        return SafeString(), plain(text), text
    tokens = _parser.parse(text)
    lines = re.split(r"(?<=\n)|(?<=\r)(?!\n)", text)
    for index in range(len(tokens) - 1, 0, -1):
        token = tokens[index]
        if token.level == 0 and token.map:
            start = token.map[0]
            # An unfinished first line may yet join the block above: "2" becomes "2. Two".
            stands_apart = start < len(lines) - 1 or lines[start][:1].isalpha()
            if stands_apart and not lines[start - 1].strip(" \t\r\n"):
                return _html(tokens[:index]), _html(tokens[index:]), "".join(lines[start:])
    return SafeString(), _html(tokens), text


def count_markup(text: str) -> int:
    return len(_MARKUP.findall(text))


def too_costly(text: str) -> bool:
    if len(text) > MAX_CHARS or count_markup(text) > MAX_MARKUP:
        return True
    # Short rows are padded to the width of the header, so cells can far outnumber characters.
    cells = 0
    for block in re.split(r"\n\s*\n", text):
        rows = block.splitlines() or [""]
        cells += len(rows) * max(row.count("|") for row in rows)
    return cells > MAX_TABLE_CELLS


def plain(text: str) -> SafeString:
    return format_html('<pre class="agents-plain">{}</pre>', escape(text))


def _html(tokens: list[Token], **env: bool) -> SafeString:
    html = _parser.renderer.render(tokens, _parser.options, env)
    return mark_safe(_cleaner.clean(html))  # noqa: S308
