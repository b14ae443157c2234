"""One attempt at one run, from its claim to giving up the lease."""

import logging

from agents_app import clock
from agents_app.db.connections import is_outage
from agents_app.models import Cause
from agents_app.sender import Sender

from . import deploys, isolation, origin, recovery, transitions
from .faults import masked
from .kinds import Failure, NotDeployed, kind_of
from .lease import Interrupted, Lease, LeaseLost

logger = logging.getLogger(__name__)


def execute(lease: Lease, *, here: bool = False) -> None:
    """If even the outcome cannot be stored, the sweep finds the run without a holder.

    A run that may be killing its workers is executed in another process, unless ``here``.
    """
    try:
        with origin.acting_for(lease.run), Sender.from_json(lease.run.sender).active():
            _store(lease, _attempt(lease, here=here))
    except LeaseLost:
        logger.info("Run %s is no longer this worker's to write.", lease.run.id)
    finally:
        lease.lose()


def _store(lease: Lease, outcome: Interrupted | Failure | NotDeployed | None) -> None:
    if outcome and lease.has_output:
        # Apart, since a commit that carries output cannot be tried again after an outage.
        lease.commit_patiently(lambda _change: None)
    match outcome:
        case Interrupted() as interruption:
            at = clock.now()  # storing it may have to wait out an outage
            lease.commit_patiently(lambda change: recovery.interrupt(change, interruption, at))
        case Failure() as failure:
            lease.commit_patiently(lambda change: transitions.fail(change, failure))
        case NotDeployed() as missing:
            lease.commit_patiently(lambda change: deploys.await_deploy(change, missing))


def _attempt(lease: Lease, *, here: bool) -> Interrupted | Failure | NotDeployed | None:
    try:
        if here or not isolation.isolate(lease):
            kind_of(lease.run).execute(lease)
    except Interrupted as interruption:
        return interruption
    except Exception as error:
        if is_outage(error):
            logger.warning("Run %s lost the database. %s", lease.run.id, masked(repr(error)))
            return Interrupted(Cause.DATABASE)
        if isinstance(error, Failure | NotDeployed):
            return error
        return Failure.unexpected(error, lease.run.kind)
    return None
