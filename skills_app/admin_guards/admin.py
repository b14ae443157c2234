"""The base of every admin in both apps. It guards each route and form that a subclass has."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, ClassVar

from django.contrib import admin, messages
from django.contrib.admin.helpers import AdminErrorList
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import DatabaseError, connections, router, transaction
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import SimpleTemplateResponse
from django.urls import URLPattern, reverse
from django.utils.html import conditional_escape, format_html_join
from django.utils.safestring import mark_safe
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters, sensitive_variables

from . import notices
from .forms import GuardedForm
from .models import BaseSubmission
from .scopes import Scope, scope_of
from .submissions import PAGE_ID, Outcome, OutcomeUnknown, Submitted

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

CSRF_INPUT = b'<input type="hidden" name="csrfmiddlewaretoken"'


@dataclass
class _RequestState:
    """The forms and messages of one request."""

    forms: list[GuardedForm] = field(default_factory=list)
    messages: list[tuple[str, int | str]] = field(default_factory=list)


def _state_of(request: HttpRequest) -> _RequestState:
    state: _RequestState = vars(request).setdefault("_admin_state", _RequestState())
    return state


class GuardedAdmin(ModelAdmin):
    submissions: ClassVar[type[BaseSubmission]]
    stored_in: ClassVar[Mapping[str, str]] = {}
    """For each form field that replaces a value without showing it, the row's attribute."""

    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False
    list_per_page = 50

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Around whatever a subclass answers, since it need not ask its base.
        for action in ("module", "view", "add", "change", "delete"):
            name, writing = f"has_{action}_permission", action not in ("module", "view")
            setattr(self, name, self._scoped(getattr(self, name), writing=writing))

    def url_name(self, view: str) -> str:
        return f"{self.opts.app_label}_{self.opts.model_name}_{view}"

    def address(self, view: str, *args: Any) -> str:
        return reverse(f"{self.admin_site.name}:{self.url_name(view)}", args=args)

    def list_context(self, request: HttpRequest) -> dict[str, Any]:
        """What a subclass adds to the context of its list."""
        return {}

    def form_context(self, request: HttpRequest, obj: Any) -> dict[str, Any]:
        """What a subclass adds to the context of its form. ``obj`` is None for a new row."""
        return {}

    # Keeping within a scope

    def scope(self, request: HttpRequest) -> Scope:
        return scope_of(request, self.model)

    def _scoped(self, permitted: Callable[..., bool], *, writing: bool) -> Callable[..., bool]:
        def check(request: HttpRequest, obj: Any = None) -> bool:
            allowed = permitted(request) if obj is None else permitted(request, obj)
            return allowed and self.scope(request).allows(obj, writing=writing)

        return check

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return self.scope(request).narrow(super().get_queryset(request))

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        if not self.scope(request).allows(form.instance, writing=True):
            raise PermissionDenied  # which rolls the save back

    # Doing things once

    @property
    def urls(self) -> list[URLPattern]:
        routes = self.get_urls()
        for route in routes:
            if isinstance(route, URLPattern):
                view = self.admin_site.admin_view(self._once(route.callback))
                route.callback = notices.naming_limits(view)
        return routes

    def _once(self, view: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(view)
        def guarded(request: HttpRequest, /, *args: Any, **kwargs: Any) -> Any:
            if not self.scope(request).allows(writing=request.method not in ("GET", "HEAD")):
                raise PermissionDenied

            def respond() -> Any:
                response = view(request, *args, **kwargs)
                if isinstance(response, SimpleTemplateResponse):
                    response.add_post_render_callback(partial(_add_hidden_fields, request))
                    response.add_post_render_callback(notices.name_time_zone)
                elif not response.streaming:
                    _add_hidden_fields(request, response)
                return response

            if PAGE_ID not in request.POST:
                return respond()
            return sensitive_post_parameters()(self._submit)(request, respond)

        guarded.acts_once = True  # type: ignore[attr-defined]
        return guarded

    @sensitive_variables()
    def _submit(self, request: HttpRequest, respond: Callable[[], Any]) -> Any:
        submitted = Submitted(self.submissions, request)
        try:
            if not submitted.claim():
                return self._repeat(request, submitted.outcome())
        except OutcomeUnknown:
            notice = _(
                "This form was already sent, and that request failed or has not finished. "
                "Check whether it took effect before you try again."
            )
            self.message_user(request, notice, messages.ERROR)
            return self._to_list(request)
        try:
            response = respond()
            outcome = _outcome_of(request, response)
        except (PermissionDenied, Http404):
            submitted.release()
            raise
        except Exception:
            with suppress(DatabaseError):  # The first exception says more.
                submitted.fail()
            raise
        if outcome:
            submitted.finish(outcome)
        else:
            submitted.release()
        return response

    def _repeat(self, request: HttpRequest, outcome: Outcome | None) -> HttpResponse:
        if outcome and outcome.page:
            return HttpResponse(outcome.page)
        # After a double click, the browser has thrown the first response away.
        for text, level in outcome.messages if outcome else ():
            self.message_user(request, mark_safe(text), level)  # noqa: S308
        self.message_user(request, _("This form was already sent, so nothing was done again."))
        return HttpResponseRedirect(outcome.location) if outcome else self._to_list(request)

    def _to_list(self, request: HttpRequest) -> HttpResponse:
        listed = self.url_name("changelist")
        page = listed if self.has_view_or_change_permission(request) else "index"
        return HttpResponseRedirect(reverse(f"{self.admin_site.name}:{page}"))

    def message_user(
        self,
        request: HttpRequest,
        message: Any,
        level: int | str = messages.INFO,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        _state_of(request).messages.append((conditional_escape(message), level))
        super().message_user(request, message, level, *args, **kwargs)

    # Stale forms, secrets and files

    def get_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        return _guard(request, super().get_form(request, *args, **kwargs), self.stored_in)

    def get_changelist_form(self, request: HttpRequest, **kwargs: Any) -> Any:
        return _guard(request, super().get_changelist_form(request, **kwargs), {})

    def get_formsets_with_inlines(self, request: HttpRequest, obj: Any = None) -> Iterator[Any]:
        for formset, inline in super().get_formsets_with_inlines(request, obj):
            formset.form = _guard(request, formset.form, {})
            yield formset, inline

    def changeform_view(
        self, request: HttpRequest, object_id: str | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        saving = [unquote(object_id)] if object_id and request.method == "POST" else []
        with self._holding(saving):
            return super().changeform_view(request, object_id, *args, **kwargs)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        posted = request.POST.dict() if self.list_editable and "_save" in request.POST else {}
        saving = [pk for name, pk in posted.items() if name.endswith(f"-{self.opts.pk.name}")]
        context = self.list_context(request) | (extra_context or {})
        with self._holding(saving):
            return super().changelist_view(request, context)

    @contextmanager
    def _holding(self, pks: list[str]) -> Iterator[None]:
        """Nobody else writes these rows between a form's comparison and its save."""
        if not pks:
            yield
            return
        database = router.db_for_write(self.model)
        no_key = connections[database].features.has_select_for_no_key_update
        rows = self.model._base_manager.using(database).select_for_update(no_key=no_key)
        with transaction.atomic(database):
            with suppress(ValidationError, ValueError):  # The view says that there is no such row.
                list(rows.filter(pk__in=pks).order_by("pk").values_list("pk"))
            yield

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        for form in _state_of(request).forms:
            form.ask_again()
        formsets = [inline.formset for inline in context["inline_admin_formsets"]]
        context["errors"] = AdminErrorList(context["adminform"].form, formsets)
        context |= self.form_context(request, context["original"])
        return super().render_change_form(request, context, *args, **kwargs)


def _guard(request: HttpRequest, form: type[Any], stored_in: Mapping[str, str]) -> Any:
    known = {"opened": _state_of(request).forms, "stored_in": stored_in}
    guarded: Any = type(form.__name__, (GuardedForm, form), known)
    guarded.base_fields = form.base_fields
    return guarded


def _add_hidden_fields(request: HttpRequest, response: HttpResponse) -> None:
    """Beside each CSRF token, so that no template can leave them out, Django's own included."""
    if not response.get("Content-Type", "").startswith("text/html"):
        return
    values = {PAGE_ID: secrets.token_urlsafe(24)}
    for form in _state_of(request).forms:
        values |= form.hidden_values()
    inputs = format_html_join("", '<input type="hidden" name="{}" value="{}">', values.items())
    response.content = response.content.replace(CSRF_INPUT, inputs.encode() + CSRF_INPUT)


def _outcome_of(request: HttpRequest, response: Any) -> Outcome | None:
    """None for a download or a refusal, which changed nothing."""
    if isinstance(response, HttpResponseRedirect):
        return Outcome(location=response.url, messages=_state_of(request).messages)
    context = getattr(response, "context_data", None) or {}
    if response.streaming or response.status_code != 200 or context.get("errors"):
        return None
    if isinstance(response, SimpleTemplateResponse):
        response.render()
    return Outcome(page=response.text)
