"""Starting chat turns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from agents_app import idempotency
from agents_app.agents import hooks
from agents_app.agents.base import Agent
from agents_app.agents.input_guard import InputGuard
from agents_app.conf import conf
from agents_app.db import sql, writes
from agents_app.engine import origin
from agents_app.engine.changes import changing, locked
from agents_app.engine.queue import checked_priority
from agents_app.errors import Conflict, InvalidInput, NotFound, Refused, TooMany
from agents_app.models import Conversation, Message, Priority, Run, Status
from agents_app.sender import Sender
from agents_app.turns import posts, regeneration, submission
from agents_app.turns.calls import waiting
from agents_app.turns.data import TurnInput
from agents_app.turns.submission import INJECT, INTERRUPT, QUEUE, interrupt

from . import branches, input_guard, validation
from .attachments import Resolver, discard, parts_for
from .conversations import draft, messages_of, open_conversation
from .posting import post as post  # noqa: PLC0414
from .validation import UserMessage, identifier

STEERING = (QUEUE, INJECT, INTERRUPT)


class Submission(NamedTuple):
    run: Run
    created: bool
    """False if the idempotency key had been used before, and ``run`` is the earlier run."""


class Choice(NamedTuple):
    """What a new turn asks, and what it takes the place of."""

    questions: Sequence[UserMessage] = ()
    replaced: regeneration.Replaced | None = None
    like: UUID | None = None
    """An earlier turn, whose sender and form of answer it keeps."""


def submit(
    user: Any,
    agent: str | type[Agent],
    text: str,
    *,
    conversation: str = "default",
    idempotency_key: str = "",
    steering: str = QUEUE,
    priority: str = Priority.INTERACTIVE,
    tenant: str | None = None,
    context: Mapping[str, Any] | None = None,
    time_zone: str = "",
) -> Submission:
    """Say something to an agent. A worker starts on it once the caller's transaction commits.

    From a tool or a hook, ``tenant`` is that of the calling run unless it is given.
    """
    return send_to(
        user,
        validation.slug_of(agent),
        text,
        conversation=conversation,
        tenant=origin.tenant(tenant),
        sender=validation.sender(server_context=context, time_zone=time_zone),
        idempotency_key=idempotency_key,
        steering=steering,
        priority=priority,
    )


def send_to(
    user: Any,
    agent: str,
    text: str,
    *,
    conversation: str = "default",
    tenant: str = "",
    only_public: bool = False,
    sender: Sender | None = None,
    attachments: Sequence[Any] = (),
    files: Sequence[tuple[str, bytes]] = (),
    **options: Any,
) -> Submission:
    """``send``, in a conversation that is opened if need be.

    ``attachments`` are the ids of uploads, and ``files`` the names and contents of new ones.
    """
    message = UserMessage.from_text(text) if text or not (attachments or files) else None
    identity, guard = (user, agent, conversation, tenant), None
    if hooks.defines(agent, "guard_input"):
        drafted = draft(*identity, only_public=only_public)
        guard = InputGuard(drafted, sender or validation.sender())
        if drafted._state.adding or files:  # Asked now, so that a refusal leaves nothing.
            input_guard.check_sender(guard)
            if message:
                input_guard.check_message(guard, message)
    # Nor does a refused key or upload, unless users' code or a storage has to be waited for.
    undo = (attachments or options.get("idempotency_key")) and not (guard or files)
    with transaction.atomic() if undo else nullcontext():
        opened = open_conversation(*identity, only_public=only_public)
        parts = [*parts_for(opened, attachments), *Resolver(opened, sender).parts_of(files)]
        return send(
            opened, UserMessage.from_text(text, parts), sender=sender, guard=guard, **options
        )


def send(
    conversation: Conversation,
    message: UserMessage,
    *,
    idempotency_key: str = "",
    steering: str = QUEUE,
    priority: str = Priority.INTERACTIVE,
    sender: Sender | None = None,
    guard: InputGuard | None = None,
    **given: Any,
) -> Submission:
    """``steering`` says what happens to a turn that is under way: see ``STEERING``.

    ``given`` holds further fields of the turn's ``TurnInput``.
    """
    key = _key(conversation, idempotency_key)
    sender = sender or validation.sender()
    # The language and time zone are left out, as a retry may come from elsewhere.
    sent: list[Any] = [message.said]
    if sender.server_context or sender.client_context or given.get("output_schema"):
        sent.append([sender.server_context, sender.client_context, given.get("output_schema")])
    guard = guard or InputGuard(conversation, sender)
    # What has been accepted is not put to the guard again.
    runs = _nearby(conversation, key) if guard.defined and key else []
    if earlier := _repeated(runs, key, conversation, [sent, steering]):
        return Submission(earlier, created=False)
    sender = input_guard.check_sender(guard)
    choice = Choice([input_guard.check_message(guard, message)])
    return _accept(
        conversation,
        lambda _current: choice,
        key,
        steering=steering,
        priority=priority,
        sent=sent,
        sender=sender,
        guard=guard,
        **given,
    )


def _key(conversation: Conversation, given: str) -> str:
    key = identifier(given, "Idempotency-Key") if given else ""
    return f"{key}\t{conversation.tenant}" if key and conversation.tenant else key


def _question(conversation: Conversation, message_id: Any) -> Message:
    if (asked := branches.find(conversation, message_id)).role != Message.Role.USER:
        raise InvalidInput(_("Only a question can be edited."), field="message id")
    return asked


def edit(
    conversation: Conversation,
    message_id: str,
    text: str,
    *,
    attachments: Sequence[Any] | None = None,
    sender: Sender | None = None,
    idempotency_key: str = "",
) -> Submission:
    """Ask a new version of a question. It keeps its files, unless ``attachments`` lists others."""
    key, guard = _key(conversation, idempotency_key), InputGuard(conversation, sender)
    ids = None if attachments is None else [*map(str, attachments)]
    sent = [message_id, text, ids, sender and sender.client_context]
    if key and (earlier := _repeated(_nearby(conversation, key), key, conversation, [sent, QUEUE])):
        return Submission(earlier, created=False)

    parts = _question(conversation, message_id).parts
    own = [validation.FilePart(part) for part in parts if part["type"] == "file"]
    files = own if attachments is None else parts_for(conversation, attachments)
    message = replace(UserMessage.from_text(text, files), id=message_id)
    sender = input_guard.check_sender(guard)
    message = input_guard.check_message(guard, message)

    def choose(current: Conversation) -> Choice:
        asked = _question(conversation, message_id)
        if asked.parts == message.parts:
            return Choice([], _supersede(current, asked, edited=False), asked.run_id)
        return Choice([message], _supersede(current, asked, edited=True))

    return _accept(conversation, choose, key, sent=sent, sender=sender, guard=guard)


def submit_transcript(
    conversation: Conversation,
    request_id: str,
    tail: Sequence[UserMessage],
    client_tools: Sequence[Any] = (),
    *,
    steering: str = QUEUE,
    sender: Sender | None = None,
    in_page: bool = False,
) -> Submission:
    """Act on the user messages with which a client's transcript ends.

    Those that are new are asked. If none is, the last is asked again, perhaps reworded.
    """
    guard = InputGuard(conversation, sender or validation.sender())
    try:
        sender = input_guard.check_sender(guard)
        client_tools = input_guard.check_tools(guard, client_tools)
        tail = input_guard.check_transcript(guard, conversation, tail, last=True)
    except Refused:
        discard(conversation, [part for message in tail for part in message.parts])
        raise

    def choose(current: Conversation) -> Choice:
        ids = [message.id for message in tail]
        known = sql.known_message_ids(conversation.pk, ids)
        if new := list({m.id: m for m in tail if m.id not in known}.values()):
            return Choice(new)
        last = tail[-1]
        asked = messages_of(conversation.id).filter(uid=last.id).first()
        if asked is None:
            return Choice([last])  # it had been withdrawn
        if asked.role != Message.Role.USER:
            raise InvalidInput(_("That message id belongs to an answer."), field="message id")
        if asked.parts != last.parts:
            return Choice([last], _supersede(current, asked, edited=True))
        return Choice([], _supersede(current, asked, edited=False), asked.run_id)

    key = f"{conversation.id.hex}:{request_id}"
    said = [message.said for message in tail]
    return _accept(
        conversation,
        choose,
        key,
        request_id,
        client_tools,
        steering=steering,
        sent=said,
        in_page=in_page,
        sender=sender,
        guard=guard,
    )


def regenerate(
    conversation: Conversation,
    message_id: str | None = None,
    *,
    check: Callable[[], None] | None = None,
    priority: str = Priority.INTERACTIVE,
) -> Submission:
    """Answer the last question again, going on from the tool calls that have had effects.

    With ``message_id``, it is the last question up to that message.
    ``check`` may refuse, and is called while no other turn can be accepted.
    """

    def choose(current: Conversation) -> Choice:
        if check:
            check()
        questions = messages_of(conversation.id).filter(role=Message.Role.USER)
        if message_id is not None:
            end = branches.find(conversation, message_id).position
            questions = questions.filter(position__lte=end)
        if (last := questions.order_by("position").last()) is None:
            raise Conflict(_("There is no message to answer."))
        return Choice([], _supersede(current, last, edited=False), last.run_id)

    return _accept(conversation, choose, "", priority=priority)


def follow_up(
    conversation: Conversation,
    request_id: str,
    answer_id: Any,
    client_tools: Sequence[Any] = (),
    *,
    sender: Sender | None = None,
) -> Submission:
    """Let the model go on from an answer that ended with tool results, at its client's request.

    ``sender`` counts only if the turn that gave the answer is no longer kept.
    """
    guard = InputGuard(conversation, sender)
    sender = input_guard.check_sender(guard)
    client_tools = input_guard.check_tools(guard, client_tools)

    def choose(current: Conversation) -> Choice:
        last = messages_of(conversation.id).order_by("position").last()
        busy = Run.objects.in_line(conversation).unfinished().exists()
        if busy or last is None or last.uid != answer_id or "toolCallId" not in last.parts[-1]:
            raise InvalidInput(_("The last message must be the user's."))
        return Choice(like=last.run_id)

    key = f"{conversation.id.hex}:{request_id}"
    return _accept(
        conversation,
        choose,
        key,
        request_id,
        client_tools,
        moves_on=False,
        sent=answer_id,
        sender=sender,
        guard=guard,
    )


def _supersede(
    conversation: Conversation, question: Message, *, edited: bool
) -> regeneration.Replaced:
    branches.check_idle(conversation)
    if branches.person_replied(conversation, question.position):
        raise Conflict(_("A person has replied since, so this cannot be asked again."))
    return regeneration.supersede(conversation, question, edited=edited)


def _accept(
    conversation: Conversation,
    choose: Callable[[Conversation], Choice],
    key: str,
    request_id: str = "",
    client_tools: Sequence[Any] = (),
    *,
    moves_on: bool = True,
    steering: str = QUEUE,
    priority: str = Priority.INTERACTIVE,
    sent: Any = None,
    guard: InputGuard | None = None,
    **extras: Any,
) -> Submission:
    if steering not in STEERING:
        message = _("“steering” must be one of: %s.") % ", ".join(STEERING)
        raise InvalidInput(message, field="steering")
    extras["priority"] = checked_priority(priority)
    nearby = partial(_nearby, conversation, key)
    try:
        with _locking(conversation, nearby, whole_line=steering != QUEUE) as (current, runs):
            if earlier := _repeated(runs, key, conversation, [sent, steering]):
                return Submission(earlier, created=False)
            if steering == INTERRUPT:
                interrupt(conversation)
                runs[:] = nearby()
            statuses = [
                run.status for run in runs if run.position is not None and not run.parent_id
            ]
            if len(statuses) >= conf.MAX_QUEUED_TURNS:
                message = _("This conversation already has %d messages waiting for an answer.")
                raise TooMany(message % conf.MAX_QUEUED_TURNS)
            if moves_on and Status.WAITING in statuses:
                # One that began to wait just now and is locked is being answered.
                suspended = _line(conversation.pk).filter(status=Status.WAITING)
                with changing(suspended, skip_locked=True) as change:
                    if change and waiting.open_questions(change.run).exists():
                        waiting.move_on(change)
            if client_tools:
                extras["client_tools"] = client_tools
            if steering == INJECT and _line(conversation.pk).update(steered=True):
                extras["steering"] = steering
            if key:
                extras["digest"] = idempotency.short_digest([sent, steering])
            questions, replaced, like = choose(current)
            if current.handed_over_at:
                if replaced or not questions:
                    raise Conflict(_("The conversation is with a person, who will reply."))
                posts.check_room(current)
            if like:
                extras |= _kept_from(like)
            if replaced:
                extras["replaces"] = replaced.positions
            if {question.id for question in questions} & {str(run.id) for run in runs}:
                raise InvalidInput(_("That message id belongs to an answer."), field="message id")
            run = submission.add_turn(current, questions, key=key, request_id=request_id, **extras)
            if replaced:
                regeneration.carry_over(run, replaced)
            if guard:
                guard.record(current, run)
            return Submission(run, created=True)
    except IntegrityError:
        # The same key was used at the same moment in another conversation.
        if earlier := _repeated(nearby(), key, conversation, [sent, steering]):
            return Submission(earlier, created=False)
        raise


def _kept_from(run_id: UUID) -> dict[str, Any]:
    if (run := Run.objects.filter(pk=run_id).only("sender", "input").first()) is None:
        return {}
    form = {name: run.input[name] for name in ("output", "output_schema") if name in run.input}
    return {"sender": Sender.from_json(run.sender), **form}


def _nearby(conversation: Conversation, key: str) -> list[Run]:
    """Its unfinished runs, and the one with this key. With no owner, keys are by conversation."""
    runs = sql.unfinished_runs(conversation.pk, conversation.owner_id, key)
    if key and conversation.owner_id is None:
        runs += conversation.runs.filter(idempotency_key=key, ended_at__isnull=False)
    return runs


@contextmanager
def holding_line(conversation: Conversation) -> Iterator[Conversation]:
    """A transaction with the conversation and all its unfinished turns."""
    with _locking(conversation, list, whole_line=True) as (current, _runs):
        yield current


@contextmanager
def _locking(
    conversation: Conversation, nearby: Callable[[], list[Run]], *, whole_line: bool
) -> Iterator[tuple[Conversation, list[Run]]]:
    """A transaction with the conversation, and the turns that the new one may change.

    A run is locked before its conversation. Usually there is none to lock. If one turns out to be
    there, or joins the line between the two locks, this lets go and starts again.
    """
    to_lock = _line(conversation.pk) if whole_line else None
    while True:
        with writes.atomic():
            held = set() if to_lock is None else {run.pk for run in locked(to_lock)}
            if (current := submission.lock(conversation)) is None:
                raise NotFound(_("The conversation has been deleted."))
            runs = nearby()
            if to_lock is None and any(run.status == Status.WAITING for run in runs):
                to_lock = _line(conversation.pk).filter(status=Status.WAITING)
            elif not whole_line or all(run.pk in held for run in _line(conversation.pk)):
                yield current, runs
                return
            transaction.set_rollback(True)


def _repeated(runs: Iterable[Run], key: str, conversation: Conversation, sent: Any) -> Run | None:
    """The run that has this key, unless it was asked for something else."""
    first = next((run for run in runs if key and run.idempotency_key == key), None)
    if first and not (
        (first.kind, first.conversation_id) == (submission.TURN, conversation.pk)
        and idempotency.matches(TurnInput.of(first).digest, sent)
    ):
        raise idempotency.KeyReused(_("run"), first.id)
    return first


def _line(conversation_id: UUID) -> QuerySet[Run]:
    return Run.objects.in_line(conversation_id).unfinished().order_by("position")
