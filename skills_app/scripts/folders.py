"""What a script's current folder starts with, and what is taken from it and from /output."""

import os
import stat
from collections.abc import Mapping
from pathlib import PurePosixPath

from skills_app import paths
from skills_app.conf import conf
from skills_app.errors import SkillError
from skills_app.scripts import inputs

# Interpreters load these from the current folder unasked, so a user's file would run as the skill.
LOADED_SUFFIXES = (".py", ".pyc", ".so")
LOADED_NAMES = ("package.json", "deno.json", "deno.jsonc", "tsconfig.json", "node_modules")


def copied(attachments: Mapping[str, bytes], skill: Mapping[str, bytes]) -> list[str]:
    """The attachments that are in the current folder too. None replaces a file of the skill's."""
    taken = {path.partition("/")[0] for path in skill} | set(LOADED_NAMES)
    return [
        name
        for name in attachments
        if not (name in taken or name.startswith(".") or name.endswith(LOADED_SUFFIXES))
    ]


def not_copied(name: str) -> str:
    return f"The attachment {name!r} is only at {inputs.FOLDER}/{name}, not in the current folder."


class Collector:
    """Takes only regular files: a link is never followed, as it would lead into the host."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self.notes: list[str] = []
        self._bytes = self._entries = 0

    def collect(self, root: int, given: Mapping[str, bytes]) -> None:
        """Add what is new or changed in a folder that began with ``given``."""
        known = {*given, *(str(up) for path in given for up in PurePosixPath(path).parents)}
        for folder, folders, names, handle in os.fwalk(dir_fd=root, onerror=_fail):
            for name in sorted(names + folders):
                path = str(PurePosixPath(folder, name))
                found = os.stat(name, dir_fd=handle, follow_symlinks=False)
                if name in folders and not stat.S_ISDIR(found.st_mode):
                    folders.remove(name)  # or the walk would open what it links to
                regular, size = stat.S_ISREG(found.st_mode), found.st_size
                if regular and path in given and size == len(given[path]):
                    if _read(name, handle, size) == given[path]:
                        continue
                elif stat.S_ISDIR(found.st_mode) and path in known:
                    continue
                self._count(size if regular else 0)
                if regular:
                    self._keep(path, _read(name, handle, size))
                elif not stat.S_ISDIR(found.st_mode):
                    self.notes.append(f"{path[-200:]!r} was not kept: it is not a regular file.")

    def _count(self, size: int) -> None:
        self._entries, self._bytes = self._entries + 1, self._bytes + size
        where = "in its current folder and /output. Scratch files belong in /tmp."
        if self._entries > conf.SCRIPT_OUTPUT_FILES:
            raise SkillError(f"The script left over {conf.SCRIPT_OUTPUT_FILES} files {where}")
        if self._bytes > conf.SCRIPT_OUTPUT_BYTES:
            raise SkillError(f"The script wrote over {conf.SCRIPT_OUTPUT_BYTES} bytes {where}")

    def _keep(self, path: str, data: bytes) -> None:
        try:
            while self.files.setdefault(path := paths.normalise(path), data) != data:
                path = f"work/{path}"
        except SkillError as refusal:
            self.notes.append(f"{path[-200:]!r} was not kept. {refusal}")


def _fail(error: OSError) -> None:
    raise error


def _read(name: str, folder: int, size: int) -> bytes:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with os.fdopen(os.open(name, flags, dir_fd=folder), "rb") as file:
        return file.read(size)
