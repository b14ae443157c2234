"""What counts as a secret in a model's URL and parameters, for versions and for requests."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from agents_app.llm.providers.errors import HIDDEN

_NAME = re.compile(
    r"secret|passw(or)?d|credential|authori[sz]ation|authentication|headers|cookie|extra_query"
    r"|connection_?string|api.?key|(^|[_-])auth$|(?<!cache[-_])key$|(?<!stop[-_])(?<!eos[-_])token$",
    re.IGNORECASE,
)
_URL = re.compile(r"(?<=\w)://\S+")
_HOST = re.compile(r"([\w.-]+|\[[\da-fA-F:.]+\])(:\d+)?(?=[/?]|$)")


def without_secrets(url: str) -> str:
    """Without its user, password and query. A path or a query may have an "@" too."""
    scheme, separator, rest = url.partition("://")
    while "@" in rest and not _HOST.match(rest):
        rest = rest.partition("@")[2]
    return (scheme + separator + rest).partition("?")[0]


def masked(value: Any, leaf: Callable[[Any], Any] = lambda value: value, within: Any = "") -> Any:
    """A copy with its secrets hidden, and with ``leaf`` applied to each plain value."""
    if isinstance(value, Mapping):
        return {
            name: HIDDEN if _is_secret(name, each, within) else masked(each, leaf, name)
            for name, each in value.items()
        }
    if isinstance(value, list | tuple):
        return [masked(each, leaf) for each in value]
    if isinstance(value, str):
        value = _URL.sub(lambda url: without_secrets(url[0]), value)
    return leaf(value)


def _is_secret(name: Any, value: Any, within: Any) -> bool:
    in_a_schema = within == "properties" and isinstance(value, Mapping)
    return not (in_a_schema or isinstance(value, bool | None)) and bool(_NAME.search(str(name)))
