import pytest
from django.contrib import admin
from django.contrib.auth.models import Group
from django.urls import path, reverse

from agents_app import models
from agents_app.admin.base import BaseAdmin
from agents_app.admin.feedback import FeedbackAdmin

from .support import queries, url
from .tenancy import populate, use_tenants

pytestmark = pytest.mark.full


class HostSite(admin.AdminSite):
    def get_app_list(self, request, app_label=None):
        return super().get_app_list(request, app_label)[::-1]


site = HostSite("backstage")
site.register(Group)
site.register(models.Feedback, FeedbackAdmin)
site.register(models.Worker, BaseAdmin)
urlpatterns = [path("backstage/", site.urls)]


def sections(client, address, key="app_list"):
    return {app["name"]: app["models"] for app in client.get(address).context[key]}


def needs(client):
    rows = sections(client, reverse("admin:index")).get("Agents: Needs attention", [])
    return {row["name"]: row["admin_url"] for row in rows}


def test_the_index_opens_on_what_this_user_should_attend_to(
    root, limited, settings, owner, storeman
):
    use_tenants(settings, owner=["acme", "globex"], **{"staff+view_feedback+only": ["acme"]})
    index, own = reverse("admin:index"), reverse("admin:app_list", args=["agents_app"])
    assert "Nothing needs your attention" in root.get(own).text
    empty, elsewhere = len(queries(root, index)), queries(root, url("price"))
    for tenant in ("acme", "globex"):
        populate(owner, tenant, storeman)
    models.Schedule.objects.filter(tenant="acme").update(failures=1)
    models.McpServer.objects.create(name="Down", server_id="down", state="failed")
    assert list(needs(root)) == [
        "2 hand-overs await a reply",
        "2 pending approvals",
        "2 unacknowledged incidents",
        "2 bad ratings to deal with",
        "1 failing schedule",
        "1 failing MCP server",
    ]
    for text, link in needs(root).items():
        assert root.get(link).context["cl"].result_count == int(text[0]), text
    assert len(queries(root, index)) == empty
    assert not [query for query in elsewhere if "incident" in query]
    assert "1 failing schedule" in root.get(own).text
    assert list(needs(limited("view_feedback"))) == ["1 bad rating to deal with"]
    assert needs(limited("view_price")) == {}

    sidebar = sections(root, url("price"), "available_apps")
    assert ["Agents: Needs attention", *sidebar] == list(sections(root, index))
    assert "Agents: Other" not in sidebar, "Give each new model a group."
    settings.AGENTS_ADMIN_GROUPS = False
    assert "Agents" in sections(root, index)


@pytest.mark.urls(__name__)
def test_a_hosts_own_site_keeps_its_apps_and_its_order(root):
    listed = sections(root, "/backstage/")
    assert [(name, [row["admin_url"] for row in rows]) for name, rows in listed.items()] == [
        ("Authentication and Authorization", ["/backstage/auth/group/"]),
        ("Agents: Improve answers", ["/backstage/agents_app/feedback/"]),
        ("Agents: Other", ["/backstage/agents_app/worker/"]),
    ]
    assert list(sections(root, "/backstage/auth/")) == ["Authentication and Authorization"]
