"""Cases as JSON Lines and as CSV. A file is read whole or not at all, and errors name the line."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from itertools import islice, zip_longest
from pathlib import PurePath
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist
from django.utils.translation import gettext as _

from agents_app.cleaning import clean_text, to_json
from agents_app.errors import AgentsError, InvalidInput, TooLarge
from agents_app.files.parsers import plain
from agents_app.files.parsers.base import Refusal
from agents_app.models import Case

from . import case_fields

MAX_FILE_BYTES = 20_000_000
MAX_CASES = 10_000
COLUMNS = (*case_fields.CHECKS, "user")
LEFT_OUT = "#"  # begins the name of a column that is the author's own
DELIMITERS = ",;\t|"
HEADER_WITHIN = 20  # rows
QUOTED_CHARS = 60
# What a spreadsheet may take for a formula, also behind the apostrophes that keep one as text.
FORMULA = re.compile(r"['\s]*[=+\-@\t\r\uff1d\uff0b\uff0d\uff20]")
_SPACE = re.compile(r"[\s\ufeff]*")  # Files that were joined have a byte order mark each.

Row = tuple[str, dict[str, Any]]
"""Where it is in the file, and its values by column."""


def user_named(name: str) -> Any:
    try:
        return get_user_model()._default_manager.get_by_natural_key(name)
    except ObjectDoesNotExist:
        raise InvalidInput(_("There is no user named “%s”.") % name[:QUOTED_CHARS]) from None


def read(name: str, data: bytes, find_user: Callable[[str], Any] = user_named) -> list[Case]:
    """Unsaved cases. ``find_user`` refuses the users that the file's author may not act as."""
    with _within(name):
        reader = READERS.get(PurePath(name).suffix.lower())
        if reader is None:
            raise InvalidInput(_("Save it as CSV or JSON Lines, named .csv or .jsonl."))
        cases: list[Case] = []
        for place, values in reader(_decoded(data)):
            if len(cases) == MAX_CASES:
                raise TooLarge(_("It has more than %d cases.") % MAX_CASES)
            with _within(place):
                cases.append(_case(values, find_user))
        if not cases:
            raise InvalidInput(_("It has no cases."))
        return cases


def write(name: str, cases: Iterable[Case]) -> Iterator[bytes]:
    """A file of that name, a case at a time. It does not say who the cases' users are."""
    columns = [*case_fields.CHECKS]
    if name.lower().endswith(".csv"):
        yield _csv_line(columns).encode("utf-8-sig")  # Without the mark, Excel assumes ANSI.
        for case in cases:
            cells = (case_fields.as_text(column, getattr(case, column)) for column in columns)
            yield _csv_line(f"'{cell}" if FORMULA.match(cell) else cell for cell in cells).encode()
    else:
        blank = Case()
        for case in cases:
            given = [c for c in columns if getattr(case, c) != getattr(blank, c)]
            yield to_json({column: getattr(case, column) for column in given}).encode() + b"\n"


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except AgentsError as error:
        raise InvalidInput(clean_text(f"{place}: {error}"), field="file") from None


def _line(number: int) -> str:
    return _("line %d") % number


def _decoded(data: bytes) -> str:
    if len(data) > MAX_FILE_BYTES:
        raise TooLarge(_("It is larger than %d bytes.") % MAX_FILE_BYTES)
    try:
        return str(dict(plain.read(data))["text"]).lstrip("\ufeff") if data else ""
    except Refusal:
        raise InvalidInput(_("It is not text. Save it as CSV or JSON Lines, in UTF-8.")) from None


def _case(values: dict[str, Any], find_user: Callable[[str], Any]) -> Case:
    case = Case()
    for column in case_fields.CHECKS:
        if column in values or column == "input":
            with _within(f"“{column}”"):
                setattr(case, column, case_fields.checked(column, values.get(column)))
    if username := clean_text(str(values.get("user") or "")).strip():
        case.user = find_user(username)
    case_fields.check_size(case)
    return case


def _spelled(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.strip().lower())


def _columns(headings: Iterable[str]) -> list[str]:
    columns: list[str] = []
    for heading in headings:
        column = _spelled(heading)
        if column in COLUMNS and column in columns:
            raise InvalidInput(_("The column “%s” is there twice.") % column)
        if column and column not in COLUMNS and not column.startswith(LEFT_OUT):
            raise InvalidInput(_unknown(heading.strip()[:QUOTED_CHARS], column))
        columns.append(column)
    return columns


def _unknown(heading: str, column: str) -> str:
    if column == "tenant":
        return _("A file cannot choose a “tenant”. Cases run in their dataset's.")
    near = get_close_matches(column[:QUOTED_CHARS], COLUMNS, 1)
    advice = (
        _("Did you mean “%s”?") % near[0] if near else _("These exist: %s.") % ", ".join(COLUMNS)
    )
    problem = _("There is no column “%(name)s”. %(advice)s To leave it out, start its name with #.")
    return problem % {"name": heading, "advice": advice}


def _by_column(columns: list[str], values: Iterable[Any]) -> dict[str, Any]:
    pairs = list(zip_longest(columns, values, fillvalue=""))
    if stray := [text for column, value in pairs if not column and (text := str(value).strip())]:
        problem = _("“%s” is in a column with no name. Does a cell need quotation marks?")
        raise InvalidInput(problem % stray[0][:QUOTED_CHARS])
    return dict(pairs)


# JSON Lines


def _json_rows(text: str) -> Iterator[Row]:
    """Also reads objects that span lines, and a list of them."""
    number, start, end = 1, 0, 0
    while (following := end + len(_SPACE.match(text, end)[0])) < len(text):  # type: ignore[index]
        number += text.count("\n", start, start := following)
        try:
            value, end = case_fields.decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            problem = _("It is not valid JSON: %s.") % error
            raise InvalidInput(f"{_line(number)}: {problem}") from None
        is_list = isinstance(value, list)
        for index, item in enumerate(value if is_list else [value], 1):
            place = _line(number) + (_(", item %d") % index if is_list else "")
            with _within(place):
                if not isinstance(item, dict):
                    raise InvalidInput(_('A case must be an object, such as {"input": "Hello"}.'))
                values = _by_column(_columns(item), item.values())
            yield place, values


# CSV


def _csv_line(cells: Iterable[str]) -> str:
    # Quoted, since a spreadsheet that splits at semicolons would find new cells, and formulas.
    csv.writer(line := io.StringIO(), quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue()


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, each with the line that it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error:
        problem = _(
            "A quoted cell does not end properly. Inside one, write a quotation mark twice."
        )
        raise InvalidInput(f"{_line(number)}: {problem}") from None


def _header(text: str, delimiter: str) -> tuple[int, int]:
    """How many columns it names, and its line. Only titles may come before it."""
    with suppress(InvalidInput):
        for number, cells in islice(_records(text, delimiter), HEADER_WITHIN):
            if "input" in map(_spelled, cells):
                return len(cells), number
            if sum(bool(cell.strip()) for cell in cells) > 1 and not cells[0].startswith(LEFT_OUT):
                break
    return 0, 0


def _splits_nothing(text: str, delimiter: str) -> bool:
    with suppress(InvalidInput):
        return all(len(cells) == 1 for _number, cells in _records(text, delimiter))
    return False


def _csv_rows(text: str) -> Iterator[Row]:
    if not text.strip():
        return
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    headers = {delimiter: _header(text, delimiter) for delimiter in DELIMITERS}
    delimiter = max(headers, key=lambda each: headers[each][0])
    width, header_line = headers[delimiter]
    if not width:
        problem = _("The first row must name the columns, and one of them must be “input”.")
        raise InvalidInput(f"{_line(1)}: {problem}")
    if width == 1:  # Its header has no delimiter to show, and the others may be in its cells.
        delimiter = next((d for d in DELIMITERS if _splits_nothing(text, d)), delimiter)
    columns: list[str] = []
    for number, cells in _records(text, delimiter):
        with _within(_line(number)):
            if number == header_line:
                columns = _columns(cells)
            if number <= header_line or (width > 1 and [*map(_spelled, cells)] == columns):
                continue  # Files that were joined have a header each.
            values = _by_column(columns, map(_unguarded, cells))
        yield _line(number), values


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell, 1) else cell


READERS = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json_rows),
    **dict.fromkeys((".csv", ".tsv", ".txt"), _csv_rows),
}
