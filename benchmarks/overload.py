"""Offers `ocgl serve` ten times the writes that it can take, all of them updates of the same nodes.

python -m benchmarks.overload --minutes 10
"""

import asyncio
import itertools
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import aiohttp
import numpy as np
import orjson
import typer
import uvloop

from benchmarks import markdown
from tests import processes
from tests.api import Graph, crowd, orders

NODES, BATCH, WIDTH = 20_000, 250, 32
MIB = 2**20


def _bodies() -> Iterator[bytes]:
    """Yield request bodies that each change one feature of every node, so that each is real work."""
    templates = []
    for start in range(0, NODES, BATCH):
        nodes = [node | {"features": [*node["features"], "?"]} for node in orders(BATCH, start, WIDTH - 1)]
        templates.append(orjson.dumps({"nodes": nodes}))
    for number, template in enumerate(itertools.cycle(templates)):
        yield template.replace(b'"?"', b"%d" % number)


def _query_milliseconds(graph: Graph) -> float:
    replies = [graph.send("POST", "/predict", json={"ids": [node]}) for node in range(1_000)]
    return float(np.median([reply.raise_for_status().elapsed.total_seconds() for reply in replies])) * 1_000


def _sizes(service: processes.Listener, folder: Path) -> list[float]:
    files = 0
    for path in folder.glob("data/appendonlydir/*"):
        with suppress(FileNotFoundError):  # a rewrite has just replaced it
            files += path.stat().st_size
    resident = [service.child(word).memory_info().rss for word in ("api", "worker", "-server")]
    return [size / MIB for size in (*resident, files)]


async def _flood(service: processes.Listener, folder: Path, minutes: int, factor: float) -> None:
    bodies, writes, queries, delays = _bodies(), Counter(), Counter(), []
    async with aiohttp.ClientSession(service.url, connector=aiohttp.TCPConnector(limit=0)) as session:

        async def post(route: str, body: bytes) -> int:
            async with session.post(f"/v1/graphs/g/{route}", data=body) as reply:
                await reply.read()
                return reply.status

        async def write() -> None:
            writes[await post("nodes", next(bodies))] += 1

        async def write_until(end: float) -> None:
            while time.monotonic() < end:
                await write()

        async def query(due: float) -> None:
            queries[await post("predict", b'{"ids": [1]}')] += 1
            delays.append(time.monotonic() - due)

        await asyncio.gather(*(write_until(time.monotonic() + 20) for _ in range(4)))
        capacity = writes.total() / 20
        print(f"It takes {capacity * BATCH:,.0f} nodes a second; offering {factor:g} times that.")
        outcomes = "Stored", "429", "Other", "Queries", "Failed", "Median ms", "p99 ms"
        markdown.head("Minute", *outcomes, "API", "Worker", "Redis", "Files")

        async with asyncio.TaskGroup() as tasks:
            began, written, asked = time.monotonic(), 0, 0
            for minute in range(1, minutes + 1):
                writes.clear(), queries.clear(), delays.clear()
                peaks = np.zeros(4)
                while (elapsed := time.monotonic() - began) < 60 * minute:
                    while written < elapsed * capacity * factor:
                        written += 1
                        tasks.create_task(write())
                    while asked < elapsed * 20:
                        tasks.create_task(query(began + asked / 20))
                        if (asked := asked + 1) % 40 == 0:
                            peaks = np.maximum(peaks, _sizes(service, folder))
                    await asyncio.sleep(0.005)
                stored, (median, tail) = writes[200] + writes[202], np.percentile(delays, [50, 99]) * 1_000
                counts = [stored, writes[429], writes.total() - stored - writes[429]]
                counts += [queries.total(), queries.total() - queries[200]]
                markdown.row(minute, *(f"{value:,.0f}" for value in (*counts, median, tail, *peaks)))


def main(minutes: int = 10, factor: float = 10) -> None:
    """Print a row for each minute. The last four columns are that minute's peaks, in MiB."""
    with tempfile.TemporaryDirectory() as folder, processes.serve(folder) as service:
        graph = Graph(service, "g")
        for body in itertools.islice(_bodies(), NODES // BATCH):
            graph.expect(200, "POST", "/nodes", content=body)
        graph.post("/flush")
        alone = _query_milliseconds(graph)
        with crowd(graph, 1_000):
            crowded = _query_milliseconds(graph)
        print(f"A query takes {alone:.2f} ms, and {crowded:.2f} ms beside 1,000 idle sockets and a deaf one.")
        uvloop.run(_flood(service, Path(folder), minutes, factor))


if __name__ == "__main__":
    typer.run(main)
