"""Reads and writes one user's memories with one agent in one tenant. It checks no access."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.cleaning import clean_text, to_json
from agents_app.engine import origin
from agents_app.errors import InvalidInput, NotFound, TooLarge, TooMany
from agents_app.models import Memory, Run

MAX_MEMORIES = 500
MAX_CHARS = 500


def one_line(text: str) -> str:
    return " ".join(clean_text(text).split())


def key_of(text: str) -> str:
    """Two texts with one key are the same fact."""
    return one_line(text).casefold()


def checked_text(text: str) -> str:
    if not (text := one_line(text)):
        raise InvalidInput(_("A memory cannot be empty."), field="text")
    if len(text) > MAX_CHARS:
        message = _("The memory has %(size)d characters; the limit is %(limit)d.")
        raise TooLarge(message % {"size": len(text), "limit": MAX_CHARS}, field="text")
    return text


@dataclass(frozen=True)
class Store:
    owner_id: Any
    agent_id: Any
    tenant: str
    history_id: UUID | None = None
    """The conversation or child run in which an agent is using it. None for a user's own edits."""

    @classmethod
    def of(cls, run: Run) -> Self:
        history_id = run.id if run.parent_id else run.conversation_id
        owner_id = getattr(run.user, "pk", None) if run.is_trial else run.owner_id
        return cls(owner_id, run.agent_id, run.tenant, history_id)

    @property
    def rows(self) -> QuerySet[Memory]:
        """The latest to be saved or changed come first."""
        own = Memory.objects.filter(owner=self.owner_id, agent=self.agent_id, tenant=self.tenant)
        return own.order_by("-updated_at", "-pk")

    def save(self, text: str) -> tuple[Memory, bool]:
        """The memory, and whether it is new."""
        origin.refuse_in_trial()
        text = checked_text(text)
        with transaction.atomic():
            self._lock()
            memories = list(self.rows)
            known = {key_of(memory.text): memory for memory in memories}
            if same := known.get(key_of(text)):
                return same, False
            if len(memories) >= MAX_MEMORIES:
                message = _("Not saved: %d memories are the limit. Forget or merge some first.")
                raise TooMany(message % MAX_MEMORIES)
            whose = {"owner_id": self.owner_id, "agent_id": self.agent_id, "tenant": self.tenant}
            return Memory.objects.create(**whose, text=text, saved_in=self.history_id), True

    def correct(self, pk: int, text: str) -> Memory:
        origin.refuse_in_trial()
        text = checked_text(text)
        with transaction.atomic():
            if (memory := self.rows.select_for_update().filter(pk=pk).first()) is None:
                raise _missing(pk)
            if text != memory.text:
                memory.text, memory.updated_at = text, clock.now()
                if memory.saved_in != self.history_id:
                    memory.saved_in = None
                memory.save(update_fields=["text", "updated_at", "saved_in"])
        return memory

    def forget(self, pk: int) -> None:
        origin.refuse_in_trial()
        if not self.rows.filter(pk=pk).delete()[0]:
            raise _missing(pk)

    def _lock(self) -> None:
        """Saves take turns, or they could pass the limit together. SQLite has one writer anyway."""
        if connection.vendor == "postgresql":
            name = to_json(["memory", str(self.owner_id), self.agent_id, self.tenant])
            key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_xact_lock(%s)", [key])


def _missing(pk: int) -> NotFound:
    return NotFound(_("There is no memory with the id %d.") % pk)
