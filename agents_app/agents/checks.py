"""System checks for what an agent's class says that nothing would read."""

import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from types import CodeType
from typing import Any, get_type_hints

from django.core import checks
from django.utils.functional import Promise
from pydantic import ConfigDict, TypeAdapter, ValidationError

from .base import Agent, declared_agents
from .methods import MARK, SCHEDULE_MARK
from .model import Model

# What other libraries call the things that an agent has.
OTHER_NAMES = {
    "instructions": "system_prompt system_message system_instruction system prompt backstory",
    "suggested_questions": "suggestions starters conversation_starters suggested_prompts",
    "model": "llm model_name model_id",
    "base_url": "api_base api_url endpoint",
    "parameters": "model_settings model_kwargs model_parameters params",
    "tools": "functions toolsets sub_agents subagents handoffs",
    "max_steps": "max_turns max_iter max_iterations",
    "max_attempts": "max_retries retries",
    "stall_timeout": "timeout",
    "initial_state": "state",
    "before_turn": "on_start on_message on_chat_message pre_turn before_run get_instructions "
    "get_system_prompt get_tools",
    "after_turn": "on_finish on_end on_complete on_chat_response post_turn after_run",
    "on_error": "on_failure on_exception on_chat_error handle_error",
    "on_recovery": "on_chat_recovery",
}
REAL_NAMES = {other: real for real, others in OTHER_NAMES.items() for other in others.split()}
MODEL_PARAMETERS = {
    "frequency_penalty",
    "max_completion_tokens",
    "max_output_tokens",
    "max_tokens",
    "parallel_tool_calls",
    "presence_penalty",
    "reasoning_effort",
    "response_format",
    "seed",
    "stop",
    "temperature",
    "tool_choice",
    "top_k",
    "top_p",
}
# The class's declaration, or another check, has more to say about these.
CHECKED_ELSEWHERE = {"tools", "schedules", "mcp_servers", "workspace"}
LIKE_A_HOOK = re.compile(r"(before|after|on)_(turn|step|tool|request|response|model)(_\w+)?")
LIKE_A_BASE = re.compile(r"^_|Base|Abstract|Mixin")
STRICT = ConfigDict(strict=True, arbitrary_types_allowed=True)


def check_agents(**kwargs: Any) -> list[checks.CheckMessage]:
    problems = list(_without_slugs(Agent))
    for agent in declared_agents.values():
        problems += [*_unknown_names(agent), *_wrong_types(agent)]
    return problems


def _own(agent: type[Agent]) -> dict[str, Any]:
    """What the class, its bases and its mixins add to ``Agent``."""
    bases = (base for base in reversed(agent.__mro__) if base not in Agent.__mro__)
    return {name: value for base in bases for name, value in vars(base).items()}


def _unknown_names(agent: type[Agent]) -> Iterator[checks.CheckMessage]:
    used = _names_used_by(agent)
    for name, value in _own(agent).items():
        if name.startswith("_") or name.isupper() or name in used or hasattr(Agent, name):
            continue
        if hasattr(value, MARK) or hasattr(value, SCHEDULE_MARK) or inspect.isclass(value):
            continue
        if hint := (_method_hint if hasattr(value, "__get__") else _attribute_hint)(name):
            message = f"Agents have no “{name}”, so it is ignored."
            yield checks.Warning(message, hint=hint, obj=agent, id="agents_app.W020")


def _attribute_hint(name: str) -> str:
    if name in MODEL_PARAMETERS:
        return f'Write parameters = {{"{name}": ...}} to send it to the model.'
    if name in ("headers", "extra_headers", "default_headers"):
        return "Write model = Model(..., headers={...}) to send them to the model."
    own = "If it is your own, write its name in capitals or start it with an underscore."
    return f"{_suggestion(name, cutoff=0.75)} {own}".strip()


def _method_hint(name: str) -> str:
    """Empty for what looks like the host's own helper."""
    if (suggestion := _suggestion(name, cutoff=0.86)) or not LIKE_A_HOOK.fullmatch(name):
        return suggestion
    return f"The hooks are {', '.join(_hooks())}."


def _suggestion(name: str, cutoff: float) -> str:
    names = {known: known for known in vars(Agent) if not known.startswith("_")}
    names = REAL_NAMES | names
    close = get_close_matches(name.lower(), names, n=1, cutoff=cutoff)
    return f"Did you mean “{names[close[0]]}”?" if close else ""


def _hooks() -> list[str]:
    return [name for name, value in vars(Agent).items() if inspect.isfunction(value)]


def _names_used_by(agent: type[Agent]) -> set[str]:
    """A name that the class's own methods use is the host's, whatever it resembles."""
    members = (value for base in agent.__mro__ for value in vars(base).values())
    functions = (getattr(m, "fget", None) or getattr(m, "func", m) for m in members)
    unwrapped = (inspect.unwrap(each) for each in functions if callable(each))
    own = (f for f in unwrapped if inspect.isfunction(f) and f.__module__ != Agent.__module__)
    return {name for function in own for name in _names_in(function.__code__)}


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _wrong_types(agent: type[Agent]) -> Iterator[checks.CheckMessage]:
    types, hooks = get_type_hints(Agent), _hooks()
    for name, value in _own(agent).items():
        if name in hooks and not callable(getattr(agent, name)):
            fault = "It must be a method."
        elif name in types and name not in CHECKED_ELSEWHERE:
            fault = _type_fault(name, value, types[name])
        else:
            continue
        if fault:
            # The value is left out, since it may be a secret.
            message = f"“{name}” has the wrong type, {type(value).__name__}."
            yield checks.Error(message, hint=fault, obj=agent, id="agents_app.E020")


def _type_fault(name: str, value: Any, expected: Any) -> str:
    if inspect.isfunction(value) and name != "compact":
        return "Give it a value, or make it a property. before_turn can vary a turn."
    if hasattr(value, "__get__") or isinstance(value, Promise):
        return ""
    if value is None and not isinstance(getattr(Agent, name), tuple | Mapping):
        return ""  # as from os.environ.get()
    if name in ("model", "fallback_model"):
        return "" if isinstance(value, str | Model) else "Give it a model's name, or a Model."
    # 1e6 serves as a count, and a cost may be written as text to keep it exact.
    exact = not (isinstance(value, float) or (name == "max_tree_cost" and isinstance(value, str)))
    try:
        TypeAdapter(expected, config=STRICT).validate_python(
            list(value) if isinstance(value, set | frozenset) else value, strict=exact
        )
    except ValidationError as error:
        return f"{error.errors()[0]['msg']}."
    return ""


def _without_slugs(base: type[Agent]) -> Iterator[checks.CheckMessage]:
    for agent in base.__subclasses__():
        yield from _without_slugs(agent)
        # A class that a function made, or that others extend, is not meant as it stands.
        importable = getattr(sys.modules.get(agent.__module__), agent.__name__, None) is agent
        is_base = agent.__subclasses__() or LIKE_A_BASE.search(agent.__name__)
        if "slug" not in vars(agent) and importable and not is_base:
            yield checks.Warning(
                "This agent has no slug of its own, so nobody can use it.",
                hint="Give it a slug. If it is only for others to extend, put Base in its name.",
                obj=agent,
                id="agents_app.W021",
            )
