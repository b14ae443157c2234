from typing import Any

from django.contrib import admin, messages
from django.contrib.auth import get_user_model
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from agents_app.auth import tokens
from agents_app.models import ApiToken

from .base import BaseAdmin
from .display import badge


class StateFilter(admin.SimpleListFilter):
    title = _("status")
    parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("active", _("active")), ("revoked", _("revoked"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        state = self.value()
        return queryset.filter(revoked_at__isnull=state == "active") if state else queryset


@admin.register(ApiToken)
class ApiTokenAdmin(BaseAdmin):
    list_display = ("heading", "prefix", "user", "state", "created_at", "last_used_at")
    list_filter = (StateFilter,)
    lookups = ("state", "user")
    list_select_related = ("user",)
    ordering = ("-pk",)
    sortable_by = ()
    search_fields = ("name", "^prefix", f"=user__{get_user_model().USERNAME_FIELD}")
    raw_id_fields = ("user",)
    actions = ("revoke_selected",)
    confirmations = {"revoke": _("These tokens stop working at once, and for good.")}

    @admin.display(description=_("token"))
    def heading(self, token: ApiToken) -> str:
        return str(token)

    @admin.display(description=_("status"))
    def state(self, token: ApiToken) -> str:
        if token.revoked_at:
            return badge("cancelled", _("revoked"))
        return badge("completed", _("active"))

    def get_readonly_fields(self, request: HttpRequest, obj: ApiToken | None = None) -> Any:
        return ("user", "prefix", "created_at", "last_used_at", "revoked_at") if obj else ()

    def get_fieldsets(self, request: HttpRequest, obj: ApiToken | None = None) -> Any:
        if obj:
            return [(None, {"fields": ("name", *self.get_readonly_fields(request, obj))})]
        # Whoever holds a token acts as its user, so only a superuser may choose another.
        if getattr(request.user, "is_superuser", False):
            return [(None, {"fields": ("user", "name")})]
        return [(None, {"fields": ("name",), "description": _("The token will act as you.")})]

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        return {"user": request.user.pk, **super().get_changeform_initial_data(request)}

    def form_context(self, request: HttpRequest, obj: ApiToken | None) -> dict[str, Any]:
        return {"show_save_and_continue": False, "show_save_and_add_another": False}

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        if change:
            obj.save(update_fields=["name"])  # a whole save could undo a revocation
            return
        token, obj.secret = tokens.create(form.cleaned_data.get("user", request.user), obj.name)
        obj.pk = token.pk
        obj.refresh_from_db()

    def response_add(
        self, request: HttpRequest, obj: Any, post_url_continue: str | None = None
    ) -> HttpResponse:
        # Not a redirect with a message, which would put the token in a cookie or the session.
        return self.page(request, "admin/agents_app/apitoken/created.html", obj, secret=obj.secret)

    @admin.action(description=_("Revoke selected API tokens"), permissions=["change"])
    def revoke_selected(self, request: HttpRequest, queryset: QuerySet[ApiToken]) -> None:
        active = list(queryset.filter(revoked_at=None))
        count = tokens.revoke(queryset)
        for token in active:
            self.log_change(request, token, gettext("Revoked."))
        done = ngettext("Revoked %d token.", "Revoked %d tokens.", count) % count
        self.message_user(request, done, messages.SUCCESS if count else messages.WARNING)
