from uuid import uuid4

from django.db import models
from django.utils.translation import gettext_lazy as _

from .fields import CleanTextField, TenantField
from .search import Searchable


class Collection(models.Model):
    """Documents that agents search. A tenant's adds to the site's of the same name."""

    name = models.SlugField(_("name"), max_length=64, help_text=_("Agents know it by this name."))
    tenant = TenantField()
    # Stays set when the groups are deleted, so that losing them opens nothing.
    limited = models.BooleanField(
        _("limited to groups"),
        default=False,
        help_text=_("Only members of the chosen groups, and superusers, get answers from it."),
    )
    groups = models.ManyToManyField(
        "auth.Group", verbose_name=_("groups"), blank=True, related_name="+"
    )
    run_id = models.UUIDField(null=True, blank=True, editable=False)  # its latest indexing
    embedded_with = models.TextField(blank=True, editable=False)  # once every passage is
    retry_at = models.DateTimeField(null=True, blank=True, editable=False)  # of embedding
    synced_at = models.DateTimeField(null=True, blank=True, editable=False)
    created_at = models.DateTimeField(_("created"), auto_now_add=True)

    class Meta:
        verbose_name = _("collection")
        verbose_name_plural = _("collections")
        ordering = ("name", "tenant")
        constraints = (
            models.UniqueConstraint(fields=("name", "tenant"), name="agents_collection_name"),
        )

    def __str__(self) -> str:
        return f"{self.name} ({self.tenant})" if self.tenant else self.name


class Document(models.Model):
    """While a new version waits to be indexed, the passages of the old one are still found."""

    NOT_EXPORTED = ("content",)

    class Status(models.TextChoices):
        PENDING = "pending", _("waiting")
        READY = "ready", _("indexed")
        FAILED = "failed", _("unreadable")

    class Origin(models.TextChoices):
        UPLOAD = "upload", _("uploaded")
        FOLDER = "folder", _("from a folder")
        QUERYSET = "queryset", _("from a queryset")

    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    collection = models.ForeignKey(
        Collection, models.CASCADE, verbose_name=_("collection"), related_name="documents"
    )
    key = models.CharField(_("source"), max_length=500)  # a file's path, or a row's label
    origin = models.CharField(_("origin"), max_length=16, choices=Origin.choices)
    title = CleanTextField(_("title"))
    url = CleanTextField(_("original"), blank=True)
    digest = models.CharField(max_length=64)  # of the latest version
    content = models.BinaryField(null=True)  # that version, until it is indexed
    status = models.CharField(
        _("status"), max_length=16, choices=Status.choices, default=Status.PENDING
    )
    problem = CleanTextField(_("not read"), blank=True)
    indexed_at = models.DateTimeField(_("indexed"), null=True, blank=True)

    class Meta:
        verbose_name = _("document")
        verbose_name_plural = _("documents")
        constraints = (
            models.UniqueConstraint(fields=("collection", "key"), name="agents_document_key"),
        )
        indexes = (models.Index(fields=("collection", "status"), name="agents_document_status"),)

    def __str__(self) -> str:
        return self.title


class Passage(Searchable):
    """A piece of a document, which is what a search finds."""

    collection = models.ForeignKey(
        Collection, models.CASCADE, related_name="passages", db_index=False
    )
    document = models.ForeignKey(Document, models.CASCADE, related_name="passages", db_index=False)
    number = models.PositiveIntegerField()  # from 1
    is_whole = models.BooleanField(default=False)  # its document has no other
    # Links name a passage by its text, so that they never open another after a change.
    digest = models.CharField(max_length=12)
    heading = CleanTextField(blank=True)  # the last one before it
    text = CleanTextField()

    class Meta:
        default_permissions = ()
        constraints = (
            models.UniqueConstraint(fields=("document", "number"), name="agents_passage_number"),
        )
        indexes = (models.Index(fields=("collection", "lot"), name="agents_passage_lot"),)

    def __str__(self) -> str:
        return self.text[:80]
