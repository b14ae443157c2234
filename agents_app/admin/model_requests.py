"""A run's model requests, for its page. What one repeats of the one before is shown once."""

from typing import Any

from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agents_app.turns.requests.reading import PAGE_SIZE, Requests, Sent
from agents_app.usage.limits import money

from .display import badge, readable, seconds

OUTCOMES = {
    "running": ("running", gettext_lazy("running")),
    "completed": ("completed", gettext_lazy("completed")),
    "failed": ("failed", gettext_lazy("failed")),
    "interrupted": ("recovering", gettext_lazy("interrupted")),
}


def label_of(sent: Sent) -> str:
    label = _("Request %(number)d: %(model)s") % {"number": sent.number, "model": sent.model}
    kinds = (
        (sent.purpose == "summary", _("summary")),
        (sent.continuation, _("continuation")),
        (sent.fallback, _("fallback")),
    )
    notes = ", ".join(name for holds, name in kinds if holds)
    return f"{label} ({notes})" if notes else label


def context(request: HttpRequest, made: Requests) -> dict[str, Any]:
    asked = request.GET.get("requests_after", "")
    after = int(asked) if asked.isdecimal() and len(asked) < 10 else 0
    last = min(len(made), after + PAGE_SIZE)
    page = [*map(made.whole, range(after + 1, last + 1))]
    shown = [_shown(sent, page[:place]) for place, sent in enumerate(page)]
    return {
        "shown": shown,
        "after": after,
        "next": last if last < len(made) else None,
    }


def _shown(sent: Sent, earlier: list[Sent]) -> dict[str, Any]:
    before = next((each for each in reversed(earlier) if each.purpose == sent.purpose), None)
    shared = 0
    for mine, theirs in zip(sent.messages, before.messages if before else (), strict=False):
        if mine != theirs:
            break
        shared += 1
    return {
        "sent": sent,
        "label": label_of(sent),
        "state": badge(*OUTCOMES[sent.outcome]),
        "duration": "" if sent.seconds is None else seconds(sent.seconds),
        "cost": "" if sent.cost is None else money(sent.cost),
        "parameters": readable(sent.parameters) if sent.parameters else "",
        "before": before and before.number,
        "same_instructions": next(
            (e.number for e in earlier if e.instructions == sent.instructions), 0
        ),
        "same_tools": next((e.number for e in earlier if e.tools == sent.tools), 0),
        "tools": [tool | {"schema": readable(tool["parameters"])} for tool in sent.tools],
        "shared": shared,
        "messages": [*map(_message, sent.messages[shared:])],
        "reply": sent.reply and _message(sent.reply),
    }


def _message(message: dict[str, Any]) -> dict[str, Any]:
    """A hook may have given it any shape."""
    content = message.get("content") or []
    calls = message.get("tool_calls") or []
    return {
        "role": message.get("role"),
        "reasoning": readable(message.get("reasoning") or ""),
        "texts": [*map(_piece, content if isinstance(content, list) else [content])],
        "calls": [*map(_piece, calls if isinstance(calls, list) else [calls])],
    }


def _piece(piece: Any) -> str:
    match piece:
        case {"type": "text", "text": text} | {"image_url": {"url": text}}:
            return readable(text)
        case {"function": {"name": name, "arguments": arguments}}:
            return readable(f"{name} {arguments}")
    return readable(piece)
