"""Rules for marks within a line, where CommonMark would lose characters or miss what was meant."""

import re

from markdown_it.rules_inline import StateInline, emphasis, strikethrough

CJK = (
    "\u1100-\u11ff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\ufe30-\ufe4f\uff00-\uffef"
    "\U00020000-\U0003ffff"
)
_CJK = re.compile(f"[{CJK}]")
_LITERAL = re.compile(
    r"""(?<!\w) __ (?:[a-z][a-z0-9]*+(?:_[a-z0-9]++)*+|[A-Z][A-Z0-9]*+(?:_[A-Z0-9]++)*+) __ (?!_)
    | (?<=/) \*\*?(?=[/.]) | (?<=\() \*(?=\)) | (?<=") \*(?=") | (?<=') \*(?=')  # wildcards
    | (?<![^\s(]) \*\.\*
    | (?: (?<=\b[A-Za-z]:) | (?<=\w%) | (?<=(?<!\w)\.) ) (?!\\[\\\]\[()*_])  # Windows paths
      (?:\\\*?[\w.$~#@%{}-]*+ (?:(?:\ [\w()]++){1,3}(?=\\))? )++
    | (?<=\b[A-Z]:) (?:\\[*_][\w.$-]++)(?:\\\*?[\w.$-]*+)*+
    | (?<![\w\\:]) \\\\[\w.$?-]++ (?:\\(?!\\)\*?[\w.$-]*+)++  # \\server\share
    | \\[()] | \\\[(?=[\s\\]) | (?<!\S)\\\]  # half of a formula
    | (?<!\d) \\\.(?=\S) | (?<=\ ) \\(?=\n)  # a pattern; a command that goes on
    """,
    re.VERBOSE,
)
_OPERATOR = re.compile(r"(?<=[A-Za-z0-9)\]])(?!\*\*[A-Za-z]{2,}\*\*)\*\*?(?=[A-Za-z0-9(\[-])")


def literal(state: StateInline, silent: bool) -> bool:
    """``__init__``, Windows paths and the like."""
    if state.src[state.pos] not in "_*\\":
        return False
    if not (match := _LITERAL.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.pending += match[0]
    state.pos = match.end()
    return True


def delimiters(state: StateInline, silent: bool) -> bool:
    """Emphasis, which works beside Chinese punctuation and does not start in ``2*3*4``."""
    start, known = state.pos, len(state.delimiters)
    if not (emphasis.tokenize(state, silent) or strikethrough.tokenize(state, silent)):
        return False
    marks = state.src[start : state.pos]
    before = state.src[start - 1] if start else " "
    after = state.src[state.pos] if state.pos < state.posMax else " "
    for delimiter in state.delimiters[known:]:
        if marks[0] != "_" and _CJK.search(before + after):
            delimiter.open |= not after.isspace()
            delimiter.close |= not before.isspace()
        elif _OPERATOR.match(state.src, start):
            earlier = state.delimiters[max(known - 8, 0) : known]
            has_opener = any(each.open and each.length in (len(marks), 3) for each in earlier)
            delimiter.open = False
            delimiter.close &= has_opener and not after.isdigit()
        elif marks == "**" and before == ":":  # "**Note:**text"
            delimiter.close = True
    return True
