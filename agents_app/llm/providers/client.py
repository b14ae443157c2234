"""The HTTP client of model requests: one pool of connections for each event loop.

Only a process that calls a model imports this, and with it aiohttp.
"""

import asyncio
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies

import aiohttp

CONNECT_TIMEOUT = 10
KEEP_ALIVE_SECONDS = 4  # Many servers close an idle connection after five.
# A UnicodeError is a host name that cannot be looked up, such as one with an empty label.
NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, UnicodeError)

_HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
    "User-Agent": "django-durable-agents",
}
_sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}


async def send(
    method: str, url: str, headers: Mapping[str, str], body: bytes | None = None
) -> aiohttp.ClientResponse:
    """Returns once the headers have come. Use the response in ``async with``."""
    parts = urlsplit(url)
    proxy = _proxy_for(parts.scheme, parts.hostname or "", parts.port)
    secure = parts.scheme == "https" or (proxy or "").startswith("https:")
    return await _session().request(
        method,
        url,
        headers=headers,
        data=body,
        allow_redirects=False,
        proxy=proxy,
        ssl=tls_context() if secure else True,
    )


def _session() -> aiohttp.ClientSession:
    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        for known in list(_sessions):
            if known.is_closed():
                _sessions.pop(known, None)
        _sessions[loop] = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),  # All tenants share the session.
            headers=_HEADERS,
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT),
        )
    return _sessions[loop]


async def close_session() -> None:
    if session := _sessions.pop(asyncio.get_running_loop(), None):
        await session.close()


@cache
def tls_context() -> ssl.SSLContext:
    """Trusts what the project's other requests do. Loading it is slow, so it is done once."""
    from httpcore2 import default_ssl_context

    return default_ssl_context()


@lru_cache(maxsize=1024)
def _proxy_for(scheme: str, host: str, port: int | None) -> str | None:
    """aiohttp's ``trust_env`` would also send passwords from ~/.netrc to any agent's URL."""
    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    exempt = proxies.get("no", "").lower().replace(" ", "").split(",")
    if not proxy or any(_covers(entry, scheme, host, port) for entry in exempt if entry):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, scheme: str, host: str, port: int | None) -> bool:
    """An entry of NO_PROXY is ``*``, a network, or a domain with an optional scheme and port."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    with suppress(ValueError):
        rule = urlsplit(entry if "://" in entry else f"all://{entry}")
        domain = (rule.hostname or "").removeprefix("*")
        if rule.scheme in ("all", scheme) and rule.port in (None, port):
            return entry == "*" or host == domain or host.endswith(f".{domain.lstrip('.')}")
    return False
