"""The site's settings, on throwaway storage and deaf to the developer's own environment.

SQLite by default; PostgreSQL and Redis when `make test-full` sets TEST_DATABASE_URL and
TEST_REDIS_URL.
"""

import atexit
import os
import shutil
import tempfile

for _name in list(os.environ):
    if _name.startswith(("AGENTS_", "SKILLS_", "OPENAI_", "CELERY_")) or _name in {
        "ALLOWED_HOSTS",
        "CSRF_TRUSTED_ORIGINS",
        "DATABASE_URL",
        "DEBUG",
        "REDIS_URL",
        "SECURE_COOKIES",
    }:
        del os.environ[_name]

_data_dir = tempfile.mkdtemp(prefix="agents-tests-")
atexit.register(shutil.rmtree, _data_dir, ignore_errors=True)
os.environ.update(AGENTS_DATA_DIR=_data_dir, SECRET_KEY="only-for-tests")

# Parallel test processes share one Redis, so each takes its own database and channel prefix.
_process = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
if "TEST_DATABASE_URL" in os.environ:
    os.environ["DATABASE_URL"] = os.environ["TEST_DATABASE_URL"]
    os.environ["REDIS_URL"] = f"{os.environ['TEST_REDIS_URL']}/{_process}"

from agentsite.settings import *  # noqa: E402, F403
from agentsite.settings import CHANNEL_LAYERS, DATABASES, EMBEDDED, INSTALLED_APPS  # noqa: E402

# The quickstart has its reader add an app whose label is that of the tests' own.
INSTALLED_APPS = [*(app for app in INSTALLED_APPS if app != "shop"), "tests.shop"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

if EMBEDDED:
    # A file, because the engine's threads each open their own connection.
    DATABASES["default"]["TEST"] = {"NAME": f"{_data_dir}/test.sqlite3"}
    DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"
else:
    CHANNEL_LAYERS["default"]["CONFIG"]["prefix"] = f"tests{_process}"
