"""Paths inside a skill or a workspace: relative, with forward slashes, and never leading out."""

import re
import unicodedata
from collections.abc import Collection

from .errors import SkillError
from .translation import gettext as _

MANIFEST = "SKILL.md"
MAX_PATH_CHARS = 500

# What version control, interpreters and file managers leave behind.
LITTER = {
    ".git",
    ".hg",
    ".svn",
    "__pycache__",
    "node_modules",
    ".venv",
    "__MACOSX",
    ".DS_Store",
    "Thumbs.db",
    "desktop.ini",
}
_UNUSABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


def is_litter(name: str) -> bool:
    return name in LITTER or name.startswith("._") or bool(_UNUSABLE.search(name))


def is_manifest(name: str) -> bool:
    return name.lower() == MANIFEST.lower()


def normalise(path: object) -> str:
    if not isinstance(path, str) or len(path) > MAX_PATH_CHARS or _UNUSABLE.search(path):
        raise SkillError(
            _("A path must be text of up to %d printable characters.") % MAX_PATH_CHARS
        )
    slashed = path.replace("\\", "/")
    parts = [part for part in slashed.split("/") if part not in ("", ".")]
    if not parts or ".." in parts or re.match(r"/|[a-zA-Z]:/", slashed):
        raise SkillError(_("The path %r is refused: it must be relative, without '..'.") % path)
    return "/".join(parts)


def match(path: str, existing: Collection[str]) -> str | None:
    """The path itself, or the only one that differs from it just in case or Unicode form."""
    if path in existing:
        return path
    near = [other for other in existing if _folded(other) == _folded(path)]
    return near[0] if len(near) == 1 else None


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()
