import json
from base64 import b64encode
from urllib.parse import quote

import pytest
from django.db import OperationalError, connection

from agents_app.models import Conversation, Message

from .conftest import answered, refusal


def body(**fields):
    return json.dumps({"agent": "helper", "input": "Hello", **fields})


BODIES = {
    "malformed": ('{"agent": ', 400, None, "not valid JSON"),
    "not UTF-8": (b'{"input": "\xff"}', 400, None, "not valid JSON"),
    "huge number": ('{"input": %s}' % ("9" * 5000), 400, None, "not valid JSON"),
    "array": ("[]", 400, None, "JSON object"),
    "null": ("null", 400, None, "JSON object"),
    "no body": ("", 400, "agent", "required"),
    "deep": ("[" * 100 + "]" * 100, 413, None, "deeper than 64"),
    "very deep": ("[" * 200_000, 413, None, "deeper than 64"),
    "large": (" " * 8_000_001, 413, None, "8000000 bytes"),
    "long": (body(input="x" * 200_001), 413, "input", "200000"),
    "empty": (body(input=" \n"), 400, "input", "empty"),
    "number": (body(input=5), 400, "input", "must be text"),
    "null input": (body(input=None), 400, "input", "null"),
    "list of agents": (body(agent=["helper"]), 400, "agent", "must be text"),
    "unknown agent": (body(agent="nobody"), 404, "agent", "nobody"),
    "unstorable agent": (body(agent="\0\ud800"), 404, "agent", "no agent"),
    "empty name": (body(conversation=""), 400, "conversation", "1 to 128"),
    "unstorable name": (body(conversation="\0\ud800"), 400, "conversation", "control codes"),
}


@pytest.mark.parametrize("case", BODIES)
def test_a_bad_body_is_refused_with_its_cause(api, case):
    sent, status, field, cause = BODIES[case]
    response = api.post("runs/", sent)
    assert refusal(response)[::2] == (status, field)
    assert cause in response.json()["error"]["message"]
    assert not Conversation.objects.exists()


def test_unstorable_characters_in_a_message_are_replaced(api):
    assert api.submit("a\0b\ud800").status_code == 202
    assert Message.objects.get().parts[0]["text"] == "a\ufffdb\ufffd"


def test_other_methods_and_media_types_are_refused(api):
    assert refusal(api.delete("runs/")) == (405, "method_not_allowed", None)
    assert refusal(api.post("runs/", "a=b", "text/plain")) == (415, "unsupported_media_type", None)
    assert api.options("runs/").status_code == 200


@pytest.mark.parametrize("wait", ["soon", "-1", "nan", "inf", "%00"])
def test_a_bad_wait_starts_nothing(api, wait):
    assert refusal(api.submit(path=f"runs/?wait={wait}")) == (400, "invalid", "wait")
    assert not Conversation.objects.exists()


def test_bad_headers_are_named(api, owner):
    response = api.submit(headers={"Idempotency-Key": "k" * 129})
    assert refusal(response) == (400, "invalid", "Idempotency-Key")
    path = f"runs/{answered(owner).id}/events/"
    for value in ("abc", "-1", "²", "999", "9" * 5000):
        response = api.get(path, headers={"Last-Event-ID": value})
        assert refusal(response) == (400, "invalid", "Last-Event-ID")


def test_odd_text_in_any_path_or_query_is_never_a_server_error(api, owner):
    messages = f"conversations/{answered(owner).conversation_id}/messages/"
    lists = ("agents/", "runs/", "conversations/", messages)
    templates = [
        *(f"runs/?{name}=@" for name in ("cursor", "limit", "format")),  # as in every list
        *(f"runs/?{name}=@" for name in ("agent", "status", "conversation", "conversation_id")),
        *(f"{messages}?{name}=@" for name in ("limit", "before", "html")),
        "conversations/?agent=@",
        *("agents/@/", "runs/@/", "runs/@/events/", "conversations/@/"),
        *("/agents/@/a/get-messages", "/agents/helper/@/get-messages"),
    ]
    odd = ["%00", "%ED%A0%80", "%FF", "9" * 400, "-1", "0001-01-01T00:00%2B14:00"]
    cursors = [quote(b64encode(f"{key}={text}".encode())) for text in odd for key in "po"]
    paths = [template.replace("@", text) for template in templates for text in odd]
    for path in paths + [f"{path}?cursor={cursor}" for path in lists for cursor in cursors]:
        response = api.get(path)
        assert response.status_code == 200 or refusal(response)[0] in (400, 404), path


def test_a_database_outage_is_a_503(api):
    def down(*args):
        raise OperationalError("connection to db.internal refused")

    with connection.execute_wrapper(down):
        response, health = api.submit(), api.get("/healthz")
    assert refusal(response) == (503, "unavailable", None)
    assert response["Retry-After"] == "5"
    assert (health.status_code, health.json()["database"]) == (503, "down")
    assert "db.internal" not in response.text + health.text
