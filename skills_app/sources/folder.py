import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from django.apps import apps

from skills_app.conf import conf
from skills_app.errors import SkillError
from skills_app.paths import MANIFEST, is_litter, is_manifest
from skills_app.translation import gettext as _

from .base import SEARCH_DEPTH, TreeSource, bounded, counted


class Folder(TreeSource):
    """A folder of skills, or one skill's own folder."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.label = f"folder {self.path}"

    def roots(self) -> list[Path]:
        return [self.path]

    def stamps(self) -> dict[str, str]:
        return dict(found for root in self.roots() for found in _search(str(root), SEARCH_DEPTH))

    def files(self, location: str) -> list[str]:
        return sorted(counted(list(islice(_walk(Path(location).resolve()), conf.MAX_FILES + 1))))

    def read(self, location: str, path: str) -> bytes:
        skill = Path(location).resolve()
        target = Path(_manifest(str(skill)) or skill / path) if path == MANIFEST else skill / path
        if not _is_inside(target, skill):
            raise SkillError(_("%s is not a file inside the skill's folder.") % path)
        with target.open("rb") as file:
            return bounded(file.read(min(target.stat().st_size, conf.MAX_SKILL_BYTES) + 1))


class InstalledApps(Folder):
    """The ``skills`` folder of each installed app, in the order of ``INSTALLED_APPS``."""

    label = "installed apps"

    def __init__(self) -> None:
        pass

    def roots(self) -> list[Path]:
        folders = (Path(app.path, "skills") for app in apps.get_app_configs())
        return [folder for folder in folders if folder.is_dir()]


def _manifest(folder: str) -> str | None:
    if os.path.lexists(usual := f"{folder}/{MANIFEST}"):
        return usual
    return next((entry.path for entry in os.scandir(folder) if is_manifest(entry.name)), None)


def _search(folder: str, depth: int) -> Iterator[tuple[str, str]]:
    # Plain strings: with a thousand skills, this runs a thousand times in every turn.
    if manifest := _manifest(folder):
        stat = os.stat(manifest) if os.path.exists(manifest) else os.lstat(manifest)  # noqa: PTH110, PTH116
        yield folder, f"{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_size}"
    elif depth:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if not is_litter(entry.name) and _is_open_folder(entry.path):
                yield from _search(entry.path, depth - 1)


def _is_open_folder(path: str) -> bool:
    # Neither raises, so a link to itself does not take the whole source down.
    return os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK)  # noqa: PTH112


def _walk(skill: Path) -> Iterator[str]:
    for folder, folders, names in os.walk(skill):
        folders[:] = [name for name in folders if not is_litter(name)]
        for name in names:
            path = Path(folder, name)
            own_manifest = path.parent == skill and is_manifest(name)
            if not own_manifest and not is_litter(name) and _is_inside(path, skill):
                yield path.relative_to(skill).as_posix()


def _is_inside(path: Path, skill: Path) -> bool:
    return path.is_file() and path.resolve().is_relative_to(skill)
