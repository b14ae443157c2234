"""The routes of a conversation that edit a message, move between its versions, or copy from it."""

from collections.abc import Callable
from typing import cast

from django.utils.translation import gettext_lazy as _
from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agents_app.services import branches, copying, turns
from agents_app.turns.branches import display

from .base import ViewSet, validated
from .openapi import ID, IDEMPOTENCY_KEY, F, documented
from .runs import present
from .senders import sender_of
from .serializers import (
    ConversationSerializer,
    Ids,
    MessageSerializer,
    RunSerializer,
    Shape,
    Text,
    WithContext,
    time_zone_field,
)

MESSAGE_ID = OpenApiParameter("message_id", str, "path")


class EditSerializer(WithContext):
    text = Text(default="", help_text=_("It may be empty if there are files."))
    attachments = Ids(
        required=False, help_text=_("The ids of all its files. By default, it keeps those it has.")
    )
    time_zone = time_zone_field()


class ShowSerializer(Shape):
    version = serializers.IntegerField(min_value=0, help_text=_("From 0, the oldest first."))


class CopySerializer(Shape):
    name = Text(required=False, help_text=_("The copy's. By default, a random one."))
    title = Text(required=False, help_text=_("By default, the original's."))


def on_message(verb: str) -> Callable[[F], F]:
    path = f"messages/(?P<message_id>.+)/{verb}"
    return cast(Callable[[F], F], action(detail=True, methods=["post"], url_path=path))


class MessageActions(ViewSet):
    @documented(
        parameters=[ID, MESSAGE_ID, IDEMPOTENCY_KEY],
        request=EditSerializer,
        responses={200: RunSerializer, 202: RunSerializer},
    )
    @on_message("edit")
    def edit_message(self, request: Request, id: str, message_id: str) -> Response:
        """Change a question and answer it. What it replaces stays, as an earlier version."""
        conversation, body = self.get_object(), validated(EditSerializer, request.data)
        run, created = turns.edit(
            conversation,
            message_id,
            body["text"],
            attachments=body.get("attachments"),
            sender=sender_of(request, body),
            idempotency_key=self.idempotency_key,
        )
        return Response(present(run), 202 if created else 200)

    @documented(parameters=[ID, MESSAGE_ID], request=None, responses={202: RunSerializer})
    @on_message("regenerate")
    def regenerate_message(self, request: Request, id: str, message_id: str) -> Response:
        """Answer this question again, or the one that this message answers."""
        return Response(present(turns.regenerate(self.get_object(), message_id).run), 202)

    @documented(parameters=[ID, MESSAGE_ID], request=ShowSerializer, responses=MessageSerializer)
    @on_message("show")
    def show_version(self, request: Request, id: str, message_id: str) -> Response:
        """Show another version of this message, and what last followed it."""
        conversation, body = self.get_object(), validated(ShowSerializer, request.data)
        message = branches.show(conversation, message_id, body["version"])
        return Response(message.as_wire() | display.details([message])[message.position])

    @documented(
        parameters=[ID, MESSAGE_ID], request=CopySerializer, responses={201: ConversationSerializer}
    )
    @on_message("copy")
    def copy_from_message(self, request: Request, id: str, message_id: str) -> Response:
        """Make a new conversation of the messages up to and including this one."""
        conversation, body = self.get_object(), validated(CopySerializer, request.data)
        return self.show(copying.copy(conversation, message_id, **body), 201)
