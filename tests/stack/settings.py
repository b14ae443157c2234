"""Settings of the real processes that tests start: the site's own, plus the test app."""

from agentsite.settings import *  # noqa: F403
from agentsite.settings import INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "tests.shop"]
PASSWORD_HASHERS = ["tests.stack.hashers.QuickHasher"]
