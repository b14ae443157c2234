import pytest

from benchmarks.stack import Stack
from tests.chat.support import script_fixture
from tests.stack.fixtures import SETTINGS, needing_programs

from .support import LEASE, Cluster

script = script_fixture("package")


@pytest.fixture(scope="package")
def shared_stack(postgres, script):
    """Starting a process takes seconds, so each test inherits those that the last one left."""
    env = script.env | {"AGENTS_LEASE_SECONDS": str(LEASE), "AGENTS_VIEWER_POLL_INTERVAL": "0.5"}
    with needing_programs(), Stack(postgres, settings=SETTINGS, env=env) as stack:
        stack.start_web()
        yield stack


@pytest.fixture
def cluster(shared_stack):
    cluster = Cluster(shared_stack)
    yield cluster
    cluster.restore()
