"""Chooses the program that runs a script, from its ``#!`` line or else its extension."""

import re
from codecs import BOM_UTF8
from pathlib import PurePosixPath
from typing import NamedTuple

from skills_app.errors import SkillError

PYTHON, BASH, JAVASCRIPT = "/bridge/bin/python3", "/bin/bash", "/bridge/bin/javascript"
MAIN_MODULE = "/bridge/bin/javascript-main"

BY_SUFFIX = {
    ".py": PYTHON,
    **dict.fromkeys((".sh", ".bash"), BASH),
    **dict.fromkeys((".js", ".mjs", ".cjs", ".ts", ".mts", ".cts"), JAVASCRIPT),
    ".pl": "perl",
    ".rb": "ruby",
}
# Wherever the author had these, the sandbox has its own. uv and the like would need the network.
BY_NAME = {
    r"(python|pypy)[\d.]*|uv|pipx": PYTHON,
    r"(ba)?sh": BASH,
    r"node(js)?|deno|bun|npx|tsx|ts-node": JAVASCRIPT,
}
_DEFAULT = re.compile(rb"\b(export|as)\s+default\b")
_RELATIVE_IMPORT = re.compile(rb"^from \.+[\w.]* import ", re.MULTILINE)


class Command(NamedTuple):
    programs: list[str]
    """The first that the sandbox has is used."""
    args: list[str]
    variables: dict[str, str]


def command(path: str, source: bytes) -> Command:
    variables, named, options = _shebang(source)
    usual = BY_SUFFIX.get(PurePosixPath(path).suffix.lower())
    name = PurePosixPath(named).name
    program = _own(name) or named or usual
    if not program:
        raise SkillError(
            f"{path} is not a script: it has no #! line, and its name ends in none of "
            f"{', '.join(BY_SUFFIX)}."
        )
    if program == JAVASCRIPT or name in ("uv", "pipx"):
        options = []  # they are another program's
    target = [f"/skill/{path}"]
    if program == PYTHON and path.endswith(".py") and _RELATIVE_IMPORT.search(source):
        target = ["-m", path.removesuffix(".py").replace("/", ".")]
    if program == JAVASCRIPT and b"import.meta.main" in source and not _DEFAULT.search(source):
        return Command([MAIN_MODULE], target, variables)  # it would do nothing if imported
    programs = [program] if _own(name) else [each for each in (named, name, usual) if each]
    return Command(programs, [*options, *target], variables)


def runnable(path: str, source: bytes) -> bytes:
    """Linux and Bash take what Windows adds to a file for part of a command."""
    named = _shebang(source)[1]
    if path.lower().endswith((".sh", ".bash")) or _own(PurePosixPath(named).name) == BASH:
        return source.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")
    if named:
        first, newline, rest = source.removeprefix(BOM_UTF8).partition(b"\n")
        return first.removesuffix(b"\r") + newline + rest
    return source


def _own(name: str) -> str | None:
    return next((ours for names, ours in BY_NAME.items() if re.fullmatch(names, name)), None)


def _shebang(source: bytes) -> tuple[dict[str, str], str, list[str]]:
    """The variables that it sets, the program that it names, and that program's options."""
    line = re.match(rb"#!([^\0\r\n]*)", source[:256].removeprefix(BOM_UTF8))
    words = line[1].decode(errors="replace").partition(" #")[0].split() if line else []
    variables = {}
    if words and PurePosixPath(words[0]).name == "env":
        del words[0]
        while words and (skipped := re.fullmatch(r"-.*|(\w+)=(.*)", words[0])):
            if skipped[1]:
                variables[skipped[1]] = skipped[2]
            del words[0]
    return variables, words[0] if words else "", words[1:]
