"""Many idle WebSockets on one web process, each in a conversation of its own."""

import argparse
import asyncio
import re
import time
from collections import Counter
from typing import Any

from benchmarks.scale.client import Client
from benchmarks.scale.figures import Figures
from benchmarks.scale.options import positive
from benchmarks.scale.site import LOAD, Site, each, on_fresh_site, resident_mb
from benchmarks.stack import Postgres

SOCKET_KB = 100
# Neither may grow with the number of sockets.
CONNECTIONS = 20
QUERIES_PER_SECOND = 5
STATEMENT = re.compile(r"^(\w+) LOG:  (?:statement|execute)", re.MULTILINE)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sockets", type=positive, default=5000)
    parser.add_argument("--idle", type=positive, default=20, help="seconds to watch them for")


def run(options: argparse.Namespace) -> dict[str, Any]:
    return on_fresh_site(measure, options, files=options.sockets)


async def measure(site: Site, options: argparse.Namespace) -> dict[str, Any]:
    count, idle = options.sockets, options.idle
    figures = Figures(f"sockets: {count} idle for {idle} s")
    empty, started = resident_mb(site.webs[0]), time.monotonic()
    clients = await each(site.connect, map(str, range(count)))
    figures.add("sockets opened a second", count / (time.monotonic() - started))

    before, started = site.cpu_seconds(), time.monotonic()
    queries = await _count_queries(site.stack.postgres, idle)
    cpu, elapsed = site.cpu_since(before), time.monotonic() - started

    full = resident_mb(site.webs[0])
    figures.add("memory, web", full, "MB")
    figures.add("memory per socket", (full - empty) * 1000 / count, "kB", at_most=SOCKET_KB)
    connections = site.most_connections["web"]
    figures.add("peak database connections, web", connections, at_most=CONNECTIONS)
    figures.add("queries a second, web", queries["web"] / idle, at_most=QUERIES_PER_SECOND)
    figures.add("queries a second, worker", queries["worker"] / idle)
    del cpu[LOAD]
    for name, seconds in cpu.items():
        figures.add(f"share of one core, {name}", seconds / elapsed * 100, "%")
    answering = sum(await each(Client.answers, clients))
    figures.add("sockets that still answer", answering, at_least=count)
    return figures.result()


async def _count_queries(postgres: Postgres, seconds: int) -> Counter[str]:
    """From PostgreSQL's own log, by the name of the process that sent them."""
    assert postgres.process
    _configure(postgres, log_line_prefix="%a ", log_parameter_max_length="0", log_statement="all")
    start = len(postgres.process.log)
    await asyncio.sleep(seconds)
    log = postgres.process.log[start:]
    _configure(postgres, log_statement="none")
    if not (queries := Counter(STATEMENT.findall(log))):
        raise RuntimeError(f"PostgreSQL logged no statement, not even the sweep's:\n{log[:2000]}")
    return queries


def _configure(postgres: Postgres, **settings: str) -> None:
    for name, value in settings.items():
        postgres.sql(f"ALTER SYSTEM SET {name} = $${value}$$")
    postgres.sql("SELECT pg_reload_conf()")
