"""An evaluation on real workers."""

import json
import threading

from agents_app.testing import Call, Reply
from benchmarks.stack import wait_until

START = """
from django.contrib.auth.models import User
from agents_app.models import AgentRecord, Case
from agents_app.services import evaluations
paid = [dict(tool="refund", arguments=dict(key={key!r}), result="refunded once")]
alice = User.objects.get(username="alice")
cases = [Case(input=text, user=alice, recorded_calls=paid) for text in {questions!r}]
print(evaluations.start(AgentRecord.objects.get(slug="cashier"), cases, concurrency=1).pk)
"""


def test_a_recorded_refund_pays_nothing_though_its_worker_is_killed(cluster, script):
    go = threading.Event()
    cluster.cleanup.callback(go.set)
    refund = [Call("refund", key=cluster.name)]
    finished = script.question(refund, "Refunded.")
    cut = script.question(refund, Reply("Refunded.", hold=(0, go)), refund, "Refunded.")
    cluster.workers(2)
    cluster.chat()  # which makes the user
    code = START.format(key=cluster.name, questions=[finished, cut])
    pk = cluster.stack.manage("shell", "--command", code).splitlines()[-1]

    def trials(column):
        query = f"SELECT {column} FROM agents_app_trial WHERE evaluation_id = %s ORDER BY position"
        return [value for (value,) in cluster.sql(query, pk)]

    wait_until(lambda: len(script.requests[cut]) == 2, 60)
    cluster.holder(str(trials("run_id")[1])).kill()

    status = "SELECT status FROM agents_app_evaluation WHERE id = %s"
    wait_until(lambda: cluster.sql(status, pk) == [("completed",)], 60)
    assert trials("answer") == ["Refunded."] * 2
    sources = [[call["source"] for call in json.loads(calls)] for calls in trials("calls")]
    assert sources == [["recorded"], ["recorded", "unrecorded"]]
    assert len(script.requests[finished]) == 2
    assert cluster.effects() == 0
