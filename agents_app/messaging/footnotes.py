"""Writes an answer's citations as numbered notes, which read well as Markdown and as plain text."""

import re
from collections.abc import Iterable
from urllib.parse import urljoin

from django.utils.encoding import iri_to_uri
from django.utils.translation import gettext as _

from agents_app.conf import conf
from agents_app.turns.cited import Source, sources_of
from agents_app.turns.transcript import Part, text_of

_MARKUP = re.compile(r"[\\`*\[\]<>]|(?<!\w)_|&(?=#?\w+;)|~(?=~)")


def with_sources(parts: Iterable[Part], *, can_sign_in: bool) -> str:
    """A passage's page opens only for a user, so others are given no link to it."""
    text = text_of(parts := list(parts))
    sources, mentions = sources_of(parts, text)
    if not sources:
        return text
    numbers = {source: f"[{number}]" for number, source in enumerate(sources, 1)}
    for mention in reversed(mentions):
        marker = f"{mention.link_text} {numbers[mention.source]}".lstrip()
        text = text[: mention.start] + marker + text[mention.end :]
    notes = (f"{numbers[source]} {_note(source, can_sign_in)}" for source in sources)
    return "\n".join([text.rstrip(), "", _("Sources:"), *notes]).lstrip("\n")


def _note(source: Source, can_sign_in: bool) -> str:
    label = _MARKUP.sub(r"\\\g<0>", source.label)
    if source.url and (can_sign_in or not source.is_passage):
        url = iri_to_uri(urljoin(conf.SITE_URL, source.url))
        if url.lower().startswith(("http://", "https://")):
            return f"{label} <{url}>"
    return label
