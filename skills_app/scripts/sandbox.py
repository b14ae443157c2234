"""Runs a script inside bubblewrap, serves its bridge, and collects what it leaves."""

import json
import logging
import os
import select
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from skills_app import paths
from skills_app.conf import conf
from skills_app.errors import SkillError
from skills_app.scripts import bubblewrap, folders, interpreters, missing
from skills_app.scripts.base import Outcome, Script
from skills_app.scripts.bridge import CANCELLED, Bridge
from skills_app.scripts.printing import Stream

logger = logging.getLogger(__name__)

WATCHDOG_INTERVAL = 0.02
OWN_PROCESSES = 1  # bubblewrap's init


class Watchdog(threading.Thread):
    """Enforces a sandbox's limits, in a thread so that they hold while a tool is called."""

    def __init__(
        self,
        process: subprocess.Popen[bytes],
        printed: Sequence[Stream],
        timeout: float,
        cancelled: Callable[[], bool],
    ) -> None:
        super().__init__(name="skills-watchdog", daemon=True)
        self.breach = ""
        self._process, self._printed, self._timeout = process, printed, timeout
        self._cancelled = cancelled
        self._deadline = time.monotonic() + timeout

    def run(self) -> None:
        try:
            while not self.breach:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(WATCHDOG_INTERVAL)
                    return
                self.breach = self._check()
        finally:
            self._process.kill()  # the whole process namespace goes with it
            self._process.wait()

    def _check(self) -> str:
        if self._cancelled():
            return CANCELLED
        if time.monotonic() > self._deadline:
            return f"The script ran for over {self._timeout:g} seconds."
        processes, memory = [], 0
        with suppress(psutil.Error):
            processes = psutil.Process(self._process.pid).children(recursive=True)
        if len(processes) - OWN_PROCESSES > conf.SCRIPT_PROCESSES:
            return f"The script started over {conf.SCRIPT_PROCESSES} processes."
        for process in processes:
            with suppress(psutil.Error):
                memory += process.memory_info().rss
        if memory > conf.SCRIPT_MEMORY:
            return f"The script used over {conf.SCRIPT_MEMORY} bytes of memory."
        return self.check_printing()

    def check_printing(self) -> str:
        if sum(stream.size for stream in self._printed) > conf.SCRIPT_PRINT_BYTES:
            return f"The script printed over {conf.SCRIPT_PRINT_BYTES} bytes."
        return ""


MAX_ARGS_CHARS = 100_000


class Sandbox:
    """No network, no host files or environment, and limits on time, memory and output."""

    def __init__(self, *, timeout: float | None = None) -> None:
        self.timeout = timeout

    def run(self, script: Script, bridge: Bridge) -> Outcome:
        if any("\x00" in arg for arg in script.args) or sum(map(len, script.args)) > MAX_ARGS_CHARS:
            raise SkillError(f"Arguments may have {MAX_ARGS_CHARS} characters in all, and no NUL.")
        skill = {
            paths.normalise(path): interpreters.runnable(path, data)
            for path, data in script.files.items()
        }
        copied = folders.copied(script.attachments, skill)
        given = skill | {name: script.attachments[name] for name in copied}
        notes = [folders.not_copied(name) for name in script.attachments if name not in copied]
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="skill-")))
            ours, theirs = map(stack.enter_context, socket.socketpair())
            line = bubblewrap.command(folder, given.values(), theirs.fileno())
            _lay_out(folder, script, skill, copied)
            listener = stack.enter_context(
                socket.create_server(str(folder / "socket"), family=socket.AF_UNIX)
            )
            (folder / "socket").chmod(0o666)
            printed = [Stream(), Stream()]
            stdout, stderr = (stack.enter_context(stream.sink) for stream in printed)
            process = subprocess.Popen(  # noqa: S603
                line,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env={},
                pass_fds=[theirs.fileno()],
            )
            theirs.close()
            timeout = self.timeout or conf.SCRIPT_TIMEOUT
            watchdog = Watchdog(process, printed, timeout, bridge.cancelled)
            watchdog.start()
            stack.callback(watchdog.join)
            stack.callback(process.kill)
            # /output and /work are size-limited mounts. These handles outlast the sandbox.
            handles = socket.recv_fds(ours, 1, 2)[1]
            for handle in handles:
                stack.callback(os.close, handle)
            while watchdog.is_alive():
                if select.select([listener], [], [], 0.01)[0]:
                    _serve(listener, bridge)
            out, err = (stream.text() for stream in printed)
            watchdog.breach = watchdog.breach or watchdog.check_printing()
            if not handles and not watchdog.breach:
                raise SkillError(f"{bubblewrap.NO_SANDBOX} It said: {err[:500]}")
            collector, error = folders.Collector(), watchdog.breach
            if not error:
                try:
                    collector.collect(handles[0], {})
                    collector.collect(handles[1], given)
                except SkillError as refusal:
                    error = str(refusal)
                except OSError as failure:
                    error = f"The script left its files unreadable: {failure.strerror}."
            exit_code = None if watchdog.breach else process.returncode
            for lack in missing.explain(out, err, failed=exit_code != 0):
                logger.warning("The script %r lacked something. %s", script.path, lack)
                notes.append(lack)
            if error:
                return Outcome(exit_code, out, err, {}, bridge.result, error, notes)
            notes += collector.notes
            return Outcome(exit_code, out, err, collector.files, bridge.result, notes=notes)


def _lay_out(folder: Path, script: Script, skill: dict[str, bytes], copied: list[str]) -> None:
    programs, args, variables = interpreters.command(script.path, skill[script.path])
    if programs[0].startswith(interpreters.JAVASCRIPT) and not bubblewrap.deno():
        raise SkillError(missing.NO_DENO)
    launch = {
        "programs": programs,
        "args": [*args, *script.args],
        "variables": {"PATH": bubblewrap.search_path(), **variables},
        "copies": [f"/skill/{path}" for path in skill] + [f"/attachments/{n}" for n in copied],
    }
    contents = {
        "input.json": json.dumps({} if script.input is None else script.input).encode(),
        "context.json": json.dumps(script.context).encode(),
        "launch.json": json.dumps(launch).encode(),
    }
    trees = {"skill": skill, "attachments": script.attachments, "bin": bubblewrap.commands()}
    for top, files in trees.items():
        (folder / top).mkdir()
        contents |= {f"{top}/{paths.normalise(path)}": data for path, data in files.items()}
    for name, data in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    for path in folder.rglob("*"):
        path.chmod(0o755)  # the folder itself stays private


def _serve(listener: socket.socket, bridge: Bridge) -> None:
    # A request that trickles in for ever ends when the watchdog ends its sender.
    with suppress(OSError), listener.accept()[0] as connection, connection.makefile("rb") as lines:
        connection.sendall(bridge.answer(lines.readline(conf.SCRIPT_OUTPUT_BYTES * 4 // 3 + 4096)))
