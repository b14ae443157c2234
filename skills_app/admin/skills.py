from collections.abc import Iterable
from io import BytesIO
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db.models import F, QuerySet
from django.http import FileResponse, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.text import Truncator
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST, require_safe

from skills_app import archives, library
from skills_app.admin.base import BaseAdmin
from skills_app.admin.forms import FileForm, SkillForm, UploadForm, as_text
from skills_app.admin.preview import preview
from skills_app.conf import conf
from skills_app.errors import SkillError
from skills_app.models import Skill, SkillFile, SkillVersion

MAX_MESSAGES = 10


def require(allowed: bool) -> None:
    if not allowed:
        raise PermissionDenied


def attachment(data: bytes, name: str) -> FileResponse:
    return FileResponse(
        BytesIO(data),
        as_attachment=True,
        filename=name,
        content_type="application/octet-stream",
        headers={"X-Content-Type-Options": "nosniff"},
    )


@admin.register(Skill)
class SkillAdmin(BaseAdmin):
    form = SkillForm
    list_display = ("name", "summary", "number", "warning_count", "enabled", "updated_at")
    list_filter = ("enabled",)
    search_fields = ("name", "current__description")
    actions = ("enable_selected", "disable_selected", "export_selected")

    class Media:
        js = ["skills_app/preview.js"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Skill]:
        skills: QuerySet[Skill] = super().get_queryset(request)
        return skills.annotate(
            description=F("current__description"),
            current_number=F("current__number"),
            warnings=F("current__warnings"),
        )

    def get_fieldsets(self, request: HttpRequest, obj: Skill | None = None) -> Any:
        if obj and not self.has_change_permission(request, obj):
            return [(None, {"fields": ["enabled"]})]
        remove = ["remove"] if obj and obj.current and obj.current.files.exists() else []
        return [
            (None, {"fields": ["text", "note", "enabled", "based_on"]}),
            (_("Files"), {"fields": [*remove, "add", "folder"]}),
        ]

    def list_context(self, request: HttpRequest) -> dict[str, Any]:
        return {"may_upload": self.may_upload(request)}

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        skill = context["original"]
        text = context["adminform"].form["text"].value() or ""
        context["preview"] = preview(text, skill.name if skill else "")
        if skill and skill.current:
            context["files"] = skill.current.files.order_by("path").values("pk", "path")
        return super().render_change_form(request, context, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: Skill, form: Any, change: bool) -> None:
        note = form.cleaned_data["note"]
        saved = library.save(
            form.package, skill=obj if change else None, user=request.user, note=note
        )
        library.set_enabled(Skill.objects.filter(pk=saved.skill.pk), obj.enabled)
        obj.pk = saved.skill.pk
        obj.refresh_from_db()
        if form.replaced:
            names = Truncator(", ".join(form.replaced)).chars(300)
            self.message_user(request, gettext("Replaced %s.") % names)
        for warning in saved.version.warnings:
            self.message_user(request, warning, messages.WARNING)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        # Django's own would load every version, and list every file of each.
        versions = SkillVersion.objects.filter(skill__in=[skill.pk for skill in objs])
        counts = {
            Skill._meta.verbose_name_plural: len(objs),
            SkillVersion._meta.verbose_name_plural: versions.count(),
        }
        return [str(skill) for skill in objs], counts, set(), []

    def delete_model(self, request: HttpRequest, obj: Skill) -> None:
        library.delete(Skill.objects.filter(pk=obj.pk))

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Skill]) -> None:
        library.delete(queryset)

    @admin.display(description=_("description"))
    def summary(self, skill: Any) -> str:
        return Truncator(skill.description or "").chars(140)

    @admin.display(description=_("version"))
    def number(self, skill: Any) -> Any:
        return skill.current_number

    @admin.display(description=_("warnings"))
    def warning_count(self, skill: Any) -> int | None:
        return len(skill.warnings or ()) or None

    @admin.action(description=_("Enable selected skills"), permissions=["change"])
    def enable_selected(self, request: HttpRequest, queryset: QuerySet[Skill]) -> None:
        count = self._switch(request, queryset, gettext("Enabled."), enabled=True)
        self.message_user(request, gettext("Skills enabled: %d.") % count)

    @admin.action(description=_("Disable selected skills"), permissions=["change"])
    def disable_selected(self, request: HttpRequest, queryset: QuerySet[Skill]) -> None:
        count = self._switch(request, queryset, gettext("Disabled."), enabled=False)
        self.message_user(request, gettext("Skills disabled: %d.") % count)

    @admin.action(description=_("Export selected skills"), permissions=["view"])
    def export_selected(self, request: HttpRequest, queryset: QuerySet[Skill]) -> HttpResponseBase:
        versions = SkillVersion.objects.filter(pk__in=queryset.values("current"))
        return self.export(request, versions.select_related("skill"), "skills.zip")

    def _switch(
        self, request: HttpRequest, skills: QuerySet[Skill], entry: str, *, enabled: bool
    ) -> int:
        for skill in skills.exclude(enabled=enabled):
            self.log_change(request, skill, entry)
        return library.set_enabled(skills, enabled)

    # Its own pages: preview, upload, versions and downloads

    def get_urls(self) -> list[URLPattern]:
        version = "<int:pk>/versions/<int:number>/"
        views: list[tuple[str, str, Any]] = [
            ("preview", "preview/", require_POST(self.preview_view)),
            ("upload", "upload/", self.upload_view),
            ("edit_file", "<int:pk>/file/", self.edit_file_view),
            ("versions", "<int:pk>/versions/", require_safe(self.versions_view)),
            ("version", version, require_safe(self.version_view)),
            ("restore", f"{version}restore/", require_POST(self.restore_view)),
            ("export", f"{version}export/", require_safe(self.export_view)),
            ("file", f"{version}files/<int:file>/", require_safe(self.file_view)),
        ]
        own = [
            path(route, self.admin_site.admin_view(view), name=self.url_name(name))
            for name, route, view in views
        ]
        return [*own, *super().get_urls()]

    def preview_view(self, request: HttpRequest) -> HttpResponse:
        require(self.has_add_permission(request) or self.has_change_permission(request))
        shown = preview(request.POST.get("text", ""), request.POST.get("name", ""))
        return TemplateResponse(request, "admin/skills_app/skill/preview.html", {"preview": shown})

    def may_upload(self, request: HttpRequest) -> bool:
        """A zip may hold new skills and new versions of existing ones."""
        return self.has_add_permission(request) and self.has_change_permission(request)

    def upload_view(self, request: HttpRequest) -> HttpResponse:
        require(self.may_upload(request))
        form = UploadForm(request.POST, request.FILES) if request.method == "POST" else UploadForm()
        if form.is_valid():
            file = form.cleaned_data["archive"]
            try:
                imported = library.import_all(archives.Archive(file, file.name), user=request.user)
            except SkillError as error:
                form.add_error("archive", gettext("Nothing was imported. %s") % error)
            else:
                self.report(request, imported)
                return redirect(self.address("changelist"))
        limits = {"bytes": conf.MAX_ZIP_BYTES, "entries": conf.MAX_ZIP_ENTRIES}
        context = {"form": form, "errors": form.errors, "limits": limits}
        return self.page(request, "upload", gettext("Upload skills"), **context)

    def edit_file_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        skill, name = self.skill(request, pk), request.GET.get("path", "").replace("\x00", "")
        require(self.has_change_permission(request, skill))
        file = get_object_or_404(SkillFile, version=skill.current_id, path=name)
        if (text := as_text(bytes(file.blob.data))) is None:
            refusal = gettext(
                "%(path)s is not UTF-8 text of up to %(limit)d bytes. Upload a new one."
            )
            told = refusal % {"path": name, "limit": conf.MAX_MANIFEST_BYTES}
            self.message_user(request, told, messages.WARNING)
            return redirect(self.address("change", pk))
        sent = request.POST if request.method == "POST" else None
        form = FileForm(sent, initial={"text": text, "based_on": file.blob_id})
        if form.is_valid():
            try:
                self.report(request, [form.save(skill, name, request.user)])
            except SkillError as error:
                form.add_error(None, str(error))
            else:
                return redirect(self.address("change", pk))
        return self.page(request, "file", name, original=skill, form=form, errors=form.errors)

    def versions_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        skill = self.skill(request, pk)
        versions = skill.versions.defer("text").select_related("created_by").order_by("-number")
        page = Paginator(versions, self.list_per_page).get_page(request.GET.get("page"))
        return self.page(request, "versions", gettext("Versions"), original=skill, page=page)

    def version_view(self, request: HttpRequest, pk: int, number: int) -> HttpResponse:
        version = self.version(request, pk, number)
        return self.page(
            request,
            "version",
            gettext("Version %d") % number,
            original=version.skill,
            version=version,
            preview=preview(version.text, version.skill.name),
            files=version.files.order_by("path").values("pk", "path", "blob__size"),
            may_restore=self.has_change_permission(request, version.skill),
        )

    def restore_view(self, request: HttpRequest, pk: int, number: int) -> HttpResponse:
        version = self.version(request, pk, number)
        require(self.has_change_permission(request, version.skill))
        try:
            self.report(request, [library.restore(version, user=request.user)])
        except SkillError as error:
            self.message_user(request, gettext("Nothing was restored. %s") % error, messages.ERROR)
        return redirect(self.address("versions", pk))

    def export_view(self, request: HttpRequest, pk: int, number: int) -> HttpResponseBase:
        version = self.version(request, pk, number)
        return self.export(request, [version], f"{version.skill.name}-{version}.zip")

    def file_view(self, request: HttpRequest, pk: int, number: int, file: int) -> FileResponse:
        found = get_object_or_404(self.version(request, pk, number).files, pk=file)
        return attachment(bytes(found.blob.data), found.path.rpartition("/")[2])

    def export(
        self, request: HttpRequest, versions: Iterable[SkillVersion], name: str
    ) -> HttpResponseBase:
        try:
            return attachment(library.export(versions), name)
        except SkillError as error:
            self.message_user(request, str(error), messages.ERROR)
            return redirect(self.address("changelist"))

    def report(self, request: HttpRequest, results: list[library.Saved]) -> None:
        for saved in results:
            if saved.changed:
                self.log_change(request, saved.skill, f"{saved} {saved.version.note}")
        for saved in results[:MAX_MESSAGES]:
            level = messages.WARNING if saved.warnings else messages.SUCCESS
            self.message_user(request, " ".join([str(saved), *saved.warnings]), level)
        if len(results) > MAX_MESSAGES:
            self.message_user(request, gettext("Skills imported in all: %d.") % len(results))

    def skill(self, request: HttpRequest, pk: int) -> Skill:
        require(self.has_view_permission(request))
        skill: Skill = get_object_or_404(self.get_queryset(request), pk=pk)
        return skill

    def version(self, request: HttpRequest, pk: int, number: int) -> SkillVersion:
        return get_object_or_404(self.skill(request, pk).versions, number=number)

    def page(self, request: HttpRequest, name: str, title: str, **context: Any) -> HttpResponse:
        request.current_app = self.admin_site.name
        context |= self.admin_site.each_context(request)
        context |= {"title": title, "opts": self.opts, "media": self.media}
        context["subtitle"] = context.get("original")
        return TemplateResponse(request, f"admin/skills_app/skill/{name}.html", context)
