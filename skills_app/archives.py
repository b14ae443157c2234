"""Zips of skills. They are read into memory, so nothing in one ever reaches the disk."""

import io
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from .conf import conf
from .errors import SkillError
from .paths import is_litter, normalise
from .sources import Folder, Manifest
from .sources.base import TreeSource
from .translation import gettext as _

ENCRYPTED, UTF8_NAME = 0x1, 0x800
# zipfile expands bzip2 and LZMA without a bound, however little is asked of it.
METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError, ValueError)


class Archive(Manifest):
    def __init__(self, file: IO[bytes], name: str) -> None:
        super().__init__(read(file), label=f"zip {name}")
        self._stem = Path(name).stem

    def folder_name(self, location: str) -> str:
        """A skill at the root of a zip has the zip's name for a folder."""
        return super().folder_name(location) or self._stem


def source_at(path: Path) -> TreeSource:
    """The skills of a folder or a zip."""
    try:
        if path.is_dir():
            return Folder(path.resolve())
        with path.open("rb") as file:
            return Archive(file, path.name)
    except OSError as error:
        raise SkillError(f"{path}: {error.strerror}.") from None


def read(file: IO[bytes]) -> dict[str, bytes]:
    """Every file by its path, or a ``SkillError`` that says why the whole zip is refused."""
    if file.seek(0, io.SEEK_END) > conf.MAX_ZIP_BYTES:
        raise SkillError(_("The zip is over %d bytes.") % conf.MAX_ZIP_BYTES)
    try:
        with zipfile.ZipFile(file) as archive:
            return _expand(archive)
    except DAMAGE as error:
        raise SkillError(_("The file is corrupt, or is not a zip: %s") % error) from None


def write(files: Mapping[str, bytes]) -> bytes:
    """The same files always give the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(files):
            entry = zipfile.ZipInfo(path)
            mode = 0o755 if files[path].startswith(b"#!") else 0o644
            entry.external_attr = (stat.S_IFREG | mode) << 16
            archive.writestr(entry, files[path], zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _expand(archive: zipfile.ZipFile) -> dict[str, bytes]:
    if len(archive.infolist()) > conf.MAX_ZIP_ENTRIES:
        raise SkillError(_("The zip has over %d entries.") % conf.MAX_ZIP_ENTRIES)
    wanted: dict[str, zipfile.ZipInfo] = {}
    for entry in archive.infolist():
        if (path := _path(entry)) and wanted.setdefault(path, entry) is not entry:
            raise SkillError(_("The zip holds %r twice.") % path)
    files, room = {}, conf.MAX_ZIP_BYTES
    for path, entry in wanted.items():
        with archive.open(entry) as member:
            files[path] = member.read(min(room, conf.MAX_SKILL_BYTES) + 1)
        if len(files[path]) > conf.MAX_SKILL_BYTES:
            refusal = _("The zip's entry %(path)r expands to over %(limit)d bytes.")
            raise SkillError(refusal % {"path": path, "limit": conf.MAX_SKILL_BYTES})
        if (room := room - len(files[path])) < 0:
            raise SkillError(_("The zip expands to over %d bytes.") % conf.MAX_ZIP_BYTES)
    return files


def _path(entry: zipfile.ZipInfo) -> str | None:
    """Where an acceptable entry belongs. None for a folder or litter."""
    name = _name(entry)
    if name in ("./", "/"):
        return None
    path = normalise(name.removesuffix("\r"))  # Finder keeps a folder's icon in "Icon\r"
    if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        raise SkillError(_("The zip's entry %r is a link or a special file.") % path)
    if entry.flag_bits & ENCRYPTED:
        raise SkillError(_("The zip is encrypted. Make it again without a password."))
    if name.endswith("/") or any(map(is_litter, name.split("/"))):
        return None
    if entry.compress_type not in METHODS:
        raise SkillError(_("The zip's entry %r must be compressed with Deflate.") % path)
    return path


def _name(entry: zipfile.ZipInfo) -> str:
    name = entry.filename
    if not entry.flag_bits & UTF8_NAME:
        with suppress(UnicodeError):  # Finder writes UTF-8 without saying so
            name = name.encode("cp437").decode()
    return unicodedata.normalize("NFC", name).replace("\\", "/")
