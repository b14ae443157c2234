import subprocess
import sys

import pytest

# No plugin but the two that the tests need, and tables made straight from the models.
OPTIONS = (
    "-q --disable-plugin-autoload -p pytest_django.plugin -p pytest_timeout -p no:cacheprovider "
    "--no-migrations --ds=tests.api.host_settings"
)


@pytest.mark.full
def test_the_api_behaves_the_same_whatever_the_hosts_settings(pytestconfig):
    """In a new process, because DRF reads its settings as classes are defined."""
    # An empty environment keeps it on SQLite, away from this process's test database.
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *OPTIONS.split(), "tests/api/under_a_host.py"],
        cwd=pytestconfig.rootpath,
        env={},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
