import re
import signal
import socket
from pathlib import Path

import httpx2
import pytest
from django.core.management import CommandError, call_command

from benchmarks.stack.processes import is_listening

SCRATCH = """
from agents_app import Agent
from agents_app.testing import ScriptedModel
class Scratch(Agent):
    slug = "scratch"
with ScriptedModel(respond=lambda body: "Here."):
    answer = Scratch.run("Where?", timeout=60).output
    print(answer, *Scratch.map(["Where?"] * 2).wait(timeout=60).output)
"""


def printed_sign_in(process):
    return re.search(r"Sign in +(\S+) / (\S+)", process.log).groups()


@pytest.mark.full
def test_dev_serves_a_demo_and_keeps_its_sign_in_through_a_kill(embedded, settings):
    embedded.database.unlink()
    first = embedded.start_web()
    assert f"kill -9 {first.pid}" in first.log
    assert all(name in first.log for name in ("demo", "OpenAI", "Ollama", "vLLM", "llama.cpp"))
    username, password = printed_sign_in(first)

    with httpx2.Client(base_url=embedded.url, trust_env=False) as visitor:
        assert visitor.get("/static/agentsite/site.css").status_code == 200
        csrf = visitor.get("/accounts/login/").cookies["csrftoken"]
        form = {"username": username, "password": password, "csrfmiddlewaretoken": csrf}
        assert visitor.post("/accounts/login/", data=form).status_code == 302

        settings.EMBEDDED, settings.AGENTS_DATA_DIR = True, Path(embedded.env["AGENTS_DATA_DIR"])
        with pytest.raises(CommandError, match="Another dev server is using"):
            call_command("dev", port=0)

        first.kill()
        second = embedded.start_web()
        assert printed_sign_in(second) == (username, password)
        assert visitor.get("/admin/").status_code == 200

    chat = embedded.chat()
    request = chat.send_message("Hello")
    chat.until(lambda _: chat.text(request))

    second.send(signal.SIGINT)  # Mid-answer, with the socket open.
    assert second.wait() == 0
    assert "Traceback" not in second.log


@pytest.mark.full
def test_plain_uvicorn_runs_the_worker_too_and_logs_no_token(embedded):
    command = ("-m", "uvicorn", "agentsite.asgi:application", "--port", str(embedded.port))
    embedded.database.unlink()
    unmigrated = embedded.spawn("web", *command)
    assert unmigrated.wait() != 0
    assert "manage.py migrate" in unmigrated.log

    embedded.manage("migrate")
    web = embedded.spawn("web", *command)
    web.wait_ready(lambda: is_listening(embedded.port))
    api = embedded.api()
    run = api.wait(api.submit("assistant", "Hello")["id"])
    assert run["status"] == "failed"  # Only `dev` stands in a demo for a missing model.
    assert "AGENTS_MODEL" in str(run["error"])

    token = embedded.token()
    embedded.chat().until_type("cf_agent_identity")
    api.http.get(f"{embedded.url}/agents/assistant/default/get-messages?token={token}")
    web.terminate()
    assert "/default?token=[redacted]" in web.log
    assert "/get-messages?token=[redacted]" in web.log
    assert token not in web.log


@pytest.mark.full
def test_dev_leaves_a_shell_the_agent_that_only_it_has(embedded):
    embedded.start_web()
    assert embedded.manage("shell", "--command", SCRATCH).splitlines()[-1] == "Here. Here. Here."


class TestRefusals:
    @pytest.fixture(autouse=True)
    def _embedded_settings(self, settings):
        settings.EMBEDDED = True
        settings.AGENTS_MODEL = settings.AGENTS_BASE_URL = settings.AGENTS_API_KEY = ""

    def test_a_busy_port(self):
        with (
            socket.create_server(("127.0.0.1", 0)) as other,
            pytest.raises(CommandError, match=r"already in use.*--port"),
        ):
            call_command("dev", port=other.getsockname()[1])

    def test_an_impossible_port(self):
        with pytest.raises(CommandError, match="port 99999"):
            call_command("dev", port=99999)

    @pytest.mark.parametrize("name", ["API_KEY", "BASE_URL"])
    def test_a_provider_without_a_model(self, settings, name):
        setattr(settings, f"AGENTS_{name}", "something")
        with pytest.raises(CommandError, match=f"OPENAI_{name} is set but AGENTS_MODEL is not"):
            call_command("dev", port=0)

    def test_production(self, settings):
        settings.EMBEDDED = False
        with pytest.raises(CommandError, match="celery -A agentsite worker"):
            call_command("dev", port=0)
