"""Checks what people write for each field of a case, in a file or in the admin.

Each field takes its JSON value, or text as a spreadsheet's cell or a form holds it.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _

from agents_app.cleaning import clean, depth, to_json
from agents_app.conf import conf
from agents_app.errors import InvalidInput, TooLarge
from agents_app.models import Case
from agents_app.models.datasets import MAX_NAME_CHARS
from agents_app.tools.base import LEGAL_NAME
from agents_app.turns import output_schemas
from agents_app.turns.transcript import SETTLED, VALUES, Part

from .scorers import ANY_OTHER

MAX_CASE_CHARS = 2_000_000
CALL_KEYS = ("tool", "arguments", "result", "error", "denied", "hidden", "agent")
TOOL_PART_KEYS = ("type", "toolCallId", "state", *VALUES, "approval", "hidden")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


decoder = json.JSONDecoder(parse_constant=_refuse_constant)


def checked(name: str, given: Any) -> Any:
    """The value to store. A blank gives the field's default."""
    if given is None or (isinstance(given, str) and not given.strip()):
        if name == "input":
            raise InvalidInput(_("It is empty."))
        return getattr(Case(), name)
    return clean(CHECKS[name](_shallow(given)))


def check_size(case: Case) -> None:
    if (size := len(to_json([getattr(case, name) for name in CHECKS]))) > MAX_CASE_CHARS:
        problem = _("The case has %(size)d characters; the limit is %(limit)d.")
        raise TooLarge(problem % {"size": size, "limit": MAX_CASE_CHARS})


def as_text(name: str, value: Any, indent: int | None = None) -> str:
    """Text that ``checked`` reads as this value."""
    if value == getattr(Case(), name):
        return ""
    if name == "expected_tools" and value and all(isinstance(each, str) for each in value):
        return ", ".join(value)
    if name == "expected_fields":
        lines = "\n".join(f"{key} = {_written(item)}" for key, item in value.items())
        with suppress(InvalidInput):
            if to_json(_fields(lines)) == to_json(value):
                return lines
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)


def _written(value: Any) -> str:
    plain = isinstance(value, str) and value.isprintable() and _guessed(value.strip()) == value
    return value if plain and value else to_json(value)


def _shallow(value: Any) -> Any:
    if depth(value) > conf.MAX_JSON_DEPTH:
        raise TooLarge(_("It nests deeper than %d levels.") % conf.MAX_JSON_DEPTH)
    return value


def _parsed(given: Any) -> Any:
    try:
        return _shallow(decoder.decode(given)) if isinstance(given, str) else given
    except (ValueError, RecursionError) as error:
        raise InvalidInput(_("It is not valid JSON: %s.") % error) from None


def _guessed(text: str) -> Any:
    with suppress(InvalidInput):
        return _parsed(text)
    return text


def _text(given: Any, limit: int | None = None) -> str:
    if isinstance(given, bool) or not isinstance(given, str | int | float):
        raise InvalidInput(_("It must be text."))
    limit = limit or conf.MAX_MESSAGE_CHARS
    if len(text := str(given)) > limit:
        problem = _("It has %(size)d characters; the limit is %(limit)d.")
        raise TooLarge(problem % {"size": len(text), "limit": limit})
    return text


def _trimmed(given: Any) -> str:
    return _text(given).strip()


def _name(given: Any) -> str:
    return _text(" ".join(_text(given).split()), MAX_NAME_CHARS)


def _object(given: Any) -> dict[str, Any]:
    if not isinstance(value := _parsed(given), dict):
        raise InvalidInput(_("It must be a JSON object."))
    return value


def _objects(given: Any) -> list[dict[str, Any]]:
    value = _parsed(given)
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InvalidInput(_("It must be a JSON list of objects."))
    return value


def _zone(given: Any) -> str:
    try:
        return ZoneInfo(_trimmed(given)).key
    except (KeyError, ValueError, OSError):
        raise InvalidInput(_("It must name a time zone, such as Europe/Paris.")) from None


def _language(given: Any) -> str:
    tag = _trimmed(given).lower().replace("_", "-")
    if not re.fullmatch(r"[a-z]{2,3}(-[a-z0-9]{1,8}){0,3}", tag):
        raise InvalidInput(_("It must be a language's code, such as de or pt-br."))
    return tag


def _schema(given: Any) -> Any:
    return output_schemas.checked(_object(given))


def _fields(given: Any) -> dict[str, Any]:
    if not isinstance(given, str) or given.lstrip().startswith("{"):
        return _object(given)
    fields: dict[str, Any] = {}
    for line in filter(str.strip, given.split("\n")):
        key, sign, value = (piece.strip() for piece in line.partition("="))
        if not (key and sign) or key in fields:
            raise InvalidInput(_("Give each field once, on its own line, such as: team = billing"))
        fields[key] = _guessed(value)
    return fields


def _tools(given: Any) -> list[Any]:
    if isinstance(given, str) and not given.lstrip().startswith("["):
        given = re.findall(r"[^\s,;]+", given)
    names = _parsed(given)
    if not isinstance(names, list) or not all(map(_is_tool, names)):
        raise InvalidInput(_("It must be a list of tools' names, such as: find_order, refund"))
    return names


def _is_tool(given: Any) -> bool:
    """A name, or an object that also gives some of the call's arguments."""
    if isinstance(given, dict):
        is_whole = given.keys() <= {"tool", "arguments"} and isinstance(given.get("tool"), str)
        return is_whole and isinstance(given.get("arguments", {}), dict) and _is_tool(given["tool"])
    return given == ANY_OTHER or (isinstance(given, str) and bool(LEGAL_NAME.fullmatch(given)))


def _calls(given: Any) -> list[dict[str, Any]]:
    calls = [call | {"arguments": call.get("arguments", {})} for call in _objects(given)]
    for number, call in enumerate(calls, 1):
        if not (
            call.keys() <= set(CALL_KEYS)
            and isinstance(call.get("tool"), str)
            and isinstance(call["arguments"], dict)
            and isinstance(call.get("error", ""), str)
            and ("result" in call) != ("error" in call)
        ):
            problem = _(
                "Call %d must have only a “tool”, an object of “arguments”, "
                "and either a “result” or an “error”."
            )
            raise InvalidInput(problem % number)
    return calls


def _history(given: Any) -> list[dict[str, Any]]:
    messages = []
    for number, message in enumerate(_objects(given), 1):
        role = message.get("role")
        parts = message.get("parts", [{"type": "text", "text": message.get("content")}])
        if role not in ("user", "assistant"):
            raise InvalidInput(_("The “role” of message %d must be user or assistant.") % number)
        is_whole = isinstance(parts, list) and parts and "tool_calls" not in message
        if not (is_whole and all(_is_part(part, role) for part in parts)):
            problem = _(
                "Message %d must have text as its “content”, "
                "or “parts” that are text and finished tool calls."
            )
            raise InvalidInput(problem % number)
        messages.append({"id": f"m{number}", "role": role, "parts": [*map(_bare, parts)]})
    return messages


def _is_part(part: Any, role: str) -> bool:
    match part:
        case {"type": "text", "text": str()}:
            return True
        case {"type": "step-start"}:
            return role == "assistant"
        case {"type": str(kind), "toolCallId": str(), "state": state, "input": _}:
            is_call = (
                kind.startswith("tool-")
                and isinstance(part.get("errorText", ""), str)
                and isinstance(part.get("approval", {}), dict)
            )
            return is_call and role == "assistant" and state in SETTLED
    return False


def _bare(part: Part) -> Part:
    """Without what ties a part to the conversation that it comes from."""
    keys = TOOL_PART_KEYS if part["type"].startswith("tool-") else ("type", "text")
    return {key: part[key] for key in keys if key in part}


# In the order of a file's columns.
CHECKS: dict[str, Callable[[Any], Any]] = {
    "name": _name,
    "input": _text,
    "expected": _trimmed,
    "expected_fields": _fields,
    "expected_tools": _tools,
    "rubric": _trimmed,
    "history": _history,
    "context": _object,
    "client_context": _object,
    "state": _object,
    "time_zone": _zone,
    "language": _language,
    "output_schema": _schema,
    "recorded_calls": _calls,
}
