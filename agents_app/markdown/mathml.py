"""Typesets LaTeX as MathML that needs no inline style."""

import re
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from math_core import LatexToMathML

MAX_CHARS = 4_000
# The converter recurses for each brace and for many commands, and a full stack ends the process.
MAX_COMMANDS = 300
MAX_DEPTH = 30

TAGS = {"math", "menclose", "mfrac", "mi", "mmultiscripts", "mn", "mo", "mover", "mpadded"}
TAGS |= {"mphantom", "mprescripts", "mroot", "mrow", "mspace", "msqrt", "mstyle", "msub", "msubsup"}
TAGS |= {"msup", "mtable", "mtd", "mtext", "mtr", "munder", "munderover"}
ATTRIBUTES = {"accent", "accentunder", "depth", "display", "displaystyle", "form", "height"}
ATTRIBUTES |= {"largeop", "linethickness", "lspace", "mathvariant", "maxsize", "minsize"}
ATTRIBUTES |= {"movablelimits", "notation", "rspace", "scriptlevel", "stretchy", "symmetric"}
ATTRIBUTES |= {"width"}
# The converter's styles for cells, and the classes that stand for them. Other styles are dropped.
CELL_CLASSES = {
    "text-align: left": "tex-left",
    "text-align: right": "tex-right",
    "padding-left: 0;": "tex-tight-left",
    "padding-right: 0;": "tex-tight-right",
    "padding-left:1em": "tex-gap",
    "border-left": "tex-line-left",
    "border-right": "tex-line-right",
    "border-top": "tex-line-top",
    "border-bottom": "tex-line-bottom",
}

# Environments that the converter lacks, and the nearest that it has.
_STAND_INS = {"eqnarray": "aligned", "smallmatrix": "matrix", "split": "aligned"}

_ENVIRONMENT = re.compile(rf"\\(begin|end)\{{({'|'.join(_STAND_INS)})\*?\}}")
_MACRO = re.compile(r"\\(?:(?:new|renew|provide)command|[gex]?def|let|DeclareMathOperator)\b")
_LINK_OR_HUGE = re.compile(r'<a |="-?(?:\d{3,}[\d.]*[a-z]|\d\d[\d.]*(?:in|cm))')


def typeset(latex: str, *, display: bool) -> str | None:
    """None if it is wrong, unknown or too costly. The result still has to be sanitised."""
    if _too_costly(latex):
        return None
    from math_core import LatexError

    try:
        html = _converter().convert_with_local_state(_as_meant(latex), displaystyle=display)
    except (LatexError, UnicodeError):
        return None
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # Rust's, which cannot be imported
            raise
        return None
    return None if _LINK_OR_HUGE.search(html) else re.sub(r'<mtd style="([^"]*)"', _cell, html)


def _too_costly(latex: str) -> bool:
    if len(latex) > MAX_CHARS or _MACRO.search(latex):
        return True
    marks = re.findall(r"\\.|[{}]", latex, re.DOTALL)
    depths = accumulate((mark == "{") - (mark == "}") for mark in marks)
    commands = sum(mark[-1].isalpha() for mark in marks)
    return commands > MAX_COMMANDS or max(depths, default=0) > MAX_DEPTH


def _as_meant(latex: str) -> str:
    latex = re.sub(r"(\\.)|%", lambda match: match[1] or r"\%", latex)  # "50% of x" is no comment
    latex = re.sub(r"\\tag\{([^{}]*)\}", r"\\qquad\\text{(\1)}", latex)
    latex = _ENVIRONMENT.sub(lambda match: rf"\{match[1]}{{{_STAND_INS[match[2]]}}}", latex)
    # Each formula is converted alone, so automatic numbers would all be (1).
    latex = re.sub(r"(\\(?:begin|end)\{(?:equation|align|gather|multline))\}", r"\1*}", latex)
    if "\\\\" in latex and not re.search(r"\\begin|\\substack", latex):
        lines = "aligned" if "&" in latex else "gathered"
        return rf"\begin{{{lines}}}{latex}\end{{{lines}}}"
    return latex


def _cell(match: re.Match[str]) -> str:
    names = " ".join(name for style, name in CELL_CLASSES.items() if style in match[1])
    return f'<mtd class="{names}"' if names else "<mtd"


@cache
def _converter() -> "LatexToMathML":
    from math_core import LatexToMathML

    return LatexToMathML(allow_unreliable_rendering=True, fancy_error=False)
