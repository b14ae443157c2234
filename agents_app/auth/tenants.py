"""Which tenants a user belongs to now. Only the host knows, so nothing here is stored."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar
from uuid import UUID

from django.db.models import Q
from django.utils.module_loading import import_string
from django.utils.translation import gettext as _

from agents_app.cleaning import clean_text
from agents_app.conf import conf
from agents_app.db.connections import is_outage
from agents_app.engine import runner
from agents_app.errors import NotFound
from agents_app.models import Visitor
from agents_app.tools.calling import call

logger = logging.getLogger(__name__)

T = TypeVar("T")


def ask_host(code: Callable[[], T], name: str, refusal: T) -> T:
    """What the host's access check answers, or ``refusal`` if it raises or hangs."""
    try:
        return runner.run(code)
    except Exception as error:
        if is_outage(error):
            raise  # No answer at all: a turn recovers, and a client tries again.
        logger.exception("%s failed, so access was refused. %r", name, error)
        return refusal


def names_of(user: Any) -> dict[str, str]:
    """What to call each of the user's tenants, by key."""
    if not conf.TENANTS or not user.is_authenticated:
        return {}

    def read() -> dict[str, str]:
        # Here, since a queryset or a generator makes its queries only as it is read.
        return call(_names, call(import_string(conf.TENANTS), user))  # type: ignore[no-any-return]

    return ask_host(read, f"AGENTS_TENANTS ({conf.TENANTS})", {})


def _names(given: Any) -> dict[str, str]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise TypeError(f"It must return a list of tenants' keys, not a {type(given).__name__}.")
    names = {}
    for key in given:
        if not isinstance(key, str | int | UUID | None):
            raise TypeError(f"A tenant's key must be text, not a {type(key).__name__}.")
        if key not in (None, ""):
            names[str(key)] = str(given[key] if isinstance(given, Mapping) else key)
    return names


def tenants_of(user: Any) -> frozenset[str]:
    """The user's tenants. The tenant "" is nobody's and everybody's, and is not among them."""
    return frozenset(names_of(user))


def belongs(user: Any, tenant: str) -> bool:
    """Code that acts for no user may name any tenant."""
    if isinstance(user, Visitor):
        return tenant in ("", user.tenant)
    return not tenant or user is None or tenant in tenants_of(user)


def within(user: Any, field: str = "tenant") -> Q:
    """Matches the rows that are in one of the user's tenants, or in none."""
    return Q(**{f"{field}__in": ["", *tenants_of(user)]})


def check_member(user: Any, tenant: str) -> None:
    """Another's tenant looks the same as one that does not exist."""
    if not belongs(user, tenant):
        message = _("There is no organisation named “%s”.") % clean_text(tenant[:64])
        raise NotFound(message, field="tenant")
