"""Reads the YAML at the top of a SKILL.md, as people really write it."""

import re
from contextlib import suppress
from typing import Any

import yaml

from .conf import conf
from .errors import SkillError
from .translation import gettext as _

MAX_DEPTH = 20

_BLOCK = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
# PyYAML lets the last two through for an escape beyond Unicode, such as "\UFFFFFFFF".
_INVALID = (yaml.YAMLError, ValueError, OverflowError)
# Text copied from a web page. It looks right, and YAML's own complaint would not explain it.
_NO_BREAK_SPACE = re.compile(r"^ *([\w.-]+:)?\xa0", re.MULTILINE)
_KEY = re.compile(r"^([A-Za-z_][\w.-]*)[ \t]*:", re.MULTILINE)


def split(text: str) -> tuple[str, str]:
    """The front matter and the body. Only a whole ``---`` line closes the front matter."""
    if (block := _BLOCK.match(text)) is None:
        raise SkillError(_("It must begin with front matter between two lines of '---'."))
    if len(block[1]) > conf.MAX_FRONT_MATTER_CHARS:
        raise SkillError(_("Its front matter is over %d characters.") % conf.MAX_FRONT_MATTER_CHARS)
    return block[1], text[block.end() :].strip()


def load(source: str) -> tuple[dict[str, Any], str | None]:
    """The fields, and the YAML error if they could only be read one by one."""
    try:
        fields = _strict(source)
        if not isinstance(fields, dict):
            problem = _("it is not a list of 'key: value' lines")
        elif isinstance(fields.get("description"), dict):
            problem = _("a description that holds ': ' needs quotes")
        else:
            return fields, None
    except _INVALID as error:
        problem = _explained(error, source)
    _before, *pieces = _KEY.split(source)
    return dict(map(_lenient, pieces[::2], pieces[1::2])), problem


def _explained(error: Exception, source: str) -> str:
    if found := _NO_BREAK_SPACE.search(source):
        problem, position = _("it has a no-break space in place of a space"), found.start()
    elif isinstance(error, yaml.MarkedYAMLError) and error.problem and error.problem_mark:
        problem, position = error.problem, error.problem_mark.index
    elif isinstance(error, yaml.reader.ReaderError):
        problem, position = _("it holds an illegal character"), error.position
    else:
        return _("it holds an illegal character")
    line = source.count("\n", 0, position) + 2  # the file's first line is "---"
    return _("%(problem)s on line %(line)d") % {"problem": problem, "line": line}


def _strict(source: str) -> Any:
    depth = aliases = 0
    # Counted on the flat stream of events, before anything is built from them.
    for event in yaml.parse(source, Loader=yaml.BaseLoader):
        aliases += isinstance(event, yaml.AliasEvent)
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if aliases > conf.MAX_YAML_ALIASES:
            raise SkillError(
                _("Its front matter has over %d YAML aliases.") % conf.MAX_YAML_ALIASES
            )
        if depth > MAX_DEPTH:
            raise SkillError(_("Its front matter nests deeper than %d levels.") % MAX_DEPTH)
    # This loader builds only strings, lists and dicts, so "no" and "1.10" stay as written.
    return yaml.load(source, Loader=yaml.BaseLoader)  # noqa: S506


def _lenient(key: str, raw: str) -> tuple[str, Any]:
    with suppress(*_INVALID, KeyError, TypeError):
        value = _strict(f"{key}: {raw.replace(chr(9), '  ')}")[key]
        if key != "description" or not isinstance(value, dict):
            return key, value
    text = " ".join(raw.split())
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return key, text[1:-1] if quoted else text
