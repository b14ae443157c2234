"""Asking before a button or a list action does what cannot be undone."""

from typing import Any

from django.http import HttpRequest

from skills_app.admin_guards.submissions import PAGE_ID

TEMPLATE = "admin/agents_app/confirmation.html"
CONFIRMED = "_confirmed"
MAX_LISTED = 20


def is_due(request: HttpRequest) -> bool:
    """Only of a person: a POST that came from no page of ours was no slip of the hand."""
    return PAGE_ID in request.POST and CONFIRMED not in request.POST


def fields_to_repeat(request: HttpRequest) -> list[tuple[str, Any]]:
    sent = [
        (name, value)
        for name, values in request.POST.lists()
        if name not in (PAGE_ID, "csrfmiddlewaretoken")
        for value in values
    ]
    return [*sent, (CONFIRMED, "yes")]
