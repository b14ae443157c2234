"""Gives an agent its skills: a catalogue for its instructions, and the tools to use them."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from inspect import getdoc
from itertools import count
from typing import Any, ClassVar, TypeGuard

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.utils.module_loading import import_string
from pydantic import BaseModel

from agents_app.conf import conf
from agents_app.engine import runner
from agents_app.models import Run, ToolCall
from agents_app.tools.base import BaseTool, ServerTool, Toolset
from agents_app.tools.context import ToolContext, for_inner_call
from agents_app.tools.files import ToolResult
from agents_app.tools.function import ToolError
from agents_app.tools.results import as_error, as_output, as_result
from agents_app.tools.schema import json_schema, validated
from skills_app import SkillError, Source, catalogue, registry
from skills_app.conf import conf as skills_conf
from skills_app.scripts import Grants, InputFile
from skills_app.session import Session
from skills_app.sources import Listing
from skills_app.sources.site import site_source, site_sources

from .base import Agent
from .tool_guards import ToolGuards, Withdrawn

EVERY_SKILL = "*"
SOURCE_PREFIX = "source:"
SANDBOX_SECONDS = 15  # to lay a skill out and to store its output


def offers(named: Sequence[str | Source]) -> list[catalogue.Offer]:
    """The agent's own sources come first, and then the site's, in the site's order."""
    names = {item for item in named if isinstance(item, str)}
    skills = {name for name in names if name != EVERY_SKILL and not name.startswith(SOURCE_PREFIX)}
    chosen = [catalogue.Offer(item) for item in named if isinstance(item, Source)]
    for key, source in site_sources().items():
        if names & {EVERY_SKILL, f"{SOURCE_PREFIX}{key}"}:
            chosen.append(catalogue.Offer(source))
        elif skills:
            chosen.append(catalogue.Offer(source, only=skills))
    keys = {name.removeprefix(SOURCE_PREFIX) for name in names - skills - {EVERY_SKILL}}
    unknown = sorted(keys - site_sources().keys())
    return chosen + [catalogue.Offer(site_source(key)) for key in unknown]


def _session_for(agent: Agent, run: Run) -> Session:
    if not apps.is_installed("skills_app"):
        raise ImproperlyConfigured("This agent has skills, so skills_app must be installed.")
    from skills_app.stored import StoredScope

    try:
        script_runner = import_string(skills_conf.RUNNER)() if agent.skill_scripts else None
    except ImportError as error:
        raise ImproperlyConfigured(f"SKILLS_RUNNER cannot be imported: {error}") from error
    scope = StoredScope(str(run.conversation_id), str(run.id))
    offered = catalogue.load(offers(agent.skills), f"agent {agent.slug}", list_source=_list_source)
    return Session(offered, scope, script_runner)


def _list_source(source: Source) -> Listing:
    return runner.run(source.listing, timeout=runner.STORAGE_TIMEOUT)


def forget(conversation_id: Any) -> None:
    if apps.is_installed("skills_app"):
        from skills_app.stored import StoredScope

        StoredScope(str(conversation_id)).forget()


def forget_deleted(instance: Any, **kwargs: Any) -> None:
    forget(instance.pk)


class SkillTool(ServerTool):
    """One of the tools of ``skills_app.registry``."""

    attachments_of: ClassVar[Callable[[Run], Iterable[InputFile]]]
    """Set in ``registration.py``, since files are a layer above agents."""

    @classmethod
    def add_to(cls, toolset: Toolset) -> None:
        if toolset.agent.skills:
            session = _session_for(toolset.agent, toolset.run)
            for name, model in registry.offered(session).items():
                toolset.tools.setdefault(name, cls(name, model, session, toolset))

    def __init__(
        self, name: str, model: type[BaseModel], session: Session, toolset: Toolset
    ) -> None:
        # The sandbox's own time limit comes first, since it can say what happened.
        timeout = max(conf.TOOL_TIMEOUT, skills_conf.SCRIPT_TIMEOUT + SANDBOX_SECONDS)
        description, idempotent = getdoc(model) or "", model is not registry.Run
        super().__init__(
            name, description, json_schema(model), idempotent=idempotent, timeout=timeout
        )
        self._model, self._session = model, session
        self.confined = model in (registry.Activate, registry.Read)
        self._agent, self._siblings = toolset.agent, toolset.tools
        if name == "activate_skill":
            self.instructions = session.catalogue.prompt()

    @property
    def _granted(self) -> list[ServerTool]:
        named = (self._siblings.get(name) for name in self._agent.script_tools)
        return [tool for tool in named if grantable(tool)]

    @property
    def visible(self) -> bool:
        """A script can print whatever a hidden tool tells it."""
        return self._model is not registry.Run or all(tool.visible for tool in self._granted)

    @visible.setter
    def visible(self, given: bool) -> None:
        """It follows from the tools that the turn has in the end."""

    def bind(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return dict(validated(self._model, arguments))

    def invoke(self, arguments: dict[str, Any], context: ToolContext) -> Any:
        try:
            return registry.perform(
                self._session, validated(self._model, arguments), self._grants(context)
            )
        except SkillError as error:
            raise ToolError(str(error)) from error

    def _grants(self, context: ToolContext) -> Grants:
        numbers = count(1)

        guards = ToolGuards(self._agent, context.run)

        def call(tool: ServerTool, arguments: dict[str, Any]) -> Any:
            return _call_for_script(tool, arguments, for_inner_call(context, next(numbers)), guards)

        withdrawn = Withdrawn.of(context.run).withdrawn_tools
        tools = {t.name: partial(call, t) for t in self._granted if t.name not in withdrawn}
        attachments = partial(SkillTool.attachments_of, context.run)
        return Grants(tools, self._agent.workspace, lambda: context.cancelled, attachments)


def _call_for_script(
    tool: ServerTool, arguments: dict[str, Any], context: ToolContext, guards: ToolGuards
) -> Any:
    """The call has no row, and a script is never resumed, so a decision is stored at once."""
    if not tool.is_open_to(context.user):
        raise SkillError(f"The tool {tool.name} is not permitted to this user.")
    call = ToolCall(id=context.idempotency_key, name=tool.name, arguments=arguments)
    source = f"the tool {tool.name}"
    if guards.checks_calls:
        try:
            values = tool.bind(arguments)
        except Exception as error:
            raise SkillError(as_error(error, context.run, source)) from error
        verdict = guards.before(call, tool, values)
        verdict.record()
        if verdict.refusal:
            raise SkillError(verdict.refusal)
        call.arguments = verdict.value
    invoke = transaction.atomic(tool.invoke) if tool.atomic else tool.invoke
    try:
        result, failed = as_result(invoke(call.arguments, context)), False
    except Exception as error:
        result, failed = ToolResult(as_error(error, context.run, source)), True
    verdict = guards.after(call, result, failed=failed)
    verdict.record()
    if failed:
        raise SkillError(verdict.value.content)
    return as_output(verdict.value)


def grantable(tool: BaseTool | None) -> TypeGuard[ServerTool]:
    """A script cannot wait for a person, so a tool that might need approval is out of its reach."""
    if not isinstance(tool, ServerTool) or isinstance(tool, SkillTool):
        return False
    return not (tool.needs_approval or tool.client)
