"""Hybrid search, with an endpoint on which "refund" and "money" mean the same."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from django.core.management import CommandError, call_command

from agents_app.knowledge import indexing, search
from agents_app.models import Passage
from agents_app.search import embeddings, ranking
from agents_app.testing import run_until_idle
from tests.knowledge.support import shelve

MEANINGS = [("refund", "money"), ("parcel", "shipping"), ("password", "login")]
TEXTS = ["A refund takes five days", "Your parcel is tracked", "Reset the password with code X17"]


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.keys.append(self.headers["Authorization"])
        served = self.path == "/v1/embeddings" and body["model"] in server.models
        meanings = MEANINGS if body["model"] == "old" else [(), (), *MEANINGS[::-1]]
        data = [
            {"index": index, "embedding": [3 * any(w in text for w in m) for m in meanings]}
            for index, text in enumerate(body["input"])
        ]
        status, reply = server.failure or (200 if served else 404, {"data": data[::-1]})
        if len(body["input"]) > 10 or max(map(len, body["input"])) > 500:
            status, reply = 413, {"error": "too long"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def endpoint(settings):
    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.models, server.keys, server.failure = {"old", "new"}, [], None
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        settings.AGENTS_EMBEDDING_BASE_URL = f"http://127.0.0.1:{server.server_port}/v1/"
        settings.AGENTS_EMBEDDING_MODEL, settings.AGENTS_EMBEDDING_TIMEOUT = "old", 60
        yield server
        server.shutdown()


def embed(shelf, count=None):
    rows = list(embeddings.missing(shelf.rows.order_by("pk"))[:count])
    for row, columns in zip(rows, embeddings.columns([row.text for row in rows]), strict=True):
        shelf.rows.filter(pk=row.pk).update(**columns)


def test_meaning_and_words_both_find_and_a_change_of_model_leaves_no_gap(shelf, endpoint, settings):
    def by_meaning():
        return [text for query in ("money", "shipping", "login") for text in shelf.search(query)]

    shelf.add(*TEXTS)
    shelf.add("money refund", tenant="other")
    assert (by_meaning(), endpoint.keys) == ([], [])
    embed(shelf)
    assert by_meaning() == TEXTS
    assert [(m.by_words, m.by_meaning) for m in shelf.matches("X17 money")] == [
        (True, False),
        (False, True),
    ]

    settings.AGENTS_EMBEDDING_MODEL = "new"
    assert by_meaning() == TEXTS
    embed(shelf, 1)
    assert by_meaning() == TEXTS
    endpoint.models = {"new"}
    assert (by_meaning(), shelf.search("parcel")) == (TEXTS[:1], TEXTS[1:2])
    embed(shelf)
    assert by_meaning() == TEXTS and not embeddings.missing(shelf.rows.all())


@pytest.mark.full
def test_a_collection_moves_to_another_model_whose_endpoint_takes_little_at_once(
    db, endpoint, settings, monkeypatch
):
    def by_meaning():
        return [search("help", query)[0].title for query in ("money", "shipping", "login")]

    def columns(texts, real=embeddings.columns):
        seen.append(by_meaning())
        return real(texts)

    texts = dict(zip("abc", TEXTS, strict=True)) | {f"n{n}": "Other." for n in range(20)}
    shelve(**texts | {"a": TEXTS[0] + " and so on" * 150})
    settings.AGENTS_EMBEDDING_MODEL, seen = "new", []
    monkeypatch.setattr(embeddings, "BATCH", 12)
    monkeypatch.setattr(embeddings, "columns", columns)
    monkeypatch.setattr(indexing, "supervised", lambda lease, work: work())
    indexing.sweep()
    run_until_idle()
    assert [*seen, by_meaning()] == [["a", "b", "c"]] * 3
    assert {*Passage.objects.values_list("vector_model", flat=True)} == {"new"}


def test_a_failing_endpoint_leaves_words(shelf, endpoint, settings, caplog, monkeypatch):
    monkeypatch.setattr(ranking, "_failed_at", {})
    settings.AGENTS_EMBEDDING_API_KEY = "hush"
    shelf.add(*TEXTS)
    embed(shelf)
    for *endpoint.failure, retryable in [
        (503, "hush", True),
        (401, "hush", False),
        (400, "hush", False),
        (200, {"data": []}, False),
        (200, {"data": [{"embedding": "text"}]}, False),
        (200, {"data": [{"embedding": [float("nan")]}]}, False),
    ]:
        assert shelf.search("refund") == TEXTS[:1]
        with pytest.raises(embeddings.EmbeddingError) as raised:
            embeddings.columns(["text"])
        assert raised.value.retryable is retryable
    assert "status 503" in caplog.text and "hush" not in caplog.text
    endpoint.failure = (200, {"data": [{"embedding": [1] * 9}]})  # The name now means another.
    assert shelf.search("refund") == TEXTS[:1]
    settings.AGENTS_EMBEDDING_BASE_URL = "nonsense"
    assert shelf.search("refund") == TEXTS[:1]


def test_the_default_models_key_goes_only_to_its_own_url(endpoint, settings):
    settings.AGENTS_API_KEY = "chat"
    embeddings.columns(["text"])
    settings.AGENTS_BASE_URL = settings.AGENTS_EMBEDDING_BASE_URL
    settings.AGENTS_EMBEDDING_BASE_URL = ""
    embeddings.columns(["text"])
    assert endpoint.keys == [None, "Bearer chat"]


def test_the_command_for_pgvector_says_what_it_lacks(db):
    with pytest.raises(CommandError, match=r"needs PostgreSQL|Set AGENTS_EMBEDDING_MODEL"):
        call_command("index_vectors")
