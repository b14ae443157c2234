"""A page of a conversation, as staff read it."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.contrib.auth import get_user_model
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from agents_app.conf import conf
from agents_app.files.outputs import files_in
from agents_app.models import Compaction, Conversation, Message, Run, Status
from agents_app.services import incidents, runs
from agents_app.turns import posts
from agents_app.turns.transcript import Part, is_source, revealed

from .display import badge, readable, status_badge

PAGE_SIZE = 50
TOOL_STATES = {
    "approval-requested": ("waiting", _("waiting for approval")),
    "approval-responded": ("running", _("approved")),
    "output-available": ("completed", _("succeeded")),
    "output-error": ("failed", _("failed")),
    "output-denied": ("cancelled", _("denied")),
}


@dataclass
class Entry:
    role: str
    time: datetime
    run_id: UUID | None
    blocks: list[dict[str, Any]]
    superseded: bool = False
    status: str = ""
    error: str = ""
    banner: str = ""
    is_report: bool = False
    """From a background sub-agent, though it stands in the user's place."""
    is_scheduled: bool = False
    is_supplied: bool = False
    """History that an API's caller wrote, whatever its role."""
    person: str = ""
    staff: Any = None
    """The account that posted it, or until the page is whole, its key."""
    rating: Any = None


@dataclass
class Page:
    entries: list[Entry]
    earlier: int | None
    """The ``before`` of the page that precedes this one."""
    owner: str = ""


def cursor_of(request: HttpRequest) -> int | None:
    cursor = request.GET.get("before", "")
    return int(cursor) if re.fullmatch(r"[0-9]{1,18}", cursor) else None


def owner_of(conversation: Conversation) -> str:
    return str(conversation.user or _("The site’s code"))  # noqa: RUF001


def page_of(conversation: Conversation, before: int | None = None) -> Page:
    """The latest entries before a position. A turn with no stored answer is an entry too."""
    below = {"position__isnull": False} if before is None else {"position__lt": before}
    stored = conversation.messages.filter(**below).order_by("-position")
    own_turns = Run.objects.in_line(conversation).defer("checkpoint", "output")
    # One that ended unstarted because a person had the conversation has nothing to show.
    own_turns = own_turns.exclude(status=Status.COMPLETED, started_at=None)
    latest = own_turns.filter(**below).select_related("feedback").order_by("-position")
    outline = list(stored.values_list("position", flat=True)[: PAGE_SIZE + 1])
    fitting = stored[: stored.fitting(conf.SNAPSHOT_BYTES, PAGE_SIZE)]
    messages = {message.position: message for message in fitting}
    turns = {run.position: run for run in latest[: PAGE_SIZE + 1] if run.position is not None}
    positions = sorted({*outline, *turns})
    left_out = max(set(outline) - set(messages), default=-1)
    shown = [position for position in positions[-PAGE_SIZE:] if position > left_out]
    entries = [_entry(messages.get(position), turns.get(position)) for position in shown]
    _add_summaries(conversation, entries)
    _add_staff(entries)
    earlier = shown[0] if shown and len(shown) < len(positions) else None
    return Page(entries, earlier, owner_of(conversation))


def _add_staff(entries: list[Entry]) -> None:
    users = get_user_model()._base_manager.filter(pk__in={e.staff for e in entries if e.staff})
    known = {str(user.pk): user for user in users}
    for entry in entries:
        entry.staff = known.get(entry.staff)


def _add_summaries(conversation: Conversation, entries: list[Entry]) -> None:
    folds = [block for entry in entries for block in entry.blocks if block["kind"] == "compaction"]
    wanted = Compaction.objects.filter(conversation=conversation, pk__in=[f["id"] for f in folds])
    summaries = dict(wanted.values_list("id", "summary"))
    for fold in folds:
        fold["text"] = readable(summaries.get(fold["id"], ""))


def _entry(message: Message | None, run: Run | None) -> Entry:
    if message:
        blocks = blocks_of(revealed(message.parts, message.replays), message.role)
        entry = Entry(message.role, message.created_at, message.run_id, blocks, message.superseded)
        if message.role == Message.Role.USER:
            source = (message.metadata or {}).get("source")
            entry.is_scheduled, entry.is_report = source == "schedule", source == "agent-tool"
        entry.is_supplied = bool((message.metadata or {}).get("supplied"))
        entry.person = posts.name_of(message) if posts.is_by_person(message) else ""
        entry.staff = (message.replays or {}).get("post", {}).get("staff")
    else:
        assert run
        entry = Entry(Message.Role.ASSISTANT, run.ended_at or run.created_at, run.id, [])
    entry.rating = getattr(run, "feedback", None)
    if run and run.status != Status.COMPLETED:
        entry.status, entry.error = status_badge(run), run.error
        entry.banner = incidents.banner_of(run)
        if run.started_at and not run.ended:
            answer = runs.answer_so_far(run)
            entry.blocks = blocks_of(revealed(answer.parts, answer.replays))
    return entry


def blocks_of(parts: list[Part], role: str = Message.Role.ASSISTANT) -> list[dict[str, Any]]:
    return [_block(part, role) for part in parts if part["type"] != "step-start"]


def result_of(output: Any) -> dict[str, Any]:
    """The keys of a tool's block that show its output."""
    files = files_in(output)
    return {
        "result": readable(output["result"] if files else output),
        "files": [
            f["providerMetadata"]["agents"] | _block(f, Message.Role.ASSISTANT) for f in files
        ],
    }


def _block(part: Part, role: str) -> dict[str, Any]:
    from agents_app import markdown  # Workers load the admin too.

    kind = part["type"]
    if kind == "text" and role == Message.Role.ASSISTANT:
        return {"kind": "markdown", "html": markdown.render(part["text"])}
    if kind in ("text", "reasoning"):
        return {"kind": kind, "text": part["text"]}
    if kind == "file":
        size = part.get("providerMetadata", {}).get("agents", {}).get("size")
        return {"kind": kind, "name": part.get("filename"), "type": part["mediaType"], "size": size}
    if is_source(part):
        return {"kind": "source", "name": part["title"], "url": part.get("url")}
    if kind == "data-compaction" and (data := part["data"]).get("status") == "done":
        figures = {"before": data.get("tokensBefore"), "after": data.get("tokensAfter")}
        return {"kind": "compaction", "id": data.get("id"), **figures}
    if kind.startswith("tool-"):
        return {
            "kind": "tool",
            "name": kind.removeprefix("tool-"),
            "status": badge(*TOOL_STATES.get(part["state"], ("running", _("in progress")))),
            "arguments": readable(part["input"]) if "input" in part else "",
            **(result_of(part["output"]) if "output" in part else {}),
            "error": readable(part.get("errorText", "")),
            "approval": part.get("approval"),
            "asking": part["state"] == "approval-requested",
            "sub_agent": part.get("callProviderMetadata", {}).get("agents", {}).get("agent"),
        }
    return {"kind": "other", "name": kind, "text": readable(part)}
