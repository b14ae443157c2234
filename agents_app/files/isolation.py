"""Runs a parser in a process of its own, within limits on time and memory."""

import json
import os
import subprocess
import sys
import threading
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext as _

from agents_app.db.connections import step_aside
from agents_app.errors import AgentsError, InvalidInput, TooLarge

from . import parsers

SECONDS = 10.0
MAX_MEMORY_BYTES = 1_000_000_000
MAX_PROCESSES = 4
MAX_WAIT = 30.0

_places = threading.BoundedSemaphore(MAX_PROCESSES)


class Busy(AgentsError):
    code = "unavailable"
    status = 503


def run(job: dict[str, Any], data: bytes, seconds: float) -> tuple[list[tuple[str, Any]], str]:
    """What the parser found, and why it stopped, if that was before the file's end."""
    job = {**job, "memory": MAX_MEMORY_BYTES, "cpu": int(seconds * 4) + 10}
    step_aside()
    if not _places.acquire(timeout=MAX_WAIT):
        raise Busy(_("Too many files are being read just now. Try again later."))
    try:
        printed = subprocess.run(  # noqa: S603 (no argument comes from a user)
            [sys.executable, "-P", "-m", parsers.__name__],
            input=json.dumps(job).encode() + b"\n" + data,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=_environment(),
            timeout=seconds,
            check=False,
        ).stdout
        ending = "memory"  # A library in C or Rust aborts when it gets no more.
    except subprocess.TimeoutExpired as late:
        printed, ending = late.stdout or b"", "time"
    finally:
        _places.release()
    found = [tuple(json.loads(line)) for line in printed.split(b"\n")[:-1]]
    if missing := dict(found).get("missing"):
        raise ImproperlyConfigured(f"A package for reading files is not installed: {missing}")
    return found, dict(found).get("end", ending)


def _environment() -> dict[str, str]:
    """Without the site's secrets."""
    needed = ("PATH", "PYTHONHOME", "LD_LIBRARY_PATH", "SYSTEMROOT")
    kept = {name: os.environ[name] for name in needed if name in os.environ}
    return kept | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}


def refusal(name: str, ending: str, seconds: float) -> AgentsError:
    too_large = {
        "time": _("“%(name)s” could not be read within %(seconds)g seconds."),
        "memory": _("“%(name)s” cannot be read: it needs too much memory once it is unpacked."),
    }
    invalid = {
        "empty": _("“%(name)s” is empty."),
        "locked": _("“%(name)s” needs a password. Attach a copy that has none."),
        "locked or damaged": _("“%(name)s” cannot be opened: it needs a password, or is damaged."),
        "damaged": _("“%(name)s” cannot be read: it is damaged or incomplete."),
    }
    message = (too_large | invalid)[ending] % {"name": name, "seconds": seconds}
    return (TooLarge if ending in too_large else InvalidInput)(message, field="file")
