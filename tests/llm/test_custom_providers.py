import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from subprocess import check_output
from types import ModuleType
from unittest import mock

import pytest
from django.core import checks

from agents_app import llm
from agents_app.agents.base import declared_agents
from agents_app.models import AgentRecord
from agents_app.testing import Fail, ScriptedModel
from tests.admin.support import url
from tests.turns.support import ask, declare

from . import support
from .support import event

GUIDE = Path(__file__).parents[2] / "docs" / "providers.md"
ECHO = f"{__name__}.Echo"


class Echo(llm.Provider):
    closed = 0

    async def stream(self, request, listener, stall_timeout):
        listener.text(request.messages[-1]["content"])
        return llm.Completion("stop")

    @classmethod
    async def close(cls):
        cls.closed += 1


class Pathless(llm.HttpProvider):
    def body(self, request):
        return {}


class Gateway(llm.ChatCompletions):
    def headers(self):
        return {"X-Gateway": self.api_key}


@pytest.fixture(autouse=True)
def _forget_agents():
    with mock.patch.dict(declared_agents):
        yield


@pytest.fixture
def acme(monkeypatch):
    """The guide's agent, at a server that plays ``acme.replies`` and notes ``acme.seen``."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.seen.append((self.path, self.headers, body))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"".join(map(event, server.replies.pop(0))))

    module = ModuleType("shop.agents")
    monkeypatch.setitem(sys.modules, "shop.agents", module)
    exec(re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[0], vars(module))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen = []
        module.Poet.base_url = f"http://127.0.0.1:{server.server_port}"
        module.Poet.api_key = "acme-secret-1"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        # The guard against real models stands aside while a scripted one is entered.
        with ScriptedModel(), monkeypatch.context() as patch:
            patch.setattr(ScriptedModel, "base_url", module.Poet.base_url)
            yield server
        server.shutdown()


STOP = {"stop": "end_turn", "read": 12, "written": 2}


def test_the_guides_provider_answers_a_turn(owner, acme):
    acme.replies = [[{"text": "Hel"}, {"text": "lo."}, STOP]]
    run = ask(owner, "poet", "A poem")
    assert (run.status, run.output, run.input_tokens) == ("completed", "Hello.", 12)
    [(path, headers, body)] = acme.seen
    assert (path, headers["X-Acme-Key"]) == ("/generate", "acme-secret-1")
    assert "Authorization" not in headers
    assert b'["user","A poem"]' in body


def test_its_cut_answer_is_continued_without_a_prefill(owner, acme):
    acme.replies = [[{"text": "Roses are "}], [{"text": "Roses are red."}, STOP]]
    assert ask(owner, "poet").output == "Roses are red."
    assert acme.seen[1][2].rindex(b'["user"') > acme.seen[1][2].index(b'["assistant"')


def test_its_errors_are_classified_and_hide_the_key(owner, acme):
    acme.replies = [[{"error": "Invalid API key acme-secret-1"}]]
    run = ask(owner, "poet")
    assert run.error_code == "model_auth"
    assert "acme-secret-1" not in run.error


def test_a_built_in_provider_can_be_extended():
    with ScriptedModel("Hi") as model:
        assert support.ask(api=f"{__name__}.Gateway", api_key="k").said == "Hi"
    assert model.exchanges[0].headers["X-Gateway"] == "k"


def test_a_provider_needs_no_http_and_is_closed():
    before = Echo.closed
    with ScriptedModel():
        assert support.ask(api=ECHO).said == "Hello"
    assert Echo.closed == before + 1


@pytest.mark.parametrize(
    "path", ["no.such.Module", "os.getcwd", "agents_app.llm.Provider", f"{__name__}.Pathless"]
)
def test_a_bad_path_fails_the_check_and_the_turn(owner, path):
    agent = declare(api=path)
    [problem] = [p for p in checks.run_checks(tags=["agents"]) if p.id == "agents_app.E002"]
    assert path in problem.msg and "agents_app.llm.Provider" in problem.hint
    with ScriptedModel():
        run = ask(owner, agent)
    assert run.error_code == "model_not_found"
    assert path in run.error


@pytest.mark.parametrize("field", ["api", "fallback_api"])
def test_the_admin_takes_only_a_named_provider(admin_client, settings, field):
    data = {"slug": "echo", "enabled": "on", "audience": "everyone", field: ECHO}
    refused = admin_client.post(url("agentrecord", "add"), data)
    assert list(refused.context["adminform"].form.errors) == [field]
    settings.AGENTS_PROVIDERS = [ECHO]
    admin_client.post(url("agentrecord", "add"), data)
    assert getattr(AgentRecord.objects.get(slug="echo"), field) == ECHO


def test_a_row_can_use_only_a_named_provider(owner, settings):
    AgentRecord.objects.create(slug="echo", api=ECHO)
    with ScriptedModel():
        assert "AGENTS_PROVIDERS" in ask(owner, "echo").error
        settings.AGENTS_PROVIDERS = [ECHO]
        assert ask(owner, "echo", "Again").output == "Again"


def test_an_error_says_if_the_model_takes_no_images():
    assert support.failure(Fail(500, "Image input is not supported.")).rejects_media
    assert not support.failure(Fail(500, "Out of memory.")).rejects_media


@pytest.mark.full
def test_the_http_client_is_imported_only_by_load():
    code = (
        "import sys; from agents_app import llm\n"
        "assert not {'openai', 'httpx2', 'aiohttp'} & set(sys.modules)\n"
        "llm.load(); print(*{'openai', 'httpx2', 'aiohttp'} & set(sys.modules))"
    )
    assert check_output([sys.executable, "-c", code]).strip() == b"aiohttp"
