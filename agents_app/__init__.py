"""AI agents for Django that survive crashes and deploys."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .agents.base import Agent as Agent
    from .agents.compaction import CompactContext as CompactContext
    from .agents.compaction import Compactor as Compactor
    from .agents.compaction import Exchange as Exchange
    from .agents.compaction import Summary as Summary
    from .agents.contexts import CallContext as CallContext
    from .agents.contexts import ErrorContext as ErrorContext
    from .agents.contexts import ExhaustedContext as ExhaustedContext
    from .agents.contexts import InputContext as InputContext
    from .agents.contexts import RecoveryContext as RecoveryContext
    from .agents.contexts import RunContext as RunContext
    from .agents.contexts import StateContext as StateContext
    from .agents.contexts import TurnContext as TurnContext
    from .agents.contexts import TurnRefused as TurnRefused
    from .agents.contexts import TurnResult as TurnResult
    from .agents.declarations import Recurring as Recurring
    from .agents.declarations import RemoteServer as RemoteServer
    from .agents.hooks import hook as hook
    from .agents.methods import rpc as rpc
    from .agents.methods import schedulable as schedulable
    from .agents.model import Model as Model
    from .agents.requests import OutgoingRequest as OutgoingRequest
    from .agents.sub_agents import AgentTool as AgentTool
    from .agents.sub_agents import AgentToolFailure as AgentToolFailure
    from .evaluation.scorers import Score as Score
    from .evaluation.scorers import scorer as scorer
    from .mcp.client.names import normalize_server_id as normalize_server_id
    from .messaging.channel import Channel as Channel
    from .messaging.mail import receive_email as receive_email
    from .messaging.messages import IncomingMessage as IncomingMessage
    from .messaging.messages import OutgoingMessage as OutgoingMessage
    from .messaging.messages import Receipt as Receipt
    from .messaging.messages import Undeliverable as Undeliverable
    from .models import Visitor as Visitor
    from .results import CannotWait as CannotWait
    from .results import ItemFailed as ItemFailed
    from .results import Result as Result
    from .results import RunCancelled as RunCancelled
    from .results import RunError as RunError
    from .results import RunFailed as RunFailed
    from .results import RunTimeout as RunTimeout
    from .schedules.actions import ScheduledContext as ScheduledContext
    from .services.schedules import schedule as schedule
    from .tools.citations import Citation as Citation
    from .tools.context import ToolContext as ToolContext
    from .tools.files import ToolFile as ToolFile
    from .tools.files import ToolResult as ToolResult
    from .tools.function import Tool as Tool
    from .tools.function import ToolError as ToolError
    from .tools.function import tool as tool
    from .workflows.definition import workflow as workflow
    from .workflows.errors import OutcomeUnknown as OutcomeUnknown
    from .workflows.errors import StepFailed as StepFailed
    from .workflows.errors import StepTimeout as StepTimeout
    from .workflows.fibers import FiberContext as FiberContext
    from .workflows.fibers import fiber as fiber
    from .workflows.steps import Steps as Steps

# Imported on first use: Django loads this package before models may be imported.
_EXPORTS = {
    "Agent": "agents.base",
    "AgentTool": "agents.sub_agents",
    "AgentToolFailure": "agents.sub_agents",
    "CallContext": "agents.contexts",
    "CannotWait": "results",
    "Channel": "messaging.channel",
    "Citation": "tools.citations",
    "CompactContext": "agents.compaction",
    "Compactor": "agents.compaction",
    "ErrorContext": "agents.contexts",
    "Exchange": "agents.compaction",
    "ExhaustedContext": "agents.contexts",
    "FiberContext": "workflows.fibers",
    "IncomingMessage": "messaging.messages",
    "InputContext": "agents.contexts",
    "ItemFailed": "results",
    "Model": "agents.model",
    "OutcomeUnknown": "workflows.errors",
    "OutgoingMessage": "messaging.messages",
    "OutgoingRequest": "agents.requests",
    "Receipt": "messaging.messages",
    "RecoveryContext": "agents.contexts",
    "Recurring": "agents.declarations",
    "RemoteServer": "agents.declarations",
    "Result": "results",
    "RunCancelled": "results",
    "RunContext": "agents.contexts",
    "RunError": "results",
    "RunFailed": "results",
    "RunTimeout": "results",
    "ScheduledContext": "schedules.actions",
    "Score": "evaluation.scorers",
    "StateContext": "agents.contexts",
    "StepFailed": "workflows.errors",
    "StepTimeout": "workflows.errors",
    "Steps": "workflows.steps",
    "Summary": "agents.compaction",
    "Tool": "tools.function",
    "ToolContext": "tools.context",
    "ToolError": "tools.function",
    "ToolFile": "tools.files",
    "ToolResult": "tools.files",
    "TurnContext": "agents.contexts",
    "TurnRefused": "agents.contexts",
    "TurnResult": "agents.contexts",
    "Undeliverable": "messaging.messages",
    "Visitor": "models",
    "fiber": "workflows.fibers",
    "hook": "agents.hooks",
    "normalize_server_id": "mcp.client.names",
    "receive_email": "messaging.mail",
    "rpc": "agents.methods",
    "schedulable": "agents.methods",
    "schedule": "services.schedules",
    "scorer": "evaluation.scorers",
    "tool": "tools.function",
    "workflow": "workflows.definition",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
