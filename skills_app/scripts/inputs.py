"""The files that a script is given to work on, and the names that it finds them by."""

from collections.abc import Callable, Collection, Iterable
from itertools import count
from pathlib import PurePosixPath
from typing import NamedTuple

from skills_app import paths
from skills_app.conf import conf
from skills_app.errors import SkillError

FOLDER = "/attachments"
MAX_NAME_BYTES = 240  # Linux allows 255, and a number may be added.


class InputFile(NamedTuple):
    name: str
    size: int
    read: Callable[[], bytes]
    """Raises ``SkillError``, with the reason, if the bytes cannot be had."""


def load(files: Iterable[InputFile]) -> tuple[dict[str, bytes], list[str]]:
    """Their bytes by name, and notes for the model. Give the newest first: they win."""
    files = list(files)
    loaded: dict[str, bytes] = {}
    notes, room = [], conf.SCRIPT_INPUT_BYTES
    own, taken = {file.name for file in files}, set[str]()
    for file in files[: conf.SCRIPT_INPUT_FILES]:
        name = _usable(file.name)
        if name in taken or (name != file.name and name in own):
            name = _numbered(name, own | taken)
        # Even if this one is left out, so that an older file never passes for it.
        taken.add(name)
        try:
            if file.size > room:
                raise SkillError(f"a script gets {conf.SCRIPT_INPUT_BYTES} bytes of attachments.")
            loaded[name] = file.read()
        except SkillError as error:
            notes.append(f"The attachment {file.name!r} was left out: {error}")
            continue
        room -= len(loaded[name])
        if name != file.name:
            which = "An earlier" if file.name in taken else "The"
            notes.append(f"{which} attachment {file.name!r} is at {FOLDER}/{name}.")
    if older := files[conf.SCRIPT_INPUT_FILES :]:
        limit = conf.SCRIPT_INPUT_FILES
        notes.append(f"A script gets the newest {limit} attachments. Left out: {len(older)}.")
    return loaded, notes


def _usable(name: str) -> str:
    try:
        name = paths.normalise(name[-paths.MAX_PATH_CHARS :]).rpartition("/")[2]
    except SkillError:
        return "file"
    return name.encode()[-MAX_NAME_BYTES:].decode(errors="ignore")


def _numbered(name: str, taken: Collection[str]) -> str:
    path = PurePosixPath(name)
    names = (f"{path.stem} ({number}){path.suffix}" for number in count(2))
    return next(other for other in names if other not in taken)
