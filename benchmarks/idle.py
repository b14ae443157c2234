"""Measures the CPU time of an idle site, without and then with runs that wait for approval.

``python -m benchmarks.idle`` reads other processes' CPU clocks, so it needs Linux.
"""

import argparse
import os
import statistics
import sys
import time
from typing import Any

from agents_app.testing import Call, Reply, ScriptedModel
from benchmarks.stack import Postgres, Stack, wait_until
from benchmarks.stack.cpu import cpu_seconds

TOLERANCE = 0.005  # Of one core.
SETTLE_SECONDS = 3


def _fresh(column: str) -> str:
    return f"md5({column}::text || n)::uuid"


def _with_fresh_call(column: str) -> str:
    call = "(SELECT id FROM agents_app_toolcall)"
    return f"replace({column}, {call}, md5({call} || n))"


# What differs in the nth copy of each row. The call is copied after the rows that mention it.
COPIES = {
    "conversation": {"id": _fresh("id"), "name": "name || n"},
    "run": {"id": _fresh("id"), "conversation_id": _fresh("conversation_id")},
    "message": {
        "conversation_id": _fresh("conversation_id"),
        "run_id": _fresh("run_id"),
        "uid": f"CASE role WHEN 'assistant' THEN {_fresh('run_id')}::text ELSE uid END",
        "parts": _with_fresh_call("parts"),
    },
    "logbatch": {"run_id": _fresh("run_id"), "entries": _with_fresh_call("entries")},
    "toolcall": {"id": "md5(id || n)", "run_id": _fresh("run_id")},
    "approval": {"id": _fresh("id"), "call_id": "md5(call_id || n)"},
}


def respond(body: dict[str, Any]) -> Reply:
    if body["messages"][-1]["content"] == "Ask.":
        return Reply(calls=[Call("approved", label="idle", seconds=0)])
    return Reply("Done.")


def copy_rows(stack: Stack, times: int) -> None:
    for model, changes in COPIES.items():
        table = f"agents_app_{model}"
        columns = stack.sql(
            "SELECT column_name FROM information_schema.columns"
            " WHERE table_name = %s AND is_identity = 'NO'",
            table,
        )
        values = {f'"{name}"': changes.get(name, f'"{name}"') for (name,) in columns}
        stack.sql(
            f"INSERT INTO {table} ({', '.join(values)}) SELECT {', '.join(values.values())}"
            f" FROM {table}, generate_series(1, %s) n",
            times,
        )


def rows_read(stack: Stack) -> int:
    query = "SELECT tup_returned FROM pg_stat_database WHERE datname = %s"
    return int(stack.postgres.sql(query, stack.database)[0][0])


def measure(stack: Stack, pids: dict[str, int], seconds: float, samples: int) -> float:
    """Print each sample, and return the median share of one core."""
    [(waiting,)] = stack.sql("SELECT count(*) FROM agents_app_run WHERE status = 'waiting'")
    stack.sql("VACUUM ANALYZE")  # Or autovacuum would do it during a sample.
    stack.sql("CHECKPOINT")
    time.sleep(SETTLE_SECONDS)
    totals = []
    for _ in range(samples):
        rows = rows_read(stack)
        before = {name: cpu_seconds(pid) for name, pid in pids.items()}
        time.sleep(seconds)
        spent = {name: cpu_seconds(pid) - before[name] for name, pid in pids.items()}
        totals.append(sum(spent.values()))
        parts = ", ".join(f"{name} {value * 1000:.0f}" for name, value in spent.items())
        print(
            f"{waiting} waiting: {totals[-1] * 1000:.0f} ms in {seconds:g} s ({parts});"
            f" {rows_read(stack) - rows} rows read; load average {os.getloadavg()[0]:.1f}",
            flush=True,
        )
    return statistics.median(totals) / seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=15, help="of each sample")
    parser.add_argument("--samples", type=int, default=3)
    options = parser.parse_args()
    if min(options.runs, options.seconds, options.samples) < 1:
        parser.error("--runs, --seconds and --samples must be at least 1")
    with (
        ScriptedModel(respond=respond) as model,
        Postgres() as postgres,
        Stack(postgres, settings="benchmarks.churn.settings") as stack,
    ):
        stack.env.update(
            AGENTS_MODEL="scripted",
            OPENAI_BASE_URL=model.base_url,
            CHURN_LEDGER=str(stack.folder / "ledger"),
        )
        assert postgres.process
        assert stack.redis.process
        pids = {
            "worker": stack.start_worker().pid,
            "web": stack.start_web().pid,
            "PostgreSQL": postgres.process.pid,
            "Redis": stack.redis.process.pid,
        }
        api = stack.api()
        api.wait(api.submit("churn", "Warm up.", "first")["id"], "completed")
        stack.sql("TRUNCATE agents_app_conversation CASCADE")
        without = measure(stack, pids, options.seconds, options.samples)

        api.wait(api.submit("churn", "Ask.")["id"], "waiting")
        # Or every copy would have to be indexed for search, which is not the cost of waiting.
        wait_until(lambda: not stack.sql("SELECT 1 FROM agents_app_message WHERE terms IS NULL"))
        copy_rows(stack, options.runs - 1)
        added = measure(stack, pids, options.seconds, options.samples) - without

        # The copies count only if the engine takes them for real.
        approval = api.http.get("approvals/", params={"status": "pending"}).json()["results"][0]
        api.http.post(f"approvals/{approval['id']}/", json={"approved": True}).raise_for_status()
        if (run := api.wait(approval["run"]))["status"] != "completed":
            raise RuntimeError(f"A copy did not finish once it was approved: {run}")
    print(f"Idle: {without:.2%} of one core. The waiting runs add {added:+.2%}.")
    return int(added > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
