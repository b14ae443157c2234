"""A message is sent by one run, which waits between its attempts.

Whoever changes a message's row takes its lock after the lock of its run.
"""

import logging
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from django.db.models import QuerySet
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.auth.access import permits
from agents_app.cleaning import to_json
from agents_app.conf import conf
from agents_app.db.connections import is_outage
from agents_app.engine import transitions
from agents_app.engine.changes import Change, changing, locked
from agents_app.engine.kinds import Kind
from agents_app.engine.lease import Lease
from agents_app.engine.retry import RetryPolicy
from agents_app.engine.runner import supervised
from agents_app.errors import Conflict
from agents_app.files import outputs, storage
from agents_app.models import ChannelMessage, Message, Run, Status
from agents_app.tools.calling import call
from agents_app.turns import posts
from agents_app.turns.transcript import text_of

from .channel import Channel, channel_named
from .footnotes import with_sources
from .messages import OutgoingMessage, Undeliverable
from .replies import start_run

logger = logging.getLogger(__name__)

JITTER = (0.9, 1.1)
MAX_REFERENCES = 20
MAX_FILE_BYTES = 7_000_000  # about 10 MB once encoded, which nearly every mail server takes

State = ChannelMessage.Status


class Result(NamedTuple):
    """Of one attempt."""

    error: str = ""
    retry: bool = False


class ReplyKind(Kind):
    """The run completes even if the message is never sent. The message's row holds the outcome."""

    event_prefix = "reply"

    def execute(self, lease: Lease) -> None:
        result = _attempt(lease)

        def store(change: Change) -> None:
            if retry_at := _record(change.run, result):
                transitions.suspend(change, retry_at)
            else:
                transitions.complete(change, output={"error": result.error})

        lease.commit_patiently(store)

    def conclude(self, change: Change) -> None:
        run = change.run
        if run.status == Status.CANCELLED:
            _record(run, Result(_("The attempt was cancelled.")))
        elif run.status == Status.FAILED:  # Recovery gave up.
            _record(run, Result(run.error or run.error_code))


def send_again(message: ChannelMessage) -> None:
    """Now, with the same id and a full set of retries."""
    row = ChannelMessage.objects.filter(pk=message.pk)
    with changing(Run.objects.unfinished().filter(pk__in=row.values("sender"))) as change:
        current = locked(row).first()
        if current is None or current.status not in (State.PENDING, State.FAILED):
            raise Conflict(_("Only a message that has not been sent can be sent again."))
        if change and change.run.status == Status.WAITING:
            transitions.resume(change)
        elif Run.objects.unfinished().filter(pk__in=row.values("sender")).exists():
            raise Conflict(_("It is being sent now."))
        else:
            thread = current.thread
            row.update(sender=start_run(thread.channel, thread.conversation.tenant))
        row.update(status=State.PENDING, failures=0)


def _sent_by(run: Run) -> QuerySet[ChannelMessage]:
    return ChannelMessage.objects.filter(sender=run.id)


def _record(run: Run, result: Result) -> datetime | None:
    """Returns the time of the next attempt, if there is to be one."""
    if (row := locked(_sent_by(run)).first()) is None:
        return None
    delays, retry_at = conf.CHANNEL_RETRY_DELAYS, None
    if not result.error:
        row.status = State.SENT
    elif result.retry and row.failures < len(delays):
        delay = RetryPolicy(delays[row.failures], jitter=JITTER).delay()
        retry_at = clock.now() + timedelta(seconds=delay)
    else:
        logger.warning("Gave up on channel message %s. %s", row.id, result.error)
        row.status = State.FAILED
    row.failures, row.error = row.failures + 1 if result.error else 0, result.error
    row.save(update_fields=["status", "failures", "error"])
    return retry_at


def _attempt(lease: Lease) -> Result:
    found = _sent_by(lease.run).filter(thread__conversation__deleted_at=None)
    if (row := found.select_related("thread__conversation__agent").first()) is None:
        return Result(_("Not sent: the conversation has been deleted."))
    conversation = row.thread.conversation
    if conversation.user and not permits(
        conversation.user, conversation.agent, conversation.tenant
    ):
        return Result(_("Not sent: its user no longer has access to the agent."))
    if (channel := channel_named(row.thread.channel)) is None:
        return Result(_("This worker has no channel named “%s”.") % row.thread.channel, True)
    lease.checkpoint()
    try:
        return supervised(lease, partial(_send, channel, row), conf.CHANNEL_TIMEOUT)
    except TimeoutError:
        return Result(_("No answer within %g seconds.") % conf.CHANNEL_TIMEOUT, retry=True)


def _send(channel: type[Channel], row: ChannelMessage) -> Result:
    try:
        call(channel().send, _compose(row))
    except Undeliverable as error:
        return Result(str(error) or _("It cannot be delivered."))
    except Exception as error:
        if is_outage(error):
            raise
        # Only the name, since the message may quote a provider's URL or key.
        code = getattr(error, "smtp_code", None)
        name = f"{type(error).__name__} {code}" if code else type(error).__name__
        logger.warning("Could not send channel message %s (%s).", row.id, name)
        return Result(_("Sending failed (%s).") % name, retry=True)
    return Result()


def _compose(row: ChannelMessage) -> OutgoingMessage:
    thread, texts = row.thread, []
    files: list[tuple[str, bytes]] = []
    if row.position is not None:
        said = Message.objects.filter(conversation=thread.pk, position=row.position).first()
        if said is None or said.superseded:
            raise Undeliverable(_("Not sent: the answer has been cleared or replaced."))
        files, left_out = _files_of(said)
        texts = [_text_of(said, can_sign_in=thread.conversation.owner_id is not None), *left_out]
    return OutgoingMessage(
        id=row.external_id,
        recipient=thread.address,
        sender=thread.own_address,
        subject=thread.subject,
        text="\n\n".join(filter(None, [*texts, row.notice])),
        files=files,
        replies_to=_earlier_ids(row),
    )


def _text_of(said: Message, *, can_sign_in: bool) -> str:
    if posts.is_by_person(said):
        return f"{text_of(said.parts)}\n\n{posts.name_of(said)}"
    output = said.run.output if said.run else None
    if isinstance(output, str | None):
        return with_sources(said.parts, can_sign_in=can_sign_in)
    return to_json(output)


def _files_of(said: Message) -> tuple[list[tuple[str, bytes]], list[str]]:
    """Those that its user would see in the chat, and a sentence for each that is left out."""
    parts = [file for part in said.parts for file in outputs.files_in(part.get("output"))]
    ids = [part["providerMetadata"]["agents"]["id"] for part in parts]
    files, left_out, room = [], [], MAX_FILE_BYTES
    for file in said.conversation.attachments.filter(pk__in=ids).defer("text"):
        if file.size <= room and (data := storage.read(file)) is not None:
            files.append((file.filename, data))
            room -= file.size
        else:
            left_out.append(_("The file “%s” could not be attached.") % file.filename)
    return files, left_out


def _earlier_ids(row: ChannelMessage) -> list[str]:
    """The first and the latest, up to the one that it answers."""
    rows = row.thread.messages
    answered = rows.filter(external_id=row.in_reply_to).values("created_at")
    earlier = rows.filter(status__in=(State.RECEIVED, State.SENT), created_at__lt=answered)
    ids = earlier.order_by("-created_at").values_list("external_id", flat=True)
    latest = reversed(ids[: MAX_REFERENCES - 2])
    return [*dict.fromkeys(filter(None, [ids.last(), *latest, row.in_reply_to]))]
