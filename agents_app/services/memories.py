"""What users can do with the facts that agents keep about them."""

from typing import Any

from django.db.models import QuerySet

from agents_app.auth.access import Reach, owned_by
from agents_app.memory.store import Store, checked_text
from agents_app.models import Conversation, Memory

from .input_guard import guarded


def memories_for(user: Any) -> QuerySet[Memory]:
    """Those in the user's present tenants, of the agents that they may use."""
    return Memory.objects.filter(Reach(user).rows(), owned_by(user)).select_related("agent")


def edit(memory: Memory, text: str) -> Memory:
    """The agent's ``guard_input`` sees the text first, with a conversation that is not saved."""
    place = Conversation(owner=memory.owner, agent=memory.agent, tenant=memory.tenant)
    kept = guarded(place, checked_text(text), "memory")
    return Store(memory.owner_id, memory.agent_id, memory.tenant).correct(memory.pk, kept)


def as_document(memory: Memory) -> dict[str, Any]:
    """For an export."""
    return {
        "id": memory.pk,
        "agent": memory.agent.slug,
        "tenant": memory.tenant,
        "text": memory.text,
        "created_at": memory.created_at.isoformat(),
        "updated_at": memory.updated_at.isoformat(),
    }
