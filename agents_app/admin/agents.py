from collections.abc import Iterable
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.utils import unquote
from django.contrib.admin.widgets import FilteredSelectMultiple
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import NoReverseMatch, URLPattern, reverse
from django.utils.decorators import method_decorator
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.debug import sensitive_post_parameters, sensitive_variables

from agents_app.agents import renaming
from agents_app.agents.audience import is_in_code
from agents_app.agents.base import declared_agents
from agents_app.agents.registry import describe
from agents_app.agents.skills import EVERY_SKILL, SOURCE_PREFIX
from agents_app.agents.sub_agents import AgentTool
from agents_app.conf import conf
from agents_app.mcp.client import declared
from agents_app.models import AgentRecord, Collection, McpLink, McpServer
from agents_app.services import skills
from agents_app.services.connection_test import probe
from agents_app.tools.function import registered_tools
from skills_app import Source, catalogue

from .agent_form import audience_of, tool_label
from .agent_versions import PublishesVersions, VersionedForm, override_badge
from .deletion import DeletesConversations
from .display import badge, readable
from .mcp_servers import link_list

MAX_TESTED = 20


class Inventory:
    """What there is for agents to name, read once for a whole list of them."""

    def __init__(self) -> None:
        self._slugs = {*declared_agents}
        for slug, former in AgentRecord.objects.values_list("slug", "former_slugs__slug"):
            self._slugs |= {slug, former}
        self._skills = {EVERY_SKILL, *(skill.name for skill in skills.site_skills())}
        self._skills |= {SOURCE_PREFIX + key for key in skills.source_names()}
        self._collections = set(Collection.objects.values_list("name", flat=True))
        stored = McpServer.objects.filter(owner=None, declared=False)
        self._servers = {*stored.values_list("server_id", flat=True), *declared.declarations()}

    def lacks(self, record: AgentRecord) -> list[str]:
        agent = describe(record)
        children = {tool.slug for tool in agent.tools if isinstance(tool, AgentTool)}
        named = {item for item in agent.skills if isinstance(item, str)} - self._skills
        if named and (own := [item for item in agent.skills if isinstance(item, Source)]):
            named -= catalogue.load([catalogue.Offer(source) for source in own]).skills.keys()
        missing = {
            gettext("tool missing"): {*record.tools} - registered_tools.keys(),
            gettext("sub-agent missing"): {*record.sub_agents, *children} - self._slugs,
            gettext("skill missing"): named,
            gettext("collection missing"): {*agent.knowledge} - self._collections,
            gettext("MCP server missing"): declared.uses_of(agent).keys() - self._servers,
        }
        return [label for label, names in missing.items() if names]


def parents_of(record: AgentRecord) -> list[str]:
    """The slugs of the agents that have this one as a sub-agent."""
    former = record.former_slugs.values_list("slug", flat=True)
    stored = (row.slug for row in renaming.rows_naming("sub_agents", record.slug))
    return sorted({*stored, *renaming.classes_calling(record.slug, *former)} - {record.slug})


DECLARED = _(
    "This agent is declared in code. A blank field keeps the class's value, shown in grey. "
    "Tools, sub-agents, knowledge, skills and parameters are added to the class's."
)
RECOVERY = (
    "stall_timeout",
    "max_attempts",
    "no_progress_timeout",
    "max_recoveries",
    "terminal_message",
)
RECOVERY_HELP = _("A blank field keeps the default, shown in grey. Handovers spend no budget.")
FALLBACK_HELP = _("Finishes a turn when the model keeps failing, or its quota is spent.")


def chat_url(record: AgentRecord) -> str | None:
    try:
        page = reverse("agents_app:chat-conversation", args=[record.slug, "default"])
    except NoReverseMatch:  # the project does not serve the chat page
        return None
    has_code = record.slug in declared_agents or not record.declared
    return page if record.enabled and has_code else None


def is_closed(record: AgentRecord) -> bool:
    return audience_of(record) == AgentRecord.Audience.GROUPS and not record.groups.all()


def key_fields(record: AgentRecord | None, name: str) -> list[str]:
    stored = record and getattr(record, f"encrypted_{name}")
    return [f"new_{name}", f"clear_{name}"] if stored else [f"new_{name}"]


@admin.register(AgentRecord)
class AgentAdmin(DeletesConversations, PublishesVersions):
    form = VersionedForm
    conversation_field = "agent"
    list_display = ("title", "slug", "source", "model_name", "open_to", "enabled", "chat")
    list_filter = lookups = ("enabled", "declared")
    search_fields = ("slug", "name")
    save_on_top = True
    actions = ("test_connections",)
    stored_in = {
        "new_api_key": "encrypted_api_key",
        "clear_api_key": "encrypted_api_key",
        "new_fallback_api_key": "encrypted_fallback_api_key",
        "clear_fallback_api_key": "encrypted_fallback_api_key",
    }
    deletes_in_bulk = False  # Deleting one that is in use takes its slug, typed out.

    def get_queryset(self, request: HttpRequest) -> QuerySet[AgentRecord]:
        return super().get_queryset(request).prefetch_related("groups")

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listing, inventory = super().get_changelist_instance(request), Inventory()
        for record in listing.result_list:
            record.lacking = inventory.lacks(record)
        return listing

    def get_fieldsets(self, request: HttpRequest, obj: AgentRecord | None = None) -> Any:
        declared = obj is not None and obj.slug in declared_agents
        key, fallback_key = key_fields(obj, "api_key"), key_fields(obj, "fallback_api_key")
        test = ["connection"] if obj else []
        learnt = ["windows", "forget_windows"] if obj and obj.learnt_windows else []
        former = ["old_slugs", "forget_slugs"] if obj and obj.former_slugs.exists() else []
        tools, parameters = ["tools", "sub_agents"], "parameters"
        skill_list, granted = "skills", "script_tools"
        knows = [*(["class_knowledge"] if declared else []), "knowledge", "remembers"]
        suggested = "suggested_questions"
        if obj and not self.has_change_permission(request, obj):
            suggested = "chosen_questions"
            skill_list, granted = "chosen_skills", "chosen_script_tools"
            knows[-2] = "chosen_knowledge"
            key, parameters = ["has_key"], "chosen_parameters"
            fallback_key, test, learnt = ["has_fallback_key"], [], learnt[:1]
            tools, former = ["chosen_tools", "chosen_sub_agents"], former[:1]
        if obj and self.may_view(request, McpServer):
            tools.append("mcp_servers")
        skilled = [skill_list, "skill_scripts", granted, "workspace"]
        identity = ["slug", *former, "name", "description", suggested, "instructions"]
        if obj and self.has_change_permission(request, obj):
            identity.append("version_note")
        model = ["model", "base_url", "api", *key, parameters, "strict_finish", "native_pdfs"]
        fallback = ["fallback_model", "fallback_base_url", "fallback_api", *fallback_key]
        # A new agent needs none of these, and they would bury the rest.
        tuning = {"classes": [] if obj else ["collapse"]}
        return [
            (None, {"fields": identity, "description": DECLARED if declared else None}),
            (_("Access"), {"fields": ["enabled", "audience", "groups", "allow_visitors"]}),
            (_("Tools"), {"fields": [*(["class_tools"] if declared else []), *tools, "max_steps"]}),
            (_("Knowledge and memory"), {"fields": knows}),
            (_("Skills"), {"fields": [*(["class_skills"] if declared else []), *skilled]}),
            (_("Model"), {"fields": [*model, *test]}),
            (_("Fallback"), {"fields": fallback, "description": FALLBACK_HELP, **tuning}),
            (_("Context"), {"fields": ["context_window", "compact_after", *learnt], **tuning}),
            (_("Budget"), {"fields": ["max_tree_tokens", "max_tree_cost"], **tuning}),
            (_("Recovery"), {"fields": RECOVERY, "description": RECOVERY_HELP, **tuning}),
        ]

    def formfield_for_manytomany(self, db_field: Any, request: Any, **kwargs: Any) -> Any:
        # Django would head the boxes "Available limited to groups".
        kwargs["widget"] = FilteredSelectMultiple(_("groups"), is_stacked=False)
        return super().formfield_for_manytomany(db_field, request, **kwargs)

    def get_readonly_fields(self, request: HttpRequest, obj: AgentRecord | None = None) -> Any:
        shown = (
            "class_knowledge",
            "chosen_knowledge",
            "chosen_questions",
            "class_skills",
            "chosen_skills",
            "chosen_script_tools",
            "class_tools",
            "has_key",
            "has_fallback_key",
            "connection",
            "windows",
            "chosen_tools",
            "chosen_sub_agents",
            "chosen_parameters",
            "mcp_servers",
            "old_slugs",
        )
        fixed = obj and (obj.declared or is_in_code(obj))
        return ("slug", *shown) if fixed else shown

    @method_decorator(
        [sensitive_post_parameters("new_api_key", "new_fallback_api_key"), sensitive_variables()]
    )
    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        return super().changeform_view(request, *args, **kwargs)

    def form_context(self, request: HttpRequest, obj: AgentRecord | None) -> dict[str, Any]:
        return super().form_context(request, obj) | {"chat_url": obj and chat_url(obj)}

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        if is_closed(form.instance):
            notice = _("No group is chosen, so only superusers may use “%s”.") % form.instance
            self.message_user(request, notice, messages.WARNING)

    def has_delete_permission(self, request: HttpRequest, obj: AgentRecord | None = None) -> bool:
        return not (obj and is_in_code(obj)) and super().has_delete_permission(request, obj)

    def delete_view(
        self, request: HttpRequest, object_id: str, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        record = self.get_object(request, unquote(object_id))
        context = dict(extra_context or {})
        if record:
            context["parents"] = ", ".join(parents_of(record))
        if record and self.has_delete_permission(request, record) and record.conversations.exists():
            if request.method == "POST" and request.POST.get("slug") != record.slug:
                refusal = _("Nothing was deleted. Type the agent's slug to confirm.")
                self.message_user(request, refusal, messages.ERROR)
                return HttpResponseRedirect(request.get_full_path())
            context["in_use"] = True
        return super().delete_view(request, object_id, context)

    def get_urls(self) -> list[URLPattern]:
        test = self.button("test", self.test_connections, self.has_change_permission)
        return [test, *super().get_urls()]

    @admin.action(description=_("Test the connection of selected agents"), permissions=["change"])
    def test_connections(self, request: HttpRequest, selected: Iterable[AgentRecord]) -> None:
        records = list(selected)
        if len(records) > MAX_TESTED:
            refusal = _("Select at most %d agents to test at once.") % MAX_TESTED
            self.message_user(request, refusal, messages.ERROR)
            return
        for finding in probe(r for r in records if self.has_change_permission(request, r)):
            level = messages.SUCCESS if finding.ok else messages.ERROR
            self.message_user(request, finding.text, level)

    @admin.display(description=_("Connection"))
    def connection(self, record: AgentRecord) -> str:
        # The button's form is in the template, because forms do not nest.
        return format_html(
            '<input type="submit" form="agents-test" value="{}"> <span class="quiet">{}</span>',
            _("Test the connection"),
            _("Save your changes first. The model and its fallback are asked to call a test tool."),
        )

    @admin.display(description=_("agent"))
    def title(self, record: AgentRecord) -> str:
        return describe(record).name

    @admin.display(description=_("made in"))
    def source(self, record: Any) -> str:
        if record.declared and not is_in_code(record):
            return badge("failed", _("code missing"))
        source = _("code") if is_in_code(record) else _("admin")
        badges = [*(badge("failed", label) for label in record.lacking), override_badge(record)]
        return format_html("{}{}", source, format_html_join("", " {}", zip(filter(None, badges))))

    @admin.display(description=_("model"))
    def model_name(self, record: AgentRecord) -> str:
        return str(describe(record).model or conf.MODEL)

    @admin.display(description=_("open to"))
    def open_to(self, record: AgentRecord) -> str:
        if is_closed(record):
            return badge("waiting", _("superusers only"))
        return ", ".join(group.name for group in record.groups.all()) or str(_("every user"))

    @admin.display(description=_("Former slugs"))
    def old_slugs(self, record: AgentRecord) -> str:
        return ", ".join(record.former_slugs.order_by("pk").values_list("slug", flat=True))

    @admin.display(description=_("try it"))
    def chat(self, record: AgentRecord) -> str:
        url = chat_url(record)
        return format_html('<a href="{}">{}</a>', url, _("Chat")) if url else ""

    @admin.display(description=_("From the class"))
    def class_tools(self, record: AgentRecord) -> str:
        return ", ".join(tool.name for tool in describe(record).tools) or str(_("none"))

    @admin.display(description=_("Tools"))
    def chosen_tools(self, record: AgentRecord) -> str:
        labels = ((tool_label(path),) for path in record.tools)
        return format_html_join("", '<div class="agents-tools">{}</div>', labels)

    @admin.display(description=_("MCP servers"))
    def mcp_servers(self, record: AgentRecord) -> str:
        links = McpLink.objects.filter(agent=record, server__owner=None)
        return link_list(links, "server", self.admin_site.name, agent=record.pk)

    @admin.display(description=_("Sub-agents"))
    def chosen_sub_agents(self, record: AgentRecord) -> str:
        return ", ".join(record.sub_agents) or str(_("none"))

    @admin.display(description=_("From the class"))
    def class_skills(self, record: AgentRecord) -> str:
        named = declared_agents[record.slug].skills
        labels = (item if isinstance(item, str) else item.label for item in named)
        return ", ".join(labels) or str(_("none"))

    @admin.display(description=_("From the class"))
    def class_knowledge(self, record: AgentRecord) -> str:
        return ", ".join(declared_agents[record.slug].knowledge) or str(_("none"))

    @admin.display(description=_("Suggested questions"))
    def chosen_questions(self, record: AgentRecord) -> str:
        return "\n".join(record.suggested_questions or ()) or self.get_empty_value_display()

    @admin.display(description=_("Knowledge"))
    def chosen_knowledge(self, record: AgentRecord) -> str:
        return ", ".join(record.knowledge or ()) or str(_("none"))

    @admin.display(description=_("Skills"))
    def chosen_skills(self, record: AgentRecord) -> str:
        return ", ".join(record.skills) or str(_("none"))

    @admin.display(description=_("Tools granted to scripts"))
    def chosen_script_tools(self, record: AgentRecord) -> str:
        return ", ".join(record.script_tools) or str(_("none"))

    @admin.display(description=_("Model parameters"))
    def chosen_parameters(self, record: AgentRecord) -> str:
        return readable(record.parameters)

    @admin.display(description=_("API key stored"), boolean=True)
    def has_key(self, record: AgentRecord) -> bool:
        return bool(record.encrypted_api_key)

    @admin.display(description=_("Fallback API key stored"), boolean=True)
    def has_fallback_key(self, record: AgentRecord) -> bool:
        return bool(record.encrypted_fallback_api_key)

    @admin.display(description=_("Learnt windows"))
    def windows(self, record: AgentRecord) -> str:
        rows = ((origin, size, _("tokens")) for origin, size in record.learnt_windows.items())
        return format_html_join("", "<div><code>{}</code>: {} {}</div>", rows)
