"""Shows how two configurations of an agent differ."""

import json
import re
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from django.utils.html import format_html_join
from django.utils.safestring import SafeString

MAX_COMPARED_WORDS = 2000  # in a run of changed lines. A longer one is shown as replaced whole


class Difference(NamedTuple):
    name: str
    html: SafeString


def as_text(value: Any) -> str:
    if isinstance(value, str | None):
        return (value or "").replace("\r\n", "\n")
    return json.dumps(value, ensure_ascii=False, indent=2 if isinstance(value, dict) else None)


def flattened(configuration: dict[str, Any]) -> dict[str, str]:
    """One text for each setting, parameter and tool that is set."""
    values = dict(configuration)
    parameters, tools = values.pop("parameters", {}), values.pop("tools", [])
    values = {name: value for name, value in values.items() if value != []}
    values |= {f"parameters.{name}": json.dumps(value) for name, value in parameters.items()}
    values["tools"] = ", ".join(tool["name"] for tool in tools)
    for tool in tools:
        for part in ("description", "parameters", "path"):
            values[f"tools.{tool['name']}.{part}"] = tool.get(part)
    return {name: text for name, value in values.items() if (text := as_text(value))}


def between(old: dict[str, Any], new: dict[str, Any]) -> list[Difference]:
    before, after = flattened(old), flattened(new)
    return [
        Difference(name, marked(before.get(name, ""), after.get(name, "")))
        for name in after | before
        # A tool that comes or goes shows in the list of tools.
        if before.get(name) != after.get(name)
        and (not name.startswith("tools.") or (name in before and name in after))
    ]


def marked(old: str, new: str) -> SafeString:
    """The text, with what was removed and added marked word by word."""
    pieces = []
    for tag, gone, come in _changes(old.splitlines(keepends=True), new.splitlines(keepends=True)):
        words = [re.findall(r"\s+|\S+", text) for text in (gone, come)]
        close = tag == "replace" and max(len(gone.split()), len(come.split())) <= MAX_COMPARED_WORDS
        pieces += _changes(*words) if close else [(tag, gone, come)]
    return format_html_join("", "{}", ((_piece(*piece),) for piece in pieces))


def _changes(old: list[str], new: list[str]) -> list[tuple[str, str, str]]:
    steps = SequenceMatcher(None, old, new).get_opcodes()
    return [(tag, "".join(old[a:b]), "".join(new[c:d])) for tag, a, b, c, d in steps]


def _piece(tag: str, gone: str, come: str) -> str:
    if tag == "equal":
        return gone
    parts = [(name, text, name) for name, text in (("del", gone), ("ins", come)) if text]
    return format_html_join("", "<{}>{}</{}>", parts)
