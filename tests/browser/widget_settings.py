from tests.stack.settings import *  # noqa: F403

ROOT_URLCONF = "tests.browser.widget_site"
