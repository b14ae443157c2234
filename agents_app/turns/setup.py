"""Works out, from storage alone, who a turn is for and what it may use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext as _

from agents_app.agents import hooks, registry
from agents_app.agents.base import Agent
from agents_app.agents.contexts import RunContext, TurnContext, TurnRefused
from agents_app.agents.model import Model, find, fingerprint
from agents_app.auth import access
from agents_app.conf import conf
from agents_app.db import sql
from agents_app.engine import deploys, releases
from agents_app.engine.kinds import Failure, NotDeployed
from agents_app.engine.lease import Lease
from agents_app.llm import ModelConfig
from agents_app.llm.sampling import with_sampling
from agents_app.models import AgentRecord, Conversation
from agents_app.tools.base import BaseTool, Toolset, tool_kinds
from agents_app.usage.limits import TrialInput

from . import inherited, inventory, versions
from .context.history import History
from .data import TurnInput, TurnState
from .endpoints import choice, outages
from .structured_output import FinalAnswer


@dataclass(frozen=True)
class TurnSetup:
    """The agent, model, tools and history for one attempt at a turn."""

    agent: Agent
    config: ModelConfig
    instructions: str
    tools: dict[str, BaseTool]
    history: History
    record: AgentRecord
    conversation: Conversation
    context: RunContext
    any_endpoint_down: bool = False
    falling_back: bool = False
    own_endpoint: bool = False
    """Whether a hook chose another URL or key than the agent's, such as a tenant's."""
    parents: Sequence[Agent] = ()
    judging: bool = False
    """Whether an evaluation's judge is using the agent's endpoint."""

    def has(self, hook: str) -> bool:
        return bool(self.having(hook))

    def having(self, hook: str) -> list[Agent]:
        """The agents whose hook holds for this turn, its own first."""
        if self.judging and hook != "before_request":  # which may keep data from the provider
            return []
        parents = self.parents if hook in inherited.HOOKS else ()
        return inherited.having(hook, self.agent, *parents)

    @property
    def final_tool(self) -> BaseTool | None:
        """The tool through which the model must give its answer, if there is one."""
        return next((tool for tool in self.tools.values() if tool.final), None)

    @property
    def max_steps(self) -> int:
        return self.agent.max_steps or conf.MAX_STEPS

    @property
    def stall_timeout(self) -> float:
        own = self.agent.stall_timeout
        return conf.STALL_TIMEOUT if own is None else own


def load_run(run_id: UUID, digest: str = "") -> Any:
    """A turn with its owner, agent and conversation, none of which is null for a turn."""
    run = sql.turn(run_id, releases.digest(), outages.horizon(), digest)
    has_groups = run.agent_has_groups
    run.may_proceed = access.permits(run.user, run.agent, run.tenant, has_groups=has_groups)
    if run.conversation.agent_id == run.agent_id:
        run.conversation.agent = run.agent
    return run


def set_up(lease: Lease) -> TurnSetup:
    run = load_run(lease.run.id, digest := versions.likely_digest(lease.run))
    if not run.may_proceed:
        raise Failure(_("You may no longer use this agent."), "forbidden", "setup")
    given, context, own_endpoint = TurnInput.of(run), RunContext.of(run), False
    trial = TrialInput.of(run)
    try:
        if not given.direct:
            versions.choose(lease, run)
        agent = registry.load(run.agent, direct=bool(given.direct))
        if run.has_rivals:
            inventory.defer_to_fuller_agent(run)
        parents = inherited.parents_of(run)
        if not given.direct:
            versions.stamp(lease, run, digest)
        if not given.direct and (choosers := inherited.having("get_model", agent, *parents)):
            own_endpoint = choice.follow(choosers[0], agent, context)
        config = registry.model_config(agent)
        # None is listening to a sub-agent. A trial's recording stands in for one.
        no_browser = given.no_browser or (run.parent_id and not run.is_trial)
        tools = {tool.name: tool for tool in agent.tools if not (tool.client and no_browser)}
        toolset = Toolset(lease, run, agent, tools)
        if trial.judge:
            tools.clear()
        for kind in [FinalAnswer] if trial.judge else tool_kinds():
            kind.add_to(toolset)
    except registry.MissingCode as error:
        if given.source:
            raise NotDeployed(str(error)) from error  # nobody is watching it, so it can wait
        deploys.leave(run, str(error))
        raise Failure(str(error), "setup", "setup") from error
    except ImproperlyConfigured as error:
        raise Failure.unexpected(error, "setup", "setup") from error
    setup = TurnSetup(
        agent=agent,
        config=config,
        instructions=trial.judge or str(agent.instructions),
        tools=tools,
        history=History(run),
        record=run.agent,
        conversation=run.conversation,
        context=context,
        any_endpoint_down=run.any_endpoint_down,
        parents=parents,
        judging=bool(trial.judge),
    )
    inventory.require_tools(run, tools)
    state = TurnState.of(run)
    chosen = None
    if state.choices is None and setup.has("before_turn"):
        lease.prepare_to_wait()
        made, chosen = _ask_agent(run, setup)
        lease.commit(partial(TurnState.update, choices=made))
    instructions = setup.instructions
    if choices := TurnState.of(lease.run).choices:
        instructions = choices["instructions"]
        config = replace(config, model=choices["model"] or config.model)
        if "endpoint" in choices:
            chosen = chosen or find(choices["endpoint"]) or _ask_again(lease, run, setup, choices)
            own_endpoint |= choice.adopt(agent, chosen)
            config = registry.model_config(agent)
        for name in _removable(setup):
            if name not in choices["tools"]:
                del tools[name]  # in place, as a tool may have kept the toolset
    for tool in tools.values():
        if tool.instructions:
            instructions = f"{instructions}\n\n{tool.instructions}".strip()
    choice.remember(lease, own_endpoint=own_endpoint)
    fallback = registry.fallback_config(agent) if state.fallback and not own_endpoint else None
    config = fallback or replace(config, model=trial.model or config.model)
    return replace(
        setup,
        instructions=instructions,
        config=with_sampling(config, given.sampling) if given.sampling else config,
        falling_back=bool(fallback),
        own_endpoint=own_endpoint,
    )


def _removable(setup: TurnSetup) -> list[str]:
    return [name for name, tool in setup.tools.items() if not tool.final]


def _ask_again(lease: Lease, run: Any, setup: TurnSetup, choices: dict[str, Any]) -> Model:
    """A Model's secrets are not stored, so one that the hook made must be made again."""
    lease.prepare_to_wait()
    chosen = _ask_agent(run, setup)[1]
    if chosen is None or chosen.name != choices["model"]:
        message = _("The agent no longer chooses the model that began this answer.")
        raise Failure(message, "hook", "before_turn")
    return chosen


def _ask_agent(run: Any, setup: TurnSetup) -> tuple[dict[str, Any], Model | None]:
    """The choices to store, and the Model among them if there is one."""
    context = TurnContext(
        user=run.user,
        conversation=run.conversation,
        run=run,
        text=setup.history.unanswered_text,
        instructions=setup.instructions,
        model=setup.config.model,
        tools=_removable(setup),
    )
    try:
        choices = _choices(context, hooks.ask(setup.agent.before_turn, context), setup)
    except TurnRefused as refusal:
        raise Failure(str(refusal), "refused", "before_turn") from refusal
    except Exception as error:
        # The hook may be a guard, so the turn does not go ahead without it.
        message = _("The agent could not start this answer.")
        raise Failure(message, "hook", "before_turn") from error
    if isinstance(context.model, Model) and context.model != setup.agent.model:
        return choices | {"endpoint": fingerprint(context.model)}, context.model
    if setup.has("get_model") and choices["model"] == setup.config.model:
        choices["model"] = ""  # a later attempt's name must go with that attempt's URL
    return choices, None


def _choices(context: TurnContext, result: Any, setup: TurnSetup) -> dict[str, Any]:
    """Raises if the hook asks for something that would otherwise be ignored."""
    if result is False or isinstance(result, str | dict):
        raise TypeError("What before_turn returns is not read. Change ctx, or raise TurnRefused.")
    tools = [getattr(tool, "name", tool) for tool in context.tools]
    if added := [name for name in tools if name not in _removable(setup)]:
        raise ValueError(f"before_turn can only remove tools, and the agent lacks {added}.")
    if not isinstance(context.model, str | Model):
        raise TypeError("ctx.model must be a model's name, or a Model.")
    return {"instructions": str(context.instructions), "model": str(context.model), "tools": tools}
