"""Rules for blocks, where CommonMark would lose characters or miss what was meant."""

import re

from markdown_it import rules_block
from markdown_it.rules_block import StateBlock

_EXAMPLE = re.compile(r"(`{3,}|~{3,}) *(?:markdown|mdx?)(?![\w-])[^`]*", re.IGNORECASE)
_BARE_MARKER = re.compile(r"\d+[.)]|[-+*#>]")
_YEAR = re.compile(r"\d{4,}[.)]")
_CELL = re.compile(
    r"(?:`[^`]++`|\$(?=\S)[^$]++(?<=\S)\$(?!\w)|\\\((?:[^\\]|\\[^()])++\\\)|\\.?|[^|])*+"
)


def _line(state: StateBlock, number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].rstrip()


def example(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A fenced example of Markdown, whose own fences are as long as those around it."""
    if state.is_code_block(start) or not (match := _EXAMPLE.fullmatch(_line(state, start))):
        return False
    fence, is_inside, closed, line = match[1], False, False, start + 1
    while line < end:
        text = _line(state, line)
        if text and state.sCount[line] < state.blkIndent:
            break
        if text.startswith(fence) and not state.is_code_block(line):
            if info := text.lstrip(fence[0]):
                is_inside = is_inside or "`" not in info
            elif is_inside or _introduces_code(state, line, end):
                is_inside = not is_inside
            else:
                closed = True
                break
        line += 1
    state.line = line + closed
    token = state.push("fence", "code", 0)
    token.info, token.markup, token.map = match[0][len(fence) :], fence, [start, state.line]
    token.content = state.getLines(start + 1, line, state.sCount[start], True)
    return True


def _introduces_code(state: StateBlock, line: int, end: int) -> bool:
    """Whether a fence with no language opens a block, as far as the lines beside it can tell."""
    above = _line(state, line - 1)
    is_announced = not above or above.endswith((":", "\uff1a")) or above.startswith("#")
    return is_announced and line + 1 < end and not state.isEmpty(line + 1)


def not_a_marker(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """An answer of "42.", or a sentence that starts with a year, is a paragraph."""
    text = _line(state, start)
    is_alone = start + 1 >= end or state.isEmpty(start + 1)
    if _YEAR.match(text) or (is_alone and _BARE_MARKER.fullmatch(text)):
        return rules_block.paragraph(state, start, end, silent)
    return False


def too_deep(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """The parser drops what is nested past its limit, so further markers stay as text."""
    is_full = state.level + 2 >= state.md.options["maxNesting"]  # a list takes two levels
    return is_full and rules_block.paragraph(state, start, end, silent)


def table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A row with too many bars keeps them: in its code and formulas, or else in its last cell."""
    known = len(state.tokens)
    if not rules_block.table(state, start, end, silent):
        return False
    cells = [token for token in state.tokens[known:] if token.type == "inline"]
    width = sum(token.type == "th_open" for token in state.tokens[known:])
    for row in range(1, len(cells) // (width or 1)):
        text = _line(state, start + row + 1).strip().removeprefix("|")
        text = re.sub(r"(?<!\\)\|\Z", "", text)
        if len(re.findall(r"(?<!\\)\|", text)) < width:
            continue
        at = 0
        for column, cell in enumerate(cells[row * width : (row + 1) * width], 1):
            match = _CELL.match(text, at) if column < width else None
            stop = match.end() if match else len(text)
            cell.content, at = text[at:stop].strip().replace("\\|", "|"), stop + 1
    return True
