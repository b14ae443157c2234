"""The form for an agent's row."""

import json
from collections import Counter
from copy import copy
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from django import forms
from django.core.exceptions import ValidationError
from django.core.validators import MinValueValidator
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from agents_app.agents import renaming
from agents_app.agents.base import Agent, declared_agents
from agents_app.agents.configuration import as_declared, plain
from agents_app.agents.registry import (
    FALLBACK,
    MAIN,
    describe,
    fallback_model,
    given,
    named_apis,
    urls_of,
)
from agents_app.agents.secrets import without_secrets
from agents_app.agents.skills import grantable
from agents_app.agents.sub_agents import AgentTool
from agents_app.conf import conf
from agents_app.engine.recovery import giving_up
from agents_app.errors import AgentsError
from agents_app.llm import APIS
from agents_app.models import AgentRecord, Collection
from agents_app.models.agents import FormerSlug
from agents_app.services.validation import parse_json
from agents_app.tools.base import BaseTool
from agents_app.tools.function import registered_tools
from agents_app.turns.recovery import budget_of

from .display import badge
from .skill_choices import script_tool_choices, skill_choices

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

    ModelForm = forms.ModelForm[AgentRecord]
else:
    ModelForm = forms.ModelForm

Audience = AgentRecord.Audience

# Each key, and the URL that it is given for.
KEYS = {"api_key": "base_url", "fallback_api_key": "fallback_base_url"}


def _missing(name: str, hint: "StrOrPromise") -> str:
    return format_html("<b>{}</b> {}<small>{}</small>", name, badge("failed", _("missing")), hint)


def tool_label(path: str) -> str:
    if (tool := registered_tools.get(path)) is None:
        hint = _("It is not in the deployed code. Turns fail until it is restored or unticked.")
        return _missing(path, hint)
    asks = badge("waiting", _("asks for approval")) if tool.needs_approval else ""
    return format_html(
        "<b>{}</b> {}<code>{}</code><small>{}</small>", tool.name, asks, path, tool.description
    )


def sub_agent_label(slug: str, record: AgentRecord | None) -> str:
    if record is None:
        hint = _("No agent has this slug any more, so the model is not offered it.")
        return _missing(slug, hint)
    return format_html("<b>{}</b><small>{}</small>", slug, describe(record).description)


def audience_of(record: AgentRecord) -> str:
    return Audience.GROUPS if record.groups.all() else record.audience


def _key_field(label: "StrOrPromise") -> forms.RegexField:
    return forms.RegexField(
        r"\A[!-~]+\Z",
        label=label,
        required=False,
        strip=True,
        max_length=8000,
        widget=forms.PasswordInput({"autocomplete": "new-password", "class": "vTextField"}),
        help_text=_("Stored encrypted and never shown again. Leave blank to keep the stored key."),
        error_messages={"invalid": _("An API key is ASCII text with no spaces.")},
    )


def checkboxes(label: "StrOrPromise", help_text: "StrOrPromise" = "") -> forms.MultipleChoiceField:
    widget = forms.CheckboxSelectMultiple({"class": "agents-tools"})
    return forms.MultipleChoiceField(
        label=label, required=False, widget=widget, help_text=help_text
    )


def _checked_url(url: str) -> str:
    # URLValidator would refuse a bare hostname, such as a container's.
    if not url:
        return url
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or " " in url or not url.isprintable():
        raise ValidationError(_("Enter a URL that starts with http:// or https:// and a host."))
    if "@" in parts.netloc:
        raise ValidationError(_("Leave credentials out of the URL: staff can read it."))
    return url


class LinesField(forms.CharField):
    """A list of texts, one on each line. An empty one is None."""

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str] | None:
        lines = (line.strip() for line in super().clean(value).splitlines())
        return list(dict.fromkeys(filter(None, lines))) or None

    def has_changed(self, initial: Any, data: Any) -> bool:
        return (initial or []) != (data or "").strip().splitlines()


class AgentForm(ModelForm):
    # Not named "api_key": the admin would show the row's attribute of that name to a viewer.
    new_api_key = _key_field(_("API key"))
    clear_api_key = forms.BooleanField(label=_("Remove the stored key"), required=False)
    new_fallback_api_key = _key_field(_("Fallback API key"))
    clear_fallback_api_key = forms.BooleanField(label=_("Remove the fallback key"), required=False)
    forget_windows = forms.BooleanField(
        label=_("Forget the learnt windows"),
        required=False,
        help_text=_("Do this after you give a model a larger context."),
    )
    forget_slugs = forms.BooleanField(
        label=_("Forget the former slugs"),
        required=False,
        help_text=_("Frees them for other agents. Links and programs that use them stop working."),
    )
    # ``clean`` requires it, unless groups or the stored row have made the choice.
    audience = forms.ChoiceField(
        label=_("Who may use it"),
        required=False,
        choices=Audience.choices,
        widget=forms.RadioSelect({"class": "agents-tools"}),
    )
    parameters = forms.CharField(
        label=_("Model parameters"),
        required=False,
        widget=forms.Textarea({"rows": 3, "class": "vLargeTextField agents-code"}),
        help_text=_('A JSON object sent with each request, such as {"temperature": 0.2}.'),
    )
    suggested_questions = LinesField(
        label=_("Suggested questions"),
        required=False,
        widget=forms.Textarea({"rows": 3, "class": "vLargeTextField"}),
        help_text=_("One on each line. An empty chat offers them to the user."),
    )
    tools = checkboxes(_("Tools"))
    sub_agents = checkboxes(
        _("Sub-agents"), _("Each is a tool named by its slug. The model reads its description.")
    )
    knowledge = checkboxes(
        _("Knowledge"),
        _("The agent searches the site's and its tenant's collections of these names."),
    )
    skills = checkboxes(_("Skills"))
    script_tools = checkboxes(
        _("Tools granted to scripts"),
        _("From among the agent's tools. One that may need approval cannot be granted."),
    )
    max_steps = forms.IntegerField(
        label=_("Step limit"),
        required=False,
        min_value=1,
        help_text=_("The most model requests in one turn."),
    )

    class Meta:
        widgets = {
            "description": forms.Textarea({"rows": 2, "class": "vLargeTextField"}),
            "instructions": forms.Textarea({"rows": 8, "class": "vLargeTextField"}),
            "terminal_message": forms.Textarea({"rows": 2, "class": "vLargeTextField"}),
        }
        labels = {"groups": _("Groups")}
        help_texts = {
            "slug": _("Names the agent in addresses and in the API. Former slugs still work."),
            "base_url": _(
                "Such as http://ollama:11434/v1, an Azure endpoint or https://api.anthropic.com."
            ),
            "fallback_base_url": _("Leave blank for the same provider, key and parameters."),
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        record = self.instance
        self.code = declared_agents.get(record.slug, Agent)
        self.initial["audience"] = audience_of(record) if record.pk else None
        stored = record.parameters
        self.initial["parameters"] = json.dumps(stored, ensure_ascii=False) if stored else ""
        self._offer_tools()
        for name in self.fields.keys() & {
            "strict_finish",
            "skill_scripts",
            "native_pdfs",
            "remembers",
        }:
            choices = [("unknown", _("Default")), ("true", _("Yes")), ("false", _("No"))]
            self.fields[name].widget.choices = choices
        for name in self.fields.keys() & {"api", "fallback_api"}:
            self._offer_apis(name)
        if workspace := self.fields.get("workspace"):
            workspace.widget.choices = [("", _("Default")), *workspace.widget.choices[1:]]
        for name, value in self._defaults().items():
            if value and name in self.fields:
                self.fields[name].widget.attrs["placeholder"] = value

    def _offer_apis(self, name: str) -> None:
        """Never free text: a dotted path is imported, which would let staff run any module."""
        apis = {*map(str, named_apis().values()), getattr(self.instance, name)}
        choices = [("", _("Default")), *((api, cls.label) for api, cls in APIS.items())]
        choices += [(path, path) for path in sorted(apis - {"", *APIS})]
        label = self.fields[name].label
        self.fields[name] = forms.ChoiceField(label=label, required=False, choices=choices)

    def _offer_tools(self) -> None:
        record = self.instance
        own = {path for path, tool in registered_tools.items() if tool in self.code.tools}
        paths = sorted({*registered_tools} - own | {*record.tools})
        fields: dict[str, Any] = self.fields
        fields["tools"].choices = [(path, tool_label(path)) for path in paths]
        if not paths:
            hint = _("There are none to add. Declare one with @tool in an agents.py.")
            fields["tools"].help_text = hint
        fields["sub_agents"].choices = self._sub_agent_choices()
        fields["knowledge"].choices = self._knowledge_choices()
        fields["skills"].choices = skill_choices(record.skills)
        tools = [*registered_tools.values(), *self.code.tools]
        fields["script_tools"].choices = script_tool_choices(tools, record.script_tools)

    def _knowledge_choices(self) -> list[tuple[str, str]]:
        known = set(Collection.objects.values_list("name", flat=True))
        hint = _("No collection has this name, so searches find nothing in it.")
        names = sorted(known - {*self.code.knowledge} | {*(self.instance.knowledge or ())})
        return [(name, name if name in known else _missing(name, hint)) for name in names]

    def _sub_agent_choices(self) -> list[tuple[str, str]]:
        record, rows = self.instance, {row.slug: row for row in AgentRecord.objects.all()}
        own = {tool.slug for tool in self.code.tools if isinstance(tool, AgentTool)}
        gone = {slug for slug, row in rows.items() if row.declared} - declared_agents.keys()
        slugs = sorted(rows.keys() - own - gone - {record.slug} | {*record.sub_agents})
        return [(slug, sub_agent_label(slug, rows.get(slug))) for slug in slugs]

    def _defaults(self) -> dict[str, Any]:
        code, budget = self.code, budget_of(self.code())
        stall_timeout = conf.STALL_TIMEOUT if code.stall_timeout is None else code.stall_timeout
        main = given(code)
        parameters = {**main.parameters, **code.parameters}
        return {
            "name": code.name,
            "description": code.description,
            "suggested_questions": plain(as_declared(self.instance.slug).suggested_questions),
            "instructions": code.instructions,
            "model": main.model or conf.MODEL,
            "base_url": without_secrets(urls_of(code())[MAIN]),
            "parameters": parameters and json.dumps(parameters, default=str),
            "fallback_model": fallback_model(describe(self.instance)),
            "fallback_base_url": without_secrets(given(code, FALLBACK).base_url),
            "context_window": code.context_window or conf.CONTEXT_WINDOW,
            "max_steps": code.max_steps or conf.MAX_STEPS,
            # As text, because 0 is a default worth showing.
            "stall_timeout": f"{stall_timeout:.10g}",
            "compact_after": self._default("compact_after"),
            "max_tree_tokens": self._default("max_tree_tokens"),
            "max_tree_cost": self._default("max_tree_cost"),
            "max_attempts": str(budget.max_attempts),
            "no_progress_timeout": f"{budget.no_progress_timeout:.10g}",
            "max_recoveries": str(budget.max_recoveries),
            "terminal_message": str(giving_up(budget, cause="", detail="", reason="")),
            "new_api_key": self.instance.encrypted_api_key and _("A key is stored"),
            "new_fallback_api_key": self.instance.encrypted_fallback_api_key
            and _("A key is stored"),
        }

    def _default(self, name: str) -> str:
        value = getattr(self.code, name)
        return str(getattr(conf, name.upper()) if value is None else value)

    def clean_slug(self) -> str:
        slug: str = self.cleaned_data["slug"]
        if slug in declared_agents:
            raise ValidationError(_("An agent declared in code has this slug."))
        former = FormerSlug.objects.filter(slug=slug, agent__deleted_at=None)
        if (taken := former.first()) and taken.agent_id != self.instance.pk:
            message = _("Links with this slug still lead to “%s”. Forget its former slugs first.")
            raise ValidationError(message % taken.agent.slug)
        if self.instance.pk and slug != self.instance.slug:
            self._check_parents_can_follow(slug)
        return slug

    def _check_parents_can_follow(self, slug: str) -> None:
        for parent in renaming.rows_naming("sub_agents", self.instance.slug):
            added = (registered_tools[path] for path in parent.tools if path in registered_tools)
            if any(tool.name == slug for tool in (*describe(parent).tools, *added)):
                message = _("This is a sub-agent of “%s”, which already has a tool of this name.")
                raise ValidationError(message % parent.slug)

    def clean_forget_slugs(self) -> bool:
        forget: bool = self.cleaned_data["forget_slugs"]
        if forget and self.instance.pk:
            former = self.instance.former_slugs.values_list("slug", flat=True)
            if parents := renaming.classes_calling(*former):
                message = _("The code of these agents still names a former slug: %s.")
                raise ValidationError(message % ", ".join(parents))
        return forget and bool(self.instance.pk)

    def clean_base_url(self) -> str:
        return _checked_url(self.cleaned_data["base_url"])

    def clean_fallback_base_url(self) -> str:
        return _checked_url(self.cleaned_data["fallback_base_url"])

    def clean_max_tree_cost(self) -> Decimal | None:
        cost: Decimal | None = self.cleaned_data["max_tree_cost"]
        if cost is not None:
            MinValueValidator(0)(cost)
        return cost

    def clean_parameters(self) -> dict[str, Any]:
        try:
            value = parse_json(self.cleaned_data["parameters"] or "{}", str(_("This")))
            json.dumps(value, allow_nan=False)
        except AgentsError as error:
            raise ValidationError(str(error)) from None
        except ValueError:
            raise ValidationError(_("JSON has no NaN or Infinity.")) from None
        if not isinstance(value, dict):
            raise ValidationError(_("Enter a JSON object, in braces."))
        return value

    def clean_tools(self) -> list[str]:
        paths = list(dict.fromkeys(self.cleaned_data["tools"]))
        chosen = {registered_tools[path] for path in paths if path in registered_tools}
        names = Counter(tool.name for tool in chosen | {*self.code.tools})
        if twice := sorted(name for name, count in names.items() if count > 1):
            message = _("An agent cannot have two tools with one name: %s.")
            raise ValidationError(message % ", ".join(twice))
        return paths

    def clean_sub_agents(self) -> list[str]:
        return list(dict.fromkeys(self.cleaned_data["sub_agents"]))

    def _own_tools(self) -> list[BaseTool]:
        paths = self.cleaned_data.get("tools", ())
        return [*(registered_tools[p] for p in paths if p in registered_tools), *self.code.tools]

    def clean_script_tools(self) -> list[str]:
        data = self.cleaned_data
        own = {tool.name for tool in self._own_tools() if grantable(tool)}
        if others := sorted(set(data["script_tools"]) - own):
            message = _("Scripts can be granted only tools that the agent has, not: %s.")
            raise ValidationError(message % ", ".join(others))
        return list(dict.fromkeys(data["script_tools"]))

    def _refuse_name_clashes(self) -> None:
        data = self.cleaned_data
        names = {tool.name for tool in self._own_tools()}
        if taken := sorted(names.intersection(data.get("sub_agents", ()))):
            message = _("A sub-agent cannot have the name of one of the agent's tools: %s.")
            self.add_error("sub_agents", message % ", ".join(taken))

    def _check_key(self, name: str, url: str) -> None:
        data, record = self.cleaned_data, self.instance
        key, clear = data.get(f"new_{name}"), data.get(f"clear_{name}")
        edited, prefix = copy(record), name.removesuffix("api_key")
        for field in data.keys() & {*KEYS.values(), "api", "fallback_api"}:
            setattr(edited, field, data[field])
        # A model with no URL of its own also moves with its API, and a fallback with the main one.
        moved = urls_of(describe(edited))[prefix] != urls_of(describe(record))[prefix]
        moved |= getattr(edited, url) != getattr(record, url)
        if key and clear:
            self.add_error(f"new_{name}", _("Enter a new key or remove the stored one, not both."))
        elif moved and getattr(record, f"encrypted_{name}") and not (key or clear):
            self.add_error(
                f"new_{name}",
                _("The stored key was given for another base URL. Enter it again, or remove it."),
            )

    def _check_audience(self) -> None:
        data = self.cleaned_data
        if "audience" not in data:
            return
        implied = Audience.GROUPS if data.get("groups") else self.initial["audience"]
        data["audience"] = self.instance.audience = data["audience"] or implied
        if not data["audience"]:
            self.add_error("audience", _("Choose who may use this agent."))
        elif data["audience"] == Audience.EVERYONE and data.get("groups"):
            message = _("Groups are chosen below. Limit the agent to them, or remove them.")
            self.add_error("audience", message)

    def clean(self) -> dict[str, Any]:
        super().clean()
        self._check_audience()
        self._refuse_name_clashes()
        for name, url in KEYS.items():
            self._check_key(name, url)
        return self.cleaned_data

    def full_clean(self) -> None:
        super().full_clean()
        for name in KEYS:
            if self.errors and self.cleaned_data.get(f"new_{name}"):
                # The form comes back without the key, so saving it as it is would lose the key.
                self.add_error(f"new_{name}", _("Nothing was saved, so enter the key again."))

    def set_keys(self) -> None:
        for name in KEYS:
            if (key := self.cleaned_data[f"new_{name}"]) or self.cleaned_data[f"clear_{name}"]:
                setattr(self.instance, name, key)

    def save(self, commit: bool = True) -> AgentRecord:
        self.set_keys()
        if self.cleaned_data["forget_windows"]:
            self.instance.learnt_windows = {}
        if self.cleaned_data["forget_slugs"]:
            self.instance.former_slugs.all().delete()
        if self.instance.pk and self.cleaned_data["audience"] == Audience.EVERYONE:
            self.instance.groups.clear()  # first, since losing a group leaves it limited
            self.instance.audience = Audience.EVERYONE
        return super().save(commit)
