"""Moves a turn between its agent's main model and its fallback."""

import logging

from agents_app import llm
from agents_app.agents import registry
from agents_app.engine import events
from agents_app.engine.changes import Change
from agents_app.engine.recovery import OUTAGE
from agents_app.turns import versions
from agents_app.turns.data import TurnState

from .choice import ChoiceState

logger = logging.getLogger(__name__)

UNUSABLE = (llm.ErrorKind.AUTH, llm.ErrorKind.NOT_FOUND, llm.ErrorKind.QUOTA)


def switch(change: Change, reason: str) -> bool:
    """Returns True if the turn starts afresh on the fallback, which it can do once."""
    run = change.run
    assert run.agent
    if run.is_trial:
        return False  # another model's answer would be taken for its candidate's
    if ChoiceState.of(run).own_endpoint:
        return False  # the fallback would take its data to another provider or account
    if (state := TurnState.of(run)).fallback is not None:
        if reason == OUTAGE and state.either_model:
            _swap_models(change, either_model=True)  # both are down, and either may come back first
        return False
    if not (model := registry.fallback_model(registry.describe(versions.row_of(run)))):
        return False
    _swap_models(change, either_model=reason == OUTAGE)
    events.emit("chat:model:fallback", run, model=model, reason=reason)
    return True


def avoid(change: Change, error: llm.ModelError) -> bool:
    """After an error that no retry would cure. Returns True if there is another model to ask."""
    if ChoiceState.of(change.run).own_endpoint:
        return False
    if error.kind in UNUSABLE and TurnState.of(change.run).either_model:
        logger.warning("Run %s goes on with its other model. %s", change.run.id, error)
        _swap_models(change, either_model=False)
        return True
    return error.kind == llm.ErrorKind.QUOTA and switch(change, "quota")


def _swap_models(change: Change, *, either_model: bool) -> None:
    fallback = not TurnState.of(change.run).fallback
    TurnState.update(change, fallback=fallback, either_model=either_model, overflow=None)
