"""For rows that staff act on, but neither edit nor delete."""

from collections.abc import Callable, Iterable
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext as _

from agents_app.errors import AgentsError

from .base import RecordAdmin

MAX_REFUSALS = 10


class ActionAdmin(RecordAdmin):
    """Each operation is a list action, and a button that posts to ``ID/OPERATION/``."""

    deletes_in_bulk = False

    # These rows go only with their conversation, or by retention. ``has_delete_permission`` stays
    # as it is, because Django also asks it before deleting a user.
    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        raise PermissionDenied

    def after_button(self, obj: Any) -> str:
        return self.address("change", obj.pk)

    def button(self, name: str, action: Callable[[HttpRequest, Any], None]) -> URLPattern:
        def press(request: HttpRequest, obj: Any) -> HttpResponse:
            action(request, [obj])
            return HttpResponseRedirect(self.after_button(obj))

        return self.post_route(name, press, self.has_view_permission)

    def check_may_change(self, request: HttpRequest, rows: Iterable[Any]) -> None:
        if not all(self.has_change_permission(request, row) for row in rows):
            raise PermissionDenied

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
