"""The base of providers that post JSON and read server-sent events."""

import asyncio
import json
import re
from abc import abstractmethod
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, unquote, urlencode, urlsplit

from django.utils.translation import gettext as _

from agents_app.cleaning import to_json
from agents_app.llm.base import Provider, stall_timer
from agents_app.llm.errors import ErrorKind, ModelError, NotACompletion, ProviderFailure
from agents_app.llm.types import Completion, Listener, ModelRequest

from .errors import classify, public_url, wrong_url
from .parsing import Assembler, mapping

if TYPE_CHECKING:
    from aiohttp import ClientResponse

MAX_EVENT_BYTES = 16 * 1024 * 1024
_DRAIN_SECONDS = 0.05
_GET_SECONDS = 2
_ONE_EVENT = re.compile(rb"data: ([^\r\n]*)\n\n").fullmatch
_decode = json.JSONDecoder(strict=False).decode

Event = tuple[bytes, bytes]  # Its type, empty for an ordinary one, and its data.


class HttpProvider(Provider):
    path: str  # added to the base URL
    assembler: type[Assembler]

    @abstractmethod
    def body(self, request: ModelRequest) -> dict[str, Any]: ...

    def base_url(self) -> str:
        return with_path(url := parse_url(self.config.base_url), url.path)

    @property
    def api_key(self) -> str:
        key = self.config.api_key.strip()
        if not (key.isascii() and key.isprintable()):
            message = _("The API key holds characters that a key cannot have. Enter it again.")
            raise ModelError(ErrorKind.AUTH, message)
        return key

    def headers(self) -> dict[str, str]:
        """The key, or else the URL's own user and password, or else nothing."""
        if self.api_key:
            return {"Authorization": f"Bearer {self.api_key}"}
        if "@" in self.config.base_url and "@" in (url := parse_url(self.config.base_url)).netloc:
            credentials = unquote(f"{url.username}:{url.password or ''}")
            return {"Authorization": f"Basic {b64encode(credentials.encode()).decode()}"}
        return {}

    def _all_headers(self) -> dict[str, str]:
        given = {name.lower() for name in self.config.headers}
        own = {name: value for name, value in self.headers().items() if name.lower() not in given}
        return {**own, **self.config.headers}

    def classify(self, body: object, status: int | None, headers: Mapping[str, str]) -> ModelError:
        """``status`` is None for an error that came in a 200 response."""
        return classify(self.config, self.label, body, status, headers)

    async def stream(
        self, request: ModelRequest, listener: Listener, stall_timeout: float
    ) -> Completion:
        self._chunks = chunks = self.assembler(listener)
        try:
            async with (
                stall_timer(stall_timeout, lambda: chunks.thinking) as active,
                await self._post(_encode(self.body(request))) as response,
            ):
                if response.status >= 300:
                    body = await _error_in(response)
                    raise self.classify(body, response.status, response.headers)
                done = await _read(response, chunks, active)
            if not chunks.finish_reason and (self.config.strict_finish or not done):
                raise _interrupted()
        except ProviderFailure as failure:
            raise self.classify(failure.body, None, {}) from None
        except NotACompletion:
            raise wrong_url(self.config, self.label, _("it answered with something else")) from None
        except ModelError as error:
            # After the finish reason, a broken connection can cost only the usage figures.
            if not (chunks.finish_reason and error.retryable):
                raise
        return chunks.close()

    async def _post(self, body: bytes) -> "ClientResponse":
        from .client import NETWORK_ERRORS, send

        base = parse_url(self.base_url())
        path, _mark, query = self.path.lstrip("/").partition("?")
        url = with_path(_with_query(base, query), f"{base.path.rstrip('/')}/{path}")
        # aiohttp's own exceptions can quote the key, so none is chained.
        try:
            return await send("POST", url, self._all_headers(), body)
        except NETWORK_ERRORS:
            message = _(
                "The model server at %(url)s could not be reached. "
                "Check the base URL, and that the server is running."
            ) % {"url": public_url(self.config)}
            raise ModelError(ErrorKind.UNREACHABLE, message) from None

    async def get(self, url: str, **query: str) -> dict[str, Any]:
        """The JSON object at a URL of the same server, or an empty one after any failure."""
        from .client import NETWORK_ERRORS, send

        own = _with_query(parse_url(url), parse_url(self.base_url()).query, urlencode(query))
        with suppress(TimeoutError, *NETWORK_ERRORS):
            async with (
                asyncio.timeout(_GET_SECONDS),
                await send("GET", own.geturl(), self._all_headers()) as response,
            ):
                if response.status < 300:
                    return _object(await _rest_of(response)) or {}
        return {}

    @classmethod
    async def close(cls) -> None:
        from .client import close_session

        await close_session()


def parse_url(base_url: str) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(text := base_url.strip())
        is_web = url.scheme in ("http", "https")
        if is_web and url.hostname and url.port != 0 and text.isprintable():
            return url
    message = _("The model's base URL is not valid. It should look like https://example.com/v1.")
    raise ModelError(ErrorKind.NOT_FOUND, message)


def with_path(url: SplitResult, path: str) -> str:
    """The URL with another path, and without its user, password and fragment."""
    return url._replace(netloc=url.netloc.rpartition("@")[2], path=path, fragment="").geturl()


def _with_query(url: SplitResult, *more: str) -> SplitResult:
    return url._replace(query="&".join(filter(None, (url.query, *more))))


def _encode(body: dict[str, Any]) -> bytes:
    try:
        return json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except ValueError:  # NaN or half a surrogate pair: only then is the history worth a walk.
        return to_json(body).encode()


async def _rest_of(response: "ClientResponse", start: bytes = b"") -> bytes:
    """Stops once it has more than MAX_EVENT_BYTES."""
    body = bytearray(start)
    while len(body) <= MAX_EVENT_BYTES and (read := await response.content.readany()):
        body += read
    return bytes(body)


async def _error_in(response: "ClientResponse") -> object:
    """The ``error`` member of a JSON body, or else the whole body, as JSON if it is that."""
    from .client import NETWORK_ERRORS

    try:
        text = (await _rest_of(response)).decode(errors="replace").strip()
    except NETWORK_ERRORS:
        return None  # The status still says what kind of error it is.
    try:
        body = _decode(text)
    except (ValueError, RecursionError):
        return text
    return mapping(body).get("error", body)


async def _read(response: "ClientResponse", chunks: Assembler, active: Callable[[], None]) -> bool:
    """Feed the body to ``chunks``. Returns whether the server marked its end."""
    from .client import NETWORK_ERRORS

    receive = response.content.readany
    try:
        # Content types are often wrong, so the first byte says what kind of body this is.
        first = b""
        while not first and (read := await receive()):
            first = read.lstrip()
        if first.startswith(b"<"):
            raise NotACompletion
        if first.startswith(b"{"):
            if len(body := await _rest_of(response, first)) > MAX_EVENT_BYTES:
                raise _too_large()
            chunks.feed_whole(_object(body) or {})
            return True
        events = _Events(chunks, active)
        if not events.feed(first):
            while read := await receive():
                if events.feed(read):
                    break
            else:
                events.feed(b"\n\n\n")  # Some servers leave off the final blank line.
    except NETWORK_ERRORS:
        raise _interrupted() from None
    if events.done:
        # A connection is reused only if its response was read to the end.
        with suppress(TimeoutError, *NETWORK_ERRORS):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while await receive():
                    pass
    elif not events.seen and "event-stream" not in response.headers.get("content-type", ""):
        raise NotACompletion
    return events.done


class _Events:
    """Feeds an event stream to an Assembler, up to its end."""

    def __init__(self, chunks: Assembler, active: Callable[[], None]) -> None:
        self._parser = EventParser()
        self._chunks = chunks
        self._active = active
        self.seen = False
        self.done = False

    def feed(self, read: bytes) -> bool:
        for kind, data in self._parser.feed(read):
            self.seen = True
            chunk = _object(data)
            if kind == b"error":
                raise ProviderFailure(chunk or data.decode(errors="replace"))
            if chunk is not None:
                if self._chunks.feed(chunk):
                    self._active()
                self.done = self._chunks.ended
            elif data.lstrip().startswith(b"{"):
                raise _interrupted()  # Skipping a broken chunk would leave a hole in the answer.
            else:
                self.done = data.strip() == b"[DONE]"
            if self.done:
                break
        return self.done


def _object(data: bytes) -> dict[str, Any] | None:
    try:
        value = _decode(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _interrupted() -> ModelError:
    return ModelError(ErrorKind.INTERRUPTED, _("The model's answer broke off before its end."))


def _too_large() -> ModelError:
    message = _("The model provider sent more than %(limit)d MB in one piece.")
    return ModelError(ErrorKind.REFUSED, message % {"limit": MAX_EVENT_BYTES >> 20})


class EventParser:
    """Works on bytes, whose lines break only at CR and LF. Text also breaks at U+2028."""

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._after_cr = False
        self._type = b""
        self._data: list[bytes] = []
        self._size = 0

    def feed(self, read: bytes) -> list[Event]:
        """The events that this read completes."""
        if not read:
            return []
        # Nearly every read of a live stream is one whole event of one line.
        if not (self._unfinished or self._data or self._type) and (whole := _ONE_EVENT(read)):
            self._after_cr = False
            return [(b"", whole[1])]
        lines = read.splitlines()
        if self._after_cr and read.startswith(b"\n"):
            del lines[0]
        self._after_cr = read.endswith(b"\r")
        rest = b"" if read.endswith((b"\n", b"\r")) else lines.pop()
        if self._unfinished and lines:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
        self._unfinished += rest

        events = []
        for line in lines:
            if line:
                self._field(line)
                continue
            if self._data:
                events.append((self._type, b"\n".join(self._data)))
            self._type, self._data, self._size = b"", [], 0
        if self._size + len(self._unfinished) > MAX_EVENT_BYTES:
            raise _too_large()
        return events

    def _field(self, line: bytes) -> None:
        name, _colon, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"event":
            self._type = value
        elif name in (b"data", b"\xef\xbb\xbfdata", b"error"):
            if name == b"error":  # How older llama.cpp reports a failure.
                self._type = name
            self._data.append(value)
            self._size += len(line)
