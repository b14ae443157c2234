"""Translation for code that also runs without Django, and whose refusals also reach models."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

from django.apps import apps
from django.conf import settings
from django.utils import translation

_wanted = ContextVar("skills_translation_wanted", default=True)


def gettext(message: str) -> str:
    return translation.gettext(message) if apps.ready and _wanted.get() else message


@contextmanager
def untranslated() -> Iterator[None]:
    """For what a model reads. A tool that a script calls meanwhile keeps the site's language."""
    token = _wanted.set(False)
    try:
        yield
    finally:
        _wanted.reset(token)


def site_language() -> AbstractContextManager[None]:
    """For warnings that are kept, and shown to others than whoever caused them."""
    return translation.override(settings.LANGUAGE_CODE) if apps.ready else nullcontext()
