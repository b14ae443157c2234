"""Each distinct configuration of an agent is stored once, as a numbered version.

No pointer says which is published. That is whichever the agent's row and this process's code make,
so two releases that run side by side each have their own, and neither undoes the other's.
"""

from typing import Any

from django.core.signals import setting_changed
from django.db import IntegrityError, router, transaction
from django.db.models import Max, Q, QuerySet
from django.dispatch import receiver

from agents_app import clock
from agents_app.models import AgentRecord, AgentVersion
from agents_app.tools.function import registered_tools

from . import configuration, restoring
from .base import Agent, declared_agents

# The runs that count in a version's figures: turns, apart from those of private chats.
COUNTED = Q(kind="turn", conversation__preview=False)

_digests: dict[str, tuple[Any, str]] = {}  # by slug, each with what it was made from


def of_agent(record: AgentRecord) -> QuerySet[AgentVersion]:
    """Newest first, drafts included."""
    rows = AgentVersion.objects.filter(agent=record)
    return rows.select_related("agent", "author").order_by("-number")


def digest_of(record: AgentRecord) -> str:
    """Every turn asks, so it is worked out again only if the row or the code differs."""
    row = [getattr(record, field.attname) for field in record._meta.concrete_fields]
    classes = [dict(vars(base)) for base in declared_agents.get(record.slug, Agent).__mro__[:-1]]
    inputs = repr(row), classes, [registered_tools.get(path) for path in record.tools]
    known, digest = _digests.get(record.slug, (None, ""))
    if known != inputs:
        digest = configuration.digest(configuration.of(record))
        _digests[record.slug] = inputs, digest
    return digest


def latest_digest(slug: str) -> str:
    """What ``digest_of`` last said in this process, if it has been asked."""
    return _digests.get(slug, (None, ""))[1]


@receiver(setting_changed)
def _forget_digests(**kwargs: Any) -> None:
    _digests.clear()


def current(record: AgentRecord) -> AgentVersion:
    """The published version, as this process's code has it. It is stored if it is new."""
    version = store(record, published_at=clock.now())[0]
    if version.published_at is None:  # the code has come to say what a draft said
        version.published_at = clock.now()
        version.save(update_fields=["published_at"])
    return version


def store(record: AgentRecord, **fields: Any) -> tuple[AgentVersion, bool]:
    """The version that this row makes, which need not be saved, and whether it is new."""
    made = configuration.of(record)
    digest = configuration.digest(made)
    database = router.db_for_write(AgentVersion)
    rows = AgentVersion.objects.using(database).filter(agent=record.pk)
    while (version := rows.filter(digest=digest).first()) is None:
        number = (rows.aggregate(last=Max("number"))["last"] or 0) + 1
        try:
            with transaction.atomic(database):
                return rows.create(
                    agent=record,
                    number=number,
                    configuration=made,
                    digest=digest,
                    credentials=restoring.credentials_of(record),
                    **fields,
                ), True
        except IntegrityError:
            if not rows.filter(Q(number=number) | Q(digest=digest)).exists():
                raise  # it was not another process that got there first
    return version, False
