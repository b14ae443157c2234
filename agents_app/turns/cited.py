"""An answer's sources and its mentions of them, as the chat page's ``sources.js`` finds them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .transcript import Part, is_source

_PASSAGE = re.compile(r"/knowledge/[0-9a-f-]{36}/")
_CODE = r"(?s:```.*?```)|`[^`\n]*`"


class Source(NamedTuple):
    label: str
    title: str
    url: str  # which may be relative, or empty

    @property
    def is_passage(self) -> bool:
        return bool(_PASSAGE.search(self.url))


class Mention(NamedTuple):
    source: Source
    start: int
    end: int
    link_text: str  # if it is written as a Markdown link


def sources_of(parts: Iterable[Part], text: str) -> tuple[list[Source], list[Mention]]:
    """Those that the text names come first. A search also finds passages that are of no use."""
    found = list(dict.fromkeys(_source(part) for part in parts if is_source(part)))
    mentions = list(_mentions(text, found)) if found else []
    others = (source for source in found if not (mentions and source.is_passage))
    return list(dict.fromkeys([*(each.source for each in mentions), *others])), mentions


def _source(part: Part) -> Source:
    section = part["providerMetadata"]["agents"].get("section", "")
    return Source(f"{part['title']} {section}".strip(), part["title"], part.get("url", ""))


def _mentions(text: str, sources: Sequence[Source]) -> Iterator[Mention]:
    named = {s.title: s for s in reversed(sources)} | {s.label: s for s in reversed(sources)}
    at = {source.url: source for source in reversed(sources) if source.url}
    names = "|".join([*map(re.escape, filter(None, named)), r"[^\[\]\n]{1,700}"])
    for match in re.finditer(rf"{_CODE}|\[({names})\](?:\(([^\s()]*)\))?", text):
        name, url = match.groups()
        if name and (source := at.get(url) or named.get(name)):
            yield Mention(source, *match.span(), "" if url is None else name)
