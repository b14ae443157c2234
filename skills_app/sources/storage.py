import posixpath
import threading
import time
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from django.core.files import storage as django_storage

from skills_app.conf import conf
from skills_app.errors import SkillError
from skills_app.paths import MANIFEST, is_litter, is_manifest
from skills_app.translation import gettext as _

from .base import SEARCH_DEPTH, Listing, Problem, TreeSource, bounded, counted


class Storage(TreeSource):
    """Skills in a Django storage, such as S3 or R2. It is listed once in each ``refresh`` seconds.

    ``allow`` names the only skill folders to be read.
    """

    def __init__(
        self,
        storage: django_storage.Storage | str = "default",
        prefix: str = "",
        *,
        allow: Collection[str] | None = None,
        refresh: float = 60,
    ) -> None:
        self._storage, self.prefix = storage, prefix.strip("/")
        self.allow, self.refresh = allow, refresh
        self.alias = storage if isinstance(storage, str) else None
        self.label = f"storage {self.alias or type(storage).__name__}:{self.prefix}"
        self._manifests: dict[str, str] = {}
        self._stamps: dict[str, str] = {}
        self._failure: Exception | None = None
        self._fresh_until = 0.0
        self._listing = threading.Lock()

    @property
    def storage(self) -> django_storage.Storage:
        given = self._storage
        return django_storage.storages[given] if isinstance(given, str) else given

    def stamps(self) -> dict[str, str]:
        # One turn lists it. Others go on with the last listing, unless there is none yet.
        if self._is_stale and self._listing.acquire(blocking=not self._fresh_until):
            try:
                if self._is_stale:
                    self._list()
            finally:
                self._listing.release()
        if self._failure and not self._stamps:
            raise self._failure.with_traceback(None)
        return self._stamps

    def listing(self) -> Listing:
        listing = super().listing()
        if self._failure is None:
            return listing
        message = _("It could not be listed, so its last listing is used: %s")
        stale = Problem(self.label, "", message % ascii(self._failure)[:500], skipped=False)
        return Listing(listing.entries, [stale, *listing.problems])

    def files(self, location: str) -> list[str]:
        paths = (path for path in self._walk(location, "") if not is_manifest(path))
        return sorted(counted(list(islice(paths, conf.MAX_FILES + 1))))

    def read(self, location: str, path: str) -> bytes:
        path = self._manifests.get(location, path) if path == MANIFEST else path
        if self._is_link(location, path):
            raise SkillError(_("%s is a link.") % path)
        with self.storage.open(posixpath.join(location, path)) as file:
            return bounded(file.read(conf.MAX_SKILL_BYTES + 1))

    @property
    def _is_stale(self) -> bool:
        return time.monotonic() >= self._fresh_until

    def _list(self) -> None:
        # A failure is remembered too, so that a dead store does not slow every turn.
        try:
            manifests = dict(self._search(self.prefix, SEARCH_DEPTH))
            stamps = {
                key: self._stamp(posixpath.join(key, name)) for key, name in manifests.items()
            }
            self._manifests, self._stamps, self._failure = manifests, stamps, None
        except Exception as error:
            self._failure = error
        self._fresh_until = time.monotonic() + self.refresh

    def _search(self, folder: str, depth: int) -> Iterator[tuple[str, str]]:
        folders, names = self.storage.listdir(folder)
        if manifest := next(filter(is_manifest, sorted(names)), None):
            if self.allow is None or self.folder_name(folder) in self.allow:
                yield folder, manifest
        elif depth:
            for name in sorted(filter(_is_plain, folders)):
                yield from self._search(posixpath.join(folder, name), depth - 1)

    def _walk(self, location: str, inner: str) -> Iterator[str]:
        folders, names = self.storage.listdir(posixpath.join(location, inner).rstrip("/"))
        for name in filter(_is_plain, (*names, *folders)):
            if not self._is_link(location, path := posixpath.join(inner, name)):
                yield from self._walk(location, path) if name in folders else [path]

    def _is_link(self, location: str, path: str) -> bool:
        """A storage on disk would follow one out of the skill."""
        on_disk = isinstance(self.storage, django_storage.FileSystemStorage)
        return on_disk and Path(self.storage.path(posixpath.join(location, path))).is_symlink()

    def _stamp(self, path: str) -> str:
        try:
            return str(self.storage.get_modified_time(path))
        except (NotImplementedError, OSError):
            return str(time.monotonic())  # so it is read again at each refresh


def _is_plain(name: str) -> bool:
    return name not in ("", ".", "..") and not is_litter(name)
