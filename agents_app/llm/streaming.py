"""The entry point of every model call: finds the provider, and calls it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from inspect import isabstract

from django.utils.module_loading import import_string
from django.utils.translation import gettext as _

from . import strict
from .base import Provider, Pulse, current_pulse
from .errors import ErrorKind, ModelError, PrefillRefused
from .providers.anthropic import Anthropic
from .providers.chat_completions import ChatCompletions
from .providers.http import HttpProvider
from .providers.parsing import mapping
from .providers.responses import Responses
from .types import Completion, Listener, ModelConfig, ModelRequest

APIS: dict[str, type[Provider]] = {
    "chat": ChatCompletions,
    "responses": Responses,
    "anthropic": Anthropic,
}

_redirects: list[Callable[[ModelConfig], ModelConfig]] = []
_used: set[type[Provider]] = set()


def provider_class(api: str) -> type[Provider]:
    """``api`` may be a dotted path, which is imported, so it must never be a user's text."""
    try:
        found = APIS.get(api) or import_string(api)
        if not (isinstance(found, type) and issubclass(found, Provider)) or isabstract(found):
            raise TypeError("It is not a subclass of Provider with every abstract method defined.")
        if issubclass(found, HttpProvider) and not {"path", "assembler"} <= {*dir(found)}:
            raise TypeError("It needs a path and an assembler.")
    except Exception as error:  # Importing the host's module may raise anything.
        message = _(
            "There is no model API named “%(api)s”. Use %(names)s or the dotted path of a "
            "Provider class. “manage.py check” gives the cause."
        )
        names = ", ".join(f"“{name}”" for name in APIS)
        raise ModelError(ErrorKind.NOT_FOUND, message % {"api": api, "names": names}) from error
    return found


async def stream(
    config: ModelConfig,
    request: ModelRequest,
    listener: Listener,
    *,
    stall_timeout: float = 0,
    pulse: Pulse | None = None,
) -> Completion:
    """Call the model. Raises ModelError, or PrefillRefused, and leaves retries to the caller.

    ``stall_timeout`` is the longest the model may stay silent; 0 is for ever. Cancelling the task
    closes the connection.
    """
    origin = config.origin  # A redirect stands in for the provider, so it does not count.
    provider = _provider(config)
    check_prefill(config, request)
    # Reasoning and signatures go back only to the model that wrote them.
    messages = [
        {key: value for key, value in message.items() if key != "replay"}
        if "replay" in message and mapping(message["replay"]).get("origin") != origin
        else message
        for message in request.messages
    ]
    current_pulse.set(pulse)  # for ``stall_timer``, whichever provider uses it
    request = replace(request, messages=messages)
    try:
        done = await provider.stream(request, listener, stall_timeout)
    except ModelError as error:
        if not (any(tool.strict for tool in request.tools) and strict.was_refused(error)):
            raise
        lenient = replace(request, tools=[replace(tool, strict=False) for tool in request.tools])
        done = await provider.stream(lenient, listener, stall_timeout)
    return replace(done, replay={**done.replay, "origin": origin}) if done.replay else done


async def window_of(config: ModelConfig, server: str) -> int:
    """The window that a Completion's ``server`` has for this model, or 0 if it does not say."""
    return await _provider(config).context_window(server)


def check_prefill(config: ModelConfig, request: ModelRequest) -> None:
    """Raises PrefillRefused if ``stream`` would, without sending anything."""
    if request.prefill and not _provider(config).supports_prefill:
        raise PrefillRefused


def model_name(config: ModelConfig) -> str:
    """The name that is sent. A test's stand-in supplies one if none is configured."""
    with suppress(ModelError):
        return config.model or _provider(config).config.model
    return ""


def _provider(config: ModelConfig) -> Provider:
    for rewrite in _redirects[::-1]:
        config = rewrite(config)
    if not config.model.strip():
        message = _("No model is configured. Set AGENTS_MODEL, or give the agent a model.")
        raise ModelError(ErrorKind.NOT_FOUND, message)
    _used.add(provider := provider_class(config.api))
    return provider(config)


def load() -> None:
    """Import the HTTP client now, so that the first call need not."""
    import_module(".providers.client", __package__)


def warm_up() -> None:
    """Load the certificates too, which would otherwise hold up the loop in the first call."""
    from .providers import client

    client.tls_context()


async def close_clients() -> None:
    """Close the running loop's connections. Call it before the loop ends."""
    for provider in list(_used):
        await provider.close()


@contextmanager
def redirect(rewrite: Callable[[ModelConfig], ModelConfig]) -> Iterator[None]:
    """For tests: rewrite the config of every call in this process. The innermost goes first."""
    _redirects.append(rewrite)
    try:
        yield
    finally:
        _redirects.remove(rewrite)
