import re
from typing import Any

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.utils.translation import gettext as _
from drf_spectacular.utils import OpenApiParameter
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agents_app.auth import access
from agents_app.conf import conf
from agents_app.errors import InvalidInput, NotFound
from agents_app.models import Feedback, Run
from agents_app.services import feedback as ratings
from agents_app.services import incidents, runs, turns
from agents_app.turns import structured_output

from . import model_requests
from .base import ViewSet, validated
from .openapi import ID, IDEMPOTENCY_KEY, documented
from .senders import sender_of
from .serializers import (
    FeedbackSerializer,
    NewFeedbackSerializer,
    NewRunSerializer,
    RunQuery,
    RunSerializer,
    Shape,
    WaitQuery,
)
from .sse import AccessCheck, chunk_events, event_stream
from .waiting import HeldResponse, able_to_wait

LAST_EVENT_ID = OpenApiParameter(
    "Last-Event-ID", int, "header", description="Resume after this event."
)


def present(run: Run) -> Any:
    return RunSerializer(run, context={"outputs": {run.id: runs.output_of(run)}}).data


class RunViewSet(ViewSet):
    """For a resource whose rows are runs."""

    @classmethod
    def as_view(cls, actions: Any = None, **initkwargs: Any) -> Any:
        return able_to_wait(super().as_view(actions, **initkwargs))

    def seconds_to_wait(self) -> float:
        asked: float = validated(WaitQuery, self.request.query_params)["wait"]
        return min(asked, conf.MAX_WAIT_SECONDS)

    def list_matching(self, query: type[Shape]) -> Response:
        matching = self.get_queryset().filter(**self.filters(query))
        page = self.paginate(matching, "-created_at", "id")
        context = {"outputs": runs.outputs_of(page)}
        return self.get_paginated_response(RunSerializer(page, many=True, context=context).data)


class Runs(RunViewSet):
    serializer_class = RunSerializer

    def get_queryset(self) -> QuerySet[Run]:
        return access.runs_for(self.request.user).select_related("agent", "conversation")

    @documented(parameters=[RunQuery])
    def list(self, request: Request) -> Response:
        """Your runs, newest first."""
        return self.list_matching(RunQuery)

    @documented(
        parameters=[WaitQuery, IDEMPOTENCY_KEY],
        request=NewRunSerializer,
        responses={200: RunSerializer, 202: RunSerializer},
    )
    def create(self, request: Request) -> Response:
        """Send a message to an agent: 202 with a new run, or 200 for a repeated key."""
        seconds = self.seconds_to_wait()
        body = validated(NewRunSerializer, request.data)
        schema = body["output_schema"]
        run, created = turns.send_to(
            request.user,
            body["agent"],
            body["input"],
            conversation=body["conversation"],
            tenant=body["tenant"],
            only_public=True,
            sender=sender_of(request, body),
            attachments=body["attachments"],
            steering=body["steering"],
            priority=body["priority"],
            idempotency_key=self.idempotency_key,
            **({} if schema is None else structured_output.fields_for_schema(schema)),
        )
        return HeldResponse(run, seconds, present, status=202 if created else 200)

    @documented(parameters=[ID, WaitQuery])
    def retrieve(self, request: Request, id: str) -> Response:
        """One run."""
        return HeldResponse(self.get_object(), self.seconds_to_wait(), present)

    @documented(parameters=[ID], request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, id: str) -> Response:
        """Stop the run, keeping what it has produced. One that has ended is left as it is."""
        run = self.get_object()
        runs.cancel(run)
        return Response(present(run))

    @documented(parameters=[ID, WaitQuery], request=None, responses={202: RunSerializer})
    @action(detail=True, methods=["post"])
    def retry(self, request: Request, id: str) -> Response:
        """Go on from where a failed turn stopped, as a new run. Calls that ran are kept."""
        failed, seconds = self.get_object(), self.seconds_to_wait()
        return HeldResponse(incidents.retry(failed), seconds, present, status=202)

    @documented(parameters=[ID], responses=FeedbackSerializer)
    @action(detail=True)
    def feedback(self, request: Request, id: str) -> Response:
        """Your rating of its answer: 404 if you have given none."""
        if (rating := Feedback.objects.filter(run=self.get_object()).first()) is None:
            raise NotFound(_("This run has not been rated."))
        return Response(FeedbackSerializer(rating).data)

    @documented(
        parameters=[ID],
        request=NewFeedbackSerializer,
        responses={200: FeedbackSerializer, 201: FeedbackSerializer},
    )
    @feedback.mapping.post
    def rate(self, request: Request, id: str) -> Response:
        """Rate its answer: 201 the first time, and 200 when this replaces a rating."""
        run, body = self.get_object(), validated(NewFeedbackSerializer, request.data)
        sender = sender_of(request, body)
        rating, created = ratings.rate(run, body["score"], body["comment"] or "", sender=sender)
        return Response(FeedbackSerializer(rating).data, 201 if created else 200)

    @documented(parameters=[ID], responses={204: None})
    @feedback.mapping.delete
    def withdraw_rating(self, request: Request, id: str) -> Response:
        """Take your rating back."""
        ratings.withdraw(self.get_object())
        return Response(status=204)

    @documented(
        parameters=[ID, model_requests.ModelRequestQuery],
        responses=model_requests.ModelRequestsSerializer,
    )
    @action(detail=True)
    def requests(self, request: Request, id: str) -> Response:
        """What each model request held. For staff who may view conversations."""
        return model_requests.show(request, id)

    @documented(parameters=[ID, LAST_EVENT_ID], responses={(200, "text/event-stream"): str})
    @action(detail=True)
    def events(self, request: Request, id: str) -> StreamingHttpResponse:
        """Server-sent events: one JSON chunk in each, and `[DONE]` when the run has ended."""
        # The run is held for as long as the stream is open.
        run = access.get_one(self.get_queryset().defer("output"), id)
        after = request.META.get("HTTP_LAST_EVENT_ID") or "0"
        if not re.fullmatch("[0-9]{1,10}", after) or int(after) > run.log_length:
            message = _("“Last-Event-ID” must be the id of one of this run's events.")
            raise InvalidInput(message, field="Last-Event-ID")
        runs.check_resumable(run, int(after))
        return event_stream(chunk_events(runs.events(run, int(after))), AccessCheck(request, run))
