"""What versions add to an agent's form: publishing on save, drafts, and the overrides of code."""

from copy import copy
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agents_app.agents import configuration, overrides, restoring, versions
from agents_app.agents.registry import MAIN, PREFIXES
from agents_app.errors import AgentsError
from agents_app.models import AgentRecord, AgentVersion
from agents_app.services import versions as service

from .agent_form import KEYS, AgentForm
from .base import BaseAdmin
from .differences import as_text, marked
from .display import badge

DRAFT = "_draft"  # the name of the button


class VersionedForm(AgentForm):
    version_note = forms.CharField(
        label=gettext_lazy("Reason for the change"),
        required=False,
        max_length=500,
        widget=forms.TextInput({"class": "vLargeTextField"}),
        help_text=gettext_lazy("Kept with the version, if this makes a new one."),
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # In the box, so that adding a sentence does not replace the rest.
        text = configuration.as_declared(self.instance.slug).instructions or ""
        left_out = "instructions" in (self.instance.restored or {}).get("values", {})
        self._from_code = "" if left_out or text == configuration.COMPUTED else str(text)
        self.initial["instructions"] = self.instance.instructions or self._from_code

    def clean_instructions(self) -> str:
        """A browser changes line endings, which must make neither a version nor an override."""
        text: str = self.cleaned_data["instructions"]
        if text.splitlines() == self._from_code.strip().splitlines():
            return ""
        stored = self.instance.instructions
        return stored if text.splitlines() == stored.strip().splitlines() else text

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        if DRAFT in self.data and not self.errors:
            if not (self.instance.pk and service.has_code(self.instance)):
                raise ValidationError(_("A draft needs an agent that is saved and deployed."))
            for name in self._outside_a_version():
                self.add_error(name, _("A draft cannot hold this change. Save it on its own."))
        return data

    def _outside_a_version(self) -> list[str]:
        edited, inside = copy(self.instance), {*restoring.FIELDS, "version_note"}
        for name in self.cleaned_data.keys() & {*KEYS.values(), "api", "fallback_api"}:
            setattr(edited, name, self.cleaned_data[name])
        record = AgentRecord.objects.get(pk=edited.pk)
        present, wanted = restoring.urls(record), restoring.urls(edited)
        for prefix in PREFIXES:
            url = f"{prefix}base_url"
            if wanted[prefix] != present[prefix]:  # At one URL, all versions share one key,
                inside |= {f"new_{prefix}api_key", f"clear_{prefix}api_key"}
            elif _query(getattr(edited, url)) != _query(getattr(record, url)):  # and one query.
                inside.remove(url)
        private = configuration.private_parameters
        shared = private(record.parameters) if wanted[MAIN] == present[MAIN] else {}
        if private(self.cleaned_data.get("parameters", {})) != shared:
            inside.remove("parameters")
        return [
            name
            for name in self.changed_data
            if name not in inside and not _same_text(self.cleaned_data[name], self[name].initial)
        ]


def _query(url: str) -> str:
    return url.partition("?")[2]


def _same_text(one: Any, other: Any) -> bool:
    return isinstance(one, str) and isinstance(other, str) and one.split() == other.split()


class PublishesVersions(BaseAdmin):
    """With ``?version=ID``, the form starts from that version in place of the published one."""

    class Media:
        css = {"all": ["agents_app/admin/versions.css"]}

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        record = super().get_object(request, object_id, from_field)
        view = request.resolver_match and request.resolver_match.url_name
        if not (record and view == self.url_name("change") and "version" in request.GET):
            return record
        try:
            version = record.versions.get(pk=request.GET["version"])
            row: Any = service.row_for(record, version)
        except (AgentVersion.DoesNotExist, ValueError, AgentsError) as error:
            raise Http404(str(error)) from None
        row.started_from = version
        return row

    def save_form(self, request: HttpRequest, form: Any, change: bool) -> Any:
        if DRAFT not in request.POST:
            return super().save_form(request, form, change)
        form.set_keys()
        return form.instance

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        note = form.cleaned_data.get("version_note", "")
        if DRAFT in request.POST:
            obj.draft = service.save_draft(obj, request.user, note)
        else:
            service.save(obj, request.user, note)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        if DRAFT not in request.POST:
            super().save_related(request, form, formsets, change)

    def construct_change_message(self, request: HttpRequest, form: Any, *args: Any) -> Any:
        if DRAFT in request.POST:
            return _("Drafted %s.") % form.instance.draft[0]
        return super().construct_change_message(request, form, *args)

    def response_change(self, request: HttpRequest, obj: Any, *args: Any, **kwargs: Any) -> Any:
        if DRAFT not in request.POST:
            return super().response_change(request, obj, *args, **kwargs)
        version, created = obj.draft
        if created:
            self.message_user(request, _("Saved as a draft. Users are not affected."))
        else:
            notice = _("%s has these settings already, so no draft was made.") % version
            self.message_user(request, notice, messages.WARNING)
        return HttpResponseRedirect(version.admin_url(self.admin_site.name))

    def form_context(self, request: HttpRequest, obj: Any) -> dict[str, Any]:
        if obj is None or not service.has_code(obj):
            return {}
        record = AgentRecord.objects.get(pk=obj.pk)  # without the edits of a refused form
        found = overrides.of(record)
        return {
            "has_versions": True,
            "started_from": getattr(obj, "started_from", None),
            "published": record.versions.filter(digest=versions.digest_of(record)).first(),
            "shared": record.versions.filter(share__gt=0).first(),
            "overrides": [(each, _comparison(each)) for each in found],
            "code_changed": any(each.code_changed for each in found),
            "needs_review": any(each.needs_review for each in found),
        }

    def get_urls(self) -> list[URLPattern]:
        route = self.post_route("overrides", self._settle, self.has_change_permission)
        return [route, *super().get_urls()]

    def _settle(self, request: HttpRequest, record: AgentRecord) -> HttpResponse:
        try:
            if name := request.POST.get("use_code"):
                service.use_code(record, name, request.user)
                text = _("The code's “%s” is used again.") % name
            else:
                service.keep_overrides(record)
                text = _("The admin's values are kept.")
        except AgentsError as error:
            self.message_user(request, str(error), messages.ERROR)
        else:
            self.log_change(request, record, text)
            self.message_user(request, text, messages.SUCCESS)
        return HttpResponseRedirect(self.after_button(record))


def _comparison(override: overrides.Override) -> list[tuple[str, str]]:
    code, admin = as_text(override.code), as_text(override.admin)
    shown = [(_("In use, from the admin"), admin or _("(left out)"))]
    if override.decided and override.code_changed:
        change = marked(as_text(override.decided["code"]), code)
        return [*shown, (_("Not in use: the change in the code"), change)]
    return [*shown, (_("Not in use, in the code"), code or _("(not set)"))]


def override_badge(record: AgentRecord) -> str:
    """For the list of agents."""
    found = overrides.of(record)
    if any(each.code_changed for each in found):
        return badge("failed", _("code change overridden"))
    return badge("waiting", _("overridden")) if any(each.hides_code for each in found) else ""
