"""Measures what fitting costs as a generated table grows, and how long queries take meanwhile.

python -m benchmarks.tables.bounded [--rows 200000 1000000] [--learner NAME]

For each size, a new service is sent that many orders of the made-up shop, with their labels. Two steps are measured
while a second client queries single nodes: sending the last quarter of the rows, which makes a refit due, and a flush.
The trees are fitted beside the graph's thread, so the time of the other threads is that of the fits. The added
memory is the worker's peak during the step, less what it held before; while rows are sent, it includes their own.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import numpy as np
import psutil

from benchmarks import markdown
from ocgl.client import Client
from ocgl.streams.orders import order_node, orders
from tests import processes

REQUEST = 500  # rows, which are one day's orders
QUERY_PAUSE = 0.01  # seconds


def requests(rows: int) -> Iterator[list[dict[str, Any]]]:
    for day in orders(days=rows // REQUEST, per_day=REQUEST):
        yield [order_node(order) | {"label": "fraud" if order["fraud"] else "ok"} for order in day]


def send(graph: Client, days: Iterable[list[dict[str, Any]]]) -> None:
    for nodes in days:
        graph.add(nodes)


def processor_seconds(worker: psutil.Process) -> np.ndarray:
    """Returns the time of the graph's thread, which is the busiest, and that of all others, even ended ones."""
    seconds = max(thread.user_time + thread.system_time for thread in worker.threads())
    return np.array([seconds, sum(worker.cpu_times()[:2]) - seconds])


def measured(step: Callable[[], Any], query: Callable[[], Any], worker: psutil.Process) -> list[str]:
    """Runs a step while querying, and returns the cells of its row."""
    began, used, held = time.perf_counter(), processor_seconds(worker), worker.memory_info().rss
    latencies, peak = [], held
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(step)
        while not (latencies and running.done()):
            asked = time.perf_counter()
            query()
            latencies.append(time.perf_counter() - asked)
            peak = max(peak, worker.memory_info().rss)
            time.sleep(QUERY_PAUSE)
        running.result()
    seconds = [time.perf_counter() - began, *(processor_seconds(worker) - used).clip(0)]
    milliseconds = 1e3 * np.percentile(latencies, [50, 99, 100])
    return [
        *(f"{each:.1f}" for each in seconds),
        f"{(peak - held) / 2**20:.0f}",
        ", ".join(f"{each:.1f}" for each in milliseconds),
    ]


def run(rows: int, learner: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder, processes.serve(folder) as service:
        graph, days = Client(service.url), requests(rows)
        graph.create(**({"learner": learner} if learner else {}))
        send(graph, islice(days, rows // REQUEST * 3 // 4))
        last = list(days)  # made beforehand, so that the querying thread doesn't wait for Python's lock
        stored, rng = [node["id"] for node in next(requests(rows))], np.random.default_rng(0)
        for name, step in {"the last quarter": lambda: send(graph, last), "a flush": graph.flush}.items():
            cells = measured(step, lambda: graph.predict(str(rng.choice(stored))), service.child("worker"))
            markdown.row(f"{rows:,}", name, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 1_000_000])
    parser.add_argument("--learner", help="by default, that of a new graph")
    args = parser.parse_args()
    times = "Seconds", "The graph's thread, s", "Other threads, s"
    markdown.head("Rows", "Step", *times, "Added memory, MiB", "A query, ms: median, p99, longest")
    for rows in args.rows:
        run(rows, args.learner)


if __name__ == "__main__":
    main()
