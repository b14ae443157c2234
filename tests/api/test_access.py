"""How the API takes credentials, and its throttles. tests/auth has who may call what."""

import io

import pytest
from django.core.management import CommandError, call_command
from django.urls import reverse

from agents_app.api import throttling
from agents_app.models import ApiToken

from .conftest import Api, refusal

HISTORY = "/agents/helper/default/get-messages"


def test_an_agent_shows_only_its_name_and_description(api, agent):
    shown = {"slug": "helper", "name": "Helper", "description": "", "remembers": False}
    shown["suggested_questions"] = []
    assert api.get("agents/helper/").json() == shown
    assert shown in [row for page in api.pages("agents/?limit=1") for row in page]


def test_a_session_needs_the_csrf_token_to_write(owner, agent):
    client = Api()
    client.force_login(owner)
    assert client.get("runs/").status_code == 200
    assert refusal(client.submit()) == (403, "forbidden", None)
    client.get(reverse("agents_app:api-docs"))
    headers = {"X-CSRFToken": client.cookies["csrftoken"].value}
    assert client.submit(headers=headers).status_code == 202


def test_only_the_history_takes_a_token_in_the_query(api):
    assert Api().get(f"{HISTORY}?token={api.token}").status_code == 200
    assert Api().get(f"{HISTORY}?token=wrong").status_code == 401
    assert Api().get(f"runs/?token={api.token}").status_code == 401


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 6015

        def time(self):
            return self.now

    monkeypatch.setattr(throttling, "time", Clock())
    return Clock


def test_each_user_is_throttled_until_the_minute_ends(api, outsider, settings, clock):
    settings.AGENTS_API_REQUESTS_PER_MINUTE = 2
    *allowed, refused = (api.get("runs/") for _ in range(3))
    assert [response.status_code for response in allowed] == [200, 200]
    assert refusal(refused) == (429, "throttled", None)
    assert refused["Retry-After"] == "45"
    assert Api(outsider).get("runs/").status_code == 200
    clock.now += 45
    assert api.get("runs/").status_code == 200


def test_bad_tokens_are_throttled_by_address_and_good_ones_still_work(api, settings, clock):
    settings.AGENTS_API_FAILURES_PER_MINUTE = 2
    stranger = Api(token="wrong")
    assert [stranger.get("runs/").status_code for _ in range(3)] == [401, 401, 429]
    assert stranger.get("runs/")["Retry-After"] == "45"
    assert stranger.get("runs/", REMOTE_ADDR="127.0.0.2").status_code == 401
    assert api.get("runs/").status_code == 200


def test_the_command_prints_a_working_token_and_stores_only_its_hash(db):
    with pytest.raises(CommandError, match="--create-user"):
        call_command("create_api_token", "robot")
    output = io.StringIO()
    call_command("create_api_token", "robot", "--create-user", stdout=output)
    secret = output.getvalue().splitlines()[-1]
    assert Api(token=secret).get("agents/").status_code == 200
    assert secret not in str(ApiToken.objects.values().get())
