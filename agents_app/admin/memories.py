"""What agents remember of users. Staff can read and delete it, but not put words in it."""

from typing import Any

from django.contrib import admin
from django.contrib.auth import get_user_model
from django.http import HttpRequest
from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext_lazy as _

from agents_app.models import Memory

from .base import BaseAdmin


@admin.register(Memory)
class MemoryAdmin(BaseAdmin):
    list_display = ("heading", "owner", "agent", "updated_at")
    list_filter = ("agent",)
    lookups = ("agent", "owner")
    list_select_related = ("owner", "agent")
    ordering = ("-id",)
    sortable_by = ()
    search_fields = ("text", f"=owner__{get_user_model().USERNAME_FIELD}")
    search_help_text = _("Words of a fact, or a username.")
    fields = readonly_fields = ("text", "owner", "agent", "tenant", "created_at", "updated_at")

    @admin.display(description=_("fact"))
    def heading(self, memory: Memory) -> str:
        return Truncator(memory.text).chars(120)

    def list_context(self, request: HttpRequest) -> dict[str, Any]:
        return {"title": capfirst(self.opts.verbose_name_plural)}

    def form_context(self, request: HttpRequest, obj: Memory) -> dict[str, Any]:
        return {"subtitle": self.heading(obj)}

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
