"""A result that has files or citations."""

import mimetypes
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from django.core.files import File

from agents_app.conf import conf

from .citations import Citation

IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


@dataclass(frozen=True)
class ToolFile:
    """The bytes decide what the model is shown, whatever ``media_type`` says."""

    name: str
    media_type: str
    data: bytes = field(repr=False)

    def __post_init__(self) -> None:
        for name, kind in (("name", str), ("media_type", str), ("data", bytes)):
            if not isinstance(value := getattr(self, name), kind):
                raise TypeError(
                    f"A ToolFile's {name} must be {kind.__name__}, not {type(value).__name__}."
                )


class ToolResult:
    """What a tool returns to give the model and the user files, or to cite its sources.

    A Django ``File`` is read at once, so it may be closed afterwards.
    """

    def __init__(
        self,
        content: Any = "",
        *,
        files: Iterable["ToolFile | File[Any]"] = (),
        citations: Iterable[Citation] = (),
    ) -> None:
        if isinstance(files, File | ToolFile | bytes | str):
            raise TypeError("A ToolResult's “files” must be a list.")
        self.content = content
        self.files = [file if isinstance(file, ToolFile) else read_file(file) for file in files]
        self.citations = list(citations) if isinstance(citations, Iterable) else [citations]
        if not all(isinstance(c, Citation) for c in self.citations):
            raise TypeError("A ToolResult's “citations” must be a list of Citation objects.")

    def __repr__(self) -> str:
        cited = f", citations={self.citations!r}" if self.citations else ""
        return f"ToolResult({self.content!r}, files={self.files!r}{cited})"


def read_file(file: "File[Any]") -> ToolFile:
    if not isinstance(file, File):
        raise TypeError(
            f"A ToolResult's files must be ToolFile or Django File objects, not "
            f"{type(file).__name__}. For bytes, use ContentFile(data, name=...)."
        )
    was_closed = file.closed
    if was_closed:
        file.open("rb")
    elif file.seekable():
        file.seek(0)
    try:
        data = file.read(conf.MAX_FILE_BYTES + 1)  # enough to know that it is too large
    finally:
        if was_closed:
            file.close()
    name = PurePath(file.name or "file").name
    media_type = getattr(file, "content_type", None) or mimetypes.guess_type(name)[0] or ""
    return ToolFile(name, media_type, data.encode() if isinstance(data, str) else data)
