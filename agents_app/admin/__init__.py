"""The staff pages. Importing a module registers its models with the default admin site."""

from . import (  # noqa: F401
    agents,
    approvals,
    conversations,
    datasets,
    evaluations,
    feedback,
    guards,
    inbox,
    incidents,
    knowledge,
    mcp_servers,
    memories,
    messaging,
    oauth_grants,
    runs,
    schedules,
    tokens,
    usage,
    versions,
    webhooks,
)
from .deletion import DeletesConversations

__all__ = ["DeletesConversations"]
