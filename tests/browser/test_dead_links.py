"""What the page has taken and the server has not is sent once, or given back."""

import json
import re

import pytest
from playwright.sync_api import expect

from agents_app.testing import Call, Reply
from tests.stack.fixtures import sign_in

from .support import HALF, REFUND, REGISTER, ChatPage, states

GATE = "await new Promise((done) => (window.open_gate = () => done()));"


class Network:
    """Carries the sockets of every tab. Each direction can be made to lose frames in silence."""

    def __init__(self, context):
        self.up = self.down = True
        self.lost = []
        self._links = []
        context.route_web_socket("**/agents/**", self._carry)

    def _carry(self, link):
        server = link.connect_to_server()
        link.on_message(lambda text: server.send(text) if self.up else self.lost.append(text))
        server.on_message(lambda text: link.send(text) if self.down else self.lost.append(text))
        self._links.append(link)

    def die(self):
        self.up = self.down = False

    def mend(self):
        self.up = self.down = True
        self._links[-1].close(code=1000)

    def until_lost(self, page, frame_type):
        for _ in range(400):
            if any(json.loads(text)["type"] == frame_type for text in self.lost):
                return
            page.wait_for_timeout(50)
        pytest.fail(f"No {frame_type} among {self.lost}")


@pytest.fixture
def network(chat):
    network = Network(chat.page.context)
    chat.page.on("dialog", lambda dialog: dialog.accept())
    chat.page.reload()
    return network


@pytest.fixture
def greeted(chat, network):
    chat.say("Hello")
    chat.expect_finished("Re: Hello")
    return chat


def not_sent(chat):
    return chat.page.get_by_text("Not sent yet")


def kept(chat):
    return chat.page.evaluate("localStorage.length")


def turns_of(site, username):
    query = "SELECT count(*) FROM agents_app_run r JOIN auth_user u ON u.id = r.owner_id"
    return site.sql(f"{query} WHERE kind = 'turn' AND username = %s", username)[0][0]


def attach(chat):
    file = {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"Some notes"}
    chat.page.locator("input[type=file]").set_input_files(file)
    expect(chat.page.locator(".ac-tray [data-state=ready]")).to_have_count(1)


def age(chat, hours):
    chat.page.evaluate(
        """(hours) => Object.entries(localStorage).forEach(([key, text]) => {
          const entry = JSON.parse(text);
          localStorage.setItem(key, JSON.stringify({...entry, at: entry.at - hours * 3600e3}));
        })""",
        hours,
    )


@pytest.mark.parametrize("arrives", [False, True], ids=["lost", "unconfirmed"])
@pytest.mark.parametrize("then", ["reconnect", "reload", "close", "switch"])
def test_a_message_over_a_dead_link_is_sent_once(greeted, network, site, tmp_path, then, arrives):
    chat, username, url = greeted, greeted.username, greeted.page.url
    attach(chat)
    network.up, network.down = arrives, False
    chat.say("Important")
    expect(not_sent(chat)).to_be_visible()
    if then == "reconnect":
        chat.photograph(tmp_path / "page")
        network.mend()
    network.up = network.down = True
    if then == "reload":
        chat.page.reload()
    if then == "close":
        chat.page.close()
        chat = ChatPage(chat.page.context.new_page(), problems=chat.problems)
        chat.page.goto(url)
    if then == "switch":
        chat.page.get_by_role("link", name="New chat").click()
        chat.page.wait_for_function("localStorage.length === 0")
        chat.page.get_by_role("link", name="Hello").click()

    chat.expect_finished("Re: Hello", "Re: Important")
    expect(chat.page.get_by_role("link", name="notes.txt")).to_have_count(1)
    expect(chat.input).to_have_value("")
    assert (turns_of(site, username), kept(chat)) == (2, 0)


def test_the_page_notices_a_dead_link_by_itself(greeted, network):
    network.die()
    greeted.say("Anyone?")
    expect(not_sent(greeted)).to_be_visible()
    network.up = network.down = True
    greeted.expect_finished("Re: Hello", "Re: Anyone?")


def test_a_new_chat_begun_while_the_server_is_down_is_sent_later(chat, site, tmp_path):
    site.processes[-1].kill()
    try:
        chat.say("While you were out")
        expect(not_sent(chat)).to_be_visible()
        chat.page.get_by_role("link", name="New chat").click()
        reminder = chat.page.get_by_text("Something in “While you were out” has not been sent.")
        expect(reminder).to_be_visible()
        chat.photograph(tmp_path / "page")
    finally:
        site.start_web()
    expect(reminder).to_be_hidden()
    chat.page.get_by_role("link", name="While you were out").click()
    chat.expect_finished("Re: While you were out")
    chat.problems[:] = [problem for problem in chat.problems if "net::ERR_" not in problem]


def test_an_embedded_chat_sends_its_own_and_leaves_other_conversations_alone(greeted, network):
    def embed(route):
        response = route.fetch()
        route.fulfill(response=response, body=response.text().replace("whole-page", "embedded"))

    chat, url = greeted, greeted.page.url
    network.die()
    chat.say("Here")
    chat.page.get_by_role("link", name="New chat").click()
    chat.say("Elsewhere")
    chat.page.goto("about:blank")  # or a socket that opens late would still send it
    network.up = network.down = True
    chat.page.context.grant_permissions(["local-network-access"])
    chat.page.route(url, embed)
    chat.page.goto(url)
    chat.expect_finished("Re: Hello", "Re: Here")
    assert kept(chat) == 1
    assert "Elsewhere" not in chat.page.content()


def test_a_queued_message_is_not_called_unsent(chat, script):
    release = script.held("First")
    chat.say("First")
    expect(chat.answers).to_have_text([HALF])
    chat.say("Second")
    chat.page.wait_for_function("localStorage.length === 0")
    expect(chat.page.get_by_text("Queued")).to_be_visible()
    release.set()


def test_a_message_that_waited_too_long_is_given_back_until_it_is_sent(greeted, network, site):
    chat = greeted
    attach(chat)
    network.die()
    chat.say("Sell everything")
    age(chat, hours=2)
    network.up = network.down = True
    chat.page.reload()
    expect(chat.page.get_by_role("alert")).to_contain_text("waited for over an hour")
    for _view in ("live", "reloaded"):
        expect(chat.input).to_have_value("Sell everything")
        expect(chat.page.locator(".ac-tray")).to_contain_text("notes.txt")
        chat.page.reload()
    chat.page.get_by_role("link", name="New chat").click()
    chat.page.get_by_role("link", name="Something in “Hello” has not been sent.").click()
    expect(chat.input).to_have_value("Sell everything")
    assert turns_of(site, chat.username) == 1
    chat.input.press("Enter")
    chat.expect_finished("Re: Hello", "Re: Sell everything")
    assert kept(chat) == 0


def test_a_message_turned_away_while_another_chat_is_open_is_given_back(chat, network):
    chat.agent = "wary"
    network.die()
    chat.say("My password is x")
    expect(not_sent(chat)).to_be_visible()
    network.up = network.down = True
    chat.page.get_by_role("link", name="New chat").click()
    expect(chat.page.get_by_role("alert")).to_have_text("Leave your password out.")
    chat.page.get_by_role("link", name="has not been sent").click()
    expect(chat.input).to_have_value("My password is x")


def test_a_refused_message_outlives_a_reload_until_it_is_erased(greeted):
    greeted.say("\x1f")
    expect(greeted.page.get_by_role("alert")).to_have_text("The message is empty.")
    greeted.page.reload()
    expect(greeted.input).to_have_value("\x1f")
    greeted.input.fill("")
    assert kept(greeted) == 0


@pytest.mark.parametrize("arrives", [False, True], ids=["lost", "queued"])
def test_an_unsent_message_can_be_withdrawn(chat, network, script, arrives):
    release = script.held("First")
    chat.say("First")
    expect(chat.answers).to_have_text([HALF])
    network.up, network.down = arrives, False
    chat.say("Second")
    expect(not_sent(chat)).to_be_visible()
    network.die()
    chat.button("Withdraw").click()
    expect(chat.page.get_by_text("Withdrawing…")).to_be_visible()
    network.mend()
    expect(chat.input).to_have_value("Second")
    expect(chat.questions).to_have_text(["First"])
    release.set()


def test_another_user_of_the_browser_neither_sees_nor_sends_it(greeted, network, site):
    chat, url, stranger = greeted, greeted.page.url, f"{greeted.username}-next"
    network.die()
    chat.say("My secret")
    network.up = network.down = True
    other = ChatPage(chat.page.context.new_page(), problems=chat.problems)
    stale = network._links[-1]
    other.page.context.clear_cookies()
    other.sign_in(site, stranger)
    stale.close(code=1000)
    expect(chat.page.get_by_role("alert")).to_contain_text("Someone else has signed in")
    other.page.goto(url)
    other.say("Mine")
    other.expect_finished("Re: Mine")
    assert "My secret" not in other.page.content()
    assert turns_of(site, stranger) == 1

    other.page.context.clear_cookies()
    sign_in(other.page, site.url, chat.username, site.user(chat.username))
    other.page.wait_for_url("**/chat/")
    other.page.goto(url)
    other.expect_finished("Re: Hello", "Re: My secret")
    # A list that is read while there is no cookie is refused, which Chromium logs.
    chat.problems[:] = [problem for problem in chat.problems if "401" not in problem]


def test_without_storage_a_message_lasts_as_long_as_its_tab(chat, network):
    chat.page.add_init_script(
        "Object.defineProperty(window, 'localStorage', {get() { throw new Error('Denied'); }})"
    )
    chat.page.reload()
    network.die()
    chat.say("Hello")
    expect(not_sent(chat)).to_be_visible()
    network.up = network.down = True
    chat.page.get_by_role("link", name="New chat").click()
    chat.page.get_by_role("navigation").get_by_role("link", name="Hello").click()
    chat.expect_finished("Re: Hello")


@pytest.mark.parametrize(
    ("choice", "state", "arrives"), [("Approve", "Done", True), ("Deny", "Denied", False)]
)
def test_a_decision_is_not_called_sent_until_it_is(
    chat, network, script, tmp_path, choice, state, arrives
):
    script.on("Refund", Reply(calls=[REFUND]), "Settled")
    chat.say("Refund")
    chat.page.get_by_role("textbox", name="Reason").fill("Because")
    network.up, network.down = arrives, False
    chat.button(choice).click()
    expect(chat.page.get_by_text("has not confirmed your decision")).to_be_visible()
    expect(chat.page.locator(".ac-approval strong")).to_have_text("Sending your decision…")
    chat.page.screenshot(path=tmp_path / "page.png")
    network.up = network.down = True
    chat.page.reload()
    chat.expect_finished("Settled")
    chat.page.wait_for_function("localStorage.length === 0")
    expect(states(chat)).to_have_text([state])
    expect(chat.page.locator(".ac-approval")).to_contain_text("Because")
    expect(chat.page.locator(".ac-banner:visible")).to_have_count(0)


def test_an_old_decision_is_asked_for_again(chat, network, script):
    script.on("Refund", Reply(calls=[REFUND]), "Settled")
    chat.say("Refund")
    expect(chat.button("Approve")).to_be_visible()
    network.die()
    chat.button("Approve").click()
    age(chat, hours=2)
    network.up = network.down = True
    chat.page.reload()
    expect(chat.page.locator(".ac-approval")).to_contain_text("waited for over an hour")
    chat.button("Approve").click()
    chat.expect_finished("Settled")


def test_stop_arrives_after_the_chat_is_left(chat, network, script):
    script.held("Endless")
    chat.say("Endless")
    expect(chat.answers).to_have_text([HALF])
    network.die()
    chat.button("Stop").click()
    expect(chat.page.get_by_text("has not confirmed your request to stop")).to_be_visible()
    network.up = network.down = True
    chat.page.get_by_role("link", name="New chat").click()
    chat.page.wait_for_function("localStorage.length === 0")
    chat.page.go_back()
    expect(chat.page.get_by_role("article").get_by_text("Stopped")).to_be_visible()


def test_a_tools_result_outlives_a_reload_and_the_tool_runs_once(chat, network, script):
    script.on("Where", Reply(calls=[Call("ask_map")]), "In Oslo")
    chat.page.evaluate(REGISTER.replace('"locate"', '"ask_map"').replace("ran.push(name);", GATE))
    chat.say("Where")
    chat.page.wait_for_function("'open_gate' in window")
    network.die()
    chat.page.evaluate("open_gate()")
    network.until_lost(chat.page, "cf_agent_tool_result")
    network.up = network.down = True
    chat.page.reload()
    chat.expect_finished("In Oslo")  # this page has no tools


def test_a_rename_and_a_clear_over_a_dead_link_say_that_they_failed(greeted, network):
    chat, page = greeted, greeted.page
    hung = []
    page.route(re.compile("/conversations/.+/$"), lambda route: hung.append(route.request))
    page.get_by_role("link", name="Hello").hover()
    chat.button("Rename “Hello”").click()
    page.get_by_role("textbox", name="Title").fill("New title")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("alert")).to_contain_text("could not be reached", timeout=30_000)
    expect(page.get_by_role("textbox", name="Title")).to_have_value("New title")
    assert len(hung) == 1
    page.keyboard.press("Escape")

    network.die()
    chat.button("Clear").click()
    chat.button("Clear messages").click()
    network.mend()
    expect(dialog.get_by_role("alert")).to_contain_text("could not be reached")
    expect(chat.questions).to_have_text(["Hello"])


@pytest.mark.parametrize("arrived", [False, True])
def test_an_edit_outlasts_a_dead_link_and_is_made_once(greeted, network, arrived):
    chat = greeted
    chat.button("Edit message").click()
    chat.page.get_by_role("textbox", name="Edit your question").fill("Hi")
    network.up, network.down = arrived, False
    chat.button("Save and send").click()
    expect(chat.page.get_by_text("Not sent yet")).to_be_visible()
    expect(chat.questions).to_have_text(["Hi"])
    network.mend()
    chat.expect_finished("Re: Hi")
    expect(chat.page.locator(".ac-versions:visible")).to_have_text(["2/2"])
