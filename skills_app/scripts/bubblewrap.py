"""The command line that puts a script in a sandbox."""

import mmap
import os
import secrets
import shlex
import shutil
import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path, PurePosixPath

from skills_app.conf import conf
from skills_app.errors import SkillError

GUEST = Path(__file__).with_name("guest")
# Programs and libraries only. The rest of /usr may hold the application itself.
SYSTEM = ("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/share/zoneinfo", "/etc/alternatives")
TOP_LEVEL = ("/bin", "/lib", "/lib64")
# RLIMIT_NPROC counts threads too, of which an interpreter may start many.
THREADS_PER_PROCESS = 8

NO_SANDBOX = (
    "Scripts run only in a sandbox, and none is available. Install bubblewrap 0.8 or newer "
    "(apt-get install bubblewrap) on Linux, and allow it to create namespaces."
)
# Deno's own permissions are not the boundary: the sandbox is.
DENO_RUN = (
    "/bridge/deno run --allow-all --quiet --no-remote --no-config --no-lock "
    "--node-modules-dir=manual --unstable-detect-cjs --unstable-bare-node-builtins "
    "--unstable-sloppy-imports"
)


def commands() -> dict[str, bytes]:
    """The programs of /bridge/bin. Python would not find its virtualenv through a link."""
    python = shlex.quote(_python()[0])
    lines = {"python": python, "python3": python, "skill": f"{python} -I -S /bridge/lib/skill.py"}
    if deno():
        lines |= {"deno": "/bridge/deno", "javascript": f"{DENO_RUN} /bridge/lib/main.mjs"}
        lines["javascript-main"] = DENO_RUN
        if not Path("/usr/bin/node").exists():
            lines["node"] = f"{lines['javascript']} --program"
    return {name: f'#!/bin/sh\nexec {line} "$@"\n'.encode() for name, line in lines.items()}


def search_path() -> str:
    """Only what is mounted anyway."""
    folders = [Path(conf.PYTHON).parent] if conf.PYTHON else []
    for mount in map(Path, conf.SCRIPT_MOUNTS):
        folders += [mount / "bin", mount] if mount.is_dir() else [mount.parent]
    return ":".join(["/bridge/bin", "/usr/bin", "/bin", *map(str, folders)])


def command(folder: Path, copies: Iterable[bytes], handshake_fd: int) -> list[str]:
    """``folder`` holds what the sandbox is shown, and the current folder will hold ``copies``."""
    if (bwrap := shutil.which("bwrap")) is None:
        raise SkillError(NO_SANDBOX)
    python, python_mounts = _python()
    line = [bwrap, "--die-with-parent", "--new-session", "--clearenv", "--cap-drop", "ALL"]
    line += [f"--unshare-{what}" for what in ("ipc", "pid", "net", "uts", "cgroup-try")]
    # Linux exempts root from the process limit, so as root the launcher becomes an unused user.
    uid = 2**30 + secrets.randbelow(2**29) if os.geteuid() == 0 else 0
    if uid:
        line += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
    else:
        line += ["--unshare-user", "--disable-userns"]
    line += ["--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"]
    # A file takes whole pages. With a spare one each, only output past the limit fills the mount.
    size = conf.SCRIPT_OUTPUT_BYTES + mmap.PAGESIZE * (conf.SCRIPT_OUTPUT_FILES + 1)
    for mount in ("/tmp", "/output", "/dev/shm"):  # noqa: S108
        line += ["--perms", "1777", "--size", str(size), "--tmpfs", mount]
    size += sum(-(-len(data) // mmap.PAGESIZE) for data in copies) * mmap.PAGESIZE
    line += ["--perms", "1777", "--size", str(size), "--tmpfs", "/work"]
    for top in filter(os.path.exists, TOP_LEVEL):
        link = Path(top).is_symlink()
        line += ["--symlink", str(Path(top).readlink()), top] if link else _mount(top)
    for shown in (*SYSTEM, *conf.SCRIPT_MOUNTS):
        line += _mount(shown)
        if Path(shown).name == "node_modules":
            line += _mount(shown, "/node_modules")  # where imports from any folder find it
    if javascript := deno():
        line += _mount(javascript, "/bridge/deno")
    line += python_mounts + _mount(GUEST, "/bridge/lib")
    for name, target in (
        ("skill", "/skill"),
        ("attachments", "/attachments"),
        ("bin", "/bridge/bin"),
        ("launch.json", "/bridge/launch.json"),
        ("input.json", "/input.json"),
        ("context.json", "/context.json"),
        ("socket", "/bridge/socket"),
    ):
        line += _mount(folder / name, target)
    line += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/work"]
    limits = (
        conf.SCRIPT_PROCESSES * THREADS_PER_PROCESS,
        max(conf.SCRIPT_OUTPUT_BYTES, conf.SCRIPT_PRINT_BYTES) + 1,
    )
    launcher = [python, "-I", "-S", "/bridge/lib/launch.py"]
    return [*line, "--", *launcher, *map(str, (handshake_fd, uid, *limits))]


def _mount(source: str | Path, target: str | Path = "") -> list[str]:
    inside = PurePosixPath(target or source)
    # Made first, or bubblewrap would make them private to their owner.
    parents = [word for parent in reversed(inside.parents[:-1]) for word in ("--dir", str(parent))]
    return [*parents, "--ro-bind-try", str(source), str(inside)]


def _python() -> tuple[str, list[str]]:
    """By default the standard library of the server's Python, without the server's packages."""
    if conf.PYTHON:
        if not (given := Path(conf.PYTHON)).is_file():
            raise SkillError("The interpreter that SKILLS_PYTHON names is not on this machine.")
        homes = {given.parent.parent, given.resolve().parent.parent}
        return str(given), [
            word
            for home in homes
            for name in ("bin", "lib", "pyvenv.cfg")
            for word in _mount(home / name)
        ]
    python = Path(sys.executable).resolve()
    library = Path(sys.base_prefix, sys.platlibdir).resolve()
    mounts = _mount(python) + _mount(library)
    for packages in library.glob("python3*/*-packages"):
        mounts += ["--tmpfs", str(packages), "--remount-ro", str(packages)]
    return str(python), mounts


def deno() -> Path | None:
    try:
        return Path(import_module("deno").find_deno_bin())
    except (ImportError, FileNotFoundError):
        return Path(found).resolve() if (found := shutil.which("deno")) else None
