"""Connects every feature to the engine and to Django. Registering twice changes nothing."""

from typing import Any

from django.apps import AppConfig
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.signals import connection_created
from django.db.migrations.executor import MigrationExecutor
from django.db.models.signals import post_delete, post_migrate, pre_delete

from . import checks, clock, tasks
from .agents import audience, registry, renaming, skills
from .agents.skills import SkillTool
from .auth import oauth, origins
from .db import keepalives
from .engine import kinds, releases, sweep, transitions, wakeups
from .evaluation import running, trials
from .knowledge import access, documents, indexing, querysets
from .knowledge.tools import KnowledgeTool
from .mcp.client import catalogue, declared, grants
from .mcp.client.tools import RemoteTool
from .mcp.http_server import streams
from .memory.tools import MemoryTool
from .messaging import replies, sending
from .models import Conversation, Trial
from .models.runs import TITLE, TRIAL
from .schedules import actions, firing
from .search import messages
from .services import (
    attachments,
    cascades,
    deletion,
    posting,
    retention,
    revocation,
    schedules,
    visitors,
)
from .tools.base import register_tool_kinds
from .turns import inventory, script_files, submission
from .turns.browser_tools import BrowserTool
from .turns.calls import states
from .turns.ending_hooks import HOOK, HookKind
from .turns.endpoints import permits
from .turns.kind import Turn
from .turns.reports import REPORT, ReportKind
from .turns.structured_output import FinalAnswer
from .turns.sub_agents import SubAgentTool
from .turns.submission import TURN
from .turns.titles import TitleKind
from .usage import prices
from .usage import visitors as visitor_usage
from .webhooks import deliveries, events, hand_overs
from .workflows import batches, definition
from .workflows.fibers import FIBER, FiberKind


def register(app: AppConfig) -> None:
    wakeups.adopt_current_app()
    checks.register()
    _register_runs()
    _register_sweep()
    _connect_signals(app)


def _register_runs() -> None:
    kinds.register(TURN, Turn())
    kinds.register(HOOK, HookKind())
    kinds.register(REPORT, ReportKind())
    kinds.register(TITLE, TitleKind())
    kinds.register(FIBER, FiberKind())
    kinds.register(definition.WORKFLOW, definition.WorkflowKind())
    kinds.register(batches.BATCH, batches.BatchKind())
    kinds.register(running.EVALUATION, running.EvaluationKind())
    kinds.register(TRIAL, trials.TrialKind())
    kinds.register(actions.METHOD, actions.MethodKind())
    kinds.register(deliveries.WEBHOOK, deliveries.WebhookKind())
    kinds.register(replies.REPLY, sending.ReplyKind())
    kinds.register(documents.INDEXING, indexing.IndexingKind())
    kinds.register(querysets.SYNC, querysets.SyncKind())
    firing.add_action(actions.PROMPT, actions.start_turns)
    firing.add_action(actions.METHOD, actions.start_methods)
    register_tool_kinds(KnowledgeTool)
    releases.add_inventory(inventory.inventory)
    releases.add_inventory(definition.inventory)
    transitions.on_ending(events.run_ended)
    states.on_approval_requested(events.approval_requested)
    transitions.on_ending(replies.turn_ended)
    transitions.on_ending(firing.run_ended)
    states.on_approval_requested(replies.approval_requested)
    posting.on_reply(replies.posted)
    submission.on_messages_while_handed_over(hand_overs.messages_added)
    register_tool_kinds(SubAgentTool, SkillTool, MemoryTool, RemoteTool, BrowserTool, FinalAnswer)
    SkillTool.attachments_of = script_files.attachments_of


def _register_sweep() -> None:
    sweep.on_worker_start(releases.announce)
    sweep.on_worker_start(_add_declared_schedules)
    sweep.add_frequent_task(firing.keep_time)
    sweep.add_frequent_task(permits.sweep)
    sweep.add_housekeeping(deliveries.restart_orphans, every=60)
    sweep.add_housekeeping(deliveries.prune, every=300)
    sweep.add_housekeeping(sweep.expire_logs)
    sweep.add_housekeeping(sweep.prune_incidents)
    sweep.add_housekeeping(retention.expire_feedback, every=300)
    sweep.add_housekeeping(retention.expire_runs)
    sweep.add_housekeeping(retention.expire_conversations)
    sweep.add_housekeeping(retention.expire_unused, every=300)
    sweep.add_housekeeping(retention.expire_visitors)
    sweep.add_housekeeping(retention.expire_visitors_cases)
    sweep.add_housekeeping(visitor_usage.prune, every=300)
    sweep.add_housekeeping(deletion.carry_on)
    sweep.add_housekeeping(attachments.prune)
    sweep.add_housekeeping(messages.index_some)
    sweep.add_housekeeping(indexing.sweep, every=10)
    sweep.add_housekeeping(querysets.sweep, every=60)
    sweep.add_housekeeping(streams.expire)
    sweep.add_housekeeping(oauth.prune, every=300)
    sweep.add_housekeeping(permits.prune)


def _connect_signals(app: AppConfig) -> None:
    connection_created.connect(clock.synchronise)
    for module in (audience, renaming, revocation, prices, tasks, keepalives, grants, catalogue):
        module.connect_signals()
    post_migrate.connect(registry.create_rows, sender=app)
    post_migrate.connect(_after_migrate, sender=app)
    post_delete.connect(skills.forget_deleted, sender=Conversation)
    # Before, as runs are locked ahead of trials. After too, as one may have started in between.
    for signal in (pre_delete, post_delete):
        signal.connect(trials.forget_deleted, sender=Trial)
    access.connect_signals()
    cascades.connect_signals()
    origins.connect_signals()
    visitors.connect_signals()


def _add_declared_schedules() -> None:
    schedules.declare_all(replace=False)


def _after_migrate(using: str = DEFAULT_DB_ALIAS, **kwargs: Any) -> None:
    executor = MigrationExecutor(connections[using])
    latest = executor.loader.graph.leaf_nodes()
    if using == DEFAULT_DB_ALIAS and not executor.migration_plan(latest):
        schedules.declare_all(replace=True)
        if "plan" in kwargs:  # `flush` sends this signal too
            declared.sync_rows()
