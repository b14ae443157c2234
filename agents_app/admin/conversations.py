from typing import Any
from uuid import UUID

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.urls import URLPattern, path, reverse
from django.utils.translation import gettext_lazy as _

from agents_app.errors import AgentsError
from agents_app.files import storage
from agents_app.files.downloads import untrusted
from agents_app.models import Attachment, Compaction, Conversation, HandOver, Run, Trial
from agents_app.services import attachments, conversations, inbox

from . import transcript
from .base import RecordAdmin
from .deletion import Summary, count_history, describe
from .feedback import RatingFilter
from .guards import decisions_context


@admin.register(Conversation)
class ConversationAdmin(RecordAdmin):
    detail_template = "admin/agents_app/conversation/detail.html"
    list_display = ("__str__", "agent", "whose", "active_at", "created_at")
    list_filter = ("agent", RatingFilter, "created_at", "active_at")
    lookups = ("agent", "created_at", "active_at", "rating", "owner")
    sortable_by = ("active_at", "created_at")
    search_help_text = _(
        "A username or an email, words of a title or a message, or an exact name or id."
    )

    def get_queryset(self, request: HttpRequest) -> QuerySet[Conversation]:
        return super().get_queryset(request).defer("state")

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        """Every list passes through here. A trial's conversation opens only from its run."""
        real = queryset.filter(~Exists(Trial.objects.filter(pk=OuterRef("pk"))))
        return super().get_search_results(request, real, search_term)

    def with_text(self, term: str) -> Q:
        text = term[: conversations.MAX_SEARCH_CHARS]
        words = conversations.Search(text, Conversation.objects.all()).condition
        return Q(title__icontains=term) | Q(name=term) | words

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.file_view)
        return [
            path("files/<uuid:file_id>/", view, name=self.url_name("file")),
            self.post_route("hand-over", self.hand_over_view, self.may_hand_over),
            *super().get_urls(),
        ]

    def may_hand_over(self, request: HttpRequest, obj: Conversation | None) -> bool:
        allowed = request.user.has_perm("agents_app.add_handover")
        return allowed and self.has_view_permission(request, obj)

    def hand_over_view(self, request: HttpRequest, obj: Conversation) -> HttpResponse:
        try:
            row = inbox.hand_over(obj, request.POST.get("reason", ""), staff=request.user)[0]
        except AgentsError as error:
            self.message_user(request, str(error), messages.ERROR)
        else:
            self.message_user(request, _("The conversation is in the inbox."))
            if self.may_view(request, HandOver):
                page = f"{self.admin_site.name}:agents_app_handover_change"
                return HttpResponseRedirect(reverse(page, args=[row.pk]))
        return HttpResponseRedirect(self.address("change", obj.pk))

    def file_view(self, request: HttpRequest, file_id: UUID) -> HttpResponse:
        """A tool's file, which is part of its result. Users' uploads are not served here."""
        if not self.has_view_permission(request):
            raise PermissionDenied
        file = get_object_or_404(Attachment.objects.defer("text"), pk=file_id)
        if not self.has_view_permission(request, self.find(request, str(file.conversation_id))):
            raise PermissionDenied
        try:
            data = storage.read(file) if attachments.is_from_tool(file) else None
        except storage.StorageTimeout as error:
            return HttpResponse(str(error), "text/plain", error.status)
        if data is None:
            raise Http404
        return untrusted(data, file.filename, file.media_type, show=file.is_image)

    def detail_context(self, request: HttpRequest, obj: Conversation) -> dict[str, Any]:
        before = transcript.cursor_of(request)
        in_inbox = obj.handed_over_at and self.may_view(request, HandOver)
        return {
            "hand_over": in_inbox and obj.hand_overs.filter(ended_at=None).first(),
            "may_hand_over": not obj.handed_over_at and self.may_hand_over(request, obj),
            "max_reason_chars": inbox.MAX_REASON_CHARS,
            "transcript": transcript.page_of(obj, before),
            "compactions": Compaction.objects.filter(conversation=obj, child=None).count(),
            **decisions_context(self, request, conversation=obj),
            "is_latest": before is None,
            "may_view_runs": self.may_view(request, Run),
            "may_delete": self.has_delete_permission(request, obj),
        }

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Summary:
        chosen = Conversation.objects.filter(pk__in=[obj.pk for obj in objs])
        allowed = all(self.has_delete_permission(request, obj) for obj in objs)
        lacking = set() if allowed else {str(self.opts.verbose_name)}
        return [describe(obj) for obj in objs], count_history(chosen), lacking, []

    def log_deletions(self, request: HttpRequest, queryset: Any) -> Any:
        """“Recent actions” outlives the conversation and the membership, so it gets no title."""
        rows: Any = [
            Conversation(pk=row.pk, name=str(row.pk)[:8]) if row.tenant else row for row in queryset
        ]
        return super().log_deletions(request, rows)

    def delete_model(self, request: HttpRequest, obj: Conversation) -> None:
        conversations.delete(obj)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Conversation]) -> None:
        for conversation in queryset:
            conversations.delete(conversation)
