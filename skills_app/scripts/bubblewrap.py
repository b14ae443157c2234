"""The command line that puts a script in a sandbox."""

import mmap
import os
import secrets
import shutil
import sys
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
NO_DENO = "JavaScript and TypeScript need Deno: pip install 'django-durable-agents[deno]'."


def command(folder: Path, path: str, args: list[str], handshake_fd: int) -> list[str]:
    """``folder`` holds ``skill/``, ``input.json``, ``context.json`` and the bridge's socket."""
    if (bwrap := shutil.which("bwrap")) is None:
        raise SkillError(NO_SANDBOX)
    python, python_mounts = _python()
    program, program_mounts = _program(path, python)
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
    for top in filter(os.path.exists, TOP_LEVEL):
        link = Path(top).is_symlink()
        line += ["--symlink", str(Path(top).readlink()), top] if link else _mount(top)
    for shown in (*SYSTEM, *conf.SCRIPT_MOUNTS):
        line += _mount(shown)
    line += python_mounts + program_mounts + _mount(GUEST, "/bridge/lib")
    for name, target in (
        ("skill", "/skill"),
        ("input.json", "/input.json"),
        ("context.json", "/context.json"),
        ("socket", "/bridge/socket"),
    ):
        line += _mount(folder / name, target)
    line += _mount(folder / "skill-command", "/bridge/bin/skill")
    line += ["--symlink", python, "/bridge/bin/python3", "--symlink", python, "/bridge/bin/python"]
    line += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/skill"]
    limits = (
        conf.SCRIPT_PROCESSES * THREADS_PER_PROCESS,
        max(conf.SCRIPT_OUTPUT_BYTES, conf.SCRIPT_PRINT_BYTES) + 1,
    )
    launcher = [python, "-I", "-S", "/bridge/lib/launch.py"]
    return [*line, "--", *launcher, *map(str, (handshake_fd, uid, *limits)), *program, *args]


def _mount(source: str | Path, target: str | Path = "") -> list[str]:
    inside = PurePosixPath(target or source)
    # Made first, or bubblewrap would make them private to their owner.
    parents = [word for parent in reversed(inside.parents[:-1]) for word in ("--dir", str(parent))]
    return [*parents, "--ro-bind-try", str(source), str(inside)]


def _python() -> tuple[str, list[str]]:
    """By default the standard library of the server's Python, without the server's packages."""
    if conf.PYTHON:
        given = Path(conf.PYTHON)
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


def _program(path: str, python: str) -> tuple[list[str], list[str]]:
    script = f"/skill/{path}"
    match PurePosixPath(path).suffix.lower():
        case ".py":
            return [python, script], []
        case ".sh" | ".bash":
            return ["/bin/bash", script], []
        case ".js" | ".mjs" | ".ts" | ".mts":
            # Deno's own permissions are not the boundary: the sandbox is.
            run = ["run", "--allow-all", "--quiet", "--no-remote", "--no-config", "--no-lock"]
            mounts = _mount(_deno(), "/bridge/deno")
            return ["/bridge/deno", *run, "/bridge/lib/main.mjs", script], mounts
    raise SkillError(f"{path} is not a Python, Bash, JavaScript or TypeScript file.")


def _deno() -> Path:
    try:
        return Path(import_module("deno").find_deno_bin())
    except ImportError:
        if found := shutil.which("deno"):
            return Path(found).resolve()
        raise SkillError(NO_DENO) from None
