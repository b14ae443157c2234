"""System checks: each misconfiguration that can be detected has an id and a hint."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, urlsplit

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connection, router
from django.shortcuts import resolve_url
from django.urls import (
    NoReverseMatch,
    Resolver404,
    get_resolver,
    get_script_prefix,
    is_valid_path,
    reverse,
)
from django.utils.functional import Promise
from django.utils.module_loading import import_string
from django.utils.translation import get_language

from skills_app.setting_checks import setting_problems

from .agents.base import declared_agents
from .agents.checks import check_agents
from .agents.model import checked_headers
from .agents.overrides import check_overrides
from .agents.registry import model_faults, named_apis
from .conf import Settings, conf
from .engine import wakeups
from .llm import APIS, ModelError, provider_class
from .mcp.client import declared
from .mcp.http_server.oauth.addresses import RESOURCE_METADATA, SERVER_METADATA
from .models import Run
from .schedules.checks import check_declarations
from .tasks import SMALL_POOL
from .turns.endpoints import permits
from .usage import visitors

Problems = Iterator[checks.CheckMessage]
TAG = "agents"
NEEDED_APPS = {
    "django.contrib.sessions": "signing in to the chat",
    "django.contrib.staticfiles": "the chat's scripts and styles",
    "drf_spectacular_sidecar": "the API's documentation page",
}


def register() -> None:
    for check in (check_project, check_mcp_servers, check_agents, check_declarations):
        checks.register(check, TAG)
    checks.register(check_overrides, TAG)
    checks.register(check_deployment, TAG, deploy=True)


def check_project(**kwargs: Any) -> list[checks.CheckMessage]:
    return [
        *_channel_layer_problems(),
        *_database_problems(),
        *_model_problems(),
        *_storage_problems(),
        *_missing_apps(),
        *_url_problems(),
        *_celery_problems(),
        *_broker_problems(),
        *_setting_problems(),
        *_tenant_problems(),
    ]


def check_deployment(**kwargs: Any) -> list[checks.CheckMessage]:
    return list(_deployment_problems())


def _channel_layer_problems() -> Problems:
    backend = getattr(settings, "CHANNEL_LAYERS", {}).get("default", {}).get("BACKEND")
    hint = "Use channels_redis.pubsub.RedisPubSubChannelLayer as the default channel layer."
    if backend is None:
        message = "No channel layer is configured, so answers reach viewers in bursts."
        yield checks.Warning(message, hint=hint, id="agents_app.W001")
    if backend == "channels_redis.core.RedisChannelLayer":
        message = (
            "The core Redis channel layer drops frames under load, and its idle reads time out "
            "with redis-py 8. No text is lost, but it may be shown late."
        )
        yield checks.Warning(message, hint=hint, id="agents_app.W002")
    if backend == "channels.layers.InMemoryChannelLayer" and wakeups.reach_other_processes():
        message = "Workers cannot reach an in-memory channel layer, so answers arrive in bursts."
        yield checks.Warning(message, hint=hint, id="agents_app.W004")


def _database_problems() -> Problems:
    database = settings.DATABASES["default"]
    options: Any = database.get("OPTIONS", {})
    if "sqlite" in str(database["ENGINE"]) and options.get("transaction_mode") != "IMMEDIATE":
        yield checks.Warning(
            "With deferred transactions, SQLite refuses concurrent writers instead of waiting.",
            hint='Set DATABASES["default"]["OPTIONS"]["transaction_mode"] to "IMMEDIATE".',
            id="agents_app.W003",
        )
    # Also behind PgBouncer, where a new connection still costs a handshake and a sign-in.
    if connection.vendor == "postgresql" and not connection.settings_dict["OPTIONS"].get("pool"):
        yield checks.Warning(
            "The database has no connection pool, so each turn opens several new connections.",
            hint='Set DATABASES["default"]["OPTIONS"]["pool"] to {"min_size": 2, "max_size": 16} '
            "and CONN_MAX_AGE to 0. This works behind PgBouncer too. To rely on PgBouncer alone, "
            "add this check's id to SILENCED_SYSTEM_CHECKS.",
            id="agents_app.W014",
        )
    if conf.LIVENESS not in ("lock", "heartbeat"):
        yield checks.Error(
            f"AGENTS_LIVENESS is {conf.LIVENESS!r}.",
            hint='Use "lock", or "heartbeat" behind a transaction-pooling proxy.',
            id="agents_app.E001",
        )


def _model_problems() -> Problems:
    names = ", ".join(f'"{name}"' for name in APIS)
    hint = f"Use {names} or the dotted path of a subclass of agents_app.llm.Provider."
    for place, api in named_apis().items():
        try:
            provider_class(api)
        except ModelError as error:
            message = f"{place} is {api!r}: {error.__cause__}"
            yield checks.Error(message, hint=hint, id="agents_app.E002")
    try:
        checked_headers(conf.API_HEADERS, "AGENTS_API_HEADERS")
    except ImproperlyConfigured as error:
        hint = 'For example: AGENTS_API_HEADERS = {"X-Title": "Shop"}'
        yield checks.Error(str(error), hint=hint, id="agents_app.E012")
    for fault in model_faults():
        hint = "Its requests are refused until the URL is given, in code or in the admin."
        yield checks.Warning(fault, hint=hint, id="agents_app.W015")
    hint = 'For example: AGENTS_MODEL_LIMITS = {"llama3.2": {"concurrent_requests": 4}}'
    for fault in permits.problems():
        yield checks.Error(fault, hint=hint, id="agents_app.E011")
    try:
        visitors.limits()
    except ImproperlyConfigured as error:
        hint = 'For example: AGENTS_VISITOR_LIMITS = {"all": {"messages_per_day": 500}}'
        if isinstance(conf.VISITOR_LIMITS, Mapping):  # Another check reports the type.
            yield checks.Error(str(error), hint=hint, id="agents_app.E011")


def _tenant_problems() -> Problems:
    if not conf.TENANTS or not isinstance(conf.TENANTS, str):  # Another check reports the type.
        return
    try:
        inspect.signature(import_string(conf.TENANTS)).bind("a user")
    except (ImportError, TypeError, ValueError) as error:
        yield checks.Error(
            f"AGENTS_TENANTS is not the dotted path of a function of one argument: {error}",
            hint="It is given a user, and returns a list of the keys of that user's tenants.",
            id="agents_app.E013",
        )


def check_mcp_servers(**kwargs: Any) -> list[checks.CheckMessage]:
    hint = "A server has one of: url (with headers), command (with args and env), and server."
    return [checks.Error(fault, hint=hint, id="agents_app.E003") for fault in declared.mistakes()]


def _deployment_problems() -> Problems:
    if connection.vendor == "sqlite" and wakeups.reach_other_processes():
        message = "SQLite has one writer at a time, and serves only the workers on this machine."
        yield checks.Warning(message, hint="Use PostgreSQL.", id="agents_app.W005")
    serves_media = settings.MEDIA_URL not in ("", get_script_prefix())
    if conf.FILE_KINDS and conf.FILE_STORAGE == "default" and serves_media:
        yield checks.Warning(
            "AGENTS_FILE_STORAGE names the default storage, which MEDIA_URL may publish.",
            hint="Name a private storage, or remove the setting to keep files in the database.",
            id="agents_app.W013",
        )


def _broker_problems() -> Problems:
    celery = wakeups.celery_app.conf
    given = (celery.broker_read_url, celery.broker_write_url)
    urls = [
        url for each in given for url in (each.split(";") if isinstance(each, str) else each or ())
    ]
    if any(_skips_verifying(url, celery.broker_use_ssl) for url in urls):
        yield checks.Error(
            "Celery would send the Redis password without checking the server's certificate.",
            hint='Set CELERY_BROKER_USE_SSL to {"ssl_cert_reqs": "required"}. To accept any '
            "certificate instead, end the URL with ?ssl_cert_reqs=none.",
            id="agents_app.E009",
        )


def _skips_verifying(url: str, use_ssl: Any) -> bool:
    """Without having been asked to. Given any option, redis-py verifies unless that says not to."""
    parts = urlsplit(url)
    in_url = any(name.startswith("ssl_") for name in parse_qs(parts.query))
    return parts.scheme == "rediss" and not (in_url or (use_ssl and isinstance(use_ssl, Mapping)))


def _storage_problems() -> Problems:
    if connection.vendor not in ("postgresql", "sqlite"):
        yield checks.Error(
            f"Agents cannot run on {connection.display_name}.",
            hint="Use PostgreSQL as the default database, or SQLite in development.",
            id="agents_app.E004",
        )
    if {router.db_for_read(Run), router.db_for_write(Run)} != {DEFAULT_DB_ALIAS}:
        yield checks.Error(
            "A database router sends agents_app's queries away from the default database.",
            hint='Have db_for_read() and db_for_write() return "default" for agents_app.',
            id="agents_app.E005",
        )
    if not settings.USE_TZ:
        yield checks.Error(
            "Leases and schedules need times that carry a zone.",
            hint="Set USE_TZ to True.",
            id="agents_app.E006",
        )
    if conf.FILE_KINDS and conf.FILE_STORAGE not in ("", *settings.STORAGES):
        yield checks.Error(
            f"AGENTS_FILE_STORAGE is {conf.FILE_STORAGE!r}, which STORAGES does not have.",
            hint="Add it to STORAGES, or remove the setting to keep files in the database.",
            id="agents_app.E007",
        )


def _missing_apps() -> Problems:
    needed = dict(NEEDED_APPS)
    if skilled := [slug for slug, agent in declared_agents.items() if agent.skills]:
        needed["skills_app"] = f"the skills of {', '.join(skilled)}"
    for app, purpose in needed.items():
        if not apps.is_installed(app):
            yield checks.Warning(
                f"{app} is not installed, and is needed for {purpose}.",
                hint=f'Add "{app}" to INSTALLED_APPS.',
                id="agents_app.W006",
            )


def _url_problems() -> Problems:
    if not getattr(settings, "ROOT_URLCONF", None):
        return
    try:
        reverse("agents_app:api-root")
    except NoReverseMatch:
        yield checks.Warning(
            "The URLs of agents_app are not included under their own namespace.",
            hint='Add path("ai/", include("agents_app.urls")) to the root URLconf.',
            id="agents_app.W007",
        )
        return
    if not _has_sign_in_page():
        yield checks.Warning(
            "The chat sends visitors to LOGIN_URL, which is no page of this project.",
            hint='Set LOGIN_URL to your sign-in page, or to "admin:login" if only staff chat.',
            id="agents_app.W012",
        )
    for path in filter(_hides_a_hosts_route, (SERVER_METADATA, RESOURCE_METADATA)):
        yield checks.Warning(
            f"The URLs of agents_app hide this project's own /{path}.",
            hint="List your route before agents_app.urls. MCP hosts can still sign in.",
            id="agents_app.W016",
        )


def _hides_a_hosts_route(path: str) -> bool:
    ours = []
    for entry in get_resolver().url_patterns:
        with suppress(Resolver404):
            # A route that catches every path is not meant for this one.
            if (match := entry.resolve(path)) and "well-known" in match.route:
                ours.append("agents_app" in match.app_names)
    return bool(ours) and ours[0] and not all(ours)


def _has_sign_in_page() -> bool:
    try:
        url = urlsplit(resolve_url(settings.LOGIN_URL or ""))
    except NoReverseMatch:
        return False
    if url.netloc:
        return True
    path = "/" + url.path.removeprefix(get_script_prefix()).removeprefix("/")
    # Django's middleware redirects to a path with a slash after it, or a language before it.
    paths = [path, f"{path}/"] if settings.APPEND_SLASH else [path]
    return any(is_valid_path(start + p) for p in paths for start in ("", f"/{get_language()}"))


def _celery_problems() -> Problems:
    celery = wakeups.celery_app.conf
    if not (celery.broker_url or celery.broker_write_url):
        yield checks.Warning(
            "No Celery app with a broker was loaded before Django's apps.",
            hint="Import your Celery app in the project's __init__.py, and set its broker URL.",
            id="agents_app.W008",
        )
    if celery.task_always_eager:
        yield checks.Warning(
            "Celery is eager, but runs are never executed eagerly: they wait for a worker.",
            hint="Start a worker. In tests, use agents_app.testing.run_until_idle().",
            id="agents_app.W009",
        )
    is_small = celery.worker_pool == "solo" or 0 < int(celery.worker_concurrency or 0) < SMALL_POOL
    if is_small and not conf.QUEUE:
        yield checks.Warning(
            "Each streaming turn takes one of the few slots in Celery's pool.",
            hint="Set AGENTS_QUEUE, and serve it with --pool threads --concurrency 200.",
            id="agents_app.W010",
        )


def _setting_problems() -> Problems:
    lazy = [name for name in Settings.__annotations__ if isinstance(getattr(conf, name), Promise)]
    return setting_problems(
        "AGENTS_",
        Settings,
        unknown_id="agents_app.W011",
        mistyped_id="agents_app.E008",
        exempt=[*lazy, "DATA_DIR"],  # The data folder is a setting of the bundled site.
    )
