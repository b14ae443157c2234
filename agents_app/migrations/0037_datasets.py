import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import agents_app.clock
import agents_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0036_feedback"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Dataset",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100, verbose_name="name")),
                (
                    "tenant",
                    agents_app.models.fields.TenantField(
                        blank=True, db_default="", default="", max_length=128, verbose_name="tenant"
                    ),
                ),
                (
                    "description",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="description"),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        default=agents_app.clock.now, editable=False, verbose_name="created"
                    ),
                ),
            ],
            options={
                "verbose_name": "dataset",
                "verbose_name_plural": "datasets",
                "ordering": ("name", "tenant"),
                "constraints": [
                    models.UniqueConstraint(fields=("name", "tenant"), name="agents_dataset_name")
                ],
            },
        ),
        migrations.CreateModel(
            name="Case",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(blank=True, max_length=200, verbose_name="name")),
                ("input", agents_app.models.fields.CleanTextField(verbose_name="input")),
                (
                    "history",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=list, verbose_name="history"
                    ),
                ),
                (
                    "context",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=dict, verbose_name="context from the server"
                    ),
                ),
                (
                    "client_context",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=dict, verbose_name="context from the client"
                    ),
                ),
                (
                    "state",
                    agents_app.models.fields.JSONTextField(
                        blank=True, null=True, verbose_name="state"
                    ),
                ),
                (
                    "time_zone",
                    models.CharField(blank=True, max_length=64, verbose_name="time zone"),
                ),
                ("language", models.CharField(blank=True, max_length=35, verbose_name="language")),
                (
                    "output_schema",
                    agents_app.models.fields.JSONTextField(
                        blank=True, null=True, verbose_name="output schema"
                    ),
                ),
                (
                    "recorded_calls",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=list, verbose_name="recorded calls"
                    ),
                ),
                (
                    "expected",
                    agents_app.models.fields.CleanTextField(
                        blank=True, verbose_name="expected text"
                    ),
                ),
                (
                    "expected_fields",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=dict, verbose_name="expected fields"
                    ),
                ),
                (
                    "expected_tools",
                    agents_app.models.fields.JSONTextField(
                        blank=True, null=True, verbose_name="expected tools"
                    ),
                ),
                (
                    "rubric",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="rubric"),
                ),
                (
                    "visitor",
                    models.CharField(
                        blank=True, db_default="", default="", editable=False, max_length=32
                    ),
                ),
                (
                    "source_answer",
                    agents_app.models.fields.CleanTextField(
                        blank=True, verbose_name="original answer"
                    ),
                ),
                (
                    "omissions",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=list, verbose_name="not kept"
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        default=agents_app.clock.now, editable=False, verbose_name="created"
                    ),
                ),
                (
                    "source_run",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="agents_app.run",
                        verbose_name="made from",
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
                        verbose_name="user",
                    ),
                ),
                (
                    "dataset",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="cases",
                        to="agents_app.dataset",
                        verbose_name="dataset",
                    ),
                ),
            ],
            options={
                "verbose_name": "case",
                "verbose_name_plural": "cases",
                "ordering": ("pk",),
                "indexes": [
                    models.Index(
                        condition=models.Q(("visitor", ""), _negated=True),
                        fields=["visitor"],
                        name="agents_case_visitor",
                    )
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("dataset", "source_run"), name="agents_case_source"
                    )
                ],
            },
        ),
    ]
