"""Where an agent's row overrides its class, and whether the class has changed underneath it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from django.core import checks
from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.utils.translation import gettext as _

from agents_app.db.connections import unpooled
from agents_app.models import AgentRecord

from . import configuration
from .base import Agent, declared_agents
from .configuration import plain
from .registry import OVERRIDES, given
from .secrets import without_secrets

CONNECT_SECONDS = 2
_ALIAS = "agents_app.checks"


@dataclass(frozen=True)
class Override:
    name: str  # such as "instructions" or "parameters.temperature"
    admin: Any  # None if it is left out
    code: Any
    decided: dict[str, Any] | None  # both values as staff last saw them, if that is known

    @property
    def code_changed(self) -> bool:
        """Since staff last decided on this override, and to something else than they chose."""
        return self.decided is not None and self.code not in (self.decided["code"], self.admin)

    @property
    def hides_code(self) -> bool:
        return self.code not in (None, "", self.admin)

    @property
    def needs_review(self) -> bool:
        return self.code_changed or (self.decided is None and self.hides_code)

    def pair(self) -> dict[str, Any]:
        return {"admin": self.admin, "code": self.code}


def of(record: AgentRecord) -> list[Override]:
    if record.slug not in declared_agents:
        return []
    found = []
    for name, admin, code in _differences(record):
        decided = (record.overridden or {}).get(name)
        found.append(
            Override(name, admin, code, decided if decided and decided["admin"] == admin else None)
        )
    return found


def _differences(record: AgentRecord) -> Iterator[tuple[str, Any, Any]]:
    agent, restored = configuration.as_declared(record.slug), record.restored or {}
    code = configuration.endpoints(agent)
    for name in (*OVERRIDES, "tell_date"):
        value = getattr(agent, name)
        code[name] = None if value == getattr(Agent, name) else plain(value)
    for name, value in code.items():
        if (own := getattr(record, name, None)) not in (None, ""):
            own = without_secrets(own) if name.endswith("base_url") else own
            yield name, plain(own), value
        elif name in restored.get("values", {}):
            yield name, restored["values"][name], value
    parameters = configuration.public_parameters({**given(agent).parameters, **agent.parameters})
    for name, value in configuration.public_parameters(record.parameters).items():
        yield f"parameters.{name}", value, parameters.get(name)
    tools = {tool.name: plain(tool.description) for tool in agent.tools}
    for name, text in restored.get("descriptions", {}).items():
        yield f"tools.{name}.description", text, tools.get(name)
    for setting, names in restored.get("without", {}).items():
        for name in names:
            if setting != "parameters":
                has = name in (tools if setting == "tools" else getattr(agent, setting))
                yield f"{setting}.{name}", None, name if has else None
            elif name not in record.parameters:
                yield f"parameters.{name}", None, parameters.get(name)


def decide(record: AgentRecord, before: AgentRecord | None = None) -> None:
    """Note what the code says beside each override. Those that ``before`` had stay as they were."""
    kept = {(each.name, repr(each.admin)): each.decided for each in of(before)} if before else {}
    pairs = {each.name: kept.get((each.name, repr(each.admin)), each.pair()) for each in of(record)}
    record.overridden = {name: pair for name, pair in pairs.items() if pair} or None
    AgentRecord.objects.filter(pk=record.pk).update(overridden=record.overridden)


def check_overrides(**kwargs: Any) -> list[checks.CheckMessage]:
    try:
        with _database() as alias:
            records = list(AgentRecord.objects.using(alias).filter(slug__in=declared_agents))
        return [message for record in records for message in _messages(record)]
    except Exception:  # Checks also run with no database, and before ``migrate``.
        return []


def _messages(record: AgentRecord) -> Iterator[checks.CheckMessage]:
    found, agent = of(record), declared_agents[record.slug]
    hint = _("On the agent's page in the admin, choose to use the code's value or to keep this.")

    def say(text: str, names: list[str]) -> str:
        return text % {"agent": record.slug, "names": ", ".join(names)}

    if names := [each.name for each in found if each.code_changed]:
        text = _(
            "The code of the agent “%(agent)s” has changed, but the admin overrides the change: "
            "%(names)s."
        )
        yield checks.Warning(say(text, names), hint=hint, obj=agent, id="agents_app.W022")
    if names := [each.name for each in found if each.needs_review and not each.code_changed]:
        text = _(
            "The admin overrides the code of the agent “%(agent)s”, which may have changed since: "
            "%(names)s."
        )
        yield checks.Warning(say(text, names), hint=hint, obj=agent, id="agents_app.W023")
    if names := [each.name for each in found if each.hides_code and not each.needs_review]:
        text = _("The admin overrides the code of the agent “%(agent)s”: %(names)s.")
        yield checks.Info(say(text, names), obj=agent, id="agents_app.I001")


@contextmanager
def _database() -> Iterator[str]:
    """Opens no pool, makes no file, and does not wait long for a server that is not there."""
    usual: Any = connections[DEFAULT_DB_ALIAS]
    if usual.in_atomic_block:
        with transaction.atomic():  # so that a missing table does not spoil the transaction
            yield DEFAULT_DB_ALIAS
    elif usual.connection is not None:
        yield DEFAULT_DB_ALIAS
    else:
        own = unpooled()
        if own.vendor == "postgresql":
            own.settings_dict["OPTIONS"]["connect_timeout"] = CONNECT_SECONDS
        elif not Path(own.settings_dict["NAME"]).exists():
            raise FileNotFoundError
        connections[_ALIAS] = own
        try:
            with closing(own):
                yield _ALIAS
        finally:
            del connections[_ALIAS]
