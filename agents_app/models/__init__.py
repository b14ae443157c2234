from .agents import AgentRecord, FormerSlug
from .attachments import Attachment
from .compactions import Compaction
from .conversations import Conversation, Message, StateHold
from .datasets import Case, Dataset
from .endpoints import EndpointOutage, LimitedEndpoint, RequestPermit
from .evaluations import CaseCopy, Evaluation, Trial
from .faults import Fault
from .feedback import Feedback
from .guards import GuardDecision
from .hand_overs import HandOver
from .incidents import Attempt, Cause, Incident, Outcome
from .knowledge import Collection, Document, Passage
from .mcp_servers import McpCredential, McpLink, McpServer
from .mcp_sessions import McpEvent, McpSession, McpStream
from .memories import Memory
from .messaging import ChannelMessage, ChannelThread
from .oauth import OAuthAccessToken, OAuthClient, OAuthGrant
from .requests import RequestPreamble
from .runs import ENDINGS, LogBatch, Priority, Run, Status
from .schedules import Schedule
from .steps import Step, WorkflowEvent
from .submissions import Submission
from .tokens import ApiToken
from .tool_calls import Approval, ToolCall
from .upgrades import Upgrade
from .usage import Allowance, DailyUsage, Price
from .versions import AgentVersion
from .visitors import Visitor, VisitorUsage
from .webhooks import WebhookAttempt, WebhookDelivery, WebhookEndpoint
from .workers import Worker

__all__ = [
    "ENDINGS",
    "AgentRecord",
    "AgentVersion",
    "Allowance",
    "ApiToken",
    "Approval",
    "Attachment",
    "Attempt",
    "Case",
    "CaseCopy",
    "Cause",
    "ChannelMessage",
    "ChannelThread",
    "Collection",
    "Compaction",
    "Conversation",
    "DailyUsage",
    "Dataset",
    "Document",
    "EndpointOutage",
    "Evaluation",
    "Fault",
    "Feedback",
    "FormerSlug",
    "GuardDecision",
    "HandOver",
    "Incident",
    "LimitedEndpoint",
    "LogBatch",
    "McpCredential",
    "McpEvent",
    "McpLink",
    "McpServer",
    "McpSession",
    "McpStream",
    "Memory",
    "Message",
    "OAuthAccessToken",
    "OAuthClient",
    "OAuthGrant",
    "Outcome",
    "Passage",
    "Price",
    "Priority",
    "RequestPermit",
    "RequestPreamble",
    "Run",
    "Schedule",
    "StateHold",
    "Status",
    "Step",
    "Submission",
    "ToolCall",
    "Trial",
    "Upgrade",
    "Visitor",
    "VisitorUsage",
    "WebhookAttempt",
    "WebhookDelivery",
    "WebhookEndpoint",
    "Worker",
    "WorkflowEvent",
]
