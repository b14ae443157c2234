"""What staff who are limited to their tenants may reach, and how lists show tenants."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Model, Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from agents_app.auth.staff import staff_tenants
from agents_app.auth.tenants import tenants_of
from agents_app.models import Conversation, Run
from agents_app.models.fields import IN_A_TENANT
from agents_app.models.tenancy import tenant_path
from skills_app.admin_guards.scopes import CLOSED, EVERYTHING, READ_ONLY, Scope

MAX_CHOICES = 50


def limited_to(request: HttpRequest) -> frozenset[str] | None:
    """``staff_tenants``, asked once for each request."""
    if "_staff_tenants" not in vars(request):
        vars(request)["_staff_tenants"] = staff_tenants(request.user)
    tenants: frozenset[str] | None = vars(request)["_staff_tenants"]
    return tenants


def scope(request: HttpRequest, model: type[Model]) -> Scope:
    """A model that has no tenant is closed, unless it is named here."""
    if (tenants := limited_to(request)) is None:
        return EVERYTHING
    path = tenant_path(model)
    theirs = Q((f"{path}__in", tenants))
    site_or_own = Q(owner=None) | Q(owner=request.user.pk)
    exceptions = {
        # Every tenant uses these, so to change one would be to reach the others.
        "agents_app.AgentRecord": READ_ONLY,
        "agents_app.AgentVersion": READ_ONLY,
        "agents_app.Price": READ_ONLY,
        "skills_app.Skill": READ_ONLY,
        "agents_app.McpServer": Scope(site_or_own, read_only=True),
        "agents_app.McpLink": Scope(Q(server__owner=None), read_only=True),
        "agents_app.Allowance": Scope(theirs, read_only=True),  # The site sets these.
        "agents_app.ApiToken": Scope(Q(user=request.user.pk)),
        "agents_app.OAuthGrant": Scope(Q(user=request.user.pk)),
        "agents_app.WebhookDelivery": Scope(theirs & Q(endpoint__tenant__in=tenants)),
    }
    label = (model._meta.concrete_model or model)._meta.label
    return exceptions.get(label, Scope(theirs) if path else CLOSED)


def choice_field(request: HttpRequest, **options: Any) -> forms.ChoiceField:
    """Among the user's own tenants. Those who are limited to them must choose one."""
    limited = limited_to(request)
    keys = sorted(tenants_of(request.user) if limited is None else limited)
    none = [("", _("No tenant"))] if limited is None else []
    choices = [*none, *zip(keys, keys, strict=True)]
    return forms.ChoiceField(label=_("Tenant"), choices=choices, required=not none, **options)


def known_to(request: HttpRequest) -> list[str]:
    if (tenants := limited_to(request)) is not None:
        return sorted(tenants)
    found = {key for model in (Conversation, Run) for key in islice(_keys(model), MAX_CHOICES)}
    return sorted(found)[:MAX_CHOICES]


def _keys(model: type[Model]) -> Iterator[str]:
    """One index lookup for each, where DISTINCT would read every row."""
    rows = model._base_manager.filter(IN_A_TENANT).order_by("tenant")
    later = keys = rows.values_list("tenant", flat=True)
    while (key := later.first()) is not None:
        yield key
        later = keys.filter(tenant__gt=key)


class TenantFilter(admin.SimpleListFilter):
    title = _("tenant")
    parameter_name = "tenant"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        none = [("", _("No tenant"))] if limited_to(request) is None else []
        return [*none, *((key, key) for key in known_to(request))]

    def has_output(self) -> bool:
        return True  # or Django would ignore the parameter

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if (key := self.value()) is None:
            return queryset
        if "\0" in key:
            return queryset.none()
        return queryset.filter(Q((str(tenant_path(queryset.model)), key)))
