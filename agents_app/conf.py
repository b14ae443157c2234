"""Settings. Each is read from Django's settings, with the prefix ``AGENTS_``, when it is used."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from django.conf import settings
from django.utils.translation import gettext_lazy

DEFAULT_TERMINAL_MESSAGE = gettext_lazy("This answer was interrupted and could not be finished.")


class Settings:
    # The default model
    MODEL: str = ""
    BASE_URL: str = ""
    API_KEY: str = ""
    MODEL_PARAMETERS: Mapping[str, Any] = MappingProxyType({})
    API: str = ""
    # With API in its name, Django's error reports hide it.
    API_HEADERS: Mapping[str, str] = MappingProxyType({})
    PROVIDERS: Sequence[str] = ()
    FALLBACK_MODEL: str = ""
    MODEL_LIMITS: Mapping[str, Mapping[str, int]] = MappingProxyType({})
    DEMO: bool = False

    # The dotted path of a function that gives the keys of a user's tenants
    TENANTS: str = ""

    # Turns and tools
    MAX_STEPS: int = 25
    MAX_INVALID_STEPS: int = 3
    TOOL_TIMEOUT: float = 300
    TOOL_THREADS: int = 64
    TOOL_CONNECTIONS: int = 12
    HOOK_TIMEOUT: float = 10
    APPROVAL_TIMEOUT: float = 0
    RPC_TIMEOUT: float = 30

    # Sub-agents
    CHILD_SILENCE_TIMEOUT: float = 120
    MAX_DEPTH: int = 5
    MAX_CHILDREN: int = 100

    # Titles that the model writes
    TITLES: bool = True
    TITLE_MODEL: str = ""

    # Compaction
    CONTEXT_WINDOW: int = 0
    COMPACT_AFTER: int = 150_000
    COMPACTION_TIMEOUT: float = 600
    MODEL_OUTPUT_CHARS: int = 60_000
    MEMORY_TOKENS: int = 2_000
    HISTORY_BYTES: int = 16_000_000

    # Usage limits
    MAX_TREE_TOKENS: int = 10_000_000
    MAX_TREE_COST: float = 0
    DAILY_TOKENS: int = 0
    DAILY_COST: float = 0
    CURRENCY: str = "USD"

    # Visitors
    VISITOR_LIMITS: Mapping[str, Mapping[str, float]] = MappingProxyType({})
    VISITOR_MESSAGE_CHARS: int = 4000
    VISITOR_RETENTION: float = 14 * 24 * 3600
    VISITOR_HAND_OVER_RETENTION: float = 90 * 24 * 3600
    VISITOR_FEEDBACK_RETENTION: float = 365 * 24 * 3600

    # Attached files
    FILE_STORAGE: str = ""
    FILE_KINDS: Sequence[str] = ("image", "pdf", "text", "document")
    MAX_FILE_BYTES: int = 20_000_000
    MAX_FILES_PER_MESSAGE: int = 10
    MAX_FILE_BYTES_PER_USER: int = 2_000_000_000

    # Search by meaning
    EMBEDDING_MODEL: str = ""
    EMBEDDING_BASE_URL: str = ""
    EMBEDDING_API_KEY: str = ""
    EMBEDDING_TIMEOUT: float = 5

    # Retention
    CONVERSATION_RETENTION: float = 0
    RUN_RETENTION: float = 90 * 24 * 3600
    FEEDBACK_RETENTION: float = 0

    # Schedules, fibers and workflows
    SCHEDULE_RETRIES: int = 3
    SCHEDULE_MAX_FAILURES: int = 8
    MAX_SCHEDULES: int = 1000
    FIBER_RECOVERY_MAX_AGE: float = 24 * 3600
    MAX_WORKFLOW_STEPS: int = 10_000
    MAX_WORKFLOW_EVENTS: int = 1000
    DEPLOY_GRACE: float = 20
    DEPLOY_WAIT: float = 24 * 3600

    # Webhooks
    WEBHOOK_TIMEOUT: float = 15
    WEBHOOK_RETRY_DELAYS: Sequence[float] = (5, 60, 300, 1800, 7200, 18_000, 28_800, 28_800)
    WEBHOOK_RETENTION: float = 30 * 24 * 3600

    # Email and other channels
    SITE_URL: str = ""
    CHANNEL_TIMEOUT: float = 60
    CHANNEL_RETRY_DELAYS: Sequence[float] = (5, 60, 300, 1800, 7200, 18_000, 28_800)
    CHANNEL_MESSAGES_PER_THREAD: int = 30
    CHANNEL_MESSAGES_PER_SENDER: int = 100
    CHANNEL_FILE_BYTES_PER_VISITOR: int = 20_000_000
    CHANNEL_FILE_BYTES_OF_VISITORS: int = 1_000_000_000
    MAX_EMAIL_BYTES: int = 40_000_000

    # MCP
    MCP_SERVERS: Mapping[str, Any] = MappingProxyType({})
    MCP_USERS_ADD_SERVERS: bool = False
    MCP_TIMEOUT: float = 10
    MCP_CATALOGUE_SECONDS: float = 300
    MCP_KEEP_ALIVE: float = 25
    MCP_STREAM_GRACE: float = 300
    MCP_RETENTION: float = 24 * 3600
    MCP_OAUTH: bool = True
    MCP_OAUTH_ACCESS_SECONDS: int = 3600
    MCP_OAUTH_REFRESH_SECONDS: int = 30 * 24 * 3600
    MCP_OAUTH_REGISTRATIONS_PER_MINUTE: int = 60
    MCP_OAUTH_SCHEMES: Sequence[str] = ()

    # The engine
    QUEUE: str | None = None
    LEASE_SECONDS: float = 15
    LIVENESS: str = "lock"
    SWEEP_INTERVAL: float = 0.2
    FLUSH_INTERVAL: float = 0.04
    NEWS_GROUPS: int = 1
    VIEWER_POLL_INTERVAL: float = 2
    LOG_RETENTION: float = 3600
    SHUTDOWN_GRACE: float = 20

    # Recovery
    STALL_TIMEOUT: float = 120
    MAX_ATTEMPTS: int = 6
    NO_PROGRESS_TIMEOUT: float = 300
    MAX_RECOVERIES: int = 100
    TERMINAL_MESSAGE: str = ""
    RETRY_BACKOFF: float = 0.5
    INCIDENT_RETENTION: float = 30 * 24 * 3600

    # Observing
    TRACE_CONTENT: bool = False

    # The chat page
    SOCKET_URL: str = ""

    # The admin
    ADMIN_GROUPS: bool = True

    # Limits on what clients send
    MAX_MESSAGE_CHARS: int = 200_000
    MAX_FRAME_BYTES: int = 8_000_000
    MAX_JSON_DEPTH: int = 64
    MAX_STATE_CHARS: int = 1_000_000
    MAX_CLIENT_TOOLS: int = 128
    TICKET_SECONDS: int = 60
    MAX_QUEUED_TURNS: int = 50
    MAX_FRAMES_PER_SECOND: int = 100
    MAX_WAIT_SECONDS: float = 300
    API_REQUESTS_PER_MINUTE: int = 6000
    API_FAILURES_PER_MINUTE: int = 60
    SNAPSHOT_MESSAGES: int = 1000
    SNAPSHOT_BYTES: int = 4_000_000
    ACCESS_CHECK_INTERVAL: float = 10
    ALLOWED_ORIGINS: Sequence[str] = ()

    def __getattribute__(self, name: str) -> Any:
        return getattr(settings, f"AGENTS_{name}", super().__getattribute__(name))


conf = Settings()
