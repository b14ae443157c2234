"""Asks ``before_request`` about a request, and stores the answer before anything is sent.

Only the latest request's decision is kept, as its differences from the request. An attempt that
builds the same request applies them. One that builds another asks again, so the unguarded request
is never sent.
"""

import json
from dataclasses import replace
from typing import Any, NamedTuple

from django.utils.crypto import salted_hmac

from agents_app import llm
from agents_app.agents import guards
from agents_app.agents.requests import OutgoingRequest
from agents_app.agents.tool_guards import Withdrawn
from agents_app.cleaning import to_json
from agents_app.engine.changes import Change
from agents_app.engine.lease import Lease
from agents_app.turns.setup import TurnSetup

from . import decisions
from .decisions import GuardState

HOOK = "before_request"
ROLES = ("system", "developer", "user", "assistant", "tool")
RESIZED = 0.05  # of a request's length

Json = dict[str, Any]


class Decision(NamedTuple):
    config: llm.ModelConfig
    request: llm.ModelRequest
    withdrawn: frozenset[str] = frozenset()
    resized: bool = False
    """Whether the provider's count of tokens no longer says anything about the history."""
    changed: tuple[str, ...] = ()
    """Which of the instructions, messages, tools and parameters the hook changed."""


def decide(
    lease: Lease, setup: TurnSetup, config: llm.ModelConfig, request: llm.ModelRequest, purpose: str
) -> Decision:
    if not setup.has("before_request"):
        return Decision(config, request)
    system = request.messages[:1] if request.messages[0]["role"] == "system" else []
    final = setup.final_tool.name if setup.final_tool else None
    text = to_json(
        {
            "instructions": system[0]["content"] if system else "",
            "messages": request.messages[len(system) :],
            "tools": [tool.name for tool in request.tools if tool.name != final],
            "parameters": dict(config.parameters),
        }
    )
    given = json.loads(text)
    digest = salted_hmac("agents_app.request", config.origin + text, algorithm="sha256").hexdigest()
    stored = GuardState.of(lease.run).guarded_request or {}
    if stored.get("digest") != digest:
        outgoing = OutgoingRequest(**json.loads(text), model=config.model, purpose=purpose)
        answer = _ask(lease, setup, outgoing)
        stored = {"digest": digest, "changes": _difference(given, answer)}

        def store(change: Change) -> None:
            GuardState.update(change, guarded_request=stored)
            if purpose == "answer":
                gone = [name for name in given["tools"] if name not in answer["tools"]]
                Withdrawn.update(change, withdrawn_tools=gone or None)
            if stored["changes"]:
                decisions.note(change, setup.context, HOOK, f"request for the {purpose}")

        lease.commit_patiently(store)
    if not stored["changes"]:
        return Decision(config, request)
    made = _applied(given, stored["changes"])
    withdrawn = frozenset(given["tools"]) - frozenset(made["tools"])
    tools = [tool for tool in request.tools if tool.name not in withdrawn]
    system = [{"role": "system", "content": made["instructions"]}] if made["instructions"] else []
    return Decision(
        replace(config, parameters=made["parameters"]),
        replace(
            request,
            messages=[*system, *made["messages"]],
            tools=tools,
            tool_choice=request.tool_choice if tools else None,
        ),
        withdrawn,
        resized=bool(withdrawn) or abs(len(to_json(made)) - len(text)) > RESIZED * len(text),
        changed=tuple(name for name in given if made[name] != given[name]),
    )


def _ask(lease: Lease, setup: TurnSetup, outgoing: OutgoingRequest) -> Json:
    hook, given = setup.agent.before_request, replace(outgoing, tools=list(outgoing.tools))
    try:
        returned = guards.ask(hook, outgoing, setup.context)
        try:
            return _checked(outgoing if returned is None else returned, given)
        except (TypeError, ValueError, RecursionError) as error:
            raise guards.failed(hook, str(error)) from None
    except guards.Blocked as blocked:
        subject = f"request for the {given.purpose}"
        raise decisions.refuse(lease, setup.context, HOOK, subject, blocked) from None


def _checked(made: object, given: OutgoingRequest) -> Json:
    """No error quotes the request."""
    if not isinstance(made, OutgoingRequest):
        raise TypeError(f"it must return the request or None, not {type(made).__name__}")
    if made.model not in ("", given.model) or made.purpose not in ("", given.purpose):
        raise ValueError("request.model and request.purpose cannot be changed. See get_model")
    fields: Json = {}
    kinds = {"instructions": str, "messages": list, "tools": list, "parameters": dict}
    for name, kind in kinds.items():
        fields[name] = getattr(made, name)
        if not isinstance(fields[name], kind):
            raise TypeError(f"request.{name} must be a {kind.__name__}")
    if not (made.messages and all(map(_is_message, made.messages))):
        raise ValueError("request.messages must be one or more dicts with a role and content")
    if not all(name in given.tools for name in made.tools):
        raise ValueError("request.tools holds names, which can be removed but not added")
    return dict(json.loads(to_json(fields)))


def _is_message(message: object) -> bool:
    if not isinstance(message, dict) or message.get("role") not in ROLES:
        return False
    if message["role"] == "tool" and "tool_call_id" not in message:
        return False
    return isinstance(message.get("content"), str | list) or bool(message.get("tool_calls"))


def _difference(old: Any, new: Any) -> Json | None:
    """What ``_applied`` needs to make ``new`` from ``old``. What they share is not repeated."""
    if isinstance(old, dict) and isinstance(new, dict):
        keys = {key: _difference(old.get(key), value) for key, value in new.items()}
        return {"keys": keys} if any(keys.values()) or list(old) != list(new) else None
    if old == new:
        return None
    if not (isinstance(old, list) and isinstance(new, list) and old):
        return {"value": new}
    places = {to_json(item): place for place, item in enumerate(old)}
    items, place = [], -1
    for item in new:
        # An item that is not found is likeliest to be a changed form of the next one.
        place = places.get(to_json(item), min(place + 1, len(old) - 1))
        items.append([place, _difference(old[place], item)])
    return {"items": items}


def _applied(old: Any, difference: Json | None) -> Any:
    match difference:
        case {"keys": keys}:
            return {key: _applied(old.get(key), change) for key, change in keys.items()}
        case {"items": items}:
            return [_applied(old[place], change) for place, change in items]
        case {"value": value}:
            return value
    return old
