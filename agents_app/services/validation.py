"""Checks on what clients send, the same for every transport."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from difflib import get_close_matches
from typing import Any
from zoneinfo import ZoneInfo

from django.conf import settings
from django.utils import timezone, translation
from django.utils.translation import gettext as _

from agents_app.agents.base import Agent
from agents_app.cleaning import clean_text, depth, to_json
from agents_app.conf import conf
from agents_app.errors import InvalidInput, TooLarge
from agents_app.models.fields import MAX_TENANT_CHARS
from agents_app.sender import Sender
from agents_app.tools.base import LEGAL_NAME
from agents_app.turns.submission import Question

MAX_ID_CHARS = 128
MAX_CONTEXT_CHARS = 32_000
_UNUSABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


def parse_json(text: str | bytes, what: str) -> Any:
    too_deep = _("%(what)s nests deeper than %(limit)d levels.") % {
        "what": what,
        "limit": conf.MAX_JSON_DEPTH,
    }
    try:
        value = json.loads(text)
    except RecursionError:
        raise TooLarge(too_deep) from None
    except ValueError as error:
        message = _("%(what)s is not valid JSON: %(error)s.") % {"what": what, "error": error}
        raise InvalidInput(message) from None
    if depth(value) > conf.MAX_JSON_DEPTH:
        raise TooLarge(too_deep)
    return value


def identifier(value: Any, name: str, limit: int = MAX_ID_CHARS) -> str:
    """An id or name of the client's choosing."""
    if not isinstance(value, str) or not 0 < len(value) <= limit or _UNUSABLE.search(value):
        message = _("“%(name)s” must be text of 1 to %(limit)d characters, with no control codes.")
        raise InvalidInput(message % {"name": name, "limit": limit}, field=name)
    return value


def slug_of(agent: Any) -> str:
    """Code may name an agent by its class."""
    is_class = isinstance(agent, type) and issubclass(agent, Agent)
    return identifier(agent.slug if is_class else agent, "agent")


def checked_tenant(key: Any) -> str:
    return key if key == "" else identifier(key, "tenant", MAX_TENANT_CHARS)


def sender(
    *,
    server_context: Any = None,
    client_context: Any = None,
    language: str = "",
    time_zone: Any = "",
) -> Sender:
    """Only the host's own code may give ``server_context``. None is an empty context.

    The language and the time zone are the active ones unless they are given.
    """
    language = _language(language)
    return Sender(
        checked_context(server_context),
        checked_context(client_context),
        "" if language == settings.LANGUAGE_CODE.lower() else language,
        checked_zone(time_zone),
    )


def checked_zone(name: Any) -> str:
    """As a sender stores it: blank for the site's own."""
    zone = _zone(name)
    return "" if zone == settings.TIME_ZONE else zone


def checked_context(given: Any) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InvalidInput(_("“context” must be a JSON object."), field="context")
    try:
        text = to_json(dict(given))
    except (TypeError, RecursionError) as error:
        message = _("“context” must hold only JSON values: %s.") % error
        raise InvalidInput(message, field="context") from None
    if len(text) > MAX_CONTEXT_CHARS:
        message = _("The context has %(size)d characters; the limit is %(limit)d.")
        raise TooLarge(message % {"size": len(text), "limit": MAX_CONTEXT_CHARS}, field="context")
    return dict(parse_json(text, _("The context")))


def _language(tag: Any) -> str:
    """A browser may ask for any language. One that the site lacks gives way to the active one."""
    if tag and isinstance(tag, str):
        with suppress(LookupError):
            return translation.get_supported_language_variant(tag[:MAX_ID_CHARS].lower()).lower()
    return translation.get_language() or ""


def _active_zone() -> str:
    zone = timezone.get_current_timezone()
    if key := getattr(zone, "key", None):
        return str(key)
    # A fixed offset has a name only if it is whole hours, and that name has the opposite sign.
    hours = (zone.utcoffset(None) or timedelta()) / timedelta(hours=1)
    return f"Etc/GMT{-int(hours):+d}" if hours in range(-12, 15) and hours else "UTC"


def _zone(name: Any) -> str:
    if name is None or name == "":
        return _active_zone()
    try:
        return ZoneInfo(str(name)).key
    except (KeyError, ValueError, OSError):
        message = _("“time_zone” must be the name of a time zone, such as Europe/Paris.")
        raise InvalidInput(message, field="time_zone") from None


def refuse_unknown(given: Iterable[str], known: Collection[str], problem: str) -> None:
    """``problem`` is a sentence with a place for the first name that is not known."""
    if (unknown := next((name for name in given if name not in known), None)) is None:
        return
    name = _UNUSABLE.sub("\ufffd", unknown[:MAX_ID_CHARS])
    if near := get_close_matches(name.lower(), known, 1):
        advice = _("Did you mean “%s”?") % near[0]
    elif known:
        advice = _("These exist: %s.") % ", ".join(sorted(known))
    else:
        advice = _("None is taken here.")
    raise InvalidInput(f"{problem % name} {advice}", field=name)


def client_tools(declared: Any) -> list[dict[str, Any]]:
    """The tools that a browser says it can run."""
    if declared is None:
        return []
    if not isinstance(declared, list) or not all(isinstance(tool, dict) for tool in declared):
        raise InvalidInput(_("“clientTools” must be a list of objects."), field="clientTools")
    if len(declared) > conf.MAX_CLIENT_TOOLS or len(to_json(declared)) > conf.MAX_MESSAGE_CHARS:
        message = _("A client may declare %(count)d tools, in %(size)d characters.")
        raise TooLarge(message % {"count": conf.MAX_CLIENT_TOOLS, "size": conf.MAX_MESSAGE_CHARS})
    return [_client_tool(tool) for tool in declared]


def _client_tool(tool: dict[str, Any]) -> dict[str, Any]:
    name, description = tool.get("name"), tool.get("description") or ""
    parameters = tool.get("parameters") or {"type": "object", "properties": {}}
    if not isinstance(name, str) or not LEGAL_NAME.fullmatch(name):
        message = _("A tool's name must be 1 to 64 letters, digits, “_” or “-”.")
        raise InvalidInput(message, field="clientTools")
    if not isinstance(description, str) or not isinstance(parameters, dict):
        message = _("The tool “%s” needs text as its description and an object as its parameters.")
        raise InvalidInput(message % name, field="clientTools")
    return {"name": name, "description": description, "parameters": parameters}


class FilePart(dict[str, Any]):
    """A part that ``attachments`` wrote for a stored file. No client's JSON parses into one."""


class UserMessage(Question):
    @property
    def said(self) -> list[Any]:
        """Its text and its files' ids: all that a repeat of it must have in common with it."""
        return [part.get("text") or part["providerMetadata"]["agents"] for part in self.parts]

    @classmethod
    def from_text(cls, text: Any, files: Sequence[FilePart] = ()) -> "UserMessage":
        return cls(_checked([*files, {"type": "text", "text": text}]))

    @classmethod
    def from_wire(cls, message: dict[str, Any]) -> "UserMessage":
        """Keeps only what a user may say: any other part or metadata is the server's to write.

        A message with files goes through ``attachments.Resolver`` first.
        """
        parts = message.get("parts")
        if not isinstance(parts, list) or not all(isinstance(part, dict) for part in parts):
            raise InvalidInput(_("A message's “parts” must be a list of objects."), field="parts")
        if any(part.get("type") == "file" and not isinstance(part, FilePart) for part in parts):
            raise InvalidInput(_("A file of this message has not been stored."), field="parts")
        said = [part for part in parts if part.get("type") in ("text", "file")]
        return cls(_checked(said), identifier(message.get("id"), "message id"))


def _checked(parts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    texts: list[Any] = [part.get("text") for part in parts if part["type"] == "text"]
    if not all(isinstance(text, str) for text in texts):
        raise InvalidInput(_("The message must be text."), field="input")
    if len(texts) == len(parts) and not any(text.strip() for text in texts):
        raise InvalidInput(_("The message is empty."), field="input")
    if (size := sum(map(len, texts))) > conf.MAX_MESSAGE_CHARS:
        message = _("The message has %(size)d characters; the limit is %(limit)d.")
        raise TooLarge(message % {"size": size, "limit": conf.MAX_MESSAGE_CHARS}, field="input")
    return [
        part if part["type"] == "file" else {"type": "text", "text": clean_text(part["text"])}
        for part in parts
        if part["type"] == "file" or part["text"]
    ]
