"""The production settings, against real servers that go away and come back."""

import pytest

from benchmarks.stack import wait_until
from tests.stack.fixtures import sign_in

FILL_POOL_THEN_QUERY = """
import pathlib, time
from django.db import connection
connection.pool.open()
held = [connection.pool.getconn() for _ in range(connection.pool.max_size)]
for each in held:
    connection.pool.putconn(each)
print("pool is full")
while not pathlib.Path({go!r}).exists():
    time.sleep(0.05)
connection.cursor().execute("SELECT 1")
"""


def test_signing_in_works_over_plain_http(stack, page):
    stack.start_web()
    failures = []
    page.on("response", lambda response: response.status >= 400 and failures.append(response.url))
    sign_in(page, stack.url, "alice", stack.user("alice"))
    page.wait_for_url("**/chat/**")
    assert failures == []


def test_the_first_query_after_a_database_restart_succeeds(stack):
    go = stack.folder / "go"
    script = FILL_POOL_THEN_QUERY.format(go=str(go))
    process = stack.spawn("shell", "manage.py", "shell", "--command", script)
    process.wait_ready(lambda: "pool is full" in process.log)
    stack.postgres.crash()
    stack.postgres.start()
    go.touch()
    assert process.wait() == 0


def test_a_worker_warns_of_a_small_pool_and_outlasts_redis(stack):
    worker = stack.start_worker("--concurrency", "2")
    assert "can run only 2 turns at once" in worker.log
    stack.redis.stop()
    wait_until(lambda: "Trying again" in worker.log)
    with pytest.raises(RuntimeError, match="OperationalError"):
        stack.manage("shell", "-c", "import agentsite; agentsite.celery_app.send_task('none')")
    stack.redis.start()
    stack.manage("shell", "-c", "import agentsite; agentsite.celery_app.send_task('probe')")
    wait_until(lambda: "unregistered task of type 'probe'" in worker.log)
    assert worker.terminate() == 0
