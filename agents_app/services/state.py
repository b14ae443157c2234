"""What a client may do to a conversation besides chatting: write its state, and call methods."""

import inspect
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from django.db import transaction
from django.utils.translation import gettext as _
from pydantic import ConfigDict, ValidationError, validate_call

from agents_app.agents import registry
from agents_app.agents.contexts import CallContext
from agents_app.agents.methods import callable_method
from agents_app.conf import conf
from agents_app.db.connections import release_connection
from agents_app.engine import origin
from agents_app.errors import AgentsError, Forbidden, InvalidInput, NotFound
from agents_app.models import Conversation
from agents_app.sender import Sender
from agents_app.tools.calling import call
from agents_app.tools.context import WithState
from agents_app.tools.results import as_error, as_json
from agents_app.turns.state import store
from agents_app.turns.state.working_copy import WorkingCopy

from .input_guard import guarded


class MethodContext(WithState, CallContext):
    def __init__(
        self, user: Any, conversation: Conversation, copy: WorkingCopy, sender: Sender
    ) -> None:
        vars(self).update(user=user, conversation=conversation, sender=sender, _state=copy)


def write(
    conversation: Conversation, user: Any, value: Any, sender: Sender | None = None
) -> store.State:
    origin.refuse_in_trial()
    if not registry.describe(conversation.agent).client_writes_state:
        raise Forbidden(_("Clients may not change this agent's state."))
    sender = sender or Sender()
    value = guarded(conversation, store.plain(value), "state", user=user, sender=sender)
    try:
        accepted = store.checked(conversation, value, user, "client", sender)
    except AgentsError:
        raise
    except Exception as error:
        why = as_error(error, None, f"validate_state of {conversation.agent.slug}")
        raise InvalidInput(f"{_('The agent refused this state.')} {why}", field="state") from None
    with transaction.atomic():
        store.replace(conversation, accepted)
    return accepted


def call_method(
    conversation: Conversation,
    user: Any,
    name: str,
    args: list[Any],
    emit: Callable[[Any], None],
    sender: Sender | None = None,
) -> Any:
    """Call a method marked ``@rpc``. What a generator yields goes to ``emit``."""
    origin.refuse_in_trial()
    conversation = Conversation.objects.select_related("agent").get(pk=conversation.pk)
    method = callable_method(registry.describe(conversation.agent), name)
    if method is None:
        raise NotFound(_("The agent has no callable method “%s”.") % name[:100])
    sender = sender or Sender()
    client = guarded(conversation, sender.client_context, "context", user=user, sender=sender)
    sender = replace(sender, client_context=client)
    args = guarded(conversation, args, "arguments", user=user, sender=sender)
    release_connection()
    # It stops waiting for the state in time to answer its caller.
    deadline = time.monotonic() + conf.RPC_TIMEOUT / 2
    copy = WorkingCopy(conversation, user, uuid4().hex, lambda: time.monotonic() > deadline)
    context = MethodContext(user, conversation, copy, sender)
    try:
        result = as_json(_exhaust(call(_bound(method, context, args)), emit))
        copy.save(lambda write: transaction.atomic(write)())
    except AgentsError:
        raise
    except Exception as error:
        raise InvalidInput(as_error(error, None, f"the method {method.__qualname__}")) from None
    finally:
        copy.release()
    return result


def _bound(method: Callable[..., Any], context: CallContext, args: list[Any]) -> Callable[[], Any]:
    """The call, with its arguments checked against the method's annotations."""
    signature = inspect.signature(method, eval_str=True)
    parameters = list(signature.parameters.values())
    given = [context] if parameters and parameters[0].name == "ctx" else []
    wanted = parameters[len(given) :]

    def accept(*values: Any, **defaults: Any) -> Callable[[], Any]:
        return partial(method, *given, *values, **defaults)

    accept.__signature__ = inspect.Signature(wanted)  # type: ignore[attr-defined]
    accept.__annotations__ = {p.name: p.annotation for p in wanted if p.annotation is not p.empty}
    try:
        return validate_call(config=ConfigDict(arbitrary_types_allowed=True))(accept)(*args)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise InvalidInput(_("Invalid argument %s.") % f"{where}: {problem['msg']}") from None


def _exhaust(result: Any, emit: Callable[[Any], None]) -> Any:
    async def drain(pieces: AsyncIterator[Any]) -> None:
        async for piece in pieces:
            emit(as_json(piece))

    if inspect.isasyncgen(result):
        return call(drain, result)
    if not inspect.isgenerator(result):
        return result
    while True:
        try:
            emit(as_json(next(result)))
        except StopIteration as end:
            return end.value
