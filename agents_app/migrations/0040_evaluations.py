import uuid

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import agents_app.clock
import agents_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0039_version_indexes"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Evaluation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "dataset_name",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="dataset"),
                ),
                (
                    "tenant",
                    agents_app.models.fields.TenantField(
                        blank=True, db_default="", default="", max_length=128, verbose_name="tenant"
                    ),
                ),
                (
                    "candidates",
                    agents_app.models.fields.JSONTextField(default=list, verbose_name="candidates"),
                ),
                ("repeats", models.PositiveSmallIntegerField(default=1, verbose_name="repeats")),
                (
                    "scorers",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=list, verbose_name="scorers"
                    ),
                ),
                (
                    "judge_model",
                    agents_app.models.fields.CleanTextField(
                        blank=True, verbose_name="judge's model"
                    ),
                ),
                (
                    "cost_limit",
                    models.DecimalField(
                        blank=True,
                        decimal_places=10,
                        max_digits=20,
                        null=True,
                        verbose_name="cost limit",
                    ),
                ),
                (
                    "cost",
                    models.DecimalField(
                        decimal_places=10, default=0, max_digits=20, verbose_name="cost"
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "queued"),
                            ("running", "running"),
                            ("waiting", "waiting"),
                            ("recovering", "recovering"),
                            ("completed", "completed"),
                            ("failed", "failed"),
                            ("cancelled", "cancelled"),
                        ],
                        default="running",
                        max_length=16,
                        verbose_name="status",
                    ),
                ),
                (
                    "error",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="error"),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=agents_app.clock.now, verbose_name="created"),
                ),
                ("is_baseline", models.BooleanField(default=False, editable=False)),
                ("ended_at", models.DateTimeField(blank=True, null=True, verbose_name="ended")),
                (
                    "agent",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="evaluations",
                        to="agents_app.agentrecord",
                        verbose_name="agent",
                    ),
                ),
                (
                    "author",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="started by",
                    ),
                ),
                (
                    "dataset",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="evaluations",
                        to="agents_app.dataset",
                        verbose_name="dataset",
                    ),
                ),
                (
                    "run",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="evaluation",
                        to="agents_app.run",
                        verbose_name="run",
                    ),
                ),
            ],
            options={
                "verbose_name": "evaluation",
                "verbose_name_plural": "evaluations",
            },
        ),
        migrations.CreateModel(
            name="CaseCopy",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("position", models.PositiveIntegerField()),
                ("name", agents_app.models.fields.CleanTextField(blank=True, verbose_name="name")),
                (
                    "visitor",
                    models.CharField(
                        blank=True, db_default="", default="", editable=False, max_length=32
                    ),
                ),
                ("fields", agents_app.models.fields.JSONTextField(default=dict)),
                (
                    "case",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="agents_app.case",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "evaluation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="cases",
                        to="agents_app.evaluation",
                    ),
                ),
            ],
            options={
                "verbose_name": "evaluated case",
                "verbose_name_plural": "evaluated cases",
                "ordering": ("position",),
                "indexes": [
                    models.Index(
                        condition=models.Q(("visitor", ""), _negated=True),
                        fields=["visitor"],
                        name="agents_copy_visitor",
                    )
                ],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Trial",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("position", models.PositiveIntegerField(default=0)),
                ("candidate", models.PositiveSmallIntegerField(default=0)),
                ("repeat", models.PositiveSmallIntegerField(default=0)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("waiting", "waiting"),
                            ("answering", "answering"),
                            ("judging", "being judged"),
                            ("done", "done"),
                            ("skipped", "not finished"),
                        ],
                        default="waiting",
                        max_length=16,
                        verbose_name="status",
                    ),
                ),
                (
                    "answer",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="answer"),
                ),
                (
                    "output",
                    agents_app.models.fields.JSONTextField(
                        blank=True, null=True, verbose_name="output"
                    ),
                ),
                (
                    "calls",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=list, verbose_name="calls"
                    ),
                ),
                (
                    "error",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="error"),
                ),
                ("tokens", models.PositiveBigIntegerField(default=0, verbose_name="tokens")),
                (
                    "cost",
                    models.DecimalField(
                        blank=True, decimal_places=10, max_digits=20, null=True, verbose_name="cost"
                    ),
                ),
                (
                    "judge_cost",
                    models.DecimalField(blank=True, decimal_places=10, max_digits=20, null=True),
                ),
                ("seconds", models.FloatField(default=0, verbose_name="seconds")),
                (
                    "scores",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=list, verbose_name="scores"
                    ),
                ),
                (
                    "copy",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="trials",
                        to="agents_app.casecopy",
                    ),
                ),
                (
                    "evaluation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="trials",
                        to="agents_app.evaluation",
                    ),
                ),
                (
                    "judge_run",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="agents_app.run",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="agents_app.run",
                    ),
                ),
            ],
            options={
                "verbose_name": "trial",
                "verbose_name_plural": "trials",
                "ordering": ("position",),
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        fields=["evaluation", "status", "position"], name="agents_trial_status"
                    )
                ],
            },
        ),
    ]
