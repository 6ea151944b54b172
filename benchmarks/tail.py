"""Measures how long a query takes during each kind of background work, and an arrival during a flush.

python -m benchmarks.tail [DATASET] [--rows 30000]

A service gets a graph of vectors, and then a generated table. Another process sends single queries on a fixed schedule.
Each is timed from when it was due, so a stall counts against every query that it holds up. A phase's median and p99 are
of the queries that were due while its work was seen to be running: while its request was open, or between its first
tick and its last. Ticks show in the queries' own replies, whose offset rises although nothing is written. The longest
time is of all queries since the phase's request.
"""

import argparse
import itertools
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import orjson

from benchmarks import markdown
from benchmarks.traffic import Connection, json_nodes, paced_replies, request
from ocgl.streams.datasets.loading import load
from ocgl.streams.orders import order_node, orders
from ocgl.streams.stream import Stream
from tests import processes

QUERY_RATE, ARRIVAL_RATE = 400, 50  # a second
CONNECTIONS = 32
BATCH = 500  # nodes in a request, which are also one day's orders
IDLE_SECONDS = 2
# A graph has no more work to do after this long without a tick or a forest's thread. A new model's first tick can take
# over two seconds to come.
QUIET_SECONDS = 5
POLL_SECONDS = 0.05
DUE, SECONDS, OFFSET = range(3)  # the columns of what `scheduled` returns

Node = dict[str, Any]
Span = tuple[float, float]  # by `perf_counter`, which is the same in every process


def scheduled(
    port: int, requests: Iterable[bytes], rate: float, on_offset: Callable[[int], None] = lambda _: None
) -> np.ndarray:
    """Send requests at a fixed rate, and return a row for each, in the order in which they were due."""
    rows = []
    for due, seconds, reply in paced_replies(port, requests, rate, CONNECTIONS):
        rows.append((due, seconds, offset := orjson.loads(reply)["offset"]))
        on_offset(offset)
    return np.array(sorted(rows))


def until(done: Callable[[], bool], requests: Iterable[bytes]) -> Iterator[bytes]:
    return itertools.takewhile(lambda _: not done(), requests)


def without_labels(nodes: list[Node]) -> list[Node]:
    return [node | {"label": None} for node in nodes]


class Graph:
    """One graph in the service, and the phases that are measured on it. Each prints a row."""

    def __init__(self, service: processes.Listener, name: str, nodes: list[Node]) -> None:
        self.service, self.name, self.path = service, name, f"/v1/graphs/{name}"
        self.connection, self.worker = Connection(service.port), service.child("worker")
        self.queries = [
            request(name, "predict", {"ids": [node["id"]]}) for node in nodes[: len(nodes) // 2 : 7]
        ]
        self.arrivals = (
            request(name, "nodes", {"nodes": [node | {"id": f"live-{number}"}]})
            for number, node in enumerate(itertools.cycle(nodes[::-1]))
        )
        self.offset = multiprocessing.Value("q", 0)  # in the latest reply to a query
        self.rows = np.empty((0, 3))  # of the latest `querying`
        self.idle_median: dict[str, float] = {}

    def post(self, route: str, body: Any) -> Any:
        return orjson.loads(self.connection.exchange(request(self.name, route, body)))

    def send(self, nodes: list[Node]) -> int:
        batches = (nodes[start : start + BATCH] for start in range(0, len(nodes), BATCH))
        return max(self.post("nodes", {"nodes": batch})["offset"] for batch in batches)

    def metric(self, name: str, label: str = "") -> float:
        lines = self.service.http.get("/metrics").text.splitlines()
        (line,) = (each for each in lines if re.match(rf'ocgl_{name}{{graph="{self.name}".*{label}', each))
        return float(line.split()[-1])

    @contextmanager
    def querying(self) -> Iterator[None]:
        """Have another process send queries during the block, and leave their times in `rows`."""
        context = multiprocessing.get_context("fork")
        done, (receiver, sender) = context.Event(), context.Pipe(duplex=False)

        def on_offset(offset: int) -> None:
            self.offset.value = offset

        def run() -> None:
            queries = until(done.is_set, itertools.cycle(self.queries))
            sender.send(scheduled(self.service.port, queries, QUERY_RATE, on_offset))

        self.offset.value = 0
        process = context.Process(target=run, daemon=True)
        process.start()
        sender.close()
        processes.wait_until(lambda: self.offset.value)
        yield
        done.set()
        self.rows = receiver.recv()
        process.join()

    def wait_until_quiet(self, threads: int) -> float:
        """Wait until the ticks have ended. Return for how long the worker had more than its usual threads."""
        offset, busy_at, beside = -1, time.perf_counter(), 0.0
        while time.perf_counter() - busy_at < QUIET_SECONDS:
            time.sleep(POLL_SECONDS)
            has_more = self.worker.num_threads() > threads
            beside += has_more * POLL_SECONDS
            if has_more or offset != self.offset.value:
                offset, busy_at = self.offset.value, time.perf_counter()
        return beside

    def report(self, phase: str, kind: str, rows: np.ndarray, spans: list[Span], evidence: str) -> None:
        """Print the times of the requests that were due within the spans. The first row of a kind is the idle one."""
        during = np.any([(start <= rows[:, DUE]) & (rows[:, DUE] <= end) for start, end in spans], axis=0)
        median, p99 = 1e3 * np.percentile(rows[during, SECONDS], [50, 99])
        longest = 1e3 * rows[rows[:, DUE] >= spans[0][0], SECONDS].max()
        ratio = median / self.idle_median.setdefault(kind, median)
        times = f"{median:.2f}", f"{ratio:.1f}", f"{p99:.1f}", f"{longest:.1f}"
        markdown.row(phase, f"{during.sum():,} {kind}", *times, evidence)

    def idle(self, phase: str = "Idle") -> None:
        with self.querying():
            time.sleep(IDLE_SECONDS)
        ticks = int(np.ptp(self.rows[:, OFFSET]))
        self.idle_median.clear()
        self.report(phase, "queries", self.rows, [(0, np.inf)], f"{ticks} ticks")

    def background(self, phase: str, start: Callable[[], int]) -> None:
        """Measure any request that `start` makes, and the ticks after the offset that it returns."""
        learned, threads = self.metric("work_seconds_total", "learning"), self.worker.num_threads()
        with self.querying():
            began = time.perf_counter()
            written = start()
            answered = time.perf_counter()
            beside = self.wait_until_quiet(threads)
        rows = self.rows
        ticks = int(rows[-1, OFFSET] - written)
        assert ticks > 1, f"{phase} took no time on a graph as small as this"
        first, last = (rows[rows[:, OFFSET] >= written + tick, DUE][0] for tick in (1, ticks))
        learned = self.metric("work_seconds_total", "learning") - learned
        evidence = f"{ticks} ticks in {last - first:.1f} s; {learned:.1f} s of learning"
        evidence += f"; {beside:.1f} s on another thread" if beside > 2 * POLL_SECONDS else ""
        self.report(phase, "queries", rows, [(began, answered), (first, last)], evidence)

    def configure(self, **settings: Any) -> int:
        reply = self.service.http.patch(self.path, json=settings)
        return int(reply.raise_for_status().json()["offset"])

    def checkpoint(self, nodes: list[Node]) -> None:
        """Measure the checkpoint of some new nodes. An export asks for one, and replies once that is stored."""
        self.send(nodes)
        unsaved, threads = self.metric("unsaved_entries"), self.worker.num_threads()
        with self.querying():
            began = time.perf_counter()
            with self.service.http.stream("GET", f"{self.path}/export") as reply:
                ended = time.perf_counter()
                reply.raise_for_status()
            self.wait_until_quiet(threads)
        rows = self.rows[self.rows[:, DUE] <= ended]
        evidence = f"{unsaved:.0f} entries saved in {ended - began:.1f} s"
        self.report("Checkpoint", "queries", rows, [(began, ended)], evidence)

    def flush(self) -> Span:
        began = time.perf_counter()
        self.post("flush", {})
        return began, time.perf_counter()

    def flushes(self) -> None:
        """Measure queries during one flush and arrivals during another, and time a third by itself."""
        began, ended = self.flush()
        alone = f"alone it takes {ended - began:.1f} s"
        with self.querying():
            began, ended = self.flush()
        self.report(
            "Flush", "queries", self.rows, [(began, ended)], f"Open for {ended - began:.1f} s; {alone}"
        )

        port = self.service.port
        arrivals = itertools.islice(self.arrivals, IDLE_SECONDS * ARRIVAL_RATE)
        self.report("Idle", "arrivals", scheduled(port, arrivals, ARRIVAL_RATE), [(0, np.inf)], "")
        with ThreadPoolExecutor(1) as pool:
            flush = pool.submit(self.flush)
            rows = scheduled(port, until(flush.done, self.arrivals), ARRIVAL_RATE)
        began, ended = flush.result()
        overtaking = np.count_nonzero(rows[:, DUE] + rows[:, SECONDS] < ended)
        evidence = f"Open for {ended - began:.1f} s; {overtaking} arrivals were answered before it"
        self.report("Flush", "arrivals", rows, [(began, ended)], evidence)


def measure(service: processes.Listener, title: str, nodes: list[Node], trees: bool) -> None:
    """Load eight tenths of the nodes, and start the phases with the rest."""
    graph, tenth = Graph(service, "table" if trees else "vectors", nodes), len(nodes) // 10
    ninth, last = nodes[-2 * tenth : -tenth], nodes[-tenth:]
    graph.send(nodes[: -2 * tenth])
    graph.flush()
    markdown.head(title, "Timed", "Median, ms", "× idle", "p99, ms", "Longest, ms", "Evidence")
    graph.idle()
    # Nodes without labels make the model stale, and pay for none of its refit.
    sent = graph.send(without_labels(ninth))
    graph.background("Sweep", lambda: sent)
    graph.background("Relearning", lambda: graph.configure(seed=1))
    graph.checkpoint(without_labels(last))
    graph.flushes()
    if trees:  # in a blend they may be dormant, and are then hardly ever fitted
        graph.configure(learner="boosted")
        graph.flush()
        graph.idle("Idle, with trees alone")
        labels = [{"id": node["id"], "label": node["label"]} for node in ninth]
        labelled = graph.post("labels", {"labels": labels})["offset"]
        graph.background("Tree fit", lambda: labelled)
    service.http.delete(graph.path).raise_for_status()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dataset", nargs="?", default="synthetic:nodes=60000")
    parser.add_argument("--rows", type=int, default=30_000, help="of the table; with 0, it is left out")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, processes.serve(folder) as service:
        batches = Stream(load(args.dataset), "random").batches(BATCH)
        nodes = [node for batch in batches for node in json_nodes(batch.event)["nodes"]]
        measure(service, args.dataset, nodes, trees=False)
        if args.rows:
            table = itertools.chain.from_iterable(orders(days=args.rows // BATCH, per_day=BATCH))
            nodes = [order_node(order) | {"label": "fraud" if order["fraud"] else "ok"} for order in table]
            measure(service, f"A table of {len(nodes):,} rows", nodes, trees=True)


if __name__ == "__main__":
    main()
