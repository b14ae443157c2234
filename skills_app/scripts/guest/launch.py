"""The first program in the sandbox. It sets limits and folders up, and gives way."""

import json
import os
import resource
import socket
import sys
from contextlib import suppress

ENVIRONMENT = {
    "HOME": "/tmp",  # noqa: S108
    "LANG": "C.UTF-8",
    "PYTHONPATH": "/bridge/lib:/skill",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
    "DENO_NO_UPDATE_CHECK": "1",
    "DENO_NO_PACKAGE_JSON": "1",
    "NO_COLOR": "1",
}


def main() -> None:
    handshake, uid, tasks, file_size = map(int, sys.argv[1:5])
    # If the machine runs out of memory, the kernel ends the script rather than the worker.
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:  # noqa: PTH123
        score.write("1000")
    if uid:
        os.setgroups([])
        os.setgid(uid)
        os.setuid(uid)
    with socket.socket(fileno=handshake) as host:
        socket.send_fds(host, [b"!"], [os.open(path, os.O_RDONLY) for path in ("/output", "/work")])
    with open("/bridge/launch.json", "rb") as file:  # noqa: PTH123
        launch = json.load(file)
    for source in launch["copies"]:
        copy(source, "/work/" + source.split("/", 2)[2])
    # Backstops for the moments between the watchdog's checks.
    limits = {
        resource.RLIMIT_NPROC: tasks,
        resource.RLIMIT_FSIZE: file_size,
        resource.RLIMIT_CORE: 0,
    }
    for limit, value in limits.items():
        resource.setrlimit(limit, (value, value))
    for program in launch["programs"]:
        with suppress(FileNotFoundError):
            os.execvpe(program, [program, *launch["args"]], ENVIRONMENT | launch["variables"])  # noqa: S606
    sys.stderr.write(f"{launch['programs'][0]}: command not found\n")
    sys.exit(127)


def copy(source: str, target: str) -> None:
    """Without pathlib and shutil, which take longer to import than most skills take to copy."""
    os.makedirs(target.rpartition("/")[0], exist_ok=True)  # noqa: PTH103
    with open(source, "rb") as old, open(target, "wb") as new:  # noqa: PTH123
        new.writelines(iter(lambda: old.read(1 << 20), b""))
        os.fchmod(new.fileno(), 0o755)


if __name__ == "__main__":
    main()
