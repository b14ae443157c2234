"""Reports what happens to runs, as a log record and a signal."""

import logging
from functools import partial
from typing import Any

from django.db import transaction

from agents_app.cleaning import to_json
from agents_app.conf import conf
from agents_app.fairness import Share
from agents_app.models import Run
from agents_app.signals import event

from . import runner

logger = logging.getLogger("agents_app.events")

WARNINGS = (":failed", ":exhausted", ":stalled")


def emit(name: str, run: Run | None, **details: Any) -> None:
    if run and run.is_trial:
        return  # A receiver would take it for a real turn's.
    about = run.event_fields if run else {"run_id": None, "request_id": None}
    transaction.on_commit(partial(_deliver, name, about | details))


def _deliver(name: str, payload: dict[str, Any]) -> None:
    level = logging.WARNING if name.endswith(WARNINGS) else logging.INFO
    logger.log(level, "%s %s", name, to_json(payload), extra={"event": name, "payload": payload})
    if event.has_listeners(Run):
        # As one share, so that receivers hear events in order.
        send = partial(event.send_robust, Run, name=name, payload=payload)
        runner.start(send, runner.Lane.EVENT, timeout=conf.HOOK_TIMEOUT, share=Share())
