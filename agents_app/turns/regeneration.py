"""Retry, regenerate and edit: a new turn takes the place of part of the conversation.

Nothing that was done is forgotten. An answer to the same question starts with the calls that the
replaced answer made. The model is told of any other replaced calls along with the question.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from django.utils.translation import gettext as _

from agents_app.engine.changes import changing
from agents_app.errors import Conflict
from agents_app.models import Compaction, Conversation, Message, Run, Status

from . import streams
from .branches import tree, unlinked
from .context import effects
from .data import TurnInput
from .transcript import Part, PartialAnswer, text_of


@dataclass(frozen=True)
class Replaced:
    question_id: str
    positions: list[int]
    steps: list[effects.Step]
    calls: list[Part]


def supersede(locked: Conversation, question: Message, *, edited: bool) -> Replaced:
    """Hide what follows the question, and the question too if it was edited."""
    start = question.position if edited else question.position + 1
    parent = tree.before(locked.pk, start) if edited else question.position
    messages = list(tree.shown(locked.pk).filter(position__gte=start))
    unlinked.link(locked)
    if tree.hidden(locked.pk).filter(follows=parent).count() + bool(messages) >= tree.MAX_VERSIONS:
        problem = _("This message already has %d versions. Send a new message instead.")
        raise Conflict(problem % tree.MAX_VERSIONS)
    tree.hide(locked, messages, parent)
    Compaction.objects.supersede_from(locked, start)
    answers = list(takewhile(lambda message: message.role == Message.Role.ASSISTANT, messages))
    steps = [step for answer in answers for step in effects.steps_in(answer.parts, answer.replays)]
    return Replaced(
        question.uid,
        [message.position for message in messages],
        # A retry goes on from where the turn stopped. Only a fresh answer looks things up afresh.
        effects.up_to_last_effect(steps, reads_too=bool(answers) and _has_failed(answers[-1])),
        effects.effects_of(messages[len(answers) :]),
    )


def carry_over(run: Run, replaced: Replaced) -> None:
    """Give the new turn what it inherits, in the transaction that accepts it."""
    if replaced.calls:
        question = tree.shown(run.conversation_id).get(uid=replaced.question_id)
        _note_calls(question, tree.unique([*(question.replaced_calls or ()), *replaced.calls]))
    if replaced.steps:
        with changing(Run.objects.filter(pk=run.pk)) as change:
            assert change
            change.log(*streams.opening(run, PartialAnswer()), *effects.as_entries(replaced.steps))


def restore(run: Run, answer: PartialAnswer, *, withdrawn: bool) -> None:
    """As a turn ends: bring back what it replaced, unless it has something to put in its place."""
    given = TurnInput.of(run)
    positions, edited = given.replaces, bool(given.messages)
    if not positions or not (withdrawn or (not edited and _came_to_nothing(run, answer))):
        return
    messages = Message.objects.filter(conversation=run.conversation_id)
    earlier = list(messages.filter(position__in=positions).order_by("position"))
    if not earlier or (not withdrawn and answer.has_content and all(map(_has_failed, earlier))):
        return  # one failure for another, and the newer has all the calls
    _keep_only_new_effects(run, answer)
    Compaction.objects.supersede_from(run.conversation_id, positions[0])
    shown = tree.shown(run.conversation_id)
    # A client may have sent one of the replaced questions again since.
    resent = shown.filter(uid__in=[message.uid for message in earlier]).values("uid")
    tree.reveal(messages.filter(position__in=positions).exclude(uid__in=resent))
    question = shown.filter(position__lt=positions[0]).last()
    if question and question.replaced_calls and not edited:
        back = {call["toolCallId"] for call in effects.effects_of(earlier)}
        _note_calls(question, [c for c in question.replaced_calls if c["toolCallId"] not in back])


def _came_to_nothing(run: Run, answer: PartialAnswer) -> bool:
    own = answer.parts[answer.carried :]
    answered = text_of(own).strip() or any("toolCallId" in part for part in own)
    return run.status == Status.FAILED or not answered  # thinking alone is no answer


def _keep_only_new_effects(run: Run, answer: PartialAnswer) -> None:
    """What the turn did before it failed stays in view, after the answer that comes back."""
    own = tree.shown(run.conversation_id).filter(run=run.pk)
    carried = answer.parts[: answer.carried]
    steps = [s for s in effects.steps_in(answer.parts, answer.replays) if s.calls[0] not in carried]
    if steps := effects.up_to_last_effect(steps):
        rest = PartialAnswer(effects.as_entries(steps))
        own.update(parts=rest.parts, replays=rest.replays or None)
    else:
        tree.drop(own)


def _note_calls(question: Message, calls: Sequence[Part]) -> None:
    question.replaced_calls = calls or None
    question.save(update_fields=["replaced_calls"])


def _has_failed(message: Message) -> bool:
    return bool((message.metadata or {}).get("outcome") == "error")
