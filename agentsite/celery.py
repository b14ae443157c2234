"""The site's Celery app: ``celery -A agentsite worker`` needs no more flags."""

import os
from typing import Any

from celery import Celery, signals

from agentsite import collector

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "agentsite.settings")
# Celery would run the system checks, which load every view, and then discard what they find.
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")
collector.hold_off()

app = Celery("agentsite")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
# Celery's current app is per thread, and tasks are sent from many threads.
app.set_default()


@signals.worker_init.connect
def skip_worker_chatter(sender: Any, **kwargs: Any) -> None:
    """Workers coordinate through the database, and mingling delays each start by a second."""
    sender.options.update(without_mingle=True, without_gossip=True, without_heartbeat=True)


@signals.worker_ready.connect
@signals.worker_process_init.connect
def settle_collector(**kwargs: Any) -> None:
    collector.settle()
