"""The two forms that start an evaluation: which agent, and then what to compare."""

from typing import Any

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.auth import access
from agents_app.auth.staff import staff_tenants
from agents_app.auth.tenants import belongs
from agents_app.conf import conf
from agents_app.errors import Forbidden
from agents_app.evaluation import scorers
from agents_app.models import AgentRecord, AgentVersion, Dataset, Evaluation
from agents_app.services import evaluations
from agents_app.services.evaluations import Candidate

from .service_forms import ServiceForm

OTHER_MODEL = _("Another model at the same endpoint. Leave it empty for the version's own.")


class AgentChoice(forms.Form):
    agent = forms.ModelChoiceField(AgentRecord.objects.order_by("slug"), label=_("Agent"))


class VersionField(forms.ModelChoiceField):  # type: ignore[type-arg]
    def label_from_instance(self, version: AgentVersion) -> str:
        return str(version) if version.published_at else gettext("%s (draft)") % version


class EvaluationForm(ServiceForm):
    dataset = forms.ModelChoiceField(Dataset.objects.none(), label=_("Dataset"))
    baseline = VersionField(
        None, label=_("Baseline"), required=False, empty_label=_("The published version")
    )
    baseline_model = forms.CharField(
        label=_("Baseline's model"), required=False, help_text=OTHER_MODEL
    )
    version = VersionField(
        None,
        label=_("Candidate"),
        required=False,
        empty_label=_("The same as the baseline"),
        help_text=_("With no other version and no other model, only the baseline is scored."),
    )
    model = forms.CharField(label=_("Candidate's model"), required=False, help_text=OTHER_MODEL)
    repeats = forms.IntegerField(
        label=_("Repeats"),
        initial=1,
        min_value=1,
        help_text=_(
            "How often each answers each case. It takes about 5 to show a change in one case."
        ),
    )
    scorers = forms.MultipleChoiceField(
        label=_("Scorers"),
        widget=forms.CheckboxSelectMultiple,
        help_text=_("Each applies to the cases that give it something to check."),
    )
    judge_model = forms.CharField(
        label=_("Judge's model"),
        required=False,
        help_text=_("It grades answers against a case's rubric. By default, the baseline's model."),
    )
    cost_limit = forms.DecimalField(label=_("Cost limit"), required=False, min_value=0)

    def __init__(
        self,
        request: HttpRequest,
        agent: AgentRecord,
        datasets: QuerySet[Dataset],
        initial: dict[str, Any],
    ) -> None:
        names = scorers.names_for(agent.slug)
        super().__init__(request, initial={"scorers": names, **initial})
        self.agent = agent
        fields: dict[str, Any] = self.fields
        versions = agent.versions.defer("configuration", "credentials").order_by("-number")
        fields["baseline"].queryset = fields["version"].queryset = versions
        fields["dataset"].queryset = datasets
        fields["scorers"].choices = [(name, scorers.label_of(name)) for name in names]
        fields["cost_limit"].help_text = (
            gettext("In %s, the judge included. The evaluation stops when it is reached.")
            % conf.CURRENCY
        )

    def perform(self) -> Evaluation:
        given = self.cleaned_data
        if not self._may_ask(given["dataset"].tenant):
            raise Forbidden(gettext("To evaluate an agent, you must be able to use or change it."))
        candidates = [Candidate(given["baseline"], given["baseline_model"])]
        if given["version"] or given["model"]:
            candidates.append(Candidate(given["version"] or given["baseline"], given["model"]))
        options = ("repeats", "scorers", "judge_model", "cost_limit")
        return evaluations.start(
            self.agent,
            given["dataset"],
            candidates=candidates,
            author=self.staff,
            **{name: given[name] for name in options},
        )

    def _may_ask(self, tenant: str) -> bool:
        """A case with no user reaches any agent, and one with a user has that user's rights."""
        staff = self.staff
        if staff.has_perm("agents_app.change_agentrecord") and staff_tenants(staff) is None:
            return True
        tenant = tenant if belongs(staff, tenant) else ""
        return bool(access.agent_for(staff, self.agent.slug, tenant, only_public=True))

    def confirmation(self, row: Any) -> str:
        return gettext("Started the evaluation. It goes on if you leave this page.")
