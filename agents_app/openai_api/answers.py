"""What a turn has come to, as a completion or as the reason why there is none."""

from functools import partial
from typing import Any
from urllib.parse import urlencode, urljoin

from django.db.models import Q, Sum
from django.urls import reverse
from django.utils.encoding import iri_to_uri
from django.utils.translation import gettext as _
from rest_framework.request import Request

from agents_app.cleaning import to_json
from agents_app.models import Approval, Message, Run, Status
from agents_app.turns.calls.waiting import open_questions
from agents_app.turns.cited import sources_of
from agents_app.turns.data import TurnInput
from agents_app.turns.finish_reasons import CONTENT_FILTER, HANDED_OVER, LENGTH, finish_reason_of
from agents_app.usage.limits import LIMIT_CODES

from .errors import TurnError

PREFIX = "chatcmpl-"
STATUSES = {
    "refused": 422,
    "model_refused": 422,
    "model_overflow": 400,
    "forbidden": 403,
    **{code: 429 for code in LIMIT_CODES if code != "no_price"},
}


def heading(run: Run, kind: str) -> dict[str, Any]:
    created, model = int(run.created_at.timestamp()), TurnInput.of(run).agent
    return {"id": f"{PREFIX}{run.id}", "object": kind, "created": created, "model": model}


def completion(request: Request, run: Run) -> dict[str, Any]:
    """Raises ``TurnError`` unless the turn has completed."""
    if run.status != Status.COMPLETED:
        raise _failure(run) if run.ended else _unfinished(request, run)
    text = run.output if isinstance(run.output, str | None) else to_json(run.output)
    reason = finish_reason_of(run)
    if reason == HANDED_OVER:
        notice = _("A person has taken over, and will reply at %s") % _page(request, run)
        if TurnInput.of(run).output and text is None:
            raise TurnError(422, reason, notice, run=str(run.id))
        if not TurnInput.of(run).output:
            text = f"{text}\n\n{notice}" if text else notice
    message: dict[str, Any] = {"role": "assistant", "content": text or "", "refusal": None}
    if annotations := _annotations(request, run, text or ""):
        message["annotations"] = annotations
    choice = {
        "index": 0,
        "message": message,
        "logprobs": None,
        "finish_reason": reason if reason in (LENGTH, CONTENT_FILTER) else "stop",
    }
    return {**heading(run, "chat.completion"), "choices": [choice], "usage": _usage(run)}


def _annotations(request: Request, run: Run, text: str) -> list[dict[str, Any]]:
    """One for each mention of a source. A source that the text does not name spans all of it."""
    answer = Message.objects.filter(run=run.id, role=Message.Role.ASSISTANT)
    sources, mentions = sources_of(answer.values_list("parts", flat=True).first() or [], text)
    named = {mention.source for mention in mentions}
    spans = [(mention.source, mention.start, mention.end) for mention in mentions]
    spans += [(source, 0, len(text)) for source in sources if source not in named]
    found = []
    for source, start, end in spans:
        if source.url:
            url = iri_to_uri(urljoin(request.build_absolute_uri("/"), source.url))
            cited = {"start_index": start, "end_index": end, "title": source.label, "url": url}
            found.append({"type": "url_citation", "url_citation": cited})
    return found


def _usage(run: Run) -> dict[str, Any]:
    """Of all its model requests, its sub-agents' included."""
    counts = {name: getattr(run, f"{name}_tokens") for name in ("input", "output", "cached")}
    if run.has_children:
        tree = Run.objects.filter(Q(pk=run.pk) | Q(root=run.pk))
        sums = tree.aggregate(*(Sum(f"{name}_tokens") for name in counts))
        counts = {name: sums[f"{name}_tokens__sum"] or 0 for name in counts}
    return {
        "prompt_tokens": counts["input"],
        "completion_tokens": counts["output"],
        "total_tokens": counts["input"] + counts["output"],
        "prompt_tokens_details": {"cached_tokens": counts["cached"]},
    }


def _failure(run: Run) -> TurnError:
    if run.status == Status.CANCELLED:
        return TurnError(422, "cancelled", _("The turn was stopped."), run=str(run.id))
    code = run.error_code or "failed"
    status = STATUSES.get(code, 502 if code.startswith("model_") else 500)
    return TurnError(status, code, run.error or _("The turn failed."), run=str(run.id))


def _unfinished(request: Request, run: Run) -> TurnError:
    url = partial(_url, request)
    details = {"run": str(run.id), "completion": f"{PREFIX}{run.id}"}
    later = _("GET %s gives the answer.") % url("openai-completion", details["completion"])
    asked = Approval.objects.filter(call__in=open_questions(run), status=Approval.Status.PENDING)
    approvals = [
        {"id": str(pk), "tool": tool, "url": url("approval-detail", pk)}
        for pk, tool in asked.order_by("created_at").values_list("id", "call__name")
    ]
    if not (approvals and run.status == Status.WAITING):
        message = _("The agent is still working, and will go on.")
        return TurnError(504, "still_running", f"{message} {later}", **details)
    page = _page(request, run)
    message = _(
        "The agent needs a person's approval to call %(tools)s, and waits for it. Decide at "
        '%(page)s or POST {"approved": true} or false to %(urls)s with your key. Then %(later)s '
        "Sending the request again would start another turn."
    ) % {
        "tools": ", ".join(f"“{approval['tool']}”" for approval in approvals),
        "page": page,
        "urls": " , ".join(approval["url"] for approval in approvals),
        "later": later,
    }
    # Not 409, which many clients repeat whatever they are told.
    return TurnError(422, "approval_required", message, approvals=approvals, page=page, **details)


def _page(request: Request, run: Run) -> str:
    assert run.conversation
    page = _url(request, "chat-conversation", run.conversation.agent.slug, run.conversation.name)
    return f"{page}?{urlencode({'tenant': run.tenant})}" if run.tenant else page


def _url(request: Request, name: str, *args: Any) -> str:
    return request.build_absolute_uri(reverse(f"agents_app:{name}", args=args))
