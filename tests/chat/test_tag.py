import re

import pytest
from django.template import RequestContext, Template
from django.template.loader import render_to_string

from agents_app.models import AgentRecord


@pytest.mark.parametrize(("name", "shown"), [("1043", True), ("2026/1043", False), ("", False)])
def test_an_unusable_name_does_not_break_the_hosts_page(rf, owner, caplog, name, shown):
    AgentRecord.objects.create(slug="helper")
    request = rf.get("/")
    request.user = owner
    template = Template('{% load agents %}{% agent_chat "helper" conversation=name %}')
    assert bool(template.render(RequestContext(request, {"name": name})).strip()) == shown
    assert ("cannot show" in caplog.text) != shown


@pytest.mark.parametrize("page", ["chat/page.html", "api_docs.html", "mcp_authorise.html"])
def test_every_script_and_stylesheet_of_a_page_carries_the_hosts_nonce(rf, owner, page):
    request = rf.get("/")
    request.user, request.csp_nonce = owner, "once"
    html = render_to_string(f"agents_app/{page}", {"error": "Refused."}, request)
    assets = re.findall(r"<(?:script[^>]* src=|link rel=.stylesheet)[^>]*>", html)
    assert assets and all('nonce="once"' in asset for asset in assets)
