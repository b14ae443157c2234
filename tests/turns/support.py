"""Short ways to declare an agent, take a turn and look at what was stored."""

import uuid
from datetime import timedelta

from django.utils import timezone

from agents_app import Agent
from agents_app.engine import sweep, transitions, wakeups
from agents_app.engine.execution import execute
from agents_app.engine.lease import Lease
from agents_app.models import Cause, Message, Run
from agents_app.services.turns import submit
from agents_app.testing import run_until_idle


def declare(*tools, **attributes):
    """A new agent class. Returns its slug."""
    slug = f"test-{uuid.uuid4().hex[:8]}"
    type("Declared", (Agent,), {"slug": slug, "tools": list(tools), **attributes})
    return slug


def ask(user, agent, text="Hello", **options):
    run = submit(user, agent, text, **options).run
    run_until_idle()
    run.refresh_from_db()
    return run


def attempt(run):
    """One attempt as a worker makes it, with tools in threads. Needs ``transactional_db``."""
    with wakeups.muted():
        execute(Lease(transitions.claim(run.id, worker_id=0)))
    run.refresh_from_db()
    return run


def crash(run, *, after=0, cause=Cause.WORKER_LOST):
    """Claim the run, do nothing for ``after`` seconds, and be found dead by the sweep."""
    Run.objects.filter(pk=run.pk).update(due_at=timezone.now())
    transitions.claim(run.id, worker_id=0)
    sweep.take_over(Run.objects.filter(pk=run.pk), cause, timezone.now() + timedelta(seconds=after))
    run.refresh_from_db()


def answer_of(run):
    return Message.objects.get(run=run, role="assistant")


def tool_parts(run):
    return [part for part in answer_of(run).parts if "toolCallId" in part]


def tool_results(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def said(request):
    return [(message["role"], message["content"]) for message in request["messages"]]
