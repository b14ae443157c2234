"""Making cases, for any admin whose rows are runs or have one as ``run``."""

from collections.abc import Iterable
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, reverse
from django.utils.translation import gettext, ngettext_lazy
from django.utils.translation import gettext_lazy as _

from agents_app.errors import AgentsError, Conflict
from agents_app.evaluation import from_runs
from agents_app.models import Case, Conversation, Dataset, Run
from agents_app.services import datasets

from .base import ActionAdmin

MAX_CHOICES = 200


def _run_of(row: Any) -> Run:
    run: Run = row if isinstance(row, Run) else row.run
    return run


class MakesCases(ActionAdmin):
    """Add ``make_cases`` to ``actions``, and ``case_context`` to a page with ``make_case.html``."""

    def has_make_case_permission(self, request: HttpRequest, row: Any = None) -> bool:
        """A case is a copy of a conversation."""
        site = self.admin_site
        return (
            site.is_registered(Case)
            and site.get_model_admin(Case).has_add_permission(request)
            and self.has_view_permission(request, row)
            and self.may_view(request, Conversation, row and _run_of(row).conversation)
        )

    def case_context(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        run = _run_of(row)
        if from_runs.refusal(run) or not self.has_make_case_permission(request, row):
            return {}
        usual = datasets.usual_name(run)
        others = Dataset.objects.filter(tenant=run.tenant).exclude(name=usual)
        made = Case.objects.filter(source_run=run).values_list("pk", "dataset__name")
        return {"make_case": {"usual": usual, "others": others[:MAX_CHOICES], "made": made}}

    def get_urls(self) -> list[URLPattern]:
        route = self.post_route("case", self._make_case, self.has_make_case_permission)
        return [route, *super().get_urls()]

    def _make_case(self, request: HttpRequest, row: Any) -> HttpResponse:
        run, dataset = _run_of(row), None
        if chosen := request.POST.get("dataset"):
            within = Dataset.objects.filter(tenant=run.tenant)
            if not (chosen.isdecimal() and (dataset := within.filter(pk=chosen[:18]).first())):
                raise Http404
        try:
            case, created = self._add(request, run, dataset)
        except AgentsError as error:
            self.message_user(request, gettext("No case was made. %s") % error, messages.WARNING)
            return HttpResponseRedirect(self.after_button(row))
        made = gettext("Made a case in the dataset “%s”. Now say what a good answer holds.")
        notice = made if created else gettext("This run is already a case in the dataset “%s”.")
        self.message_user(request, notice % case.dataset, messages.SUCCESS)
        if not self.may_view(request, Case, case):
            return HttpResponseRedirect(self.after_button(row))
        page = f"{self.admin_site.name}:agents_app_case_change"
        return HttpResponseRedirect(reverse(page, args=[case.pk]))

    @admin.action(description=_("Make cases of selected turns"), permissions=["make_case"])
    def make_cases(self, request: HttpRequest, chosen: Iterable[Any]) -> None:
        if not all(self.has_make_case_permission(request, row) for row in chosen):
            raise PermissionDenied

        def make(run: Run) -> None:
            case, created = self._add(request, run, None)
            if not created:
                raise Conflict(gettext("It is already in the dataset “%s”.") % case.dataset)
            if case.omissions:
                omitted.append(case)

        omitted: list[Case] = []
        done = ngettext_lazy(
            "Made %d case, in the dataset that is named after its agent.",
            "Made %d cases, each in the dataset that is named after its agent.",
        )
        refused = _("No case was made of %(row)s. %(reason)s")
        self.apply(request, map(_run_of, chosen), make, done=done, refused=refused)
        if omitted:
            notice = gettext("Cases that lack something of their run, as their pages say: %d.")
            self.message_user(request, notice % len(omitted), messages.WARNING)

    def _add(self, request: HttpRequest, run: Run, dataset: Dataset | None) -> tuple[Case, bool]:
        case, created = datasets.add_run(run, dataset)
        if created:
            entry = gettext("Made from %s.") % run
            self.admin_site.get_model_admin(Case).log_addition(request, case, entry)
        return case, created
