"""Puts a user's message or a tool's result, with its files, in the form that a model takes."""

import logging
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from typing import Any
from uuid import UUID

from agents_app.cleaning import to_json
from agents_app.errors import AgentsError
from agents_app.files import storage
from agents_app.models import Attachment
from agents_app.turns import long_files
from agents_app.turns.transcript import Part, text_of

logger = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 30_000_000
"""Of files in one request, as encoded. Providers refuse a body that is much larger."""
MAX_REQUEST_PICTURES = 100

MISSING = "it is no longer stored"
NO_ANSWER = "its storage does not answer just now"
NO_ROOM = "the request has no room for it beside newer files"
NOT_DRAWN = "no picture could be made just now"


class LeftOut(Exception):
    """Says why."""


class Reader:
    """Serves one attempt at a turn, and is given its messages newest first."""

    def __init__(self, conversation_id: UUID, *, images: bool, pdfs: bool, chars: int) -> None:
        """``images`` and ``pdfs`` say which of them the model takes as they are.

        The text files of one message share ``chars`` characters.
        """
        self.files: dict[UUID, Attachment] = {}  # those that it has read
        self._chars = chars
        self._conversation_id = conversation_id
        self._images, self._pdfs = images, pdfs
        self._room: float = MAX_REQUEST_BYTES
        self._pictures_left = MAX_REQUEST_PICTURES
        self._silent: set[str] = set()  # storages

    def content(self, parts: list[Part]) -> str | list[dict[str, Any]]:
        ids = [_id_of(part) for part in parts if part["type"] == "file"]
        if not ids:
            return text_of(parts)
        stored = Attachment.objects.filter(conversation=self._conversation_id).in_bulk(ids)
        self.files |= stored
        share = _fair_share([len(file.text) for file in stored.values()], self._chars)
        pieces: list[Part] = []
        for part in parts:
            if part["type"] == "file":
                pieces += self._file(part["filename"], stored.get(_id_of(part)), share)
            else:
                pieces.append(_text(part["text"]))
        content: list[Part] = []
        for piece in pieces:
            if content and content[-1]["type"] == piece["type"] == "text":
                content[-1]["text"] += f"\n\n{piece['text']}"
            else:
                content.append(piece)
        only_text = all(piece["type"] == "text" for piece in content)
        return text_of(content) if only_text else content

    def _file(self, name: str, file: Attachment | None, chars: int) -> list[Part]:
        if file is None:
            return [_note(name, MISSING)]
        if file.media_type == Attachment.UNREADABLE:
            return [_note(name, "you cannot read it, though the user can download it")]
        if file.media_type == Attachment.PDF and self._pdfs:
            with suppress(LeftOut):
                return [self._whole(file)]
        quoted = to_json(name)
        try:
            pieces = self._pictures(file) if file.is_image else [*self._document(file, chars)]
        except LeftOut as reason:
            return [_note(name, str(reason))]
        if file.unread:
            pieces.append(_text(f"[About {quoted}: {' '.join(file.unread)}]"))
        return pieces

    def _document(self, file: Attachment, chars: int) -> Iterator[Part]:
        quoted = to_json(file.filename)
        if file.text:
            text = long_files.opening(file, chars)
            self._reserve(len(text.encode()))
            yield _text(f"[Attached file {quoted}]\n{text}\n[End of {quoted}]")
        elif not file.unread:
            raise LeftOut("it is a PDF with no text in it, probably a scan")
        if not file.scans:
            return
        try:
            drawn = self._pictures(file)
        except LeftOut as reason:
            yield _text(f"[The scanned pages of {quoted} are left out: {reason}.]")
            return
        for number, picture in zip(file.scans, drawn, strict=False):
            yield from (_text(f"[Page {number} of {quoted}]"), picture)
        if rest := file.scans[len(drawn) :]:
            yield _text(f"[The scanned pages {rest} of {quoted} are left out: {NOT_DRAWN}.]")

    def _pictures(self, file: Attachment) -> list[Part]:
        from agents_app.files import pictures  # late, as most turns have no file

        if not self._images:
            raise LeftOut("you cannot see images")
        if self._pictures_left < len(file.scans or [file]):
            raise LeftOut(NO_ROOM)
        try:
            urls = pictures.draw(file.filename, self._bytes(file), file.scans).urls
        except AgentsError as error:
            logger.warning("Attachment %s could not be drawn (%s).", file.id, error.code)
            raise LeftOut(NOT_DRAWN) from None
        self._pictures_left -= len(urls)
        try:
            self._reserve(sum(map(len, urls)) if self._pictures_left >= 0 else inf)
        except LeftOut:
            self._pictures_left = 0  # so that no older one is drawn in vain
            raise
        return [{"type": "image_url", "image_url": {"url": url}} for url in urls]

    def _whole(self, file: Attachment) -> Part:
        self._reserve(file.size * 4 // 3)
        url = f"data:{file.media_type};base64,{b64encode(self._bytes(file)).decode()}"
        return {"type": "file", "file": {"filename": file.filename, "file_data": url}}

    def _bytes(self, file: Attachment) -> bytes:
        if file.stored_in in self._silent:
            raise LeftOut(NO_ANSWER)
        try:
            data = storage.read(file)
        except storage.StorageTimeout:
            logger.warning("The storage of attachment %s does not answer.", file.id)
            self._silent.add(file.stored_in)
            raise LeftOut(NO_ANSWER) from None
        if data is None:
            raise LeftOut(MISSING)
        return data

    def _reserve(self, size: float) -> None:
        if size > self._room:
            raise LeftOut(NO_ROOM)
        self._room -= size


def _fair_share(sizes: list[int], total: int) -> int:
    """The most that one may have, if the short ones leave the rest of their share to the long."""
    for done, size in enumerate(sorted(sizes)):
        if size > (share := total // (len(sizes) - done)):
            return share
        total -= size
    return max(sizes, default=0)


def _id_of(part: Part) -> UUID:
    return UUID(part["providerMetadata"]["agents"]["id"])


def _text(text: str) -> Part:
    return {"type": "text", "text": text}


def _note(name: str, reason: str) -> Part:
    return _text(f"[The attached file {to_json(name)} is left out: {reason}.]")
