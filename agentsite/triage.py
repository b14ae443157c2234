"""The demo's workflow: an agent sorts a ticket, a person reviews that, and it is recorded once."""

from datetime import timedelta
from typing import Any, Literal

from django.contrib.admin.models import CHANGE, LogEntry
from pydantic import BaseModel, Field

from agents_app import Steps, StepTimeout, workflow
from agents_app.models import Run


class Triage(BaseModel):
    team: Literal["billing", "shipping", "technical", "general"]
    urgent: bool
    summary: str


class Review(BaseModel):
    approved: bool = Field(description="Whether the ticket goes to the team that was chosen.")


@workflow
def triage_ticket(step: Steps, ticket: str) -> dict[str, Any]:
    """Sorts a support ticket, and waits up to a day for a person to review that."""
    prompt = f"Triage this support ticket.\n\n<ticket>{ticket}</ticket>"
    triage = step.prompt("classify", "assistant", prompt, output=Triage, timeout=300)
    try:
        review = step.wait_for_event("review", timeout=timedelta(days=1), payload=Review)
    except StepTimeout:
        outcome = "escalated"
    else:
        outcome = "assigned" if review.approved else "rejected"
    note = f"Ticket {outcome} ({triage.team}): {triage.summary}"
    step.do("record", lambda: record(step.run, note), atomic=True)
    return {"outcome": outcome, **triage.model_dump()}


def record(run: Run, note: str) -> str:
    """The demo has no table of tickets, so the run's history in the admin stands in for one."""
    LogEntry.objects.log_actions(run.owner_id, [run], CHANGE, note)  # type: ignore[arg-type]
    return note
