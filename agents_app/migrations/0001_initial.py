import uuid

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import agents_app.models.attachments
import agents_app.models.fields
import agents_app.models.webhooks


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Price",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "model",
                    models.CharField(
                        help_text="Exactly as it is named in an agent or in the settings.",
                        max_length=200,
                        unique=True,
                        verbose_name="model",
                    ),
                ),
                (
                    "input",
                    models.DecimalField(
                        decimal_places=6,
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="input",
                    ),
                ),
                (
                    "cached_input",
                    models.DecimalField(
                        blank=True,
                        decimal_places=6,
                        help_text="If blank, the price of input.",
                        max_digits=14,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="cached input",
                    ),
                ),
                (
                    "output",
                    models.DecimalField(
                        decimal_places=6,
                        help_text="Reasoning counts as output.",
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="output",
                    ),
                ),
            ],
            options={
                "verbose_name": "price",
                "verbose_name_plural": "prices",
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("hostname", models.CharField(max_length=255, verbose_name="host")),
                ("pid", models.PositiveIntegerField(verbose_name="process id")),
                ("family", models.CharField(max_length=32)),
                ("holds_lock", models.BooleanField(default=False)),
                ("draining", models.BooleanField(default=False, verbose_name="draining")),
                (
                    "started_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="started"),
                ),
                ("expires_at", models.DateTimeField(verbose_name="lease expires")),
            ],
            options={
                "verbose_name": "worker",
                "verbose_name_plural": "workers",
            },
        ),
        migrations.CreateModel(
            name="AgentRecord",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("slug", models.SlugField(max_length=64, unique=True, verbose_name="slug")),
                ("name", models.CharField(blank=True, max_length=200, verbose_name="name")),
                ("description", models.TextField(blank=True, verbose_name="description")),
                ("instructions", models.TextField(blank=True, verbose_name="instructions")),
                (
                    "declared",
                    models.BooleanField(
                        default=False, editable=False, verbose_name="declared in code"
                    ),
                ),
                ("enabled", models.BooleanField(default=True, verbose_name="enabled")),
                ("model", models.CharField(blank=True, max_length=200, verbose_name="model")),
                ("base_url", models.CharField(blank=True, max_length=500, verbose_name="base URL")),
                ("encrypted_api_key", models.TextField(blank=True, editable=False)),
                (
                    "parameters",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=dict, verbose_name="model parameters"
                    ),
                ),
                (
                    "strict_finish",
                    models.BooleanField(
                        blank=True, null=True, verbose_name="require a finish reason"
                    ),
                ),
                (
                    "api",
                    models.CharField(
                        blank=True,
                        choices=[("chat", "Chat Completions"), ("responses", "Responses")],
                        max_length=16,
                        verbose_name="API",
                    ),
                ),
                (
                    "native_pdfs",
                    models.BooleanField(
                        blank=True, null=True, verbose_name="the model reads PDFs itself"
                    ),
                ),
                (
                    "fallback_model",
                    models.CharField(blank=True, max_length=200, verbose_name="fallback model"),
                ),
                (
                    "fallback_base_url",
                    models.CharField(blank=True, max_length=500, verbose_name="fallback base URL"),
                ),
                (
                    "fallback_api",
                    models.CharField(
                        blank=True,
                        choices=[("chat", "Chat Completions"), ("responses", "Responses")],
                        max_length=16,
                        verbose_name="fallback API",
                    ),
                ),
                ("encrypted_fallback_api_key", models.TextField(blank=True, editable=False)),
                (
                    "context_window",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="In tokens. If it is left blank, it is learnt from the provider's refusals.",
                        null=True,
                        verbose_name="context window",
                    ),
                ),
                (
                    "compact_after",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="A request of more tokens than this is shortened, even if it would fit.",
                        null=True,
                        verbose_name="compact after",
                    ),
                ),
                (
                    "learnt_windows",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=dict, editable=False
                    ),
                ),
                (
                    "max_tree_tokens",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="Its sub-agents included. 0 for no limit.",
                        null=True,
                        verbose_name="tokens for a turn",
                    ),
                ),
                (
                    "max_tree_cost",
                    models.DecimalField(
                        blank=True,
                        decimal_places=4,
                        help_text="Its sub-agents included. 0 for no limit.",
                        max_digits=12,
                        null=True,
                        verbose_name="cost of a turn",
                    ),
                ),
                (
                    "tools",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=list, verbose_name="tools"
                    ),
                ),
                (
                    "sub_agents",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=list, verbose_name="sub-agents"
                    ),
                ),
                (
                    "skills",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=list, verbose_name="skills"
                    ),
                ),
                (
                    "skill_scripts",
                    models.BooleanField(
                        blank=True, null=True, verbose_name="may run skills' scripts"
                    ),
                ),
                (
                    "script_tools",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=list, verbose_name="tools granted to scripts"
                    ),
                ),
                (
                    "workspace",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("none", "none"),
                            ("read", "read"),
                            ("read-write", "read and write"),
                        ],
                        max_length=16,
                        verbose_name="scripts' access to the workspace",
                    ),
                ),
                (
                    "max_steps",
                    models.PositiveIntegerField(blank=True, null=True, verbose_name="step limit"),
                ),
                (
                    "stall_timeout",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Seconds that the model may stay silent. 0 turns the watchdog off.",
                        null=True,
                        verbose_name="stall timeout",
                    ),
                ),
                (
                    "max_attempts",
                    models.PositiveIntegerField(
                        blank=True, null=True, verbose_name="attempts without progress"
                    ),
                ),
                (
                    "no_progress_timeout",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="0 for no limit.",
                        null=True,
                        verbose_name="seconds without progress",
                    ),
                ),
                (
                    "max_recoveries",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Progress does not reset this count.",
                        null=True,
                        verbose_name="recoveries in all",
                    ),
                ),
                (
                    "terminal_message",
                    models.TextField(
                        blank=True,
                        help_text="Shown to the user when recovery gives up.",
                        verbose_name="terminal banner",
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True, verbose_name="created")),
                ("deleted_at", models.DateTimeField(blank=True, editable=False, null=True)),
                (
                    "groups",
                    models.ManyToManyField(
                        blank=True,
                        help_text="With no group chosen, every signed-in user may use the agent.",
                        related_name="+",
                        to="auth.group",
                        verbose_name="limited to groups",
                    ),
                ),
            ],
            options={
                "verbose_name": "agent",
                "verbose_name_plural": "agents",
                "ordering": ("slug",),
            },
        ),
        migrations.CreateModel(
            name="ApiToken",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(blank=True, max_length=200, verbose_name="name")),
                (
                    "prefix",
                    models.CharField(editable=False, max_length=16, verbose_name="starts with"),
                ),
                ("digest", models.CharField(editable=False, max_length=64, unique=True)),
                (
                    "created_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, editable=False, verbose_name="created"
                    ),
                ),
                (
                    "last_used_at",
                    models.DateTimeField(
                        blank=True, editable=False, null=True, verbose_name="last used"
                    ),
                ),
                (
                    "revoked_at",
                    models.DateTimeField(
                        blank=True, editable=False, null=True, verbose_name="revoked"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="agent_tokens",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="user",
                    ),
                ),
            ],
            options={
                "verbose_name": "API token",
                "verbose_name_plural": "API tokens",
            },
        ),
        migrations.CreateModel(
            name="Conversation",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.CharField(max_length=128, verbose_name="name")),
                (
                    "title",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="title"),
                ),
                (
                    "state",
                    agents_app.models.fields.JSONTextField(
                        blank=True, null=True, verbose_name="state"
                    ),
                ),
                (
                    "gauge",
                    agents_app.models.fields.JSONTextField(blank=True, editable=False, null=True),
                ),
                ("cleared_at", models.DateTimeField(blank=True, editable=False, null=True)),
                ("edits", models.PositiveIntegerField(default=0, editable=False)),
                ("revision", models.PositiveBigIntegerField(default=0, editable=False)),
                ("next_position", models.PositiveBigIntegerField(default=0, editable=False)),
                (
                    "created_at",
                    models.DateTimeField(
                        db_index=True, default=django.utils.timezone.now, verbose_name="created"
                    ),
                ),
                (
                    "active_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="last active"),
                ),
                (
                    "checked_at",
                    models.DateTimeField(default=django.utils.timezone.now, editable=False),
                ),
                ("doubted", models.BooleanField(default=False, editable=False)),
                ("deleted_at", models.DateTimeField(blank=True, editable=False, null=True)),
                (
                    "agent",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="conversations",
                        to="agents_app.agentrecord",
                        verbose_name="agent",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="agent_conversations",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="owner",
                    ),
                ),
            ],
            options={
                "verbose_name": "conversation",
                "verbose_name_plural": "conversations",
            },
        ),
        migrations.CreateModel(
            name="Attachment",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("filename", agents_app.models.fields.CleanTextField(verbose_name="file name")),
                ("media_type", models.CharField(max_length=100, verbose_name="type")),
                ("size", models.PositiveBigIntegerField(verbose_name="size")),
                (
                    "path",
                    models.CharField(
                        default=agents_app.models.attachments.secret_path,
                        editable=False,
                        max_length=255,
                    ),
                ),
                ("text", agents_app.models.fields.CleanTextField(blank=True, verbose_name="text")),
                ("digest", models.CharField(blank=True, editable=False, max_length=64)),
                (
                    "expires_at",
                    models.DateTimeField(
                        default=agents_app.models.attachments.in_a_day, editable=False, null=True
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="created"),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="attachments",
                        to="agents_app.conversation",
                    ),
                ),
            ],
            options={
                "verbose_name": "attachment",
                "verbose_name_plural": "attachments",
            },
        ),
        migrations.CreateModel(
            name="DailyUsage",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("day", models.DateField(db_index=True, verbose_name="day")),
                ("agent", models.TextField(verbose_name="agent")),
                ("model", models.TextField(verbose_name="model")),
                ("requests", models.PositiveBigIntegerField(default=0, verbose_name="requests")),
                (
                    "input_tokens",
                    models.PositiveBigIntegerField(default=0, verbose_name="input tokens"),
                ),
                (
                    "cached_tokens",
                    models.PositiveBigIntegerField(default=0, verbose_name="cached input tokens"),
                ),
                (
                    "output_tokens",
                    models.PositiveBigIntegerField(default=0, verbose_name="output tokens"),
                ),
                (
                    "cost",
                    models.DecimalField(
                        decimal_places=10, default=0, max_digits=20, verbose_name="cost"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="agent_usage",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="user",
                    ),
                ),
            ],
            options={
                "verbose_name": "usage",
                "verbose_name_plural": "usage",
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="Incident",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "cause",
                    models.CharField(
                        choices=[
                            ("worker_lost", "worker lost"),
                            ("lease_expired", "lease expired"),
                            ("stall", "model stalled"),
                            ("handover", "handover"),
                            ("provider", "provider error"),
                            ("database", "database outage"),
                        ],
                        max_length=16,
                        verbose_name="first cause",
                    ),
                ),
                (
                    "last_cause",
                    models.CharField(
                        choices=[
                            ("worker_lost", "worker lost"),
                            ("lease_expired", "lease expired"),
                            ("stall", "model stalled"),
                            ("handover", "handover"),
                            ("provider", "provider error"),
                            ("database", "database outage"),
                        ],
                        max_length=16,
                        verbose_name="last cause",
                    ),
                ),
                (
                    "last_detail",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="last detail"),
                ),
                (
                    "outcome",
                    models.CharField(
                        choices=[
                            ("open", "open"),
                            ("completed", "completed"),
                            ("skipped", "skipped"),
                            ("failed", "failed"),
                            ("exhausted", "exhausted"),
                        ],
                        default="open",
                        max_length=16,
                        verbose_name="outcome",
                    ),
                ),
                ("reason", models.CharField(blank=True, max_length=32, verbose_name="reason")),
                (
                    "terminal_message",
                    agents_app.models.fields.CleanTextField(
                        blank=True, verbose_name="terminal banner"
                    ),
                ),
                ("attempt_count", models.PositiveIntegerField(default=0, verbose_name="attempts")),
                (
                    "idle_attempts",
                    models.PositiveIntegerField(
                        default=0, verbose_name="attempts without progress"
                    ),
                ),
                (
                    "idle_seconds",
                    models.FloatField(default=0, verbose_name="seconds without progress"),
                ),
                (
                    "opened_at",
                    models.DateTimeField(
                        db_index=True, default=django.utils.timezone.now, verbose_name="opened"
                    ),
                ),
                (
                    "closed_at",
                    models.DateTimeField(
                        blank=True, db_index=True, null=True, verbose_name="closed"
                    ),
                ),
                (
                    "acknowledged_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="acknowledged"),
                ),
                (
                    "acknowledged_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="acknowledged by",
                    ),
                ),
                (
                    "agent",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="agents_app.agentrecord",
                        verbose_name="agent",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="owner",
                    ),
                ),
            ],
            options={
                "verbose_name": "incident",
                "verbose_name_plural": "incidents",
            },
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField(verbose_name="number")),
                (
                    "cause",
                    models.CharField(
                        choices=[
                            ("worker_lost", "worker lost"),
                            ("lease_expired", "lease expired"),
                            ("stall", "model stalled"),
                            ("handover", "handover"),
                            ("provider", "provider error"),
                            ("database", "database outage"),
                        ],
                        max_length=16,
                        verbose_name="cause",
                    ),
                ),
                (
                    "detail",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="detail"),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[("retry", "retry"), ("continue", "continue")],
                        max_length=16,
                        verbose_name="kind",
                    ),
                ),
                (
                    "outcome",
                    models.CharField(
                        choices=[
                            ("open", "open"),
                            ("completed", "completed"),
                            ("skipped", "skipped"),
                            ("failed", "failed"),
                            ("exhausted", "exhausted"),
                        ],
                        default="open",
                        max_length=16,
                        verbose_name="outcome",
                    ),
                ),
                (
                    "interrupted_worker",
                    models.CharField(blank=True, max_length=300, verbose_name="interrupted worker"),
                ),
                ("worker", models.CharField(blank=True, max_length=300, verbose_name="worker")),
                ("progress_before", models.PositiveIntegerField(default=0)),
                ("progress", models.PositiveIntegerField(default=0, verbose_name="progress made")),
                (
                    "detected_at",
                    models.DateTimeField(
                        db_index=True, default=django.utils.timezone.now, verbose_name="detected"
                    ),
                ),
                (
                    "due_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, verbose_name="scheduled for"
                    ),
                ),
                ("started_at", models.DateTimeField(blank=True, null=True, verbose_name="started")),
                ("ended_at", models.DateTimeField(blank=True, null=True, verbose_name="ended")),
                (
                    "incident",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attempts",
                        to="agents_app.incident",
                    ),
                ),
            ],
            options={
                "verbose_name": "recovery attempt",
                "verbose_name_plural": "recovery attempts",
                "ordering": ("number",),
            },
        ),
        migrations.CreateModel(
            name="McpServer",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("server_id", models.SlugField(db_index=False, max_length=64, verbose_name="id")),
                ("id_was_generated", models.BooleanField(default=False, editable=False)),
                ("name", models.CharField(max_length=200, verbose_name="name")),
                ("enabled", models.BooleanField(default=True, verbose_name="enabled")),
                (
                    "declared",
                    models.BooleanField(
                        default=False, editable=False, verbose_name="declared in code"
                    ),
                ),
                (
                    "transport",
                    models.CharField(
                        choices=[
                            ("http", "Streamable HTTP"),
                            ("stdio", "stdio"),
                            ("local", "in-process"),
                        ],
                        default="http",
                        max_length=8,
                        verbose_name="transport",
                    ),
                ),
                ("url", models.CharField(blank=True, max_length=2000, verbose_name="URL")),
                (
                    "trusted",
                    models.BooleanField(default=False, verbose_name="may be at a private address"),
                ),
                ("encrypted_headers", models.TextField(blank=True, editable=False)),
                ("encrypted_oauth_client", models.TextField(blank=True, editable=False)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("connecting", "not yet connected"),
                            ("authenticating", "needs authorisation"),
                            ("ready", "ready"),
                            ("failed", "failed"),
                        ],
                        default="connecting",
                        max_length=16,
                        verbose_name="state",
                    ),
                ),
                (
                    "error",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="last error"),
                ),
                (
                    "instructions",
                    agents_app.models.fields.CleanTextField(
                        blank=True, verbose_name="instructions"
                    ),
                ),
                ("capabilities", agents_app.models.fields.JSONTextField(blank=True, default=dict)),
                (
                    "protocol_version",
                    models.CharField(blank=True, max_length=32, verbose_name="protocol revision"),
                ),
                ("catalogue", agents_app.models.fields.JSONTextField(blank=True, default=dict)),
                (
                    "checked_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="last checked"),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="created"),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="agent_mcp_servers",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="owner",
                    ),
                ),
            ],
            options={
                "verbose_name": "MCP server",
                "verbose_name_plural": "MCP servers",
            },
        ),
        migrations.CreateModel(
            name="McpLink",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "tools",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=list, verbose_name="tools"
                    ),
                ),
                (
                    "needs_approval",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=list, verbose_name="tools that need approval"
                    ),
                ),
                (
                    "agent",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="mcp_links",
                        to="agents_app.agentrecord",
                        verbose_name="agent",
                    ),
                ),
                (
                    "server",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="links",
                        to="agents_app.mcpserver",
                        verbose_name="server",
                    ),
                ),
            ],
            options={
                "verbose_name": "agent's use of an MCP server",
                "verbose_name_plural": "agents' uses of MCP servers",
            },
        ),
        migrations.CreateModel(
            name="McpCredential",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.CharField(max_length=32)),
                ("key", models.CharField(max_length=128)),
                ("encrypted_value", models.TextField(editable=False)),
                ("expires_at", models.DateTimeField(blank=True, db_index=True, null=True)),
                (
                    "server",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="credentials",
                        to="agents_app.mcpserver",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="McpSession",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("protocol_version", models.CharField(max_length=16)),
                ("handshake", agents_app.models.fields.JSONTextField(default=dict)),
                ("log_level", models.CharField(default="debug", max_length=16)),
                (
                    "active_at",
                    models.DateTimeField(db_index=True, default=django.utils.timezone.now),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name": "MCP session",
                "verbose_name_plural": "MCP sessions",
            },
        ),
        migrations.CreateModel(
            name="McpStream",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("scope", models.CharField(blank=True, max_length=200)),
                ("name", models.TextField(blank=True)),
                ("length", models.PositiveIntegerField(default=0)),
                ("delivered", models.PositiveIntegerField(default=0)),
                ("reader", models.PositiveIntegerField(default=0)),
                ("calls", agents_app.models.fields.JSONTextField(default=dict)),
                ("questions", agents_app.models.fields.JSONTextField(default=dict)),
                ("held_until", models.DateTimeField(blank=True, null=True)),
                (
                    "active_at",
                    models.DateTimeField(db_index=True, default=django.utils.timezone.now),
                ),
                ("unclaimed", models.BooleanField(default=False)),
                ("finished_at", models.DateTimeField(blank=True, db_index=True, null=True)),
                (
                    "session",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="streams",
                        to="agents_app.mcpsession",
                    ),
                ),
            ],
            options={
                "verbose_name": "MCP stream",
                "verbose_name_plural": "MCP streams",
            },
        ),
        migrations.CreateModel(
            name="McpEvent",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                ("message", agents_app.models.fields.JSONTextField()),
                (
                    "stream",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="agents_app.mcpstream",
                    ),
                ),
            ],
            options={
                "verbose_name": "MCP event",
                "verbose_name_plural": "MCP events",
            },
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("kind", models.CharField(max_length=32, verbose_name="kind")),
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
                        default="queued",
                        max_length=16,
                        verbose_name="status",
                    ),
                ),
                ("position", models.PositiveBigIntegerField(blank=True, null=True)),
                ("awaited", models.BooleanField(default=False)),
                ("has_children", models.BooleanField(default=False)),
                (
                    "request_id",
                    models.CharField(blank=True, max_length=128, verbose_name="request id"),
                ),
                (
                    "idempotency_key",
                    models.CharField(blank=True, max_length=300, verbose_name="idempotency key"),
                ),
                (
                    "input",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=dict, verbose_name="input"
                    ),
                ),
                ("checkpoint", agents_app.models.fields.JSONTextField(blank=True, default=dict)),
                (
                    "output",
                    agents_app.models.fields.JSONTextField(
                        blank=True, null=True, verbose_name="output"
                    ),
                ),
                (
                    "error",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="error"),
                ),
                (
                    "error_code",
                    models.CharField(blank=True, max_length=32, verbose_name="error code"),
                ),
                (
                    "input_tokens",
                    models.PositiveBigIntegerField(default=0, verbose_name="input tokens"),
                ),
                (
                    "output_tokens",
                    models.PositiveBigIntegerField(default=0, verbose_name="output tokens"),
                ),
                (
                    "cached_tokens",
                    models.PositiveBigIntegerField(default=0, verbose_name="cached input tokens"),
                ),
                (
                    "cost",
                    models.DecimalField(
                        decimal_places=10, default=0, max_digits=20, verbose_name="cost"
                    ),
                ),
                ("steered", models.BooleanField(default=False)),
                ("epoch", models.PositiveIntegerField(default=0)),
                ("worker_id", models.BigIntegerField(blank=True, null=True, verbose_name="worker")),
                (
                    "attempts",
                    models.PositiveIntegerField(default=0, verbose_name="recovery attempts"),
                ),
                ("in_incident", models.BooleanField(default=False)),
                ("log_length", models.PositiveIntegerField(default=0)),
                ("log_expires_at", models.DateTimeField(blank=True, null=True)),
                ("due_at", models.DateTimeField(blank=True, null=True)),
                ("remind_at", models.DateTimeField(blank=True, null=True)),
                (
                    "created_at",
                    models.DateTimeField(
                        db_index=True, default=django.utils.timezone.now, verbose_name="created"
                    ),
                ),
                ("started_at", models.DateTimeField(blank=True, null=True, verbose_name="started")),
                ("ended_at", models.DateTimeField(blank=True, null=True, verbose_name="ended")),
                (
                    "agent",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="agents_app.agentrecord",
                        verbose_name="agent",
                    ),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="agents_app.conversation",
                        verbose_name="conversation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="agent_runs",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="owner",
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="children",
                        to="agents_app.run",
                        verbose_name="parent",
                    ),
                ),
                (
                    "root",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="descendants",
                        to="agents_app.run",
                    ),
                ),
            ],
            options={
                "verbose_name": "run",
                "verbose_name_plural": "runs",
            },
        ),
        migrations.CreateModel(
            name="Message",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("position", models.PositiveBigIntegerField()),
                ("uid", models.CharField(max_length=128, verbose_name="message id")),
                (
                    "role",
                    models.CharField(
                        choices=[("user", "user"), ("assistant", "assistant")],
                        max_length=16,
                        verbose_name="role",
                    ),
                ),
                ("parts", agents_app.models.fields.JSONTextField(default=list)),
                ("metadata", agents_app.models.fields.JSONTextField(blank=True, null=True)),
                ("replays", agents_app.models.fields.JSONTextField(blank=True, null=True)),
                ("superseded", models.BooleanField(default=False, verbose_name="superseded")),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="created"),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="messages",
                        to="agents_app.conversation",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="messages",
                        to="agents_app.run",
                    ),
                ),
            ],
            options={
                "verbose_name": "message",
                "verbose_name_plural": "messages",
            },
        ),
        migrations.CreateModel(
            name="LogBatch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("end", models.PositiveIntegerField()),
                ("entries", agents_app.models.fields.JSONTextField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="log",
                        to="agents_app.run",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="incident",
            name="run",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="incidents",
                to="agents_app.run",
                verbose_name="run",
            ),
        ),
        migrations.CreateModel(
            name="Compaction",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("position", models.PositiveBigIntegerField()),
                ("step", models.PositiveIntegerField()),
                ("head", agents_app.models.fields.JSONTextField(default=list)),
                ("pinned", agents_app.models.fields.JSONTextField(default=list)),
                ("summary", agents_app.models.fields.CleanTextField(verbose_name="summary")),
                (
                    "tokens_before",
                    models.PositiveBigIntegerField(default=0, verbose_name="tokens before"),
                ),
                (
                    "tokens_after",
                    models.PositiveBigIntegerField(default=0, verbose_name="tokens after"),
                ),
                ("superseded", models.BooleanField(default=False, verbose_name="superseded")),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="created"),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="compactions",
                        to="agents_app.conversation",
                    ),
                ),
                (
                    "child",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="compactions",
                        to="agents_app.run",
                    ),
                ),
            ],
            options={
                "verbose_name": "compaction",
                "verbose_name_plural": "compactions",
            },
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("active", "active"),
                            ("paused", "paused"),
                            ("done", "done"),
                            ("cancelled", "cancelled"),
                            ("set_aside", "set aside"),
                        ],
                        default="active",
                        max_length=16,
                        verbose_name="status",
                    ),
                ),
                ("key", models.CharField(blank=True, max_length=400, verbose_name="key")),
                ("action", models.CharField(max_length=16, verbose_name="action")),
                (
                    "prompt",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="prompt"),
                ),
                ("method", models.CharField(blank=True, max_length=128, verbose_name="method")),
                (
                    "payload",
                    agents_app.models.fields.JSONTextField(
                        blank=True, default=dict, verbose_name="payload"
                    ),
                ),
                ("every", models.FloatField(blank=True, null=True, verbose_name="every (seconds)")),
                ("cron", models.CharField(blank=True, max_length=200, verbose_name="cron")),
                (
                    "time_zone",
                    models.CharField(default="UTC", max_length=64, verbose_name="time zone"),
                ),
                ("next_at", models.DateTimeField(blank=True, null=True, verbose_name="next run")),
                ("due_at", models.DateTimeField(blank=True, null=True)),
                ("armed", models.BooleanField(default=False)),
                (
                    "failures",
                    models.PositiveIntegerField(default=0, verbose_name="failures in a row"),
                ),
                (
                    "error",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="last error"),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="created"),
                ),
                (
                    "agent",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="schedules",
                        to="agents_app.agentrecord",
                        verbose_name="agent",
                    ),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="schedules",
                        to="agents_app.conversation",
                        verbose_name="conversation",
                    ),
                ),
                (
                    "last_run",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="agents_app.run",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="agent_schedules",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="owner",
                    ),
                ),
            ],
            options={
                "verbose_name": "schedule",
                "verbose_name_plural": "schedules",
            },
        ),
        migrations.AddField(
            model_name="run",
            name="schedule",
            field=models.ForeignKey(
                blank=True,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="runs",
                to="agents_app.schedule",
                verbose_name="schedule",
            ),
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("index", models.PositiveIntegerField()),
                ("name", agents_app.models.fields.CleanTextField(verbose_name="name")),
                ("key", agents_app.models.fields.CleanTextField(blank=True, verbose_name="key")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("do", "do"),
                            ("sleep", "sleep"),
                            ("event", "wait for an event"),
                            ("prompt", "prompt"),
                        ],
                        max_length=16,
                        verbose_name="kind",
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("running", "running"),
                            ("waiting", "waiting"),
                            ("completed", "completed"),
                            ("failed", "failed"),
                            ("timed_out", "timed out"),
                            ("unknown", "outcome unknown"),
                            ("cancelled", "cancelled"),
                        ],
                        max_length=16,
                        verbose_name="status",
                    ),
                ),
                (
                    "input",
                    agents_app.models.fields.JSONTextField(
                        blank=True, null=True, verbose_name="input"
                    ),
                ),
                (
                    "output",
                    agents_app.models.fields.JSONTextField(
                        blank=True, null=True, verbose_name="output"
                    ),
                ),
                (
                    "error",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="error"),
                ),
                ("attempts", models.PositiveIntegerField(default=0, verbose_name="attempts")),
                ("failures", models.PositiveIntegerField(default=0)),
                ("child_id", models.UUIDField(blank=True, null=True, verbose_name="turn")),
                ("due_at", models.DateTimeField(blank=True, null=True)),
                (
                    "started_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="started"),
                ),
                ("settled_at", models.DateTimeField(blank=True, null=True, verbose_name="settled")),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="steps",
                        to="agents_app.run",
                    ),
                ),
            ],
            options={
                "verbose_name": "step",
                "verbose_name_plural": "steps",
                "ordering": ("index",),
            },
        ),
        migrations.CreateModel(
            name="ToolCall",
            fields=[
                ("id", models.CharField(max_length=40, primary_key=True, serialize=False)),
                ("step", models.PositiveIntegerField(verbose_name="step")),
                ("index", models.PositiveIntegerField()),
                ("name", agents_app.models.fields.CleanTextField(verbose_name="tool")),
                (
                    "arguments",
                    agents_app.models.fields.JSONTextField(default=dict, verbose_name="arguments"),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "pending"),
                            ("running", "running"),
                            ("approval", "waiting for approval"),
                            ("client", "waiting for the browser"),
                            ("delegated", "waiting for a sub-agent"),
                            ("held", "waiting for an MCP server"),
                            ("denied", "denied"),
                            ("succeeded", "succeeded"),
                            ("failed", "failed"),
                            ("unknown", "outcome unknown"),
                        ],
                        default="pending",
                        max_length=16,
                        verbose_name="status",
                    ),
                ),
                ("repeatable", models.BooleanField(default=False)),
                ("needs_approval", models.BooleanField(default=False)),
                ("for_client", models.BooleanField(default=False)),
                (
                    "target",
                    agents_app.models.fields.JSONTextField(blank=True, editable=False, null=True),
                ),
                (
                    "resumption",
                    agents_app.models.fields.JSONTextField(blank=True, editable=False, null=True),
                ),
                (
                    "output",
                    agents_app.models.fields.JSONTextField(
                        blank=True, null=True, verbose_name="output"
                    ),
                ),
                (
                    "error",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="error"),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="created"),
                ),
                ("started_at", models.DateTimeField(blank=True, null=True, verbose_name="started")),
                ("deadline", models.DateTimeField(blank=True, null=True)),
                ("settled_at", models.DateTimeField(blank=True, null=True, verbose_name="settled")),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tool_calls",
                        to="agents_app.run",
                    ),
                ),
            ],
            options={
                "verbose_name": "tool call",
                "verbose_name_plural": "tool calls",
                "ordering": ("step", "index"),
            },
        ),
        migrations.CreateModel(
            name="Approval",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "request",
                    agents_app.models.fields.JSONTextField(
                        blank=True, null=True, verbose_name="request for input"
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "pending"),
                            ("approved", "approved"),
                            ("denied", "denied"),
                            ("expired", "expired"),
                            ("cancelled", "cancelled"),
                        ],
                        default="pending",
                        max_length=16,
                        verbose_name="status",
                    ),
                ),
                (
                    "permission",
                    models.CharField(blank=True, max_length=255, verbose_name="permission needed"),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_index=True, default=django.utils.timezone.now, verbose_name="requested"
                    ),
                ),
                ("expires_at", models.DateTimeField(blank=True, null=True, verbose_name="expires")),
                ("decided_at", models.DateTimeField(blank=True, null=True, verbose_name="decided")),
                (
                    "reason",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="reason"),
                ),
                (
                    "decided_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="decided by",
                    ),
                ),
                (
                    "call",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="approvals",
                        related_query_name="approval",
                        to="agents_app.toolcall",
                    ),
                ),
            ],
            options={
                "verbose_name": "approval",
                "verbose_name_plural": "approvals",
            },
        ),
        migrations.CreateModel(
            name="WebhookDelivery",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "event",
                    models.CharField(
                        choices=[
                            ("run.completed", "run.completed"),
                            ("run.failed", "run.failed"),
                            ("run.cancelled", "run.cancelled"),
                            ("approval.pending", "approval.pending"),
                        ],
                        max_length=32,
                        verbose_name="event",
                    ),
                ),
                ("body", models.TextField(verbose_name="body")),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "pending"),
                            ("delivered", "delivered"),
                            ("failed", "failed"),
                        ],
                        default="pending",
                        max_length=16,
                        verbose_name="status",
                    ),
                ),
                (
                    "failures",
                    models.PositiveIntegerField(default=0, verbose_name="failures in a row"),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_index=True, default=django.utils.timezone.now, verbose_name="created"
                    ),
                ),
                (
                    "alarm",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="delivery",
                        to="agents_app.schedule",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="agents_app.run",
                        verbose_name="run",
                    ),
                ),
            ],
            options={
                "verbose_name": "webhook delivery",
                "verbose_name_plural": "webhook deliveries",
            },
        ),
        migrations.CreateModel(
            name="WebhookAttempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("started_at", models.DateTimeField(verbose_name="started")),
                ("ended_at", models.DateTimeField(verbose_name="ended")),
                (
                    "status_code",
                    models.PositiveSmallIntegerField(
                        blank=True, null=True, verbose_name="HTTP status"
                    ),
                ),
                (
                    "error",
                    agents_app.models.fields.CleanTextField(blank=True, verbose_name="error"),
                ),
                (
                    "delivery",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attempts",
                        to="agents_app.webhookdelivery",
                    ),
                ),
            ],
            options={
                "verbose_name": "webhook attempt",
                "verbose_name_plural": "webhook attempts",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="WebhookEndpoint",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "url",
                    models.CharField(
                        max_length=2000,
                        validators=[
                            agents_app.models.webhooks.ServiceURLValidator(
                                ["http", "https"], message="Enter an http(s) URL."
                            )
                        ],
                        verbose_name="URL",
                    ),
                ),
                (
                    "everyone",
                    models.BooleanField(default=False, verbose_name="hears about everyone"),
                ),
                ("on_ending", models.BooleanField(default=True, verbose_name="when a run ends")),
                (
                    "on_approval",
                    models.BooleanField(default=True, verbose_name="when an approval is pending"),
                ),
                ("enabled", models.BooleanField(default=True, verbose_name="enabled")),
                ("secret", models.TextField(editable=False)),
                ("previous_secret", models.TextField(blank=True, editable=False)),
                (
                    "rotated_at",
                    models.DateTimeField(editable=False, null=True, verbose_name="secret rotated"),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, editable=False, verbose_name="created"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        blank=True,
                        help_text="The endpoint hears about this user's runs and approvals.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="agent_webhooks",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="user",
                    ),
                ),
            ],
            options={
                "verbose_name": "webhook endpoint",
                "verbose_name_plural": "webhook endpoints",
            },
        ),
        migrations.AddField(
            model_name="webhookdelivery",
            name="endpoint",
            field=models.ForeignKey(
                db_constraint=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="deliveries",
                to="agents_app.webhookendpoint",
                verbose_name="endpoint",
            ),
        ),
        migrations.CreateModel(
            name="WorkflowEvent",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=128, verbose_name="name")),
                (
                    "payload",
                    agents_app.models.fields.JSONTextField(
                        blank=True, null=True, verbose_name="payload"
                    ),
                ),
                ("idempotency_key", models.CharField(blank=True, max_length=128)),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="sent"),
                ),
                ("taken_at", models.DateTimeField(blank=True, null=True, verbose_name="taken")),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="agents_app.run",
                    ),
                ),
            ],
            options={
                "verbose_name": "workflow event",
                "verbose_name_plural": "workflow events",
                "ordering": ("pk",),
            },
        ),
        migrations.CreateModel(
            name="Allowance",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "daily_tokens",
                    models.PositiveBigIntegerField(
                        blank=True, null=True, verbose_name="tokens a day"
                    ),
                ),
                (
                    "daily_cost",
                    models.DecimalField(
                        blank=True,
                        decimal_places=6,
                        max_digits=14,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="cost a day",
                    ),
                ),
                (
                    "group",
                    models.OneToOneField(
                        blank=True,
                        help_text="Each member gets the whole allowance.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="agent_allowance",
                        to="auth.group",
                        verbose_name="group",
                    ),
                ),
                (
                    "user",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="agent_allowance",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="user",
                    ),
                ),
            ],
            options={
                "verbose_name": "allowance",
                "verbose_name_plural": "allowances",
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("group__isnull", True), ("user__isnull", False)),
                            models.Q(("group__isnull", False), ("user__isnull", True)),
                            _connector="OR",
                        ),
                        name="agents_allowance_holder",
                        violation_error_message="Choose either a user or a group.",
                    )
                ],
            },
        ),
        migrations.AddIndex(
            model_name="conversation",
            index=models.Index(fields=["owner", "active_at"], name="agents_conversation_owner"),
        ),
        migrations.AddIndex(
            model_name="conversation",
            index=models.Index(fields=["agent", "created_at"], name="agents_conversation_agent"),
        ),
        migrations.AddIndex(
            model_name="conversation",
            index=models.Index(fields=["active_at"], name="agents_conversation_active"),
        ),
        migrations.AddIndex(
            model_name="conversation",
            index=models.Index(
                condition=models.Q(
                    ("active_at", None), ("deleted_at", None), ("state__isnull", True)
                ),
                fields=["checked_at"],
                name="agents_conversation_unused",
            ),
        ),
        migrations.AddIndex(
            model_name="conversation",
            index=models.Index(
                condition=models.Q(("deleted_at__isnull", False)),
                fields=["deleted_at"],
                name="agents_conversation_deleted",
            ),
        ),
        migrations.AddConstraint(
            model_name="conversation",
            constraint=models.UniqueConstraint(
                condition=models.Q(("deleted_at", None)),
                fields=("owner", "agent", "name"),
                name="agents_conversation_identity",
            ),
        ),
        migrations.AddIndex(
            model_name="attachment",
            index=models.Index(
                condition=models.Q(("expires_at__isnull", False)),
                fields=["expires_at"],
                name="agents_attachment_expiring",
            ),
        ),
        migrations.AddConstraint(
            model_name="attachment",
            constraint=models.UniqueConstraint(
                condition=models.Q(("digest", ""), _negated=True),
                fields=("conversation", "digest"),
                name="agents_attachment_once",
            ),
        ),
        migrations.AddIndex(
            model_name="dailyusage",
            index=models.Index(fields=["user", "day"], name="agents_usage_user"),
        ),
        migrations.AddIndex(
            model_name="dailyusage",
            index=models.Index(fields=["model", "day"], name="agents_usage_model"),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                fields=("incident", "number"), name="agents_attempt_number"
            ),
        ),
        migrations.AddConstraint(
            model_name="mcpserver",
            constraint=models.UniqueConstraint(
                fields=("owner", "server_id"), name="agents_mcp_own_id"
            ),
        ),
        migrations.AddConstraint(
            model_name="mcpserver",
            constraint=models.UniqueConstraint(
                condition=models.Q(("owner", None)),
                fields=("server_id",),
                name="agents_mcp_site_id",
            ),
        ),
        migrations.AddConstraint(
            model_name="mcplink",
            constraint=models.UniqueConstraint(fields=("agent", "server"), name="agents_mcp_link"),
        ),
        migrations.AddConstraint(
            model_name="mcpcredential",
            constraint=models.UniqueConstraint(
                fields=("key", "server"), name="agents_mcp_credential"
            ),
        ),
        migrations.AddIndex(
            model_name="mcpstream",
            index=models.Index(
                condition=models.Q(("finished_at", None), ("name", "")),
                fields=["active_at"],
                name="agents_mcp_stream_unanswered",
            ),
        ),
        migrations.AddConstraint(
            model_name="mcpstream",
            constraint=models.UniqueConstraint(
                condition=models.Q(("name", ""), _negated=True),
                fields=("scope", "name"),
                name="agents_mcp_stream",
            ),
        ),
        migrations.AddConstraint(
            model_name="mcpevent",
            constraint=models.UniqueConstraint(
                fields=("stream", "number"), name="agents_mcp_event_number"
            ),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(
                condition=models.Q(("superseded", True)),
                fields=["conversation", "uid"],
                name="agents_message_superseded",
            ),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=models.UniqueConstraint(
                fields=("conversation", "position"), name="agents_message_position"
            ),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=models.UniqueConstraint(
                condition=models.Q(("superseded", False)),
                fields=("conversation", "uid"),
                name="agents_message_uid",
            ),
        ),
        migrations.AddConstraint(
            model_name="logbatch",
            constraint=models.UniqueConstraint(fields=("run", "end"), name="agents_log_position"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(fields=["owner", "opened_at"], name="agents_incident_owner"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(fields=["agent", "opened_at"], name="agents_incident_agent"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(fields=["outcome", "opened_at"], name="agents_incident_outcome"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(fields=["cause", "opened_at"], name="agents_incident_cause"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(
                condition=models.Q(("acknowledged_at__isnull", False)),
                fields=["opened_at"],
                name="agents_incident_acknowledged",
            ),
        ),
        migrations.AddConstraint(
            model_name="incident",
            constraint=models.UniqueConstraint(
                condition=models.Q(("closed_at", None)),
                fields=("run",),
                name="agents_one_open_incident",
            ),
        ),
        migrations.AddIndex(
            model_name="schedule",
            index=models.Index(fields=["owner", "created_at"], name="agents_schedule_owner"),
        ),
        migrations.AddIndex(
            model_name="schedule",
            index=models.Index(fields=["agent", "created_at"], name="agents_schedule_agent"),
        ),
        migrations.AddIndex(
            model_name="schedule",
            index=models.Index(
                condition=models.Q(("action", "webhook"), _negated=True),
                fields=["created_at"],
                name="agents_schedule_created",
            ),
        ),
        migrations.AddIndex(
            model_name="schedule",
            index=models.Index(
                condition=models.Q(("action", "webhook"), _negated=True),
                fields=["status", "created_at"],
                name="agents_schedule_status",
            ),
        ),
        migrations.AddIndex(
            model_name="schedule",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)),
                fields=["due_at"],
                name="agents_schedule_due",
            ),
        ),
        migrations.AddConstraint(
            model_name="schedule",
            constraint=models.UniqueConstraint(
                condition=models.Q(
                    models.Q(("key", ""), _negated=True),
                    ("status__in", ("active", "paused", "set_aside")),
                ),
                fields=("key",),
                name="agents_schedule_key",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["owner", "created_at"], name="agents_run_owner"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["agent", "created_at"], name="agents_run_agent"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("kind", "turn"), _negated=True),
                fields=["kind", "created_at"],
                name="agents_run_kind",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("status", "completed"), _negated=True),
                fields=["status", "created_at"],
                name="agents_run_status",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", True)),
                fields=["conversation", "position"],
                name="agents_run_line",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("worker_id__isnull", False)),
                fields=["worker_id"],
                name="agents_run_worker_id",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)),
                fields=["due_at"],
                name="agents_run_due_at",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("remind_at__isnull", False)),
                fields=["remind_at"],
                name="agents_run_remind_at",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("log_expires_at__isnull", False)),
                fields=["log_expires_at"],
                name="agents_run_log_expires_at",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("parent__isnull", False)),
                fields=["parent"],
                name="agents_run_parent",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("root__isnull", False)), fields=["root"], name="agents_run_root"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("schedule__isnull", False)),
                fields=["schedule"],
                name="agents_run_schedule",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                fields=("conversation", "position"), name="agents_run_position"
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(
                    ("ended_at__isnull", True),
                    ("parent__isnull", True),
                    ("position__isnull", False),
                    ("started_at__isnull", False),
                ),
                fields=("conversation",),
                name="agents_one_active_turn",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("owner", "idempotency_key"),
                name="agents_run_idempotency_key",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("ended_at__isnull", False),
                        ("status__in", ("completed", "failed", "cancelled")),
                    ),
                    models.Q(
                        models.Q(
                            ("status__in", ("completed", "failed", "cancelled")), _negated=True
                        ),
                        ("ended_at__isnull", True),
                    ),
                    _connector="OR",
                ),
                name="agents_run_ending",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("status", "running"), ("worker_id__isnull", False)),
                    models.Q(
                        models.Q(("status", "running"), _negated=True), ("worker_id__isnull", True)
                    ),
                    _connector="OR",
                ),
                name="agents_run_lease",
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(fields=("run", "index"), name="agents_step_index"),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(
                models.Case(models.When(status="pending", then=0), default=1),
                models.OrderBy(models.F("created_at"), descending=True),
                name="agents_approval_queue",
            ),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(fields=["status", "created_at"], name="agents_approval_status"),
        ),
        migrations.AddConstraint(
            model_name="approval",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status", "pending")),
                fields=("call",),
                name="agents_one_open_approval",
            ),
        ),
        migrations.AddConstraint(
            model_name="webhookendpoint",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("everyone", True), ("user__isnull", True)),
                    models.Q(("everyone", False), ("user__isnull", False)),
                    _connector="OR",
                ),
                name="agents_webhook_audience",
            ),
        ),
        migrations.AddIndex(
            model_name="webhookdelivery",
            index=models.Index(
                condition=models.Q(("status", "delivered"), _negated=True),
                fields=["status", "created_at"],
                name="agents_delivery_status",
            ),
        ),
        migrations.AddIndex(
            model_name="webhookdelivery",
            index=models.Index(
                condition=models.Q(("event", "run.completed"), _negated=True),
                fields=["event", "created_at"],
                name="agents_delivery_event",
            ),
        ),
        migrations.AddConstraint(
            model_name="workflowevent",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("run", "idempotency_key"),
                name="agents_event_key",
            ),
        ),
    ]
