"""What staff can do to a run, from its own pages or from those of its incidents."""

from collections.abc import Iterable
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import URLPattern
from django.utils.translation import gettext, ngettext, ngettext_lazy
from django.utils.translation import gettext_lazy as _

from agents_app.models import Conversation, Run, Status
from agents_app.services import incidents, runs
from agents_app.turns.submission import TURN

from .base import ActionAdmin


class RunOperations(ActionAdmin):
    actions: Any = ("retry_selected", "cancel_selected")
    confirmations = {"cancel": _("These runs stop for good. What they have done so far is kept.")}

    def has_operate_permission(self, request: HttpRequest, run: Run | None = None) -> bool:
        site = self.admin_site
        return site.is_registered(Run) and site.get_model_admin(Run).has_change_permission(
            request, run
        )

    def operations_context(self, request: HttpRequest, run: Run) -> dict[str, Any]:
        allowed = self.has_operate_permission(request, run)
        retryable = allowed and run.status == Status.FAILED and run.kind == TURN
        refusal = incidents.retry_refusal(run) if retryable else None
        again = incidents.retry_of(run)
        may_read = again and self.may_view(request, Conversation, again.conversation)
        return {
            "retried_as": again,
            "may_view_retry": again and self.may_view(request, Run, again),
            "retry_answer": incidents.answer_of(again) if again and may_read else "",
            "may_cancel": allowed and not run.ended,
            "may_retry": retryable and not refusal,
            "retry_refusal": None if again else refusal,
        }

    def get_urls(self) -> list[URLPattern]:
        return [
            self.button("retry", self.retry_selected),
            self.button("cancel", self.cancel_selected),
            *super().get_urls(),
        ]

    @admin.action(description=_("Cancel selected runs"), permissions=["operate"])
    def cancel_selected(self, request: HttpRequest, chosen: QuerySet[Any]) -> None:
        count = 0
        for run, obj in self._runs(request, chosen):
            if not run.ended and runs.cancel(run):
                self._log(request, run, obj, gettext("Cancelled."))
                count += 1
        if count:
            done = ngettext("Cancelled %d run.", "Cancelled %d runs.", count) % count
            self.message_user(request, done, messages.SUCCESS)
        else:
            self.message_user(request, _("Already ended: nothing to cancel."), messages.WARNING)

    @admin.action(description=_("Retry selected turns"), permissions=["operate"])
    def retry_selected(self, request: HttpRequest, chosen: QuerySet[Any]) -> None:
        found = dict(self._runs(request, chosen))

        def retry(run: Run) -> None:
            self._log(request, run, found[run], gettext("Retried as %s.") % incidents.retry(run))

        done = ngettext_lazy("Retried %d turn.", "Retried %d turns.")
        self.apply(request, found, retry, done=done, refused=_("Did not retry %(row)s. %(reason)s"))

    def _runs(self, request: HttpRequest, chosen: Iterable[Any]) -> list[tuple[Run, Any]]:
        """Each run once. Last first, so that stopping one turn does not start the next."""
        found = {obj if isinstance(obj, Run) else obj.run: obj for obj in chosen}
        if not all(self.has_operate_permission(request, run) for run in found):
            raise PermissionDenied
        return sorted(found.items(), key=lambda pair: pair[0].created_at, reverse=True)

    def _log(self, request: HttpRequest, run: Run, obj: Any, message: str) -> None:
        for changed in {run, obj}:
            self.log_change(request, changed, message)
