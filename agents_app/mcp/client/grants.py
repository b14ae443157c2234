"""Ends a server's OAuth grant, here and at its authorisation server."""

import asyncio
import logging
from copy import copy
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models.signals import pre_delete

from agents_app.conf import conf
from agents_app.models import McpCredential, McpServer
from agents_app.threads import shared_loop

from .credentials import Snapshot, value_of

logger = logging.getLogger(__name__)


def give_up(server: McpServer) -> bool:
    """Delete what is stored, and revoke the tokens after the commit. False if there were none."""
    stored = McpCredential.objects.filter(server=server)
    rows = list(stored)
    stored.delete()
    if had_tokens := any(row.kind == "tokens" for row in rows):
        snapshot = Snapshot(server.pk, values={row.key: value_of(row) for row in rows})
        # A copy, since the caller goes on to change the row's URL or to clear its key.
        transaction.on_commit(partial(_revoke, copy(server), snapshot))
    return had_tokens


def connect_signals() -> None:
    pre_delete.connect(_deleted, sender=McpServer)


def _deleted(instance: McpServer, **kwargs: Any) -> None:
    give_up(instance)


def _revoke(server: McpServer, snapshot: Snapshot) -> None:
    from .http_client import oauth_client  # It loads httpx2.

    try:
        auth = oauth_client(server, store=snapshot).auth
        revoking = asyncio.wait_for(auth.delete_tokens(), conf.MCP_TIMEOUT)
        if asyncio.run_coroutine_threadsafe(revoking, shared_loop()).result():
            return
        cause = "Its authorisation server did not revoke it."
    except Exception as error:
        cause = type(error).__name__
    logger.warning("The OAuth grant of the MCP server %s remains: %s", server.server_id, cause)
