"""Holds a project's prefixed settings against the class that declares them."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import get_type_hints

from django.conf import settings
from django.core import checks
from pydantic import TypeAdapter, ValidationError


def setting_problems(
    prefix: str, declared: type, *, unknown_id: str, mistyped_id: str, exempt: Collection[str] = ()
) -> Iterator[checks.CheckMessage]:
    """``exempt`` names, without their prefix, those that are not checked."""
    types = get_type_hints(declared)
    for setting in dir(settings):
        name = setting.removeprefix(prefix)
        if name == setting or name in exempt:
            continue
        if name not in types:
            close = get_close_matches(name, types, n=1)
            hint = f"Did you mean {prefix}{close[0]}?" if close else "Remove or rename it."
            yield checks.Warning(f"{setting} is not a setting.", hint=hint, id=unknown_id)
            continue
        try:
            TypeAdapter(types[name]).validate_python(getattr(settings, setting), strict=True)
        except ValidationError as error:
            # The value is left out, since it may be a secret.
            yield checks.Error(
                f"{setting} has the wrong type. {error.errors()[0]['msg']}.",
                hint=f"Its default is {getattr(declared, name)!r}.",
                id=mistyped_id,
            )
