from collections.abc import Mapping
from typing import IO, Any

from django.db.models import QuerySet
from django.http import HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from agents_app.errors import Gone, InvalidInput
from agents_app.files import storage
from agents_app.files.downloads import untrusted
from agents_app.models import Attachment
from agents_app.services import attachments, conversations

from .base import ViewSet, validated
from .openapi import ID, documented
from .serializers import Shape, Text, tenant_field

FORM_OVERHEAD_BYTES = 10_000


class UploadParser(MultiPartParser):
    """Refuses a body that is too long before parsing any of it."""

    def parse(
        self,
        stream: IO[Any],
        media_type: str | None = None,
        parser_context: Mapping[str, Any] | None = None,
    ) -> Any:
        assert parser_context
        length = parser_context["request"].META.get("CONTENT_LENGTH") or ""
        if not str(length).isdecimal():
            raise InvalidInput(_("An upload needs a “Content-Length” header."))
        attachments.check_size(int(length) - FORM_OVERHEAD_BYTES)
        return super().parse(stream, media_type, parser_context)


@extend_schema_field(OpenApiTypes.BINARY)
class Upload(serializers.FileField):
    pass


class NewAttachmentSerializer(Shape):
    agent = Text(help_text=gettext_lazy("The agent's slug."))
    conversation = Text(
        default="default", help_text=gettext_lazy("A name; it is created if need be.")
    )
    tenant = tenant_field()
    file = Upload(allow_empty_file=True)


class AttachmentSerializer(Shape):
    id = serializers.UUIDField()
    filename = serializers.CharField()
    media_type = serializers.CharField()
    size = serializers.IntegerField()
    url = serializers.SerializerMethodField(help_text=gettext_lazy("The path of its bytes."))
    unread = serializers.SerializerMethodField(
        help_text=gettext_lazy("Sentences that say what of the file could not be read.")
    )

    def get_unread(self, attachment: Attachment) -> list[str]:
        return attachment.unread or []

    def get_url(self, attachment: Attachment) -> str:
        return attachments.url_of(attachment)


class Attachments(ViewSet):
    serializer_class = AttachmentSerializer
    parser_classes = (UploadParser,)  # type: ignore[assignment]

    def get_queryset(self) -> QuerySet[Attachment]:
        return attachments.visible_to(self.request.user)

    @documented(request=NewAttachmentSerializer, responses={201: AttachmentSerializer})
    def create(self, request: Request) -> Response:
        """Upload an image, a document or a text file, to send in a message within a day."""
        body = validated(NewAttachmentSerializer, request.data)
        opened = conversations.open_conversation(
            request.user, body["agent"], body["conversation"], body["tenant"], only_public=True
        )
        return self.show(attachments.store(opened, body["file"].name, body["file"].read()), 201)

    @documented(parameters=[ID])
    def retrieve(self, request: Request, id: str) -> Response:
        """One attachment."""
        return self.show(self.get_object())

    @documented(parameters=[ID])
    def destroy(self, request: Request, id: str) -> Response:
        """Remove an upload that no message uses."""
        attachments.withdraw(self.get_object())
        return Response(status=204)

    @documented(parameters=[ID], responses={(200, "*/*"): OpenApiTypes.BINARY})
    @action(detail=True)
    def content(self, request: Request, id: str) -> HttpResponse:
        """The file as it was uploaded. A browser shows an image, and saves anything else."""
        return content_of(self.get_object())


def content_of(attachment: Attachment) -> HttpResponse:
    if (data := storage.read(attachment)) is None:
        raise Gone(_("The file is no longer in storage."))
    return untrusted(data, attachment.filename, attachment.media_type, show=attachment.is_image)
