"""The shapes of requests and replies. What a value may hold is for the services to check."""

from typing import Any

from django.utils.translation import gettext_lazy as _
from drf_spectacular.utils import extend_schema_field
from rest_framework import ISO_8601, serializers

from agents_app.agents.renaming import current_slug
from agents_app.models import Conversation, Message, Priority, Run, Status
from agents_app.services import runs, turns
from agents_app.turns.data import TurnState
from agents_app.turns.finish_reasons import finish_reason_of
from agents_app.turns.posts import SPEAKERS
from agents_app.turns.state import store
from agents_app.usage import limits


class Shape(serializers.Serializer[Any]):
    pass


class Text(serializers.CharField):
    """A JSON string exactly as sent: a number is refused, and NUL is left to the service."""

    default_error_messages = {"invalid": _("This must be text.")}

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_blank=True, trim_whitespace=False, **kwargs)
        self.validators = []

    def to_internal_value(self, data: Any) -> str:
        if not isinstance(data, str):
            self.fail("invalid")
        return data


class TextOrNull(serializers.CharField):
    """For replies: a blank column is shown as null."""

    def __init__(self, *, read_only: bool = True, **kwargs: Any) -> None:
        super().__init__(allow_null=True, read_only=read_only, **kwargs)

    def to_representation(self, value: Any) -> Any:
        return value or None


class Flag(serializers.BooleanField):
    """JSON's ``true`` or ``false``, and nothing that only looks like one."""

    def to_internal_value(self, data: Any) -> bool:
        if not isinstance(data, bool):
            self.fail("invalid")
        return data


class Number(serializers.FloatField):
    """A JSON number, and not text that spells one."""

    def to_internal_value(self, data: Any) -> Any:
        if type(data) not in (int, float):
            self.fail("invalid")
        return data


class Ids(serializers.ListField):
    """A JSON list of strings."""

    child = Text()
    default_error_messages = {"not_a_list": _("This must be a list of ids.")}

    def to_internal_value(self, data: Any) -> list[Any]:
        if not isinstance(data, list) or not all(isinstance(item, str) for item in data):
            self.fail("not_a_list")
        return data


@extend_schema_field({"nullable": True})
class Json(serializers.Field[Any, Any, Any, Any]):
    """Any JSON value, as it is."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_null=True, **kwargs)

    def to_internal_value(self, data: Any) -> Any:
        return data

    def to_representation(self, value: Any) -> Any:
        return value


def moment(*, allow_null: bool = False) -> serializers.DateTimeField:
    return serializers.DateTimeField(format=ISO_8601, allow_null=allow_null)


def money(**options: Any) -> serializers.DecimalField:
    return serializers.DecimalField(20, 10, coerce_to_string=True, **options)


def tenant_field() -> Text:
    return Text(default="", help_text=_("The key of one of your tenants. By default, none."))


def time_zone_field() -> Text:
    return Text(default="", help_text=_("The sender's, such as Europe/Paris."))


class WithContext(Shape):
    """A serializer has a ``context`` of its own, so that field cannot be an attribute."""

    def get_fields(self) -> dict[str, Any]:
        context = Json(default=None, help_text=_("A JSON object for hooks and tools to read."))
        return {**super().get_fields(), "context": context}


class TenantQuery(Shape):
    tenant = Text(required=False, help_text=_("Only those of this tenant. Empty for no tenant."))


class ErrorSerializer(Shape):
    code = serializers.CharField()
    message = serializers.CharField()
    field = serializers.CharField(required=False)


class FailureSerializer(Shape):
    error = ErrorSerializer()


class AgentSerializer(Shape):
    slug = serializers.CharField()
    name = serializers.CharField()
    description = serializers.CharField()
    suggested_questions = serializers.ListField(child=serializers.CharField())
    remembers = serializers.BooleanField()


class ConversationSerializer(Shape):
    id = serializers.UUIDField()
    agent = serializers.CharField(source="agent.slug")
    tenant = serializers.CharField(allow_blank=True)
    name = serializers.CharField()
    title = serializers.CharField()
    pinned = serializers.BooleanField()
    unread = serializers.BooleanField(help_text=_("Whether it has a reply that you have not seen."))
    created_at = moment()
    active_at = moment(allow_null=True)


class ConversationDetailSerializer(ConversationSerializer):
    handed_over_at = moment(allow_null=True)
    state = serializers.SerializerMethodField(help_text=_("Shared by its tools and open tabs."))

    def get_state(self, conversation: Conversation) -> dict[str, Any] | None:
        return store.current(conversation)


class NewConversationSerializer(Shape):
    agent = Text(help_text=_("The agent's slug."))
    tenant = tenant_field()
    name = Text(required=False, help_text=_("By default, a random one."))
    title = Text(required=False)


class ConversationChangeSerializer(Shape):
    title = Text(required=False)
    pinned = serializers.BooleanField(required=False)
    unread = serializers.BooleanField(required=False)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if not attrs:
            raise serializers.ValidationError({"title": _("Give “title”, “pinned” or “unread”.")})
        return attrs


class AgentFilter(serializers.CharField):
    def to_internal_value(self, data: Any) -> str:
        return current_slug(super().to_internal_value(data))


@extend_schema_field({"type": "integer", "enum": [1, -1]})
class Score(Json):
    """Left for the service to check."""


class NewFeedbackSerializer(Shape):
    score = Score(help_text=_("1 for a good answer, or -1 for a bad one."))
    comment = Text(default="", allow_null=True)


class FeedbackSerializer(Shape):
    run = serializers.UUIDField(source="run_id")
    score = serializers.IntegerField()
    comment = serializers.CharField(allow_blank=True)
    rated_at = moment()


class MessageSerializer(Shape):
    id = serializers.CharField()
    role = serializers.ChoiceField(Message.Role.values)
    parts = serializers.ListField(child=serializers.DictField())
    metadata = serializers.DictField(required=False)
    feedback = serializers.DictField(
        required=False, help_text=_("The `score` and `comment` of a rated answer.")
    )
    versions = serializers.DictField(
        child=serializers.IntegerField(),
        required=False,
        help_text=_("If it has alternatives: its `index`, from 0, and their `count`."),
    )
    elsewhere = serializers.ListField(
        child=serializers.DictField(),
        required=False,
        help_text=_("The tool calls with effects in the versions that are not shown."),
    )
    unanswered = serializers.DictField(
        required=False,
        help_text=_("The `outcome` and `error` of a turn that ended before its first word."),
    )


class NewMessageSerializer(Shape):
    speaker = serializers.ChoiceField(
        SPEAKERS, default="user", help_text=_("Only staff may post as a person or as the agent.")
    )
    name = Text(required=False, help_text=_("A person's. By default, your full name."))
    text = Text(default="", help_text=_("It may be empty if there are files."))
    attachments = Ids(default=list, help_text=_("The ids of uploads to this conversation."))
    time_zone = time_zone_field()


class MessageQuery(Shape):
    before = serializers.CharField(required=False, help_text=_("Only those before this message."))
    html = serializers.BooleanField(
        default=False, help_text=_("Add sanitised HTML to the text parts of answers.")
    )


class UsageSerializer(Shape):
    input_tokens = serializers.IntegerField()
    output_tokens = serializers.IntegerField()
    total_tokens = serializers.SerializerMethodField()
    cached_tokens = serializers.IntegerField(help_text=_("Of the input tokens."))
    cost = money(help_text=_("Of the requests that had a price."))
    unpriced_requests = serializers.SerializerMethodField(
        help_text=_("Requests that the cost leaves out. Null for a run too old to tell.")
    )

    def get_unpriced_requests(self, run: Run) -> int | None:
        return limits.unpriced_requests(run)

    def get_total_tokens(self, run: Run) -> int:
        return run.input_tokens + run.output_tokens


class RunSerializer(Shape):
    id = serializers.UUIDField()
    kind = serializers.CharField()
    name = serializers.SerializerMethodField(help_text=_("Of a workflow, fiber or method."))
    status = serializers.ChoiceField(Status.values)
    priority = serializers.ChoiceField(Priority.values)
    agent = serializers.CharField(source="agent.slug", allow_null=True)
    tenant = serializers.CharField(allow_blank=True)
    conversation = serializers.CharField(source="conversation.name", allow_null=True)
    conversation_id = serializers.UUIDField(allow_null=True)
    parent = serializers.UUIDField(source="parent_id", allow_null=True)  # type: ignore[assignment]
    root = serializers.UUIDField(source="root_id", allow_null=True)  # type: ignore[assignment]
    schedule = serializers.UUIDField(source="schedule_id", allow_null=True)
    continued_by = serializers.SerializerMethodField(help_text=_("The run that took over from it."))
    request_id = serializers.CharField()
    snapshot = serializers.SerializerMethodField(help_text=_("What a fiber last stashed."))
    output = serializers.SerializerMethodField(help_text=_("For a chat turn, its text so far."))
    finish_reason = serializers.SerializerMethodField(
        help_text=_("Of a completed turn. `length` and `content_filter` mean that it was cut.")
    )
    error = TextOrNull()
    error_code = TextOrNull()
    usage = UsageSerializer(source="*")
    created_at = moment()
    started_at = moment(allow_null=True)
    ended_at = moment(allow_null=True)

    @extend_schema_field({"nullable": True})
    def get_output(self, run: Run) -> Any:
        return self.context["outputs"][run.id]

    def get_finish_reason(self, run: Run) -> str | None:
        return finish_reason_of(run)

    def get_continued_by(self, run: Run) -> str | None:
        return TurnState.of(run).continued_by

    def get_name(self, run: Run) -> str | None:
        return runs.name_of(run)

    @extend_schema_field({"nullable": True})
    def get_snapshot(self, run: Run) -> Any:
        return runs.snapshot_of(run)


class NewRunSerializer(WithContext):
    agent = Text(help_text=_("The agent's slug."))
    conversation = Text(default="default", help_text=_("A name; it is created if need be."))
    input = Text(default="", help_text=_("The message. It may be empty if there are files."))
    attachments = Ids(default=list, help_text=_("The ids of uploads to this conversation."))
    steering = serializers.ChoiceField(
        turns.STEERING, default="queue", help_text=_("What to do if a turn is under way.")
    )
    priority = serializers.ChoiceField(
        Priority.values, default="interactive", help_text=_("Interactive work starts first.")
    )
    tenant = tenant_field()
    time_zone = time_zone_field()
    output_schema = Json(default=None, help_text=_("A JSON Schema that `output` will match."))


class RunQuery(TenantQuery):
    kind = serializers.CharField(required=False, help_text=_("turn, workflow, fiber or method."))
    schedule = serializers.UUIDField(required=False, help_text=_("Only those that it started."))
    status = serializers.ChoiceField(Status.values, required=False)
    agent = AgentFilter(source="agent__slug", required=False, help_text=_("A slug."))
    conversation = serializers.CharField(
        source="conversation__name", required=False, help_text=_("A name.")
    )
    conversation_id = serializers.UUIDField(required=False)
    parent = serializers.UUIDField(required=False, help_text=_("Only this run's sub-agents."))  # type: ignore[assignment]


class WaitQuery(Shape):
    wait = serializers.FloatField(
        default=0,
        min_value=0,
        help_text=_("Seconds to hold the reply, until the run ends or is left waiting."),
    )
