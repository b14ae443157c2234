"""Private PostgreSQL and Redis servers, on free loopback ports."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Self

import psycopg
import redis

from benchmarks.stack.processes import MissingProgram, Process, free_port, is_listening


class Server(ABC):
    """Keeps its port and folder across restarts. Leaving the ``with`` block removes it."""

    def __init__(self) -> None:
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix=f"agents-{type(self).__name__.lower()}-"))
        self.process: Process | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def start(self) -> None:
        """Start the server unless it is running, and wait until it answers."""
        if not (self.process and self.process.alive):
            self.process = self._spawn()
        self.process.wait_ready(self._answers)

    @abstractmethod
    def stop(self) -> None: ...

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    @abstractmethod
    def _spawn(self) -> Process: ...

    def _answers(self) -> bool:
        return is_listening(self.port)


class Redis(Server):
    """Stores nothing on disk, so a restart loses every queued message."""

    def __init__(self) -> None:
        program = shutil.which("redis-server")
        if not program:
            raise MissingProgram("redis-server is not installed")
        super().__init__()
        self._program = program
        self.url = f"redis://127.0.0.1:{self.port}"

    def stop(self) -> None:
        if self.process:
            self.process.kill()

    def flush(self) -> None:
        with redis.Redis.from_url(self.url) as client:
            client.flushall()

    def _spawn(self) -> Process:
        command = [self._program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        return Process(command, self.folder / "redis.log", cwd=self.folder)


class Postgres(Server):
    """Without ``fsync`` it survives its own crash but not the machine's. Benchmarks turn it on."""

    def __init__(self, *, fsync: bool = False) -> None:
        self.programs = _postgres_programs()
        super().__init__()
        self._fsync = fsync
        self.templates: dict[str, str] = {}  # Migrated databases, by settings module.
        self._options: dict[str, Any] = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            account = pwd.getpwnam("nobody")
            os.chown(self.folder, account.pw_uid, account.pw_gid)
            self._options.update(user=account.pw_uid, group=account.pw_gid, extra_groups=[])

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def sql(self, query: str, *params: object, database: str = "postgres") -> list[tuple[Any, ...]]:
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(query, params or None)
            return cursor.fetchall() if cursor.description else []

    def stop(self) -> None:
        """Shut down cleanly, ending every session."""
        self._end(signal.SIGINT)

    def crash(self) -> None:
        """Abort every server process with no checkpoint: the next start replays the WAL."""
        self._end(signal.SIGQUIT)

    def _end(self, number: signal.Signals) -> None:
        if self.process:
            self.process.thaw()
            self.process.send(number)
            self.process.wait()

    def _spawn(self) -> Process:
        data = self.folder / "data"
        if not data.exists():
            flags = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale"]
            initdb: list[str | Path] = [self.programs / "initdb", *flags, "--no-sync", data]
            subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._options)
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "max_connections": 300,
            "fsync": "on" if self._fsync else "off",
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        command: list[str | Path] = [self.programs / "postgres", "-D", data, *flags]
        return Process(command, self.folder / "postgres.log", **self._options)

    def _answers(self) -> bool:
        try:
            return bool(self.sql("SELECT 1"))
        except psycopg.OperationalError:
            return False


def _postgres_programs() -> Path:
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    # Debian keeps the server's programs off the PATH.
    found = [path.parent for path in Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    if not found:
        raise MissingProgram("PostgreSQL is not installed (initdb was not found)")
    return max(found, key=lambda folder: float(folder.parent.name))
