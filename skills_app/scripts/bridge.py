"""All that a script may ask of the world outside its sandbox, whatever its language."""

import base64
import json
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from skills_app import paths
from skills_app.conf import conf
from skills_app.errors import SkillError
from skills_app.scopes import Scope
from skills_app.scripts.inputs import InputFile

logger = logging.getLogger(__name__)

Access = Literal["none", "read", "read-write"]

CANCELLED = "The script was cancelled."


@dataclass(frozen=True)
class Grants:
    tools: Mapping[str, Callable[[dict[str, Any]], Any]] = field(default_factory=dict)
    """Each takes its arguments as one dict, and returns JSON."""
    workspace: Access = "none"
    cancelled: Callable[[], bool] = lambda: False
    """Asked often, from another thread. Once it is true, the script is ended."""
    attachments: Callable[[], Iterable[InputFile]] = tuple
    """Asked before each script, for the files that it may read, newest first."""


class Bridge:
    def __init__(self, grants: Grants, scope: Scope) -> None:
        self.result: Any = None
        self._grants, self._scope = grants, scope
        self._tool_calls = 0
        self.cancelled = grants.cancelled

    def describe(self) -> dict[str, Any]:
        return {"tools": sorted(self._grants.tools), "workspace": self._grants.workspace}

    def answer(self, request: bytes) -> bytes:
        """One JSON request gets one JSON reply, with a ``value`` or an ``error``."""
        try:
            return json.dumps({"value": self._perform(_parse(request))}).encode()
        except SkillError as error:
            return json.dumps({"error": str(error)}).encode()
        except Exception as error:
            logger.warning("A script's request failed.", exc_info=error)
            return json.dumps({"error": f"The request failed: {type(error).__name__}."}).encode()

    def _perform(self, request: Any) -> Any:
        if self.cancelled():
            raise SkillError(CANCELLED)
        match request:
            case {"op": "tool", "name": str(name), "input": dict(arguments)}:
                return self._call_tool(name, arguments)
            case {"op": "result", "value": value}:
                if len(json.dumps(value)) > conf.SCRIPT_PRINT_BYTES:
                    raise SkillError(f"The result is over {conf.SCRIPT_PRINT_BYTES} bytes.")
                self.result = value
            case {"op": "list"}:
                return self._workspace("read").list_files()
            case {"op": "read", "path": path}:
                if (data := self._workspace("read").read_file(paths.normalise(path))) is None:
                    raise SkillError(f"The workspace has no file {path!r}.")
                return base64.b64encode(data).decode()
            case {"op": "write", "path": path, "data": str(data)}:
                self._workspace("write").write_file(paths.normalise(path), _decoded(data))
            case {"op": "delete", "path": path}:
                self._workspace("write").delete_file(paths.normalise(path))
            case _:
                raise SkillError("The request is not understood.")
        return None

    def _call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        if name not in self._grants.tools:
            raise SkillError(f"The tool {name[:100]!r} is not granted to scripts.")
        self._tool_calls += 1
        if self._tool_calls > conf.SCRIPT_TOOL_CALLS:
            raise SkillError(f"A script may make {conf.SCRIPT_TOOL_CALLS} tool calls.")
        return self._grants.tools[name](arguments)

    def _workspace(self, need: str) -> Scope:
        if need not in self._grants.workspace.split("-"):
            raise SkillError(f"Scripts may not {need} the workspace.")
        return self._scope


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        raise SkillError("The data is not base64.") from None


def _parse(request: bytes) -> Any:
    try:
        return json.loads(request)
    except (ValueError, RecursionError):
        raise SkillError("The request is not valid JSON, or is too large.") from None
