"""What a version holds: the settings that shape an agent's answers, as JSON without secrets."""

import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils import translation
from django.utils.functional import Promise

from agents_app.cleaning import clean_text
from agents_app.conf import conf
from agents_app.models import AgentRecord
from agents_app.tools.function import registered_tools

from . import registry
from .base import Agent, declared_agents
from .secrets import masked, without_secrets

Configuration = dict[str, Any]

COMPUTED = "(computed by the code)"
VALUES = (
    "instructions",
    "max_steps",
    "strict_finish",
    "native_pdfs",
    "context_window",
    "compact_after",
    "remembers",
    "tell_date",
    "skill_scripts",
    "workspace",
)
NAME_LISTS = ("skills", "knowledge", "script_tools")
ENDPOINTS = tuple(
    prefix + name for prefix in registry.PREFIXES for name in ("model", "base_url", "api")
)
_SHOWN_AS_COMPUTED = {*VALUES, *registry.OVERRIDES, "model", "fallback_model"}
_READ = {*_SHOWN_AS_COMPUTED, *NAME_LISTS, *ENDPOINTS}
_READ |= {"api_key", "fallback_api_key", "parameters", "tools"}


def as_declared(slug: str) -> Agent:
    """What the class says, without running it. A value that it computes may differ each time."""
    agent = Agent()
    for base in reversed(declared_agents.get(slug, Agent).__mro__[:-1]):
        for name in _READ.intersection(vars(base)):
            value = vars(base)[name]
            if isinstance(value, Promise):
                with translation.override(None):
                    value = str(value)
            elif hasattr(type(value), "__get__"):
                value = COMPUTED if name in _SHOWN_AS_COMPUTED else getattr(Agent, name)
            setattr(agent, name, value)
    return agent


def described(record: AgentRecord) -> Agent:
    return registry.describe(record, as_declared(record.slug))


def of(record: AgentRecord) -> Configuration:
    """As this process's code and this row make it."""
    agent = described(record)
    made = {name: plain(getattr(agent, name)) for name in VALUES} | endpoints(agent)
    made["model"] = made["model"] or conf.MODEL
    made["parameters"] = public_parameters(_parameters(agent))
    made["tools"] = _tools(agent, record)
    made["sub_agents"] = sorted(record.sub_agents)
    for name in NAME_LISTS:
        made[name] = sorted({item for item in getattr(agent, name) if isinstance(item, str)})
    return made


def digest(configuration: Configuration) -> str:
    return sha256(json.dumps(configuration, sort_keys=True, default=str).encode()).hexdigest()


def plain(value: Any) -> Any:
    """As it will be when it is read back from the database. A list has a line for each item."""
    if isinstance(value, list | tuple):
        with translation.override(None):
            value = "\n".join(map(str, value))
    return value if isinstance(value, int | float | None) else clean_text(str(value))


def endpoints(agent: Agent) -> Configuration:
    """A blank URL is the site's provider, wherever that is."""
    made: Configuration = {}
    for prefix in registry.PREFIXES:
        own = registry.given(agent, prefix)
        values = {"model": own.model, "base_url": without_secrets(own.base_url), "api": own.api}
        made |= {prefix + name: value for name, value in values.items()}
    return made


def _parameters(agent: Agent) -> Mapping[str, Any]:
    try:
        return registry.model_config(agent).parameters
    except ImproperlyConfigured:  # a turn reports it
        return agent.parameters


def public_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are JSON, and have nothing in them that is named like a secret."""
    kept = {}
    for name, value in parameters.items():
        try:
            stored = json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError):
            continue
        if masked({name: stored}) == {name: stored}:
            kept[str(name)] = stored
    return kept


def private_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Those that no version holds."""
    public = public_parameters(parameters)
    return {name: value for name, value in parameters.items() if str(name) not in public}


def _tools(agent: Agent, record: AgentRecord) -> list[dict[str, Any]]:
    paths = {id(tool): path for path, tool in registered_tools.items()}
    added = (registered_tools[path] for path in record.tools if path in registered_tools)
    descriptions = (record.restored or {}).get("descriptions", {})
    # One that is not deployed is known only by its path.
    tools: Configuration = {path.rpartition(".")[2]: {"path": path} for path in record.tools}
    for tool in (*added, *agent.tools):
        with translation.override(None):
            description = plain(descriptions.get(tool.name, tool.description))
        tools[tool.name] = {
            "path": paths.get(id(tool), ""),
            "description": description,
            "parameters": tool.schema,
        }
    return [{"name": name, **tools[name]} for name in sorted(tools)]
