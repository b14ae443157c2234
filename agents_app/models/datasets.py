"""What evaluations run: questions, each with its circumstances and what a good answer holds."""

from typing import Any

from django.conf import settings
from django.db import models
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from agents_app import clock
from agents_app.sender import Sender

from .fields import CleanTextField, JSONTextField, TenantField
from .runs import Run
from .visitors import OF_A_VISITOR, Visitor, visitor_field

MAX_NAME_CHARS = 200
LABEL_CHARS = 60


class Dataset(models.Model):
    """Its cases run in its tenant."""

    name = models.CharField(_("name"), max_length=100)
    tenant = TenantField()
    description = CleanTextField(_("description"), blank=True)
    created_at = models.DateTimeField(_("created"), default=clock.now, editable=False)

    class Meta:
        verbose_name = _("dataset")
        verbose_name_plural = _("datasets")
        ordering = ("name", "tenant")
        constraints = (
            models.UniqueConstraint(fields=("name", "tenant"), name="agents_dataset_name"),
        )

    def __str__(self) -> str:
        return f"{self.name} ({self.tenant})" if self.tenant else self.name


class Case(models.Model):
    """A copy, so it stays as it is when the run that it was made from expires."""

    dataset = models.ForeignKey(
        Dataset, models.CASCADE, verbose_name=_("dataset"), related_name="cases"
    )
    name = models.CharField(_("name"), max_length=MAX_NAME_CHARS, blank=True)
    input = CleanTextField(_("input"))
    # The messages before the input, in the wire format.
    history = JSONTextField(_("history"), default=list, blank=True)
    context = JSONTextField(_("context from the server"), default=dict, blank=True)
    client_context = JSONTextField(_("context from the client"), default=dict, blank=True)
    # The conversation's state as the turn begins. Null for the agent's initial state.
    state = JSONTextField(_("state"), null=True, blank=True)
    time_zone = models.CharField(_("time zone"), max_length=64, blank=True)
    language = models.CharField(_("language"), max_length=35, blank=True)
    output_schema = JSONTextField(_("output schema"), null=True, blank=True)
    # Each has a ``tool``, its ``arguments``, and a ``result`` or an ``error``.
    recorded_calls = JSONTextField(_("recorded calls"), default=list, blank=True)

    expected = CleanTextField(_("expected text"), blank=True)
    expected_fields = JSONTextField(_("expected fields"), default=dict, blank=True)
    # Null expects nothing, and an empty list expects that no tool is called.
    expected_tools = JSONTextField(_("expected tools"), null=True, blank=True)
    rubric = CleanTextField(_("rubric"), blank=True)

    # Whose question it is. The case runs as them, and is deleted with them.
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.CASCADE,
        verbose_name=_("user"),
        null=True,
        blank=True,
        related_name="+",
    )
    # One who signs in becomes its user too, but the case still runs as the visitor.
    visitor = visitor_field()
    source_run = models.ForeignKey(
        Run, models.SET_NULL, verbose_name=_("made from"), null=True, blank=True, related_name="+"
    )
    # What that run answered, and sentences on what of it could not be kept.
    source_answer = CleanTextField(_("original answer"), blank=True)
    omissions = JSONTextField(_("not kept"), default=list, blank=True)
    created_at = models.DateTimeField(_("created"), default=clock.now, editable=False)

    class Meta:
        verbose_name = _("case")
        verbose_name_plural = _("cases")
        ordering = ("pk",)
        constraints = (
            models.UniqueConstraint(fields=("dataset", "source_run"), name="agents_case_source"),
        )
        indexes = (
            models.Index(fields=("visitor",), condition=OF_A_VISITOR, name="agents_case_visitor"),
        )

    def __str__(self) -> str:
        return self.name or Truncator(" ".join(self.input.split())).chars(LABEL_CHARS)

    @property
    def sender(self) -> Sender:
        return Sender(self.context, self.client_context, self.language, self.time_zone)

    @property
    def acts_as(self) -> Any:
        """Its user, a ``Visitor``, or None."""
        return Visitor(self.visitor, self.dataset.tenant) if self.visitor else self.user

    @property
    def has_expectations(self) -> bool:
        stated = self.expected or self.expected_fields or self.rubric
        return bool(stated) or self.expected_tools is not None
