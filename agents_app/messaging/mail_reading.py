"""Turns a mail, as people and their programs really send it, into an incoming message."""

import codecs
import hashlib
import mimetypes
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from email.message import Message
from email.parser import BytesParser
from email.policy import Compat32
from email.utils import collapse_rfc2231_value
from typing import Any

from django.utils.translation import gettext as _

from agents_app import idempotency
from agents_app.cleaning import clean_text
from agents_app.conf import conf
from agents_app.errors import InvalidInput, TooLarge
from agents_app.files.parsers.html import from_html

from . import mail_headers as headers
from . import mail_text
from .messages import IncomingMessage

MAX_PARTS = 100
MAX_DEPTH = 12
MAX_LINES = 1_000_000
MAX_BODY_BYTES = 2_000_000
MAX_SUBJECT_CHARS = 200
MAX_REFERENCES = 50
HEAD_BYTES = 256_000

# Programs that name one of these charsets write a larger one.
_SUPERSETS = {
    "ascii": "utf-8",
    "iso8859-1": "cp1252",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "euc_kr": "cp949",
    "shift_jis": "cp932",
}
_ALIASES = {"windows-874": "cp874", "iso-8859-8-i": "iso-8859-8", "windows-31j": "cp932"}
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape")
_SIGNATURES = re.compile(r"application/(x-)?(pkcs7|pgp)-signature")
_BODIES = ("text/plain", "text/html")


class _Tolerant(Compat32):
    """``policy.default`` raises on some malformed headers, so it is given them one at a time."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        return headers.as_text(value)


class _Part(Message):
    """Stops the parser, whose time for each line grows with the depth."""

    depth = 0

    def attach(self, payload: Any) -> None:
        payload.depth = self.depth + 1
        if payload.depth > MAX_DEPTH:
            raise TooLarge(_("Its parts nest deeper than %d levels.") % MAX_DEPTH)
        super().attach(payload)


def read(given: bytes | str | Message, own: str) -> IncomingMessage:
    """Raises ``Unanswerable``. ``own`` is the address that replies come from."""
    if isinstance(given, str):
        given = given.encode("utf-8", "replace")
    if not isinstance(given, bytes | Message):
        message = _("A mail must be bytes or an email.message.Message, not %s.")
        raise InvalidInput(message % type(given).__name__, field="message")
    head = given if isinstance(given, Message) else _parse(given[:HEAD_BYTES], headersonly=True)
    sender = headers.writer_of(head, headers.address_in(own))
    earlier = headers.ids_in(headers.value(head, "in-reply-to"))
    earlier += reversed(headers.ids_in(headers.value(head, "references")))
    reply_to = headers.value(head, "reply-to")
    incoming = IncomingMessage(
        id=next(iter(headers.ids_in(headers.value(head, "message-id"))), ""),
        sender=sender,
        recipient=own,
        subject=headers.decoded(headers.value(head, "subject"))[:MAX_SUBJECT_CHARS],
        replies_to=earlier[:MAX_REFERENCES],
        # Replies never go there. A mail that names another is not taken for the same writer's.
        identity=(headers.address_in(reply_to) or reply_to or sender).lower(),
    )
    try:
        incoming = _with_content(incoming, given if isinstance(given, Message) else _whole(given))
    except TooLarge as error:
        incoming = replace(incoming, problem=str(error))
    except Exception:  # The library's errors are of many types, and a redelivery would fail too.
        incoming = replace(incoming, problem=_("It could not be read."))
    key = incoming.id or _digest(incoming, headers.value(head, "date"))
    return replace(incoming, id=key, thread=key)


def _digest(mail: IncomingMessage, date: str) -> str:
    """Stands for a missing Message-ID. It leaves out what servers add on the way."""
    files = [[name, hashlib.sha256(data).hexdigest()] for name, data in mail.files]
    return idempotency.digest([date, mail.subject, mail.replies_to, mail.text, mail.quoted, files])


def _parse(raw: bytes, *, headersonly: bool = False) -> Message:
    made = 0

    def part(**options: Any) -> Message:
        nonlocal made
        _check_parts((made := made + 1) - 1)  # The parser makes one to try this function.
        return _Part(**options)

    return BytesParser(part, policy=_Tolerant()).parsebytes(raw, headersonly)


def _whole(raw: bytes) -> Message:
    _check_size(len(raw))
    if max(raw.count(b"\n"), raw.count(b"\r")) > MAX_LINES:
        raise TooLarge(_("It has more than %d lines.") % MAX_LINES)
    return _parse(raw)


def _check_size(size: int) -> None:
    if size > conf.MAX_EMAIL_BYTES:
        raise TooLarge(_("It is larger than the limit of %d bytes.") % conf.MAX_EMAIL_BYTES)


def _check_parts(count: int) -> None:
    if count > MAX_PARTS:
        raise TooLarge(_("It has more than %d parts.") % MAX_PARTS)


def _with_content(incoming: IncomingMessage, mail: Message) -> IncomingMessage:
    parts = list(mail.walk())
    _check_parts(len(parts))
    _check_size(sum(len(_bytes_of(part)) for part in parts))
    if _body_bytes(mail) > MAX_BODY_BYTES:
        raise TooLarge(_("Its text is larger than the limit of %d bytes.") % MAX_BODY_BYTES)
    text, files = _content(mail)
    addresses = (headers.address_in(incoming.recipient), incoming.sender)
    said, quoted = mail_text.split(text, addresses)
    return replace(incoming, text=said, quoted=quoted, files=files)


def _body_bytes(mail: Message) -> int:
    """Of the texts that will be read, those of forwarded mail included."""
    return sum(
        len(_bytes_of(part)) if _is_body(part) else sum(map(_body_bytes, _children(part)))
        for part in _leaves(mail)
    )


def _content(mail: Message) -> tuple[str, list[tuple[str, bytes]]]:
    texts, attached = [], []
    for part in _leaves(mail):
        if _is_body(part):
            texts.append(_body(part))
        elif not _SIGNATURES.fullmatch(part.get_content_type()):
            attached.append(part)
    # If there are too many, the pictures in a signature are the ones to lose.
    attached.sort(key=lambda part: part.get_content_disposition() != "attachment")
    text = "\n\n".join(text.strip("\n") for text in texts if text.strip())
    return text, [file for part in attached for file in _files(part)]


def _children(part: Message) -> list[Message]:
    payload: Any = part.get_payload() if part.is_multipart() else []
    return list(payload)


def _leaves(part: Message) -> Iterator[Message]:
    """Of alternatives, one text is kept: the plain one, unless it is empty."""
    if not part.is_multipart() or part.get_content_maintype() == "message":
        yield part
        return
    leaves = [leaf for child in _children(part) for leaf in _leaves(child)]
    if part.get_content_subtype() == "alternative":
        bodies = [leaf for leaf in leaves if _is_body(leaf) and _bytes_of(leaf).strip()]
        if any(leaf.get_content_type() == "text/plain" for leaf in bodies):
            others = [leaf for leaf in bodies if leaf.get_content_type() != "text/plain"]
            leaves = [leaf for leaf in leaves if leaf not in others]
    yield from leaves


def _is_body(part: Message) -> bool:
    # A multipart whose boundary is missing was left as text.
    is_text = part.get_content_type() in _BODIES or part.get_content_maintype() == "multipart"
    return is_text and part.get_content_disposition() != "attachment" and not part.get_filename()


def _body(part: Message) -> str:
    text = re.sub(r"\r\n?", "\n", _text_of(part))
    if part.get_content_type() == "text/html":
        return from_html(text)
    if _parameter(part, "format") == "flowed":
        return mail_text.unflowed(text, delete_space=_parameter(part, "delsp") == "yes")
    return text


def _parameter(part: Message, name: str) -> str:
    return collapse_rfc2231_value(part.get_param(name, "")).lower()


def _files(part: Message) -> Iterator[tuple[str, bytes]]:
    kind, name = part.get_content_type(), headers.decoded(part.get_filename() or "")
    if kind == "message/rfc822" and part.is_multipart():  # a mail that was forwarded whole
        for mail in _children(part):
            text, files = _content(mail)
            shown = ("From", "To", "Date", "Subject")
            head = "".join(
                f"{h}: {headers.decoded(headers.value(mail, h.lower()))}\n" for h in shown
            )
            yield f"{name or 'forwarded'}.txt", f"{head}\n{text}".encode()
            yield from files
        return
    recode = part.get_content_maintype() == "text" and part.get_content_charset()
    data = _text_of(part).encode() if recode else _bytes_of(part)
    yield name or f"file{mimetypes.guess_extension(kind) or ''}", data


def _bytes_of(part: Message) -> bytes:
    data = part.get_payload(decode=True)
    return data if isinstance(data, bytes) else b""


def _text_of(part: Message) -> str:
    charset = part.get_content_charset() or "utf-8"
    try:
        charset = codecs.lookup(_ALIASES.get(charset, charset)).name
    except (LookupError, ValueError):
        charset = "utf-8"
    data = _bytes_of(part)
    if charset in _NOT_CHARSETS:
        return clean_text(data.decode(errors="replace"))
    # A message that was made from text holds characters, which ``data`` has only as escapes.
    held = part.get_payload() if b"\\u" in data.lower() else None
    if isinstance(held, str) and not held.isascii() and held.encode("raw-unicode-escape") == data:
        return clean_text(held)
    charset = _SUPERSETS.get(charset, charset)
    for guess in (charset, "utf-8"):
        with suppress(UnicodeError, LookupError):
            return clean_text(data.decode(guess))
    try:
        text = data.decode(charset, "replace")
    except (UnicodeError, LookupError):
        text = data.decode("utf-8", "replace")
    # If none of it is UTF-8, it is more likely in the commonest of the older charsets.
    if charset == "utf-8" and text.replace("\ufffd", "").isascii():
        text = data.decode("cp1252", "replace")
    return clean_text(text)
