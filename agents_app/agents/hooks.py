"""Calls agents' hooks, which may raise or never return."""

import logging
from collections.abc import Callable
from typing import Any

from agents_app.conf import conf
from agents_app.engine import jobs
from agents_app.tools.calling import call

from .base import Agent, declared_agents

logger = logging.getLogger(__name__)


def defines(slug: str, hook: str) -> bool:
    """Whether the agent has this hook. One that it lacks costs no thread and no query."""
    return getattr(declared_agents.get(slug, Agent), hook) is not getattr(Agent, hook)


def ask(hook: Callable[..., Any], context: Any) -> Any:
    """The hook's answer. Raises what it raises, or ``TimeoutError`` and leaves it behind."""
    return jobs.detach(lambda: call(hook, context)).result(conf.HOOK_TIMEOUT)


def call_safely(function: Callable[..., Any], *args: Any) -> None:
    try:
        call(function, *args)
    except Exception:
        logger.exception("The hook %s raised.", function.__qualname__)
