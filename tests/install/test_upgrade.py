"""What a release stored opens in this one, and the runs that it left unfinished carry on."""

import json
import shutil
import subprocess
from collections import Counter

import pytest

from agents_app.testing import Call, Fail, Reply
from benchmarks.stack import Stack, wait_until
from benchmarks.stack.sites import ROOT
from tests.chat.support import HALF, LOCATE, STORY, script_fixture
from tests.stack.fixtures import SETTINGS, needing_programs, unavailable
from tests.webhooks.conftest import receiver  # noqa: F401

RELEASES = ["a8c781e5c03a2aec238227eb5199fe3eadb1b2cf"]

INCLUDE = "--include=tests.install.routines"
# It runs in either release.
PRELUDE = """
import json
from importlib import import_module
from django.contrib.auth.models import User
from agents_app import schedule
from agents_app.engine import transitions
from agents_app.models import WebhookEndpoint
from agents_app.webhooks import signing
from tests.install.routines import *
alice, bob = (User.objects.get_or_create(username=name)[0] for name in ("alice", "bob"))
def announce():
    run = transitions.accept(kind="fiber", owner=bob, input={"name": "", "arguments": {}})
    return transitions.cancel(run.id)
"""
START = """
dict(
    fiber=stashing.start(dict(gate={gate!r}), user=alice).id,
    sleeping=sleeping.start(user=alice).id,
    listening=listening.start(user=alice).id,
    prompting=prompting.start(dict(question={question!r}), user=alice).id,
    exposed=import_module("agents_app.services.exposed").start_call(
        alice, "stamp_if_allowed", dict(key="exposed")
    ).id,
    method=schedule(alice, "porter", method="carry", payload=dict(gate={gate!r}), delay=0).id,
    prompt=schedule(alice, "cashier", {prompt!r}, conversation="scheduled", delay=0).id,
    later=schedule(alice, "cashier", {later!r}, conversation="later", delay=3600).id,
)
"""
REGISTER = "signing.register(WebhookEndpoint(url={url!r}, user=bob)), announce()"
DELIVERIES = "SELECT status, failures FROM agents_app_webhookdelivery ORDER BY created_at"

script = script_fixture("function")


@pytest.fixture(params=RELEASES, ids=lambda commit: commit[:7])
def released(request, postgres, script, tmp_path):
    tree = subprocess.run(["git", "archive", request.param], cwd=ROOT, capture_output=True)  # noqa: PLW1510
    if tree.returncode:
        unavailable("This checkout lacks the history of the releases")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=tree.stdout, check=True)
    (tmp_path / "tests/install").mkdir(exist_ok=True)
    shutil.copy(ROOT / "tests/install/routines.py", tmp_path / "tests/install")
    env = {"AGENTS_WEBHOOK_TIMEOUT": "300", "AGENTS_WEBHOOK_RETRY_DELAYS": "3600"}
    stack = Stack(postgres, settings=SETTINGS, env=script.env | env)
    stack.root = tmp_path
    with needing_programs(), stack:
        yield stack


def evaluate(stack, expression):
    code = f"{PRELUDE}print(json.dumps([{expression}], default=str))"
    return json.loads(stack.manage("shell", "-c", code).splitlines()[-1])[0]


@pytest.mark.timeout(400)
def test_an_upgrade_in_the_middle_of_everything(released, script, receiver):  # noqa: F811
    stack, api, gate = released, released.api(), released.folder / "gate"
    old_root, old = stack.root, [stack.start_web(), stack.start_worker(INCLUDE)]

    def ask(name, *answers):
        return api.submit("cashier", script.question(*answers), name, key=name)

    def messages(run):
        return api.http.get(f"conversations/{run['conversation_id']}/messages/").json()["results"]

    def question_of(run):
        return next(each for each in messages(run) if each["role"] == "user")["parts"][0]["text"]

    def run_of(schedule):
        query = "SELECT id::text FROM agents_app_run WHERE schedule_id = %s"
        wait_until(lambda: stack.sql(query, schedule), 60)
        [(run_id,)] = stack.sql(query, schedule)
        return run_id

    def approvals():
        return api.http.get("approvals/").json()["results"]

    def refund(key):
        return script.question(Call("refund", key=key), f"Refunded {key}.")

    done = ask("done", Call("record", key="done"), "First.", "Second.")
    redone = ask("redone", "One.", "Two.", "Three.")
    redone_url = f"conversations/{redone['conversation_id']}/"
    failed = ask("failed", Call("record", key="failed"), Fail(401), "Retried.")
    waiting = api.submit("cashier", refund("waiting"), "waiting")
    parent = ask("parent", Call("runner", task=refund("child")), "Delegated.")
    streaming = ask("streaming", Reply(STORY, stall_after=10), STORY)
    chat = stack.chat(agent="cashier", name="browser")
    chat.until_done(
        chat.send_message(script.question(Call("locate"), "Located."), clientTools=LOCATE)
    )
    [(browser, call_id)] = stack.sql(
        "SELECT run_id::text, id FROM agents_app_toolcall WHERE name = 'locate'"
    )
    prompts = {"question": refund("step"), "prompt": refund("scheduled")}
    ids = evaluate(stack, START.format(gate=str(gate), later=script.question("Later."), **prompts))
    method, prompt = run_of(ids["method"]), run_of(ids["prompt"])
    receiver.answers += [500, "hang"]
    evaluate(stack, REGISTER.format(url=receiver.url))
    wait_until(lambda: stack.sql(DELIVERIES) == [("pending", 1)], 60)
    evaluate(stack, "announce()")
    upload = {"data": {"agent": "cashier", "conversation": "done"}}
    file = api.http.post("attachments/", files={"file": ("a.txt", b"Kept")}, **upload).json()
    for run_id, status in [
        (done["id"], "completed"),
        (failed["id"], "failed"),
        (method, "running"),
        *((ids[name], "waiting") for name in ("sleeping", "listening", "prompting", "exposed")),
        *((run_id, "waiting") for run_id in (waiting["id"], parent["id"], browser, prompt)),
    ]:
        api.wait(run_id, status)
    wait_until(lambda: HALF in api.get(streaming["id"])["output"])
    wait_until(lambda: len(approvals()) == 5 and len(receiver.posts) == 2, 60)
    wait_until(lambda: api.get(ids["fiber"])["snapshot"])
    api.wait(redone["id"], "completed")
    api.wait(api.http.post(f"{redone_url}regenerate/").json()["id"], "completed")
    stored = messages(done)
    retry_at = stack.sql(
        "SELECT due_at FROM agents_app_schedule WHERE action = 'webhook' AND due_at IS NOT NULL"
    )
    old.pop().kill()
    queued = ask("queued", "At last.")

    # The earlier release goes on accepting work on the migrated tables.
    stack.root = ROOT
    stack.manage("migrate")
    late = ask("late", "Still here.")
    third = api.http.post(f"{redone_url}regenerate/").json()
    stack.root = old_root
    evaluate(stack, "announce()")
    old.pop().kill()
    stack.root = ROOT
    gate.touch()
    stack.start_web()
    stack.start_worker(INCLUDE)

    assert messages(done) == stored
    # One answer was replaced before the migration, and one after it by the earlier release.
    api.wait(third["id"], "completed")
    assert messages(redone)[0]["versions"] == {"index": 2, "count": 3}
    api.http.post(f"{redone_url}messages/{third['id']}/show/", json={"version": 0})
    assert messages(redone)[0]["id"] == redone["id"]
    # One was stored before the migration, and one after it by the earlier release.
    wait_until(lambda: not stack.sql("SELECT 1 FROM agents_app_message WHERE terms IS NULL"), 60)
    for run, words in (done, "first"), (late, question_of(late)):
        hits = api.http.get("conversations/", params={"search": words}).json()["results"]
        assert run["conversation_id"] in [hit["id"] for hit in hits if hit["message_id"]]
    # The earlier release could still read every log.
    api.wait(late["id"], "completed")
    assert not stack.sql("SELECT 1 FROM agents_app_run WHERE folded_log IS NOT NULL")
    assert not stack.sql("SELECT 1 FROM pg_index WHERE NOT indisvalid")
    assert api.http.get(f"attachments/{file['id']}/content/").content == b"Kept"
    wait_until(lambda: stack.sql(DELIVERIES) == [("pending", 1), *[("delivered", 0)] * 2], 90)
    waits = "FROM agents_app_run WHERE kind = 'webhook' AND status = 'waiting'"
    assert stack.sql(f"SELECT due_at {waits}") == retry_at
    assert api.get(ids["sleeping"])["status"] == "waiting"

    # An hour passes, and everyone answers.
    stack.sql("UPDATE agents_app_step SET due_at = now() WHERE kind = 'sleep'")
    stack.sql(
        "UPDATE agents_app_run SET due_at = now(), remind_at = now()"
        f" WHERE id = %s OR id IN (SELECT id {waits})",
        ids["sleeping"],
    )
    stack.sql("UPDATE agents_app_schedule SET due_at = now() WHERE id = %s", ids["later"])
    for approval in approvals():
        api.http.post(f"approvals/{approval['id']}/", json={"approved": True}).raise_for_status()
    news = {"event": "news", "payload": "Heard."}
    api.http.post(f"workflows/{ids['listening']}/events/", json=news).raise_for_status()
    result = {"toolCallId": call_id, "toolName": "locate", "output": "Here", "autoContinue": True}
    stack.chat(agent="cashier", name="browser").send("cf_agent_tool_result", **result)
    retried = api.http.post(f"runs/{failed['id']}/retry/").json()
    again = api.http.post(f"conversations/{done['conversation_id']}/regenerate/").json()

    expected = {
        again["id"]: "Second.",
        retried["id"]: "Retried.",
        waiting["id"]: "Refunded waiting.",
        parent["id"]: "Delegated.",
        streaming["id"]: STORY,
        queued["id"]: "At last.",
        late["id"]: "Still here.",
        browser: "Located.",
        ids["exposed"]: "",
        ids["fiber"]: "Stashed.",
        ids["sleeping"]: "Awake.",
        ids["listening"]: "Heard.",
        ids["prompting"]: "Refunded step.",
        method: "Carried.",
        prompt: "Refunded scheduled.",
        run_of(ids["later"]): "Later.",
    }
    assert {run_id: api.wait(run_id, "completed")["output"] for run_id in expected} == expected
    wait_until(lambda: not stack.sql("SELECT 1 FROM agents_app_run WHERE ended_at IS NULL"), 60)
    effects = "child done exposed failed fiber listening scheduled sleeping step waiting"
    assert sorted(key for (key,) in stack.sql("SELECT key FROM shop_effect")) == effects.split()
    for run in (again, retried):
        parts = [part for message in messages(run) for part in message["parts"]]
        assert [part["output"] for part in parts if "output" in part] == ["recorded"]
    # One was refused once, one was cut short once, and one was stored after the migration.
    assert stack.sql(DELIVERIES) == [("delivered", 0)] * 3
    assert sorted(Counter(post.id for post in receiver.posts).values()) == [1, 2, 2]


@pytest.mark.timeout(300)
def test_a_new_delivery_that_an_old_worker_takes_is_sent_once(released, receiver):  # noqa: F811
    stack, old_root = released, released.root
    stack.root = ROOT
    stack.manage("migrate")
    evaluate(stack, REGISTER.format(url=receiver.url))
    stack.root = old_root
    old = stack.start_worker()
    wait_until(lambda: not stack.sql("SELECT 1 FROM agents_app_run WHERE ended_at IS NULL"), 60)
    old.kill()
    stack.root = ROOT
    stack.start_worker()
    wait_until(lambda: stack.sql(DELIVERIES) == [("delivered", 0)], 90)
    assert len(receiver.posts) == 1
