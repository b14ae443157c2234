"""One embedded server and one scripted model for the package, and a signed-in tab for each test."""

import secrets

import pytest
from playwright.sync_api import expect

from agents_app.testing import ScriptedModel
from benchmarks.stack import Embedded
from tests.stack.fixtures import SETTINGS

from .support import ChatPage, Script

expect.set_options(timeout=20_000)


@pytest.fixture(scope="package")
def script():
    script = Script()
    with ScriptedModel(respond=script.respond, title=script.title) as model:
        script.env = {"AGENTS_MODEL": "scripted", "OPENAI_BASE_URL": model.base_url}
        yield script


@pytest.fixture(scope="package")
def site(script):
    with Embedded(settings=SETTINGS, env=script.env) as site:
        site.start_web()
        yield site


@pytest.fixture
def chat(site, script, page):
    script.replies.clear()
    chat = ChatPage(page, agent="desk")
    chat.sign_in(site, f"user-{secrets.token_hex(3)}")
    yield chat
    assert chat.problems == []


@pytest.fixture
def phone(site, script, browser):
    """As ``chat``, with a touch screen, in a time zone that is not the server's."""
    script.replies.clear()
    size = {"width": 390, "height": 700}
    with browser.new_context(has_touch=True, viewport=size, timezone_id="Asia/Kathmandu") as device:
        chat = ChatPage(device.new_page(), agent="desk")
        chat.sign_in(site, f"user-{secrets.token_hex(3)}")
        yield chat
        assert chat.problems == []
