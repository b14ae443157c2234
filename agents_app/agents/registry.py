"""Joins an agent's row to its code."""

import logging
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Any

from django.apps import apps as installed_apps
from django.apps.registry import Apps
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, router
from django.db.models import QuerySet
from django.utils.text import capfirst
from django.views.decorators.debug import sensitive_variables

from agents_app.conf import conf
from agents_app.llm import APIS, ModelConfig
from agents_app.llm.defaults import api_for
from agents_app.models import AgentRecord
from agents_app.tools.function import registered_tools

from .audience import Limits
from .base import Agent, declared_agents
from .exposed import exposed_tools
from .hooks import defines
from .model import (
    Model,
    UnclearSecrets,
    as_given,
    beside,
    config_of,
    default_url,
    refuse_unclear_secrets,
    site_config,
    site_endpoint,
    url_beside,
)
from .sub_agents import AgentTool

logger = logging.getLogger(__name__)

# Set on the row, each of these replaces the class's value.
OVERRIDES = (
    "name",
    "description",
    "suggested_questions",
    "instructions",
    "allow_visitors",
    "remembers",
    "max_steps",
    "strict_finish",
    "native_pdfs",
    "context_window",
    "compact_after",
    "max_tree_tokens",
    "max_tree_cost",
    "stall_timeout",
    "max_attempts",
    "no_progress_timeout",
    "max_recoveries",
    "terminal_message",
    "skill_scripts",
    "workspace",
)
MAIN, FALLBACK = PREFIXES = ("", "fallback_")  # of the attributes that describe each model


class MissingCode(ImproperlyConfigured):
    """The agent's row names a class, a tool or a provider that this process does not have."""


def create_rows(using: str = DEFAULT_DB_ALIAS, apps: Apps = installed_apps, **kwargs: Any) -> None:
    """Give each agent declared in code its row. Runs after ``migrate``."""
    try:
        record = apps.get_model("agents_app", "AgentRecord")
    except LookupError:
        return
    # The column is missing after a migration backwards.
    if router.allow_migrate_model(using, record) and hasattr(record, "class_path"):
        rows = record._default_manager.using(using).filter(deleted_at=None)
        for slug in declared_agents:
            _create_row(rows, slug)
            rows.filter(slug=slug).update(**_from_code(slug))
            if hasattr(record, "restricted"):
                rows.filter(slug=slug).update(restricted=restricts(slug))


def restricts(slug: str) -> bool:
    """Whether the agent's class has a say in who reaches it, or in what they may store."""
    agent = declared_agents.get(slug, Agent)
    return not agent.public or any(defines(slug, hook) for hook in ("has_access", "guard_input"))


def ensure_row(slug: str) -> None:
    """For an agent declared since the last ``migrate``."""
    if slug in declared_agents:
        _create_row(AgentRecord.objects.all(), slug)


def _create_row(rows: QuerySet[AgentRecord], slug: str) -> None:
    if rows.filter(slug=slug).exists():
        return
    fields = _from_code(slug)
    if limits := Limits.of(rows.filter(**fields).exclude(slug__in=declared_agents)):
        logger.warning("The agent %s is limited as its class was under another slug.", slug)
        limits.give(rows, slug, **fields)
    else:
        rows.get_or_create(slug=slug, defaults=fields)


def _from_code(slug: str) -> dict[str, Any]:
    agent = declared_agents[slug]
    return {"declared": True, "class_path": f"{agent.__module__}.{agent.__qualname__}"}


def describe(record: AgentRecord, agent: Agent | None = None) -> Agent:
    """The agent as its class and row make it, short of what can fail: its key and added tools."""
    agent = agent or declared_agents.get(record.slug, Agent)()
    agent.slug = record.slug
    if record.restored:
        _restore(agent, record.restored)
    for name in OVERRIDES:
        if (value := getattr(record, name)) not in (None, ""):
            _assign(agent, name, value)
    _override_models(agent, record)
    agent.name = agent.name or capfirst(record.slug.replace("-", " ").replace("_", " "))
    agent.skills = [*agent.skills, *record.skills]
    agent.knowledge = [*agent.knowledge, *(record.knowledge or ())]
    agent.script_tools = [*agent.script_tools, *record.script_tools]
    agent.parameters = {**agent.parameters, **record.parameters}
    agent._without_parameters = {*agent._without_parameters} - record.parameters.keys()
    return agent


def _assign(agent: Agent, name: str, value: Any) -> None:
    """Also where the class has a property."""
    if isinstance(getattr(declared := type(agent), name, None), property):
        names = {"__module__": declared.__module__, "__qualname__": declared.__qualname__}
        agent.__class__ = type(declared.__name__, (declared,), {name: None, **names})
    setattr(agent, name, value)


def _restore(agent: Agent, restored: dict[str, Any]) -> None:
    """Take from the class what an earlier version did not have."""
    for name, value in restored.get("values", {}).items():
        if not name.endswith(("base_url", "api")):  # Those take their secrets with them.
            _assign(agent, name, value)
    for name, unwanted in restored.get("without", {}).items():
        if name == "parameters":  # They may be the site's.
            agent._without_parameters = unwanted
        elif name == "tools":
            agent.tools = [tool for tool in agent.tools if tool.name not in unwanted]
        else:
            _assign(agent, name, [item for item in getattr(agent, name) if item not in unwanted])


def _override_models(agent: Agent, record: AgentRecord) -> None:
    changes: dict[str, dict[str, Any]] = {}
    blanked = (record.restored or {}).get("values", {})
    for prefix in PREFIXES:
        row = {name: getattr(record, prefix + name) for name in ("model", "base_url", "api")}
        if not _is_offered(row["api"]):
            del row["api"]  # ``load`` refuses it
        values = {name: "" for name in ("base_url", "api") if prefix + name in blanked}
        if values := values | {name: value for name, value in row.items() if value}:
            changes[prefix] = values
    if not changes:
        return
    before = urls_of(agent)
    for prefix, values in changes.items():
        _set(agent, prefix, **values)
    for prefix, url in urls_of(agent).items():
        if url != before[prefix]:  # Secrets go only to the URL that they were given with.
            _set(agent, prefix, api_key="", headers={})


@sensitive_variables()
def _set(agent: Agent, prefix: str, **values: Any) -> None:
    if isinstance(model := getattr(agent, f"{prefix}model"), Model):
        values["name"] = values.pop("model", model.name)
        values = {"model": replace(model, **values)}
    for name in values.keys() - {"headers"}:  # only a Model has them
        _assign(agent, prefix + name, values[name])


def _is_offered(api: str) -> bool:
    """A dotted path would be imported, so a row may choose only among those that code names."""
    return not api or api in APIS or api in named_apis().values()


@sensitive_variables()
def load(record: AgentRecord, *, direct: bool = False) -> Agent:
    """The agent, ready to take a turn. A ``direct`` one is a call of an exposed tool."""
    if direct:
        agent = describe(record)
        agent.tools = list(exposed_tools().values())
        return agent
    if record.declared and record.slug not in declared_agents:
        raise MissingCode(f"The code of the agent “{record.slug}” is not deployed.")
    for api in (record.api, record.fallback_api):
        if not _is_offered(api):
            raise MissingCode(f"The provider “{api}” of this agent is not in AGENTS_PROVIDERS.")
    agent = describe(record)
    for prefix in PREFIXES:
        if key := getattr(record, f"{prefix}api_key"):
            _set(agent, prefix, api_key=key)
    tools = {tool.name: tool for tool in agent.tools}
    for path in record.tools:
        if path not in registered_tools:
            raise MissingCode(f"The tool “{path}” of this agent is not deployed.")
        tools.setdefault(registered_tools[path].name, registered_tools[path])
    for child in _sub_agents(record):
        tools.setdefault(child.slug, AgentTool(child.slug, description=describe(child).description))
    for name, description in (record.restored or {}).get("descriptions", {}).items():
        if name in tools:
            tools[name] = copy(tools[name])
            tools[name].description = description
    agent.tools = list(tools.values())
    return agent


def _sub_agents(record: AgentRecord) -> list[AgentRecord]:
    if not record.sub_agents:
        return []
    children = list(AgentRecord.objects.filter(slug__in=record.sub_agents))
    for slug in sorted({*record.sub_agents} - {child.slug for child in children}):
        logger.warning("The agent %s goes without its sub-agent %s: it is gone.", record.slug, slug)
    return children


def named_apis() -> dict[str, str]:
    """Each API that settings or code name, by a description of where they name it."""
    named = {"AGENTS_API": conf.API} if conf.API else {}
    if isinstance(conf.PROVIDERS, list | tuple):  # Another check reports any other type.
        named |= {f"AGENTS_PROVIDERS[{i}]": path for i, path in enumerate(conf.PROVIDERS)}
    for agent in declared_agents.values():
        apis = {f"{prefix}api": given(agent, prefix).api for prefix in PREFIXES}
        apis["summariser's api"] = getattr(getattr(agent.compact, "model", None), "api", "")
        named |= {f"The {n} of the agent {agent.slug!r}": api for n, api in apis.items() if api}
    return named


def model_faults() -> Iterator[str]:
    """What is wrong with the models of the agents in code, before a turn comes to need them."""
    for slug, declared in declared_agents.items():
        try:
            model_config(agent := declared())
            fallback_config(agent)
            if isinstance(summariser := getattr(agent.compact, "model", None), Model):
                config_of(summariser)
        except UnclearSecrets as error:
            yield f"The agent {slug!r}: {error}"
        except Exception:  # noqa: S112
            continue  # other checks report settings and attributes of the wrong type


def given(agent: Agent | type[Agent], prefix: str = MAIN) -> ModelConfig:
    """What the agent itself says of a model, in either form."""
    if isinstance(model := getattr(agent, f"{prefix}model"), Model):
        return as_given(model)
    url, key, api = (getattr(agent, prefix + name) or "" for name in ("base_url", "api_key", "api"))
    return ModelConfig(model or "", url, key, api=api)


def urls_of(agent: Agent) -> dict[str, str]:
    """Where each model's requests go, by prefix."""
    site, main, spare = site_endpoint(), given(agent), given(agent, FALLBACK)
    url = url_beside(site, main.base_url, main.api)
    api = main.api or (site.api if url == site.base_url else api_for(url, {}))
    near = site if isinstance(agent.fallback_model, Model) else ModelConfig("", url, api=api)
    return {MAIN: url, FALLBACK: url_beside(near, spare.base_url, spare.api)}


def model_config(agent: Agent) -> ModelConfig:
    own, site = given(agent), site_config()
    if not isinstance(agent.model, Model):
        # In the short form, these settings also hold at a URL of the agent's own.
        api = own.api or ("" if default_url(conf.API) else conf.API)
        own = replace(own, model=own.model or site.model, api=api, parameters=site.parameters)
    own = replace(own, parameters={**own.parameters, **agent.parameters})
    config = beside(site, own)
    kept = {k: v for k, v in config.parameters.items() if k not in agent._without_parameters}
    return replace(config, parameters=kept, strict_finish=agent.strict_finish)


def other_config(agent: Agent, model: str | Model) -> ModelConfig:
    """For a summary, or for one turn. A name is at the provider of the agent's main model."""
    if isinstance(model, Model):
        return replace(config_of(model), strict_finish=agent.strict_finish)
    return replace(model_config(agent), model=model)


def fallback_model(agent: Agent) -> str:
    """The site's fallback is at the site's provider, so it is not for an agent that has its own."""
    if name := given(agent, FALLBACK).model:
        return name
    at_site = conf.FALLBACK_MODEL and urls_of(agent)[MAIN] == site_endpoint().base_url
    return conf.FALLBACK_MODEL if at_site else ""


def fallback_config(agent: Agent) -> ModelConfig | None:
    if isinstance(agent.fallback_model, Model):
        return other_config(agent, agent.fallback_model)
    if not (name := fallback_model(agent)):
        return None
    urls = urls_of(agent)
    own = replace(given(agent, FALLBACK), model=name)
    refuse_unclear_secrets(own, urls[FALLBACK], urls[MAIN])
    own = replace(own, base_url=urls[FALLBACK])
    if urls[FALLBACK] == urls[MAIN]:
        return beside(model_config(agent), own)
    # Another provider may refuse the first one's parameters.
    return beside(replace(site_config(), parameters={}), own)
