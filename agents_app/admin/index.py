"""Groups this app's part of an admin site's index and sidebar, and leaves the rest as it is.

It works on the site's list of apps and not on its templates, so neither the order of
``INSTALLED_APPS`` nor a host's own index template matters.
"""

from typing import Any

from django.contrib.admin import AdminSite
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from agents_app.conf import conf

from . import attention

App = dict[str, Any]

LABEL, SKILLS = "agents_app", "skills_app"
GROUPS = {
    "support": (
        _("Help users"),
        ("HandOver", "Approval", "Conversation", "Memory", "ChannelMessage"),
    ),
    "improve": (_("Improve answers"), ("Feedback", "Dataset", "Case", "Evaluation", "Trial")),
    "build": (
        _("Build"),
        ("AgentRecord", "AgentVersion", "Skill", "Collection", "Document", "McpServer", "McpLink"),
    ),
    "operate": (
        _("Operate"),
        ("Run", "Incident", "Schedule", "GuardDecision", "Activation", "LoadWarning"),
    ),
    "costs": (_("Control costs"), ("DailyUsage", "Price", "Allowance")),
    "connect": (_("Connect"), ("ApiToken", "OAuthGrant", "WebhookEndpoint", "WebhookDelivery")),
}


def install(site: AdminSite) -> None:
    """Around the site's own ``get_app_list``, which a host may have overridden."""
    if "_agents_index" in vars(site):
        return
    listed = vars(site)["_agents_index"] = site.get_app_list

    def get_app_list(request: HttpRequest, *args: Any, **kwargs: Any) -> list[App]:
        apps = listed(request, *args, **kwargs)
        ours = next((app for app in apps if app.get("app_label") == LABEL), None)
        if ours is None or not conf.ADMIN_GROUPS:
            return apps
        needs = _needs_attention(site, request, ours)
        if any((*args, *kwargs.values())):
            # The app's own page, whose title and breadcrumbs expect one app.
            sections = {each["key"]: [each] for each in (*needs, *_groups(ours, ours["models"]))}
            return [{**ours, "sections": sections}]
        merged = [app for app in apps if app.get("app_label") in (LABEL, SKILLS)]
        groups = _groups(ours, [model for app in merged for model in app["models"]])
        rest = [groups if app is ours else [] if app in merged else [app] for app in apps]
        return [*needs, *(app for section in rest for app in section)]

    site.get_app_list = get_app_list  # type: ignore[method-assign]


def _groups(app: App, models: list[App]) -> list[App]:
    left = {model["object_name"]: model for model in models}
    sections = [
        _section(app, key, title, [left.pop(name) for name in names if name in left])
        for key, (title, names) in GROUPS.items()
    ]
    sections.append(_section(app, "other", _("Other"), list(left.values())))
    return [section for section in sections if section["models"]]


def _section(app: App, key: str, title: Any, models: list[App]) -> App:
    return {
        **app,
        "key": key,
        "name": _("%(app)s: %(group)s") % {"app": app["name"], "group": title},
        "app_url": f"{app['app_url']}#{key}",
        "models": models,
    }


def _needs_attention(site: AdminSite, request: HttpRequest, app: App) -> list[App]:
    """Only on an index, so that the sidebar of every other page costs no query."""
    match = request.resolver_match
    if not match or match.url_name not in ("index", "app_list") or match.namespace != site.name:
        return []
    if match.kwargs.get("app_label", LABEL) != LABEL:
        return []
    if "_agents_attention" not in vars(request):  # Django asks twice for each page.
        lists = {model["object_name"]: model.get("admin_url") for model in app["models"]}
        vars(request)["_agents_attention"] = [
            {
                "name": text,
                "object_name": f"Attention{name}",
                "perms": {"add": False, "change": False, "delete": False, "view": True},
                "admin_url": url,
                "add_url": None,
                "view_only": True,
            }
            for name, text, url in attention.links(site, request, lists)
        ]
    rows = vars(request)["_agents_attention"]
    return [_section(app, "attention", _("Needs attention"), rows)] if rows else []
