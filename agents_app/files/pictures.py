"""What a model is shown of an image or a scanned page.

Pictures are made from the stored original, so there is no second copy to move, export or delete.
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from agents_app.errors import TooLarge

from . import isolation

MAX_PIXELS = 70_000_000
MAX_SIDE = 2000  # Anthropic's, in a request with more than 20 images
MAX_BYTES = 4_000_000  # as a data: URL
MAX_PAGES = 20
MAX_TOTAL_BYTES = 20_000_000  # of one file's pages, so that they fit in a request
CACHE_BYTES = 64_000_000


class Drawn(NamedTuple):
    urls: list[str]
    whole: bool
    """Whether they are all of its pages or frames."""


_cache: OrderedDict[Any, Drawn] = OrderedDict()
_lock = threading.Lock()


def draw(name: str, data: bytes, pages: Sequence[int] | None = None) -> Drawn:
    """Of an image, or of these pages of a PDF. Every turn needs them, so the latest are kept."""
    limits = {"pixels": MAX_PIXELS, "side": MAX_SIDE, "bytes": MAX_BYTES, "pages": MAX_PAGES}
    limits["total"] = MAX_TOTAL_BYTES
    key = (hashlib.sha256(data).digest(), *limits.values(), *(pages or ()))
    with _lock:
        if key in _cache:
            _cache.move_to_end(key)
            return _cache[key]
    job = {"limits": limits, **({"pages": pages} if pages else {})}
    found, ending = isolation.run(job, data, isolation.SECONDS)
    urls = [value for kind, value in found if kind == "picture"]
    if ending == "pixels" and not urls:
        message = _("“%(name)s” has more than %(limit)d pixels.")
        raise TooLarge(message % {"name": name, "limit": MAX_PIXELS}, field="file")
    if not urls:
        raise isolation.refusal(name, ending, isolation.SECONDS)
    drawn = Drawn(urls, whole=not ending and "unread" not in dict(found))
    with _lock:
        _cache[key] = drawn
        room = CACHE_BYTES
        for older in [*reversed(_cache)]:
            if (room := room - sum(map(len, _cache[older].urls)) - 10_000) < 0:
                del _cache[older]
    return drawn
