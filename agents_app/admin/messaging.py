"""What came in and went out over channels, so that staff can see what failed."""

from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.urls import URLPattern
from django.utils.text import Truncator
from django.utils.translation import gettext, ngettext_lazy
from django.utils.translation import gettext_lazy as _

from agents_app.messaging import sending
from agents_app.models import ChannelMessage, Conversation, Run

from .base import ActionAdmin
from .display import badge

State = ChannelMessage.Status
BADGES: dict[str, str] = {
    State.RECEIVED: "completed",
    State.SENT: "completed",
    State.REFUSED: "cancelled",
}


@admin.register(ChannelMessage)
class ChannelMessageAdmin(ActionAdmin):
    detail_template = "admin/agents_app/channelmessage/detail.html"
    owner_field = "thread__conversation__owner"
    list_display = ("heading", "state", "created_at", "problem")
    list_filter = ("status",)
    lookups = ("status",)
    list_select_related = ("thread",)
    search_help_text = _("An address, a username, or the start of an id.")
    actions = ("send_selected",)

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        found, _duplicates = super().get_search_results(request, queryset, search_term)
        by_address = Q(thread__address__iexact=search_term.strip())
        return (found | queryset.filter(by_address) if search_term.strip() else found), False

    def title_of(self, row: ChannelMessage) -> str:
        incoming = row.status in row.INCOMING
        return (gettext("From %s") if incoming else gettext("To %s")) % row.thread.address

    @admin.display(description=_("message"))
    def heading(self, message: ChannelMessage) -> str:
        return self.titled(message)

    @admin.display(description=_("status"))
    def state(self, message: ChannelMessage) -> str:
        return badge(BADGES.get(message.status, message.status), message.get_status_display())

    @admin.display(description=_("last error"))
    def problem(self, message: ChannelMessage) -> str | None:
        return Truncator(message.error).chars(120) or None

    def detail_context(self, request: HttpRequest, obj: ChannelMessage) -> dict[str, Any]:
        unsent = obj.status in (State.PENDING, State.FAILED)
        return {
            "state": self.state(obj),
            "sender": obj.sender_id and Run.objects.filter(pk=obj.sender_id).first(),
            "may_read": self.may_view(request, Conversation, obj.thread.conversation),
            "may_send": unsent and self.has_change_permission(request, obj),
        }

    def get_urls(self) -> list[URLPattern]:
        return [self.button("send", self.send_selected), *super().get_urls()]

    @admin.action(description=_("Send selected messages again"), permissions=["change"])
    def send_selected(self, request: HttpRequest, chosen: QuerySet[Any]) -> None:
        done = ngettext_lazy("Queued %d message.", "Queued %d messages.")
        self.change_each(request, chosen, sending.send_again, gettext("Sent again."), done)
