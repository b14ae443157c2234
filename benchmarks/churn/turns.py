"""A chat turn of several steps, with tools and two live viewers."""

import itertools
import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from agents_app import folded_logs
from agents_app.testing import Call, Fail, Reply
from benchmarks.churn.scenario import (
    PATIENCE,
    Clients,
    Evidence,
    Scenario,
    Violation,
    in_background,
    persist,
)
from benchmarks.churn.tool_checks import Observed, verify_call
from benchmarks.churn.viewers import EventViewer, SocketViewer, difference, words_of
from benchmarks.stack.clients import ENDINGS, Json

TOOLS = ("plain", "idempotent", "atomic")
SECONDS_PER_WORD = 0.05


class Step(NamedTuple):
    words: list[str]
    calls: dict[str, tuple[str, float]]  # The tool and its duration, by label.


def steps_done(messages: list[Json]) -> int:
    return sum("tool_calls" in message for message in messages)


class ToolTurn(Scenario):
    """Each word names the request that produced it, so a regenerated one never passes for it."""

    agent = "churn"

    def __init__(self, name: str, seed: int) -> None:
        super().__init__(name, seed)
        last = self.random.randint(1, 2)
        self.steps = [self._plan(number, final=number == last) for number in range(last + 1)]
        self.viewers = [kind(self.random.randint(1, 80)) for kind in (SocketViewer, EventViewer)]
        self._requests = itertools.count(1)
        self._told: dict[str, set[str]] = defaultdict(set)
        self._counts: Counter[str] = Counter()
        self._run_id = ""

    def _plan(self, number: int, *, final: bool) -> Step:
        draw = self.random
        return Step(
            [f"s{number}w{index}" for index in range(draw.randint(5, 15))],
            {
                f"{self.name}.{number}.{index}": (draw.choice(TOOLS), draw.uniform(0.05, 0.6))
                for index in range(0 if final else draw.randint(1, 3))
            },
        )

    def play(self, clients: Clients) -> None:
        deadline = time.monotonic() + PATIENCE
        self._run_id = persist(partial(self._submit, clients), deadline)
        run = {"id": self._run_id, "agent": self.agent, "conversation": self.name}
        threads = [in_background(partial(v.watch, clients, run, deadline)) for v in self.viewers]
        if self.random.random() < 0.2:  # As if the reply had been lost.
            persist(partial(self._submit, clients), deadline)
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _submit(self, clients: Clients) -> str:
        return self._submit_to(clients, self.name)

    def _submit_to(self, clients: Clients, conversation: str) -> str:
        self._counts["submissions"] += 1
        body = {"agent": self.agent, "conversation": conversation, "input": self.name}
        headers = {"Idempotency-Key": conversation}
        reply = clients.api().http.post("runs/", json=body, headers=headers)
        return str(reply.raise_for_status().json()["id"])

    def respond(self, messages: list[Json]) -> Reply | Fail:
        labels = {
            call["id"]: json.loads(call["function"]["arguments"])["label"]
            for message in messages
            for call in message.get("tool_calls", ())
        }
        for message in messages:
            if message["role"] == "tool":
                self._told[labels[message["tool_call_id"]]].add(message["content"])
        return self._say(self.steps[min(steps_done(messages), len(self.steps) - 1)], messages)

    def _say(self, step: Step, messages: list[Json]) -> Reply:
        continuing = [message["role"] for message in messages[-2:]] == ["assistant", "user"]
        said = messages[-2]["content"].split() if continuing else []
        request = next(self._requests)
        return Reply(
            "".join(f"{word}@{request} " for word in step.words[len(said) :]),
            calls=[
                Call(tool, label=label, seconds=seconds)
                for label, (tool, seconds) in step.calls.items()
            ],
            delay=SECONDS_PER_WORD,
            resume=False,
        )

    def verify(self, evidence: Evidence) -> Iterator[Violation]:
        runs = evidence.sql(
            "SELECT r.id FROM agents_app_run r"
            " JOIN agents_app_conversation c ON c.id = r.conversation_id WHERE c.name = %s"
            " AND r.parent_id IS NULL",
            self.name,
        )
        if [str(run_id) for (run_id,) in runs] != [self._run_id]:
            yield Violation("one run for each key", f"accepted {self._run_id!r}, stored {runs}")
            return
        yield from self._verify_work(evidence)

    def _verify_work(self, evidence: Evidence) -> Iterator[Violation]:
        yield from self._verify_run(evidence, self._run_id, self.steps)
        stored = (evidence.api.get(self._run_id)["output"] or "").split()
        answer = "SELECT parts FROM agents_app_message WHERE run_id = %s AND role = 'assistant'"
        if (message := words_of(_stored(evidence, answer, self._run_id))) != stored:
            yield Violation("each word stored once", f"message, {difference(message, stored)}")
        for viewer in self.viewers:
            yield from viewer.verify(stored)
            self._counts["viewer connections"] += viewer.connections

    def _verify_run(
        self, evidence: Evidence, run_id: str, steps: list[Step]
    ) -> Iterator[Violation]:
        yield from verify_completion(evidence, run_id)
        stored = (evidence.api.get(run_id)["output"] or "").split()
        script = [word for step in steps for word in step.words]
        if (untagged := [word.partition("@")[0] for word in stored]) != script:
            yield Violation("each word stored once", difference(untagged, script))
        self._counts["words"] += len(stored)
        yield from self._verify_calls(evidence, run_id, steps)

    def _verify_calls(
        self, evidence: Evidence, run_id: str, steps: list[Step]
    ) -> Iterator[Violation]:
        settled = defaultdict(list)
        for arguments, at in evidence.sql(
            "SELECT arguments, settled_at FROM agents_app_toolcall WHERE run_id = %s", run_id
        ):
            settled[json.loads(arguments).get("label")].append(at)
        for step in steps:
            for label, (tool, _seconds) in step.calls.items():
                if len(times := settled[label]) != 1 or times[0] is None:
                    yield Violation("each call settles once", f"{tool} {label} settled at {times}")
                    continue
                rows = evidence.sql("SELECT receipt FROM churn_effect WHERE label = %s", label)
                starts, effects = evidence.starts.get(label, []), [row[0] for row in rows]
                call = Observed(
                    tool, label, starts, effects, self._told[label], times[0].timestamp()
                )
                yield from verify_call(call, evidence.freezes)
                self._counts[f"{tool} calls"] += 1
                self._counts[f"{tool} calls started again"] += len(starts) > 1
                self._counts[f"{tool} calls with outcome unknown"] += call.unknown
                self._counts["calls begun late by a thawed worker"] += any(
                    start.at > call.settled_at for start in starts
                )

    def tally(self) -> Mapping[str, int]:
        return self._counts


def verify_completion(evidence: Evidence, run_id: str) -> Iterator[Violation]:
    if not run_id:
        yield Violation("completes once", "it never started")
        return
    run, endings = evidence.api.get(run_id), endings_of(evidence, run_id)
    if run["status"] != "completed" or endings != ["completed"]:
        yield Violation("completes once", f"{run['status']} ({run['error']}), ended {endings}")


def endings_of(evidence: Evidence, run_id: str) -> list[str]:
    return [
        entry["status"]
        for entry in _log(evidence, run_id)
        if entry.get("mark") == "status" and entry["status"] in ENDINGS
    ]


def _log(evidence: Evidence, run_id: str) -> list[Any]:
    batches = _stored(evidence, "SELECT entries FROM agents_app_logbatch WHERE run_id = %s", run_id)
    query = """SELECT folded_log, id, request_id, output::json, request_record::json
        FROM agents_app_run WHERE id = %s AND folded_log IS NOT NULL"""
    for folded, *given in evidence.sql(query, run_id):
        return folded_logs.unfold(folded, folded_logs.known(*given)).entries + batches
    return batches


def _stored(evidence: Evidence, query: str, run_id: str) -> list[Any]:
    return [item for (text,) in evidence.sql(query, run_id) for item in json.loads(text)]
