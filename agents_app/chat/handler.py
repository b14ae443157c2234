"""What each frame from a client does."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from django.utils.translation import gettext as _

from agents_app.agents import hooks
from agents_app.conf import conf
from agents_app.db.connections import in_thread
from agents_app.errors import Conflict, Forbidden, InvalidInput, NotFound, Refused, TooLarge
from agents_app.models import Approval, Conversation, ToolCall
from agents_app.sender import Sender
from agents_app.services import (
    approvals,
    attachments,
    branches,
    conversations,
    feedback,
    reconciliation,
    runs,
    state,
    turns,
)
from agents_app.services.validation import UserMessage, client_tools, identifier, parse_json

from . import queries, unknown_fields
from .frames import UPDATED, Frame
from .receipts import Delivery
from .rpc import RemoteCalls
from .senders import sender_of
from .viewer import Viewer
from .writer import SocketWriter


def start_turn(
    conversation: Conversation,
    user: Any,
    frame: Frame,
    usual: Sender | None = None,
    *,
    in_page: bool = False,
) -> tuple[turns.Submission | None, list[str]]:
    """The turn, and what the request holds that was not read.

    There is no turn for a request that the page has sent again, and that had arrived.
    """
    init = frame.get("init")
    if not isinstance(init, dict) or not isinstance(init.get("body"), str):
        raise InvalidInput(_("“init.body” must be a string that holds JSON."))
    body = parse_json(init["body"], _("The request body"))
    reconciliation.as_transcript(body.get("messages") if isinstance(body, dict) else None)
    ignored = unknown_fields.in_request(body)
    return _submit(conversation, frame, body, usual or Sender(), in_page), ignored


def _submit(
    conversation: Conversation, frame: Frame, body: dict[str, Any], usual: Sender, in_page: bool
) -> turns.Submission | None:
    messages = body["messages"]
    tools = client_tools(body.get("clientTools"))
    if messages and messages[-1].get("role") == "assistant":
        sender = sender_of(conversation, usual, body)
        return turns.follow_up(
            conversation, frame["id"], messages[-1].get("id"), tools, sender=sender
        )
    if not (tail := reconciliation.unanswered(messages)):
        raise InvalidInput(_("The last message must be the user's."))
    delivery = Delivery.of(frame)
    if delivery and not delivery.is_due(conversation, frame["id"], body):
        return None
    sender = sender_of(conversation, usual, body)
    files = attachments.Resolver(conversation, sender)
    last = UserMessage.from_wire(files.resolve(tail[-1]))
    earlier = reconciliation.readable(files.readable(tail[:-1]))
    steering = body.get("steering", "queue")
    return turns.submit_transcript(
        conversation,
        frame["id"],
        [*earlier, last],
        tools,
        steering=steering,
        sender=sender,
        in_page=in_page,
    )


def cancel(conversation: Conversation, user: Any, frame: Frame) -> None:
    if run := queries.turn_of(conversation.id, identifier(frame.get("id"), "id")):
        runs.cancel(run)


def decide(conversation: Conversation, user: Any, frame: Frame) -> None:
    call = approvals.find_call(conversation, identifier(frame.get("toolCallId"), "toolCallId"))
    approval = _request_named(call, frame.get("approvalId"))
    if (delivery := Delivery.of(frame)) and approval.status == Approval.Status.PENDING:
        delivery.check_age()
    approved: Any = frame.get("approved")
    reason, carry_on = frame.get("reason") or "", _carries_on(frame, default=True)
    answers = frame.get("answers")
    approvals.decide(
        user, approval, approved=approved, reason=reason, carry_on=carry_on, answers=answers
    )


def _request_named(call: ToolCall, approval_id: Any) -> Approval:
    asked = Approval.objects.filter(call=call)
    named = [each for each in asked if approval_id in (None, str(each.id))]
    if not named:
        raise NotFound(_("This tool call has not asked for approval."))
    if len(named) > 1:
        # The frame may be a late or repeated answer to an earlier one.
        message = _("This tool call has asked more than once. Name the request in “approvalId”.")
        raise Conflict(message, field="approvalId")
    return named[0]


def answer_call(conversation: Conversation, user: Any, frame: Frame) -> None:
    call = approvals.find_call(conversation, identifier(frame.get("toolCallId"), "toolCallId"))
    failed = _has_failed(frame)
    approvals.answer_call(
        call,
        output=frame.get("output"),
        error=str(frame.get("errorText") or "") if failed else None,
        carry_on=_carries_on(frame, default=not failed),
    )


def _has_failed(result: Frame) -> bool:
    state = result.get("state") or ("output-error" if result.get("errorText") else None)
    if state not in (None, "output-available", "output-error"):
        raise InvalidInput(_("“state” must be “output-available” or “output-error”."))
    return state == "output-error"


def _carries_on(answer: Frame, *, default: bool) -> bool:
    given = answer.get("autoContinue")
    if not isinstance(given, bool | None):
        raise InvalidInput(_("“autoContinue” must be true or false."))
    return default if given is None else given


def upsert(
    conversation: Conversation, user: Any, frame: Frame, sender: Sender | None = None
) -> tuple[int | None, list[str]]:
    """The new count of edits if anything changed, and what was not stored."""
    sent = reconciliation.as_transcript(frame.get("messages"))[-conf.SNAPSHOT_MESSAGES :]
    edits = reconciliation.upsert(
        conversation, attachments.Resolver(conversation, sender).readable(sent), sender
    )
    return edits, unknown_fields.in_transcript(conversation, sent)


def clear(conversation: Conversation, user: Any, frame: Frame) -> Any:
    return conversations.clear(conversation)


def mark_seen(conversation: Conversation, user: Any, frame: Frame) -> None:
    conversations.set_marks(conversation, unread=False)


def rate(conversation: Conversation, user: Any, frame: Frame, sender: Sender) -> None:
    run = feedback.run_behind(conversation, identifier(frame.get("messageId"), "messageId"))
    if (score := frame.get("score", 0)) is None:
        feedback.withdraw(run)
    else:
        comment = frame.get("comment")
        feedback.rate(run, score, "" if comment is None else comment, sender=sender)


def show_version(conversation: Conversation, user: Any, frame: Frame) -> None:
    branches.show(conversation, frame.get("messageId"), frame.get("version"))


def write_state(conversation: Conversation, user: Any, frame: Frame, sender: Sender) -> Any:
    return state.write(conversation, user, frame.get("state"), sender)


T = TypeVar("T")
Action = Callable[[Conversation, Any, Frame], T]

# A client probes right after it answers a call. Notifications are held this long for the probe, so
# that the client attaches to the continuation instead of first seeing it as an observer.
PROBE_WAIT = 0.25


class Handler:
    def __init__(
        self, viewer: Viewer, writer: SocketWriter, authorise: Callable[[], Any], sender: Sender
    ) -> None:
        self._viewer, self._writer, self._authorise = viewer, writer, authorise
        self._sender = sender
        self._calls = RemoteCalls(viewer.conversation, writer, authorise, sender)
        self.probed = asyncio.Event()  # clear while a probe is expected
        self.probed.set()

    def close(self) -> None:
        self._calls.close()

    async def handle(self, frame: Frame) -> None:
        ignored: list[str] = []
        match frame["type"]:
            case "cf_agent_use_chat_request":
                ignored = await self._start_turn(frame)
            case "cf_agent_chat_request_cancel":
                await self._act(cancel, frame)
                await self._viewer.catch_up()
            case "cf_agent_stream_resume_request":
                self.probed.set()
                given = frame.get("probeId")
                echo = {} if given is None else {"probeId": identifier(given, "probeId")}
                await self._viewer.probe(echo)
            case "cf_agent_stream_resume_ack":
                await self._viewer.replay(identifier(frame.get("id"), "id"))
            case "cf_agent_tool_approval":
                await self._answer(decide, frame)
            case "cf_agent_tool_result":
                await self._answer(answer_call, frame)
            case "cf_agent_chat_messages":
                edits, ignored = await self._act(partial(upsert, sender=self._sender), frame)
                if edits == self._viewer.edits + 1 and not self._may_rewrite:
                    self._viewer.edits += 1
            case "cf_agent_chat_clear":
                self._viewer.cleared_at = await self._act(clear, frame)
            case "cf_agent_state":
                await self._write_state(frame)
            case "agents_feedback":
                await self._act(partial(rate, sender=self._sender), frame)
            case "agents_show_version":
                await self._act(show_version, frame)
                await self._viewer.catch_up()
            case "agents_seen":
                await self._act(mark_seen, frame)
            case "rpc":
                self._calls.start(frame)
            case "agents_ping":
                await self._writer.send_frame({"type": "agents_pong"})
            case unknown:
                raise InvalidInput(_("Frames of the type “%s” are not understood.") % unknown[:100])
        if notice := unknown_fields.notice(frame, ignored):
            await self._writer.send_frame(notice)

    @property
    def _may_rewrite(self) -> bool:
        """Whether what is stored may differ from what the client sent."""
        return hooks.defines(self._viewer.conversation.agent.slug, "guard_input")

    async def _start_turn(self, frame: Frame) -> list[str]:
        self._viewer.requested.add(identifier(frame.get("id"), "id"))
        submission, ignored = await self._act(
            partial(start_turn, usual=self._sender, in_page=self._writer.is_page), frame
        )
        if submission is None or (not submission.created and submission.run.ended):
            await self._viewer.replay(frame["id"])
        else:
            await self._viewer.catch_up(submission.run if submission.created else None)
            if self._may_rewrite and self._writer.is_page:
                await self._viewer.resend_messages()
        return ignored

    async def _answer(self, action: Action[None], frame: Frame) -> None:
        if frame.get("autoContinue"):
            self.probed.clear()
            asyncio.get_running_loop().call_later(PROBE_WAIT, self.probed.set)
        try:
            await self._act(action, frame)
        except Conflict:
            # It lost to an earlier answer. Put its copy right, and then tell it.
            await self._viewer.catch_up()
            conversation_id = self._viewer.conversation.id
            if message := await in_thread(
                queries.message_with, conversation_id, frame["toolCallId"]
            ):
                await self._writer.send_frame({"type": UPDATED, "message": message})
            raise

    async def _write_state(self, frame: Frame) -> None:
        try:
            self._viewer.state = await self._act(partial(write_state, sender=self._sender), frame)
        except (Forbidden, InvalidInput, Refused, TooLarge) as error:
            await self._writer.send_frame({"type": "cf_agent_state_error", "error": str(error)})
            await self._viewer.resend_state()
        else:
            if self._may_rewrite:
                await self._viewer.resend_state()

    async def _act(self, action: Action[T], frame: Frame) -> T:
        """Access is checked again for each write: it may have been revoked since connecting."""
        return await in_thread(lambda: action(self._viewer.conversation, self._authorise(), frame))
