import uuid

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from .admin_guards.models import BaseSubmission


class Skill(models.Model):
    """A skill kept in the database. Each edit makes a version, and versions never change."""

    name = models.CharField(_("name"), max_length=200, unique=True)
    enabled = models.BooleanField(_("enabled"), default=True)
    current = models.ForeignKey("SkillVersion", models.SET_NULL, null=True, related_name="+")
    updated_at = models.DateTimeField(_("updated"), auto_now=True)

    class Meta:
        verbose_name = _("skill")
        verbose_name_plural = _("skills")
        ordering = ("name",)

    def __str__(self) -> str:
        return self.name


class SkillVersion(models.Model):
    skill = models.ForeignKey(Skill, models.CASCADE, related_name="versions", db_index=False)
    number = models.PositiveIntegerField(_("version"))
    text = models.TextField("SKILL.md")
    # Copied out of the text, so that listing skills reads no body.
    description = models.TextField(_("description"))
    warnings = models.JSONField(_("warnings"), default=list)
    note = models.CharField(_("note"), max_length=200, blank=True)
    created_at = models.DateTimeField(_("created"), default=timezone.now)
    created_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+"
    )

    class Meta:
        verbose_name = _("skill version")
        verbose_name_plural = _("skill versions")
        constraints = (
            models.UniqueConstraint(fields=("skill", "number"), name="skills_version_number"),
        )

    def __str__(self) -> str:
        return f"v{self.number}"


class Blob(models.Model):
    """A file's bytes, shared by every version that holds them."""

    digest = models.CharField(primary_key=True, max_length=64)
    data = models.BinaryField()
    size = models.PositiveIntegerField()

    def __str__(self) -> str:
        return self.digest


class SkillFile(models.Model):
    version = models.ForeignKey(SkillVersion, models.CASCADE, related_name="files", db_index=False)
    path = models.CharField(_("path"), max_length=500)
    blob = models.ForeignKey(Blob, models.PROTECT, related_name="files")

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=("version", "path"), name="skills_file_path"),
        )

    def __str__(self) -> str:
        return self.path


class LoadWarning(models.Model):
    """Something wrong with a source or a skill, as last seen by any process."""

    origin = models.CharField(max_length=64, db_index=True)  # what replaces it when it changes
    source = models.TextField(_("source"))
    path = models.TextField(_("skill"), blank=True)
    message = models.TextField(_("warning"))
    skipped = models.BooleanField(_("skipped"))
    seen_at = models.DateTimeField(_("seen"), default=timezone.now)

    class Meta:
        verbose_name = _("load warning")
        verbose_name_plural = _("load warnings")

    def __str__(self) -> str:
        return self.message


class Activation(models.Model):
    """A skill as it was when a scope, such as a conversation, first activated it."""

    scope = models.CharField(_("conversation"), max_length=128)
    run_id = models.CharField(_("run"), max_length=128, blank=True)
    name = models.CharField(_("skill"), max_length=200)
    source = models.TextField(_("source"))
    location = models.TextField()
    version = models.CharField(_("version"), max_length=64, blank=True)
    body = models.TextField()
    resources = models.JSONField(default=list)
    created_at = models.DateTimeField(_("activated"), default=timezone.now, db_index=True)

    class Meta:
        verbose_name = _("activation")
        verbose_name_plural = _("activations")
        constraints = (
            models.UniqueConstraint(fields=("scope", "name", "run_id"), name="skills_activation"),
        )
        indexes = (models.Index(fields=("name", "created_at"), name="skills_activation_name"),)

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class StoredFile(models.Model):
    """A file of a scope's workspace, or one that a script put out."""

    WORKSPACE = ""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    scope = models.CharField(max_length=128)
    batch = models.CharField(max_length=64, blank=True)  # the script run that put it out
    path = models.CharField(_("path"), max_length=500)
    data = models.BinaryField()
    size = models.PositiveIntegerField(_("size"))
    created_at = models.DateTimeField(_("created"), default=timezone.now)

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=("scope", "batch", "path"), name="skills_stored_path"),
        )

    def __str__(self) -> str:
        return self.path


class Submission(BaseSubmission):
    """A form that was sent to one of this app's admin pages."""
