import pytest
from django.conf import settings

from agentsite import collector
from benchmarks.stack.migrated import copy_migrated

pytest_plugins = ["tests.stack.fixtures"]

PASSWORD = "correct horse"


def pytest_collection_finish():
    # Each test client would list every static file. Tests of serving them start real processes.
    settings.SERVESTATIC_USE_FINDERS = settings.SERVESTATIC_USE_STATIC_ROOT = False
    collector.settle()


@pytest.fixture(scope="session")
def django_db_keepdb():
    """On SQLite, the test database starts as a copy of a migrated one."""
    if settings.EMBEDDED:
        copy_migrated(settings.DATABASES["default"]["TEST"]["NAME"])
    return settings.EMBEDDED


@pytest.fixture
def owner(django_user_model):
    """The user whose conversations a test is about."""
    return django_user_model.objects.create_user("owner", password=PASSWORD)


@pytest.fixture
def outsider(django_user_model):
    """A signed-up user who must see nothing of the owner's."""
    return django_user_model.objects.create_user("outsider", password=PASSWORD)


@pytest.fixture
def staff(django_user_model):
    """A superuser, for the admin."""
    return django_user_model.objects.create_superuser("staff", password=PASSWORD)


@pytest.fixture(autouse=True)
def _forget_agents_declared_by_a_test():
    from agents_app.agents.base import declared_agents

    before = dict(declared_agents)
    yield
    for slug in declared_agents.keys() - before.keys():
        if slug.startswith("test-") or "<locals>" in declared_agents[slug].__qualname__:
            del declared_agents[slug]
