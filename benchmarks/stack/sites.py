"""The site's own processes, in its two ways to run."""

import hashlib
import itertools
import os
import secrets
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

from django.contrib.auth.hashers import PBKDF2PasswordHasher

from benchmarks.stack.clients import Api, Chat
from benchmarks.stack.cpu import cpu_seconds
from benchmarks.stack.migrated import ROOT, copy_migrated, load_migrated
from benchmarks.stack.processes import Process, free_port, is_listening
from benchmarks.stack.proxy import Proxy
from benchmarks.stack.servers import Postgres, Redis

SITE_PREFIXES = ("AGENTS_", "SKILLS_", "OPENAI_", "CELERY_", "DJANGO_", "DATABASE_", "REDIS_")
SITE_VARIABLES = {"ALLOWED_HOSTS", "CSRF_TRUSTED_ORIGINS", "DEBUG", "SECRET_KEY", "SECURE_COOKIES"}


class Site(ABC):
    """Changes to ``env`` and ``root`` apply to the processes started afterwards."""

    root = ROOT  # of the code

    def __init__(
        self, *, settings: str = "agentsite.settings", env: Mapping[str, str] | None = None
    ) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="agents-site-"))
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {
            "DJANGO_SETTINGS_MODULE": settings,
            "AGENTS_DATA_DIR": str(self.folder / "data"),
            "PYTHONUNBUFFERED": "1",
            **(env or {}),
        }
        self.processes: list[Process] = []
        self._numbers = itertools.count(1)  # Unique even if threads start processes at once.
        self._tokens: dict[str, str] = {}
        self._cleanup = ExitStack()
        self._cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        try:
            self._prepare()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            print(self.logs(), file=sys.stderr)
        self._cleanup.close()

    @abstractmethod
    def _prepare(self) -> None: ...

    @abstractmethod
    def start_web(self, *flags: str) -> Process: ...

    @abstractmethod
    def sql(self, query: str, *params: object) -> list[tuple[Any, ...]]:
        """Run one statement, with ``%s`` placeholders, and return its rows."""

    def spawn(self, name: str, *arguments: str, env: Mapping[str, str] | None = None) -> Process:
        """Start Python with the site's environment, and ``env`` over it, without waiting."""
        log = self.folder / f"{name}-{next(self._numbers)}.log"
        variables = {**self._environment(), **(env or {})}
        process = Process([sys.executable, *arguments], log, cwd=self.root, env=variables)
        self.processes.append(process)
        self._cleanup.callback(process.kill)
        return process

    def manage(self, *arguments: str) -> str:
        """Run a management command and return what it printed."""
        command = [sys.executable, "manage.py", *arguments]
        result = subprocess.run(
            command,
            cwd=self.root,
            env=self._environment(),
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode:
            raise RuntimeError(f"manage.py {arguments[0]} failed:\n{result.stdout}{result.stderr}")
        return result.stdout

    def user(self, username: str, *, staff: bool = False) -> str:
        """Create the user, or reset their password, and return the password."""
        password = secrets.token_urlsafe(12)
        self.sql(
            "INSERT INTO auth_user (username, password, is_staff, is_superuser, is_active,"
            " first_name, last_name, email, date_joined)"
            " VALUES (%s, %s, %s, %s, TRUE, '', '', '', CURRENT_TIMESTAMP)"
            " ON CONFLICT (username) DO UPDATE SET password = excluded.password,"
            " is_staff = excluded.is_staff, is_superuser = excluded.is_superuser",
            username,
            PBKDF2PasswordHasher().encode(password, secrets.token_hex(), iterations=1),
            staff,
            staff,
        )
        return password

    def token(self, username: str = "alice") -> str:
        """An API token of the user, who is created if need be."""
        if username not in self._tokens:
            # In SQL, since a management command takes seconds to start.
            if not self.sql("SELECT 1 FROM auth_user WHERE username = %s", username):
                self.user(username)
            secret = f"dda_{secrets.token_urlsafe(32)}"
            self.sql(
                "INSERT INTO agents_app_apitoken (user_id, name, prefix, digest, created_at)"
                " SELECT id, '', %s, %s, CURRENT_TIMESTAMP FROM auth_user WHERE username = %s",
                secret[:10],
                hashlib.sha256(secret.encode()).hexdigest(),
                username,
            )
            self._tokens[username] = secret
        return self._tokens[username]

    def api(self, username: str = "alice", *, port: int | None = None) -> Api:
        api = Api(f"http://127.0.0.1:{port or self.port}", self.token(username))
        return self._cleanup.enter_context(closing(api))

    def chat(
        self,
        username: str = "alice",
        agent: str = "assistant",
        name: str = "default",
        *,
        port: int | None = None,
        auto_ack: bool = True,
    ) -> Chat:
        path = f"/agents/{agent}/{name}?token={self.token(username)}"
        chat = Chat(f"ws://127.0.0.1:{port or self.port}{path}", auto_ack=auto_ack)
        return self._cleanup.enter_context(closing(chat))

    def logs(self) -> str:
        return "\n".join(
            f"----- {process.name} (pid {process.pid}) -----\n{process.log[-20_000:]}"
            for process in self.processes
        )

    def _environment(self) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(SITE_PREFIXES) and name not in SITE_VARIABLES
        }
        return inherited | self.env


class Stack(Site):
    """Production mode, on a database and a Redis of its own."""

    redis: Redis

    def __init__(
        self,
        postgres: Postgres,
        *,
        settings: str = "agentsite.settings",
        env: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(settings=settings, env=env)
        self.postgres = postgres
        self.database = f"site_{secrets.token_hex(4)}"

    def start_web(self, *flags: str, port: int | None = None) -> Process:
        """Serve at ``url``. For a second web process, pass ``port=free_port()``."""
        chosen = port or self.port
        command = ["-m", "uvicorn", "agentsite.asgi:application", "--port", str(chosen), *flags]
        process = self.spawn("web", *command)
        process.wait_ready(lambda: is_listening(chosen))
        return process

    def start_worker(self, *flags: str, env: Mapping[str, str] | None = None) -> Process:
        """``env`` is for this worker alone."""
        name = f"--hostname=worker-{secrets.token_hex(4)}@%h"
        command = ["-m", "celery", "-A", "agentsite", "worker", name, *flags]
        process = self.spawn("worker", *command, env=env)
        process.wait_ready(lambda: " ready." in process.log)
        return process

    def proxy(self, server: Postgres | Redis) -> Proxy:
        """A new way to the server, which lasts as long as the stack."""
        return self._cleanup.enter_context(Proxy(server.port))

    def behind(self, *proxies: Proxy) -> dict[str, str]:
        """The ``env`` of a process that reaches the proxies' servers through them."""
        names = {self.postgres.port: "DATABASE_URL", self.redis.port: "REDIS_URL"}
        return {
            names[p.target]: self.env[names[p.target]].replace(f":{p.target}", f":{p.port}")
            for p in proxies
        }

    def cpu_seconds(self) -> dict[str, float]:
        """So far, for each kind of process: web, worker, postgres and redis."""
        assert self.postgres.process
        assert self.redis.process
        used: dict[str, float] = defaultdict(float)
        for process in [*self.processes, self.postgres.process, self.redis.process]:
            if process.alive:
                used[process.name.partition("-")[0]] += cpu_seconds(process.pid)
        return dict(used)

    def sql(self, query: str, *params: object) -> list[tuple[Any, ...]]:
        return self.postgres.sql(query, *params, database=self.database)

    def _prepare(self) -> None:
        self.postgres.start()
        self.redis = self._cleanup.enter_context(Redis())
        self.env.setdefault("SECRET_KEY", secrets.token_urlsafe(50))
        self.env.setdefault("SECURE_COOKIES", "false")  # There is no HTTPS proxy in front.
        self.env["REDIS_URL"] = self.redis.url
        self.postgres.sql(f"CREATE DATABASE {self.database} TEMPLATE {self._template()}")
        self._cleanup.callback(self._drop_database)
        self.env["DATABASE_URL"] = self.postgres.url(self.database)

    def _template(self) -> str:
        """A migrated database: copying it is far quicker than migrating again."""
        settings = f"{self.env['DJANGO_SETTINGS_MODULE']} in {self.root}"
        if settings not in self.postgres.templates:
            name = f"{self.database}_template"
            self.postgres.sql(f"CREATE DATABASE {name}")
            self.env["DATABASE_URL"] = self.postgres.url(name)
            if self.root == ROOT:
                load_migrated(self.postgres.programs, self.postgres.url(name))
            self.manage("migrate")
            self.postgres.templates[settings] = name
        return self.postgres.templates[settings]

    def _drop_database(self) -> None:
        self.postgres.start()
        self.postgres.sql(f"DROP DATABASE {self.database} WITH (FORCE)")


class Embedded(Site):
    """Embedded mode. It has its rows once ``start_web()`` or ``manage("migrate")`` has run."""

    @property
    def database(self) -> Path:
        return Path(self.env["AGENTS_DATA_DIR"], "db.sqlite3")

    def start_web(self, *flags: str) -> Process:
        process = self.spawn("dev", "manage.py", "dev", "--port", str(self.port), *flags)
        process.wait_ready(lambda: self.url in process.log)
        return process

    def sql(self, query: str, *params: object) -> list[tuple[Any, ...]]:
        with closing(
            sqlite3.connect(self.database, timeout=30, isolation_level=None)
        ) as connection:
            return connection.execute(query.replace("%s", "?"), params).fetchall()

    def _prepare(self) -> None:
        self.database.parent.mkdir(mode=0o700, exist_ok=True)
        if not self.database.exists():
            copy_migrated(self.database)
