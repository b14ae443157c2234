from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from .bridge import Bridge

SHOWN_CHARS = 30_000


@dataclass(frozen=True)
class Script:
    path: str
    files: dict[str, bytes]
    """The whole skill."""
    input: Any
    args: list[str]
    context: dict[str, Any]
    attachments: dict[str, bytes] = field(default_factory=dict)
    """By name. The model is told that they are in /attachments."""


@dataclass(frozen=True)
class Outcome:
    exit_code: int | None
    stdout: str
    stderr: str
    files: dict[str, bytes]
    result: Any = None
    error: str = ""
    """The limit that it broke, if any."""
    notes: Sequence[str] = ()
    """What else the model should know, such as a package that the script lacked."""

    def summary(self) -> dict[str, Any]:
        """For the model."""
        printed = {"stdout": _shortened(self.stdout), "stderr": _shortened(self.stderr)}
        optional = {**printed, "result": self.result, "error": self.error}
        if self.notes:
            optional["notes"] = list(self.notes)
        return {
            "ok": self.exit_code == 0 and not self.error,
            "exit_code": self.exit_code,
            **{key: value for key, value in optional.items() if value not in (None, "")},
        }


class Runner(Protocol):
    def run(self, script: Script, bridge: Bridge) -> Outcome: ...


def _shortened(text: str) -> str:
    if len(text) <= SHOWN_CHARS:
        return text
    half = SHOWN_CHARS // 2
    return f"{text[:half]}\n[{len(text) - SHOWN_CHARS} characters were left out]\n{text[-half:]}"
