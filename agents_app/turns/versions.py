"""Which version of its agent a turn runs. It is decided once, as the turn begins."""

from hashlib import sha256
from typing import Any

from django.utils.translation import gettext as _

from agents_app.agents import restoring, versions
from agents_app.auth.staff import staff_tenants
from agents_app.engine.kinds import Failure
from agents_app.engine.lease import Lease
from agents_app.models import AgentRecord, AgentVersion, Conversation, Message, Run

from .data import TurnInput
from .submission import TURN


def may_preview(user: Any) -> bool:
    """Whether the user may chat with a version that is not published."""
    is_staff = getattr(user, "is_staff", False) and user.has_perm("agents_app.change_agentrecord")
    return bool(is_staff) and staff_tenants(user) is None


def choose(lease: Lease, run: Any) -> None:
    """Make ``run.agent`` the row of the turn's version, if that may not be the published one."""
    if run.conversation.preview and not may_preview(run.user):
        raise Failure(_("You may no longer use this private chat."), "forbidden", "setup")
    run.version_id = run.version_id or lease.run.version_id
    if run.version_id is None and not run.parent_id and (version := _of_conversation(run)):
        _set(lease, run, version)
    # What is being tried out must not be mistaken for another model's work.
    run.agent = row_of(run, any_model=run.kind == TURN and not run.conversation.preview)


def row_of(run: Any, *, any_model: bool = True) -> AgentRecord:
    record: AgentRecord = run.agent
    if run.version_id is None:
        return record
    return restoring.row_for(record, run.version, any_model=any_model)


def likely_digest(run: Run) -> str:
    return versions.latest_digest(TurnInput.of(run).agent)


def stamp(lease: Lease, run: Any, likely: str) -> None:
    """Give the published version to a turn that has none, once this worker is sure to run it.

    ``run`` was loaded with the ``likely`` digest.
    """
    if run.version_id is not None:
        return
    if versions.digest_of(run.agent) == likely and run.known_version_id:
        run.version_id = lease.run.version_id = run.known_version_id  # stored by its next write
    else:
        _set(lease, run, versions.current(run.agent))


def _set(lease: Lease, run: Any, version: AgentVersion) -> None:
    lease.commit(lambda change: change.set(version_id=version.pk))
    run.version = version


def _of_conversation(run: Any) -> AgentVersion | None:
    conversation = run.conversation
    if conversation.preview:
        return conversation.version  # type: ignore[no-any-return]
    if not run.has_shared_version:
        return None
    shared = AgentVersion.objects.filter(agent=run.agent_id, share__gt=0).first()
    if shared is None or conversation.version_id == shared.pk:
        return shared
    # A digest and not a dice, so that a recovery comes to the same side.
    lot = int(sha256(f"{shared.pk} {conversation.pk}".encode()).hexdigest(), 16) % 100
    if lot >= shared.share or not _is_first(run):
        return None
    Conversation.objects.filter(pk=conversation.pk).update(version=shared)
    return shared


def _is_first(run: Any) -> bool:
    """Runs are pruned, and a failed turn may have no answer, so neither alone would tell."""
    earlier = {"conversation": run.conversation_id, "position__lt": run.position}
    begun = Run.objects.filter(**earlier, started_at__isnull=False)
    answers = Message.objects.filter(**earlier, role=Message.Role.ASSISTANT)
    return not (run.conversation.cleared_at or begun.exists() or answers.exists())
