import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import agents_app.clock
import agents_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0031_message_terms"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Memory",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "tenant",
                    agents_app.models.fields.TenantField(
                        blank=True, db_default="", default="", max_length=128, verbose_name="tenant"
                    ),
                ),
                ("text", agents_app.models.fields.CleanTextField(verbose_name="fact")),
                ("saved_in", models.UUIDField(blank=True, editable=False, null=True)),
                (
                    "created_at",
                    models.DateTimeField(default=agents_app.clock.now, verbose_name="saved"),
                ),
                (
                    "updated_at",
                    models.DateTimeField(default=agents_app.clock.now, verbose_name="last changed"),
                ),
                (
                    "agent",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="memories",
                        to="agents_app.agentrecord",
                        verbose_name="agent",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="agent_memories",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="user",
                    ),
                ),
            ],
            options={
                "verbose_name": "memory",
                "verbose_name_plural": "memories",
                "default_permissions": ("view", "delete"),
                "indexes": [
                    models.Index(fields=["owner", "agent", "tenant"], name="agents_memory_owner"),
                    models.Index(
                        condition=models.Q(("tenant", ""), _negated=True),
                        fields=["tenant"],
                        name="agents_memory_tenant",
                    ),
                ],
            },
        ),
    ]
