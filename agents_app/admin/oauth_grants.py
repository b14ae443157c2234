from typing import Any

from django.contrib import admin, messages
from django.contrib.auth import get_user_model
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import URLPattern
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from agents_app.auth import oauth
from agents_app.models import OAuthGrant

from .base import BaseAdmin
from .display import badge


@admin.register(OAuthGrant)
class OAuthGrantAdmin(BaseAdmin):
    list_display = ("heading", "user", "state", "redirect_uri", "created_at", "last_used_at")
    lookups = ("user",)
    list_select_related = ("user", "client")
    ordering = ("-created_at",)
    sortable_by = ()
    search_fields = (
        "client__name",
        "client__client_id",
        f"=user__{get_user_model().USERNAME_FIELD}",
    )
    fields = readonly_fields = (
        "heading",
        "identifier",
        "user",
        "state",
        "redirect_uri",
        "resource",
        "created_at",
        "last_used_at",
        "expires_at",
        "revoked_at",
    )
    actions = ("revoke_selected",)
    confirmations = {
        "revoke": _("These applications lose their access until their users authorise them again.")
    }
    search_help_text = _("An application's name or client ID, or a username.")

    def title_of(self, row: OAuthGrant) -> str:
        return gettext("%(application)s, for %(user)s") % {"application": row, "user": row.user}

    def list_context(self, request: HttpRequest) -> dict[str, Any]:
        return {"title": self.opts.verbose_name_plural}

    def get_urls(self) -> list[URLPattern]:
        return [
            self.button("revoke", self._revoke, self.has_change_permission),
            *super().get_urls(),
        ]

    def _revoke(self, request: HttpRequest, grants: list[OAuthGrant]) -> None:
        self.revoke_selected(request, OAuthGrant.objects.filter(pk=grants[0].pk))

    @admin.display(description=_("application"))
    def heading(self, grant: OAuthGrant) -> str:
        return str(grant)

    @admin.display(description=_("client ID"))
    def identifier(self, grant: OAuthGrant) -> str:
        return grant.client.client_id

    @admin.display(description=_("status"))
    def state(self, grant: OAuthGrant) -> str:
        if oauth.in_force(grant):
            return badge("completed", _("active"))
        return badge("cancelled", _("revoked") if grant.revoked_at else _("ended"))

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def form_context(self, request: HttpRequest, obj: OAuthGrant | None) -> dict[str, Any]:
        return {
            "title": self.opts.verbose_name,
            "subtitle": obj and self.title_of(obj),
            "may_revoke": obj and not obj.revoked_at and self.has_change_permission(request, obj),
        }

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        """Nothing can be edited, and a save could undo a refresh or a revocation."""

    @admin.action(description=_("Revoke selected OAuth grants"), permissions=["change"])
    def revoke_selected(self, request: HttpRequest, queryset: QuerySet[OAuthGrant]) -> None:
        standing = list(queryset.filter(revoked_at=None))
        count = oauth.revoke(OAuthGrant.objects.filter(pk__in=[grant.pk for grant in standing]))
        for grant in standing:
            self.log_change(request, grant, gettext("Revoked."))
        done = ngettext("Revoked %d grant.", "Revoked %d grants.", count) % count
        self.message_user(request, done, messages.SUCCESS if count else messages.WARNING)
