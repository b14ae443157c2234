from drf_spectacular.drainage import GENERATOR_STATS
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.settings import spectacular_settings
from drf_spectacular.validation import validate_schema
from rest_framework.schemas.openapi import SchemaGenerator as DrfGenerator

from agents_app.api import openapi
from agents_app.api.urls import resources, router

from .conftest import Api


def test_the_schema_is_valid_complete_and_free_of_warnings(api):
    GENERATOR_STATS.reset()
    hosts_title = spectacular_settings.TITLE
    openapi.build(resources)
    assert not GENERATOR_STATS
    assert hosts_title == spectacular_settings.TITLE

    document = api.get("schema/").json()
    validate_schema(document)
    assert "/api/v1/runs/{id}/events/" in document["paths"]
    assert len(document["paths"]) == len(router.urls) + len(resources[1:])
    assert set(document["components"]["schemas"]["Run"]["properties"]) == set(api.submit().json())


def test_the_hosts_own_schema_leaves_these_routes_out():
    for generator in (SchemaGenerator, DrfGenerator):
        assert generator().get_schema(public=True)["paths"] == {}


def test_the_root_links_to_working_routes(api):
    links = api.get("").json()
    lists = {"agents", "approvals", "conversations", "incidents", "memories", "runs"}
    lists |= {"mcp-servers", "oauth-grants", "schedules", "skills", "usage", "workflows"}
    assert api.get(links.pop("hand-overs")).status_code == 403  # it is for staff
    assert set(links) == {*lists, "schema", "docs"}
    assert {api.get(link).status_code for link in links.values()} == {200}


def test_the_docs_send_a_visitor_to_sign_in(db):
    assert Api().get("docs/").url == "/accounts/login/?next=/api/v1/docs/"
