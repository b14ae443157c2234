"""Where a tool's result came from."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from django.utils.functional import Promise

from agents_app.cleaning import clean_text

MAX_TITLE_CHARS = 300
MAX_URL_CHARS = 2_000

# A web address, or one with no scheme. Browsers skip control codes, as in "java\tscript:".
_LINKABLE = re.compile(r"(?=https?://|(?![^/?#]*:))[^\x00-\x1f\x7f]+", re.IGNORECASE)


@dataclass(frozen=True)
class Citation:
    """A source that the user is shown with the answer. ``section`` says where in it to look."""

    title: str
    url: str = ""
    section: str = ""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, str | Promise | None):
                raise TypeError(f"A Citation's {name} must be text, not {type(value).__name__}.")
            text = clean_text(str(value or "")).strip()
            kept = text if name == "url" else " ".join(text.split())[:MAX_TITLE_CHARS]
            object.__setattr__(self, name, kept)

    @property
    def label(self) -> str:
        """What an answer writes in square brackets to cite it."""
        return f"{self.title} {self.section}".strip()

    @property
    def link(self) -> str:
        """The URL, if it is safe to follow."""
        try:
            urlsplit(self.url)
        except ValueError:  # Such as "https://[host]/", which would break whatever resolves it.
            return ""
        return self.url if len(self.url) <= MAX_URL_CHARS and _LINKABLE.fullmatch(self.url) else ""
