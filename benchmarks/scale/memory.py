"""Many short turns, each with a tool call, through one worker, whose memory must stay flat."""

import argparse
import time
from functools import partial
from typing import Any

from benchmarks.scale.figures import Figures
from benchmarks.scale.options import positive
from benchmarks.scale.site import Site, each, on_fresh_site, resident_mb

GROWTH_PERCENT = 5
SAMPLES = 10
TURNS_PER_CONVERSATION = 5
WORDS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--short-turns", type=positive, default=10_000)


def run(options: argparse.Namespace) -> dict[str, Any]:
    return on_fresh_site(measure, options)


async def measure(site: Site, options: argparse.Namespace) -> dict[str, Any]:
    count = options.short_turns
    figures = Figures(f"memory: {count} short turns with a tool call")
    marks = sorted({count * sample // SAMPLES for sample in range(1, SAMPLES + 1)} - {0})
    worker, web, broken = [], [], 0
    started = time.monotonic()
    for done, mark in zip([0, *marks], marks, strict=False):
        firsts = range(done, mark, TURNS_PER_CONVERSATION)
        conversations = [range(n, min(n + TURNS_PER_CONVERSATION, mark)) for n in firsts]
        broken += sum(await each(partial(_converse, site), conversations))
        worker.append(resident_mb(site.workers[0]))
        web.append(resident_mb(site.webs[0]))
        figures.add(f"worker memory after {mark} turns", worker[-1], "MB")
    figures.add("turns a second", count / (time.monotonic() - started))
    figures.add("turns failed, or with a word lost or doubled", broken, at_most=0)
    for name, sizes, target in (("worker", worker, GROWTH_PERCENT), ("web", web, None)):
        growth = (sizes[-1] / sizes[0] - 1) * 100
        figures.add(f"{name} growth after the first {marks[0]} turns", growth, "%", at_most=target)
    return figures.result()


async def _converse(site: Site, turns: range) -> int:
    """Returns how many of the turns went wrong."""
    client = await site.connect(str(turns.start))
    played = [await client.turn(f"{number} {WORDS} tool") for number in turns]
    client.close()
    return sum(not turn.is_whole(WORDS) for turn in played)
