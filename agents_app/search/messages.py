"""The words of messages, as people see them. Workers index them, so a turn pays nothing.

``Message.terms`` is null until then, and the database makes it null again whenever the message is
rewritten or superseded. A search reads such messages directly, so it never waits for the index.
"""

import json
import re
import time
import unicodedata
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from django.db import connection
from django.db.models import Func, Q, QuerySet, TextField
from django.db.models.functions import Cast, Left

from agents_app.db import sql
from agents_app.db.text_index import HasTerms
from agents_app.models import Message

from . import terms, words

BATCH = 50
SWEEP_SECONDS = 0.2
BATCH_CHARS = 100_000  # of each message. A longer one is read by itself, and ends its batch.
# Of the messages that are not indexed yet, a search reads this many as they are shown. The database
# looks through the others as they were written.
MAX_RENDERED = 200
CHARS_BEFORE, CHARS_AFTER = 40, 100

_SYMBOL = re.compile("[#%&+@_$\xa2-\xa5\u20a0-\u20bf\u2600-\u27bf\U0001f300-\U0001faff]")
_TO_WIDE = {ord(char): ord(char) + 0xFEE0 for char in "#%&+@_$"}  # which no database takes apart


def shown(role: str, parts: list[dict[str, Any]]) -> str:
    """Its text and its files' names, without reasoning, tool calls or Markdown's marks."""
    from agents_app import markdown  # A worker starts sooner without its parser.

    found = []
    for part in parts:
        if part.get("type") == "file":
            found.append(part.get("filename") or "")
        elif part.get("type") == "text":
            text = part.get("text") or ""
            if role == Message.Role.ASSISTANT:
                text = markdown.shown_text(text)
            found.append(text)
    return " ".join(" ".join(found).split())


def terms_of(text: str) -> dict[str, None]:
    folded = words.fold(text)
    found = [symbol.translate(_TO_WIDE) for symbol in _SYMBOL.findall(folded)]
    for word in words.pattern().findall(folded):
        if words.is_unspaced(word):  # Every character starts a term.
            found += [*words.pieces(word, 2), word[-1]]
        else:
            found.append(word[: words.MAX_WORD_CHARS])
    return dict.fromkeys(found)


def stored_terms(text: str) -> str:
    """A search asks for the starts of terms, so one that starts another is left out."""
    found = terms_of(text)
    covered = {term for term, later in pairwise(sorted(found)) if later.startswith(term)}
    return terms.joined(term for term in found if term not in covered)


def index_some() -> bool:
    """For the sweep: a batch, the newest first. Returns whether more may wait."""
    if not sql.any_rows("agents_app_message WHERE terms IS NULL"):
        return False
    waiting, text = Message.objects.filter(terms=None), Cast("parts", TextField())
    newest = waiting.order_by("-pk").values_list(
        "pk", "role", "superseded", Left(text, BATCH_CHARS)
    )
    rows, deadline = list(newest[:BATCH]), time.monotonic() + SWEEP_SECONDS
    done: list[_Indexed] = []
    for pk, role, superseded, start in rows:
        is_long, parts = len(start) == BATCH_CHARS, start
        if is_long:
            parts = waiting.filter(pk=pk).values_list(text, flat=True).first() or "[]"
        found = "" if superseded else stored_terms(shown(role, json.loads(parts)))
        done.append(_Indexed(pk, parts, superseded, found))
        if is_long or time.monotonic() > deadline:
            break
    return bool(done) and _store(done) > 0 and (len(rows) == BATCH or len(done) < len(rows))


class _Indexed(NamedTuple):
    pk: int
    parts: str
    superseded: bool
    terms: str


def _store(rows: list[_Indexed]) -> int:
    """It waits for no lock, and leaves out the messages that have changed since they were read."""
    free = "" if connection.vendor == "sqlite" else "FOR NO KEY UPDATE SKIP LOCKED"
    unchanged = " OR ".join(["(id = %s AND parts = %s AND superseded = %s)"] * len(rows))
    sql = f"""UPDATE agents_app_message SET terms = CASE id {"WHEN %s THEN %s " * len(rows)} END
        WHERE id IN (
        SELECT id FROM agents_app_message WHERE terms IS NULL AND ({unchanged}) {free})"""  # noqa: S608
    values: list[Any] = [value for row in rows for value in (row.pk, row.terms)]
    values += [value for row in rows for value in (row.pk, row.parts, row.superseded)]
    with connection.cursor() as cursor:
        cursor.execute(sql, values)
        return int(cursor.rowcount)


class WrittenText(Func):
    """The text parts and the files' names of a message, with Markdown's marks."""

    output_field = TextField()
    template = (
        "(SELECT string_agg(coalesce(part ->> 'text', part ->> 'filename'), ' ')"
        " FROM json_array_elements(%(expressions)s::json) AS part"
        " WHERE part ->> 'type' IN ('text', 'file'))"
    )

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        template = (
            "(SELECT group_concat(coalesce(json_extract(value, '$.text'),"
            " json_extract(value, '$.filename')), ' ') FROM json_each(%(expressions)s)"
            " WHERE json_extract(value, '$.type') IN ('text', 'file'))"
        )
        return self.as_sql(compiler, connection, template=template)


class Query:
    """Words that must all be in one message, in any order. Each may be the start of a word."""

    def __init__(self, text: str) -> None:
        folded = words.fold(text)
        self._words = list(dict.fromkeys(words.pattern().findall(folded) + _SYMBOL.findall(folded)))
        self._starts = list(terms_of(text))
        self._phrase = r"\W*+".join(f"(?>{_any_form(w)})" for w in words.pattern().findall(folded))

    def in_field(self, name: str) -> Q:
        """For a short text with no index, such as a title. It also finds part of a word."""
        tests = [(f"{name}__regex", _any_form(word)) for word in self._words]
        return Q(*tests) if tests else Q(pk__in=[])

    def among(self, messages: QuerySet[Message]) -> list[QuerySet[Message]]:
        """The matches, in sets that an index each serves."""
        if not self._starts:
            return [messages.none()]
        messages = messages.filter(superseded=False).order_by()
        newest = messages.filter(terms=None).order_by("-pk").values_list("pk", flat=True)
        pks = list(newest[:MAX_RENDERED])
        rows = messages.filter(pk__in=pks).values_list("pk", "role", "parts").iterator(BATCH)
        read = [pk for pk, role, parts in rows if self._matches(shown(role, parts))]
        found = [messages.filter(HasTerms([], self._starts)), messages.filter(pk__in=read)]
        if len(pks) == MAX_RENDERED:
            older = messages.filter(terms=None, pk__lt=pks[-1]).alias(said=WrittenText("parts"))
            found.append(older.filter(self.in_field("said")))
        return found

    def snippet(self, message: Message) -> str:
        """Plain text around the words if they are together, and else around the longest."""
        text = shown(message.role, message.parts)
        longest = _any_form(max(self._words, key=len))
        patterns = [rf"(?<!\w){self._phrase}", rf"(?<!\w){longest}", longest][not self._phrase :]
        match = next(filter(None, (re.search(pattern, text) for pattern in patterns)), None)
        first, last = match.span() if match else (0, 0)
        start, end = max(first - CHARS_BEFORE, 0), min(last, first + CHARS_AFTER) + CHARS_AFTER
        return f"{'…' if start else ''}{text[start:end].strip()}{'…' if end < len(text) else ''}"

    def _matches(self, text: str) -> bool:
        stored = " " + stored_terms(text)
        return all(f" {start}" in stored for start in self._starts)


def _any_form(word: str) -> str:
    """A pattern for a folded word in any case and with any accents, for Python and PostgreSQL."""
    pattern = []
    for letters in re.findall("ss|ae|oe|.", word):
        forms = _forms()
        spelt = "".join(f"[{re.escape(c)}{forms.get(c, '')}][{words.ACCENTS}]*" for c in letters)
        pattern.append(f"(?:{spelt}|[{forms[letters]}])" if len(letters) > 1 else spelt)
    return "".join(pattern)


@cache
def _forms() -> dict[str, str]:
    # Spelt out, because SQLite, and PostgreSQL in some locales, know the cases of ASCII alone.
    forms: dict[str, str] = {}
    for char in map(chr, (*range(0x2000), *range(0xFF10, 0xFFA0))):
        if unicodedata.category(char)[0] in "LN" and (folded := words.fold(char)) != char:
            forms[folded] = forms.get(folded, "") + char
    return forms
