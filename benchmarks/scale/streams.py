"""Many turns streaming at once, each watched through its own WebSocket.

Turns start at a steady rate, and last until all have streamed together for a while. A word's
delay runs from the model server's write to the client's read. Every word counts, including those
written while turns are starting and ending.
"""

import argparse
import asyncio
import gc
import math
from typing import Any

from benchmarks.scale.client import TIMEOUT, Turn
from benchmarks.scale.figures import Figures, percentile
from benchmarks.scale.model import WORDS_PER_SECOND
from benchmarks.scale.options import positive
from benchmarks.scale.site import LOAD, Site, each, on_fresh_site, resident_mb

DELAY_MS = 250
# These two are promised for this many turns on one worker, and only reported beyond.
SIZED_FOR = 200
WORKER_MB = 300
WORKER_CONNECTIONS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--turns", type=positive, default=SIZED_FOR, help="streaming at once")
    parser.add_argument("--ramp", type=positive, default=25, help="turns started a second")
    parser.add_argument("--steady", type=positive, default=20, help="seconds with all streaming")


def run(options: argparse.Namespace, pairs: int = 1) -> dict[str, Any]:
    return on_fresh_site(measure, options, files=2 * options.turns, pairs=pairs)


async def measure(site: Site, options: argparse.Namespace) -> dict[str, Any]:
    count, ramp, steady = options.turns, options.ramp, options.steady
    words = math.ceil((count / ramp + steady) * WORDS_PER_SECOND)
    pairs = len(site.workers)
    name = "streams" if pairs == 1 else f"streams on {pairs} web processes and {pairs} workers"
    figures = Figures(
        f"{name}: {count} turns of {words} words at {WORDS_PER_SECOND} a second,"
        f" started at {ramp} a second"
    )
    clients = await each(site.connect, map(str, range(count)))

    async def play(number: int) -> Turn:
        await asyncio.sleep(number / ramp)
        timeout = words / WORDS_PER_SECOND + TIMEOUT
        return await clients[number].turn(f"{number} {words}", timeout)

    before = site.cpu_seconds()
    gc.disable()  # A pause of this process would be counted as the site's delay.
    try:
        turns = await asyncio.gather(*map(play, range(count)))
    finally:
        gc.enable()
    cpu = site.cpu_since(before)

    figures.add("turns streaming at once", site.model.most_at_once, at_least=count)
    broken = sum(not turn.is_whole(words) for turn in turns)
    figures.add("turns failed, or with a word lost or doubled", broken, at_most=0)
    _add_delays(figures, site, turns)
    load = cpu.pop(LOAD)
    for name, seconds in {**cpu, "whole site": sum(cpu.values()), LOAD: load}.items():
        figures.add(f"CPU per token, {name}", seconds / (count * words) * 1e6, "µs")
    _add_resources(figures, site, promised=count <= SIZED_FOR and pairs == 1)
    return figures.result()


def _add_delays(figures: Figures, site: Site, turns: list[Turn]) -> None:
    delays, firsts = [], []
    for number, turn in enumerate(turns):
        shown = [at for _word, at in turn.words()]
        written = site.model.written[str(number)]
        delays += [at - since for at, since in zip(shown, written, strict=False)]
        firsts += [at - turn.sent_at for at in shown[:1]]
    if not delays:
        return
    for name, seconds in (("word delay", delays), ("time to first word", firsts)):
        seconds.sort()
        for label, percent in (("p50", 50), ("p99", 99), ("max", 100)):
            target = DELAY_MS if seconds is delays and percent == 99 else None
            value = percentile(seconds, percent) * 1000
            figures.add(f"{name}, {label}", value, "ms", at_most=target)


def _add_resources(figures: Figures, site: Site, *, promised: bool) -> None:
    memory, connections = (WORKER_MB, WORKER_CONNECTIONS) if promised else (None, None)
    most = site.most_connections
    worker, web = (
        max(resident_mb(process, peak=True) for process in processes)
        for processes in (site.workers, site.webs)
    )
    figures.add("peak memory, worker", worker, "MB", at_most=memory)
    figures.add("peak memory, web", web, "MB")
    figures.add("peak database connections, worker", most["worker"], at_most=connections)
    figures.add("peak database connections, web", most["web"])
