from typing import Any
from uuid import UUID, uuid4

from django.db.models import QuerySet
from django.http import HttpResponse, StreamingHttpResponse
from django.utils.text import slugify
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agents_app import markdown
from agents_app.auth import access
from agents_app.conf import conf
from agents_app.errors import NotFound
from agents_app.files.downloads import untrusted
from agents_app.models import Compaction, Conversation, Message
from agents_app.models.conversations import MessageQuerySet
from agents_app.services import conversations, export, feedback, inbox, skills, turns, validation
from agents_app.services.attachments import parts_for
from agents_app.services.conversations import Match, Search
from agents_app.turns import posts
from agents_app.turns.branches import display
from agents_app.turns.context.effects import has_hidden_calls

from .base import ViewSet, validated
from .branches import MessageActions
from .downloads import streamed
from .openapi import ID, IDEMPOTENCY_KEY, documented
from .pagination import Pagination
from .runs import present
from .serializers import (
    AgentFilter,
    ConversationChangeSerializer,
    ConversationDetailSerializer,
    ConversationSerializer,
    MessageQuery,
    MessageSerializer,
    NewConversationSerializer,
    NewMessageSerializer,
    RunSerializer,
    Shape,
    TenantQuery,
    Text,
    moment,
)

EXPORTS = {
    "json": (export.as_json, "json", "application/json"),
    "markdown": (export.as_markdown, "md", "text/markdown; charset=utf-8"),
}


class ConversationQuery(TenantQuery):
    agent = AgentFilter(source="agent__slug", required=False, help_text=gettext_lazy("A slug."))
    pinned = serializers.BooleanField(required=False, allow_null=True)
    search = Text(
        required=False,
        help_text=gettext_lazy("Only those with all these words in their title or in one message."),
    )


class ListedConversationSerializer(ConversationSerializer):
    snippet = serializers.SerializerMethodField(
        help_text=gettext_lazy("Plain text around a search's match.")
    )

    message_id = serializers.SerializerMethodField(
        help_text=gettext_lazy("The latest message that matches a search.")
    )

    needs_decision = serializers.SerializerMethodField(
        help_text=gettext_lazy("Whether a request for approval or input waits for you.")
    )

    def get_needs_decision(self, conversation: Conversation) -> bool:
        return conversation.pk in self.context["undecided"]

    def get_snippet(self, conversation: Conversation) -> str | None:
        match: Match | None = self.context["matches"].get(conversation.pk)
        return match.snippet if match else None

    def get_message_id(self, conversation: Conversation) -> str | None:
        match: Match | None = self.context["matches"].get(conversation.pk)
        return match.message_id if match else None


class ExportQuery(Shape):
    def get_fields(self) -> dict[str, Any]:
        return {"as": serializers.ChoiceField(list(EXPORTS), default="json")}


class CompactionQuery(Shape):
    id = serializers.IntegerField(required=False, min_value=0, max_value=2**63 - 1)


class CompactionSerializer(Shape):
    id = serializers.IntegerField()
    summary = serializers.CharField()
    tokens_before = serializers.IntegerField()
    tokens_after = serializers.IntegerField()
    created_at = moment()


class FileSerializer(Shape):
    id = serializers.UUIDField()
    path = serializers.CharField()
    size = serializers.IntegerField()
    workspace = serializers.SerializerMethodField()
    created_at = moment()

    def get_workspace(self, file: Any) -> bool:
        return bool(file.batch == file.WORKSPACE)


def with_html(message: Message) -> dict[str, Any]:
    if message.role != Message.Role.ASSISTANT:
        return message.as_wire()
    parts = [
        {**part, "html": markdown.render(part["text"])} if part["type"] == "text" else part
        for part in message.parts
    ]
    return {**message.as_wire(), "parts": parts}


def show_messages(view: ViewSet, messages: MessageQuerySet) -> Response:
    query = validated(MessageQuery, view.request.query_params)
    if "before" in query:
        anchor = messages.filter(uid=query["before"]).only("position").first()
        if anchor is None:
            raise NotFound(_("There is no such message."), field="before")
        messages = messages.filter(position__lt=anchor.position)
    outline = view.paginate(messages.only("position", "conversation"), "-position")
    page = messages.filter(pk__in=[message.pk for message in outline]).order_by("-position")
    count = page.fitting(conf.SNAPSHOT_BYTES, len(outline))
    assert isinstance(view.paginator, Pagination)
    view.paginator.shorten(count)
    shape = with_html if query["html"] else Message.as_wire
    home = outline[0].conversation_id if outline else None
    rows = list(display.with_versions(feedback.with_ratings(page), home)[:count])
    versions = display.details(rows)
    shown = [
        shape(message)
        | message.details(timed=query["html"])
        | feedback.shown_with(message, unrated=query["html"])
        | versions[message.position]
        for message in rows
    ]
    return view.get_paginated_response(shown)


class Conversations(MessageActions):
    serializer_class = ConversationSerializer

    def get_queryset(self) -> QuerySet[Conversation]:
        return access.conversations_for(self.request.user).select_related("agent")

    @documented(parameters=[ConversationQuery], responses=ListedConversationSerializer(many=True))
    def list(self, request: Request) -> Response:
        """Your conversations that have a message or a title, the latest active first."""
        filters = self.filters(ConversationQuery)
        text = filters.pop("search", "").strip()
        if filters.get("pinned") is None:
            filters.pop("pinned", None)
        listed = conversations.listed_for(request.user).filter(**filters).select_related("agent")
        search = Search(text, listed) if text else None
        found = listed.filter(search.condition) if search else listed
        page = self.paginate(found.defer("state"), "-active_at", "id")
        context = {
            "matches": search.matches(page) if search else {},
            "undecided": conversations.needing_decisions(page),
        }
        shown = ListedConversationSerializer(page, many=True, context=context)
        return self.get_paginated_response(shown.data)

    @documented(
        request=NewConversationSerializer,
        responses={200: ConversationSerializer, 201: ConversationSerializer},
    )
    def create(self, request: Request) -> Response:
        """Open a conversation: 201 if it is new, 200 if you already have one of that name."""
        body = validated(NewConversationSerializer, request.data)
        identity = (request.user, body["agent"], body.get("name", uuid4().hex), body["tenant"])
        conversation = conversations.draft(*identity, only_public=True)
        existing = not conversation._state.adding
        # A refused title leaves nothing behind.
        title = body.get("title") and conversations.checked_title(conversation, body["title"])
        if not existing:
            conversation = conversations.open_conversation(*identity, only_public=True)
        if title:
            conversations.set_title(conversation, title)
        return self.show(conversation, 200 if existing else 201)

    @documented(parameters=[ID], responses=ConversationDetailSerializer)
    def retrieve(self, request: Request, id: str) -> Response:
        """One conversation, with its state."""
        return Response(ConversationDetailSerializer(self.get_object()).data)

    @documented(parameters=[ID], request=ConversationChangeSerializer)
    def partial_update(self, request: Request, id: str) -> Response:
        """Change its title, pin it, or mark it as read."""
        conversation = self.get_object()
        changes = dict(validated(ConversationChangeSerializer, request.data))
        if "title" in changes:
            conversations.rename(conversation, changes.pop("title"))
        conversations.set_marks(conversation, **changes)
        return self.show(conversation)

    @documented(parameters=[ID])
    def destroy(self, request: Request, id: str) -> Response:
        """Stop its runs, and delete it with its messages, schedules and files."""
        conversations.delete(self.get_object())
        return Response(status=204)

    @documented(parameters=[ID, MessageQuery], responses=MessageSerializer(many=True))
    @action(detail=True)
    def messages(self, request: Request, id: str) -> Response:
        """Its messages, newest first. An answer is here once it has stopped streaming."""
        return show_messages(self, conversations.messages_of(self.get_object().id))

    @documented(
        parameters=[ID, IDEMPOTENCY_KEY],
        request=NewMessageSerializer,
        responses={200: MessageSerializer, 201: MessageSerializer},
    )
    @messages.mapping.post
    def post_message(self, request: Request, id: str) -> Response:
        """Add a message without starting a turn. 200 if the key has been used."""
        body, staff = validated(NewMessageSerializer, request.data), None
        if body["speaker"] == posts.USER:
            conversation = self.get_object()
        else:
            inbox.require(staff := request.user, "change_handover", "view_conversation")
            conversation = access.get_one(inbox.conversations_for(staff), id)
        own_name = inbox.shown_name(staff) if body["speaker"] == posts.PERSON else ""
        message, created = turns.post(
            conversation,
            body["text"],
            speaker=body["speaker"],
            name=body.get("name", own_name),
            staff=staff,
            files=parts_for(conversation, body["attachments"]),
            sender=validation.sender(time_zone=body["time_zone"]),
            idempotency_key=self.idempotency_key,
        )
        return Response(message.as_wire(), 201 if created else 200)

    @documented(
        parameters=[ID, ExportQuery],
        responses={(200, "application/json"): dict, (200, "text/markdown"): str},
    )
    @action(detail=True)
    def export(self, request: Request, id: str) -> StreamingHttpResponse:
        """Download all of it, as JSON or Markdown."""
        conversation = self.get_object()
        write, suffix, media_type = EXPORTS[validated(ExportQuery, request.query_params)["as"]]
        name = slugify(str(conversation), allow_unicode=True)[:60] or "conversation"
        pieces = write(conversation, request.build_absolute_uri("/"))
        return streamed(request, pieces, f"{name}.{suffix}", media_type)

    @documented(parameters=[ID, CompactionQuery], responses=CompactionSerializer(many=True))
    @action(detail=True)
    def compactions(self, request: Request, id: str) -> Response:
        """The summaries that have stood in for its earlier messages, latest first."""
        in_force = Compaction.objects.in_force(conversation := self.get_object())
        chosen = in_force.filter(**validated(CompactionQuery, request.query_params))
        page = self.paginate(chosen, "-id")
        if page and has_hidden_calls(conversation.pk):
            for compaction in page:
                compaction.summary = ""  # it may have been written from what they hide
        return self.get_paginated_response(CompactionSerializer(page, many=True).data)

    @documented(parameters=[ID], request=None, responses={202: RunSerializer})
    @action(detail=True, methods=["post"])
    def regenerate(self, request: Request, id: str) -> Response:
        """Answer the last message again."""
        return Response(present(turns.regenerate(self.get_object()).run), 202)

    @documented(parameters=[ID], responses=FileSerializer(many=True))
    @action(detail=True)
    def files(self, request: Request, id: str) -> Response:
        """The files that skills' scripts have put out or keep in its workspace, newest first."""
        page = self.paginate(skills.files_of(self.get_object()), "-created_at", "id")
        return self.get_paginated_response(FileSerializer(page, many=True).data)

    @documented(
        parameters=[ID, OpenApiParameter("file_id", UUID, "path")],
        responses={(200, "application/octet-stream"): bytes},
    )
    @action(detail=True, url_path="files/(?P<file_id>[^/]+)")
    def file(self, request: Request, id: str, file_id: str) -> HttpResponse:
        """Download one of those files."""
        file = access.get_one(skills.files_of(self.get_object()), file_id)
        return untrusted(bytes(file.data), file.path.rpartition("/")[2])
