"""Makes links of bare addresses. A name such as ``setup.py`` is not one."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from .inline import CJK

# Chinese and Japanese follow an address with no space, so they are part of it only as a segment.
_CHAR = (
    rf"(?:[^\W{CJK}]|[-.~:/?#@!$&'+,;=%\u0300-\u036f\u0900-\u0dff\u0e00-\u0eff]|\*(?=[\w/])(?<!\*\*)"
    rf"|(?<=[/=#_(+{CJK}-])(?=\w)[{CJK}])"
)
_REST = rf"(?:{_CHAR}|\({_CHAR}*+\)|\[{_CHAR}*+\])*+"
_AFTER_SCHEME = re.compile(rf"://(?:\w|\[[0-9a-f:]++\]){_REST}")
_SCHEME = re.compile(r"(?<![A-Za-z0-9])https?\Z", re.IGNORECASE)
_HOST = r"[A-Za-z][A-Za-z0-9-]*+(?:\.[A-Za-z0-9-]++)++"
_NO_SCHEME = re.compile(
    rf"(?<![A-Za-z0-9_.+@/:\\-])(?:www\.(?={_HOST}){_REST}"
    rf"|(?P<mailbox>[A-Za-z0-9_.+-]++@){_HOST}(?<=[A-Za-z]{{2}})(?!:\S))"
)
_PUNCTUATION = ".,:;!?'~"


def with_scheme(state: StateInline, silent: bool) -> bool:
    """It reads the source, so that no part of the address is taken for a mark."""
    if silent or state.linkLevel or not state.src.startswith("://", state.pos):
        return False
    scheme = _SCHEME.search(state.pending[-6:])
    if not scheme or not (rest := _AFTER_SCHEME.match(state.src, state.pos, state.posMax)):
        return False
    in_italics = any(each.open and each.marker == ord("_") for each in state.delimiters[-4:])
    address = scheme[0] + rest[0].rstrip(_PUNCTUATION + "_" * in_italics)
    state.pending = state.pending[: -len(scheme[0])]
    state.push("link_open", "a", 1).attrs = {"href": state.md.normalizeLink(address)}
    state.push("text", "", 0).content = address
    state.push("link_close", "a", -1)
    state.pos += len(address) - len(scheme[0])
    return True


def without_scheme(parser: MarkdownIt, tokens: list[Token]) -> Iterator[Token]:
    """The tokens, with links for "www." and e-mail addresses."""
    depth = 0
    for token in tokens:
        depth += token.nesting if token.tag == "a" else 0
        text, done = token.content, 0
        if token.type != "text" or depth or not ("@" in text or "www." in text):
            yield token
            continue
        for match in _NO_SCHEME.finditer(text):
            address = match[0].rstrip(_PUNCTUATION)
            href = parser.normalizeLink(("mailto:" if match["mailbox"] else "https://") + address)
            yield Token("text", "", 0, content=text[done : match.start()])
            yield Token("link_open", "a", 1, attrs={"href": href})
            yield Token("text", "", 0, content=address)
            yield Token("link_close", "a", -1)
            done = match.start() + len(address)
        yield Token("text", "", 0, content=text[done:])
