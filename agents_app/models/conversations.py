import uuid
from typing import Any

from django.conf import settings
from django.db import models
from django.db.models import F, Q
from django.utils.translation import gettext_lazy as _

from agents_app import clock

from .agents import AgentRecord
from .fields import IN_A_TENANT, ByteLength, CleanTextField, JSONTextField, TenantField
from .visitors import OF_A_VISITOR, Owned, visitor_field

UNUSED = Q(active_at=None, state__isnull=True, deleted_at=None)
NEXT_REVISION = F("revision") + 1
# In ``Message.follows``: it was a first message, or it was withdrawn, refused or came to nothing.
START, NO_VERSION = -1, -2


class ConversationManager(models.Manager["Conversation"]):
    def get_queryset(self) -> models.QuerySet["Conversation"]:
        return super().get_queryset().filter(deleted_at=None)


class Conversation(Owned, models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    # Null if it is a visitor's, or if code called the agent for no user.
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.CASCADE,
        verbose_name=_("owner"),
        null=True,
        blank=True,
        related_name="agent_conversations",
        db_index=False,
    )
    agent = models.ForeignKey(
        AgentRecord,
        models.CASCADE,
        verbose_name=_("agent"),
        related_name="conversations",
        db_index=False,
    )
    # The version in whose share it fell, or the one that it is a private chat with.
    version = models.ForeignKey(
        "agents_app.AgentVersion",
        models.SET_NULL,
        verbose_name=_("version"),
        null=True,
        blank=True,
        editable=False,
        related_name="conversations",
        db_index=False,
    )
    # A private chat, in which staff try that version. It counts in no version's figures.
    preview = models.BooleanField(default=False, db_default=False, editable=False)
    visitor = visitor_field()
    tenant = TenantField()
    name = models.CharField(_("name"), max_length=128)
    title = CleanTextField(_("title"), blank=True)
    # The title that was taken from its first question, until a model has been asked for a better.
    provisional_title = models.TextField(blank=True, default="", db_default="", editable=False)
    pinned = models.BooleanField(default=False, db_default=False, editable=False)
    # Whether it has an answer or a reply that its owner has not seen.
    unread = models.BooleanField(default=False, db_default=False, editable=False)
    state = JSONTextField(_("state"), null=True, blank=True)
    # What its turns have learnt about how the model counts it.
    gauge = JSONTextField(null=True, blank=True, editable=False)

    cleared_at = models.DateTimeField(null=True, blank=True, editable=False)
    edits = models.PositiveIntegerField(default=0, editable=False)  # of messages, without a turn
    revision = models.PositiveBigIntegerField(default=0, editable=False)
    next_position = models.PositiveBigIntegerField(default=0, editable=False)
    created_at = models.DateTimeField(_("created"), default=clock.now, db_index=True)
    # Null until it is first used: opening a socket alone puts nothing in the owner's list.
    active_at = models.DateTimeField(_("last active"), null=True, blank=True)
    # While it is unused: when the sweep last asked who has it open, and whether none has replied.
    checked_at = models.DateTimeField(default=clock.now, editable=False)
    doubted = models.BooleanField(default=False, editable=False)
    # Set while a person has it, and its agent stays silent. Its open ``HandOver`` says why.
    handed_over_at = models.DateTimeField(_("handed over"), null=True, blank=True, editable=False)
    # Set while its rows are being deleted, which hides it from ``objects``.
    deleted_at = models.DateTimeField(null=True, blank=True, editable=False)

    objects = ConversationManager()
    with_deleted = models.Manager["Conversation"]()

    class Meta:
        verbose_name = _("conversation")
        verbose_name_plural = _("conversations")
        constraints = (
            models.UniqueConstraint(
                fields=("owner", "agent", "name", "tenant"),
                condition=Q(deleted_at=None),
                name="agents_conversation_named",
            ),
            models.UniqueConstraint(
                fields=("agent", "name", "tenant", "visitor"),
                condition=Q(deleted_at=None, owner=None),
                name="agents_conversation_unowned",
            ),
        )
        indexes = (
            models.Index(fields=("owner", "active_at"), name="agents_conversation_owner"),
            models.Index(fields=("agent", "created_at"), name="agents_conversation_agent"),
            models.Index(
                fields=("tenant", "created_at"),
                condition=IN_A_TENANT,
                name="agents_conversation_tenant",
            ),
            models.Index(
                fields=("visitor",), condition=OF_A_VISITOR, name="agents_conversation_visitor"
            ),
            models.Index(
                fields=("active_at",), condition=OF_A_VISITOR, name="agents_conversation_visited"
            ),
            models.Index(
                fields=("version",),
                condition=Q(version__isnull=False),
                name="agents_conversation_version",
            ),
            models.Index(fields=("active_at",), name="agents_conversation_active"),
            models.Index(
                fields=("checked_at",), condition=UNUSED, name="agents_conversation_unused"
            ),
            models.Index(
                fields=("deleted_at",),
                condition=Q(deleted_at__isnull=False),
                name="agents_conversation_deleted",
            ),
        )

    def __str__(self) -> str:
        return self.title or self.name

    @property
    def has_provisional_title(self) -> bool:
        return bool(self.title) and self.title == self.provisional_title


def touch(pk: uuid.UUID, **changes: Any) -> None:
    """Update, and raise the revision so that a viewer who missed the notification finds out."""
    Conversation.objects.filter(pk=pk).update(revision=NEXT_REVISION, **changes)


class MessageQuerySet(models.QuerySet["Message"]):
    def fitting(self, max_bytes: int, limit: int) -> int:
        """How many to load, in their order: up to the one that takes them past ``max_bytes``."""
        count = total = 0
        for size in self.values_list(ByteLength("parts"), flat=True)[:limit]:
            count, total = count + 1, total + size
            if total >= max_bytes:
                break
        return count


class Message(models.Model):
    """One message, as the parts of the wire format. An answer is stored when its stream ends."""

    class Role(models.TextChoices):
        USER = "user", _("user")
        ASSISTANT = "assistant", _("assistant")

    NOT_EXPORTED = ("terms",)

    conversation = models.ForeignKey(
        Conversation, models.CASCADE, related_name="messages", db_index=False
    )
    position = models.PositiveBigIntegerField()
    uid = models.CharField(_("message id"), max_length=128)
    role = models.CharField(_("role"), max_length=16, choices=Role.choices)
    parts = JSONTextField(default=list)
    metadata = JSONTextField(null=True, blank=True)
    # By step, what the provider wants back with it. No client is shown this.
    replays = JSONTextField(null=True, blank=True)
    # Of a question: the calls with effects in the part of the conversation that it replaced.
    replaced_calls = JSONTextField(null=True, blank=True)
    # Of a question whose turn failed or was stopped before its first word: `outcome` and `error`.
    unanswered = JSONTextField(null=True, blank=True, editable=False)
    # Of a question that a guard rewrote: a keyed digest of what was sent, to know it if resent.
    digest = models.CharField(max_length=64, blank=True, default="", db_default="", editable=False)
    # Of a question: its sender's, or blank for the site's. It outlives the run.
    time_zone = models.CharField(
        max_length=64, blank=True, default="", db_default="", editable=False
    )
    run = models.ForeignKey(
        "agents_app.Run", models.SET_NULL, null=True, blank=True, related_name="messages"
    )
    # Regenerated, edited or withdrawn: kept, but shown to neither the user nor the model.
    superseded = models.BooleanField(_("superseded"), default=False)
    # While it is superseded: the position of the message before it in its version. Null if that
    # has yet to be worked out. And the conversation's revision as that version was left.
    follows = models.BigIntegerField(null=True, blank=True, editable=False)
    left_at = models.BigIntegerField(null=True, blank=True, editable=False)
    created_at = models.DateTimeField(_("created"), default=clock.now)
    # The words by which it is found. Null until a worker has indexed what it now holds.
    terms = models.TextField(null=True, blank=True, editable=False)  # noqa: DJ001

    objects = MessageQuerySet.as_manager()

    class Meta:
        verbose_name = _("message")
        verbose_name_plural = _("messages")
        indexes = (
            models.Index(
                fields=("conversation", "uid"),
                condition=Q(superseded=True),
                name="agents_message_superseded",
            ),
            models.Index(
                fields=("conversation", "follows"),
                condition=Q(superseded=True),
                name="agents_message_follows",
            ),
            models.Index(fields=("id",), condition=Q(terms=None), name="agents_message_unindexed"),
        )
        constraints = (
            models.UniqueConstraint(
                fields=("conversation", "position"), name="agents_message_position"
            ),
            models.UniqueConstraint(
                fields=("conversation", "uid"),
                condition=Q(superseded=False),
                name="agents_message_uid",
            ),
        )

    def __str__(self) -> str:
        return f"{self.role} message {self.uid}"

    def as_wire(self) -> dict[str, Any]:
        message = {"id": self.uid, "role": self.role, "parts": self.parts}
        return {**message, "metadata": self.metadata} if self.metadata else message

    def details(self, *, timed: bool) -> dict[str, Any]:
        """What the chat page and REST show beside the wire format."""
        details = {"unanswered": self.unanswered} if self.unanswered else {}
        return {**details, "createdAt": self.created_at.isoformat()} if timed else details


class StateHold(models.Model):
    """Whose turn it is to use a conversation's state."""

    conversation = models.OneToOneField(
        Conversation, models.CASCADE, primary_key=True, related_name="+"
    )
    holder = models.CharField(max_length=128)  # a tool call's id, or a token of a method's call
    expires_at = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.holder
