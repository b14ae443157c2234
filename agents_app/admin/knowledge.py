"""Collections and their documents: uploading, watching the indexing, and trying a search."""

from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib import admin
from django.contrib.admin.widgets import FilteredSelectMultiple
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.paginator import Paginator
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed
from django.urls import URLPattern, path
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from agents_app.conf import conf
from agents_app.errors import AgentsError
from agents_app.knowledge import access, documents, searching, tools
from agents_app.models import Collection, Document, Status

from .base import BaseAdmin
from .display import badge, readable, with_note

if TYPE_CHECKING:
    ModelForm = forms.ModelForm[Collection]
else:
    ModelForm = forms.ModelForm

State = Document.Status
BADGES: dict[str, str] = {State.PENDING: "queued", State.READY: "completed", State.FAILED: "failed"}
PAGE_SIZE = 50


class ManyFilesInput(forms.FileInput):
    allow_multiple_selected = True


class ManyFiles(forms.FileField):
    widget = ManyFilesInput

    def clean(self, data: Any, initial: Any = None) -> list[Any]:
        files = [super(ManyFiles, self).clean(file) for file in data or ()]
        names = [file.name for file in files]
        for file in files:
            if names.count(file.name) > 1:
                raise ValidationError(gettext("Two of the files are named “%s”.") % file.name)
            try:
                documents.check_size(file.name, file.size)
            except AgentsError as error:
                raise ValidationError(str(error)) from None
        return files


class CollectionForm(ModelForm):
    upload = ManyFiles(
        label=_("Add files"),
        required=False,
        allow_empty_file=True,  # Indexing names it, and the others are not lost.
        help_text=_("Text, PDFs and office documents. A file replaces the one with its name."),
    )

    def clean(self) -> Any:
        cleaned = super().clean() or {}
        if cleaned.get("groups"):
            cleaned["limited"] = True
        # Django checks no constraint on a field that the form lacks.
        tenant = cleaned.get("tenant", self.instance.tenant)
        others = Collection.objects.filter(name=cleaned.get("name"), tenant=tenant)
        if others.exclude(pk=self.instance.pk).exists():
            self.add_error("name", gettext("There is already a collection with this name."))
        return cleaned


def progress_of(collection: Collection) -> dict[str, Any]:
    from agents_app.search import embeddings

    counts = {state.value: Count("pk", filter=Q(status=state)) for state in State}
    found: dict[str, Any] = collection.documents.aggregate(total=Count("pk"), **counts)
    run = documents.latest_run(collection)
    found["done"] = found["total"] - found["pending"]
    found["passages"] = collection.passages.count()
    found["unembedded"] = embeddings.missing(collection.passages.all()).count()
    found["error"] = run.error if run and run.status == Status.FAILED else ""
    if run and not run.ended:
        found["state"] = badge("running", gettext("indexing"))
    elif found["pending"] or found["unembedded"]:
        found |= {"state": badge("failed", gettext("unfinished")), "stopped": True}
    else:
        found["state"] = badge("completed", gettext("up to date"))
    return found


@admin.register(Collection)
class CollectionAdmin(BaseAdmin):
    form = CollectionForm
    list_display = ("name", "contents", "open_to")
    search_fields = ("name",)
    actions = ("index_selected",)

    class Media:
        js = ("agents_app/admin/live.js",)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Collection]:
        return super().get_queryset(request).prefetch_related("groups")

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listing = super().get_changelist_instance(request)
        shown = {collection.pk: collection for collection in listing.result_list}
        rows = Document.objects.filter(collection__in=shown).values_list("collection", "status")
        for pk, status, count in rows.annotate(Count("pk")):
            vars(shown[pk]).setdefault("counts", {})[status] = count
        return listing

    @admin.display(description=_("documents"))
    def contents(self, collection: Collection) -> str:
        counts = vars(collection).get("counts", {})
        notes = [f"{n} {State(state).label}" for state, n in counts.items() if state != State.READY]
        return with_note(str(sum(counts.values())), ", ".join(notes))

    @admin.display(description=_("open to"))
    def open_to(self, collection: Collection) -> str:
        names = ", ".join(group.name for group in collection.groups.all())
        return names or str(_("superusers only") if collection.limited else _("all users"))

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        editing = obj is None or self.has_change_permission(request, obj)
        tenant = ["tenant"] if conf.TENANTS or (obj and obj.tenant) else []
        return ["name", *tenant, *(["upload"] if editing else []), "limited", "groups"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ("tenant",) if obj else ()

    def formfield_for_manytomany(self, db_field: Any, request: Any, **kwargs: Any) -> Any:
        kwargs["widget"] = FilteredSelectMultiple(_("groups"), is_stacked=False)
        return super().formfield_for_manytomany(db_field, request, **kwargs)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        collection, files = form.instance, form.cleaned_data.get("upload", ())
        # Removing the last group has set it again.
        Collection.objects.filter(pk=collection.pk).update(limited=form.cleaned_data["limited"])
        origin = Document.Origin.UPLOAD
        changed = sum(documents.put(collection, file.name, file.read(), origin) for file in files)
        if files:
            notice = gettext("Files to index: %(changed)d. Unchanged: %(same)d.")
            self.message_user(request, notice % {"changed": changed, "same": len(files) - changed})

    def form_context(self, request: HttpRequest, obj: Any) -> dict[str, Any]:
        if obj is None:
            return {}
        progress = progress_of(obj)
        unread = obj.documents.exclude(problem="").only("key", "problem", "collection")
        return {
            "progress": progress,
            "version": _version(progress),
            "version_url": self.address("version", obj.pk),
            "may_read": self.may_view(request, Document),
            "unread": unread.order_by("key")[:10],
        }

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Django would list every passage."""
        count = Document.objects.filter(collection__in=objs).count()
        names = {self.opts.verbose_name_plural: len(objs), _("documents"): count}
        return [str(obj) for obj in objs], names, set(), []

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        self.delete_queryset(request, Collection.objects.filter(pk=obj.pk))

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        documents.remove(Document.objects.filter(collection__in=queryset.values("pk")))
        queryset.delete()

    def get_urls(self) -> list[URLPattern]:
        views = {"search": self.search_view, "version": self.version_view}
        return [
            *(
                path(f"<object_id>/{name}/", view, name=self.url_name(name))
                for name, view in views.items()
            ),
            self.button("index", self.index_selected, self.has_change_permission),
            *super().get_urls(),
        ]

    def version_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        return HttpResponse(_version(progress_of(self.find(request, object_id))), "text/plain")

    def search_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        """As an agent in the collection's tenant would search, for a user within its limit."""
        if not (self.has_view_permission(request) and self.may_view(request, Document)):
            raise PermissionDenied
        collection, query = self.find(request, object_id), request.GET.get("q", "").strip()
        searched = {collection.pk, *access.reached([collection.name], "", request.user)}
        hits = searching.search_in([*searched], query) if query else []
        return self.page(
            request,
            "admin/agents_app/collection/search.html",
            collection,
            title=gettext("Try a search"),
            query=query,
            hits=hits,
            result=readable(tools.found(hits).content),
        )

    @admin.action(description=_("Finish indexing selected collections"), permissions=["change"])
    def index_selected(self, request: HttpRequest, chosen: Any) -> None:
        count = len([documents.start(collection) for collection in chosen])
        notice = ngettext("Indexing %d collection.", "Indexing %d collections.", count)
        self.message_user(request, notice % count)


def _version(progress: dict[str, Any]) -> str:
    counts = [value for value in progress.values() if isinstance(value, int)]
    return f"{counts} {len(progress['state'])} {len(progress['error'])}"


@admin.register(Document)
class DocumentAdmin(BaseAdmin):
    list_display = ("title", "collection", "state", "key", "indexed_at")
    list_filter = ("status", "origin")
    lookups = ("status", "origin", "collection")
    list_select_related = ("collection",)
    search_fields = ("title", "key")
    ordering = ("collection_id", "key")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Document]:
        return super().get_queryset(request).defer("content")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False  # They are uploaded on their collection's page.

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    @admin.display(description=_("status"))
    def state(self, document: Document) -> str:
        shown = badge(BADGES[document.status], document.get_status_display())
        return with_note(shown, document.problem)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        return [str(obj) for obj in objs], {self.opts.verbose_name_plural: len(objs)}, set(), []

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        documents.remove(Document.objects.filter(pk=obj.pk))

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        documents.remove(queryset)

    def change_view(
        self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        if request.method not in ("GET", "HEAD"):
            return HttpResponseNotAllowed(["GET", "HEAD"])
        document = self.find(request, object_id)
        rows = searching.passages().filter(document=document).order_by("number")
        return self.page(
            request,
            "admin/agents_app/document/detail.html",
            document,
            state=self.state(document),
            passages=Paginator(rows, PAGE_SIZE).get_page(request.GET.get("page")),
            may_delete=self.has_delete_permission(request, document),
        )
