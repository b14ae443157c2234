"""Webhook endpoints, and the log of what was sent to them."""

import json
from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db import transaction
from django.db.models import Count, OuterRef, Q, QuerySet, Subquery
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext, ngettext_lazy
from django.utils.translation import gettext_lazy as _

from agents_app import clock
from agents_app.auth.tenants import belongs
from agents_app.conf import conf
from agents_app.models import Conversation, Run, WebhookAttempt, WebhookDelivery, WebhookEndpoint
from agents_app.webhooks import deliveries, signing

from .base import SHORT_ID, ActionAdmin, BaseAdmin, starts_with
from .deletion import Summary, describe
from .display import badge, duration, readable, with_note
from .tenants import limited_to


def is_superuser(request: HttpRequest) -> bool:
    return getattr(request.user, "is_superuser", False)


def _last_rotation(endpoint: WebhookEndpoint) -> str:
    return endpoint.rotated_at.isoformat() if endpoint.rotated_at else "never"


EVENTS = ("on_ending", "on_approval", "on_hand_over", "on_feedback")


def _gone_at(endpoint: WebhookEndpoint) -> datetime | None:
    """When a disabled endpoint's receiver answered 410, if that was its last answer."""
    if endpoint.enabled:
        return None
    answered = WebhookAttempt.objects.filter(delivery__endpoint=endpoint).exclude(status_code=None)
    last = answered.order_by("-pk").first()
    return last.ended_at if last and last.status_code == 410 else None


class EndpointForm(forms.ModelForm):  # type: ignore[type-arg]
    may_hear_others = True

    class Meta:
        widgets = {"url": forms.URLInput({"class": "vURLField"})}

    def clean(self) -> None:
        super().clean()
        values = self.cleaned_data
        if not {"user", "tenant"} & self.errors.keys():
            user = values.get("user", self.instance.user)
            self._check_audience(user, values.get("tenant", self.instance.tenant))
        if not any(map(values.get, EVENTS)):
            self.add_error("on_ending", _("Choose at least one event."))

    def _check_audience(self, user: Any, tenant: str) -> None:
        field = "user" if "user" in self.fields else "tenant"
        everyone = self.cleaned_data.get("everyone", False)
        if user and everyone:
            self.add_error(field, _("Choose a user or everyone, not both."))
        elif not (user or everyone or tenant):
            either = _("Choose a user or a tenant.")
            self.add_error(field, either if "tenant" in self.fields else _("Choose a user."))
        elif not (user or self.may_hear_others):
            refusal = _("To hear about a tenant, you need the permission to view conversations.")
            self.add_error(field, refusal)
        elif user and {"user", "tenant"} & {*self.changed_data} and not belongs(user, tenant):
            self.add_error(field, _("That user is not in this tenant."))


@admin.register(WebhookEndpoint)
class WebhookEndpointAdmin(BaseAdmin):
    form = EndpointForm
    list_display = ("heading", "audience", *EVENTS, "enabled")
    list_filter = ("enabled",)
    lookups = ("enabled", "user")
    list_select_related = ("user",)
    ordering = ("-pk",)
    sortable_by = ()
    search_fields = ("url",)
    raw_id_fields = ("user",)
    readonly_fields = ("created_at", "rotated_at")
    confirmations = {
        "rotate": _("The current secret stops signing in 24 hours. Give the receiver the new one.")
    }

    @admin.display(description=_("endpoint"))
    def heading(self, endpoint: WebhookEndpoint) -> str:
        return str(endpoint)

    @admin.display(description=_("hears about"))
    def audience(self, endpoint: WebhookEndpoint) -> str:
        if endpoint.tenant and not endpoint.user:
            return gettext("everyone in %s") % endpoint.tenant
        return str(endpoint.user or _("everyone"))

    def get_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        form = super().get_form(request, *args, **kwargs)
        form.may_hear_others = self.may_view(request, Conversation)  # The class is this request's.
        return form

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        # Choosing a user would show the names of other tenants' users.
        return (*self.readonly_fields, *(() if limited_to(request) is None else ("user",)))

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        # Whoever can change its URL hears what it hears.
        reserved = obj is not None and obj.everyone and not is_superuser(request)
        if obj is not None and not self._may_hear(request, obj.user_id):
            return False
        return not reserved and super().has_change_permission(request, obj)

    def _may_hear(self, request: HttpRequest, user_id: Any) -> bool:
        return user_id == request.user.pk or self.may_view(request, Conversation)

    def formfield_for_foreignkey(self, db_field: Any, request: Any, **kwargs: Any) -> Any:
        if not self.may_view(request, Conversation):
            refusal = _("To choose another user, you need the permission to view conversations.")
            kwargs["queryset"] = db_field.related_model._default_manager.filter(pk=request.user.pk)
            kwargs["error_messages"] = {"invalid_choice": refusal}
        return super().formfield_for_foreignkey(db_field, request, **kwargs)

    def get_fieldsets(self, request: HttpRequest, obj: WebhookEndpoint | None = None) -> Any:
        everyone = ("everyone",) if is_superuser(request) or (obj and obj.everyone) else ()
        dates = self.readonly_fields if obj else ()
        user = ("user",) if limited_to(request) is None or (obj and obj.user_id) else ()
        tenant = ("tenant",) if conf.TENANTS or (obj and obj.tenant) else ()
        return [
            (None, {"fields": ("url", *user, *tenant, *everyone, "enabled", *dates)}),
            (_("Events"), {"fields": EVENTS}),
        ]

    def form_context(self, request: HttpRequest, obj: WebhookEndpoint | None) -> dict[str, Any]:
        return {
            "show_save_and_continue": False,
            "show_save_and_add_another": False,
            "may_view_log": self.may_view(request, WebhookDelivery),
            "last_rotation": obj and _last_rotation(obj),
            "gone_at": obj and _gone_at(obj),
            "throttled": obj and obj.throttled_until and obj.throttled_until > clock.now(),
        }

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        changed = list(form.changed_data)
        if "url" in changed:
            obj.public_only = not is_superuser(request)
            obj.throttled_until = None  # Another receiver asked for that pause.
            changed += ["public_only", "throttled_until"]
        if change:
            obj.save(update_fields=changed)  # a whole save could undo a rotation
        else:
            obj.plain_secret = signing.register(obj)

    def response_add(
        self, request: HttpRequest, obj: Any, post_url_continue: str | None = None
    ) -> HttpResponse:
        return self._show_once(request, obj, obj.plain_secret, rotated=False)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Summary:
        """Counts the deliveries, which Django would load and list one by one."""
        endpoints, name = list(objs), str(WebhookDelivery._meta.verbose_name_plural)
        counts = {str(self.opts.verbose_name_plural): len(endpoints)}
        if count := WebhookDelivery.objects.filter(endpoint__in=endpoints).count():
            counts[name] = count
        return [describe(endpoint) for endpoint in endpoints], counts, set(), []

    def get_urls(self) -> list[URLPattern]:
        rotate = self.post_route("rotate", self.rotate_view, self.has_change_permission)
        return [rotate, *super().get_urls()]

    def rotate_view(self, request: HttpRequest, endpoint: WebhookEndpoint) -> HttpResponse:
        with transaction.atomic():
            latest = WebhookEndpoint.objects.select_for_update().get(pk=endpoint.pk)
            if request.POST.get("last_rotation") not in (None, _last_rotation(latest)):
                # Another would drop the secret that the receiver may still be using.
                refusal = _("The secret was rotated after you opened that page, so it was kept.")
                self.message_user(request, refusal, messages.WARNING)
                return HttpResponseRedirect(self.address("change", endpoint.pk))
            secret = signing.rotate(endpoint)
            self.log_change(request, endpoint, gettext("Rotated the secret."))
        return self._show_once(request, endpoint, secret, rotated=True)

    def _show_once(
        self, request: HttpRequest, endpoint: WebhookEndpoint, secret: str, *, rotated: bool
    ) -> HttpResponse:
        # Not a redirect with a message, which would put the secret in a cookie or the session.
        template = "admin/agents_app/webhookendpoint/secret.html"
        return self.page(request, template, endpoint, secret=secret, rotated=rotated)


@admin.register(WebhookDelivery)
class WebhookDeliveryAdmin(ActionAdmin):
    detail_template = "admin/agents_app/webhookdelivery/detail.html"
    owner_field = "endpoint__user"
    list_display = ("heading", "endpoint", "state", "tries", "created_at", "error")
    list_filter = ("status", "event")
    lookups = ("status", "event", "endpoint")
    list_select_related = ("endpoint",)
    search_help_text = _("A webhook-id, a run's id, or the username of the endpoint's user.")
    actions = ("redeliver_selected",)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        attempts = WebhookAttempt.objects.filter(delivery=OuterRef("pk"))
        rows = super().get_queryset(request)
        annotated: QuerySet[Any] = rows.annotate(
            tried=Subquery(attempts.values("delivery").annotate(n=Count("*")).values("n")),
            last_error=Subquery(attempts.order_by("-pk").values("error")[:1]),
        )
        return annotated.defer("body")

    def with_id(self, term: str) -> list[Q]:
        return [*super().with_id(term.removeprefix("msg_")), starts_with("run__id", term)]

    def title_of(self, row: WebhookDelivery) -> str:
        return gettext("%(event)s to %(endpoint)s") % {"event": row.event, "endpoint": row.endpoint}

    @admin.display(description=_("delivery"))
    def heading(self, delivery: WebhookDelivery) -> str:
        return with_note(delivery.event, str(delivery.pk)[:SHORT_ID])

    @admin.display(description=_("status"))
    def state(self, delivery: WebhookDelivery) -> str:
        delivered = delivery.status == WebhookDelivery.Status.DELIVERED
        return badge("completed" if delivered else delivery.status, delivery.get_status_display())

    @admin.display(description=_("attempts"))
    def tries(self, delivery: Any) -> int:
        return delivery.tried or 0

    @admin.display(description=_("last error"))
    def error(self, delivery: Any) -> str | None:
        return delivery.last_error or None

    def detail_context(self, request: HttpRequest, obj: WebhookDelivery) -> dict[str, Any]:
        run = Run.objects.filter(pk=obj.run_id).select_related("conversation").first()
        may_read = run and self.may_view(request, Conversation, run.conversation)
        return {
            "state": self.state(obj),
            "attempts": [
                (a, duration(a.started_at, a.ended_at)) for a in obj.attempts.order_by("pk")
            ],
            "body": readable(json.loads(obj.body)) if may_read else None,
            "may_view_run": run and self.may_view(request, Run, run),
            "may_view_endpoint": self.may_view(request, WebhookEndpoint, obj.endpoint),
            "may_redeliver": self.has_change_permission(request, obj),
        }

    def get_urls(self) -> list[URLPattern]:
        return [self.button("redeliver", self.redeliver_selected), *super().get_urls()]

    @admin.action(description=_("Redeliver selected webhooks"), permissions=["change"])
    def redeliver_selected(self, request: HttpRequest, chosen: QuerySet[Any]) -> None:
        done = ngettext_lazy("Queued %d delivery.", "Queued %d deliveries.")
        refused = _("Did not redeliver %(row)s. %(reason)s")
        entry = gettext("Redelivered.")
        self.change_each(request, chosen, deliveries.redeliver, entry, done, refused)
