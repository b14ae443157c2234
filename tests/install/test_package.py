"""The package as pip installs it, used from outside the checkout."""

import re
import shutil
import subprocess
import sys

import httpx2
import pytest
from django.core.management import call_command

from benchmarks.stack.processes import Process, free_port
from benchmarks.stack.sites import ROOT

pytestmark = pytest.mark.full

PACKAGES = ("agents_app", "agentsite", "skills_app")
# The dependencies are this interpreter's, so nothing is downloaded.
OFFLINE = ("--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def install(source, target):
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
    run(*pip, "install", *OFFLINE, "--no-compile", "--target", target, source)
    return target


def files(root):
    found = (path for package in PACKAGES for path in (root / package).rglob("*"))
    return {
        str(path.relative_to(root)): path.read_bytes()
        for path in found
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in (*PACKAGES, "templates"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def installed(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=source)
    (wheel,) = folder.glob("*.whl")
    return install(wheel, folder / "site-packages")


def test_the_wheel_has_every_file_and_is_marked_as_typed(source, installed):
    assert files(installed).keys() >= files(source).keys() | {f"{p}/py.typed" for p in PACKAGES}


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_a_git_url_installs_the_same_files(source, installed, tmp_path):
    git = ("git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.com")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message", "Everything")
    assert files(install(f"git+{source.as_uri()}", tmp_path)) == files(installed)


def test_dev_serves_the_chat_and_answers(installed, tmp_path):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [installed / "bin/agentsite", "dev", "--port", str(port)]
    env = {"PYTHONPATH": str(installed), "PYTHONUNBUFFERED": "1"}
    dev = Process(command, tmp_path / "dev.log", cwd=tmp_path, env=env)
    try:
        dev.wait_ready(lambda: url in dev.log)
        username, password = re.search(r"Sign in +(\S+) / (\S+)", dev.log).groups()
        with httpx2.Client(base_url=url, trust_env=False, follow_redirects=True, timeout=60) as web:
            login = web.get("/")
            form = {"username": username, "password": password}
            form["csrfmiddlewaretoken"] = web.cookies["csrftoken"]
            page = web.post(login.url, data=form)
            assert 'class="agents-chat"' in page.text
            assets = re.findall(r'"(/static/[^"]+)"', login.text + page.text)
            assert {"/static/agentsite/site.css", "/static/agents_app/chat/main.js"} <= {*assets}
            assert {web.get(asset).status_code for asset in assets} == {200}

            turn = web.post(
                "/api/v1/runs/?wait=50",
                json={"agent": "assistant", "conversation": "first", "input": "Remind me"},
                headers={"X-CSRFToken": web.cookies["csrftoken"]},
            ).json()
        assert turn["status"] == "completed", dev.log
        assert turn["output"]
        assert (tmp_path / ".data/db.sqlite3").exists()
    finally:
        dev.kill()


@pytest.mark.skipif(not shutil.which("xgettext"), reason="gettext is not installed")
@pytest.mark.parametrize(
    ("app", "texts"),
    [
        ("agents_app", ["Write a message", "Sign in, or give a valid token."]),
        ("skills_app", ["Skills"]),
    ],
)
def test_makemessages_finds_the_text(source, app, texts, tmp_path, monkeypatch, capsys):
    folder = shutil.copytree(source / app, tmp_path / app)
    (folder / "locale").mkdir()
    monkeypatch.chdir(folder)
    call_command("makemessages", locale=["de"])
    assert "warning" not in capsys.readouterr().out
    catalogue = (folder / "locale/de/LC_MESSAGES/django.po").read_text()
    assert [text for text in texts if f'msgid "{text}"' not in catalogue] == []
