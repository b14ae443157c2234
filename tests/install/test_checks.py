import re
from decimal import Decimal
from pathlib import Path

import pytest
from celery import Celery
from django.conf.urls.i18n import i18n_patterns
from django.contrib.auth.views import LoginView
from django.core import checks
from django.db import connections
from django.test.utils import override_script_prefix
from django.urls import path, reverse_lazy
from django.utils.translation import gettext_lazy

import agents_app
from agents_app.engine import wakeups
from agentsite import urls

from .conftest import GUIDE

BROKER = "redis://broker.invalid"  # Checks only read it.
urlpatterns = []


class Replicas:
    def db_for_read(self, model, **hints):
        return "replica"


def layer(backend):
    return {"CHANNEL_LAYERS": {"default": {"BACKEND": backend}}}


def found(**options):
    messages = checks.run_checks(tags=["agents"], **options)
    assert all(message.hint for message in messages)
    return {message.id.removeprefix("agents_app."): message for message in messages}


@pytest.fixture
def celery(monkeypatch, settings):
    settings.CHANNEL_LAYERS = {"default": {"BACKEND": "shop.Layer"}}
    monkeypatch.delenv("CELERY_BROKER_URL", raising=False)
    app = Celery(set_as_current=False, fixups=[], broker=BROKER)
    monkeypatch.setattr(wakeups, "celery_app", app)
    return app.conf


@pytest.mark.parametrize(
    ("id", "changes"),
    [
        ("E001", {"AGENTS_LIVENESS": "ping"}),
        ("E005", {"DATABASE_ROUTERS": [Replicas()]}),
        ("E006", {"USE_TZ": False}),
        ("E007", {"AGENTS_FILE_STORAGE": "s3"}),
        ("E008", {"AGENTS_MAX_STEPS": "25"}),
        ("E008", {"AGENTS_ALLOWED_ORIGINS": "https://example.com"}),
        ("E008", {"AGENTS_API_KEY": None}),
        ("W001", {"CHANNEL_LAYERS": {}}),
        ("W002", layer("channels_redis.core.RedisChannelLayer")),
        ("W004", layer("channels.layers.InMemoryChannelLayer")),
        ("W007", {"ROOT_URLCONF": __name__}),
        ("W012", {"LOGIN_URL": "/members/enter/"}),
        ("W012", {"LOGIN_URL": "account_login"}),
        ("W012", {"LOGIN_URL": reverse_lazy("account_login")}),
        ("W012", {"LOGIN_URL": "/accounts/login", "APPEND_SLASH": False}),
    ],
)
def test_a_wrong_setting(celery, settings, id, changes):
    for name, value in changes.items():
        setattr(settings, name, value)
    assert list(found()) == [id]


@pytest.mark.parametrize(
    ("id", "changes"),
    [
        ("W008", {"broker_url": None}),
        ("E009", {"broker_url": "rediss://broker.invalid"}),
        ("E009", {"broker_url": "rediss://broker.invalid", "broker_use_ssl": True}),
        ("E009", {"broker_read_url": [BROKER, "rediss://broker.invalid"]}),
        ("W009", {"task_always_eager": True}),
        ("W010", {"worker_pool": "solo"}),
        ("W010", {"worker_concurrency": 2}),
    ],
)
def test_a_wrong_celery_setting(celery, id, changes):
    celery.update(changes)
    assert list(found()) == [id]


@pytest.mark.parametrize("query", ["", "?ssl_ca_certs=ca.pem", "?ssl_cert_reqs=none"])
def test_a_broker_that_verifies_or_was_told_not_to_passes(celery, query):
    celery.broker_url = f"rediss://broker.invalid{query}"
    celery.broker_use_ssl = not query and {"ssl_cert_reqs": "required"}
    assert found() == {}


def test_settings_as_people_write_them_pass(celery, settings):
    celery.worker_concurrency = 2
    settings.AGENTS_QUEUE = "agents"
    settings.AGENTS_TOOL_TIMEOUT = 30
    settings.AGENTS_DAILY_COST = Decimal("2.50")
    settings.AGENTS_FILE_KINDS = ["pdf"]
    settings.AGENTS_TERMINAL_MESSAGE = gettext_lazy("Sorry.")
    assert found() == {}


@pytest.mark.parametrize(
    "url",
    [
        "admin:login",
        reverse_lazy("login"),
        "/accounts/login?from=chat",
        "/translated/",
        "https://id.example.com/",
    ],
    ids=range(5),
)
def test_sign_in_pages_that_work_pass(settings, url):
    translated = i18n_patterns(path("translated/", LoginView.as_view()))
    settings.ROOT_URLCONF = (*urls.urlpatterns, *translated)
    settings.LOGIN_URL = url
    with override_script_prefix("/site/"):
        assert "W012" not in found()


def test_a_projects_own_oauth_metadata_must_come_first(settings):
    own = path(".well-known/oauth-authorization-server", LoginView.as_view())
    settings.ROOT_URLCONF = (*urls.urlpatterns, own)
    assert "oauth-authorization-server" in found()["W016"].msg
    settings.ROOT_URLCONF = (own, *urls.urlpatterns, path("<path:rest>", LoginView.as_view()))
    assert "W016" not in found()


def test_a_misspelt_setting_gets_a_suggestion(settings):
    settings.AGENTS_MAX_STEP = 5
    assert found()["W011"].hint == "Did you mean AGENTS_MAX_STEPS?"


def test_a_missing_app(monkeypatch):
    monkeypatch.setattr("django.apps.apps.is_installed", lambda name: "sidecar" not in name)
    assert "drf_spectacular_sidecar" in found()["W006"].hint


def test_skills_without_their_app(monkeypatch):
    class Charting(agents_app.Agent):
        slug = "test-charting"
        skills = ["bar-chart"]

    monkeypatch.setattr("django.apps.apps.is_installed", lambda name: name != "skills_app")
    assert "test-charting" in found()["W006"].msg


def test_the_database(celery, monkeypatch):
    monkeypatch.setattr(connections["default"], "vendor", "sqlite")
    assert "W005" not in found()
    assert "W005" in found(include_deployment_checks=True)
    monkeypatch.setattr(connections["default"], "vendor", "mysql")
    assert "E004" in found()


def test_postgresql_without_a_pool(monkeypatch):
    database = connections["default"]
    monkeypatch.setattr(database, "vendor", "postgresql")
    monkeypatch.setitem(database.settings_dict, "OPTIONS", {})
    assert "PgBouncer" in found()["W014"].hint
    database.settings_dict["OPTIONS"]["pool"] = True
    assert "W014" not in found()


def test_attached_files_among_public_media(settings):
    settings.MEDIA_URL = "/media/"
    assert "W013" not in found(include_deployment_checks=True)
    settings.AGENTS_FILE_STORAGE = "default"
    assert "W013" in found(include_deployment_checks=True)
    settings.STORAGES = {**settings.STORAGES, "private": settings.STORAGES["default"]}
    settings.AGENTS_FILE_STORAGE = "private"
    assert "W013" not in found(include_deployment_checks=True)


def test_the_guide_lists_every_check():
    code = "".join(file.read_text() for file in Path(agents_app.__file__).parent.rglob("*.py"))
    ids = set(re.findall(r'"agents_app\.([EWI]\d+)"', code))
    assert ids == set(re.findall(r"(?:^\||,) `([EWI]\d+)`(?=,| \|)", GUIDE, re.MULTILINE))
