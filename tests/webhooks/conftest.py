import threading

import pytest

from agents_app.engine import wakeups
from tests.admin.conftest import limited, page, root, shoot  # noqa: F401

from .support import Receiver


@pytest.fixture(autouse=True)
def _no_worker():
    with wakeups.muted():
        yield


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
