"""A SKILL.md, as the Agent Skills format defines it. Departures from it are warnings."""

import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from . import front_matter
from .conf import conf
from .errors import SkillError
from .translation import gettext as _

MAX_USABLE_NAME_CHARS = 200
# The format's own limits, past which a skill loads with a warning.
MAX_NAME_CHARS = 64
MAX_DESCRIPTION_CHARS = 1024
MAX_COMPATIBILITY_CHARS = 500
KNOWN_FIELDS = ("name", "description", "license", "compatibility", "metadata", "allowed-tools")

_UNUSABLE_NAME = re.compile(r"[/\\\x00-\x1f\x7f\ud800-\udfff]|^\.+$")
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


@dataclass(frozen=True)
class SkillDocument:
    name: str
    description: str
    body: str
    fields: dict[str, Any]
    warnings: tuple[str, ...]

    @property
    def allowed_tools(self) -> list[str]:
        """For information only: it grants nothing, and bypasses no approval."""
        listed = self.fields.get("allowed-tools", [])
        if isinstance(listed, str):
            return re.findall(r"[^\s,(]+(?:\([^)]*\))?", listed)
        return [tool for tool in listed if isinstance(tool, str)]


def decode(data: bytes) -> str:
    if len(data) > conf.MAX_MANIFEST_BYTES:
        raise SkillError(_("It is over %d bytes.") % conf.MAX_MANIFEST_BYTES)
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        refusal = _("It is not UTF-8 text (at byte %d). Save it as UTF-8.")
        raise SkillError(refusal % error.start) from None


def parse(data: bytes, folder: str = "") -> SkillDocument:
    """Raises ``SkillError`` only if the skill could not be used at all."""
    source, body = front_matter.split(decode(data))
    fields, yaml_problem = front_matter.load(source)
    # macOS may store an accent as a character of its own, in a folder's name or in the text.
    folder = unicodedata.normalize("NFC", folder)
    name = unicodedata.normalize("NFC", _line(fields.get("name"))) or folder
    if not (description := _line(fields.get("description"))):
        hint = _("Its YAML is not valid: %s.") % yaml_problem if yaml_problem else _unknown(fields)
        raise SkillError(" ".join([_("Its front matter has no description."), hint]).strip())
    if not 0 < len(name) <= MAX_USABLE_NAME_CHARS or _UNUSABLE_NAME.search(name):
        refusal = _("Its name must be 1 to %(limit)d characters with no slash, not %(name)r.")
        raise SkillError(refusal % {"limit": MAX_USABLE_NAME_CHARS, "name": name[:80]})
    warnings = list(_departures(fields, name, description, folder))
    if yaml_problem:
        warning = _("Its YAML is not valid (%s), so it was read line by line.")
        warnings.insert(0, warning % yaml_problem)
    return SkillDocument(name, description, _UNSTORABLE.sub("", body), fields, tuple(warnings))


def _line(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = f"[{', '.join(value)}]"  # text in brackets, which YAML took for a list
    return " ".join(_UNSTORABLE.sub("", value).split()) if isinstance(value, str) else ""


def _unknown(fields: dict[str, Any]) -> str:
    names = ", ".join(ascii(key[:40]) for key in list(fields)[:50] if key not in KNOWN_FIELDS)
    return names and _("The format has no field %s.") % names


def _departures(fields: dict[str, Any], name: str, description: str, folder: str) -> Iterator[str]:
    if not _line(fields.get("name")):
        yield _("It has no name, so its folder's is used.")
    if folder and name != folder:
        warning = _("Its name %(name)r differs from its folder's, %(folder)r.")
        yield warning % {"name": name, "folder": folder}
    if name != name.lower() or not all(word.isalnum() for word in name.split("-")):
        yield _("Its name should be lowercase letters and digits, with single hyphens.")
    metadata = fields.get("metadata") or {}
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        yield _("Its metadata should map text to text.")
    if unknown := _unknown(fields):
        yield unknown
    for field, text, limit in (
        ("name", name, MAX_NAME_CHARS),
        ("description", description, MAX_DESCRIPTION_CHARS),
        ("compatibility", _line(fields.get("compatibility")), MAX_COMPATIBILITY_CHARS),
    ):
        if len(text) > limit:
            warning = _("Its field %(field)r has %(length)d characters; the limit is %(limit)d.")
            yield warning % {"field": field, "length": len(text), "limit": limit}
