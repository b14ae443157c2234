"""Code blocks, coloured by classes. The text is never changed."""

import re
import time
from collections.abc import Iterator
from functools import cache
from html import escape
from itertools import groupby
from typing import TYPE_CHECKING, Any

from markdown_it.utils import EnvType

if TYPE_CHECKING:
    from pygments.lexer import Lexer

# Some text makes a lexer's patterns quadratic. Ordinary code takes a fraction of this allowance.
MAX_SECONDS = 1
SECONDS_PER_CHAR = 10e-6
# Some patterns are quadratic in a run of white space, and one match cannot be interrupted.
MAX_SPACES = 300

# A model must not be able to choose among hundreds of seldom used lexers, or to load a plugin.
_LANGUAGES = """bash bat c c# c++ clojure cmake console cpp cs csharp css dart diff django docker
    dockerfile elixir erlang go golang graphql groovy haskell hcl html http ini java javascript
    jinja js json jsx julia kotlin latex lua make makefile markdown matlab md nginx nix objc
    objective-c ocaml perl php postgresql powershell proto protobuf ps1 py pycon python python3 r rb
    ruby rs rust scala scss sh shell sql swift terraform tex toml ts tsx typescript vue xml yaml zig
    zsh"""
_LEXERS = {name: name for name in _LANGUAGES.split()}
_LEXERS |= {"jsonc": "json", "jsonl": "json", "kt": "kotlin", "patch": "diff", "yml": "yaml"}

_LONG_GAP = re.compile(rf"(?<!\s)\s{{{MAX_SPACES + 1}}}")

_KINDS = {
    "Token.Comment": "hl-comment",
    "Token.Comment.Preproc": "hl-keyword",
    "Token.Comment.PreprocFile": "hl-string",
    "Token.Generic.Deleted": "hl-deleted",
    "Token.Generic.Heading": "hl-name",
    "Token.Generic.Inserted": "hl-inserted",
    "Token.Generic.Prompt": "hl-comment",
    "Token.Generic.Subheading": "hl-name",
    "Token.Keyword": "hl-keyword",
    "Token.Literal.Number": "hl-value",
    "Token.Literal.String": "hl-string",
    "Token.Name.Attribute": "hl-value",
    "Token.Name.Builtin": "hl-value",
    "Token.Name.Class": "hl-name",
    "Token.Name.Decorator": "hl-name",
    "Token.Name.Function": "hl-name",
    "Token.Name.Tag": "hl-name",
    "Token.Name.Variable": "hl-value",
    "Token.Operator.Word": "hl-keyword",
}
CLASSES = set(_KINDS.values())


def highlight(code: str, language: str, env: EnvType) -> str:
    """Its HTML. ``env`` holds the time that the answer's blocks have left between them."""
    name, left = _LEXERS.get(language.lower()), env.get("seconds", MAX_SECONDS)
    if not name or left <= 0 or _LONG_GAP.search(code):
        return escape(code)
    lexer, ended = _lexer(name), code if code.endswith("\n") else code + "\n"
    deadline = time.thread_time() + left + len(code) * SECONDS_PER_CHAR
    pieces = list(_pieces(lexer, ended, deadline))
    env["seconds"] = min(deadline - time.thread_time(), MAX_SECONDS)
    if "".join(text for _kind, text in pieces) != ended:
        return escape(code)
    if ended != code:
        pieces[-1] = (pieces[-1][0], pieces[-1][1][:-1])
    html = []
    for kind, run in groupby(pieces, lambda piece: piece[0]):
        text = escape("".join(piece[1] for piece in run))
        html.append(f'<span class="{kind}">{text}</span>' if kind and text else text)
    return "".join(html)


def _pieces(lexer: "Lexer", code: str, deadline: float) -> Iterator[tuple[str, str]]:
    for count, (_at, token, text) in enumerate(lexer.get_tokens_unprocessed(code)):
        if count % 16 == 0 and time.thread_time() > deadline:
            return
        if text:
            yield _kind(token), text


@cache
def _lexer(name: str) -> "Lexer":
    from pygments.lexers import get_lexer_by_name

    return get_lexer_by_name(name, startinline=True)  # PHP is mostly shown without "<?php"


@cache
def _kind(token: Any) -> str:
    return _KINDS.get(str(token)) or (_kind(token.parent) if token.parent else "")
