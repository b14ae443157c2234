from agents_app.engine import log
from agents_app.models import LogBatch, Run


def logged():
    """The entries of every log, folded or not."""
    return [entry for pk in Run.objects.values_list("pk", flat=True) for entry in log.read(pk)]


def drop_logs():
    LogBatch.objects.all().delete()
    Run.objects.update(folded_log=None)
