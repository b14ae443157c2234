"""``on_exhausted``, ``on_error`` and ``after_turn``. Each call is a run, stored with the ending.

Such a run refers to no other row, so it outlives a conversation that is deleted at once.
"""

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from django.contrib.auth import get_user_model
from django.db.models import Model
from django.utils.dateparse import parse_datetime
from django.utils.translation import gettext as _

from agents_app.agents import hooks, registry
from agents_app.agents.base import declared_agents
from agents_app.agents.contexts import ErrorContext, ExhaustedContext, TurnResult
from agents_app.conf import conf
from agents_app.db.connections import is_outage, sole_transaction
from agents_app.engine import deploys, origin, transitions
from agents_app.engine.changes import Change
from agents_app.engine.kinds import Failure, Kind, NotDeployed
from agents_app.engine.lease import Lease
from agents_app.engine.run_data import RunInput, RunState
from agents_app.engine.runner import supervised
from agents_app.llm.truncation import shorten_text
from agents_app.models import AgentRecord, Conversation, Outcome, Run
from agents_app.tools.calling import call
from agents_app.tools.results import as_json

from . import recovery
from .data import TurnInput
from .finish_reasons import finish_reason_of

MAX_CHARS = 20_000
PLAIN = (str, int, float, bool, type(None))


def as_data(error: BaseException) -> dict[str, Any]:
    plain = all(isinstance(argument, PLAIN) for argument in error.args)
    try:
        text = shorten_text(str(error), MAX_CHARS)
    except Exception:  # a broken __str__ must not keep the turn's ending from being stored
        text, plain = type(error).__name__, False
    return {
        "classes": [[cls.__module__, cls.__qualname__] for cls in type(error).__mro__],
        "args": error.args if plain else [text],
        "attributes": {k: v for k, v in vars(error).items() if isinstance(v, PLAIN)},
        "text": text,
        "traceback": shorten_text("".join(traceback.format_exception(error)), MAX_CHARS),
    }


def from_data(data: dict[str, Any]) -> BaseException:
    """Of the nearest class that can be made without its constructor and still says the same.

    It has the attributes that are plain values, and the first traceback as a note.
    """
    made = (_make(module, name, data) for module, name in data["classes"])
    error = next((each for each in made if each is not None), Exception(data["text"]))
    error.add_note(data["traceback"])
    return error


def _make(module: str, name: str, data: dict[str, Any]) -> BaseException | None:
    try:
        cls: Any = sys.modules[module]
        for part in name.split("."):
            cls = getattr(cls, part)
        if not issubclass(cls, BaseException):
            return None
        for args in (data["args"], [data["text"]]):
            error: BaseException = cls.__new__(cls)
            error.args = tuple(args)
            vars(error).update(data["attributes"])
            if str(error) == data["text"]:
                return error
    except Exception:
        return None
    return None


M = TypeVar("M", bound=Model)

HOOK = "hook"
BULKY = ("checkpoint", "folded_log", "gauge", "state")


@dataclass(frozen=True)
class HookInput(RunInput):
    agent: str = ""  # the agent's slug
    name: str = ""  # the hook's


@dataclass(frozen=True)
class HookState(RunState):
    """Emptied when the run ends."""

    turn: Any = None  # the turn's fields, in case its row is deleted first
    conversation: Any = None  # likewise
    details: Any = None  # what this hook in particular is told
    repeatable: bool | None = None  # whether it was safe to repeat when it began. None until then


def store(change: Change, failure: Failure | None) -> None:
    """Called in the transaction of a turn's ending."""
    turn, slug = change.run, TurnInput.of(change.run).agent
    due: dict[str, dict[str, Any]] = {}
    if failure and failure.outcome == Outcome.EXHAUSTED and hooks.defines(slug, "on_exhausted"):
        due["on_exhausted"] = as_json(recovery.exhaustion(change))
    if failure and hooks.defines(slug, "on_error"):
        error = as_data(failure.__cause__ or failure)
        due["on_error"] = {"stage": failure.stage, "message": str(failure), "error": error}
    if hooks.defines(slug, "after_turn"):
        due["after_turn"] = {"finish_reason": finish_reason_of(turn)}
    if not due:
        return
    assert turn.conversation_id
    conversation = Conversation.with_deleted.defer("gauge", "state").get(pk=turn.conversation_id)
    for name, details in due.items():
        transitions.accept_follow_up(
            turn,
            kind=HOOK,
            input=HookInput(slug, name).to_json(),
            checkpoint=HookState(_copy(turn), _copy(conversation), details).to_json(),
        )


class HookKind(Kind):
    event_prefix = "hook"

    def execute(self, lease: Lease) -> None:
        run = lease.run
        given, state = HookInput.of(run), HookState.of(run)
        slug, name = given.agent, given.name
        if slug not in declared_agents:
            raise NotDeployed(f"The code of the agent “{slug}” is not deployed.")
        if not hooks.defines(slug, name):
            deploys.leave(run, f"The hook {name} of the agent “{slug}” is not deployed.")
        turn = _turn_of(state, slug)
        if turn is None:
            lease.commit_patiently(transitions.stop)  # its user has been deleted
            return
        method = getattr(registry.describe(turn.agent), name)
        options, begun = hooks.options_of(method), state.repeatable is not None
        # Both must hold, as a release may have changed the hook since it began.
        if begun and not (state.repeatable and options.repeatable):
            message = _("The hook was interrupted, so it may or may not have taken effect.")
            raise Failure(message, "outcome_unknown", HOOK)
        arguments = _arguments(run, name, state.details, turn)
        lease.checkpoint()
        lease.commit_patiently(partial(HookState.update, repeatable=options.repeatable))

        def work() -> None:
            if not options.atomic:
                call(method, *arguments)
                return
            with sole_transaction(f"hook:{run.id.hex}", evict=begun):
                call(method, *arguments)
                lease.commit(transitions.complete)

        with origin.acting_for(turn):
            _supervise(lease, work, repeatable=options.repeatable)
        if not lease.run.ended:
            lease.commit_patiently(transitions.complete)

    def conclude(self, change: Change) -> None:
        change.set(checkpoint={}, sender=None)  # users' text goes when they delete theirs


def _supervise(lease: Lease, work: Callable[[], None], *, repeatable: bool) -> None:
    try:
        supervised(lease, work, timeout=conf.TOOL_TIMEOUT)
    except (Exception, SystemExit) as error:
        if repeatable and is_outage(error):
            raise
        raise Failure(_("The hook failed."), "hook", HOOK) from error


def _arguments(run: Run, name: str, details: Any, turn: Any) -> tuple[Any, ...]:
    common = {
        "user": turn.user,
        "conversation": turn.conversation,
        "run": turn,
        "idempotency_key": str(run.id),
    }
    if name == "on_error":
        context = ErrorContext(**common, stage=details["stage"], message=details["message"])
        return from_data(details["error"]), context
    if name == "on_exhausted":
        started_at = details["started_at"] and parse_datetime(details["started_at"])
        return (ExhaustedContext(**common, **{**details, "started_at": started_at}),)
    return (
        TurnResult(**common, **details, status=turn.status, text=turn.output, error=turn.error),
    )


def _turn_of(state: HookState, slug: str) -> Any:
    turn: Any = _stored_or_copy(Run, state.turn)
    if turn.owner_id is not None:
        turn.owner = get_user_model()._base_manager.filter(pk=turn.owner_id).first()
        if turn.owner is None:
            return None
    turn.conversation = _stored_or_copy(Conversation, state.conversation)
    turn.agent = _stored_or_copy(AgentRecord, {"id": turn.agent_id, "slug": slug})
    return turn


def _copy(row: Model) -> dict[str, Any]:
    names = [field.attname for field in row._meta.concrete_fields if field.name not in BULKY]
    return dict(as_json({name: getattr(row, name) for name in names}))


def _stored_or_copy(model: type[M], copy: dict[str, Any]) -> M:
    fields = [field for field in model._meta.concrete_fields if field.attname in copy]
    return model._default_manager.filter(pk=copy["id"]).first() or model(
        **{field.attname: field.to_python(copy[field.attname]) for field in fields}
    )
