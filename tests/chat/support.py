"""A model that many tests share, and shorthands for reading frames."""

import json
import threading
from collections import defaultdict
from uuid import uuid4

import pytest
from websockets.exceptions import ConnectionClosed

from agents_app.testing import Reply, ScriptedModel

RESPONSE = "cf_agent_use_chat_response"
SNAPSHOT = "cf_agent_chat_messages"
PROBE = "cf_agent_stream_resume_request"
OFFER = "cf_agent_stream_resuming"
ACK = "cf_agent_stream_resume_ack"
PENDING = "cf_agent_stream_pending"
NOTHING = "cf_agent_stream_resume_none"
RECOVERING = "cf_agent_chat_recovering"
UPDATED = "cf_agent_message_updated"
APPROVAL = "cf_agent_tool_approval"
RESULT = "cf_agent_tool_result"
CLEAR = "cf_agent_chat_clear"
STATE = "cf_agent_state"
ERROR = "agents_error"


def words(count):
    return " ".join(f"w{number}" for number in range(count))


STORY = words(20)
HALF = words(10)


class Script:
    """Each question has its own answers, so tests that share a server cannot disturb each other."""

    def __init__(self):
        self.model = ScriptedModel(respond=self._respond)
        self.requests = defaultdict(list)  # the messages of each request, by question
        self._answers = {}

    @property
    def env(self):
        return {"AGENTS_MODEL": "scripted", "OPENAI_BASE_URL": self.model.base_url}

    def question(self, *answers):
        """A new question, which gets these answers in order and then the last one for ever."""
        question = f"Question {uuid4().hex}"
        self._answers[question] = answers
        return question

    def held(self, after=10, text=STORY, **options):
        """A question whose answer pauses after some words, and the event that lets it go on."""
        go = threading.Event()
        return self.question(Reply(text, hold=(after, go), **options), text), go

    def break_off(self, chat, then):
        """Start a turn whose model hangs up halfway. Returns the question and the request's id."""
        go = threading.Event()
        question = self.question(Reply(STORY, hold=(10, go), cut_after=10), then)
        request = chat.send_message(question)
        chat.until_text(HALF)
        go.set()
        return question, request

    def _respond(self, body):
        asked = [message["content"] for message in body["messages"] if message["role"] == "user"]
        question = next(text for text in reversed(asked) if text in self._answers)
        self.requests[question].append(body["messages"])
        answers = self._answers[question]
        return answers[min(len(self.requests[question]), len(answers)) - 1]


def script_fixture(scope):
    @pytest.fixture(scope=scope)
    def script():
        script = Script()
        with script.model:
            yield script

    return script


def user_message(text, id=None):
    return {"id": id or uuid4().hex, "role": "user", "parts": [{"type": "text", "text": text}]}


def texts(messages):
    return ["".join(p["text"] for p in m["parts"] if p["type"] == "text") for m in messages]


def calls_in(messages):
    return [part for message in messages for part in message["parts"] if "toolCallId" in part]


def effects(site, key):
    return site.sql("SELECT count(*) FROM shop_effect WHERE key = %s", key)[0][0]


def types(frames):
    return [frame["type"] for frame in frames]


def responses(chat, request):
    return [f for f in chat.frames if f["type"] == RESPONSE and f["id"] == request]


def seqs(chat, request):
    return [frame["seq"] for frame in responses(chat, request) if "seq" in frame]


def recovering_flags(chat):
    return [frame["recovering"] for frame in chat.frames if frame["type"] == RECOVERING]


def finish(chat, request):
    """Read to the end of a turn and the snapshot after it. Returns the terminal frame."""
    ending = chat.until_done(request)
    chat.sync()
    return ending


def until_stored(chat, text):
    """Read on until a snapshot ends with this text."""
    while not "".join(texts(chat.messages)).endswith(text):
        chat.until_type(SNAPSHOT, timeout=20)


def until_chunk(chat, chunk_type):
    """The first chunk of this type, which may have been read already."""
    while True:
        for chunk in (chunk for stream in chat.streams.values() for chunk in stream):
            if chunk["type"] == chunk_type:
                return chunk
        chat.until_type(RESPONSE, timeout=20)


def assert_told_once(chat, request, text=STORY):
    """The turn completes, with each chunk shown once and stored as it was shown."""
    assert finish(chat, request)["outcome"] == "completed"
    assert chat.text(request) == text
    chunks = chat.streams[request]
    assert seqs(chat, request) == list(range(len(chunks)))
    (start,) = [chunk for chunk in chunks if chunk["type"] == "start"]
    assert texts(m for m in chat.messages if m["id"] == start["messageId"]) == [text]


STAGES = {
    "input-streaming": 0,
    "input-available": 1,
    "approval-requested": 2,
    "approval-responded": 3,
}


def assert_only_forwards(frames):
    """From one whole message to the next, no call goes back a stage or changes once settled."""
    seen = {}
    for frame in frames:
        messages = [frame["message"]] if frame["type"] == UPDATED else frame.get("messages", [])
        for call in calls_in(messages):
            stage = 4 if call.get("preliminary") else STAGES.get(call["state"], 5)
            before, shown = seen.get(call["toolCallId"], (0, None))
            assert stage >= before, (shown, call)
            assert before < 5 or call == shown
            seen[call["toolCallId"]] = stage, call


def close_code(chat):
    with pytest.raises(ConnectionClosed) as closed:
        chat.until(lambda _: False)
    return closed.value.rcvd.code


def refusal(chat):
    """The close code of a socket that was sent nothing but the reason."""
    code = close_code(chat)
    assert set(types(chat.frames)) <= {"agents_error"}
    return code


LOCATE = [{"name": "locate"}]


def ask(chat, question):
    """Take a turn until it waits. Returns the ids of its calls."""
    assert finish(chat, chat.send_message(question, clientTools=LOCATE))["outcome"] == "completed"
    return [call["toolCallId"] for call in calls_in(chat.messages)]


BLOCKS = {
    "code": ("```python\n", "value_{n} = compute({n}) < 3  # 😀\n"),
    "docstring": ('```python\ndef f():\n    """\n', "    Line {n} of what it does.\n"),
    "formula": ("$$\n\\begin{aligned}\n", "x_{n} &= y^2 + {n} \\\\\n"),
    "formulas": ("", "- [x] so $x_{n}^2$ is at https://example.com/{n}\n"),
    "table": ("| n | name |\n|--:|---|\n", "| {n} | the *name* of {n} |\n"),
    "list": ("", "- item **number** {n} of the list\n"),
    "loose list": ("", "{n}. item `{n}`\n\n   and more of it\n\n"),
    "nested list": ("", "- item {n}\n  - one of {n}\n  - two of {n}\n"),
    "quote": ("", "> line {n} of what was said\n"),
    "code in a list": ("1. One\n2. Two\n3. Run:\n   ```\n", "   print({n}, 'of the lines')\n"),
    "paragraph": ("", "Sentence {n} has **bold words** in it. "),
    "no spaces": ("", "这是第{n}句话，它没有任何空格也不换行。"),
}


def block(kind, lines):
    head, line = BLOCKS[kind]
    return head + "".join(line.format(n=n) for n in range(lines))


class Reader:
    """Applies frames as the page does, counting in UTF-16."""

    def __init__(self):
        self.appended, self.html, self.bytes = b"", "", 0

    def apply(self, change):
        if change:
            self.bytes += len(json.dumps(change))
            keep = change.get("keep", len(self.appended))
            self.appended = self.appended[: 2 * keep] + change["append"].encode("utf-16-le")
            self.html = self.appended.decode("utf-16-le") + change["tail"]
