"""Drafting, trying, publishing and rolling back an agent's versions. Callers check permissions."""

from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.agents import overrides, restoring, versions
from agents_app.agents.base import declared_agents
from agents_app.agents.registry import OVERRIDES, PREFIXES
from agents_app.auth.tenants import tenants_of
from agents_app.errors import AgentsError, Conflict, Forbidden, InvalidInput
from agents_app.models import AgentRecord, AgentVersion, Conversation
from agents_app.turns.versions import may_preview

from . import conversations

ADMIN = AgentVersion.Source.ADMIN


def has_code(record: AgentRecord) -> bool:
    """Without its class, a row would make a version that never ran."""
    return record.slug in declared_agents or not record.declared


def _lock(agent_id: int) -> AgentRecord:
    return AgentRecord.objects.select_for_update(no_key=True).get(pk=agent_id)


def row_for(record: AgentRecord, version: AgentVersion) -> AgentRecord:
    if not has_code(record):
        raise Conflict(_("The code of the agent “%s” is not deployed.") % record.slug)
    try:
        return restoring.row_for(record, version)
    except ImproperlyConfigured as error:
        raise Conflict(str(error)) from error


@transaction.atomic
def save(record: AgentRecord, author: Any, note: str = "") -> AgentVersion | None:
    """Save an edited row, which publishes the version that it makes."""
    before = _lock(record.pk) if record.pk else None
    if not has_code(record):
        record.save()
        return None
    earlier = before and versions.current(before)  # or there might be nothing to go back to
    record.save()
    overrides.decide(record, before)
    version = versions.store(record, source=ADMIN, author=author, note=note)[0]
    if version != earlier:
        _end_share(AgentVersion.objects.filter(pk=version.pk))
        version.share, version.published_at = 0, clock.now()
        version.save(update_fields=["published_at"])
    _share_credentials(record)
    return version


def _share_credentials(record: AgentRecord) -> None:
    """A key that is replaced or removed leaves every version that had it."""
    now = restoring.credentials_of(record)
    for version in record.versions.only("credentials", "agent"):
        stale = False
        for name in (f"{prefix}model" for prefix in PREFIXES):
            kept = version.credentials.get(name, {})
            if kept.get("url") == now[name]["url"] and (kept["key"] or now[name]["key"]):
                stale |= kept["key"] != now[name]["key"]
                kept["key"] = now[name]["key"]
        if stale:
            version.save(update_fields=["credentials"])


@transaction.atomic
def save_draft(edited: AgentRecord, author: Any, note: str = "") -> tuple[AgentVersion, bool]:
    """The version that this row would make if it were saved, and whether that is new."""
    versions.current(_lock(edited.pk))
    version, created = versions.store(edited, source=ADMIN, author=author, note=note)
    if not created:  # its key may have been corrected
        version.credentials = restoring.credentials_of(edited)
        version.save(update_fields=["credentials"])
    return version, created


@transaction.atomic
def publish(version: AgentVersion, author: Any) -> AgentVersion:
    """Also to roll back. Returns another version if the deployed code cannot give this one."""
    row = row_for(_lock(version.agent_id), version)
    note = _("As near to v%d as the deployed code allows.") % version.number
    published = save(row, author, note)
    assert published
    overrides.decide(row)
    _end_share(AgentVersion.objects.filter(pk=version.pk))
    return published


@transaction.atomic
def set_share(version: AgentVersion, percent: int) -> None:
    """Give it this percentage of new conversations. 0 returns its own to the published version."""
    if not 0 <= percent <= 100:
        raise InvalidInput(_("A share is a whole percentage, from 0 to 100."))
    record, itself = _lock(version.agent_id), AgentVersion.objects.filter(pk=version.pk)
    if not percent:
        _end_share(itself)
        return
    row_for(record, version)
    if version == versions.current(record):
        raise Conflict(_("This version is the published one."))
    if other := record.versions.filter(share__gt=0).exclude(pk=version.pk).first():
        raise Conflict(_("%s has a share already. End that first.") % other)
    itself.update(share=percent)


def _end_share(rows: Any) -> None:
    for version in rows.filter(share__gt=0):
        rows.update(share=0)
        version.conversations.filter(preview=False).update(version=None)


@transaction.atomic
def use_code(record: AgentRecord, name: str, author: Any) -> AgentVersion | None:
    """Drop the override of this name."""
    row = _lock(record.pk)
    if name not in {each.name for each in overrides.of(row)}:
        raise Conflict(_("The admin does not override “%s”.") % name)
    urls, restored = restoring.urls(row), row.restored or {}
    setting, _dot, item = name.partition(".")
    if not item:
        restored.get("values", {}).pop(name, None)
        if name in OVERRIDES or name in restoring.FIELDS:
            setattr(row, name, getattr(AgentRecord(), name))
    elif item in (left_out := restored.get("without", {}).get(setting, [])):
        left_out.remove(item)
    elif setting == "tools":
        del restored["descriptions"][item.removesuffix(".description")]
    if setting == "parameters":
        row.parameters.pop(item, None)
    for prefix, url in restoring.urls(row).items():
        if url != urls[prefix]:  # A key goes only to the URL that it was given for.
            setattr(row, f"{prefix}api_key", "")
    return save(row, author, _("Uses the code's “%s” again.") % name)


@transaction.atomic
def keep_overrides(record: AgentRecord) -> None:
    """Staff have seen what the code says now, and still prefer their own values."""
    overrides.decide(_lock(record.pk))


@transaction.atomic
def open_preview(version: AgentVersion, user: Any) -> Conversation:
    """A new private chat with this version, in the first tenant where the user has the agent."""
    if not may_preview(user):
        raise Forbidden(_("A private chat is for staff who may change agents."))
    row_for(version.agent, version)
    name, refusals = f"v{version.number}-{Conversation().pk.hex[:12]}", []
    for tenant in ("", *sorted(tenants_of(user))):
        try:
            chat = conversations.draft(user, version.agent.slug, name, tenant, only_public=True)
        except AgentsError as error:
            refusals.append(error)
            continue
        chat.version, chat.preview = version, True
        chat.title = _("Private chat with %s") % version
        chat.active_at = clock.now()  # or it would be pruned, and reopen as an ordinary one
        chat.save()
        return chat
    raise Forbidden(_("You cannot chat with this agent. %s") % refusals[0])
