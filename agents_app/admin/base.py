"""What the app's admins share: lists that stay cheap on large tables, and read-only pages."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar
from uuid import UUID

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.utils import unquote
from django.contrib.auth import get_user_model
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db import transaction
from django.db.models import F, Model, Q, QuerySet, Value
from django.http import (
    Http404,
    HttpRequest,
    HttpResponse,
    HttpResponseNotAllowed,
    HttpResponseRedirect,
)
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_POST

from agents_app.conf import conf
from agents_app.errors import AgentsError
from agents_app.models import AgentRecord, Conversation, McpServer, Memory, Submission
from agents_app.models.fields import TenantField
from agents_app.models.tenancy import tenant_path
from skills_app.admin_guards import scopes
from skills_app.admin_guards.admin import GuardedAdmin

from . import confirmation, index, tenants
from .display import status_badge, with_note
from .user_fields import UserField, users_known_as

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
    AnyPaginator = Paginator[Any]
else:
    ModelAdmin, AnyPaginator = admin.ModelAdmin, Paginator

scopes.set_rule(tenants.scope)

SHORT_ID = 8  # As pages show one. Anything shorter may as well be a word or a year.


def starts_with(field: str, term: str) -> Q:
    """Matches a UUID by its first four digits or more. For any other term, an empty condition."""
    if not re.fullmatch(r"[0-9a-fA-F]{4,32}", digits := term.replace("-", "")):
        return Q()
    return Q((f"{field}__range", (UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f")))))


class CappedPaginator(AnyPaginator):
    """Stops counting at ``cap`` rows. Older ones are reached by searching and filtering."""

    cap = 1000

    @cached_property
    def count(self) -> int:
        rows: Any = self.object_list
        # In the list's order and without columns, the count needs nothing but the list's index.
        rows = rows.order_by(*rows.query.order_by[:1])
        bare = rows.values("pk") if rows.query.distinct else rows.values(one=Value(1))
        return len(bare[: self.cap])  # count() would select no column, which SQLite refuses.

    @property
    def capped(self) -> bool:
        return self.count >= self.cap


class BaseAdmin(GuardedAdmin):
    submissions = Submission
    paginator = CappedPaginator
    lookups: tuple[str, ...] = ()
    """The fields that a list's address may filter by."""
    deletes_in_bulk = True
    confirmations: ClassVar[Mapping[str, Any]] = {}
    """What cannot be undone about each button ``NAME``, and its list action ``NAME_selected``."""

    class Media:
        css = {"all": ["agents_app/admin/admin.css", "agents_app/prose.css"]}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        index.install(self.admin_site)
        own = self.has_delete_permission

        def may_delete(request: HttpRequest, obj: Any = None) -> bool:
            return (obj is not None and self._goes_with_owner(request)) or own(request, obj)

        self.has_delete_permission = may_delete  # type: ignore[method-assign]

    def _goes_with_owner(self, request: HttpRequest) -> bool:
        """Django asks about each row that goes with a user, an agent or a server that is deleted.

        Only conversations and memories need a permission of their own.
        """
        page = request.resolver_match.url_name if request.resolver_match else ""
        owners = [model._meta for model in (get_user_model(), AgentRecord, McpServer)]
        deleting = any(
            page == f"{owner.app_label}_{owner.model_name}_{view}"
            for owner in owners
            for view in ("delete", "changelist")
            if owner.model is not self.model
        )
        guarded = self.model in (Conversation, Memory)
        return deleting and not guarded and tenants.limited_to(request) is None

    def title_of(self, row: Any) -> str:
        """For those who may view the row. Its ``str`` also goes where others can read it."""
        return str(row)

    @property
    def shows_tenants(self) -> bool:
        return bool(conf.TENANTS and tenant_path(self.model))

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        rows = super().get_queryset(request)
        if self.shows_tenants:
            rows = rows.annotate(tenant_key=F(str(tenant_path(self.model))))
        return rows

    @admin.display(description=gettext_lazy("tenant"))
    def tenant_column(self, row: Any) -> str | None:
        return row.tenant_key or None

    def columns(self, request: HttpRequest) -> Any:
        """The list's columns, apart from the tenant's."""
        return super().get_list_display(request)

    def get_list_display(self, request: HttpRequest) -> Any:
        columns = self.columns(request)
        return (*columns[:2], "tenant_column", *columns[2:]) if self.shows_tenants else columns

    def get_list_filter(self, request: HttpRequest) -> Any:
        filters = super().get_list_filter(request)
        return (*filters, tenants.TenantFilter) if self.shows_tenants else filters

    def formfield_for_dbfield(self, db_field: Any, request: Any, **kwargs: Any) -> Any:
        if isinstance(db_field, TenantField) and tenants.limited_to(request) is not None:
            return tenants.choice_field(request)
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def formfield_for_foreignkey(self, db_field: Any, request: Any, **kwargs: Any) -> Any:
        if db_field.related_model is get_user_model() and db_field.name in self.raw_id_fields:
            hint = {"class": "vTextField", "placeholder": _("A username or an email address")}
            kwargs |= {"form_class": UserField, "widget": forms.TextInput(hint)}
        field: Any = super().formfield_for_foreignkey(db_field, request, **kwargs)
        if field and tenant_path(db_field.related_model):
            field.queryset = scopes.scope_of(request, db_field.related_model).narrow(field.queryset)
        return field

    def lookup_allowed(self, lookup: str, value: Any, request: Any = None) -> bool:
        if lookup == tenants.TenantFilter.parameter_name:
            return self.shows_tenants
        # Django allows any column, which would let "?output__contains=" read what a page hides.
        listed = lookup.split("__", maxsplit=1)[0] in self.lookups
        return listed and super().lookup_allowed(lookup, value, request)

    def get_actions(self, request: HttpRequest, action_location: Any = None) -> dict[str, Any]:
        location = {"action_location": action_location} if action_location else {}  # Django 6.1
        actions = super().get_actions(request, **location)
        if not self.deletes_in_bulk:
            actions.pop("delete_selected", None)
        return actions

    def response_action(
        self, request: HttpRequest, queryset: QuerySet[Any], *args: Any, **kwargs: Any
    ) -> Any:
        """“Select all 1000” means the rows that the list counted, however many more match."""
        if across := request.POST.get("select_across", "0") != "0":
            cap = CappedPaginator.cap
            listed = list(queryset.values_list("pk", flat=True)[: cap + 1])
            if len(listed) > cap:
                queryset = queryset.filter(pk__in=listed[:cap])
                notice = _("More rows match, and only the first %d were selected.") % cap
                self.message_user(request, notice, messages.WARNING)
        asked = {*request.POST.getlist("action")} & {*self.get_actions(request)}
        for name in self.confirmations:
            if f"{name}_selected" in asked and confirmation.is_due(request):
                ticked = request.POST.getlist(ACTION_CHECKBOX_NAME)
                if rows := list(queryset if across else queryset.filter(pk__in=ticked)):
                    return self._ask(request, name, rows, request.get_full_path())
        return super().response_action(request, queryset, *args, **kwargs)

    def _ask(self, request: HttpRequest, name: str, rows: list[Any], back: str) -> HttpResponse:
        listed = rows[: confirmation.MAX_LISTED]
        return self.page(
            request,
            confirmation.TEMPLATE,
            None,
            title=_("Are you sure?"),
            original=_("Are you sure?"),
            consequence=self.confirmations[name],
            names=[self.title_of(row) for row in listed],
            more=len(rows) - len(listed),
            fields=confirmation.fields_to_repeat(request),
            back=back,
        )

    def find(self, request: HttpRequest, object_id: str) -> Any:
        if (obj := self.get_object(request, unquote(object_id))) is None:
            raise Http404
        return obj

    def post_route(
        self,
        name: str,
        handle: Callable[[HttpRequest, Any], HttpResponse],
        permitted: Callable[[HttpRequest, Any], bool],
    ) -> URLPattern:
        """``ID/NAME/``, which takes a POST about one row."""

        @require_POST
        def view(request: HttpRequest, object_id: str) -> HttpResponse:
            obj = self.get_object(request, unquote(object_id))
            if not permitted(request, obj):
                raise PermissionDenied
            if obj is None:
                raise Http404
            if name in self.confirmations and confirmation.is_due(request):
                return self._ask(request, name, [obj], self.address("change", obj.pk))
            return handle(request, obj)

        guarded = self.admin_site.admin_view(view)
        return path(f"<object_id>/{name}/", guarded, name=self.url_name(name))

    def button(
        self,
        name: str,
        action: Callable[[HttpRequest, Any], None],
        permitted: Callable[[HttpRequest, Any], bool] | None = None,
    ) -> URLPattern:
        """A route that applies a list's action to one row. By default, viewers may press it."""

        def press(request: HttpRequest, obj: Any) -> HttpResponse:
            action(request, [obj])
            return HttpResponseRedirect(self.after_button(obj))

        return self.post_route(name, press, permitted or self.has_view_permission)

    def after_button(self, obj: Any) -> str:
        return self.address("change", obj.pk)

    def may_view(self, request: HttpRequest, model: type[Model], obj: Model | None = None) -> bool:
        site = self.admin_site
        return site.is_registered(model) and site.get_model_admin(model).has_view_permission(
            request, obj
        )

    def rows_of(self, request: HttpRequest, model: type[Model]) -> QuerySet[Any]:
        """Those of any model that are in the tenants which this user is limited to, if any."""
        return scopes.scope_of(request, model).narrow(model._default_manager.all())

    def page(
        self, request: HttpRequest, template: str, obj: Model | None, **context: Any
    ) -> HttpResponse:
        request.current_app = self.admin_site.name
        context = {
            **self.admin_site.each_context(request),
            "title": capfirst(self.opts.verbose_name),
            "subtitle": obj and self.title_of(obj),
            "opts": self.opts,
            "original": obj,
            "media": self.media,
            "has_view_permission": self.has_view_permission(request, obj),
            **context,
        }
        return TemplateResponse(request, template, context)


class RecordAdmin(BaseAdmin):
    """For rows that the engine writes, keyed by UUID and owned by a user. They have no form."""

    detail_template: str
    owner_field = "owner"
    ordering = ("-created_at",)
    sortable_by: ClassVar[tuple[str, ...]] = ("created_at",)
    list_select_related: ClassVar[tuple[str, ...]] = ("agent", "owner")
    search_fields = ("id",)  # shows the box; ``matching`` does the search

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    @admin.display(description=gettext_lazy("owner"))
    def whose(self, row: Any) -> Any:
        return row.user  # which may be a visitor

    def titled(self, row: Any) -> str:
        """For a list's first column."""
        return with_note(self.title_of(row), row)

    def with_id(self, term: str) -> list[Q]:
        """The ways in which the term may be the start of an id. Each must use an index."""
        return [starts_with("pk", term)]

    def with_text(self, term: str) -> Q:
        """What else it may match. This may read the whole table."""
        return Q()

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        term = search_term.strip()
        return queryset.filter(self._matching(request, term)) if term else queryset, False

    def _matching(self, request: HttpRequest, term: str) -> Q:
        """A user or an id finds only its own rows, which spares the search for text."""
        owned = f"{self.owner_field}__in"
        if owners := users_known_as(term):
            return Q((owned, owners))
        # One at a time, because no index serves an OR across tables.
        rows = self.rows_of(request, self.model).values_list("pk", flat=True)
        ids = [pk for way in self.with_id(term) if way for pk in rows.filter(way)]
        if ids and len(term) >= SHORT_ID:
            return Q(pk__in=ids)
        return Q(pk__in=ids) | Q((owned, users_known_as(term, "iexact"))) | self.with_text(term)

    def list_context(self, request: HttpRequest) -> dict[str, Any]:
        # Django's title would be "Select run to change".
        return {"title": capfirst(self.opts.verbose_name_plural)}

    def detail_context(self, request: HttpRequest, obj: Any) -> dict[str, Any]:
        raise NotImplementedError

    def change_view(
        self,
        request: HttpRequest,
        object_id: str,
        form_url: str = "",
        extra_context: dict[str, Any] | None = None,
    ) -> HttpResponse:
        if request.method not in ("GET", "HEAD"):
            return HttpResponseNotAllowed(["GET", "HEAD"])
        obj = self.find(request, object_id)
        if not self.has_view_permission(request, obj):
            raise PermissionDenied
        context = {**self.detail_context(request, obj), **(extra_context or {})}
        return self.page(request, self.detail_template, obj, **context)


MAX_REFUSALS = 10
REFUSED = gettext_lazy("%(row)s: %(reason)s")


class ActionAdmin(RecordAdmin):
    """Each operation is a list action, and a button that posts to ``ID/OPERATION/``."""

    deletes_in_bulk = False

    # These rows go only with their conversation, or by retention. ``has_delete_permission`` stays
    # as it is, because Django also asks it before deleting a user.
    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        raise PermissionDenied

    def check_may_change(self, request: HttpRequest, rows: Iterable[Any]) -> None:
        if not all(self.has_change_permission(request, row) for row in rows):
            raise PermissionDenied

    @admin.display(description=gettext_lazy("status"))
    def state(self, row: Any) -> str:
        return status_badge(row)

    def change_each(
        self,
        request: HttpRequest,
        rows: Iterable[Any],
        operation: Callable[[Any], object],
        entry: str,
        done: Any,
        refused: Any = REFUSED,
    ) -> None:
        """``apply``, for those who may change the rows. ``entry`` goes in each row's history."""

        def change(row: Any) -> None:
            operation(row)
            self.log_change(request, row, entry)

        self.check_may_change(request, rows)
        self.apply(request, rows, change, done=done, refused=refused)

    def apply(
        self,
        request: HttpRequest,
        rows: Iterable[Any],
        operation: Callable[[Any], object],
        *,
        done: Any,
        refused: Any,
    ) -> int:
        """Each row in a transaction of its own, so that a refusal undoes nothing else.

        ``done`` takes the count, and ``refused`` a ``row`` and a ``reason``. Returns the count.
        """
        count, refusals = 0, []
        for row in rows:
            try:
                with transaction.atomic():
                    operation(row)
                count += 1
            except AgentsError as error:
                refusals.append(refused % {"row": row, "reason": error})
        if count:
            self.message_user(request, done % count, messages.SUCCESS)
        for refusal in refusals[:MAX_REFUSALS]:
            self.message_user(request, refusal, messages.WARNING)
        if (more := len(refusals) - MAX_REFUSALS) > 0:
            self.message_user(request, _("%d more were refused.") % more, messages.WARNING)
        return count
