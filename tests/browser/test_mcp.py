"""MCP servers in the admin and the chat page, against a server made with the official SDK."""

import re

import pytest
from mcp.server.mcpserver import Context, MCPServer
from playwright.sync_api import expect
from starlette.responses import Response

from agents_app.testing import Call
from benchmarks.stack.processes import wait_until
from tests.mcp import peers

from .support import HOSTILE, ChatPage

SEATS = [{"const": "w", "title": "Window"}, {"const": "a", "title": HOSTILE}]
FORM = {
    "type": "object",
    "required": ["mail", "guests", "seat"],
    "properties": {
        "mail": {"type": "string", "format": "email", "title": "Email", "description": HOSTILE},
        "guests": {"type": "integer", "minimum": 1, "default": 2, "title": "Guests"},
        "tip": {"type": "number", "title": "Tip"},
        "day": {"type": "string", "format": "date", "title": "Day"},
        "seat": {"type": "string", "oneOf": SEATS, "title": "Seat"},
        "extras": {
            "type": "array",
            "items": {"type": "string", "enum": ["cake", "wine"]},
            "maxItems": 1,
            "default": ["cake"],
        },
        "__proto__": {"type": "boolean", "default": True, "title": "Quiet table"},
    },
}
FILLED = {"mail": "a@example.com", "guests": 2, "tip": 1.5, "day": "2030-01-02", "seat": "w"}
FILLED |= {"extras": ["wine"], "__proto__": True}


@pytest.fixture(scope="module")
def diner():
    server, replies = MCPServer("Diner"), []

    @server.tool(description=f"Book a table. {HOSTILE}")
    async def book(ctx: Context) -> str:
        replies.append(await ctx.session.elicit_form(f"Who? {HOSTILE}", FORM, ctx.request_id))
        link = "https://diner.example@pay.example/deposit"
        replies.append(await ctx.session.elicit_url("Pay the deposit.", link, "1", ctx.request_id))
        return "Booked."

    server.tool(name="menu", description="List the dishes.")(lambda: "Soup")
    with peers.serve(server, "2025") as peer:
        peer.replies = replies
        yield peer


@pytest.fixture
def chat(site, page):
    """Of a superuser, whose servers do not outlast the test."""
    chat = ChatPage(page)
    page.set_viewport_size({"width": 1200, "height": 1100})
    page.route("**/favicon.ico", lambda route: route.fulfill())  # the admin has none
    page.on("dialog", lambda dialog: chat.problems.append(dialog.message))
    chat.sign_in(site, "host", staff=True)
    yield chat
    http = site.api("host").http
    for server in http.get("mcp-servers/").json()["results"]:
        http.delete(f"mcp-servers/{server['id']}/")
    assert chat.problems == []


def add(site, **server):
    return site.api("host").http.post("mcp-servers/", json=server).json()["state"]


def ask_to_book(site, chat, script, diner):
    server = {"name": "Diner", "url": diner.url, "id": "diner", "agents": ["assistant"]}
    assert add(site, **server, site_wide=True) == "ready"
    diner.replies.clear()
    script.on("Book", Call("tool_diner_book"), "All set.")
    chat.say("Book")
    expect(chat.page.get_by_text("“Diner” asks for input.")).to_be_visible()


def fill_in_and_be_refused(page):
    expect(page.get_by_text(f"Who? {HOSTILE}")).to_be_visible()
    for label, value in {"Email": "a@example.com", "Tip": "1.5", "Day": "2030-01-02"}.items():
        page.get_by_label(label).fill(value)
    page.get_by_label("Seat").select_option(label="Window")
    page.get_by_label("wine").check()
    page.get_by_role("button", name="Send answer").click()
    expect(page.locator(".ac-approval .ac-banner, .messagelist")).to_contain_text("too long")


def test_a_call_asks_twice_in_the_chat(site, chat, script, diner, tmp_path):
    page = chat.page
    ask_to_book(site, chat, script, diner)
    fill_in_and_be_refused(page)
    page.screenshot(path=tmp_path / "form.png")
    page.get_by_label("cake").uncheck()
    chat.button("Send answer").click()
    expect(page.get_by_role("link", name="Open pay.example")).to_be_visible()
    page.emulate_media(color_scheme="dark")
    page.screenshot(path=tmp_path / "link.png")
    chat.button("Decline").click()
    chat.expect_finished("All set.")
    answers = [(reply.action, reply.content) for reply in diner.replies]
    assert answers == [("accept", FILLED), ("decline", None)]


def test_only_the_owner_answers_in_the_admin(site, chat, script, diner, tmp_path):
    ask_to_book(site, chat, script, diner)
    page = chat.page
    page.goto(f"{site.url}/admin/agents_app/approval/")
    page.get_by_role("link", name="Read the question to answer").click()
    with page.context.browser.new_context() as elsewhere:
        other = ChatPage(elsewhere.new_page())
        other.sign_in(site, "onlooker", staff=True)
        other.page.goto(page.url)
        expect(other.page.get_by_label("Email")).to_be_disabled()
        expect(other.button("Send answer")).to_have_count(0)
    fill_in_and_be_refused(page)
    page.screenshot(path=tmp_path / "answer.png", full_page=True)
    page.get_by_label("cake").uncheck()
    chat.button("Send answer").click()
    expect(page.get_by_text("The answer was sent.")).to_be_visible()
    wait_until(lambda: diner.replies)
    assert diner.replies[0].content == FILLED


def test_staff_add_a_server_and_choose_its_tools(site, chat, diner, tmp_path):
    page, socket = chat.page, site.chat("guest", agent="desk")
    socket.sync()
    page.goto(f"{site.url}/admin/agents_app/mcpserver/add/")
    for label, value in {"Name:": "Cafe", "URL:": diner.url, "Id:": "Cafe!"}.items():
        page.get_by_label(label, exact=True).fill(value)
    page.get_by_label("Bearer token").fill("s3cret")
    chat.button("Save").click()
    expect(page.locator(".agents-badge")).to_have_text("ready")
    page.get_by_role("link", name="Give it to an agent").click()
    ((desk,),) = site.sql("SELECT id FROM agents_app_agentrecord WHERE slug = 'desk'")
    page.locator("#id_agent").select_option(str(desk))
    chat.button("Save").click()
    page.locator("#id_tools").get_by_label("menu").check()
    page.locator("#id_needs_approval").get_by_label("Every tool").check()
    page.screenshot(path=tmp_path / "tools.png", full_page=True)
    chat.button("Save").click()
    expect(page.get_by_text("Tools: menu. Need approval: all.")).to_be_visible()
    chat.button("Connect").click()
    expect(page.get_by_text("Cafe: ready.")).to_be_visible()
    page.screenshot(path=tmp_path / "server.png", full_page=True)
    while not (mcp := socket.until_type("cf_agent_mcp_servers")["mcp"])["tools"]:
        pass
    assert [(tool["serverId"], tool["name"]) for tool in mcp["tools"]] == [("cafe", "menu")]


def test_an_open_page_learns_that_the_users_server_needs_a_login(site, chat, tmp_path):
    def locked(app):
        refusal = Response(status_code=401, headers={"WWW-Authenticate": "Bearer"})
        return lambda scope, *io: (refusal if scope["type"] == "http" else app)(scope, *io)

    chat.agent = "desk"
    chat.say("Hello")
    chat.expect_finished("Re: Hello")
    with peers.serve(wrap=locked) as peer:
        server = {"name": HOSTILE, "url": peer.url, "id": "locked", "agents": ["desk"]}
        assert add(site, **server) == "authenticating"
    link = chat.page.get_by_role("link", name="Authorise")
    expect(link).to_have_attribute("href", re.compile(r"/authorise/\?next=%2Fchat%2Fdesk"))
    expect(chat.page.locator(".ac-authorise")).to_contain_text(HOSTILE)
    chat.page.screenshot(path=tmp_path / "notice.png")
    site.api("host").http.delete("mcp-servers/locked/")
    expect(link).to_have_count(0)
