"""The three things that a model can do with skills."""

import base64
import mimetypes
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from . import paths
from .catalogue import Available, Catalogue, summary
from .conf import conf
from .errors import SkillError
from .format import parse
from .scopes import Activated, Scope
from .scripts import Bridge, Grants, Runner, Script, inputs
from .scripts.bridge import CANCELLED

LISTED_PATHS = 200


class Session:
    """One catalogue, as one scope uses it."""

    def __init__(self, catalogue: Catalogue, scope: Scope, runner: Runner | None = None) -> None:
        self.catalogue, self.scope, self.runner = catalogue, scope, runner

    def activate(self, name: str) -> dict[str, Any]:
        source, entry = self._find(name)
        skill = self.scope.activated(entry.name)
        if skill is None:
            body = parse(source.read(entry.location, paths.MANIFEST), entry.name).body
            resources = source.files(entry.location)
            skill = Activated(
                entry.name, source.label, entry.location, entry.version, body, resources
            )
        self.scope.remember(skill)
        return {"name": skill.name, "instructions": skill.body, "resources": skill.resources}

    def read(self, path: str, skill: str = "", offset: int = 0) -> dict[str, Any]:
        """Text as it is, and anything else in base64, a page of bytes at a time."""
        found, location, path = self._locate(path, skill)
        data = found.source.read(location, path)
        result: dict[str, Any] = {
            "skill": found.entry.name,
            "path": path,
            "media_type": mimetypes.guess_type(path)[0] or "application/octet-stream",
            "size": len(data),
        }
        end = (offset := max(0, offset)) + conf.MAX_READ_BYTES
        if _is_text(data):
            while end < len(data) and data[end] & 0xC0 == 0x80:
                end += 1  # finish the character
            result |= {"encoding": "text", "content": data[offset:end].decode(errors="replace")}
        else:
            result |= {"encoding": "base64", "content": base64.b64encode(data[offset:end]).decode()}
        return {**result, "next_offset": end} if end < len(data) else result

    def run(
        self,
        path: str,
        skill: str = "",
        input: Any = None,
        args: Sequence[str] = (),
        grants: Grants | None = None,
    ) -> dict[str, Any]:
        if self.runner is None:
            raise SkillError("Running skills' scripts is not enabled.")
        found, location, path = self._locate(path, skill)
        files = found.source.contents(location)
        grants = grants or Grants()
        bridge = Bridge(grants, self.scope)
        attached, notes = inputs.load(grants.attachments())
        about = {"name": found.entry.name, "description": found.entry.description}
        places = [f"{inputs.FOLDER}/{name}" for name in attached]
        context = {"skill": about, "script": path, "attachments": places, **bridge.describe()}
        outcome = self.runner.run(Script(path, files, input, list(args), context, attached), bridge)
        if bridge.cancelled():
            # The conversation may be gone, and nothing would ever remove its files.
            raise SkillError(CANCELLED)
        result = replace(outcome, notes=[*notes, *outcome.notes]).summary()
        if places and not result["ok"]:
            result["attached"] = places  # it may have looked elsewhere
        return {**result, "files": self.scope.keep_outputs(outcome.files)}

    def _find(self, name: str) -> Available:
        if known := paths.match(name.strip(), self.catalogue.skills):
            return self.catalogue.skills[known]
        nearest = "\n".join(summary(entry, 160) for entry in self.catalogue.resembling(name))
        raise SkillError(f"There is no skill named {name[:200]!r}. The nearest are:\n{nearest}")

    def _locate(self, path: str, skill: str) -> tuple[Available, str, str]:
        """A path is inside ``skill``, or else begins with the name of the skill that it is in."""
        path = paths.normalise(path)
        first, _slash, rest = path.partition("/")
        candidates = [(self._find(skill), path)] if skill else []
        if rest and (other := paths.match(first, self.catalogue.skills)):
            candidates.append((self.catalogue.skills[other], rest))
        if not candidates:
            raise SkillError("Name the skill, or begin the path with the skill's name.")
        for found, inner in candidates:
            location = self._location(found)
            existing = [paths.MANIFEST, *found.source.files(location)]
            if exact := paths.match(inner, existing):
                return found, location, exact
        listed = ", ".join(existing[:LISTED_PATHS])
        raise SkillError(f"The skill {found.entry.name} has no file {inner!r}. It has: {listed}")

    def _location(self, found: Available) -> str:
        """Where the source keeps versions, a scope goes on with the one that it activated."""
        source, entry = found
        earlier = self.scope.activated(entry.name)
        if earlier and earlier.source == source.label and source.holds(earlier.location):
            return earlier.location
        return entry.location


def _is_text(data: bytes) -> bool:
    try:
        return "\x00" not in data.decode()
    except UnicodeDecodeError:
        return False
