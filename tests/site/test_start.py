"""A process that starts after a crash must not first load features that nobody is using."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.full

OPTIONAL = {
    "anthropic",
    "charset_normalizer",
    "genai_prices",
    "httpcore2",
    "httpx2",
    "jsonschema",
    "mammoth",
    "mcp",
    "numpy",
    "openai",
    "PIL",
    "pptx",
    "prometheus_client",
    "pypdfium2",
    "python_calamine",
}
VIEWS = {"agentsite.urls", "rest_framework.views", "drf_spectacular.openapi"}

# What `celery worker` does before it connects to the broker.
WORKER = "from agentsite.celery import app; app.Worker(quiet=True)"
WEB = "import agentsite.asgi"


def imported_by(code, folder):
    env = {name: value for name, value in os.environ.items() if name != "CELERY_SKIP_CHECKS"}
    env |= {"DJANGO_SETTINGS_MODULE": "agentsite.settings", "AGENTS_DATA_DIR": str(folder)}
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    return set(subprocess.check_output(command, env=env, text=True).split())


@pytest.mark.parametrize(
    ("code", "needed", "unwanted"),
    [
        pytest.param(WORKER, "aiohttp", VIEWS | {"markdown_it", "nh3"}, id="worker"),
        pytest.param(WEB, "agents_app.chat.consumer", VIEWS | {"aiohttp"}, id="web"),
    ],
)
def test_a_process_starts_without_heavy_modules(code, needed, unwanted, tmp_path):
    modules = imported_by(code, tmp_path)

    assert needed in modules
    assert modules & (OPTIONAL | unwanted) == set()
