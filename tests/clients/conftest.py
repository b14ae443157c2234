import re
from uuid import uuid4

import pytest

from benchmarks.stack import Stack
from tests.chat.support import script_fixture
from tests.stack.fixtures import SETTINGS, needing_programs

from .support import VERSIONS, driving, install

# To the probe that the hook sends when it mounts.
ANSWER = re.compile("<.*cf_agent_stream_(resume_none|resuming)")


script = script_fixture("package")


@pytest.fixture(scope="package")
def site(postgres, script):
    env = script.env | {"AGENTS_MAX_ATTEMPTS": "2", "AGENTS_RETRY_BACKOFF": "0.01"}
    with needing_programs(), Stack(postgres, settings=SETTINGS, env=env) as stack:
        stack.start_web()
        stack.start_worker()
        yield stack


@pytest.fixture(scope="package", params=VERSIONS)
def driver(request, site):
    install()
    with driving(request.param, site.url) as driver:
        yield driver


@pytest.fixture
def name():
    return uuid4().hex


@pytest.fixture
def load(driver, site, name):
    """Loads the page of this test's conversation, in place of the one that was open."""

    def load():
        driver.do("open", "cashier", name, site.token(), "Lisbon")
        driver.until(lambda shown: shown["state"] and any(map(ANSWER.match, driver.do("frames"))))
        return driver

    return load


@pytest.fixture
def client(load):
    return load()
