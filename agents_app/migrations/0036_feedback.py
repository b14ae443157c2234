import uuid

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import agents_app.clock
import agents_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0035_message_indexes"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="webhookendpoint",
            name="on_feedback",
            field=models.BooleanField(
                db_default=False, default=True, verbose_name="when an answer is rated"
            ),
        ),
        migrations.AlterField(
            model_name="webhookdelivery",
            name="event",
            field=models.CharField(
                choices=[
                    ("run.completed", "run.completed"),
                    ("run.failed", "run.failed"),
                    ("run.cancelled", "run.cancelled"),
                    ("approval.pending", "approval.pending"),
                    ("hand_over.started", "hand_over.started"),
                    ("hand_over.message", "hand_over.message"),
                    ("hand_over.ended", "hand_over.ended"),
                    ("feedback.given", "feedback.given"),
                    ("feedback.withdrawn", "feedback.withdrawn"),
                ],
                max_length=32,
                verbose_name="event",
            ),
        ),
        migrations.CreateModel(
            name="Feedback",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "score",
                    models.SmallIntegerField(
                        choices=[(1, "good"), (-1, "bad")], verbose_name="rating"
                    ),
                ),
                (
                    "comment",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="comment"),
                ),
                (
                    "rated_at",
                    models.DateTimeField(
                        db_index=True, default=agents_app.clock.now, verbose_name="rated"
                    ),
                ),
                (
                    "handled_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="dealt with"),
                ),
                (
                    "handled_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "run",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="feedback",
                        to="agents_app.run",
                        verbose_name="run",
                    ),
                ),
            ],
            options={
                "verbose_name": "rating",
                "verbose_name_plural": "feedback",
                "indexes": [
                    models.Index(
                        condition=models.Q(("handled_at", None), ("score", -1)),
                        fields=["rated_at"],
                        name="agents_feedback_open",
                    )
                ],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("score__in", (1, -1))), name="agents_feedback_score"
                    )
                ],
            },
        ),
    ]
