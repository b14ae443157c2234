"""A request as one flat list of items, and one such list as its differences from another.

The items are its settings (a dict), each line of its instructions (a list of one), each tool (a
list of four), and each message. Differences are a list too, in which ``[start, end]`` stands for
those items of the other list, and a number for as many from its start.
"""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from agents_app import llm
from agents_app.agents.secrets import masked
from agents_app.cleaning import to_json
from agents_app.llm.providers import errors
from agents_app.llm.streaming import model_name

from .packing import Packer

Items = list[Any]

DATA_URL = re.compile(r"data:([^;,]{0,100});base64,")


def of_request(config: llm.ModelConfig, request: llm.ModelRequest) -> Items:
    messages, instructions = request.messages, ""
    if messages and messages[0]["role"] == "system" and isinstance(messages[0]["content"], str):
        instructions, messages = messages[0]["content"], messages[1:]
    parameters = masked(config.parameters, partial(_parameter, config))
    settings = {"model": model_name(config), "api": config.api, "parameters": parameters}
    return [settings, *preamble(instructions, request.tools), *map(_plain, messages)]


def preamble(instructions: str, tools: Iterable[llm.ToolSpec]) -> Items:
    lines = [[line] for line in instructions.split("\n")] if instructions else []
    return [*lines, *([t.name, t.description, t.parameters, t.strict] for t in tools)]


def _parameter(config: llm.ModelConfig, value: Any) -> Any:
    if isinstance(value, str):
        return errors.redact(value, config)
    return value if isinstance(value, int | float | None) else f"[{type(value).__name__}]"


def _plain(message: dict[str, Any]) -> dict[str, Any]:
    """Without the bytes of files, or the opaque state that a provider asked to have back."""
    if "replay" in message:
        message = {key: value for key, value in message.items() if key != "replay"}
        if not message.get("reasoning"):
            message.pop("reasoning", None)
    if isinstance(message.get("content"), list):
        return {**message, "content": _without_bytes(message["content"])}
    return message


def _without_bytes(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: v if k == "text" else _without_bytes(v) for k, v in value.items()}
    if isinstance(value, list):
        return [*map(_without_bytes, value)]
    if isinstance(value, str) and (found := DATA_URL.match(value)):
        size = (len(value) - found.end()) * 3 // 4 - value[-2:].count("=")
        return f"[{found[1]}, {size} bytes]"
    return value


def packed(item: Any, packer: Packer) -> Any:
    if isinstance(item, list):
        return [packer.line(item[0])] if len(item) == 1 else item
    return packer.pack(item) if "role" in item else item


def differences(old: Items, new: Items) -> Items:
    texts = [*map(to_json, old)]
    places = {text: place for place, text in reversed([*enumerate(texts)])}
    made: Items = []
    span: list[int] | None = None
    for item in new:
        text = to_json(item)
        if span and texts[span[1] : span[1] + 1] == [text]:
            span[1] += 1
        else:
            span = [places[text], places[text] + 1] if text in places else None
            made.append(span or item)
    return made


def applied(old: Items, changes: Items) -> Items:
    made: Items = []
    for change in changes:
        match change:
            case int(count):
                made += old[:count]
            case [int(start), int(end)]:
                made += old[start:end]
            case _:
                made.append(change)
    return made
