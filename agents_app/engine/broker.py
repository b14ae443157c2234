"""What kind of broker carries the wake-ups."""

from . import wakeups


def reaches_other_processes() -> bool:
    """False in embedded mode, where messages never leave the process that sent them."""
    return not str(wakeups.celery_app.conf.broker_url).startswith("memory:")
