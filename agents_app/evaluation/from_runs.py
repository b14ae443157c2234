"""Copies a turn into a case: what it was asked, what came before, and what its tools answered."""

from collections.abc import Iterator
from typing import Any

from django.utils.translation import gettext as _

from agents_app.errors import Conflict
from agents_app.files.outputs import files_in
from agents_app.models import Approval, Case, Memory, Message, Run, ToolCall
from agents_app.models.conversations import NO_VERSION
from agents_app.sender import Sender
from agents_app.tools.schema import json_schema
from agents_app.turns import posts, structured_output
from agents_app.turns.branches import tree, unlinked
from agents_app.turns.data import TurnInput
from agents_app.turns.submission import TURN
from agents_app.turns.transcript import (
    Part,
    is_from_sub_agent,
    is_hidden,
    is_settled,
    revealed,
    text_of,
)

from . import case_fields

MAX_HISTORY = 200  # messages
DENIED = "Not run: approval was denied."


def refusal(run: Run) -> str:
    """Why it cannot be made into a case, as far as its own row tells."""
    if run.kind != TURN or TurnInput.of(run).direct:
        return _("Only a turn of an agent can be a case.")
    return "" if run.ended else _("It has not ended yet.")


def case_of(run: Run) -> Case:
    """Unsaved, and in no dataset."""
    if reason := refusal(run):
        raise Conflict(reason)
    given, sender = TurnInput.of(run), Sender.from_json(run.sender)
    case = Case(
        context=sender.server_context,
        client_context=sender.client_context,
        language=sender.language,
        time_zone=sender.time_zone,
        output_schema=given.output_schema,
        user_id=run.owner_id,
        visitor=run.visitor,
        source_run=run,
    )
    if not case.output_schema and (model := structured_output.model_named(given.output)):
        case.output_schema = json_schema(model)
    if run.parent_id:
        case.input = given.task
    else:
        _copy_messages(case, run)
    answer = Message.objects.filter(run=run, role=Message.Role.ASSISTANT).order_by("pk").last()
    parts = revealed(answer.parts, answer.replays) if answer else []
    case.source_answer = text_of(parts) if run.output is None else _shown(run.output)
    case.recorded_calls = [*_carried_calls(case, run, parts), *_calls(case, run)]
    if run.conversation and (state := run.conversation.state) is not None:
        case.state = state
        _omit(case, _("The state as the turn began. The case has the conversation's latest."))
    if run.visitor:
        _omit(case, _("The case itself, once its visitor's last conversation is deleted."))
    if given.client_tools:
        _omit(case, _("The tools that the browser offered."))
    if given.sampling:
        _omit(case, _("The caller's sampling parameters."))
    if Memory.objects.filter(owner=run.owner_id, agent=run.agent_id, tenant=run.tenant).exists():
        _omit(case, _("What the agent remembered about the user."))
    case_fields.check_size(case)
    return case


def _shown(output: Any) -> str:
    return case_fields.as_text("source_answer", output, indent=2)


def _omit(case: Case, what: str) -> None:
    if what not in case.omissions:
        case.omissions.append(what)


def _copy_messages(case: Case, run: Run) -> None:
    earlier = _messages_before(run)
    if not earlier or earlier[-1].role != Message.Role.USER:
        raise Conflict(_("The message that it answered is no longer stored, or there was none."))
    asked, own = [earlier.pop()], TurnInput.of(run).messages
    while earlier and earlier[-1].role == Message.Role.USER and earlier[-1].uid in own:
        asked.insert(0, earlier.pop())
    case.input = "\n\n".join(text_of(_parts(case, message)) for message in asked)
    if len(earlier) > MAX_HISTORY:
        _omit(case, _("The history before its last %d messages.") % MAX_HISTORY)
    if any(message.replaced_calls for message in (*earlier, *asked)):
        _omit(case, _("The note about calls that were made before a message was edited."))
    history = ({"role": m.role, "parts": [*_parts(case, m)]} for m in earlier[-MAX_HISTORY:])
    case.history = case_fields.checked("history", [m for m in history if m["parts"]])


def _messages_before(run: Run) -> list[Message]:
    """As the turn saw them, whichever version is shown now."""
    home, given = run.conversation_id, TurnInput.of(run)
    unlinked.link_for_reading(home)
    own = Message.objects.filter(run=run).exclude(follows=NO_VERSION).order_by("position")
    end = own.values_list("position", flat=True).last()
    limit = run.position or 0
    if given.replaces and not given.messages:  # Its own answer may have come to nothing.
        end = limit = given.replaces[0]
    stored = Message.objects.filter(conversation=home, position__lt=limit)
    seen = stored.filter(tree.path_to(home, limit if end is None else end))
    most = MAX_HISTORY + len(TurnInput.of(run).messages) + 2
    return list(seen.order_by("-position")[:most])[::-1]


def _parts(case: Case, message: Message) -> Iterator[Part]:
    for part in posts.for_model(revealed(message.parts, message.replays), message.replays):
        if part["type"] in ("text", "step-start"):
            yield part
        elif part["type"] == "file":
            _omit_file(case, part)
            yield {"type": "text", "text": f"[A file was attached: {part.get('filename', '')}]"}
        elif _is_own_call(part):
            output = {"output": _without_files(case, part["output"])} if "output" in part else {}
            yield {"input": {}} | part | output | ({"hidden": True} if is_hidden(part) else {})


def _is_own_call(part: Part) -> bool:
    return part["type"].startswith("tool-") and is_settled(part) and not is_from_sub_agent(part)


def _omit_file(case: Case, part: Part) -> None:
    _omit(case, _("The file “%s”.") % part.get("filename", ""))


def _without_files(case: Case, output: Any) -> Any:
    for file in (files := files_in(output)):
        _omit_file(case, file)
    return output["result"] if files else output


def _carried_calls(case: Case, run: Run, parts: list[Part]) -> Iterator[dict[str, Any]]:
    """A regenerated answer keeps steps of the one before, whose rows belong to that run."""
    own = set(run.tool_calls.values_list("pk", flat=True))
    for part in parts:
        if _is_own_call(part) and part["toolCallId"] not in own:
            call = {"tool": part["type"].removeprefix("tool-"), "arguments": part.get("input")}
            if part["state"] == "output-denied":
                call |= _denial(part.get("approval", {}).get("reason"))
            elif part["state"] == "output-error":
                call["error"] = part.get("errorText", "")
            else:
                call["result"] = _without_files(case, part.get("output"))
            if isinstance(call["arguments"], dict):
                yield call | ({"hidden": True} if is_hidden(part) else {})


def _denial(reason: str | None) -> dict[str, Any]:
    return {"error": f"{DENIED} The reason given: {reason}" if reason else DENIED, "denied": True}


def _calls(case: Case, run: Run) -> Iterator[dict[str, Any]]:
    """The turn's own, and then those of its sub-agents, which name their agent."""
    level = [run]
    while level:
        for each in level:
            agent = {} if each is run else {"agent": TurnInput.of(each).agent}
            for row in each.tool_calls.exclude(name=structured_output.NAME):
                if row.settled_at and isinstance(row.arguments, dict):
                    call = {"tool": row.name, "arguments": row.arguments, **_outcome(case, row)}
                    yield call | ({} if row.visible else {"hidden": True}) | agent
        level = list(Run.objects.filter(parent__in=level, kind=TURN).order_by("created_at"))


def _outcome(case: Case, row: ToolCall) -> dict[str, Any]:
    if row.status == ToolCall.Status.SUCCEEDED:
        return {"result": _without_files(case, row.output)}
    if row.status == ToolCall.Status.DENIED:
        denials = row.approvals.filter(status=Approval.Status.DENIED)
        return _denial(denials.values_list("reason", flat=True).first())
    return {"error": row.error}
