"""Forms that leave the checking to a service, and show its refusal on the field that it names."""

from copy import deepcopy
from typing import Any
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from django import forms
from django.contrib import messages
from django.contrib.admin.helpers import AdminForm
from django.db import transaction
from django.db.models import Model
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.html import escape
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.conf import conf
from agents_app.errors import AgentsError
from agents_app.models import AgentRecord, Run, Schedule
from agents_app.services import schedules, workflows

from . import display, tenants
from .base import ActionAdmin
from .typed_fields import JsonField, TypedFields


class ServiceForm(forms.Form):
    required_css_class = "required"

    def __init__(self, request: HttpRequest, **kwargs: Any) -> None:
        super().__init__(request.POST if request.method == "POST" else None, **kwargs)
        self.staff: Any = request.user

    def perform(self) -> Model:
        """Call the service, and return the row whose page comes next."""
        raise NotImplementedError

    def record(self, admin: ActionAdmin, request: HttpRequest, row: Model) -> None:
        admin.log_addition(request, row, [{"added": {}}])
        admin.message_user(request, self.confirmation(row), messages.SUCCESS)

    def confirmation(self, row: Model) -> str:
        return gettext("Created %s.") % row


def form_page(
    admin: ActionAdmin,
    request: HttpRequest,
    form_class: type[ServiceForm],
    title: Any,
    submit: Any,
    **options: Any,
) -> HttpResponse:
    form = form_class(request, **options)
    if form.is_valid():
        try:
            with transaction.atomic():
                form.record(admin, request, row := form.perform())
        except AgentsError as error:
            form.add_error(error.field if error.field in form.fields else None, str(error))
        else:
            visible = admin.has_view_permission(request, row)
            return HttpResponseRedirect(admin.after_button(row) if visible else request.path)
    fieldsets: Any = [(None, {"fields": list(form.fields)})]
    context = {"adminform": AdminForm(form, fieldsets, {}), "submit": submit}  # type: ignore[arg-type]
    template = "admin/agents_app/service_form.html"
    context |= {"title": title, "original": title, "errors": form.errors}
    return admin.page(request, template, None, **context)


class ScheduleForm(ServiceForm):
    agent = forms.ModelChoiceField(AgentRecord.objects.order_by("slug"), label=_("Agent"))
    user = forms.CharField(
        label=_("Owner"), required=False, help_text=_("A username. A method needs none.")
    )
    conversation = forms.CharField(
        label=_("Conversation"),
        required=False,
        help_text=_("A name. A prompt goes to “default” unless you give one."),
    )
    input = forms.CharField(
        label=_("Prompt"),
        required=False,
        widget=forms.Textarea({"rows": 3, "class": "vLargeTextField"}),
    )
    method = forms.CharField(
        label=_("Method"), required=False, help_text=_("In place of a prompt.")
    )
    payload = JsonField(
        label=_("Payload"), required=False, help_text=_("The method's arguments, as a JSON object.")
    )
    delay = forms.FloatField(
        label=_("Delay"),
        required=False,
        help_text=_("Seconds. Fill in this or one of the next three."),
    )
    at = forms.CharField(
        label=_("At"),
        required=False,
        help_text=_("Such as 2030-01-31 09:00, in the time zone below."),
    )
    every = forms.FloatField(label=_("Every"), required=False, help_text=_("Seconds."))
    cron = forms.CharField(
        label=_("Cron"), required=False, help_text=_("Such as 0 9 * * MON-FRI, or @daily.")
    )
    time_zone = forms.CharField(label=_("Time zone"), initial=timezone.get_current_timezone_name)

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request, initial={"user": request.user.get_username()})
        # A schedule acts as its owner, so naming another would be to borrow their rights.
        self.fields["user"].disabled = not getattr(self.staff, "is_superuser", False)
        # A method that is not public may be one that works on the whole site.
        self.only_public = tenants.limited_to(request) is not None
        if conf.TENANTS:
            any_key = forms.CharField(label=_("Tenant"), required=False)
            own = self.fields["user"].disabled
            self.fields["tenant"] = tenants.choice_field(request) if own else any_key
            self.order_fields(["agent", "user", "tenant"])

    def perform(self) -> Schedule:
        given = {
            name: value for name, value in self.cleaned_data.items() if value not in ("", None)
        }
        return schedules.schedule(
            schedules.owner_named(given.pop("user", "")),
            given.pop("agent").slug,
            given.pop("input", None),
            only_public=self.only_public,
            **given,
        )

    def confirmation(self, row: Any) -> str:
        times = "; ".join(display.next_times(row))
        return gettext("Created the schedule. Next runs: %s.") % times


class EditScheduleForm(ServiceForm):
    """Saves only what was edited, so that it undoes nobody else's change."""

    WHEN = ("delay", "at", "every", "cron", "time_zone")

    def __init__(self, request: HttpRequest, row: Schedule) -> None:
        once = None if row.recurs else row.next_at
        initial = {
            "input": row.prompt,
            "payload": display.exact(row.payload),
            "at": once and f"{once.astimezone(ZoneInfo(row.time_zone)):%Y-%m-%d %H:%M:%S}",
            "every": row.every,
            "cron": row.cron,
            "time_zone": row.time_zone,
        }
        super().__init__(request, initial=initial)
        self.row, self.only_public = row, tenants.limited_to(request) is not None
        what = "payload" if row.method else "input"
        for name in (what, *self.WHEN):
            self.fields[name] = deepcopy(ScheduleForm.base_fields[name])
            self.fields[name].show_hidden_initial = True
        self.fields[what].required, self.fields[what].help_text = True, ""
        # A schedule acts as its owner, so to reword another's would be to borrow their rights.
        if row.owner_id != self.staff.pk and not getattr(self.staff, "is_superuser", False):
            self.fields[what].disabled = True
            self.fields[what].help_text = _("Only its owner or a superuser can change this.")

    def perform(self) -> Schedule:
        names = {*self.changed_data}
        if names & {*self.WHEN}:
            names |= {*self.WHEN}
        given = {name: value for name in names if (value := self.cleaned_data[name]) != ""}
        schedules.change(self.row, given.pop("input", None), only_public=self.only_public, **given)
        return self.row

    def record(self, admin: ActionAdmin, request: HttpRequest, row: Any) -> None:
        if labels := [str(self.fields[name].label) for name in self.changed_data]:
            admin.log_change(request, row, [{"changed": {"fields": labels}}])
        admin.message_user(request, gettext("Saved the schedule."), messages.SUCCESS)


class TypedForm(ServiceForm):
    """Asks for a value with a field for each of its parts, or as JSON."""

    typed: TypedFields | None = None

    def ask_for(
        self, request: HttpRequest, name: str, schema: Any, as_json: JsonField, **query: str
    ) -> None:
        if schema is None or name in self.data or "json" in request.GET:
            self.fields[name] = as_json
            return
        self.typed = TypedFields(name, schema)
        self.fields.update(self.typed.fields)
        self.json_address = f"?{urlencode({**query, 'json': 1})}"

    def value_of(self, name: str) -> Any:
        return self.typed.value(self.cleaned_data) if self.typed else self.cleaned_data[name]


class StartWorkflowForm(TypedForm):
    workflow = forms.ChoiceField(
        label=_("Workflow"), widget=forms.Select({"data-reloads-with": "workflow"})
    )

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request)
        startable = dict(sorted(workflows.startable_by(self.staff).items()))
        field: Any = self.fields["workflow"]
        field.choices = [(name, name) for name in startable]
        name = self.data.get("workflow") or request.GET.get("workflow") or next(iter(startable), "")
        self.initial["workflow"], schema = name, None
        if routine := startable.get(name):
            field.help_text, schema = (
                escape(routine.signature.description),
                routine.signature.schema,
            )
        if conf.TENANTS:
            self.fields["tenant"] = tenants.choice_field(request)
        hint = _("Its arguments, as a JSON object.")
        as_json = JsonField(label=_("Input"), required=False, help_text=hint)
        self.ask_for(request, "input", schema, as_json, workflow=name)

    def perform(self) -> Run:
        name, tenant = self.cleaned_data["workflow"], self.cleaned_data.get("tenant")
        return workflows.start(self.staff, name, self.value_of("input"), tenant=tenant).run


class EventForm(TypedForm):
    event = forms.CharField(label=_("Event"))

    def __init__(self, request: HttpRequest, run: Run, awaited: str) -> None:
        super().__init__(request, initial={"event": awaited})
        self.run = run
        hint = _('Any JSON value, such as true, "text" or {"name": 1}.')
        as_json = JsonField(label=_("Payload"), required=False, help_text=escape(hint))
        schema = workflows.payload_schema(run, self.data.get("event", awaited))
        self.ask_for(request, "payload", schema, as_json)
        if self.typed:
            self.fields["event"].widget.attrs["readonly"] = True

    def clean(self) -> None:
        if not self.typed and any(name.startswith("payload-") for name in self.data):
            raise forms.ValidationError(_("The workflow no longer waits for this event."))

    def perform(self) -> Run:
        workflows.signal(self.run, self.cleaned_data["event"], self.value_of("payload"))
        return self.run

    def record(self, admin: ActionAdmin, request: HttpRequest, row: Model) -> None:
        sent = gettext("Sent the event “%s”.") % self.cleaned_data["event"]
        admin.log_change(request, row, sent)
        admin.message_user(request, sent, messages.SUCCESS)
