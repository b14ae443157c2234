"""All that a visitor reaches besides the socket. What is personal is here, and not in the page."""

from uuid import UUID

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponseBase, JsonResponse
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods, require_safe

from agents_app.auth import origins, visitors
from agents_app.auth.access import check_still_open, get_agent
from agents_app.errors import AgentsError, Conflict, Forbidden, Gone, NotFound
from agents_app.files import storage
from agents_app.files.downloads import untrusted
from agents_app.models import Attachment, Visitor
from agents_app.services.conversations import find_conversation
from agents_app.services.skills import output_for_visitor
from agents_app.usage.visitors import admit_action


@csrf_exempt  # A cached page can hold no token, so the origin is checked instead.
@login_not_required
@never_cache
@require_http_methods(["GET", "POST"])
def visit(request: HttpRequest) -> JsonResponse:
    """GET says which visitor this browser is, and stores nothing. POST makes it one."""
    try:
        return JsonResponse(_visit(request))
    except AgentsError as error:
        return _refusal(error)


def _refusal(error: AgentsError) -> JsonResponse:
    return JsonResponse({"error": {"code": error.code, "message": str(error)}}, status=error.status)


def _visit(request: HttpRequest) -> dict[str, object]:
    agent, name, tenant = (request.GET.get(key, "") for key in ("agent", "name", "tenant"))
    visitors.check_invitation(request.GET.get("invitation", ""), agent, name, tenant)
    if request.user.is_authenticated:
        raise Conflict(_("You have signed in. Reload the page to carry on."))
    address = request.META.get("REMOTE_ADDR", "")
    visitor = visitors.in_session(request.session, tenant, address)
    if request.method == "POST" and visitor is None:
        if not origins.is_own(request.headers.get("Origin", ""), request.get_host()):
            raise Forbidden(_("Pages from this address may not connect."))
        visitor = Visitor(visitors.new_key(), tenant, visitors.address_key(address))
        get_agent(visitor, agent, tenant)
        admit_action(visitor)
        request.session[visitors.SESSION_KEY] = visitor.key
    if visitor is None:
        return {"visitor": None, "started": False}
    started = find_conversation(visitor, agent, name, tenant) is not None
    return {"visitor": visitors.public_id(visitor), "started": started}


@login_not_required
@never_cache
@require_safe
def attachment(request: HttpRequest, pk: UUID) -> HttpResponseBase:
    """A file that a tool has made in one of the visitor's conversations."""
    try:
        found = _attachment_of(request.session.get(visitors.SESSION_KEY), pk)
        if (data := storage.read(found)) is None:
            raise Gone(_("The file is no longer in storage."))
    except AgentsError as error:
        return _refusal(error)
    return untrusted(data, found.filename, found.media_type, show=found.is_image)


@login_not_required
@never_cache
@require_safe
def script_output(request: HttpRequest, pk: UUID) -> HttpResponseBase:
    """A file that a skill's script has put out in one of the visitor's conversations."""
    try:
        return untrusted(*output_for_visitor(request.session.get(visitors.SESSION_KEY), pk))
    except AgentsError as error:
        return _refusal(error)


def _attachment_of(key: str | None, pk: UUID) -> Attachment:
    kept = Attachment.objects.filter(pk=pk, conversation__deleted_at=None)
    found = kept.filter(conversation__visitor=key).first() if key else None
    if found is None or (home := found.conversation) is None:
        raise NotFound(_("There is no such file."))
    check_still_open(home.user, home.agent, home.tenant)
    return found
