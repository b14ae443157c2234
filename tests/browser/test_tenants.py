import pytest
from playwright.sync_api import expect

from agents_app.testing import Reply, ScriptedModel
from benchmarks.stack import Embedded

from .support import HOST, ChatPage


@pytest.fixture
def site():
    def echo(body):
        if body["messages"][-1]["content"] == "Hold [card]":
            return Reply("Let me look at that.", stall_after=2)
        return body["messages"][0]["content"]

    with ScriptedModel(respond=echo) as model:
        env = {"AGENTS_MODEL": "scripted", "OPENAI_BASE_URL": model.base_url}
        with Embedded(settings="tests.browser.tenant_settings", env=env) as site:
            site.start_web()
            yield site


def test_the_tag_carries_a_tenant_and_a_context_and_the_page_keeps_tenants_apart(
    site, page, tmp_path
):
    zone = {"timezoneId": "Asia/Tokyo"}
    page.context.new_cdp_session(page).send("Emulation.setTimezoneOverride", zone)
    chat = ChatPage(page, agent="helpdesk")
    chat.sign_in(site, "ann")
    page.goto(f"{site.url}/ticket/")
    page.evaluate(f"{HOST}.setContext(() => ({{ticket: 8}}))")
    chat.say("Card 4111")
    expect(chat.answers).to_contain_text(["acme {'ticket': 7} {'ticket': 8} Asia/Tokyo"])
    expect(chat.button("Regenerate")).to_be_visible()

    chat.say("Hold 4111")
    expect(chat.questions).to_have_text(["Card [card]", "Hold [card]"])
    chat.button("Stop").click()
    chat.say("It is hunter2")
    expect(page.get_by_text("Never send a password.")).to_be_visible()
    expect(chat.input).to_have_value("It is hunter2")
    page.wait_for_function("() => !localStorage.length")
    page.screenshot(path=tmp_path / "tag.png")

    page.goto(f"{site.url}/chat/")
    expect(page.get_by_text("Your conversations will appear here.")).to_be_visible()
    page.locator(".ac-tenants summary").click()
    page.get_by_role("link", name="Acme Ltd").click()
    page.get_by_role("link", name="Card [card]").click()
    expect(page).to_have_url(f"{site.url}/chat/helpdesk/default/?tenant=acme")
    expect(chat.questions).to_have_count(2)
    page.locator(".ac-tenants summary").click()
    page.screenshot(path=tmp_path / "page.png")
    assert chat.problems == []


def test_reminders_keep_to_their_tenant_and_to_an_embedded_conversation(site, page):
    chat = ChatPage(page)
    chat.sign_in(site, "ann")
    places = {"Here": {}, "There": {"conversation": "other"}, "Away": {"tenant": "globex"}}
    for text, place in places.items():
        body = {"agent": "helpdesk", "input": text, "tenant": "acme", "delay": 9000, **place}
        site.api("ann").http.post("schedules/", json=body).raise_for_status()
    for path, listed in [("ticket/", ["Here"]), ("chat/?tenant=acme", ["Here", "There"])]:
        page.goto(f"{site.url}/{path}")
        chat.button("Reminders").click()
        expect(page.get_by_role("dialog").locator("[data-ref=text]")).to_have_text(listed)
