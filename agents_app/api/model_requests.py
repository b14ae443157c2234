"""What a run's model requests held. For staff, and never for the run's owner as such."""

from django.db.models import Q
from django.utils.translation import gettext_lazy as _
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from agents_app.auth import access
from agents_app.auth.staff import staff_tenants
from agents_app.models import Run
from agents_app.services import inbox
from agents_app.turns.requests.reading import PAGE_SIZE, Requests

from .base import validated
from .serializers import Shape, TextOrNull, moment, money


class ModelRequestQuery(Shape):
    after = serializers.IntegerField(default=0, min_value=0, help_text=_("A request's number."))
    limit = serializers.IntegerField(default=PAGE_SIZE, min_value=1)


class ModelRequestSerializer(Shape):
    number = serializers.IntegerField()
    purpose = serializers.CharField(help_text=_("answer or summary."))
    outcome = serializers.CharField(help_text=_("running, completed, failed or interrupted."))
    model = serializers.CharField(allow_blank=True)
    api = serializers.CharField(allow_blank=True)
    parameters = serializers.DictField()
    instructions = serializers.CharField(allow_blank=True)
    tools = serializers.ListField(child=serializers.DictField())
    tool_choice = serializers.CharField(allow_null=True)
    messages = serializers.ListField(child=serializers.DictField())
    prefill = serializers.BooleanField()
    continuation = serializers.BooleanField()
    fallback = serializers.BooleanField()
    changed = serializers.ListField(child=serializers.CharField(), help_text="By before_request.")
    reply = serializers.DictField(allow_null=True)
    finish_reason = serializers.CharField(allow_null=True)
    error_code = TextOrNull()
    error = TextOrNull()
    input_tokens = serializers.IntegerField()
    cached_tokens = serializers.IntegerField()
    output_tokens = serializers.IntegerField()
    estimated = serializers.BooleanField(help_text=_("Whether the provider gave no token counts."))
    cost = money(allow_null=True)
    started_at = moment()
    seconds = serializers.FloatField(allow_null=True)
    complete = serializers.BooleanField(help_text=_("False if a part is no longer stored."))


class ModelRequestsSerializer(Shape):
    results = ModelRequestSerializer(many=True)
    next = serializers.URLField(allow_null=True)
    kept = serializers.BooleanField(help_text=_("False for a run of a release that kept none."))


def show(request: Request, run_id: str) -> Response:
    inbox.require(request.user, "view_conversation")
    query, tenants = validated(ModelRequestQuery, request.query_params), staff_tenants(request.user)
    runs = Run.objects.filter(Q(conversation=None) | Q(conversation__deleted_at=None))
    run = access.get_one(runs if tenants is None else runs.filter(tenant__in=tenants), run_id)
    made, after = Requests(run), query["after"]
    last = min(len(made), after + min(query["limit"], PAGE_SIZE))
    following = replace_query_param(request.build_absolute_uri(), "after", last)
    page = {
        "results": [made.whole(number) for number in range(after + 1, last + 1)],
        "next": following if last < len(made) else None,
        "kept": made.kept,
    }
    return Response(ModelRequestsSerializer(page).data)
