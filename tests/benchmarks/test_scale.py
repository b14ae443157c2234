from argparse import Namespace

import pytest

from benchmarks.scale import fairness, memory, pairs, sockets, streams
from benchmarks.scale.site import on_fresh_site
from tests.stack.fixtures import needing_programs

BROKEN = "turns failed, or with a word lost or doubled"


@pytest.mark.full
def test_each_scenario_measures_a_small_load():
    async def measure(site, options):
        results = [
            await each.measure(site, options) for each in (streams, sockets, memory, fairness)
        ]
        return [{name: f["value"] for name, f in result["figures"].items()} for result in results]

    options = Namespace(
        turns=3, ramp=25, steady=1, sockets=5, idle=1, short_turns=3, batch=5, chats=2
    )
    with needing_programs():
        streamed, idle, short, fair = on_fresh_site(measure, options)

    assert streamed[BROKEN] == short[BROKEN] == 0
    assert 0 < streamed["word delay, p50"] <= streamed["word delay, p99"]
    assert streamed["peak database connections, worker"] > 0
    assert idle["sockets that still answer"] == 5
    assert idle["queries a second, worker"] > 0
    assert short["worker memory after 3 turns"] > 0
    assert fair["background turns completed"] == 5


@pytest.mark.full
def test_streams_are_measured_on_two_web_processes_and_two_workers():
    with needing_programs():
        figures = pairs.run(Namespace(turns=4, ramp=25, steady=1, pairs=2))["figures"]
    assert figures[BROKEN]["value"] == 0
    assert figures["CPU per token, worker"]["value"] > 0
