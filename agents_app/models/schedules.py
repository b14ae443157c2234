import uuid
from datetime import timedelta

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now
from django.utils.translation import gettext_lazy as _

from agents_app import clock

from .agents import AgentRecord
from .conversations import Conversation
from .fields import IN_A_TENANT, CleanTextField, JSONTextField, TenantField

# The first release gave each webhook delivery a schedule, which no list shows.
LISTED = ~Q(action="webhook")
# A one-shot has no next run to succeed, so it stops asking for attention after a week.
FAILING = LISTED & (
    Q(status="set_aside")
    | Q(status__in=("active", "paused"), failures__gt=0)
    | Q(status="done", failures__gt=0, last_run__ended_at__gte=Now() - timedelta(days=7))
)


class Schedule(models.Model):
    """Starts one run each time that it is due."""

    class Status(models.TextChoices):
        ACTIVE = "active", _("active")
        PAUSED = "paused", _("paused")
        DONE = "done", _("done")
        CANCELLED = "cancelled", _("cancelled")
        SET_ASIDE = "set_aside", _("set aside")

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    status = models.CharField(
        _("status"), max_length=16, choices=Status.choices, default=Status.ACTIVE
    )
    key = models.CharField(_("key"), max_length=400, blank=True)
    # Of the arguments that it was made with, if a key was among them.
    digest = models.CharField(max_length=64, blank=True, db_default="", default="", editable=False)
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.CASCADE,
        verbose_name=_("owner"),
        null=True,
        blank=True,
        related_name="agent_schedules",
        db_index=False,
    )
    agent = models.ForeignKey(
        AgentRecord,
        models.CASCADE,
        verbose_name=_("agent"),
        null=True,
        blank=True,
        related_name="schedules",
        db_index=False,
    )
    conversation = models.ForeignKey(
        Conversation,
        models.CASCADE,
        verbose_name=_("conversation"),
        null=True,
        blank=True,
        related_name="schedules",
    )
    tenant = TenantField()
    sender = JSONTextField(null=True, blank=True, editable=False)  # for the runs that it starts

    action = models.CharField(_("action"), max_length=16)
    prompt = CleanTextField(_("prompt"), blank=True)
    method = models.CharField(_("method"), max_length=128, blank=True)
    payload = JSONTextField(_("payload"), default=dict, blank=True)

    every = models.FloatField(_("every (seconds)"), null=True, blank=True)
    cron = models.CharField(_("cron"), max_length=200, blank=True)
    time_zone = models.CharField(_("time zone"), max_length=64, default="UTC")
    next_at = models.DateTimeField(_("next run"), null=True, blank=True)
    # When the sweep acts: next_at, or later after a failure. Null unless it is active.
    due_at = models.DateTimeField(null=True, blank=True)
    armed = models.BooleanField(default=False)  # only workers of the first release use it

    last_run = models.ForeignKey(
        "agents_app.Run", models.SET_NULL, null=True, blank=True, related_name="+"
    )
    failures = models.PositiveIntegerField(_("failures in a row"), default=0)
    error = CleanTextField(_("last error"), blank=True)
    created_at = models.DateTimeField(_("created"), default=clock.now)

    class Meta:
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")
        constraints = (
            # A one-shot is done as it fires, so the job that it starts may use its key again.
            models.UniqueConstraint(
                fields=("key",),
                condition=~Q(key="") & Q(status__in=("active", "paused", "set_aside")),
                name="agents_schedule_key",
            ),
        )
        indexes = (
            models.Index(fields=("owner", "created_at"), name="agents_schedule_owner"),
            models.Index(fields=("agent", "created_at"), name="agents_schedule_agent"),
            models.Index(
                fields=("tenant", "created_at"),
                condition=IN_A_TENANT,
                name="agents_schedule_tenant",
            ),
            models.Index(fields=("created_at",), condition=LISTED, name="agents_schedule_created"),
            models.Index(
                fields=("status", "created_at"), condition=LISTED, name="agents_schedule_status"
            ),
            models.Index(
                fields=("due_at",), condition=Q(due_at__isnull=False), name="agents_schedule_due"
            ),
        )

    def __str__(self) -> str:
        # Not the prompt: the admin's history keeps this after the schedule has gone.
        every = _("every %s s") % f"{self.every:.10g}" if self.every else _("once")
        return f"{self.method or _('Scheduled prompt')} ({self.cron or every})"

    @property
    def recurs(self) -> bool:
        return bool(self.every or self.cron)
