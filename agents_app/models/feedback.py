import uuid

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from agents_app import clock

from .fields import CleanTextField
from .runs import Run

UNHANDLED = Q(score=-1, handled_at=None)


class Feedback(models.Model):
    """What a run's owner thought of its answer. While it exists, the run does not expire."""

    class Score(models.IntegerChoices):
        GOOD = 1, _("good")
        BAD = -1, _("bad")

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    run = models.OneToOneField(Run, models.CASCADE, verbose_name=_("run"), related_name="feedback")
    score = models.SmallIntegerField(_("rating"), choices=Score.choices)
    comment = CleanTextField(_("comment"), blank=True)
    # Of its latest change, which also clears ``handled_at``.
    rated_at = models.DateTimeField(_("rated"), default=clock.now, db_index=True)
    handled_at = models.DateTimeField(_("dealt with"), null=True, blank=True)
    handled_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+"
    )

    class Meta:
        verbose_name = _("rating")
        verbose_name_plural = _("feedback")
        constraints = (
            models.CheckConstraint(condition=Q(score__in=(1, -1)), name="agents_feedback_score"),
        )
        indexes = (
            models.Index(fields=("rated_at",), condition=UNHANDLED, name="agents_feedback_open"),
        )

    def __str__(self) -> str:
        # Not the comment: the admin's history keeps this after its author has gone.
        return f"{self._meta.verbose_name} {str(self.id)[:8]}"
