from django.conf import settings
from django.db import models
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app import clock

from .agents import AgentRecord
from .fields import IN_A_TENANT, CleanTextField, TenantField


class Memory(models.Model):
    """One fact that an agent keeps about a user, in one tenant."""

    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.CASCADE,
        verbose_name=_("user"),
        related_name="agent_memories",
        db_index=False,
    )
    agent = models.ForeignKey(
        AgentRecord, models.CASCADE, verbose_name=_("agent"), related_name="memories"
    )
    tenant = TenantField()
    text = CleanTextField(_("fact"))
    # The conversation, or the child run, whose own tool calls show this text. It may be gone.
    saved_in = models.UUIDField(null=True, blank=True, editable=False)
    created_at = models.DateTimeField(_("saved"), default=clock.now)
    updated_at = models.DateTimeField(_("last changed"), default=clock.now)

    class Meta:
        verbose_name = _("memory")
        verbose_name_plural = _("memories")
        default_permissions = ("view", "delete")
        indexes = (
            models.Index(fields=("owner", "agent", "tenant"), name="agents_memory_owner"),
            models.Index(fields=("tenant",), condition=IN_A_TENANT, name="agents_memory_tenant"),
        )

    def __str__(self) -> str:
        """Not its text, which the admin's log would keep after it is deleted."""
        return gettext("memory %s") % self.pk
