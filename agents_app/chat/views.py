"""The chat page. It is a shell: its script talks to the socket and the REST API."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any
from urllib.parse import urlencode

from django.conf import settings
from django.contrib.auth.decorators import login_not_required, login_required
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.middleware.csrf import get_token
from django.shortcuts import redirect, render, resolve_url
from django.urls import reverse
from django.utils.translation import get_language
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from agents_app.agents import hooks
from agents_app.agents.base import Agent
from agents_app.agents.model import site_endpoint
from agents_app.agents.registry import MAIN, describe, urls_of
from agents_app.api.authentication import csrf_header
from agents_app.auth import oauth, tenants, visitors
from agents_app.auth.access import offered_to
from agents_app.conf import conf
from agents_app.errors import AgentsError
from agents_app.models import AgentRecord, Memory, Visitor
from agents_app.services import schedules, signed_context
from agents_app.services.approvals import MAX_REASON_CHARS
from agents_app.services.conversations import MAX_TITLE_CHARS, draft
from agents_app.services.feedback import MAX_COMMENT_CHARS
from agents_app.services.validation import checked_tenant
from agents_app.tools.function import registered_tools

# What the browser's file dialog offers. Text may have any name, so it lifts the filter.
FILE_FILTERS = {"image": "image/*", "pdf": "application/pdf"}


@require_safe
@never_cache
@login_required
def chat(request: HttpRequest, agent: str = "", name: str = "") -> HttpResponse:
    tenant = request.GET.get("tenant")
    if tenant is None and not agent and (first := _only_in_a_tenant(request.user)):
        return redirect(f"{request.path}?{urlencode({'tenant': first})}")
    try:
        context = widget_context(request.user, agent, name, tenant or "")
    except AgentsError as error:
        raise Http404(str(error)) from None
    context["tenants"] = sorted(tenants.names_of(request.user).items(), key=itemgetter(1))
    context["tenant_name"] = dict(context["tenants"]).get(tenant, "")
    context["outside_tenants"] = context["tenants"] and offered_to(request.user, "").exists()
    context["has_grants"] = oauth.grants_of(request.user).exists()
    return render(request, "agents_app/chat/page.html", context)


@login_not_required
@require_safe
@never_cache
def session(request: HttpRequest) -> JsonResponse:
    """Who is signed in now, and their CSRF token, for a page that has outlived its session."""
    if not request.user.is_authenticated:
        return JsonResponse({"user": None})
    return JsonResponse({"user": str(request.user.pk), "csrfToken": get_token(request)})


def _only_in_a_tenant(user: Any) -> str | None:
    """Where to begin, for a user who has no agent outside their tenants."""
    keys = sorted(tenants.tenants_of(user))
    if not keys or offered_to(user, "").exists():
        return None
    return next((key for key in keys if offered_to(user, key).exists()), None)


def widget_context(
    user: Any,
    slug: str = "",
    name: str = "",
    tenant: str = "",
    context: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """What ``agents_app/chat/widget.html`` needs, to open this conversation or else a new one."""
    opened = signed = None
    if slug:
        found = draft(user, slug, name, tenant, only_public=True)
        opened = {"agent": found.agent.slug, "name": name, "title": found.title}
        if context:
            signed = signed_context.sign(context, user.pk, found.agent_id, tenant)
    else:
        tenants.check_member(user, checked_tenant(tenant))
    page_url = reverse("agents_app:chat")
    visiting = isinstance(user, Visitor)
    records = [found.agent] if visiting else offered_to(user, tenant).order_by("slug")
    offered = [describe(record) for record in records]
    # Facts stay within their user's reach after ``remembers`` is turned off.
    facts = Memory.objects.none() if visiting else Memory.objects.filter(owner=user.pk)
    kept = {*facts.filter(tenant=tenant).values_list("agent__slug", flat=True).distinct()}
    agents = [
        {"slug": a.slug, "name": a.name, "description": a.description}
        | {"suggestedQuestions": [*map(str, a.suggested_questions)]}
        | {"remembers": a.remembers or a.slug in kept}
        | {"reminds": _sets_reminders(a, record)}
        | {"retriesSilence": _retries_silence(a)}
        for a, record in zip(offered, records, strict=True)
    ]
    filters = [FILE_FILTERS.get(kind, "") for kind in conf.FILE_KINDS]
    return {
        "agents": agents,
        "takes_files": bool(filters and conf.MAX_FILES_PER_MESSAGE) and not visiting,
        "accepted_files": ",".join(filters) if all(filters) else "",
        "demo": conf.DEMO,
        "max_title_chars": MAX_TITLE_CHARS,
        "max_reason_chars": MAX_REASON_CHARS,
        "max_comment_chars": MAX_COMMENT_CHARS,
        "config": {
            "agents": agents,
            "ownModels": [a.slug for a in offered if conf.DEMO and _has_own_model(a)],
            "user": str(user.pk),
            "hasReminders": not visiting and _has_reminders(user, tenant),
            "conversation": opened,
            "tenant": tenant,
            "signedContext": signed,
            "language": get_language() or "",
            "pageUrl": page_url,
            "pageQuery": f"?{urlencode({'tenant': tenant})}" if tenant else "",
            "apiUrl": reverse("agents_app:api-root"),
            "socketUrl": conf.SOCKET_URL or page_url.removesuffix("chat/") + "agents/",
            "sessionUrl": reverse("agents_app:chat-session"),
            "loginUrl": resolve_url(settings.LOGIN_URL),
            "csrfHeader": csrf_header(),
            "maxMessageChars": conf.MAX_MESSAGE_CHARS,
            "maxTitleChars": MAX_TITLE_CHARS,
            "maxFileBytes": conf.MAX_FILE_BYTES,
            "maxFiles": conf.MAX_FILES_PER_MESSAGE,
            **(_for_visitors(found.agent.slug, name, tenant) if visiting else {}),
        },
    }


def _for_visitors(slug: str, name: str, tenant: str) -> dict[str, Any]:
    return {
        "user": "",  # The script asks.
        "invitation": visitors.invite(slug, name, tenant),
        "visitorUrl": reverse("agents_app:visitor"),
        "maxMessageChars": min(conf.MAX_MESSAGE_CHARS, conf.VISITOR_MESSAGE_CHARS),
    }


def _sets_reminders(agent: Agent, record: AgentRecord) -> bool:
    added = (registered_tools[path] for path in record.tools if path in registered_tools)
    return any(tool.name == "schedule_message" for tool in (*agent.tools, *added))


def _has_reminders(user: Any, tenant: str) -> bool:
    live = schedules.schedules_for(user).filter(tenant=tenant, status__in=schedules.LIVE)
    return live.exclude(prompt="").exists()


def _retries_silence(agent: Agent) -> bool:
    return bool(conf.STALL_TIMEOUT if agent.stall_timeout is None else agent.stall_timeout)


def _has_own_model(agent: Agent) -> bool:
    """One that chooses its model for each turn may not be scripted, so it counts."""
    chooses = hooks.defines(agent.slug, "get_model")
    return chooses or urls_of(agent)[MAIN] != site_endpoint().base_url
