import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import agents_app.clock
import agents_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0037_datasets"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="agentrecord",
            name="overridden",
            field=agents_app.models.fields.JSONTextField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name="agentrecord",
            name="restored",
            field=agents_app.models.fields.JSONTextField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name="conversation",
            name="preview",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.CreateModel(
            name="AgentVersion",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField(editable=False, verbose_name="number")),
                (
                    "configuration",
                    agents_app.models.fields.JSONTextField(
                        default=dict, editable=False, verbose_name="configuration"
                    ),
                ),
                ("digest", models.CharField(editable=False, max_length=64)),
                (
                    "credentials",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=dict, editable=False
                    ),
                ),
                (
                    "source",
                    models.CharField(
                        choices=[("code", "code"), ("admin", "admin")],
                        default="code",
                        max_length=16,
                        verbose_name="made in",
                    ),
                ),
                ("note", agents_app.models.fields.CleanTextField(blank=True, verbose_name="note")),
                ("share", models.PositiveSmallIntegerField(default=0, verbose_name="share")),
                (
                    "created_at",
                    models.DateTimeField(default=agents_app.clock.now, verbose_name="created"),
                ),
                (
                    "published_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="last published"),
                ),
                (
                    "agent",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="versions",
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
                        verbose_name="author",
                    ),
                ),
            ],
            options={
                "verbose_name": "agent version",
                "verbose_name_plural": "agent versions",
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="conversation",
            name="version",
            field=models.ForeignKey(
                blank=True,
                db_index=False,
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="conversations",
                to="agents_app.agentversion",
                verbose_name="version",
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="version",
            field=models.ForeignKey(
                blank=True,
                db_index=False,
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="runs",
                to="agents_app.agentversion",
                verbose_name="version",
            ),
        ),
        migrations.AddConstraint(
            model_name="agentversion",
            constraint=models.UniqueConstraint(
                fields=("agent", "number"), name="agents_version_number"
            ),
        ),
        migrations.AddConstraint(
            model_name="agentversion",
            constraint=models.UniqueConstraint(
                fields=("agent", "digest"), name="agents_version_digest"
            ),
        ),
        migrations.AddConstraint(
            model_name="agentversion",
            constraint=models.UniqueConstraint(
                condition=models.Q(("share__gt", 0)),
                fields=("agent",),
                name="agents_version_shared",
            ),
        ),
    ]
