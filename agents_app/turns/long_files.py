"""Tools to search and read a file of which the model is shown only the start.

What counts as long depends on the room in each request, so a turn gains them when it needs them.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from math import log
from typing import Any

from pydantic import BaseModel, Field

from agents_app.cleaning import to_json
from agents_app.conf import conf
from agents_app.llm import tokens
from agents_app.models import Attachment
from agents_app.tools.base import BaseTool, ServerTool
from agents_app.tools.context import ToolContext
from agents_app.tools.function import ToolError
from agents_app.tools.schema import json_schema, validated

from .transcript import Part

SEARCH, READ = NAMES = ("search_attachment", "read_attachment")
HOW = f"For the rest, call {SEARCH} or {READ}"
MAX_PIECE_CHARS = 20_000
MAX_MATCHES = 20
MATCH_CHARS = 500
MAX_WORDS = 20
FRAME_CHARS = 200  # for what a result says about its piece
_ACCENTS = re.compile("[\u0300-\u036f]")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORDS = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W{_UNSPACED}]+)")


class Search(BaseModel):
    """Find the lines of a long attached file that have some words, best match first."""

    file: str = Field(description="The file's id or name.")
    query: str = Field(min_length=1, max_length=500, description="Words, or an exact phrase.")


class Read(BaseModel):
    """Read one piece of a long attached file."""

    file: str = Field(description="The file's id or name.")
    start: int = Field(0, ge=0, description="The position of the first character to read.")


def opening(file: Attachment, chars: int) -> str:
    """The file's text if it fits, or else its start and how to get the rest."""
    text = file.text.rstrip()
    if len(text) <= chars:
        return text
    end = _end_of_piece(text, 0, max(1, chars - FRAME_CHARS))
    shown = f"These are the first {end} of {len(text)} characters."
    return f'{text[:end].rstrip()}\n[{shown} {HOW} with file="{_short_id(file)}".]'


def offer(tools: dict[str, BaseTool], messages: Sequence[tokens.ModelMessage], room: float) -> None:
    """Add the tools if these messages tell the model to use them."""
    for content in (message["content"] or "" for message in messages):
        texts = [content] if isinstance(content, str) else [p.get("text", "") for p in content]
        if any(HOW in text for text in texts):
            return _add(tools, room)
    return None


def restore(tools: dict[str, BaseTool], calls: Iterable[Part], room: float) -> None:
    """Add the tools for the calls that an earlier attempt at the turn left open."""
    if any(call["type"].removeprefix("tool-") in NAMES for call in calls):
        _add(tools, room)


def _add(tools: dict[str, BaseTool], room: float) -> None:
    allowed = tokens.allowed_in(room, conf.MODEL_OUTPUT_CHARS).output
    chars = min(MAX_PIECE_CHARS, max(allowed - FRAME_CHARS, allowed // 2))
    for name, model in (SEARCH, Search), (READ, Read):
        if name not in tools or isinstance(tools[name], FileTool):
            tools[name] = FileTool(name, model, chars)


class FileTool(ServerTool):
    def __init__(self, name: str, model: type[BaseModel], chars: int) -> None:
        # Not visible, as the file may be from a tool that is not.
        super().__init__(
            name, model.__doc__ or "", json_schema(model), read_only=True, visible=False
        )
        self._model, self._chars = model, chars

    def bind(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return dict(validated(self._model, arguments))

    def invoke(self, arguments: dict[str, Any], context: ToolContext) -> str:
        given = self.bind(arguments)
        text = _find(given["file"], context).text.rstrip()
        if self._model is Search:
            return _search(text, given["query"], self._chars)
        if (start := given["start"]) >= len(text):
            raise ToolError(f"The file has only {len(text)} characters.")
        end = _end_of_piece(text, start, self._chars)
        rest = f"Go on with start={end}." if end < len(text) else "This is the end."
        return f"{text[start:end].rstrip()}\n[Characters {start} to {end} of {len(text)}. {rest}]"


def _short_id(file: Attachment) -> str:
    return file.id.hex[:8]


def _find(named: str, context: ToolContext) -> Attachment:
    """A sub-agent shares the conversation, so it must know the id of a file to read it."""
    files = context.conversation.attachments.exclude(text="").order_by("-created_at")
    for file in files.defer("text"):
        if named == _short_id(file) or (named == file.filename and not context.run.parent_id):
            return file
    raise ToolError(f"No attached file with text has the id or name {to_json(named)}.")


def _end_of_piece(text: str, start: int, chars: int) -> int:
    """After a line, or else a word, unless that would lose half of the piece."""
    if (end := start + chars) >= len(text):
        return len(text)
    ends = (text.rfind(gap, start + chars // 2, end) + 1 for gap in "\n ")
    return next(filter(None, ends), end)


def _folded(text: str) -> str:
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """With their positions. A long line comes in pieces that overlap."""
    for line in re.finditer(".+", text):
        start = line.start()
        while start + MATCH_CHARS < line.end():
            yield start, text[start : start + MATCH_CHARS]
            start += MATCH_CHARS * 4 // 5
        yield start, text[start : line.end()]


def _search(text: str, query: str, chars: int) -> str:
    """A rare word counts for more than a common one, and so does the whole phrase."""
    lines = list(_lines(text))
    folded = [_folded(line) for _start, line in lines]
    phrase = _folded(query).strip().strip('"') or query
    words = [pair or word for pair, word in _WORDS.findall(phrase)][:MAX_WORDS]
    scores: dict[int, float] = {}
    for term in dict.fromkeys([phrase, *words]):
        whole = re.compile(rf"(?<!\w){re.escape(term)}(?!\w)")
        having = [index for index, line in enumerate(folded) if term in line]
        for index in having:
            weight = log(1 + len(lines) / len(having)) * (2 if whole.search(folded[index]) else 1)
            scores[index] = scores.get(index, 0) + weight
    found: list[str] = []
    for index in sorted(scores, key=lambda index: (-scores[index], index))[:MAX_MATCHES]:
        match = "[start={}] {}".format(*lines[index])
        if (chars := chars - len(match) - 1) < 0 and found:
            break
        found.append(match)
    return "\n".join([f"[Lines that match: {len(scores)}. Shown: {len(found)}.]", *found])
