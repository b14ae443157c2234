"""Messages as Markdown, in the words of the chat page."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urljoin

from django.utils.encoding import iri_to_uri
from django.utils.translation import gettext as _

from agents_app.files.outputs import files_in
from agents_app.markdown.portable import contained, fenced, literal, verbatim
from agents_app.models import Message, Run, Status, ToolCall
from agents_app.turns import posts
from agents_app.turns.branches import display
from agents_app.turns.child_results import run_id_for
from agents_app.turns.transcript import Part, is_from_sub_agent, is_hidden

from .feedback import shown_with

_OWN_PATH = re.compile(r"(/[\w.~%-]+)*/attachments/[0-9a-f-]{36}/content/")


class Page:
    """Some consecutive messages of a conversation with ``agent``."""

    def __init__(self, messages: Sequence[Message], agent: str, site_url: str) -> None:
        self.messages, self.agent, self.site_url = messages, agent, site_url
        self.details = display.details(messages)
        parts = [part for message in messages for part in message.parts]
        parts += [part for each in self.details.values() for part in each.get("elsewhere", ())]
        calls = {run_id_for(ToolCall(id=p["toolCallId"])): p for p in parts if "toolCallId" in p}
        children = Run.objects.filter(conversation=messages[0].conversation_id).exclude(parent=None)
        # By call, the status of the sub-agent that it started.
        self.children = {
            calls[run]["toolCallId"]: status
            for run, status in children.values_list("id", "status")
            if run in calls
        }

    def __str__(self) -> str:
        blocks = (block for message in self.messages for block in self._message(message))
        return "".join(f"{block}\n\n" for block in blocks if block)

    def _message(self, message: Message) -> Iterator[str]:
        details = self.details.get(message.position, {})
        when = message.created_at.isoformat(" ", "seconds")
        yield f"## {literal(self._speaker(message))}, {when}"
        if versions := details.get("versions"):
            numbers = {"number": versions["index"] + 1, "count": versions["count"]}
            yield note(_("Version %(number)s of %(count)s") % numbers)
        is_typed = message.role == Message.Role.USER
        for part in message.parts:
            yield self._part(part, is_typed=is_typed)
        if not is_typed:
            yield note(_ending(message.metadata or {}) or ("" if message.parts else _("No answer")))
        if rating := shown_with(message, unrated=False).get("feedback"):
            verdict = _("Rated good.") if rating["score"] > 0 else _("Rated bad.")
            yield f"{note(verdict)} {literal(rating['comment'])}".rstrip()
        if calls := details.get("elsewhere"):
            yield note(_("Done in another version, and not undone"))
            yield from map(self._part, calls)
        if message.unanswered:
            yield f"## {literal(self.agent)}"
            yield note(_ending(message.unanswered))

    def _speaker(self, message: Message) -> str:
        metadata = message.metadata or {}
        if posts.is_by_person(message):
            return _("%s (a person)") % posts.name_of(message)
        if message.role != Message.Role.USER:
            return self.agent
        if metadata.get("source") == "schedule":
            return _("A scheduled message was sent")
        if metadata.get("source") == "agent-tool":
            return _("The background task of “%s” has ended") % str(metadata.get("agent", ""))
        return _("You")

    def _part(self, part: Part, *, is_typed: bool = False) -> str:
        match part["type"]:
            case "text":
                return verbatim(part["text"]) if is_typed else contained(part["text"])
            case "reasoning":
                text = f"{note(_('Reasoning'))}\n\n{verbatim(part['text'])}"
                return "\n".join(f"> {line}" for line in text.splitlines())
            case "file":
                return self._link(part.get("filename") or _("File"), part["url"])
            case "source-url":
                return f"{_('Source:')} {self._link(part.get('title') or part['url'], part['url'])}"
            case "source-document":
                return f"{_('Source:')} {literal(part.get('title') or '')}"
            case "data-compaction":
                return note(_("Earlier messages were summarised for the agent"))
        return "\n\n".join(filter(None, self._call(part))) if "toolCallId" in part else ""

    def _link(self, label: str, url: str) -> str:
        return f"[{literal(label)}](<{iri_to_uri(urljoin(self.site_url, url))}>)"

    def _call(self, part: Part) -> Iterator[str]:
        name = part.get("toolName") or part["type"].removeprefix("tool-")
        state = _state(part, self.children.get(part["toolCallId"]))
        yield f"**{literal(_in_words(name))}**: {state}"
        if "approval" in part:
            yield note(f"{_decision(part)} {part['approval'].get('reason') or ''}")
        keys = ("errorText",) if is_hidden(part) else ("input", "output", "errorText")
        values = {key: part[key] for key in keys if key in part}
        if files := files_of(part):
            values["output"] = part["output"]["result"]
        yield as_code({"tool": name, **values}) if values else ""
        yield from map(self._part, files)


def files_of(part: Part) -> list[Part]:
    if part["type"] == "file":
        return [part]
    # A tool could imitate the form, with a link of its own.
    return [file for file in files_in(part.get("output")) if _OWN_PATH.fullmatch(file["url"])]


def note(text: str) -> str:
    return f"*{literal(text)}*" if text else ""


def as_code(value: Any) -> str:
    return fenced(json.dumps(value, indent=2, ensure_ascii=False), "json")


def _in_words(name: str) -> str:
    """As ``inWords`` in fields.js."""
    if not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
        return name
    words = re.sub(r"(?<=[a-z\d])[A-Z](?=[a-z])", lambda found: f" {found[0].lower()}", name)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]+", " ", words).strip()
    return words[0].upper() + words[1:]


def _state(part: Part, child: str | None) -> str:
    """As ``stateOf`` in tool-card.js. ``child`` is the status of the call's sub-agent."""
    output, stage = part.get("output"), part.get("state")
    failed = isinstance(output, dict) and output.get("ok") is False
    status = part["output"].get("status") if failed else None
    if child == Status.COMPLETED:
        return _("Finished")
    if child == Status.CANCELLED or status == "aborted":
        return _("Stopped")
    if status == "interrupted":
        return _("Interrupted")
    if child == Status.FAILED or failed:
        return _("Failed")
    if stage == "output-error":
        return _outcome(part)
    if stage == "output-denied" or part.get("approval", {}).get("approved") is False:
        return _("Denied")
    if stage == "approval-requested":
        return _("Needs input") if _asks_for_input(part) else _("Needs approval")
    is_done = stage == "output-available" and not child and not part.get("preliminary")
    return _("Done") if is_done else _("Running")


def _outcome(part: Part) -> str:
    error = part["errorText"]
    if is_from_sub_agent(part) and error.startswith("Closed:"):
        began = part.get("approval", {}).get("approved") or _asks_for_input(part)
        return _("Stopped") if began else _("Not run")
    if error.startswith("Not run") or error.endswith("did not run."):
        return _("Not run")
    if error.startswith("Not finished"):
        return _("Not finished")
    return _("Outcome unknown") if error.startswith("Outcome unknown") else _("Failed")


def _asks_for_input(part: Part) -> bool:
    return "input" in part.get("callProviderMetadata", {}).get("agents", {})


def _decision(part: Part) -> str:
    approved = part["approval"].get("approved")
    if part["state"] == "approval-requested":
        return _("Waiting for a decision.")
    if approved is False or part["state"] == "output-denied":
        return _("Denied.")
    if approved or part["state"] == "output-available":
        return _("Answered.") if _asks_for_input(part) else _("Approved.")
    return _("No longer open.")


def _ending(metadata: dict[str, Any]) -> str:
    """Why an answer is not whole, if it is not."""
    if metadata.get("outcome") == "error":
        return f"{_('The answer failed.')} {metadata.get('error', '')}"
    if metadata.get("outcome") == "aborted":
        return _("Stopped")
    match metadata.get("finishReason"):
        case "length" | "max_tokens" | "model_length":  # Stored answers hold providers' own words.
            return _("Cut short by the length limit")
        case "content_filter":
            return _("Cut short by a content filter")
        case "handed_over":
            return _("Handed over to a person")
        case "steered":
            return _("Moved on to your next message")
    return ""
