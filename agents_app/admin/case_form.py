"""A case's form. Expectations are written as plain text, and the rest is checked as in a file."""

from typing import TYPE_CHECKING, Any

from django import forms
from django.utils.text import capfirst
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.errors import AgentsError
from agents_app.evaluation import case_fields
from agents_app.models import Case
from agents_app.services import datasets

if TYPE_CHECKING:
    ModelForm = forms.ModelForm[Case]
else:
    ModelForm = forms.ModelForm

HELP = {
    "name": _("For results. Without one, the start of the input is shown."),
    "expected": _("Text that the answer must contain."),
    "rubric": _("What a good answer does, in your own words. A model judges the answer by it."),
    "expected_tools": _(
        "All that must be called, such as: find_order, refund. Add * to allow others."
    ),
    "expected_fields": _("Of a structured answer, one on each line, such as: team = billing"),
    "history": _('Earlier messages, such as [{"role": "user", "content": "Hello"}]'),
    "recorded_calls": _('Such as [{"tool": "refund", "arguments": {"id": 7}, "result": "Done"}]'),
}
ONE_LINE = ("name", "expected_tools", "time_zone", "language")
PROSE = ("input", "expected", "rubric")


class CaseField(forms.CharField):
    def __init__(self, model_field: Any) -> None:
        self.name = name = model_field.name
        style = "vLargeTextField" if name in PROSE else "vLargeTextField agents-code"
        area = forms.Textarea(
            {"rows": 2 if "expected" in name else 4, "class": style, "dir": "auto"}
        )
        super().__init__(
            label=capfirst(model_field.verbose_name),
            help_text=HELP.get(name, ""),
            required=not model_field.blank,
            strip=False,
            widget=forms.TextInput({"class": "vTextField"}) if name in ONE_LINE else area,
        )

    def prepare_value(self, value: Any) -> Any:
        is_typed = value is None or isinstance(value, str)
        return value if is_typed else case_fields.as_text(self.name, value, indent=2)

    def has_changed(self, initial: Any, data: Any) -> bool:
        return (self.prepare_value(initial) or "") != (data or "").replace("\r\n", "\n")

    def clean(self, value: Any) -> Any:
        try:
            return case_fields.checked(self.name, super().clean(value).replace("\r\n", "\n"))
        except AgentsError as error:
            raise forms.ValidationError(str(error)) from None


class CaseForm(ModelForm):
    no_tools = forms.BooleanField(label=_("No tool may be called"), required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["no_tools"] = self.instance.expected_tools == []
        if self.initial["no_tools"]:
            self.initial["expected_tools"] = None
        if self.instance.pk and "dataset" in self.fields:
            field: Any = self.fields["dataset"]
            field.queryset = field.queryset.filter(tenant=self.instance.dataset.tenant)

    def clean(self) -> Any:
        cleaned = super().clean() or {}
        if cleaned.get("no_tools"):
            if cleaned.get("expected_tools"):
                self.add_error("no_tools", gettext("Clear this, or the expected tools."))
            cleaned["expected_tools"] = []
        dataset, run = cleaned.get("dataset"), self.instance.source_run_id
        try:
            if dataset and dataset.pk != self.instance.dataset_id:
                datasets.check_room(dataset, 1)
                if run and dataset.cases.filter(source_run=run).exists():
                    self.add_error("dataset", gettext("It already has a case from this run."))
            case_fields.check_size(Case(**{k: cleaned.get(k) for k in case_fields.CHECKS}))
        except AgentsError as error:
            self.add_error(None, str(error))
        return cleaned
