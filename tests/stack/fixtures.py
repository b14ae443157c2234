"""Fixtures for real processes and a real browser; ``benchmarks.stack`` shows how to drive them.

A test that uses ``stack``, ``postgres``, ``browser`` or ``page`` is marked ``full`` for that.
"""

import os
from contextlib import contextmanager

import pytest

from benchmarks.stack import Embedded, MissingProgram, Postgres, Site, Stack
from benchmarks.stack.browser import chromium

SETTINGS = "tests.stack.settings"
# The tests of each of these folders share a site, so one process runs them all.
SHARING_A_SITE = {"browser", "chat", "durability"}


def unavailable(reason):
    """Skip on a developer's machine. In CI a skip would hide lost coverage, so fail."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@contextmanager
def needing_programs():
    try:
        yield
    except MissingProgram as error:
        unavailable(str(error))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures = set(getattr(item, "fixturenames", ()))
        if {"postgres", "browser"} & fixtures:
            item.add_marker(pytest.mark.full)
        if {"db", "transactional_db"} & fixtures or item.get_closest_marker("django_db"):
            item.add_marker(pytest.mark.database)
        folder = item.path.parent.name
        group = folder if folder in SHARING_A_SITE else f"{folder}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when != "teardown":
        for fixture in getattr(item, "funcargs", {}).values():
            if isinstance(fixture, Site):
                report.sections.append(("Process logs", fixture.logs()))
    return report


@pytest.fixture(scope="session")
def postgres():
    with needing_programs(), Postgres() as server:
        yield server


@pytest.fixture
def stack(postgres):
    """Production mode on a fresh database and Redis, with no process started yet."""
    with needing_programs(), Stack(postgres, settings=SETTINGS) as site:
        yield site


@pytest.fixture
def embedded():
    """Embedded mode in a fresh data folder; ``start_web()`` runs ``manage.py dev``."""
    with Embedded(settings=SETTINGS) as site:
        yield site


@pytest.fixture(scope="module")
def browser():
    """Per module, because Playwright keeps an event loop running in the test thread."""
    with needing_programs(), pytest.MonkeyPatch.context() as patch, chromium() as launched:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
        yield launched


@pytest.fixture
def page(browser):
    """A tab in a fresh profile; ``page.context.new_page()`` opens another."""
    with browser.new_context() as context:
        yield context.new_page()


def sign_in(page, url, username, password):
    page.goto(f"{url}/accounts/login/")
    page.get_by_label("Username").fill(username)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Sign in").click()
