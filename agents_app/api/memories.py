from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.utils.translation import gettext_lazy as _
from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agents_app.agents.renaming import current_slug
from agents_app.models import Memory
from agents_app.services import export, memories

from .base import ViewSet, validated
from .downloads import streamed
from .openapi import documented
from .serializers import Shape, TenantQuery, Text, moment

ID = OpenApiParameter("id", int, "path")


class MemorySerializer(Shape):
    id = serializers.IntegerField()
    agent = serializers.CharField(source="agent.slug")
    tenant = serializers.CharField(allow_blank=True)
    text = serializers.CharField()
    created_at = moment()
    updated_at = moment()


class MemoryTextSerializer(Shape):
    text = Text(help_text=_("The whole fact."))


class MemoryQuery(TenantQuery):
    agent = serializers.SlugField(source="agent__slug", required=False)

    def validate_agent(self, slug: str) -> str:
        return current_slug(slug)


class Memories(ViewSet):
    serializer_class = MemorySerializer

    def get_queryset(self) -> QuerySet[Memory]:
        return memories.memories_for(self.request.user)

    @documented(parameters=[MemoryQuery])
    def list(self, request: Request) -> Response:
        """The facts that agents keep about you, newest first."""
        return self.show_page(self.get_queryset().filter(**self.filters(MemoryQuery)), "-id")

    @documented(parameters=[MemoryQuery], responses={(200, "application/json"): dict})
    @action(detail=False)
    def export(self, request: Request) -> StreamingHttpResponse:
        """Download all of them, as JSON."""
        pieces = export.memories_as_json(self.get_queryset().filter(**self.filters(MemoryQuery)))
        return streamed(request, pieces, "memories.json", "application/json")

    @documented(parameters=[ID])
    def retrieve(self, request: Request, id: str) -> Response:
        """One memory."""
        return self.show(self.get_object())

    @documented(parameters=[ID], request=MemoryTextSerializer)
    def partial_update(self, request: Request, id: str) -> Response:
        """Change its text. The agent gets the new text from its next turn on."""
        memory = self.get_object()
        text = validated(MemoryTextSerializer, request.data)["text"]
        return self.show(memories.edit(memory, text))

    @documented(parameters=[ID], responses={204: None})
    def destroy(self, request: Request, id: str) -> Response:
        """Delete it. The agent goes without it from its next turn on."""
        self.get_object().delete()
        return Response(status=204)
