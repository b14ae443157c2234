import logging
import uuid
import zlib
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

from django.conf import settings
from django.contrib.auth import get_user_model
from django.contrib.auth.models import AnonymousUser
from django.db import DEFAULT_DB_ALIAS, models
from django.db.models import Exists, F, OuterRef, Q, Sum, Window
from django.utils.translation import gettext_lazy as _

from agents_app import clock, folded_logs
from agents_app.cleaning import to_json

from .agents import AgentRecord
from .conversations import Conversation
from .fields import IN_A_TENANT, ByteLength, CleanTextField, JSONTextField, TenantField
from .visitors import Owned, Visitor, visitor_field

if TYPE_CHECKING:
    from agents_app.results import Result

logger = logging.getLogger(__name__)

FOR_VISITOR = "for_visitor"  # in a run's input
TRIAL = "trial"  # the kind of an evaluation's turns
TITLE = "title"  # the kind that names a conversation


class Status(models.TextChoices):
    QUEUED = "queued", _("queued")
    RUNNING = "running", _("running")
    WAITING = "waiting", _("waiting")
    RECOVERING = "recovering", _("recovering")
    COMPLETED = "completed", _("completed")
    FAILED = "failed", _("failed")
    CANCELLED = "cancelled", _("cancelled")


class Priority(models.TextChoices):
    INTERACTIVE = "interactive", _("interactive")
    BACKGROUND = "background", _("background")


ENDINGS = (Status.COMPLETED, Status.FAILED, Status.CANCELLED)
UNFINISHED = Q(ended_at__isnull=True)
IN_QUEUE = Q(queued_epoch=F("epoch"))
# In the queue, but until its reminder not for the workers in ``declined_by``.
DECLINED = IN_QUEUE & Q(remind_at__isnull=False) & ~Q(declined_by="")
WAITS_FOR = ~Q(waits_for="")
IN_LINE = Q(position__isnull=False, parent__isnull=True)

PAGE_BYTES = 100_000
PAGE_BATCHES = 500


class RunQuerySet(models.QuerySet["Run"]):
    def unfinished(self) -> Self:
        return self.filter(UNFINISHED)

    def in_line(self, conversation: Any) -> Self:
        """A conversation's own turns, which run one at a time, and not its sub-agents'."""
        return self.filter(IN_LINE, conversation=conversation)

    def unblocked(self) -> Self:
        """Leave out the runs that are in line behind another run of their conversation."""
        earlier = Run.objects.unfinished().in_line(OuterRef("conversation"))
        return self.filter(~IN_LINE | ~Exists(earlier.filter(position__lt=OuterRef("position"))))

    def waiting_for(self, *lines: str) -> Self:
        return self.filter(WAITS_FOR, waits_for__in=lines)

    def ready(self, now: datetime | None = None) -> Self:
        """The runs that a worker may claim now."""
        return self.filter(IN_QUEUE | Q(due_at__lte=now or clock.now())).unblocked()

    def unfolded_log(self, run_id: uuid.UUID) -> folded_logs.Unfolded:
        """What was folded as the run ended, unless it has expired."""
        rows = self.filter(pk=run_id, folded_log__isnull=False, log_expires_at__isnull=False)
        columns = "folded_log", "request_id", "output", "request_record"
        for folded, request_id, output, record in rows.values_list(*columns):
            try:
                known = folded_logs.known(run_id, request_id, output, record)
                return folded_logs.unfold(bytes(folded or b""), known)
            except zlib.error:
                logger.warning("Run %s was edited after it ended, so its log is gone.", run_id)
        return folded_logs.Unfolded([], [])


class Run(Owned, models.Model):
    """A unit of durable work: a row with a lease and an append-only log."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    kind = models.CharField(_("kind"), max_length=32)
    status = models.CharField(
        _("status"), max_length=16, choices=Status.choices, default=Status.QUEUED
    )
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.CASCADE,
        verbose_name=_("owner"),
        null=True,
        blank=True,
        related_name="agent_runs",
        db_index=False,
    )
    agent = models.ForeignKey(
        AgentRecord,
        models.CASCADE,
        verbose_name=_("agent"),
        null=True,
        blank=True,
        related_name="runs",
        db_index=False,
    )
    conversation = models.ForeignKey(
        Conversation,
        models.CASCADE,
        verbose_name=_("conversation"),
        null=True,
        blank=True,
        related_name="runs",
        db_index=False,
    )
    # Of a turn's agent. Unless its creator chose one, the worker sets it as the turn begins.
    version = models.ForeignKey(
        "agents_app.AgentVersion",
        models.SET_NULL,
        verbose_name=_("version"),
        null=True,
        blank=True,
        editable=False,
        related_name="runs",
        db_index=False,
    )
    visitor = visitor_field()
    tenant = TenantField()
    # The context, language and time zone of whoever started it, as a ``Sender`` stores them.
    sender = JSONTextField(null=True, blank=True, editable=False)
    # A turn's place in its conversation's line, which is also the position of its answer.
    position = models.PositiveBigIntegerField(null=True, blank=True)
    parent = models.ForeignKey(
        "self",
        models.CASCADE,
        verbose_name=_("parent"),
        null=True,
        blank=True,
        related_name="children",
        db_index=False,
    )
    root = models.ForeignKey(
        "self", models.CASCADE, null=True, blank=True, related_name="descendants", db_index=False
    )
    # Whether its parent waits for it: not if it runs in the background, or was given up on.
    awaited = models.BooleanField(default=False)
    has_children = models.BooleanField(default=False)
    schedule = models.ForeignKey(
        "agents_app.Schedule",
        models.SET_NULL,
        verbose_name=_("schedule"),
        null=True,
        blank=True,
        related_name="runs",
        db_index=False,
    )
    request_id = models.CharField(_("request id"), max_length=128, blank=True)
    idempotency_key = models.CharField(_("idempotency key"), max_length=300, blank=True)

    input = JSONTextField(_("input"), default=dict, blank=True)
    checkpoint = JSONTextField(default=dict, blank=True)
    output = JSONTextField(_("output"), null=True, blank=True)
    NOT_EXPORTED = ("request_record", "folded_log")  # They may hold the site's instructions.
    # Of a turn that has ended: its model requests, as ``turns.requests.record`` stores them.
    request_record = JSONTextField(null=True, blank=True, editable=False)
    error = CleanTextField(_("error"), blank=True)
    error_code = models.CharField(_("error code"), max_length=32, blank=True)
    input_tokens = models.PositiveBigIntegerField(_("input tokens"), default=0)
    output_tokens = models.PositiveBigIntegerField(_("output tokens"), default=0)
    cached_tokens = models.PositiveBigIntegerField(_("cached input tokens"), default=0)
    cost = models.DecimalField(_("cost"), max_digits=20, decimal_places=10, default=0)
    # A later message may be waiting to be injected, so the turn looks before its next step.
    steered = models.BooleanField(default=False)

    # The lease. Whatever takes a run from its worker raises the epoch.
    epoch = models.PositiveIntegerField(default=0)
    worker_id = models.BigIntegerField(_("worker"), null=True, blank=True)
    attempts = models.PositiveIntegerField(_("recovery attempts"), default=0)
    in_incident = models.BooleanField(default=False)
    log_length = models.PositiveIntegerField(default=0)
    log_expires_at = models.DateTimeField(null=True, blank=True)
    # Of a turn that has ended: its log, in place of the batches, as ``folded_logs`` stores it.
    folded_log = models.BinaryField(null=True, blank=True)

    # When a worker may claim it; null while it runs, waits without a deadline, or has ended.
    due_at = models.DateTimeField(null=True, blank=True)
    # When the sweep should next see whether it belongs in the queue.
    remind_at = models.DateTimeField(null=True, blank=True)
    # It is in the queue while this is its epoch, so every transition takes it out.
    queued_epoch = models.PositiveIntegerField(null=True, blank=True, editable=False)
    # The families of the workers that have left it to one with other code.
    declined_by = models.TextField(blank=True, default="", db_default="", editable=False)
    # What it sleeps on, by which it can be found and woken before ``due_at``.
    waits_for = models.CharField(
        max_length=64, blank=True, default="", db_default="", editable=False
    )
    priority = models.CharField(
        _("priority"),
        max_length=16,
        choices=Priority.choices,
        default=Priority.INTERACTIVE,
        db_default=Priority.INTERACTIVE,
    )
    # Whose work it is. In the queue, and among tool calls, shares take turns.
    share = models.CharField(max_length=255, blank=True, default="", db_default="", editable=False)
    created_at = models.DateTimeField(_("created"), default=clock.now, db_index=True)
    started_at = models.DateTimeField(_("started"), null=True, blank=True)
    ended_at = models.DateTimeField(_("ended"), null=True, blank=True)

    objects = RunQuerySet.as_manager()

    class Meta:
        verbose_name = _("run")
        verbose_name_plural = _("runs")
        constraints = (
            models.UniqueConstraint(
                fields=("conversation", "position"), name="agents_run_position"
            ),
            models.UniqueConstraint(
                fields=("conversation",),
                condition=UNFINISHED & IN_LINE & Q(started_at__isnull=False),
                name="agents_one_active_turn",
            ),
            models.UniqueConstraint(
                fields=("owner", "idempotency_key"),
                condition=~Q(idempotency_key=""),
                name="agents_run_idempotency_key",
            ),
            models.CheckConstraint(
                condition=Q(status__in=ENDINGS, ended_at__isnull=False)
                | (~Q(status__in=ENDINGS) & UNFINISHED),
                name="agents_run_ending",
            ),
            models.CheckConstraint(
                condition=Q(status=Status.RUNNING, worker_id__isnull=False)
                | (~Q(status=Status.RUNNING) & Q(worker_id__isnull=True)),
                name="agents_run_lease",
            ),
        )
        # The sweep's indexes are partial, so that its cost does not grow with history.
        indexes = (
            models.Index(fields=("owner", "created_at"), name="agents_run_owner"),
            models.Index(fields=("agent", "created_at"), name="agents_run_agent"),
            models.Index(
                fields=("tenant", "created_at"), condition=IN_A_TENANT, name="agents_run_tenant"
            ),
            # The usual kind and status are found as quickly by date alone.
            models.Index(
                fields=("kind", "created_at"), condition=~Q(kind="turn"), name="agents_run_kind"
            ),
            models.Index(
                fields=("status", "created_at"),
                condition=~Q(status="completed"),
                name="agents_run_status",
            ),
            models.Index(
                fields=("conversation", "position"), condition=UNFINISHED, name="agents_run_line"
            ),
            models.Index(
                fields=("priority", "share", "due_at"), condition=IN_QUEUE, name="agents_run_queue"
            ),
            models.Index(fields=("due_at",), condition=DECLINED, name="agents_run_declined"),
            models.Index(
                fields=("waits_for", "priority", "share", "created_at"),
                condition=WAITS_FOR,
                name="agents_run_waits_for",
            ),
            *(
                models.Index(
                    fields=(field,),
                    condition=Q(**{f"{field}__isnull": False}),
                    name=f"agents_run_{field}",
                )
                for field in (
                    "worker_id",
                    "due_at",
                    "remind_at",
                    "log_expires_at",
                    "parent",
                    "root",
                    "schedule",
                    "version",
                )
            ),
        )

    def __str__(self) -> str:
        return f"{self.kind} {str(self.id)[:8]}"

    def wait(self, timeout: float | None = None) -> "Result[Any]":
        """Block until it has ended. Raises a ``RunError`` if that gives no result."""
        # By name, because the services import the models.
        return import_module("agents_app.services.waiting").wait(self, timeout)  # type: ignore[no-any-return]

    wait.alters_data = True  # type: ignore[attr-defined]

    @property
    def ended(self) -> bool:
        return self.status in ENDINGS

    @property
    def is_trial(self) -> bool:
        """Whether it is an evaluation's turn, which must have no effect."""
        return self.kind == TRIAL

    @property
    def user(self) -> Any:
        """A trial belongs to nobody, but its code is shown the user of its case."""
        return self._user_of_case if self.is_trial else super().user

    @cached_property
    def _user_of_case(self) -> Any:
        given = self.input["trial"]
        if visitor := given.get("visitor"):
            return Visitor(visitor, self.tenant)
        if (pk := given.get("user")) is None:
            return None
        users = get_user_model()._base_manager.using(DEFAULT_DB_ALIAS)
        return users.filter(pk=pk).first() or AnonymousUser()  # who may use no agent

    @property
    def inherited_visitor(self) -> str:
        """The visitor of the parent or the conversation that a new run was given."""
        given = self._state.fields_cache
        source = given.get("parent") or given.get("conversation")
        return getattr(source, "visitor", "")

    def charge_to(self, visitor: str) -> None:
        """Before it is stored. The visitor pays for it, but cannot read it."""
        self.input = {**self.input, FOR_VISITOR: visitor}

    @property
    def charged_visitor(self) -> str:
        """The visitor whose limits cover it: its own, or the one who set off the code behind it."""
        return self.visitor or str(self.input.get(FOR_VISITOR, ""))

    @property
    def topic(self) -> str:
        """Where notifications about this run are published."""
        return (self.conversation_id or self.id).hex

    @property
    def line(self) -> uuid.UUID | None:
        """Runs with the same line execute one at a time, in the order of their positions."""
        return self.conversation_id if self.position is not None and not self.parent_id else None

    @property
    def event_fields(self) -> dict[str, Any]:
        """What every event says about its run, of whatever kind."""
        return {
            "run_id": str(self.id),
            "request_id": self.request_id,
            "conversation_id": self.conversation_id and str(self.conversation_id),
            "agent": self.input.get("agent"),
            **({"tenant": self.tenant} if self.tenant else {}),
        }


class Release(models.Model):
    """The code that a worker has. The row outlasts the worker, to tell past code from future."""

    family = models.CharField(max_length=32, unique=True)
    digest = models.CharField(max_length=64)
    code = JSONTextField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest[:12]


class LogBatchQuerySet(models.QuerySet["LogBatch"]):
    def page(self, run_id: uuid.UUID, start: int) -> list[dict[str, Any]]:
        """About ``PAGE_BYTES`` of a log from ``start`` on, and at least one entry if it has any."""
        later = self.filter(run=run_id, end__gt=start).order_by("end")
        batches = (
            self.filter(pk__in=later.values("pk")[:PAGE_BATCHES])
            .annotate(size=ByteLength("entries"))
            .annotate(before=Window(Sum("size"), order_by="end") - F("size"))
            .filter(before__lt=PAGE_BYTES)
            .order_by("end")
        )
        rows = list(batches.values_list("end", "entries", "size"))
        if folded := folded_before(run_id, start, rows):
            return list(_first_page(folded))
        entries: list[dict[str, Any]] = []
        for end, batch, size in rows:
            unread = batch[max(0, start - (end - len(batch))) :]
            entries += unread if size <= PAGE_BYTES else _first_page(unread)
        return entries


def folded_before(
    run_id: uuid.UUID, start: int, batches: Sequence[tuple[Any, ...]]
) -> list[dict[str, Any]]:
    """The entries from ``start`` on that these rows of an ``end`` and its entries leave out.

    The batches are read first, so a log that is folded meanwhile is found in one or the other.
    """
    if batches and batches[0][0] - len(batches[0][1]) <= start:
        return []
    return Run.objects.unfolded_log(run_id).entries[start:]


def _first_page(entries: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    room = PAGE_BYTES
    for entry in entries:
        yield entry
        if (room := room - len(to_json(entry))) <= 0:
            return


class LogBatch(models.Model):
    """Consecutive entries of a run's log, committed together."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="log", db_index=False)
    end = models.PositiveIntegerField()  # the log's length once these entries are in it
    entries = JSONTextField()
    created_at = models.DateTimeField(default=clock.now)

    objects = LogBatchQuerySet.as_manager()

    class Meta:
        constraints = (models.UniqueConstraint(fields=("run", "end"), name="agents_log_position"),)

    def __str__(self) -> str:
        return f"log of {self.run_id} up to {self.end}"
