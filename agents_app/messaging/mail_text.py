"""Finds what a mail's writer said, in time that grows only with the mail's length."""

import re

MAX_SIGNATURE_LINES = 10

_FORWARDED = re.compile(r"forward|weitergeleitet|transféré|réexpédié|reenviado", re.IGNORECASE)
_FIELD = re.compile(r"\*?[^\W\d][\w ]{0,15}[:\uff1a]")
_RULE = re.compile(r"_{5,}|-{3,}.{0,40}-{2}")


def unflowed(text: str, *, delete_space: bool) -> str:
    """Join the lines that ``format=flowed`` broke (RFC 3676). Quoted lines stay as they are."""
    pieces, lines = [], text.split("\n")
    for line, following in zip(lines, [*lines[1:], ">"], strict=True):
        flows = line.endswith(" ") and line != "-- " and ">" not in (line[:1], following[:1])
        plain = line.removeprefix(" ")
        pieces.append((plain[:-1] if delete_space else plain) if flows else f"{plain}\n")
    return "".join(pieces)


def split(text: str, addresses: tuple[str, ...]) -> tuple[str, str]:
    """What is new, without its signature, and the earlier mail that is quoted below it.

    What is in doubt counts as new: answers between quoted lines, and forwarded mail.
    ``addresses`` are the two of the conversation.
    """
    lines = text.rstrip().split("\n")
    lines = lines[: _signature_at(lines)]  # Some programs put it below the quotation.
    at = min(_marked_quote_at(lines), _header_block_at(lines, addresses))
    new = lines[:at]
    said = "\n".join(new[: _signature_at(new)]).strip()
    return (said, "\n".join(lines[at:]).strip()) if said else (text.strip(), "")


def _signature_at(lines: list[str]) -> int:
    start = max(0, len(lines) - MAX_SIGNATURE_LINES - 1)
    for at in reversed(range(start, len(lines))):
        if lines[at].startswith(">"):
            break
        if lines[at] == "-- ":
            return at
    return len(lines)


def _marked_quote_at(lines: list[str]) -> int:
    """Where the closing run of "> " lines begins, with the "On Monday, Jo wrote:" above it."""
    at = len(lines)
    while at and (lines[at - 1].startswith(">") or not lines[at - 1].strip()):
        at -= 1
    quoted = [line for line in lines[at:] if line.strip("> ")]
    above = lines[at - 1].rstrip() if at else ""
    if not quoted or _FORWARDED.search(above) or _FORWARDED.search(quoted[0]):
        return len(lines)
    if not above.endswith((":", "\uff1a")):
        return at
    # A long one is folded, and then begins a paragraph.
    folded = at > 2 and not lines[at - 3].strip() and re.search(r"\d:\d\d", lines[at - 2])
    if folded and not re.search(r"\d:\d\d", above):
        return at - 2
    # Otherwise the writer is introducing something that they pasted.
    return at - 1 if re.search(r"\d:\d\d|\d{4}|@|wrote:", above) else len(lines)


def _header_block_at(lines: list[str], addresses: tuple[str, ...]) -> int:
    """Outlook marks no lines. It repeats the earlier mail's From, Sent and To, in any language."""
    for at in range(len(lines) - 2):
        block = lines[at : at + 3]
        if all(_FIELD.match(line) for line in block):
            fields = "\n".join(lines[at : at + 4]).lower()
            if addresses[0].lower() in block[0].lower() and addresses[1].lower() in fields:
                return at - 1 if at and _RULE.fullmatch(lines[at - 1].strip()) else at
    return len(lines)
