"""Databases with the site's tables. Copying one is far quicker than migrating again.

``migrate`` must still run on a copy, to add permissions and the agents' rows.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import django

ROOT = Path(__file__).resolve().parents[2]
# Not the command, whose signals would add rows that depend on more than the migrations.
MIGRATE = """
import django
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

django.setup()
executor = MigrationExecutor(connection)
executor.migrate(executor.loader.graph.leaf_nodes())
connection.close()
"""


def copy_migrated(target: Path) -> None:
    """For SQLite."""

    def make(data: Path) -> Path:
        _migrate(data)
        return data / "db.sqlite3"

    shutil.copy(_kept("sqlite3", make), target)


def load_migrated(programs: Path, url: str) -> None:
    """For an empty PostgreSQL database."""
    made = []

    def make(data: Path) -> Path:
        _migrate(data, DATABASE_URL=url, REDIS_URL="redis://127.0.0.1:1", SECRET_KEY="unused")
        made.append(dump := data / "dump.sql")
        subprocess.run([programs / "pg_dump", "--file", dump, url], check=True)
        return dump

    dump = _kept(f"{programs.parent.name}.sql", make)
    if not made:
        flags = ["--no-psqlrc", "--set=ON_ERROR_STOP=1", f"--file={dump}"]
        subprocess.run([programs / "psql", *flags, url], check=True, stdout=subprocess.DEVNULL)


def _migrate(data: Path, **env: str) -> None:
    env |= {"DJANGO_SETTINGS_MODULE": "agentsite.settings", "AGENTS_DATA_DIR": str(data)}
    subprocess.run([sys.executable, "-c", MIGRATE], cwd=ROOT, env=env, check=True)


def _kept(name: str, make: Callable[[Path], Path]) -> Path:
    """The file that ``make`` writes in the folder that it is given, once for these migrations."""
    folder = Path(tempfile.gettempdir(), f"agents-migrated-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    kept = folder / f"{_digest()}.{name}"
    with kept.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not kept.exists():
            with tempfile.TemporaryDirectory(dir=folder) as data:
                make(Path(data)).rename(kept)
    return kept


def _digest() -> str:
    """Of the migrations, and of the SQL that they import."""
    files = sorted([*ROOT.glob("*/migrations/*.py"), *ROOT.glob("agents_app/db/text_index.py")])
    return hashlib.sha256(
        b"".join([django.__version__.encode(), *map(Path.read_bytes, files)])
    ).hexdigest()
