"""Finds formulas, and tells them from prices, shell variables and escaped brackets.

A ``formula`` token has the LaTeX as its ``content``, all that was written as its ``markup``, and
"display" or nothing as its ``info``.
"""

import re

from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

# Each stops at the next opening mark, so that unclosed ones cost no more than one pass.
_INLINE = re.compile(
    r"""\\\( (?P<round> (?:[^\\`]|\\[^()])++ ) \\\)
    | \\\[ (?P<square> (?:[^\\`]|\\[^\[\]])++ ) \\\]
    | (?<!\$) \$\$ (?P<double> (?:[^\\$`]|\\.)++ ) \$\$ (?!\$)
    | (?<![$A-Za-z0-9]) \$ (?P<single> (?:[^\\$`\n]|\\.)++ ) \$
      (?! [0-9{] | (?!(?:th|s)\b)[A-Za-z] )""",
    re.VERBOSE | re.DOTALL,
)
_OPENING = re.compile(
    r"""\$\$(?!\$) | \\\[
    | \\begin\{ (?:equation|align(?:ed)?|gather|multline|eqnarray|cases|[pbBvV]?matrix) \*?\}""",
    re.VERBOSE,
)
_NOTATION = re.compile(r"\\[A-Za-z]|(?<!\\)[_^]|[A-Za-z)] ?[=+<>]")
_WORDS = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{2}|[^\x00-\u2e7f]")


def inline(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos] not in "$\\":
        return False
    match = _INLINE.match(state.src, state.pos, state.posMax)
    if not match or not _is_formula(kind := str(match.lastgroup), match[kind]):
        return False
    if not silent:
        token = state.push("formula", "math", 0)
        token.content, token.markup = match[kind], match[0]
        token.info = "display" if kind in ("square", "double") else ""
    state.pos = match.end()
    return True


def _is_formula(kind: str, latex: str) -> bool:
    if not latex.strip():
        return False
    has_notation = bool(_NOTATION.search(latex))
    if kind == "square":  # not "\[1\]"
        return has_notation or latex[0].isspace() or "=" in latex
    if kind == "double":  # not "from $$ to $$"
        return has_notation or (any(map(str.isalnum, latex)) and not _WORDS.search(latex))
    if kind == "single":
        if "**" in latex or "](" in latex or latex[-1] in '(/"' or latex[0] in ')/,"':
            return False
        if latex != latex.strip():
            return latex[0] == latex[-1] and (has_notation or len(latex.strip()) == 1)
        return has_notation or not (latex[0].isdigit() and _WORDS.search(latex))
    return True


def block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A formula on lines of its own, which may look like a list or a heading."""
    at = state.bMarks[start] + state.tShift[start]
    if state.is_code_block(start) or not (match := _OPENING.match(state.src, at)):
        return False
    opening = match[0]
    closing = opening.replace("[", "]").replace("begin", "end")
    lines = [state.src[match.end() : state.eMarks[start]].rstrip()]
    while closing not in lines[-1] and opening not in lines[-1].replace("\\\\", ""):
        line = start + len(lines)
        if line >= end or state.isEmpty(line) or state.sCount[line] < state.blkIndent:
            break
        lines.append(state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]])
    written = "\n".join(lines).rstrip()
    latex, closed, after = written.partition(closing)
    is_environment, is_alone = "begin" in opening, not lines[0]
    if after or not (closed or is_alone):
        return False
    if not (is_environment or is_alone or _is_formula("double", latex)):
        return False
    if silent:  # A lone "$$" may be closing a formula that the paragraph opened.
        return bool(closed) and (opening != "$$" or not is_alone or lines[-1].strip() == closing)
    state.line = start + len(lines)
    token = state.push("formula", "math", 0)
    token.markup, token.info, token.map = opening + written, "display", [start, state.line]
    if closed:
        token.content = token.markup if is_environment else latex
    return True
