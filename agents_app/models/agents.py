from django.db import models
from django.utils.translation import gettext_lazy as _

from .fields import JSONTextField, decrypt, encrypt


class AgentManager(models.Manager["AgentRecord"]):
    def get_queryset(self) -> models.QuerySet["AgentRecord"]:
        return super().get_queryset().filter(deleted_at=None)


class AgentRecord(models.Model):
    """An agent's row. For an agent declared in code, a blank field means "as the class says"."""

    class Audience(models.TextChoices):
        EVERYONE = "everyone", _("Every signed-in user")
        GROUPS = "groups", _("Only members of the chosen groups, and superusers")

    slug = models.SlugField(_("slug"), max_length=64, unique=True)
    name = models.CharField(_("name"), max_length=200, blank=True)
    description = models.TextField(_("description"), blank=True)
    suggested_questions = JSONTextField(_("suggested questions"), null=True, blank=True)
    instructions = models.TextField(_("instructions"), blank=True)
    declared = models.BooleanField(_("declared in code"), default=False, editable=False)
    # By this, a class that has been given a new slug finds the limits that it had.
    class_path = models.TextField(blank=True, default="", db_default="", editable=False)
    # The class is not public, or guards the way in. So the agent stays closed if the class goes.
    restricted = models.BooleanField(default=False, db_default=False, editable=False)
    enabled = models.BooleanField(_("enabled"), default=True)
    audience = models.CharField(
        _("who may use it"),
        max_length=16,
        choices=Audience.choices,
        default=Audience.EVERYONE,
        db_default=Audience.EVERYONE,  # for the previous release's inserts, during a deploy
    )
    groups = models.ManyToManyField(
        "auth.Group",
        verbose_name=_("limited to groups"),
        blank=True,
        related_name="+",
        help_text=_("A limited agent with no group is for superusers only."),
    )
    allow_visitors = models.BooleanField(
        _("allow visitors"),
        null=True,
        blank=True,
        help_text=_("People who are not signed in may chat, on pages that show this agent."),
    )

    model = models.CharField(_("model"), max_length=200, blank=True)
    base_url = models.CharField(_("base URL"), max_length=500, blank=True)
    encrypted_api_key = models.TextField(blank=True, editable=False)
    parameters = JSONTextField(_("model parameters"), default=dict, blank=True)
    strict_finish = models.BooleanField(_("require a finish reason"), null=True, blank=True)
    api = models.CharField(_("API"), max_length=255, blank=True)
    native_pdfs = models.BooleanField(_("the model reads PDFs itself"), null=True, blank=True)

    fallback_model = models.CharField(_("fallback model"), max_length=200, blank=True)
    fallback_base_url = models.CharField(_("fallback base URL"), max_length=500, blank=True)
    fallback_api = models.CharField(_("fallback API"), max_length=255, blank=True)
    encrypted_fallback_api_key = models.TextField(blank=True, editable=False)

    context_window = models.PositiveIntegerField(
        _("context window"),
        null=True,
        blank=True,
        help_text=_("In tokens. If it is left blank, it is learnt from the provider's refusals."),
    )
    compact_after = models.PositiveIntegerField(
        _("compact after"),
        null=True,
        blank=True,
        help_text=_("A request of more tokens than this is shortened, even if it would fit."),
    )
    # The windows that providers have stated when they refused a request, by model.
    learnt_windows = JSONTextField(default=dict, blank=True, editable=False)

    max_tree_tokens = models.PositiveBigIntegerField(
        _("tokens for a turn"),
        null=True,
        blank=True,
        help_text=_("Its sub-agents included. 0 for no limit."),
    )
    max_tree_cost = models.DecimalField(
        _("cost of a turn"),
        max_digits=12,
        decimal_places=4,
        null=True,
        blank=True,
        help_text=_("Its sub-agents included. 0 for no limit."),
    )

    tools = JSONTextField(_("tools"), default=list, blank=True)
    sub_agents = JSONTextField(_("sub-agents"), default=list, blank=True)  # their slugs
    skills = JSONTextField(_("skills"), default=list, blank=True)
    skill_scripts = models.BooleanField(_("may run skills' scripts"), null=True, blank=True)
    script_tools = JSONTextField(_("tools granted to scripts"), default=list, blank=True)
    workspace = models.CharField(
        _("scripts' access to the workspace"),
        max_length=16,
        blank=True,
        choices=[("none", _("none")), ("read", _("read")), ("read-write", _("read and write"))],
    )
    knowledge = JSONTextField(_("knowledge"), null=True, blank=True)  # collections' names
    remembers = models.BooleanField(
        _("remembers"),
        null=True,
        blank=True,
        help_text=_("Keeps facts about each user between conversations."),
    )
    max_steps = models.PositiveIntegerField(_("step limit"), null=True, blank=True)

    stall_timeout = models.PositiveIntegerField(
        _("stall timeout"),
        null=True,
        blank=True,
        help_text=_("Seconds that the model may stay silent. 0 turns the watchdog off."),
    )
    max_attempts = models.PositiveIntegerField(
        _("attempts without progress"), null=True, blank=True
    )
    no_progress_timeout = models.PositiveIntegerField(
        _("seconds without progress"), null=True, blank=True, help_text=_("0 for no limit.")
    )
    max_recoveries = models.PositiveIntegerField(
        _("recoveries in all"),
        null=True,
        blank=True,
        help_text=_("Progress does not reset this count."),
    )
    terminal_message = models.TextField(
        _("terminal banner"), blank=True, help_text=_("Shown to the user when recovery gives up.")
    )

    # What a rollback changes about the class, and the fields above cannot say.
    restored = JSONTextField(null=True, blank=True, editable=False)
    # For each setting that this row overrides, what the code said when staff last decided so.
    overridden = JSONTextField(null=True, blank=True, editable=False)

    created_at = models.DateTimeField(_("created"), auto_now_add=True)
    # Set while its rows are being deleted, which hides it from ``objects``.
    deleted_at = models.DateTimeField(null=True, blank=True, editable=False)

    objects = AgentManager()
    with_deleted = models.Manager["AgentRecord"]()

    class Meta:
        verbose_name = _("agent")
        verbose_name_plural = _("agents")
        ordering = ("slug",)
        permissions = (("access_all_tenants", "Can work across all tenants"),)

    def __str__(self) -> str:
        return self.name or self.slug

    @property
    def api_key(self) -> str:
        return decrypt(self.encrypted_api_key)

    @api_key.setter
    def api_key(self, value: str) -> None:
        self.encrypted_api_key = encrypt(value)

    @property
    def fallback_api_key(self) -> str:
        return decrypt(self.encrypted_fallback_api_key)

    @fallback_api_key.setter
    def fallback_api_key(self, value: str) -> None:
        self.encrypted_fallback_api_key = encrypt(value)


class FormerSlug(models.Model):
    """A slug that an agent had before it was renamed, and that still leads to it."""

    slug = models.SlugField(_("slug"), max_length=64, unique=True)
    agent = models.ForeignKey(AgentRecord, models.CASCADE, related_name="former_slugs")

    class Meta:
        verbose_name = _("former slug")
        verbose_name_plural = _("former slugs")
        default_permissions = ()

    def __str__(self) -> str:
        return self.slug
