"""Real workers, PostgreSQL and Redis. No retry is allowed, so spending one would fail the job."""

import signal
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import psycopg

from benchmarks.stack import wait_until

CODE = "--include=tests.schedules.jobs"
PREPARE = """
import tests.schedules.jobs
from django.contrib.auth.models import User
from agents_app import schedule
ada = User.objects.create_user("ada")
for until in {gates!r}:
    given = dict(method="work", payload=dict(until=until), conversation="c", delay=604800)
    print(schedule(ada, "janitor", **given).id)
"""


def test_schedules_fire_once_through_deploys_and_outages(stack):
    def due(ids, seconds=0):
        moment = f"now() + interval '{seconds} seconds'"
        update = f"UPDATE agents_app_schedule SET due_at = {moment}, next_at = {moment}"
        stack.sql(f"{update} WHERE id = ANY(%s)", ids)

    def runs(pk, columns="status"):
        return stack.sql(f"SELECT {columns} FROM agents_app_run WHERE schedule_id = %s", pk)

    def keys(pk):
        return [key for (key,) in stack.sql("SELECT note FROM shop_effect WHERE key = %s", pk.hex)]

    def finisher(pk):
        wait_until(lambda: any(ended for (ended,) in runs(pk, "ended_at")), 60)
        ((status, pid),) = runs(pk, "status, output")
        assert status == "completed"
        return int(pid)

    stack.env |= {"AGENTS_SCHEDULE_RETRIES": "0", "AGENTS_SHUTDOWN_GRACE": "0.5"}
    deployed, restarted = stack.folder / "deployed", stack.folder / "restarted"
    script = PREPARE.format(gates=[str(deployed), str(restarted), *[""] * 24])
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(stack.start_worker)
        printed = stack.manage("shell", "-v0", "-c", script)
    old = starting.result()
    drained, cut_off, early, unrung, held_up, free, owned, unowned, *many = map(
        UUID, printed.split()
    )

    # Code that is not deployed yet.
    due([early])
    wait_until(lambda: runs(early) == [("waiting",)])
    old.kill()
    with ThreadPoolExecutor() as pool:
        workers = {worker.pid: worker for worker in pool.map(stack.start_worker, [CODE] * 2)}
    assert finisher(early) in workers
    assert (len(keys(early)), runs(early, "attempts")) == (1, [(0,)])

    # Two sweeps go for the same rows.
    due(many, 0.8)
    assert {finisher(pk) for pk in many} <= workers.keys()
    assert [len(keys(pk)) for pk in many] == [1] * len(many)

    # A locked conversation delays its own schedules, and no others.
    stack.sql("UPDATE agents_app_schedule SET conversation_id = NULL WHERE id = %s", free)
    with psycopg.connect(stack.postgres.url(stack.database)) as holder:
        holder.execute("SELECT 1 FROM agents_app_conversation FOR UPDATE")
        due([held_up])
        due([free], 0.3)
        finisher(free)
        assert not runs(held_up)
    finisher(held_up)

    # So does a locked owner, whom the new run would name.
    stack.sql(
        "UPDATE agents_app_schedule SET owner_id = NULL, conversation_id = NULL WHERE id = %s",
        unowned,
    )
    with psycopg.connect(stack.postgres.url(stack.database)) as holder:
        holder.execute("SELECT 1 FROM auth_user FOR UPDATE")
        due([owned, unowned])
        wait_until(lambda: runs(unowned))
        assert not runs(owned)
    finisher(owned)
    finisher(unowned)

    # The database goes away under one job, and just before another's time.
    due([cut_off])
    wait_until(lambda: keys(cut_off))
    due([unrung], 0.5)
    stack.postgres.restart()
    restarted.touch()
    assert {finisher(cut_off), finisher(unrung)} <= workers.keys()
    assert (len(keys(cut_off)), len(set(keys(cut_off))), len(set(keys(unrung)))) == (2, 1, 1)

    # A job outlasts its draining worker's grace.
    due([drained])
    wait_until(lambda: keys(drained))
    ((pid,),) = runs(drained, "(SELECT pid FROM agents_app_worker WHERE id = worker_id)")
    workers.pop(pid).send(signal.SIGTERM)
    wait_until(lambda: len(keys(drained)) == 2)
    deployed.touch()
    assert finisher(drained) in workers
    assert (len(set(keys(drained))), runs(drained, "attempts")) == (1, [(0,)])
