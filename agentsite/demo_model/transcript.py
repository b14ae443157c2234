"""Reads what the demo model was sent."""

from typing import Any

Messages = list[dict[str, Any]]


def instructions(messages: Messages) -> str:
    return "\n".join(str(m.get("content")) for m in messages if m.get("role") == "system")


def latest_turn(messages: Messages) -> tuple[str, list[tuple[str, str]]]:
    """The latest question, and the name and result of each call made since."""
    question = ""
    names: dict[Any, str] = {}
    results: list[tuple[str, str]] = []
    for message in messages:
        content = str(message.get("content") or "")
        names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls") or ()}
        if message.get("role") == "user":
            question, results = content, []
        elif message.get("role") == "tool":
            results.append((names.get(message.get("tool_call_id"), ""), content))
    return question, results
