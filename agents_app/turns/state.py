"""A conversation's state: one JSON object, shared by its tools and its open tabs."""

from copy import deepcopy
from typing import Any

from django.db import transaction
from django.utils.translation import gettext as _

from agents_app.agents import registry
from agents_app.agents.contexts import StateContext
from agents_app.cleaning import depth, to_json
from agents_app.conf import conf
from agents_app.engine.publisher import announce
from agents_app.errors import InvalidInput, TooLarge
from agents_app.models import Conversation
from agents_app.models.conversations import touch
from agents_app.tools.calling import call
from agents_app.tools.results import as_json

State = dict[str, Any]


def current(conversation: Conversation) -> State | None:
    """A copy. None if the agent has no initial state and none has been stored."""
    stored = conversation.state
    state = registry.describe(conversation.agent).initial_state if stored is None else stored
    return None if state is None else deepcopy(dict(state))


def checked(conversation: Conversation, state: Any, user: Any, source: str) -> State:
    if not isinstance(state, dict):
        raise InvalidInput(_("The state must be a JSON object."), field="state")
    if depth(state) > conf.MAX_JSON_DEPTH:
        raise TooLarge(_("The state nests deeper than %d levels.") % conf.MAX_JSON_DEPTH)
    plain: State = as_json(state)
    if len(to_json(plain)) > conf.MAX_STATE_CHARS:
        raise TooLarge(_("The state is larger than %d characters.") % conf.MAX_STATE_CHARS)
    agent = registry.describe(conversation.agent)
    try:
        verdict = call(
            agent.validate_state, deepcopy(plain), StateContext(user, conversation, source)
        )
    except ValueError as error:
        raise InvalidInput(str(error), field="state") from error
    if verdict is False:
        raise InvalidInput(_("The agent refused this state."), field="state")
    return plain


def differs(one: Any, other: Any) -> bool:
    """Unlike ``!=``, it tells 1 from true."""
    return to_json(as_json(one)) != to_json(as_json(other))


def replace(conversation: Conversation, state: State) -> None:
    touch(conversation.pk, state=state)
    announce(conversation.id.hex)


def merge(conversation: Conversation, before: State, after: State) -> None:
    """Store only the keys that changed, so that writers of other keys are not undone."""
    with transaction.atomic():
        row = Conversation.objects.select_for_update(no_key=True).filter(pk=conversation.pk)
        stored = row.values_list("state", flat=True).first()
        state = dict(before if stored is None else stored)
        for key in before.keys() - after.keys():
            state.pop(key, None)
        state |= {
            key: value
            for key, value in after.items()
            if key not in before or differs(before[key], value)
        }
        replace(conversation, state)
