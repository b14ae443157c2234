"""Deleting conversations and agents: a mark hides one at once, and its rows go in batches.

Every step is worked out from what is still stored, so any process can carry a deletion on.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from uuid import UUID

from django.db import connection, transaction
from django.db.models import Model, Q, QuerySet
from django.db.models.functions import Coalesce
from django.db.models.signals import post_delete, pre_delete

from agents_app import clock
from agents_app.agents import audience
from agents_app.db import sql
from agents_app.db.locking import holding, take
from agents_app.engine import transitions
from agents_app.engine.changes import locked
from agents_app.models import AgentRecord, Compaction, Conversation, Memory, Message, Run, Schedule
from agents_app.models.runs import UNFINISHED
from agents_app.realtime.lists import announce_list
from agents_app.realtime.publish import announce

from . import revocation

BATCH = 100
# How long the caller, and then each round of the sweep, goes on starting batches.
CALLER_SECONDS = 1.0
SWEEP_SECONDS = 0.2
BUSY_PAUSE = 0.02
FIELDS: dict[type[Model], str] = {AgentRecord: "agent", Conversation: "conversation"}

Batches = Iterator[None]
"""Does one batch of work for each item that is taken from it."""


def delete_conversation(conversation: Conversation) -> None:
    # Before the mark, since a run's lock is taken before its conversation's.
    stop(Run.objects.filter(conversation=conversation.pk))
    mark(Conversation.objects.filter(pk=conversation.pk))
    _work(_purge_conversation(conversation.pk), CALLER_SECONDS)


def delete_agent(agent: AgentRecord) -> None:
    """Its slug is free at once. An agent that is declared in code gets a new row, as limited."""
    with transaction.atomic():
        limits = audience.limits_to_keep(agent)
        AgentRecord.objects.filter(pk=agent.pk).update(
            deleted_at=clock.now(), enabled=False, slug=f"~{agent.pk}"
        )
        audience.replace_row(agent, limits)
    revocation.announce(agent_id=agent.pk)
    _work(_purge_agent(agent.pk), CALLER_SECONDS)


def mark(conversations: QuerySet[Conversation]) -> None:
    with transaction.atomic():
        owners = dict(conversations.values_list("id", "owner"))
        Conversation.objects.filter(pk__in=owners).update(deleted_at=clock.now())
        for conversation_id in owners:
            announce(conversation_id.hex)
        for owner_id in set(owners.values()):
            announce_list(owner_id)


def carry_on() -> bool:
    """For the sweep. Returns whether there may be more."""
    if not sql.any_rows(
        "agents_app_conversation WHERE deleted_at IS NOT NULL",
        "agents_app_agentrecord WHERE deleted_at IS NOT NULL",
    ):
        return False
    return _work(_purge_marked(), SWEEP_SECONDS)


def stop(runs: QuerySet[Run]) -> list[UUID]:
    # Last first, so that stopping one turn does not start the next.
    ids = list(runs.filter(UNFINISHED).order_by("-created_at").values_list("id", flat=True))
    # In a caller's transaction each ending keeps its locks, so the next must not wait for any.
    trees = _trees_of(runs.filter(UNFINISHED))
    conversations = Conversation.with_deleted.filter(pk__in=trees.values("conversation"))
    with holding(conversations, trees) if ids and connection.in_atomic_block else nullcontext():
        for run_id in ids:
            transitions.cancel(run_id)
    return ids


def erase(rows: QuerySet[Any]) -> None:
    """Django would load every column of these rows, which only a signal's receivers may need."""
    has_receivers = pre_delete.has_listeners(rows.model) or post_delete.has_listeners(rows.model)
    (rows if has_receivers else rows.only("pk")).delete()


def holding_history(model: type[Model], pks: Sequence[Any]) -> AbstractContextManager[None]:
    """A transaction in which these users, agents or conversations start and write nothing."""
    conversations = conversations_of(model, pks).values("pk")
    runs = runs_of(model, pks)
    if model in FIELDS:
        runs = _trees_of(runs)  # An ending reaches the runs above it, which may be others'.
    whose = Q((f"{field_for(model)}__in", pks))
    schedules = Schedule.objects.filter(whose)
    inside = Schedule.objects.filter(conversation__in=conversations)
    return holding(
        model._base_manager.filter(pk__in=pks),
        any_of(Conversation, conversations, runs.filter(UNFINISHED).values("conversation")),
        any_of(Schedule, schedules.values("pk"), inside.values("pk")),
        runs,
        # A tool that has changed one waits for its run.
        *([] if model is Conversation else [Memory.objects.filter(whose)]),
    )


def field_for(model: type[Model]) -> str:
    """By which a run or a schedule refers to a user, an agent or a conversation."""
    return FIELDS.get(model, "owner")


def conversations_of(model: type[Model], pks: Sequence[Any]) -> QuerySet[Conversation]:
    field = "pk" if model is Conversation else field_for(model)
    return Conversation.with_deleted.filter(Q((f"{field}__in", pks)))


def runs_of(model: type[Model], pks: Sequence[Any]) -> QuerySet[Run]:
    own = Run.objects.filter(Q((f"{field_for(model)}__in", pks)))
    if model is not AgentRecord:
        return own
    inside = Run.objects.filter(conversation__in=conversations_of(model, pks))
    return any_of(Run, own.values("pk"), inside.values("pk"))


def _trees_of(runs: QuerySet[Run]) -> QuerySet[Run]:
    roots = runs.values(top=Coalesce("root", "pk"))
    return any_of(Run, roots, Run.objects.filter(root__in=roots).values("pk"))


def any_of(model: type[Model], *ways: QuerySet[Any, Any]) -> QuerySet[Any]:
    """The rows whose keys these give. A union, because no index serves an OR of subqueries."""
    first, *others = (way.order_by() for way in ways)
    return model._base_manager.filter(pk__in=first.union(*others))


def _work(batches: Batches, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    return any(time.monotonic() >= deadline for _batch in batches)


def _purge_marked() -> Batches:
    marked = Conversation.with_deleted.filter(deleted_at__isnull=False).order_by("deleted_at")
    agents = AgentRecord.with_deleted.filter(deleted_at__isnull=False).order_by("deleted_at")
    agent_ids = list(agents.values_list("id", flat=True))
    for agent_id in agent_ids:
        stop(Run.objects.filter(agent=agent_id))  # without waiting for its turn to be purged
    while conversation_id := marked.values_list("id", flat=True).first():
        yield from _purge_conversation(conversation_id)
    for agent_id in agent_ids:
        yield from _purge_agent(agent_id)


def _purge_conversation(conversation_id: UUID) -> Batches:
    runs = Run.objects.filter(conversation=conversation_id)
    stop(runs)
    stop(Run.objects.filter(root__conversation=conversation_id))
    yield from _drain(Schedule.objects.filter(conversation=conversation_id))
    yield from _drain(Message.objects.filter(conversation=conversation_id))
    yield from _drain(Compaction.objects.filter(conversation=conversation_id))
    yield from _drain(runs.order_by("-position"))  # children before their parents
    # This takes its skills' state, and leaves its attachments to the task that deletes files.
    yield from _drain(Conversation.with_deleted.filter(pk=conversation_id))


def _purge_agent(agent_id: int) -> Batches:
    runs = Run.objects.filter(agent=agent_id)  # as a sub-agent, in others' conversations too
    stop(runs)
    yield from _drain(Schedule.objects.filter(agent=agent_id))
    conversations = Conversation.with_deleted.filter(agent=agent_id)
    while ids := list(conversations.values_list("id", flat=True)[:BATCH]):
        mark(Conversation.objects.filter(pk__in=ids))
        for conversation_id in ids:
            yield from _purge_conversation(conversation_id)
    yield from _drain(runs)
    yield from _drain(Memory.objects.filter(agent=agent_id))
    yield from _drain(AgentRecord.with_deleted.filter(pk=agent_id))


def purge_conversations(ids: list[UUID]) -> None:
    """To the end, however long that takes."""
    mark(Conversation.objects.filter(pk__in=ids))
    for conversation_id in ids:
        _work(_purge_conversation(conversation_id), math.inf)


def purge(rows: QuerySet[Any]) -> None:
    _work(_drain(rows), math.inf)


def _reached_by_erasing(run_ids: list[UUID]) -> list[QuerySet[Any]]:
    runs = Run.objects.filter(pk__in=run_ids)
    return [runs, Run.objects.filter(root__in=runs), Schedule.objects.filter(last_run__in=runs)]


def _drain(rows: QuerySet[Any]) -> Batches:
    """Rows that another process holds are not waited for, since it may be frozen."""
    while found := list(rows.values_list("pk", flat=True)[:BATCH]):
        with transaction.atomic():
            free = locked(rows.filter(pk__in=found).values_list("pk"), skip_locked=True)
            mine = [row[0] for row in free]
            if rows.model is Run and take(_reached_by_erasing(mine)) is not None:
                mine = []
            erase(rows.filter(pk__in=mine))
        if not mine:
            time.sleep(BUSY_PAUSE)
        yield
