"""An evaluation and its results. They stay when its runs expire, or its cases change or go."""

import uuid
from typing import Self

from django.conf import settings
from django.db import models
from django.db.models import Count, Q
from django.utils.translation import gettext_lazy as _

from agents_app import clock

from .agents import AgentRecord
from .datasets import Case, Dataset
from .fields import CleanTextField, JSONTextField, TenantField
from .runs import Run, Status
from .visitors import OF_A_VISITOR, visitor_field

NOT_COPIED = ("id", "dataset", "user", "source_run", "created_at")


class Evaluation(models.Model):
    agent = models.ForeignKey(
        AgentRecord, models.CASCADE, verbose_name=_("agent"), related_name="evaluations"
    )
    # Null if its cases came from a file, or the dataset has been deleted.
    dataset = models.ForeignKey(
        Dataset,
        models.SET_NULL,
        verbose_name=_("dataset"),
        null=True,
        blank=True,
        related_name="evaluations",
    )
    dataset_name = CleanTextField(_("dataset"), blank=True)
    tenant = TenantField()
    run = models.OneToOneField(
        Run,
        models.SET_NULL,
        verbose_name=_("run"),
        null=True,
        blank=True,
        related_name="evaluation",
    )
    # Each has the id of a ``version``, a ``model`` or "", and a ``label``. The baseline is first.
    candidates = JSONTextField(_("candidates"), default=list)
    repeats = models.PositiveSmallIntegerField(_("repeats"), default=1)
    scorers = JSONTextField(_("scorers"), default=list, blank=True)
    judge_model = CleanTextField(_("judge's model"), blank=True)
    cost_limit = models.DecimalField(
        _("cost limit"), max_digits=20, decimal_places=10, null=True, blank=True
    )
    cost = models.DecimalField(_("cost"), max_digits=20, decimal_places=10, default=0)
    # Running, and then its run's ending.
    status = models.CharField(
        _("status"), max_length=16, choices=Status.choices, default=Status.RUNNING
    )
    error = CleanTextField(_("error"), blank=True)
    # Whether ``manage.py evaluate`` may compare later results with its last candidate's.
    is_baseline = models.BooleanField(default=False, editable=False)
    author = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.SET_NULL,
        verbose_name=_("started by"),
        null=True,
        blank=True,
        related_name="+",
    )
    created_at = models.DateTimeField(_("created"), default=clock.now)
    ended_at = models.DateTimeField(_("ended"), null=True, blank=True)

    class Meta:
        verbose_name = _("evaluation")
        verbose_name_plural = _("evaluations")

    def __str__(self) -> str:
        return f"{self.dataset_name} #{self.pk}"

    @property
    def progress(self) -> tuple[int, int]:
        """How many of its trials are done, and how many it has."""
        done = Count("pk", filter=Q(status=Trial.Status.DONE))
        counts = self.trials.aggregate(done=done, total=Count("pk"))
        return counts["done"], counts["total"]


class CaseCopy(models.Model):
    """A case as it was when an evaluation started. It goes with the case's user or visitor."""

    evaluation = models.ForeignKey(Evaluation, models.CASCADE, related_name="cases")
    position = models.PositiveIntegerField()
    case = models.ForeignKey(Case, models.SET_NULL, null=True, blank=True, related_name="+")
    name = CleanTextField(_("name"), blank=True)
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, null=True, blank=True, related_name="+"
    )
    visitor = visitor_field()
    fields = JSONTextField(default=dict)

    class Meta:
        verbose_name = _("evaluated case")
        verbose_name_plural = _("evaluated cases")
        default_permissions = ()
        ordering = ("position",)
        indexes = (
            models.Index(fields=("visitor",), condition=OF_A_VISITOR, name="agents_copy_visitor"),
        )

    def __str__(self) -> str:
        return self.name

    @classmethod
    def of(cls, case: Case, evaluation: Evaluation, position: int) -> Self:
        names = [field.name for field in Case._meta.fields if field.name not in NOT_COPIED]
        return cls(
            evaluation=evaluation,
            position=position,
            case_id=case.pk,
            name=str(case),
            user_id=case.user_id,
            visitor=case.visitor,
            fields={name: getattr(case, name) for name in names},
        )

    def as_case(self) -> Case:
        """For reading only."""
        known = {f.name: self.fields[f.name] for f in Case._meta.fields if f.name in self.fields}
        return Case(pk=self.case_id, user_id=self.user_id, **known)


class Trial(models.Model):
    """One candidate's attempt at one case. Its id is also that of the conversation it runs in."""

    class Status(models.TextChoices):
        WAITING = "waiting", _("waiting")
        ANSWERING = "answering", _("answering")
        JUDGING = "judging", _("being judged")
        DONE = "done", _("done")
        SKIPPED = "skipped", _("not finished")

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    evaluation = models.ForeignKey(
        Evaluation, models.CASCADE, related_name="trials", db_index=False
    )
    copy = models.ForeignKey(CaseCopy, models.CASCADE, related_name="trials")
    position = models.PositiveIntegerField(default=0)  # trials start in this order
    candidate = models.PositiveSmallIntegerField(default=0)
    repeat = models.PositiveSmallIntegerField(default=0)
    status = models.CharField(
        _("status"), max_length=16, choices=Status.choices, default=Status.WAITING
    )
    run = models.ForeignKey(Run, models.SET_NULL, null=True, blank=True, related_name="+")
    judge_run = models.ForeignKey(Run, models.SET_NULL, null=True, blank=True, related_name="+")
    answer = CleanTextField(_("answer"), blank=True)
    output = JSONTextField(_("output"), null=True, blank=True)
    # Each has a ``tool``, its ``arguments``, a ``result`` or an ``error``, and a ``source``.
    calls = JSONTextField(_("calls"), default=list, blank=True)
    error = CleanTextField(_("error"), blank=True)
    tokens = models.PositiveBigIntegerField(_("tokens"), default=0)
    # Of the answer alone. Null if its model has no price.
    cost = models.DecimalField(_("cost"), max_digits=20, decimal_places=10, null=True, blank=True)
    judge_cost = models.DecimalField(max_digits=20, decimal_places=10, null=True, blank=True)
    seconds = models.FloatField(_("seconds"), default=0)
    scores = JSONTextField(_("scores"), default=list, blank=True)

    class Meta:
        verbose_name = _("trial")
        verbose_name_plural = _("trials")
        default_permissions = ()
        ordering = ("position",)
        indexes = (
            models.Index(fields=("evaluation", "status", "position"), name="agents_trial_status"),
        )

    def __str__(self) -> str:
        return f"trial {str(self.id)[:8]}"

    @property
    def case(self) -> Case:
        """As it was when the evaluation started."""
        return self.copy.as_case()
