import hashlib
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from skills_app.conf import conf
from skills_app.errors import SkillError
from skills_app.format import parse
from skills_app.paths import MANIFEST
from skills_app.translation import gettext as _

# How many folders down a skill is looked for. Its own files may lie deeper.
SEARCH_DEPTH = 5


@dataclass(frozen=True)
class Entry:
    """A skill as the catalogue knows it: no body, and no files."""

    name: str
    description: str
    location: str
    """The source's own way to find it again."""
    version: str = ""


class Problem(NamedTuple):
    source: str
    path: str
    message: str
    skipped: bool


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


class Source(ABC):
    label: str
    """Names it in warnings."""

    _listed: tuple[str, Listing] | None = None

    @abstractmethod
    def fingerprint(self) -> str:
        """Cheap, and different whenever ``scan`` would give something else."""

    @abstractmethod
    def scan(self) -> Listing: ...

    @abstractmethod
    def files(self, location: str) -> list[str]:
        """The paths of a skill's files, other than its SKILL.md."""

    @abstractmethod
    def read(self, location: str, path: str) -> bytes:
        """One of those files, or ``SKILL.md``."""

    def contents(self, location: str) -> dict[str, bytes]:
        """The whole skill by path, its SKILL.md included."""
        contents, size = {}, 0
        for path in [MANIFEST, *self.files(location)]:
            contents[path] = self.read(location, path)
            check_size(size := size + len(contents[path]))
        return contents

    def holds(self, location: str) -> bool:
        """Whether an earlier version's location still gives that version's files."""
        return False

    def listing(self) -> Listing:
        fingerprint = self.fingerprint()
        if self._listed is None or self._listed[0] != fingerprint:
            self._listed = (fingerprint, self.scan())
        return self._listed[1]


class TreeSource(Source):
    """A source that is a tree of files, in which any folder with a SKILL.md is a skill."""

    _scanned: Mapping[tuple[str, str], Listing] = {}

    @abstractmethod
    def stamps(self) -> Mapping[str, str]:
        """Each skill's folder, with something that changes when its SKILL.md does."""

    def folder_name(self, location: str) -> str:
        return location.rpartition("/")[2]

    def fingerprint(self) -> str:
        return hashlib.sha256(ascii(sorted(self.stamps().items())).encode()).hexdigest()

    def scan(self) -> Listing:
        known = self._scanned
        self._scanned = scanned = {
            key: known.get(key) or self._scan_one(key[0]) for key in self.stamps().items()
        }
        return Listing(
            [entry for one in scanned.values() for entry in one.entries],
            [problem for one in scanned.values() for problem in one.problems],
        )

    def _scan_one(self, location: str) -> Listing:
        path = posixpath.join(location, MANIFEST)
        try:
            data = self.read(location, MANIFEST)
            document = parse(data, self.folder_name(location))
        except (SkillError, PermissionError, FileNotFoundError) as error:
            return Listing(problems=[Problem(self.label, path, str(error), skipped=True)])
        version = hashlib.sha256(data).hexdigest()[:12]
        return Listing(
            [Entry(document.name, document.description, location, version)],
            [Problem(self.label, path, warning, skipped=False) for warning in document.warnings],
        )


def bounded(data: bytes) -> bytes:
    """For what was read with a limit of one byte more than a skill may hold."""
    if len(data) > conf.MAX_SKILL_BYTES:
        raise SkillError(_("The file is over %d bytes.") % conf.MAX_SKILL_BYTES)
    return data


def counted(paths: list[str]) -> list[str]:
    if len(paths) > conf.MAX_FILES:
        raise SkillError(_("The skill has over %d files.") % conf.MAX_FILES)
    return paths


def check_size(size: int) -> None:
    if size > conf.MAX_SKILL_BYTES:
        raise SkillError(_("The skill's files are over %d bytes.") % conf.MAX_SKILL_BYTES)
