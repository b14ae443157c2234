"""What every scenario loads: web processes and workers, on servers of their own."""

import asyncio
import itertools
import resource
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import TypeVar

import psycopg
import uvloop

from benchmarks.scale.client import Client
from benchmarks.scale.model import Model
from benchmarks.stack import Postgres, Process, Stack, free_port

T = TypeVar("T")
R = TypeVar("R")

LOAD = "model and clients"
SPARE_FILES = 500
AT_ONCE = 20


class Site:
    def __init__(self, stack: Stack, model: Model, pairs: int) -> None:
        self.stack, self.model = stack, model
        self.most_connections = {"web": 0, "worker": 0}
        self._clients: list[Client] = []
        self._token = stack.token()
        # PostgreSQL then says whose each connection and statement is.
        stack.env["PGAPPNAME"] = "web"
        self._ports = [stack.port, *(free_port() for _ in range(pairs - 1))]
        self.webs = [stack.start_web(port=port) for port in self._ports]
        stack.env["PGAPPNAME"] = "worker"
        self.workers = [stack.start_worker() for _ in range(pairs)]
        self._next_port = itertools.cycle(self._ports)

    async def connect(self, conversation: str) -> Client:
        """To each web process in turn, as a load balancer would."""
        path = f"/agents/stock/{conversation}?token={self._token}"
        self._clients.append(client := await Client.connect(next(self._next_port), path))
        return client

    def disconnect(self) -> None:
        while self._clients:
            self._clients.pop().close()

    async def warm_up(self) -> None:
        """So that what a process does only once is not measured."""
        # Any worker may take a turn, so several are started when there is a choice.
        await each(self._first_turn, range(1 + 5 * (len(self.workers) - 1)))

    async def _first_turn(self, number: int) -> None:
        client = await self.connect(name := f"warm-up-{number}")
        if not (turn := await client.turn(f"{name} 5")).is_whole(5):
            raise RuntimeError(f"The first turn went wrong: {turn.frames}")

    def cpu_seconds(self) -> dict[str, float]:
        return {**self.stack.cpu_seconds(), LOAD: time.process_time()}

    def cpu_since(self, before: dict[str, float]) -> dict[str, float]:
        return {name: used - before[name] for name, used in self.cpu_seconds().items()}

    async def count_connections_forever(self) -> None:
        query = "SELECT application_name, count(*) FROM pg_stat_activity GROUP BY 1"
        url = self.stack.postgres.url()
        async with await psycopg.AsyncConnection.connect(url, autocommit=True) as connection:
            while True:
                counts: dict[str, int] = dict(await (await connection.execute(query)).fetchall())
                for name, most in self.most_connections.items():
                    self.most_connections[name] = max(most, counts.get(name, 0))
                await asyncio.sleep(0.25)


def on_fresh_site(
    measure: Callable[[Site, T], Awaitable[R]], options: T, *, files: int = 0, pairs: int = 1
) -> R:
    """``files`` is how many sockets one process will hold. A pair is a web and a worker."""
    _allow_open_files(files + SPARE_FILES)
    port = free_port()
    env = {"AGENTS_MODEL": "bench", "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1"}

    async def load(site: Site) -> R:
        async with site.model.serving(port), asyncio.TaskGroup() as tasks:
            counting = tasks.create_task(site.count_connections_forever())
            try:
                await site.warm_up()
                return await measure(site, options)
            finally:
                counting.cancel()
                site.disconnect()

    with (
        Postgres(fsync=True) as postgres,
        Stack(postgres, settings="benchmarks.settings", env=env) as stack,
    ):
        return uvloop.run(load(Site(stack, Model(), pairs)))


async def each(action: Callable[[T], Awaitable[R]], items: Iterable[T]) -> list[R]:
    """The results in order, with a few in progress at a time."""
    room = asyncio.Semaphore(AT_ONCE)

    async def one(item: T) -> R:
        async with room:
            return await action(item)

    return await asyncio.gather(*map(one, items))


def resident_mb(process: Process, *, peak: bool = False) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) * 1024 / 1e6


def _allow_open_files(count: int) -> None:
    """The site's processes inherit the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if count > hard:
        raise SystemExit(f"This needs {count} open files, and `ulimit -Hn` allows {hard}.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count), hard))
