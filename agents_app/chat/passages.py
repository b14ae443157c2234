"""The page that a citation opens: a passage, among its neighbours."""

from uuid import UUID

from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from agents_app import markdown
from agents_app.auth import visitors
from agents_app.errors import NotFound
from agents_app.knowledge import searching
from agents_app.models import Document
from agents_app.services.knowledge import cited_document

NEIGHBOURS = 1
TEMPLATE = "agents_app/knowledge/passage.html"


@login_not_required
@never_cache
@require_safe
def passage(request: HttpRequest, document: UUID, digest: str) -> HttpResponse:
    visitor_key = request.session.get(visitors.SESSION_KEY, "")
    try:
        found = cited_document(request.user, visitor_key, document)
    except NotFound as error:
        if not request.user.is_authenticated:
            return redirect_to_login(request.get_full_path())
        return render(request, TEMPLATE, {"refusal": str(error)}, status=404)
    rows = searching.passages().filter(document=found).order_by("number")
    cited = rows.filter(digest=digest).values_list("number", flat=True).first()
    asked = request.GET.get("at", "")
    at = int(asked) if asked.isdecimal() and len(asked) < 8 else cited or 1
    shown = list(rows.filter(number__range=(at - NEIGHBOURS, at + NEIGHBOURS)))
    is_markdown = found.origin == Document.Origin.QUERYSET or found.key.lower().endswith(
        (".md", ".markdown", ".mdx")
    )
    step = 2 * NEIGHBOURS + 1
    context = {
        "document": found,
        "cited": cited,
        "passages": [(row, is_markdown and markdown.render(row.text)) for row in shown],
        "earlier": str(max(at - step, 0)) if at - NEIGHBOURS > 1 else "",
        "later": str(at + step) if rows.filter(number__gt=at + NEIGHBOURS).exists() else "",
    }
    return render(request, TEMPLATE, context)
