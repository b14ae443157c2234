from django.conf import settings
from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from agents_app import clock

from .agents import AgentRecord
from .fields import CleanTextField, JSONTextField


class AgentVersion(models.Model):
    """One distinct configuration of an agent. The configuration never changes."""

    class Source(models.TextChoices):
        CODE = "code", _("code")
        ADMIN = "admin", _("admin")

    NOT_EXPORTED = ("credentials",)

    agent = models.ForeignKey(
        AgentRecord,
        models.CASCADE,
        verbose_name=_("agent"),
        related_name="versions",
        db_index=False,
    )
    number = models.PositiveIntegerField(_("number"), editable=False)
    configuration = JSONTextField(_("configuration"), default=dict, editable=False)
    digest = models.CharField(max_length=64, editable=False)
    # For each model, the row's encrypted URL and key. They serve once the agent has moved away.
    credentials = JSONTextField(default=dict, blank=True, editable=False)
    source = models.CharField(
        _("made in"), max_length=16, choices=Source.choices, default=Source.CODE
    )
    author = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.SET_NULL,
        verbose_name=_("author"),
        null=True,
        blank=True,
        related_name="+",
    )
    note = CleanTextField(_("note"), blank=True)
    # The percentage of new conversations that it gets in place of the published version.
    share = models.PositiveSmallIntegerField(_("share"), default=0)
    created_at = models.DateTimeField(_("created"), default=clock.now)
    # Null while it is a draft.
    published_at = models.DateTimeField(_("last published"), null=True, blank=True)

    class Meta:
        verbose_name = _("agent version")
        verbose_name_plural = _("agent versions")
        default_permissions = ()  # the agent's own apply
        constraints = (
            models.UniqueConstraint(fields=("agent", "number"), name="agents_version_number"),
            models.UniqueConstraint(fields=("agent", "digest"), name="agents_version_digest"),
            models.UniqueConstraint(
                fields=("agent",), condition=Q(share__gt=0), name="agents_version_shared"
            ),
        )

    def __str__(self) -> str:
        return f"{self.agent.slug} v{self.number}"

    def admin_url(self, site: str = "admin") -> str:
        return reverse("admin:agents_app_agentversion_change", args=[self.pk], current_app=site)
