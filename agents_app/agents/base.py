from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from importlib import import_module
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, get_args, overload

from django.core.exceptions import ImproperlyConfigured
from django.utils.functional import Promise
from pydantic import BaseModel

from agents_app.results import ItemFailed, Result
from agents_app.tools.base import LEGAL_NAME, MAX_NAME_CHARS, BaseTool
from skills_app import Source
from skills_app.scripts.bridge import Access

from .compaction import Compactor
from .contexts import (
    ErrorContext,
    ExhaustedContext,
    InputContext,
    RecoveryContext,
    RunContext,
    StateContext,
    TurnContext,
    TurnResult,
)
from .declarations import Recurring, RemoteServer
from .model import Model
from .requests import OutgoingRequest
from .sub_agents import AgentTool, AgentToolOptions

if TYPE_CHECKING:
    from agents_app.results import Started

M = TypeVar("M", bound=BaseModel)

declared_agents: dict[str, type["Agent"]] = {}


class CallOptions(TypedDict, total=False):
    user: Any
    tenant: str | None
    context: Mapping[str, Any] | None
    time_zone: str
    idempotency_key: str
    priority: str


class StartOptions(CallOptions, total=False):
    files: Sequence[Any]
    conversation: str | None


class RunOptions(StartOptions, total=False):
    timeout: float | None


class MapOptions(CallOptions, total=False):
    concurrency: int


class Agent:
    """Subclass it, with a ``slug``, in the ``agents.py`` of any installed app.

    What is left empty falls back to the site's settings. Hooks may be sync or async.
    """

    slug: str = ""
    name: str = ""
    description: str = ""
    suggested_questions: Sequence[str | Promise] = ()
    """Offered in an empty chat. Pressing one sends it."""
    instructions: str = ""
    tools: Sequence[BaseTool] = ()
    max_steps: int | None = None
    public: bool = True
    """If False, only code, workflows and parent agents reach it."""
    allow_visitors: bool = False
    """If True, people who are not signed in may chat. ``ctx.user`` is then a ``Visitor``."""
    tell_date: bool = False
    """Whether the model is told when each message was sent, in its sender's time zone."""
    knowledge: Sequence[str] = ()
    """The names of the collections that it can search."""
    remembers: bool = False
    """Whether it keeps facts about each user between conversations."""

    # A Model, or a name that the attributes below complete.
    model: str | Model = ""
    base_url: str = ""
    api_key: str = ""
    parameters: Mapping[str, Any] = MappingProxyType({})
    strict_finish: bool = False
    api: str = ""
    native_pdfs: bool = False

    # For when the model is out. A name without a URL of its own is at the same provider.
    fallback_model: str | Model = ""
    fallback_base_url: str = ""
    fallback_api_key: str = ""
    fallback_api: str = ""

    context_window: int | None = None
    compact_after: int | None = None
    compact: Callable[..., Any] = Compactor()
    """Given the exchanges and a ``CompactContext``, returns a ``Summary`` or None."""

    stall_timeout: float | None = None
    max_attempts: int | None = None
    no_progress_timeout: float | None = None
    max_recoveries: int | None = None
    terminal_message: str = ""

    # Names of skills, "*" for all the site's, "source:NAME" for one of its sources, or sources.
    skills: Sequence[str | Source] = ()
    skill_scripts: bool = False
    script_tools: Sequence[str] = ()
    workspace: Access = "none"

    # The ids of the site's MCP servers, or declarations.
    mcp_servers: Sequence[str | RemoteServer] = ()

    schedules: Sequence[Recurring] = ()

    # Limits on a turn's whole tree of sub-agents.
    max_depth: int | None = None
    max_children: int | None = None
    max_tree_tokens: int | None = None
    max_tree_cost: float | Decimal | None = None

    initial_state: Mapping[str, Any] | None = None
    client_writes_state: bool = False
    allow_client_tools: bool = True

    _without_parameters: Iterable[str] = ()  # those that the version in use did not send

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "slug" in vars(cls):
            _check(cls)
            declared_agents[cls.slug] = cls

    @classmethod
    def as_tool(cls, **options: Unpack[AgentToolOptions]) -> AgentTool:
        """This agent as a tool of another, named by its slug and with one argument, ``task``."""
        options.setdefault("description", cls.description)
        return AgentTool(cls.slug, **options)

    @overload
    @classmethod
    def run(cls, text: str, *, output: type[M], **options: Unpack[RunOptions]) -> Result[M]: ...
    @overload
    @classmethod
    def run(
        cls, text: str, *, output: None = None, **options: Unpack[RunOptions]
    ) -> Result[str]: ...
    @classmethod
    def run(cls, text: str, **options: Any) -> Any:
        """Put a text to the agent, and wait for its answer. Raises a ``RunError`` for none."""
        return _calls().run(cls, text, **options)

    @overload
    @classmethod
    async def arun(
        cls, text: str, *, output: type[M], **options: Unpack[RunOptions]
    ) -> Result[M]: ...
    @overload
    @classmethod
    async def arun(
        cls, text: str, *, output: None = None, **options: Unpack[RunOptions]
    ) -> Result[str]: ...
    @classmethod
    async def arun(cls, text: str, **options: Any) -> Any:
        """``run``, for async code."""
        return await _calls().arun(cls, text, **options)

    @overload
    @classmethod
    def start(
        cls, text: str, *, output: type[M], **options: Unpack[StartOptions]
    ) -> "Started[M]": ...
    @overload
    @classmethod
    def start(
        cls, text: str, *, output: None = None, **options: Unpack[StartOptions]
    ) -> "Started[str]": ...
    @classmethod
    def start(cls, text: str, **options: Any) -> Any:
        """Like ``run``, but returns the run at once. Its ``wait()`` gives the result."""
        return _calls().start(cls, text, **options)

    @overload
    @classmethod
    def map(
        cls, texts: Iterable[str], *, output: type[M], **options: Unpack[MapOptions]
    ) -> "Started[list[M | ItemFailed]]": ...
    @overload
    @classmethod
    def map(
        cls, texts: Iterable[str], *, output: None = None, **options: Unpack[MapOptions]
    ) -> "Started[list[str | ItemFailed]]": ...
    @classmethod
    def map(cls, texts: Iterable[str], **options: Any) -> Any:
        """Start one background run that puts each text to the agent, in a turn of its own."""
        return _calls().start_batch(cls, texts, **options)

    def has_access(self, user: Any, tenant: str) -> bool:
        """Narrows who may use the agent. Asked whenever access is checked, so keep it quick."""
        return True

    def get_model(self, ctx: RunContext) -> Model | None:
        """The model for this turn, or None for the usual one. Asked again after a recovery."""
        return None

    def guard_input(self, text: str, ctx: InputContext) -> str:
        """Return what to keep of a text that a user supplied, or raise ``TurnRefused``."""
        return text

    def guard_output(self, text: str, ctx: RunContext) -> str:
        """Return what to show of a sentence or block of the answer, or raise ``TurnRefused``."""
        return text

    def before_request(self, request: OutgoingRequest, ctx: RunContext) -> Any:
        """Change a request before it goes to the model, or raise ``TurnRefused``."""

    def before_tool(self, call: Any, ctx: RunContext) -> Any:
        """Change a call's arguments before anyone sees it, or raise to refuse it."""

    def after_tool(self, call: Any, result: Any, ctx: RunContext) -> Any:
        """Return a result to store in place of the tool's, or raise to withhold it."""

    def count_tokens(self, messages: Sequence[dict[str, Any]]) -> int | None:
        """The size of these Chat Completions messages, or None to use the built-in estimate."""
        return None

    def validate_state(self, state: dict[str, Any], ctx: StateContext) -> Any:
        """Called before the state changes. Raise ``ValueError`` or return ``False`` to refuse."""

    def before_turn(self, ctx: TurnContext) -> Any:
        """Called before a turn's first model request. If it raises, the turn fails."""

    def after_turn(self, result: TurnResult) -> Any:
        """Called once a turn's ending is stored, whatever the ending."""

    def on_error(self, error: BaseException, ctx: ErrorContext) -> Any:
        """Called once a turn's failure is stored."""

    def keep_recovering(self, ctx: RecoveryContext) -> Any:
        """A budget of your own. Return ``False`` to end the turn as exhausted."""

    def on_recovery(self, ctx: RecoveryContext) -> Any:
        """Called before each attempt to carry a turn on. Return ``False`` to decline it."""

    def on_exhausted(self, ctx: ExhaustedContext) -> Any:
        """Called once a turn has been given up on, and its banner is stored."""


def _calls() -> Any:
    """By name, because the services import the agents."""
    return import_module("agents_app.services.calls")


def _check(agent: type[Agent]) -> None:
    path = _path(agent)
    if not LEGAL_NAME.fullmatch(agent.slug):  # it may become the name of a tool
        raise ImproperlyConfigured(
            f"{path}.slug must be 1 to {MAX_NAME_CHARS} letters, digits, '_' or '-'."
        )
    if (other := _path(declared_agents.get(agent.slug, agent))) != path:
        raise ImproperlyConfigured(f"{other} and {path} both have the slug {agent.slug!r}.")
    for name in ("skills", "script_tools", "knowledge"):
        if isinstance(getattr(agent, name), str | Source):
            raise ImproperlyConfigured(f"{path}.{name} must be a list.")
    if agent.workspace not in get_args(Access):
        raise ImproperlyConfigured(f"{path}.workspace must be one of {get_args(Access)}.")
    for prefix in ("", "fallback_"):
        _check_described_once(agent, prefix)
    names = set()
    for tool in agent.tools:
        if not isinstance(tool, BaseTool):
            raise ImproperlyConfigured(f"{path}.tools holds {tool!r}. Decorate it with @tool.")
        if tool.name in names:
            raise ImproperlyConfigured(f"{path} has two tools named {tool.name!r}.")
        names.add(tool.name)


def _check_described_once(agent: type[Agent], prefix: str) -> None:
    """A Model replaces what its class inherits, but would ignore what is written beside it."""
    if not isinstance(getattr(agent, f"{prefix}model"), Model):
        return
    for base in agent.__mro__:
        for name in ("base_url", "api_key", "api"):
            if vars(base).get(prefix + name):
                raise ImproperlyConfigured(
                    f"{_path(agent)}.{prefix}model is a Model, so {prefix}{name} would be "
                    f"ignored. Give the Model its {name}."
                )
        if f"{prefix}model" in vars(base):
            return


def _path(agent: type[Agent]) -> str:
    return f"{agent.__module__}.{agent.__qualname__}"
