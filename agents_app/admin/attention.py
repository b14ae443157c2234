"""What is waiting for staff. Each count is of the list that it links to, as this user sees it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.contrib import admin
from django.db.models import Model, Q
from django.http import HttpRequest
from django.utils.translation import ngettext_lazy

from agents_app.models import Approval, Feedback, HandOver, Incident, McpServer, Schedule
from agents_app.models.feedback import UNHANDLED
from agents_app.models.schedules import FAILING

MAX_COUNT = 1000


@dataclass(frozen=True)
class Concern:
    model: type[Model]
    rows: Q
    query: str
    """Makes the model's list show those rows."""
    text: Any


CONCERNS = (
    Concern(
        HandOver,
        Q(waiting=True),
        "state=waiting",
        ngettext_lazy("%(n)s hand-over awaits a reply", "%(n)s hand-overs await a reply", "count"),
    ),
    Concern(
        Approval,
        Q(status=Approval.Status.PENDING),
        "status__exact=pending",
        ngettext_lazy("%(n)s pending approval", "%(n)s pending approvals", "count"),
    ),
    Concern(
        Incident,
        Q(acknowledged_at=None),
        "acknowledged=no",
        ngettext_lazy("%(n)s unacknowledged incident", "%(n)s unacknowledged incidents", "count"),
    ),
    Concern(
        Feedback,
        UNHANDLED,
        "score__exact=-1&handled=no",
        ngettext_lazy("%(n)s bad rating to deal with", "%(n)s bad ratings to deal with", "count"),
    ),
    Concern(
        Schedule,
        FAILING,
        "failing=yes",
        ngettext_lazy("%(n)s failing schedule", "%(n)s failing schedules", "count"),
    ),
    Concern(
        McpServer,
        Q(state=McpServer.State.FAILED, enabled=True),
        "state__exact=failed&enabled__exact=1",
        ngettext_lazy("%(n)s failing MCP server", "%(n)s failing MCP servers", "count"),
    ),
)


def links(
    site: admin.AdminSite, request: HttpRequest, lists: dict[str, str]
) -> Iterator[tuple[str, str, str]]:
    """A model's name, a text and an address for each concern that has rows, at one query each.

    ``lists`` has the address of each list that the user may view, by its model's name.
    """
    for concern in CONCERNS:
        name = concern.model.__name__
        if not (lists.get(name) and site.is_registered(concern.model)):
            continue
        rows = site.get_model_admin(concern.model).get_queryset(request).filter(concern.rows)
        if count := len(rows.order_by().values_list("pk")[: MAX_COUNT + 1]):
            shown = f"{MAX_COUNT}+" if count > MAX_COUNT else count
            text = concern.text % {"count": count, "n": shown}
            yield name, text, f"{lists[name]}?{concern.query}"
