"""An agent's versions: what changed in each, and trying, sharing and publishing one."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlencode

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import NoReverseMatch, URLPattern, reverse
from django.utils.translation import gettext_lazy as _

from agents_app.agents import configuration, versions
from agents_app.errors import AgentsError, InvalidInput
from agents_app.models import AgentRecord, AgentVersion
from agents_app.services import versions as service

from . import differences
from .base import RecordAdmin
from .display import badge, shortened

NOTE_CHARS = 80


def state_of(version: AgentVersion, published_digest: str) -> str:
    if version.digest == published_digest:
        return badge("completed", _("published"))
    if version.share:
        return badge("running", _("%d%% of new conversations") % version.share)
    return badge("queued", _("earlier")) if version.published_at else badge("waiting", _("draft"))


@admin.register(AgentVersion)
class AgentVersionAdmin(RecordAdmin):
    """The permissions are those for agents."""

    detail_template = "admin/agents_app/agentversion/detail.html"
    list_display = ("title", "state", "made_by", "summary", "created_at")
    list_filter = lookups = ("agent", "source")
    search_fields = ("note",)
    list_select_related = ("agent", "author")
    deletes_in_bulk = False

    class Media:
        css = {"all": ["agents_app/admin/versions.css"]}

    def _may(self, request: HttpRequest, action: str) -> bool:
        return request.user.has_perm(f"agents_app.{action}_agentrecord")

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self._may(request, "view") or self._may(request, "change")

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self._may(request, "change")

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self._may(request, "delete")  # Django asks before it deletes an agent.

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        raise PermissionDenied

    def get_queryset(self, request: HttpRequest) -> QuerySet[AgentVersion]:
        return super().get_queryset(request).filter(agent__deleted_at=None)

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        term = search_term.strip()
        found = Q(note__icontains=term) | Q(agent__slug__icontains=term)
        return queryset.filter(found) if term else queryset, False

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        digests = {}
        for record in filter(service.has_code, AgentRecord.objects.all()):
            digests[record.pk] = versions.digest_of(record)
        if self.has_change_permission(request):  # for agents that no turn has used since a deploy
            stored = AgentVersion.objects.filter(digest__in=digests.values())
            for pk, _digest in digests.items() - set(stored.values_list("agent", "digest")):
                versions.current(AgentRecord.objects.get(pk=pk))
        listing = super().get_changelist_instance(request)
        for version in listing.result_list:
            version.published_digest = digests.get(version.agent_id, "")
        return listing

    @admin.display(description=_("version"))
    def title(self, version: AgentVersion) -> str:
        return str(version)

    @admin.display(description=_("status"))
    def state(self, version: Any) -> str:
        return state_of(version, version.published_digest)

    @admin.display(description=_("author"))
    def made_by(self, version: AgentVersion) -> str:
        return str(version.author or version.get_source_display())

    @admin.display(description=_("note"))
    def summary(self, version: AgentVersion) -> str:
        return shortened(version.note, NOTE_CHARS)

    def detail_context(self, request: HttpRequest, obj: AgentVersion) -> dict[str, Any]:
        record, others = obj.agent, versions.of_agent(obj.agent).exclude(pk=obj.pk)
        now = configuration.of(record)
        digest = configuration.digest(now)
        against = request.GET.get("against", "")
        chosen = against.isascii() and against.isdigit() and len(against) < 10
        earlier = others.filter(number=against) if chosen else others.filter(number__lt=obj.number)
        context = {
            "state": state_of(obj, digest),
            "made_by": self.made_by(obj),
            "is_published": obj.digest == digest,
            "may_change": self.has_change_permission(request, obj),
            "numbers": others.values_list("number", flat=True),
            "settings": differences.flattened(obj.configuration),
            "links": list(self._links(request, obj)),
        }
        if base := earlier.first():
            context["base"] = base
            context["changes"] = differences.between(base.configuration, obj.configuration)
        if obj.digest != digest:
            if not base or base.digest != digest:
                context["on_publishing"] = differences.between(now, obj.configuration)
            try:
                restored = configuration.of(service.row_for(record, obj))
                context["lost"] = differences.between(obj.configuration, restored)
            except AgentsError as error:
                context["refusal"] = str(error)
        return context

    def _links(self, request: HttpRequest, version: AgentVersion) -> Any:
        agent = {"agent": version.agent_id}
        for label, view, query, permission in (
            (
                _("All versions"),
                "agentversion_changelist",
                {"agent__id__exact": version.agent_id},
                "",
            ),
            (_("Results"), "feedback_versions", agent, "view_feedback"),
            (_("Evaluate"), "evaluation_add", {"version": version.pk}, "add_evaluation"),
        ):
            if not permission or request.user.has_perm(f"agents_app.{permission}"):
                with suppress(NoReverseMatch):  # The host has unregistered that admin.
                    page = reverse(f"{self.admin_site.name}:agents_app_{view}")
                    yield label, f"{page}?{urlencode(query)}"

    def get_urls(self) -> list[URLPattern]:
        operations = {"publish": self._publish, "share": self._share, "chat": self._chat}
        return [
            *(
                self.post_route(name, partial(self._do, operation), self.has_change_permission)
                for name, operation in operations.items()
            ),
            *super().get_urls(),
        ]

    def _do(
        self, operation: Callable[..., str], request: HttpRequest, version: AgentVersion
    ) -> HttpResponse:
        try:
            return HttpResponseRedirect(operation(request, version))
        except AgentsError as error:
            self.message_user(request, str(error), messages.ERROR)
            return HttpResponseRedirect(self.after_button(version))

    def _report(self, request: HttpRequest, version: AgentVersion, text: str) -> str:
        for row in (version, version.agent):
            self.log_change(request, row, text)
        self.message_user(request, text, messages.SUCCESS)
        return self.after_button(version)

    def _publish(self, request: HttpRequest, version: AgentVersion) -> str:
        published = service.publish(version, request.user)
        if published != version:
            notice = _("The deployed code cannot give %s exactly.") % version
            self.message_user(request, notice, messages.WARNING)
        return self._report(request, published, _("Published %s.") % published)

    def _share(self, request: HttpRequest, version: AgentVersion) -> str:
        try:
            percent = int(request.POST.get("share", ""))
        except ValueError:
            raise InvalidInput(str(_("A share is a whole percentage, from 0 to 100."))) from None
        service.set_share(version, percent)
        text = _("%(version)s gets %(share)d%% of new conversations.")
        return self._report(request, version, text % {"version": version, "share": percent})

    def _chat(self, request: HttpRequest, version: AgentVersion) -> str:
        try:
            reverse("agents_app:chat")
        except NoReverseMatch:
            raise InvalidInput(str(_("This site does not serve the chat page."))) from None
        chat = service.open_preview(version, request.user)
        page = reverse("agents_app:chat-conversation", args=[version.agent.slug, chat.name])
        return f"{page}?{urlencode({'tenant': chat.tenant})}" if chat.tenant else page
