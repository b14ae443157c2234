import uuid

import django.db.models.deletion
from django.db import migrations, models

import agents_app.models.fields
from agents_app.db.text_index import AddTextIndex


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0033_unread_files"),
        ("auth", "0012_alter_user_first_name_max_length"),
    ]

    operations = [
        migrations.AddField(
            model_name="agentrecord",
            name="knowledge",
            field=agents_app.models.fields.JSONTextField(
                blank=True, null=True, verbose_name="knowledge"
            ),
        ),
        migrations.AddField(
            model_name="agentrecord",
            name="remembers",
            field=models.BooleanField(
                blank=True,
                help_text="Keeps facts about each user between conversations.",
                null=True,
                verbose_name="remembers",
            ),
        ),
        migrations.CreateModel(
            name="Collection",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.SlugField(
                        help_text="Agents know it by this name.", max_length=64, verbose_name="name"
                    ),
                ),
                (
                    "tenant",
                    agents_app.models.fields.TenantField(
                        blank=True, db_default="", default="", max_length=128, verbose_name="tenant"
                    ),
                ),
                (
                    "limited",
                    models.BooleanField(
                        default=False,
                        help_text="Only members of the chosen groups, and superusers, get answers from it.",
                        verbose_name="limited to groups",
                    ),
                ),
                ("run_id", models.UUIDField(blank=True, editable=False, null=True)),
                ("embedded_with", models.TextField(blank=True, editable=False)),
                ("retry_at", models.DateTimeField(blank=True, editable=False, null=True)),
                ("synced_at", models.DateTimeField(blank=True, editable=False, null=True)),
                ("created_at", models.DateTimeField(auto_now_add=True, verbose_name="created")),
                (
                    "groups",
                    models.ManyToManyField(
                        blank=True, related_name="+", to="auth.group", verbose_name="groups"
                    ),
                ),
            ],
            options={
                "verbose_name": "collection",
                "verbose_name_plural": "collections",
                "ordering": ("name", "tenant"),
            },
        ),
        migrations.CreateModel(
            name="Document",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("key", models.CharField(max_length=500, verbose_name="source")),
                (
                    "origin",
                    models.CharField(
                        choices=[
                            ("upload", "uploaded"),
                            ("folder", "from a folder"),
                            ("queryset", "from a queryset"),
                        ],
                        max_length=16,
                        verbose_name="origin",
                    ),
                ),
                ("title", agents_app.models.fields.CleanTextField(verbose_name="title")),
                (
                    "url",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="original"),
                ),
                ("digest", models.CharField(max_length=64)),
                ("content", models.BinaryField(null=True)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "waiting"),
                            ("ready", "indexed"),
                            ("failed", "unreadable"),
                        ],
                        default="pending",
                        max_length=16,
                        verbose_name="status",
                    ),
                ),
                (
                    "problem",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="not read"),
                ),
                ("indexed_at", models.DateTimeField(blank=True, null=True, verbose_name="indexed")),
                (
                    "collection",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="documents",
                        to="agents_app.collection",
                        verbose_name="collection",
                    ),
                ),
            ],
            options={
                "verbose_name": "document",
                "verbose_name_plural": "documents",
            },
        ),
        migrations.CreateModel(
            name="Passage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("terms", models.TextField(default="", editable=False)),
                ("length", models.PositiveIntegerField(default=0, editable=False)),
                ("lot", models.PositiveIntegerField(db_index=True, default=0, editable=False)),
                ("vector", models.BinaryField(default=b"")),
                ("signs", models.TextField(default="", editable=False)),
                (
                    "vector_model",
                    models.CharField(db_index=True, default="", editable=False, max_length=255),
                ),
                ("number", models.PositiveIntegerField()),
                ("is_whole", models.BooleanField(default=False)),
                ("digest", models.CharField(max_length=12)),
                ("heading", agents_app.models.fields.CleanTextField(blank=True)),
                ("text", agents_app.models.fields.CleanTextField()),
                (
                    "collection",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="passages",
                        to="agents_app.collection",
                    ),
                ),
                (
                    "document",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="passages",
                        to="agents_app.document",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddConstraint(
            model_name="collection",
            constraint=models.UniqueConstraint(
                fields=("name", "tenant"), name="agents_collection_name"
            ),
        ),
        migrations.AddIndex(
            model_name="document",
            index=models.Index(fields=["collection", "status"], name="agents_document_status"),
        ),
        migrations.AddConstraint(
            model_name="document",
            constraint=models.UniqueConstraint(
                fields=("collection", "key"), name="agents_document_key"
            ),
        ),
        migrations.AddIndex(
            model_name="passage",
            index=models.Index(fields=["collection", "lot"], name="agents_passage_lot"),
        ),
        migrations.AddConstraint(
            model_name="passage",
            constraint=models.UniqueConstraint(
                fields=("document", "number"), name="agents_passage_number"
            ),
        ),
        AddTextIndex("passage"),
    ]
