"""A saved email: its headers, its text, and the text of what is attached to it."""

from collections.abc import Iterable, Iterator
from email import message_from_bytes, policy
from typing import Any

from . import plain
from .base import Findings
from .html import from_html

HEADERS = ("From", "To", "Cc", "Date", "Subject")


def read(data: bytes) -> Findings:
    mail = message_from_bytes(data.removeprefix(b"\xef\xbb\xbf"), policy=policy.default)
    bodies = [mail.get_body((kind,)) for kind in ("plain", "html")]
    text, html = ("" if part is None else _text(part) for part in bodies)
    headers = [str(mail.get(name, "")) for name in HEADERS]
    return _written_out(headers, text.strip() or from_html(html), _files(mail, bodies))


def _text(part: Any) -> str:
    if part.get_content_charset():
        return str(part.get_content())
    return str(dict(plain.read(part.get_payload(decode=True)))["text"])


def _files(part: Any, bodies: list[Any]) -> Iterator[tuple[str, bytes]]:
    if part.get_content_type() == "message/rfc822":
        yield "forwarded.eml", part.get_content().as_bytes()
    elif part.is_multipart():
        for child in part.get_payload():
            yield from _files(child, bodies)
    elif part not in bodies:
        yield part.get_filename() or part.get_content_type(), part.get_payload(decode=True)


def read_outlook(data: bytes) -> Findings:
    from oxmsg import Message

    mail = Message.load(data)
    to = ", ".join(f"{each.name} <{each.email_address}>" for each in mail.recipients)
    headers = [mail.sender or "", to, "", str(mail.sent_date or ""), mail.subject]
    files = ((file.file_name or "file", file.file_bytes or b"") for file in mail.attachments)
    yield "type", "application/vnd.ms-outlook"
    yield from _written_out(headers, mail.body or from_html(mail.html_body or ""), files)


def _written_out(headers: list[str], body: str, files: Iterable[tuple[str, bytes]]) -> Findings:
    yield "title", headers[-1]
    head = "".join(f"{name}: {said}\n" for name, said in zip(HEADERS, headers, strict=True) if said)
    yield "text", "\n".join([head, *body.strip().splitlines(), ""])
    yield from (("file", file) for file in files)
