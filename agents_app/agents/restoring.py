"""Works out the row that makes today's code behave as a version did.

A turn runs a version from an unsaved copy of that row, and publishing a version saves it.
"""

import logging
from copy import copy
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables

from agents_app.conf import conf
from agents_app.models import AgentRecord, AgentVersion
from agents_app.models.fields import decrypt, encrypt
from agents_app.tools.function import registered_tools

from . import configuration
from .configuration import COMPUTED, ENDPOINTS, NAME_LISTS, VALUES, Configuration
from .model import site_endpoint
from .registry import FALLBACK, MAIN, PREFIXES, given, urls_of
from .renaming import current_slug
from .secrets import without_secrets

logger = logging.getLogger(__name__)

KEYS = tuple(f"encrypted_{prefix}api_key" for prefix in PREFIXES)
# The columns of the row that a version decides.
FIELDS = (
    *(name for name in VALUES if hasattr(AgentRecord, name)),
    *ENDPOINTS,
    *NAME_LISTS,
    *KEYS,
    "parameters",
    "tools",
    "sub_agents",
    "restored",
)


class Unreachable(ImproperlyConfigured):
    """The version's model was reached with a key or a provider that has since left the code."""


def urls(record: AgentRecord) -> dict[str, str]:
    found = urls_of(configuration.described(record))
    return {prefix: without_secrets(url) for prefix, url in found.items()}


def _site() -> list[str]:
    return [without_secrets(site_endpoint().base_url), conf.MODEL]


@sensitive_variables()
def credentials_of(record: AgentRecord) -> dict[str, Any]:
    """What it takes to reach the row's models after the agent has moved to others."""
    agent, found = configuration.described(record), dict[str, Any](site=_site())
    private, moved = _private_in_code(record), urls(record)[MAIN] != urls(blank(record))[MAIN]
    found["parameters"] = private if moved else []  # those that staff sent to a URL of theirs
    for prefix, url in urls(record).items():
        own, key = given(agent, prefix), getattr(record, f"encrypted_{prefix}api_key")
        stored_url = getattr(record, f"{prefix}base_url")
        in_url = not stored_url and own.base_url != without_secrets(own.base_url)
        in_parameters = prefix == MAIN and private and not moved
        found[f"{prefix}model"] = {
            "url": url,
            "base_url": encrypt(stored_url),
            "key": key,
            "in_code": bool((own.api_key and not key) or own.headers or in_url or in_parameters),
        }
    return found


def _private_in_code(record: AgentRecord) -> list[str]:
    """The names of the class's parameters that are in use, and may hold a secret."""
    agent = configuration.described(record)
    private = configuration.private_parameters({**given(agent).parameters, **agent.parameters})
    return sorted(private.keys() - {*record.parameters, *agent._without_parameters})


def row_for(record: AgentRecord, version: AgentVersion, *, any_model: bool = False) -> AgentRecord:
    """An unsaved copy. If the version's model is ``Unreachable``, ``any_model`` takes today's."""
    now = configuration.of(record)
    if configuration.digest(now) == version.digest:
        return copy(record)
    wanted = now | version.configuration
    try:
        return _restore(record, wanted, version.credentials)
    except Unreachable as error:
        if not any_model:
            raise
        logger.warning("%s uses the agent's present model. %s", version, error)
        wanted |= {name: now[name] for name in (*ENDPOINTS, "parameters")}
        return _restore(record, wanted, {})


def blank(record: AgentRecord) -> AgentRecord:
    row, empty = copy(record), AgentRecord()
    for name in FIELDS:
        setattr(row, name, getattr(empty, name))
    return row


def _restore(
    record: AgentRecord, wanted: Configuration, credentials: dict[str, Any]
) -> AgentRecord:
    row = blank(record)
    code, code_urls = configuration.of(row), urls(row)
    restored: dict[str, dict[str, Any]] = {"values": {}, "without": {}, "descriptions": {}}
    row.restored = restored
    for name in (*VALUES, *ENDPOINTS):
        if (value := wanted[name]) in (code[name], COMPUTED):
            continue
        if value in (None, "") or name not in FIELDS:
            restored["values"][name] = value
        else:
            setattr(row, name, value)
    moved = _restore_secrets(row, record, credentials, code_urls)
    _check_site(wanted, credentials)
    for name in NAME_LISTS:
        setattr(row, name, [item for item in wanted[name] if item not in code[name]])
        restored["without"][name] = [item for item in code[name] if item not in wanted[name]]
    row.sub_agents = [current_slug(slug) for slug in wanted["sub_agents"]]
    _restore_tools(row, record, code, wanted)

    usual, parameters = configuration.of(row)["parameters"], wanted["parameters"]
    row.parameters = {} if moved else configuration.private_parameters(record.parameters)
    row.parameters |= {k: v for k, v in parameters.items() if k not in usual or usual[k] != v}
    unwanted = [name for name in usual if name not in parameters]
    if urls(row)[MAIN] != code_urls[MAIN]:
        allowed = credentials.get("parameters", _private_in_code(record))
        unwanted += [name for name in _private_in_code(row) if name not in allowed]
    restored["without"]["parameters"] = unwanted

    restored["without"] = {name: items for name, items in restored["without"].items() if items}
    row.restored = {name: part for name, part in restored.items() if part} or None
    return row


@sensitive_variables()
def _restore_secrets(
    row: AgentRecord, record: AgentRecord, credentials: dict[str, Any], code_urls: dict[str, str]
) -> bool:
    """A secret goes only to the URL that it was given for. Returns whether the main model moved."""
    present, wanted = urls(record), urls(row)
    for prefix in PREFIXES:
        url_field, key_field = f"{prefix}base_url", f"encrypted_{prefix}api_key"
        kept = credentials.get(f"{prefix}model", {})
        if wanted[prefix] == present[prefix]:  # so that a rotated key serves every version
            url, key = getattr(record, url_field), getattr(record, key_field)
        elif kept.get("url") == wanted[prefix]:
            url, key = decrypt(kept["base_url"]), kept["key"]
        else:
            url = key = ""
        if url and (getattr(row, url_field) or url != wanted[prefix]):
            setattr(row, url_field, url)
        setattr(row, key_field, key)
        in_use = prefix == MAIN or given(configuration.described(row), FALLBACK).model
        if in_use and kept.get("in_code") and wanted[prefix] != code_urls[prefix] and not key:
            message = _("The code no longer has the key or headers for %s.")
            raise Unreachable(message % wanted[prefix])
    return wanted[MAIN] != present[MAIN]


def _check_site(wanted: Configuration, credentials: dict[str, Any]) -> None:
    (url, model), (url_now, model_now) = credentials.get("site", _site()), _site()
    if not wanted["base_url"] and url != url_now and wanted["model"] == model != model_now:
        message = _("The site no longer uses the provider of the model “%s”.")
        raise Unreachable(message % model)


def _restore_tools(
    row: AgentRecord, record: AgentRecord, code: Configuration, wanted: Configuration
) -> None:
    """A tool's code and arguments are always the deployed ones. One that is gone is left out."""
    own = {tool["name"] for tool in code["tools"]}
    row.restored["without"]["tools"] = sorted(own - {tool["name"] for tool in wanted["tools"]})
    paths = [tool["path"] for tool in wanted["tools"] if tool["name"] not in own]
    row.tools = [path for path in record.tools if path in paths]
    row.tools += [path for path in paths if path in registered_tools and path not in row.tools]
    deployed = {tool["name"]: tool for tool in configuration.of(row)["tools"]}
    for tool in wanted["tools"]:
        found = deployed.get(tool["name"], {})
        # An old description would mislead about other arguments.
        same = "parameters" in found and found["parameters"] == tool.get("parameters")
        if same and found["description"] != tool["description"]:
            row.restored["descriptions"][tool["name"]] = tool["description"]
