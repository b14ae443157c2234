"""Datasets and their cases: importing, exporting, and writing what a good answer holds."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import NoReverseMatch, URLPattern, path, reverse
from django.utils.http import content_disposition_header
from django.utils.text import Truncator, slugify
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.conf import conf
from agents_app.errors import AgentsError
from agents_app.evaluation import case_fields, dataset_files
from agents_app.models import Case, Dataset, Run
from agents_app.services import datasets

from .base import BaseAdmin
from .case_form import CaseField, CaseForm
from .display import badge, readable
from .transcript import blocks_of

if TYPE_CHECKING:
    ModelForm = forms.ModelForm[Dataset]
else:
    ModelForm = forms.ModelForm

PAGE_SIZE = 50
MEDIA_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl; charset=utf-8"}
BULKY = ("history", "recorded_calls", "state", "context", "client_context", "source_answer")
EXPECTATIONS = ("expected", "rubric", "expected_tools", "no_tools", "expected_fields")
CIRCUMSTANCES = (
    *("history", "recorded_calls", "context", "client_context", "state"),
    *("time_zone", "language", "output_schema"),
)


def expectations_of(case: Case) -> str:
    tools = case_fields.as_text("expected_tools", case.expected_tools or None) or gettext("none")
    stated = [
        case.expected and f"“{case.expected}”",
        case_fields.as_text("expected_fields", case.expected_fields).replace("\n", ", "),
        case.expected_tools is not None and gettext("tools: %s") % tools,
        case.rubric and gettext("rubric: %s") % case.rubric,
    ]
    shown = "; ".join(Truncator(text).chars(80) for text in stated if text)
    return shown or badge("waiting", gettext("nothing yet"))


class DatasetForm(ModelForm):
    staff: Any
    file = forms.FileField(
        label=_("Import cases"),
        required=False,
        help_text=_(
            "CSV or JSON Lines, with the column “input”, and if you like “name”, “expected”, "
            "“rubric”, “expected_tools” and the others of an export."
        ),
    )

    def clean(self) -> Any:
        cleaned = super().clean() or {}
        # Django checks no constraint on a field that the form lacks.
        tenant = cleaned.get("tenant", self.instance.tenant)
        others = Dataset.objects.filter(name=cleaned.get("name"), tenant=tenant)
        if others.exclude(pk=self.instance.pk).exists():
            self.add_error("name", gettext("There is already a dataset with this name."))
        if file := cleaned.get("file"):
            try:
                data = file.read(dataset_files.MAX_FILE_BYTES + 1)
                cases = datasets.read_file(self.staff, tenant, file.name, data)
                cleaned["import"] = datasets.plan_import(self.staff, self.instance, cases)
            except AgentsError as error:
                self.add_error("file", str(error))
        return cleaned


@admin.register(Dataset)
class DatasetAdmin(BaseAdmin):
    form = DatasetForm
    list_display = ("name", "size", "description", "created_at")
    search_fields = ("name",)
    ordering = ("name", "tenant")

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listing = super().get_changelist_instance(request)
        shown = {dataset.pk: dataset for dataset in listing.result_list}
        rows = Case.objects.filter(dataset__in=shown).order_by().values_list("dataset")
        for pk, count in rows.annotate(Count("pk")):
            vars(shown[pk])["size"] = count
        return listing

    @admin.display(description=_("cases"))
    def size(self, dataset: Dataset) -> int:
        return int(vars(dataset).get("size", 0))

    def may_add_cases(self, request: HttpRequest) -> bool:
        return request.user.has_perm("agents_app.add_case")

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        editing = obj is None or self.has_change_permission(request, obj)
        tenant = ["tenant"] if conf.TENANTS or (obj and obj.tenant) else []
        file = ["file"] if editing and self.may_add_cases(request) else []
        return ["name", *tenant, "description", *file]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ("tenant",) if obj else ()

    def formfield_for_dbfield(self, db_field: Any, request: Any, **kwargs: Any) -> Any:
        if db_field.name == "description":
            kwargs["widget"] = forms.Textarea({"rows": 2, "class": "vLargeTextField"})
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def get_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        form = super().get_form(request, *args, **kwargs)
        form.staff = request.user
        return form

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        if (plan := form.cleaned_data.get("import")) is None:
            return
        if not self.may_add_cases(request):
            raise PermissionDenied
        datasets.add_cases(form.instance, plan.new)
        notice = gettext("Cases added: %(new)d. Already in the dataset: %(same)d.")
        self.message_user(request, notice % {"new": len(plan.new), "same": plan.already_there})
        if plan.distrusted:
            notice = gettext(
                "Only a superuser may give context from the server. "
                "Cases that have theirs as the client's instead: %d."
            )
            self.message_user(request, notice % plan.distrusted, messages.WARNING)

    def form_context(self, request: HttpRequest, obj: Any) -> dict[str, Any]:
        if obj is None or not self.may_view(request, Case):
            return {}
        page = Paginator(obj.cases.defer(*BULKY), PAGE_SIZE).get_page(request.GET.get("page"))
        return {
            "page": page,
            "cases": [(case, expectations_of(case)) for case in page],
            "may_add_cases": self.may_add_cases(request),
            "evaluate_url": _evaluate_url(self, request, obj),
        }

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Django would quote every case, also to those who may not read them."""
        _listed, counts, lacking, protected = super().get_deleted_objects(objs, request)
        return [str(obj) for obj in objs], counts, lacking, protected

    def get_urls(self) -> list[URLPattern]:
        route = path("<object_id>/export/", self.export_view, name=self.url_name("export"))
        return [route, *super().get_urls()]

    def export_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if not (self.has_view_permission(request) and self.may_view(request, Case)):
            raise PermissionDenied
        dataset = self.find(request, object_id)
        kind = "csv" if request.GET.get("format") == "csv" else "jsonl"
        name = f"{slugify(dataset.name, allow_unicode=True) or 'dataset'}.{kind}"
        response = HttpResponse(
            dataset_files.write(name, dataset.cases.iterator(PAGE_SIZE)), MEDIA_TYPES[kind]
        )
        response["Content-Disposition"] = str(content_disposition_header(True, name))
        return response


def _evaluate_url(model_admin: BaseAdmin, request: HttpRequest, dataset: Dataset) -> str:
    if not request.user.has_perm("agents_app.add_evaluation"):
        return ""
    try:
        address = reverse(f"{model_admin.admin_site.name}:agents_app_evaluation_add")
    except NoReverseMatch:  # The host has unregistered it.
        return ""
    return f"{address}?dataset={dataset.pk}"


def _unquoted(case: Case) -> Case:
    """For the admin's history, which outlives the user whose words a case holds."""
    return Case(pk=case.pk, name=f"{Case._meta.verbose_name} {case.pk}")


@admin.register(Case)
class CaseAdmin(BaseAdmin):
    form = CaseForm
    list_display = ("__str__", "dataset", "expects", "whose", "created_at")
    list_filter = ("dataset",)
    lookups = ("dataset",)
    list_select_related = ("dataset", "user")
    search_fields = ("name", "input")
    ordering = ("-pk",)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listing = super().get_changelist_instance(request)
        listing.result_list = listing.result_list.defer(*BULKY)
        return listing

    def get_list_filter(self, request: HttpRequest) -> Any:
        own = ("dataset", admin.RelatedOnlyFieldListFilter)  # no other tenant's names
        return [own if each == "dataset" else each for each in super().get_list_filter(request)]

    @admin.display(description=_("expects"))
    def expects(self, case: Case) -> str:
        return expectations_of(case)

    @admin.display(description=_("runs as"))
    def whose(self, case: Case) -> Any:
        return case.acts_as

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        editing = obj is None or self.has_change_permission(request, obj)
        if not editing:
            return [(None, {"fields": ["dataset", "name", "expects_in_full"]})]
        expected = (_("A good answer"), {"fields": EXPECTATIONS})
        if obj and not datasets.may_rewrite(request.user, obj):
            return [expected, (_("Case"), {"fields": ["dataset", "name"]})]
        trusted = datasets.may_act_as_anyone(request.user)
        rest = [name for name in CIRCUMSTANCES if trusted or name != "context"]
        asked = (_("Case"), {"fields": ["dataset", "name", "input"]})
        return [
            *([expected, asked] if obj else [asked, expected]),
            (_("Circumstances"), {"fields": rest, "classes": ["collapse"]}),
        ]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ("expects_in_full",)

    @admin.display(description=_("expects"))
    def expects_in_full(self, case: Case) -> str:
        names = [name for name in EXPECTATIONS if name in case_fields.CHECKS]
        texts = {name: case_fields.as_text(name, getattr(case, name)) for name in names}
        return "\n".join(f"{name}: {text}" for name, text in texts.items() if text)

    def formfield_for_dbfield(self, db_field: Any, request: Any, **kwargs: Any) -> Any:
        if db_field.name in case_fields.CHECKS:
            return CaseField(db_field)
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def form_context(self, request: HttpRequest, obj: Any) -> dict[str, Any]:
        if obj is None:
            return {}
        obj = Case.objects.get(pk=obj.pk)  # A refused form has altered the one that it was given.
        values = ("context", "client_context", "state", "output_schema")
        return {
            "case": obj,
            "may_view_run": obj.source_run_id and self.may_view(request, Run),
            "may_view_dataset": self.may_view(request, Dataset),
            "is_fixed": not datasets.may_rewrite(request.user, obj),
            "history": [(m["role"], blocks_of(m["parts"], m["role"])) for m in obj.history],
            "calls": [(call, readable(call)) for call in obj.recorded_calls],
            "values": [
                (getattr(self.opts.get_field(name), "verbose_name", name), readable(value))
                for name in values
                if (value := getattr(obj, name))
            ],
        }

    def response_post_save_change(self, request: HttpRequest, obj: Any) -> HttpResponseRedirect:
        """On to its dataset, from which it can be evaluated."""
        if "_changelist_filters" in request.GET or not self.may_view(request, Dataset):
            return super().response_post_save_change(request, obj)
        page = f"{self.admin_site.name}:agents_app_dataset_change"
        return HttpResponseRedirect(reverse(page, args=[obj.dataset_id]))

    response_post_save_add = response_post_save_change

    def log_addition(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        return super().log_addition(request, _unquoted(obj), message)

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        return super().log_change(request, _unquoted(obj), message)

    def log_deletions(self, request: HttpRequest, queryset: Iterable[Any] | QuerySet[Any]) -> Any:
        unquoted: Any = [*map(_unquoted, queryset)]
        return super().log_deletions(request, unquoted)
