"""What the agent form offers for skills. What is already chosen stays, even if it has gone."""

from collections.abc import Iterable, Sequence

from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from agents_app.agents.skills import EVERY_SKILL, SOURCE_PREFIX, grantable
from agents_app.services import skills
from agents_app.tools.base import BaseTool

from .display import badge


def skill_choices(chosen: Sequence[str]) -> list[tuple[str, str]]:
    labels = {}
    if skills.installed():
        labels[EVERY_SKILL] = _label(_("All skills"), _("Including those added later."))
    for key in skills.source_names():
        labels[SOURCE_PREFIX + key] = _label(_("All skills of the source “%s”") % key, "")
    for skill in skills.site_skills():
        labels.setdefault(skill.name, _label(skill.name, skill.description))
    return _with_missing(labels, chosen)


def script_tool_choices(tools: Iterable[BaseTool], chosen: Sequence[str]) -> list[tuple[str, str]]:
    labels = {
        tool.name: _label(tool.name, "")
        for tool in sorted(tools, key=lambda tool: tool.name)
        if grantable(tool)
    }
    return _with_missing(labels, chosen)


def _label(name: str, description: str) -> str:
    return format_html("<b>{}</b><small>{}</small>", name, Truncator(description).chars(160))


def _with_missing(labels: dict[str, str], chosen: Sequence[str]) -> list[tuple[str, str]]:
    for name in chosen:
        labels.setdefault(name, format_html("<b>{}</b> {}", name, badge("failed", _("missing"))))
    return list(labels.items())
