"""Where a run's time went. It is drawn from rows alone, so it outlives the log."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils.translation import gettext as _

from agents_app import clock
from agents_app.models import Approval, Attempt, Run
from agents_app.turns.requests.reading import Sent

from .display import duration, seconds
from .model_requests import OUTCOMES, label_of

MAX_BARS = 300
MIN_WIDTH = 0.5  # of 100


class Span(NamedTuple):
    start: datetime
    end: datetime | None
    label: str
    state: str
    request: int | None = None
    child: Run | None = None


@dataclass(frozen=True)
class Bar:
    span: Span
    x: float
    width: float
    offset: str
    duration: str


@dataclass(frozen=True)
class Waterfall:
    bars: list[Bar]
    left_out: int


def draw(run: Run, requests: Sequence[Sent]) -> Waterfall:
    end = run.ended_at or clock.now()
    attempts = list(Attempt.objects.filter(incident__run=run).order_by("detected_at"))
    spans = [
        Span(run.created_at, run.started_at, _("Waiting in the queue"), "queued"),
        *_requests(requests, attempts),
        *_calls(run),
        *(
            Span(
                a.detected_at, a.started_at, _("Recovery: %s") % a.get_cause_display(), "exhausted"
            )
            for a in attempts
        ),
        *_children(run),
    ]
    spans.sort(key=lambda span: span.start)
    total = max((end - run.created_at).total_seconds(), 0.001)
    bars = []
    for span in spans[:MAX_BARS]:
        # A sub-agent in the background may outlast the run, and its bar then stops at the edge.
        until = span.end or (clock.now() if span.child else end)
        before, lasted = (span.start - run.created_at), (until - span.start).total_seconds()
        x = min(max(0, 100 * before.total_seconds() / total), 100 - MIN_WIDTH)
        width = min(max(MIN_WIDTH, 100 * lasted / total), 100 - x)
        offset = duration(run.created_at, span.start)
        bars.append(Bar(span, round(x, 2), round(width, 2), offset, seconds(max(0, lasted))))
    return Waterfall(bars, len(spans) - len(bars))


def _requests(requests: Sequence[Sent], attempts: Sequence[Attempt]) -> Iterator[Span]:
    for sent in requests:
        if sent.seconds is None:  # Its worker died, and it is drawn up to when that was noticed.
            end = next((a.detected_at for a in attempts if a.detected_at >= sent.started_at), None)
        else:
            end = sent.started_at + timedelta(seconds=sent.seconds)
        state, outcome = OUTCOMES[sent.outcome]
        if sent.outcome == "completed":
            yield Span(sent.started_at, end, label_of(sent), "running", sent.number)
        else:
            state = state if sent.outcome == "running" else "failed"
            yield Span(sent.started_at, end, f"{label_of(sent)}, {outcome}", state, sent.number)


def _calls(run: Run) -> Iterator[Span]:
    for call in run.tool_calls.defer("arguments", "output", "resumption"):
        label = _("Tool %(name)s, %(status)s") % {
            "name": call.name,
            "status": call.get_status_display(),
        }
        if call.for_client:
            label = _("Waiting for the browser: %s") % call.name
            yield Span(call.started_at or call.created_at, call.settled_at, label, "waiting")
        elif start := call.started_at or call.settled_at:
            yield Span(start, call.settled_at, label, call.status)
    asked = Approval.objects.filter(call__run=run)
    for name, start, decided, settled in asked.values_list(
        "call__name", "created_at", "decided_at", "call__settled_at"
    ):
        yield Span(start, decided or settled, _("Waiting for a person: %s") % name, "waiting")


def _children(run: Run) -> Iterator[Span]:
    if run.has_children:
        rows = run.children.select_related("agent").defer("input", "checkpoint", "output")
        for child in rows:
            label = _("Sub-agent %s") % (child.agent or child)
            yield Span(child.created_at, child.ended_at, label, child.status, child=child)
