import uuid
from urllib.parse import urlsplit

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import URLValidator
from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from agents_app import clock

from .fields import IN_A_TENANT, CleanTextField, TenantField
from .runs import Run


class ServiceURLValidator(URLValidator):
    """Also takes a host without a dot, such as a container's name."""

    def __call__(self, value: str | None) -> None:
        try:
            parts = urlsplit(value or "")
            host, _port = parts.hostname or "", parts.port
        except ValueError:
            raise ValidationError(self.message, code=self.code) from None
        if "@" in parts.netloc:
            raise ValidationError(_("Leave the user name and password out of the URL."))
        if value and host and not set(host) & set(".:"):
            value = value.lower().replace(f"//{host}", f"//{host.replace('_', '-')}.example", 1)
        super().__call__(value)


class WebhookEndpoint(models.Model):
    """Where a service is told about runs and approvals."""

    url = models.CharField(
        _("URL"),
        max_length=2000,
        validators=[ServiceURLValidator(["http", "https"], message=_("Enter an http(s) URL."))],
    )
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.CASCADE,
        verbose_name=_("user"),
        null=True,
        blank=True,
        related_name="agent_webhooks",
        help_text=_("The endpoint hears about this user's runs and approvals."),
    )
    tenant = TenantField(
        help_text=_(
            "It hears only about this tenant's runs: all of them, unless you choose a user."
        )
    )
    everyone = models.BooleanField(_("hears about everyone"), default=False)
    on_ending = models.BooleanField(_("when a run ends"), default=True)
    on_approval = models.BooleanField(_("when an approval is pending"), default=True)
    # Endpoints from before there were hand-overs have not asked for these events.
    on_hand_over = models.BooleanField(
        _("when a conversation is handed over"), default=True, db_default=False
    )
    on_feedback = models.BooleanField(_("when an answer is rated"), default=True, db_default=False)
    enabled = models.BooleanField(_("enabled"), default=True)
    # Set when its URL was chosen by staff who are not trusted with the site's own network.
    public_only = models.BooleanField(
        _("reaches only public addresses"), default=False, db_default=False, editable=False
    )
    # Set when its receiver asks for a pause, which holds for all of its deliveries.
    throttled_until = models.DateTimeField(null=True, editable=False)
    # Both are encrypted. The previous one also signs for a while after a rotation.
    secret = models.TextField(editable=False)
    previous_secret = models.TextField(editable=False, blank=True)
    rotated_at = models.DateTimeField(_("secret rotated"), null=True, editable=False)
    created_at = models.DateTimeField(_("created"), default=clock.now, editable=False)

    class Meta:
        verbose_name = _("webhook endpoint")
        verbose_name_plural = _("webhook endpoints")
        constraints = (
            models.CheckConstraint(
                condition=Q(everyone=True, user__isnull=True)
                | Q(everyone=False, user__isnull=False)
                | Q(IN_A_TENANT, everyone=False),
                name="agents_webhook_audience",
            ),
        )

    def __str__(self) -> str:
        # Not the whole URL, whose path or query may hold a token.
        return f"{urlsplit(self.url).netloc} #{self.pk}"


class WebhookDelivery(models.Model):
    """One event for one endpoint. ``run`` is what it reports on, and ``sender`` sends it."""

    class Status(models.TextChoices):
        PENDING = "pending", _("pending")
        DELIVERED = "delivered", _("delivered")
        FAILED = "failed", _("failed")

    class Event(models.TextChoices):
        COMPLETED = "run.completed", "run.completed"
        FAILED = "run.failed", "run.failed"
        CANCELLED = "run.cancelled", "run.cancelled"
        APPROVAL = "approval.pending", "approval.pending"
        HAND_OVER_STARTED = "hand_over.started", "hand_over.started"
        HAND_OVER_MESSAGE = "hand_over.message", "hand_over.message"
        HAND_OVER_ENDED = "hand_over.ended", "hand_over.ended"
        FEEDBACK_GIVEN = "feedback.given", "feedback.given"
        FEEDBACK_WITHDRAWN = "feedback.withdrawn", "feedback.withdrawn"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    # Unconstrained, so that a deletion at the same moment cannot roll back a run's ending.
    endpoint = models.ForeignKey(
        WebhookEndpoint,
        models.CASCADE,
        verbose_name=_("endpoint"),
        related_name="deliveries",
        db_constraint=False,
    )
    run = models.ForeignKey(
        Run, models.CASCADE, verbose_name=_("run"), related_name="+", db_constraint=False
    )
    # The first release writes a schedule's id here. It must never be null: that release's workers
    # would take such a delivery for the one that belongs to any run without a schedule.
    sender = models.OneToOneField(
        Run, models.DO_NOTHING, related_name="+", db_column="alarm_id", db_constraint=False
    )
    event = models.CharField(_("event"), max_length=32, choices=Event.choices)
    body = models.TextField(_("body"))
    status = models.CharField(
        _("status"), max_length=16, choices=Status.choices, default=Status.PENDING
    )
    failures = models.PositiveIntegerField(_("failures in a row"), default=0)
    created_at = models.DateTimeField(_("created"), default=clock.now, db_index=True)

    class Meta:
        verbose_name = _("webhook delivery")
        verbose_name_plural = _("webhook deliveries")
        indexes = (
            models.Index(
                fields=("status", "created_at"),
                condition=~Q(status="delivered"),
                name="agents_delivery_status",
            ),
            models.Index(
                fields=("event", "created_at"),
                condition=~Q(event="run.completed"),
                name="agents_delivery_event",
            ),
        )

    def __str__(self) -> str:
        return f"{self.event} {str(self.id)[:8]}"


class WebhookAttempt(models.Model):
    # Unconstrained, so that one logged at the same moment cannot stop a conversation's deletion.
    delivery = models.ForeignKey(
        WebhookDelivery, models.CASCADE, related_name="attempts", db_constraint=False
    )
    started_at = models.DateTimeField(_("started"))
    ended_at = models.DateTimeField(_("ended"))
    status_code = models.PositiveSmallIntegerField(_("HTTP status"), null=True, blank=True)
    error = CleanTextField(_("error"), blank=True)

    class Meta:
        verbose_name = _("webhook attempt")
        verbose_name_plural = _("webhook attempts")
        default_permissions = ()

    def __str__(self) -> str:
        return f"attempt at {self.started_at:%Y-%m-%d %H:%M:%S}"
