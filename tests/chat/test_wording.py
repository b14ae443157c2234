"""The page, and the errors that reach it, use the user's words and not ours."""

import ast
import re
from pathlib import Path

import agents_app

PACKAGE = Path(agents_app.__file__).parent
JARGON = re.compile(
    r"\b(tokens?|csrf|inject\w*|(web)?sockets?|frames?|origins?|payloads?|idempoten\w*|leases?"
    r"|workers?|hooks?|tenants?|mcp|oauth|schemas?|stream\w*|contexts?|guards?|turns?|endpoints?"
    r"|slugs?|compact\w*|exceptions?|steering)\b",
    re.IGNORECASE,
)
# Whose messages a socket, an upload or a failed answer can bring to the page.
SOURCES = ["auth", "chat", "engine", "files", "llm", "memory", "services", "turns", "usage"]
# What the page never calls.
ELSEWHERE = (
    "chat/rpc.py",
    "services/calls.py",
    "services/datasets.py",
    "services/incidents.py",
    "services/mcp_",
    "services/schedules.py",
    "services/tenant_data.py",
    "services/tickets.py",
    "services/waiting.py",
    "turns/ending_hooks.py",
    "turns/output_schemas.py",
)
FOR_PROGRAMMERS = {
    # The page sends nothing that these refuse.
    "Sign in, or give a valid token.",
    "The frame",
    "Frames must be JSON text, not binary.",
    "A frame must be a JSON object with a “type”.",
    "Frames of the type “%s” are not understood.",
    "More than %d frames in a second.",
    "“steering” must be one of: %s.",
    "This socket is for another tenant. Give “tenant” in its URL.",
    "A tool cannot wait for a turn of its own conversation: that turn waits for it.",
    "The model's output did not match its schema.",
    # These refuse what a host page's own script has set.
    "The context",
    "The context has %(size)d characters; the limit is %(limit)d.",
    "“context” must be a JSON object.",
    "“context” must hold only JSON values: %s.",
}
EVERYDAY = {"Its pages or frames after number %d were not read."}
TRANSLATED = re.compile(
    r"""{% translate (["'])(.*?)\1|{% blocktranslate.*?%}(.*?){% endblocktranslate""", re.DOTALL
)


def messages_in(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Call) and re.fullmatch(
            "_|n?gettext.*", getattr(node.func, "id", "")
        ):
            yield from (arg.value for arg in node.args if isinstance(arg, ast.Constant))


def has_jargon(text):
    return JARGON.search(re.sub(r"%\(\w+\)|{\w+}|{{.*?}}", "", text))


def test_the_pages_own_text():
    templates = (PACKAGE / "templates/agents_app/chat").glob("*.html")
    texts = [a or b for path in templates for _, a, b in TRANSLATED.findall(path.read_text())]
    assert "You are signed out." in texts
    assert [text for text in texts if has_jargon(text)] == []


def test_the_errors_that_reach_the_page():
    paths = [path for folder in SOURCES for path in (PACKAGE / folder).rglob("*.py")]
    found = {
        message
        for path in paths
        if not path.relative_to(PACKAGE).as_posix().startswith(ELSEWHERE)
        for message in messages_in(path)
        if has_jargon(message)
    }
    assert found == FOR_PROGRAMMERS | EVERYDAY
