"""The WebSocket at ``/agents/AGENT/NAME``: its access checks, its limits and its closing."""

import asyncio
import json
import logging
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl

from django.conf import settings
from django.http import parse_cookie
from django.utils.translation import gettext as _

from agents_app.auth import origins, sessions, tokens, visitors
from agents_app.auth.access import check_still_open
from agents_app.conf import conf
from agents_app.db.connections import OUTAGES, in_thread
from agents_app.errors import (
    AgentsError,
    Forbidden,
    InvalidInput,
    TooLarge,
    TooMany,
    Unauthenticated,
)
from agents_app.models import Conversation, Visitor
from agents_app.realtime.lists import topic_of
from agents_app.realtime.publish import SITE_TOPIC
from agents_app.realtime.subscribe import Subscription, subscribe
from agents_app.sender import Sender
from agents_app.services import revocation, tickets
from agents_app.services.conversations import find_conversation, open_conversation
from agents_app.services.validation import parse_json
from agents_app.usage.visitors import admit_action

from . import list_frames, mcp_servers, senders, visitor_frames
from .base_consumer import BaseConsumer
from .frames import Frame, rpc_failure, terminal
from .handler import Handler
from .page_writer import PageWriter
from .receipts import receipt
from .viewer import Viewer
from .writer import SocketWriter

logger = logging.getLogger(__name__)

CHAT_REQUEST = "cf_agent_use_chat_request"
TRY_AGAIN = 1013  # clients reconnect after this code, and not after one from 4000 up


class Handshake:
    def __init__(self, scope: Any) -> None:
        self.query = dict(
            parse_qsl(scope["query_string"].decode(errors="replace"), keep_blank_values=True)
        )
        self._route = scope["url_route"]["kwargs"]
        self._admitted = False
        self.session_key: str | None = None  # if a session is what admitted it
        self._headers = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]
        }
        self.tenant = self.query.get("tenant")  # A ticket may supply it.
        self._granted = Sender()
        self._address = (scope.get("client") or [""])[0]

    @property
    def sender(self) -> Sender:
        """What holds for each message that does not say otherwise."""
        accepted = self._headers.get("accept-language", "").partition(",")[0].partition(";")[0]
        usual = replace(self._granted, language=self.query.get("language") or accepted.strip())
        return senders.in_zone(usual, self.query.get("time_zone", ""))

    def authenticate(self) -> Any:
        """The user, as of now: calling it again notices a revoked token or an ended session."""
        origin = self._headers.get("origin")
        own_page = origin is None or origins.is_own(origin, self._headers.get("host", ""))
        if not own_page and not origins.is_listed(origin or ""):
            raise Forbidden(_("Pages from this address may not connect."))
        if own_page and "invitation" in self.query:
            return self._visitor()
        bearer = tokens.bearer_token(self._headers.get("authorization", ""))
        secret = self.query.get("token") or bearer or ""
        if secret.startswith(tickets.PREFIX):
            agent, name = self._route["agent"], self._route["name"]
            user = None
            if ticket := tickets.read(secret, agent, name, self.tenant, in_use=self._admitted):
                user, self.tenant, self._granted = ticket
        else:
            user = tokens.authenticate(secret) if secret else own_page and self._session_user()
        if not (user and user.is_authenticated):
            if self.query.get("view") == "page":
                raise Unauthenticated(_("You are signed out."))
            raise Unauthenticated(_("Sign in, or give a valid token."))
        if self.query.get("view") == "page" and self.query.get("user", "") not in (
            "",
            str(user.pk),
        ):
            # The cookie is shared with a tab that was opened, and written in, by someone else.
            raise Unauthenticated(_("Someone else has signed in on this browser."))
        self._admitted = True
        return user

    def _visitor(self) -> Visitor:
        agent, name, tenant = self._route["agent"], self._route["name"], self.tenant or ""
        visitors.check_invitation(self.query["invitation"], agent, name, tenant)
        visitor = visitors.in_session(sessions.load(self._cookie()), tenant, self._address)
        if not visitor or self.query.get("user", "") not in ("", visitors.public_id(visitor)):
            raise Unauthenticated(_("You have signed in, or this visit has ended."))
        return visitor

    def _session_user(self) -> Any:
        return sessions.user_of(self._cookie())

    def _cookie(self) -> str | None:
        key = parse_cookie(self._headers.get("cookie", "")).get(settings.SESSION_COOKIE_NAME)
        self.session_key = key
        return key


class ChatConsumer(BaseConsumer):
    viewer: Viewer

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        self._handshake = Handshake(scope)
        self._lock = asyncio.Lock()
        self._second, self._frames = 0, 0
        self._check_due = time.monotonic() + conf.ACCESS_CHECK_INTERVAL
        async with AsyncExitStack() as self._cleanup:
            await super().__call__(scope, receive, send)

    async def connect(self) -> None:
        # Accepted even to be refused: only a close code stops the client from reconnecting.
        await self.accept()
        self._open = True
        try:
            site = await self._cleanup.enter_async_context(subscribe(SITE_TOPIC))
            conversation = await in_thread(self._open_conversation)
            subscription = await self._cleanup.enter_async_context(subscribe(conversation.id.hex))
            writer = PageWriter if self._handshake.query.get("view") == "page" else SocketWriter
            self.writer = writer(conversation.id, self._send_text)
            self.viewer = Viewer(conversation, subscription, self.writer)
            self._handler = Handler(self.viewer, self.writer, self._check_access, self._sender)
            self._cleanup.callback(self._handler.close)
            self._servers = await in_thread(mcp_servers.read, self._user, conversation)
            if self._handshake.query.get("list") == "1" and conversation.owner_id is not None:
                await self._follow_list(conversation.owner_id)
            await self.viewer.connect(self._servers)
        except Exception as error:
            await self._close_with(error)
        else:
            self._cleanup.callback(asyncio.create_task(self._relay(subscription)).cancel)
            self._cleanup.callback(asyncio.create_task(self._relay_site(site)).cancel)

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if not self._open:
            return
        frame: Frame = {}
        async with self._lock:
            try:
                await self._check_access_if_due()
            except Exception as error:
                await self._close_with(error)
                return
            try:
                try:
                    frame = _parse(text_data)  # first, so that a refusal can name its request
                finally:
                    self._count_frame()
                if isinstance(self._user, Visitor) and frame["type"] not in visitor_frames.FREE:
                    await in_thread(visitor_frames.admit, self._user, frame, len(text_data or ""))
                await self._handler.handle(frame)
                if answer := receipt(frame):
                    await self.writer.send_frame(answer)
            except AgentsError as error:
                await self._refuse(frame, error)
            except Exception as error:
                await self._close_with(error)

    async def _follow_list(self, owner_id: Any) -> None:
        changes = await self._cleanup.enter_async_context(subscribe(topic_of(owner_id)))
        relay = asyncio.create_task(list_frames.relay(changes, self._send_text))
        self._cleanup.callback(relay.cancel)

    async def _relay(self, subscription: Subscription) -> None:
        try:
            while True:
                notification = await subscription.next()
                await self._handler.probed.wait()
                async with self._lock:
                    await self._check_access_if_due()
                    await self.viewer.notify(notification)
        except Exception as error:
            await self._close_with(error)

    async def _relay_site(self, subscription: Subscription) -> None:
        """Revocations and changes to MCP servers share a subscription, to keep a socket small."""
        conversation, who = self.viewer.conversation, visitors.public_id(self._user)
        try:
            while True:
                notification = await subscription.next()
                if revocation.ends_session(notification, self._handshake.session_key):
                    raise Unauthenticated(_("You have signed out."))
                if revocation.concerns(notification, who, conversation.agent_id):
                    await in_thread(self._check_access)
                if not revocation.is_revocation(notification) and mcp_servers.concerns(
                    notification, conversation
                ):
                    await self._send_servers()
        except Exception as error:
            await self._close_with(error)

    async def _send_servers(self) -> None:
        frame = await in_thread(mcp_servers.read, self._user, self.viewer.conversation)
        if frame != self._servers:
            self._servers = frame
            async with self._lock:
                await in_thread(self._check_access)
                await self.writer.send_frame(frame)

    def _open_conversation(self) -> Conversation:
        route = self.scope["url_route"]["kwargs"]
        self._user = self._handshake.authenticate()
        self._sender, tenant = self._handshake.sender, self._handshake.tenant or ""
        identity = (self._user, route["agent"], route["name"], tenant)
        if isinstance(self._user, Visitor) and not find_conversation(*identity):
            admit_action(self._user)
        return open_conversation(*identity, only_public=True)

    def _check_access(self) -> Any:
        try:
            self._user = user = self._handshake.authenticate()
            check_still_open(user, self.viewer.conversation.agent, self.viewer.conversation.tenant)
            if isinstance(user, Visitor):
                visitors.check_still_theirs(user, self.viewer.conversation)
        except AgentsError:
            self._check_due = 0  # A write has found out, so nothing more may be read either.
            raise
        self._check_due = time.monotonic() + conf.ACCESS_CHECK_INTERVAL
        return user

    async def _check_access_if_due(self) -> None:
        """Only when there is something to send or do, so an idle socket costs no query."""
        if time.monotonic() > self._check_due:
            await in_thread(self._check_access)

    def _count_frame(self) -> None:
        second = int(time.monotonic())
        self._second, self._frames = second, self._frames + 1 if second == self._second else 1
        if self._frames > conf.MAX_FRAMES_PER_SECOND:
            raise TooMany(_("More than %d frames in a second.") % conf.MAX_FRAMES_PER_SECOND)

    async def _refuse(self, frame: Frame, error: AgentsError) -> None:
        is_request = frame.get("type") == CHAT_REQUEST and isinstance(frame.get("id"), str)
        if is_request:
            self.viewer.requested.discard(frame["id"])
        if answer := receipt(frame, error):
            await self.writer.send_frame(answer)
        elif is_request:
            refusal = {**terminal(frame["id"], "error", str(error)), "refused": error.code}
            await self.writer.send_frame(refusal)
        elif frame.get("type") == "rpc" and isinstance(frame.get("id"), str):
            await self.writer.send_frame(rpc_failure(frame["id"], str(error)))
        elif not isinstance(error, Unauthenticated):
            await self._send_error(error, frame.get("toolCallId"))
        if isinstance(error, Unauthenticated):
            await self._close_with(error)

    async def _close_with(self, error: Exception) -> None:
        """A client that may come back is caught up from the database when it does."""
        code = TRY_AGAIN
        if isinstance(error, AgentsError):
            code = 4000 + error.status
            await self._send_error(error)
        elif isinstance(error, OUTAGES):
            logger.warning("Closing a socket, as the database is unavailable. %r", error)
        else:
            logger.error("Closing a socket after an error.", exc_info=error)
        await self._close(code)

    async def _send_error(self, error: AgentsError, call_id: Any = None) -> None:
        frame = {"type": "agents_error", "code": error.code, "error": str(error)}
        if isinstance(call_id, str):
            frame["toolCallId"] = call_id[:128]
        await self._send_text(json.dumps(frame))


def _parse(text: str | None) -> Frame:
    if text is None:
        raise InvalidInput(_("Frames must be JSON text, not binary."))
    if len(text.encode()) > conf.MAX_FRAME_BYTES:
        raise TooLarge(_("The message is larger than %d bytes.") % conf.MAX_FRAME_BYTES)
    frame = parse_json(text, _("The frame"))
    if not isinstance(frame, dict) or not isinstance(frame.get("type"), str):
        raise InvalidInput(_("A frame must be a JSON object with a “type”."))
    return frame
