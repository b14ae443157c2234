import secrets
import uuid
from datetime import datetime, timedelta
from typing import Any

from django.conf import DEFAULT_STORAGE_ALIAS
from django.core.files.base import ContentFile, File
from django.core.files.storage import Storage, storages
from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from agents_app import clock
from agents_app.conf import conf

from .conversations import Conversation
from .fields import CleanTextField, JSONTextField


class FileContent(models.Model):
    name = models.CharField(primary_key=True, max_length=255)
    data = models.BinaryField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


class DatabaseStorage(Storage):
    """Files kept in the database, which every process shares and no web server publishes."""

    def _open(self, name: str, mode: str = "rb") -> "File[bytes]":
        try:
            return ContentFile(bytes(FileContent.objects.get(name=name).data), name)
        except FileContent.DoesNotExist:
            raise FileNotFoundError(name) from None

    def _save(self, name: str, content: "File[Any]") -> str:
        FileContent.objects.create(name=name, data=content.read())
        return name

    def exists(self, name: str) -> bool:
        return FileContent.objects.filter(name=name).exists()

    def delete(self, name: str) -> None:
        # Django loads the rows that it deletes if the project listens for deletions.
        FileContent.objects.filter(name=name).only("name").delete()


DATABASE = ":database:"
"""Stands where an alias in ``STORAGES`` would."""


def current_storage() -> str:
    return conf.FILE_STORAGE or DATABASE


def secret_path() -> str:
    """Nothing that a client sees gives it away, should the storage be public."""
    return f"agents/attachments/{secrets.token_hex(20)}"


def in_a_day() -> datetime:
    return clock.now() + timedelta(days=1)


class Attachment(models.Model):
    """A user's or a tool's file. The row outlives its conversation until the file is deleted."""

    PDF = "application/pdf"
    TEXT = "text/plain"
    UNREADABLE = "application/octet-stream"  # from a tool, for the user alone

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    conversation = models.ForeignKey(
        Conversation, models.SET_NULL, null=True, blank=True, related_name="attachments"
    )
    filename = CleanTextField(_("file name"))
    media_type = models.CharField(_("type"), max_length=100)
    size = models.PositiveBigIntegerField(_("size"))
    path = models.CharField(max_length=255, default=secret_path, editable=False)
    # Empty if it was stored before rows said where, until the sweep has looked at it.
    stored_in = models.CharField(max_length=255, default="", db_default="", editable=False)
    text = CleanTextField(_("text"), blank=True)
    # Sentences that say what of it was not read, and the numbers of a PDF's scanned pages.
    unread = JSONTextField(null=True, blank=True, editable=False)
    scans = JSONTextField(null=True, blank=True, editable=False)
    # Of a file that came inside a message, to know it when its client sends the message again.
    digest = models.CharField(max_length=64, blank=True, editable=False)
    # When the sweep looks for a message that uses it. Null once it has found one.
    expires_at = models.DateTimeField(null=True, default=in_a_day, editable=False)
    created_at = models.DateTimeField(_("created"), default=clock.now)

    class Meta:
        verbose_name = _("attachment")
        verbose_name_plural = _("attachments")
        constraints = [
            models.UniqueConstraint(
                fields=["conversation", "digest"],
                condition=~Q(digest=""),
                name="agents_attachment_once",
            )
        ]
        indexes = [
            models.Index(
                fields=["expires_at"],
                condition=Q(expires_at__isnull=False),
                name="agents_attachment_expiring",
            ),
            models.Index(
                fields=["created_at"], condition=Q(stored_in=""), name="agents_attachment_unplaced"
            ),
        ]

    def __str__(self) -> str:
        return self.filename

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    def locate(self) -> str:
        """The alias of the storage that has its bytes."""
        if self.stored_in:
            return self.stored_in
        named = conf.FILE_STORAGE
        return named if named and storages[named].exists(self.path) else DEFAULT_STORAGE_ALIAS

    @property
    def storage(self) -> Storage:
        alias = self.locate()
        return DatabaseStorage() if alias == DATABASE else storages[alias]

    def read(self) -> bytes | None:
        """The file's bytes, or None if the storage has lost it."""
        try:
            with self.storage.open(self.path) as file:
                data: bytes = file.read()
        except FileNotFoundError:
            moved = Attachment.objects.filter(pk=self.pk).exclude(path=self.path).first()
            return moved.read() if moved else None
        return data
