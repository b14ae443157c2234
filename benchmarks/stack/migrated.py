"""A SQLite database with the site's tables. Copying it is far quicker than migrating again."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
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
    """``migrate`` must still run on the copy, to add permissions and the agents' rows."""
    folder = Path(tempfile.gettempdir(), f"agents-migrated-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    template = folder / f"{_digest()}.sqlite3"
    with template.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not template.exists():
            with tempfile.TemporaryDirectory(dir=folder) as data:
                env = {"DJANGO_SETTINGS_MODULE": "agentsite.settings", "AGENTS_DATA_DIR": data}
                subprocess.run([sys.executable, "-c", MIGRATE], cwd=ROOT, env=env, check=True)
                Path(data, "db.sqlite3").rename(template)
    shutil.copy(template, target)


def _digest() -> str:
    """Of the migrations, and of the SQL that they import."""
    files = sorted([*ROOT.glob("*/migrations/*.py"), *ROOT.glob("agents_app/db/text_index.py")])
    return hashlib.sha256(
        b"".join([django.__version__.encode(), *map(Path.read_bytes, files)])
    ).hexdigest()
