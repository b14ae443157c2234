"""What ``host_settings`` would break if it had a say. ``test_host.py`` runs these under it."""

import pytest
from django.utils.dateparse import parse_datetime

from agents_app.engine import wakeups
from agents_app.models import Run

from .conftest import Api, refusal
from .test_access import (  # noqa: F401
    test_a_session_needs_the_csrf_token_to_write,
    test_an_agent_shows_only_its_name_and_description,
    test_only_the_history_takes_a_token_in_the_query,
)
from .test_health import test_an_idle_site_without_workers_is_up  # noqa: F401
from .test_runs import read_events
from .test_schema import (  # noqa: F401
    test_the_docs_send_a_visitor_to_sign_in,
    test_the_hosts_own_schema_leaves_these_routes_out,
    test_the_root_links_to_working_routes,
    test_the_schema_is_valid_complete_and_free_of_warnings,
)


def test_a_stranger_is_refused_and_not_sent_to_sign_in(db):
    for path in ("runs/", "/metrics", "/mcp"):
        assert refusal(Api().get(path)) == (401, "unauthenticated", None), path


def test_pages_and_times_keep_their_shape(api):
    api.submit(), api.submit()
    (page,) = api.pages("runs/")
    assert {parse_datetime(run["created_at"]) for run in page} == {
        *Run.objects.values_list("created_at", flat=True)
    }


@pytest.mark.django_db(transaction=True)
def test_a_run_is_committed_before_it_is_waited_for_and_streamed(api):
    with wakeups.muted():
        held = api.submit(path="runs/?wait=0.01")
    assert (held.status_code, held.json()["status"]) == (202, "queued")
    path = f"runs/{held.json()['id']}/"
    assert api.post(f"{path}cancel/").json()["status"] == "cancelled"
    assert read_events(api.get(f"{path}events/", headers={"Accept-Encoding": "gzip"}))
