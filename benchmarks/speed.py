"""Compares ocgl's speed with the baseline's, over HTTP and both durable, and measures its tail under ingest.

python -m benchmarks.speed amazon-computers synthetic
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import numpy as np
import orjson

from benchmarks import markdown
from benchmarks.traffic import (
    Connection,
    concurrent_rate,
    concurrent_seconds,
    json_nodes,
    paced,
    request,
    serving,
)
from ocgl.client import Client
from ocgl.schema.event import Event
from ocgl.streams.datasets.loading import load
from ocgl.streams.stream import TEST, Stream
from tests import processes

BATCH, ARRIVALS, CONCURRENT_ARRIVALS, SECONDS = 250, 1_000, 5_000, 3
Figures = dict[str, float]
INGEST, BINARY, ER = "ingest, JSON (nodes/s)", "ingest, Python client (nodes/s)", "ingest with er (nodes/s)"


class Workload:
    """A dataset's nodes in random order, 60% of them labelled: all in batches, or the last ones singly."""

    def __init__(self, name: str) -> None:
        self.stream = Stream(load(name), "random")
        self.events = [batch.event for batch in self.stream.batches(BATCH)]
        self.nodes = [node for event in self.events for node in json_nodes(event)["nodes"]]
        self.ids = np.random.default_rng(1).permutation([node["id"] for node in self.nodes]).tolist()

    def batches(self, graph: str, end: int | None = None) -> list[bytes]:
        nodes = self.nodes[:end]
        return [
            request(graph, "nodes", {"nodes": nodes[at : at + BATCH]}) for at in range(0, len(nodes), BATCH)
        ]

    def queries(self, graph: str, size: int) -> list[bytes]:
        starts = range(0, len(self.ids) - size + 1, size)
        return [request(graph, "predict", {"ids": self.ids[at : at + size]}) for at in starts]

    def accuracy(self, connection: Connection, graph: str) -> float:
        """Return the accuracy on the test nodes straight after the last write, with no flush or quiet moment."""
        dataset, nodes = self.stream.dataset, self.stream.nodes(TEST)[:10_000]
        reply = orjson.loads(connection.exchange(request(graph, "predict", {"ids": dataset.ids(nodes)})))
        labels = dataset.indices_of([prediction["label"] for prediction in reply["predictions"]])
        return 100 * float(np.mean(labels == dataset.labels[nodes]))

    def ingest(self, connection: Connection, graph: str) -> float:
        """Ingest the workload. The last node is sent twice, since a write waits for all work on the one before."""
        again = request(graph, "nodes", {"nodes": self.nodes[-1:]})
        return len(self.nodes) / connection.timed([*self.batches(graph), again]).sum()


def measure(port: int, work: Workload) -> Figures:
    """Measure the operations that both ocgl and the baseline have."""
    connection = Connection(port)
    connection.timed(work.batches("warm", 1_000))
    connection.timed(work.batches("b", -ARRIVALS - CONCURRENT_ARRIVALS))
    last = [
        request("b", "nodes", {"nodes": [node]}) for node in work.nodes[-ARRIVALS - CONCURRENT_ARRIVALS :]
    ]
    arrivals = connection.timed(last[:ARRIVALS])
    concurrent = concurrent_seconds(port, last[ARRIVALS:], 32) + connection.timed(last[-1:]).sum()
    # The queries follow the ingest at once, so they meet whatever the service still has to do.
    singles = work.queries("a", 1)
    figures = {INGEST: work.ingest(connection, "a"), "accuracy (%)": work.accuracy(connection, "a")}
    queries = connection.timed(cycle(singles), SECONDS)
    return figures | {
        "one arrival, median (ms)": 1e3 * float(np.median(arrivals)),
        "single arrivals, 32 connections (/s)": CONCURRENT_ARRIVALS / concurrent,
        "one query, median (ms)": 1e3 * float(np.median(queries)),
        "one query, p99 (ms)": 1e3 * float(np.percentile(queries, 99)),
        "single queries, 32 connections (/s)": concurrent_rate(port, singles, 32, SECONDS),
        "queries of 250 (nodes/s)": BATCH / connection.timed(cycle(work.queries("a", BATCH)), SECONDS).mean(),
    }


@contextmanager
def usual_build(folder: Path, threads: int, device: str) -> Iterator[int]:
    port = processes.free_port()
    with processes.Redis(folder, "--unixsocket", socket := folder / f"{port}.sock"):
        command = [sys.executable, "-m", "benchmarks.baseline", f"unix://{socket}", port, threads, device]
        with serving(command, folder / "baseline.log", port, {}):
            yield port


def tail(port: int, work: Workload, rate: float, seconds: float = 20) -> Figures:
    """Time queries at 200 a second while another client keeps ingesting new nodes into the same graph."""
    requests, copy = [], 0
    while len(requests) * BATCH < rate * seconds:
        copy += 1
        nodes = [
            node
            | {"id": f"{copy}-{node['id']}", "neighbors": [f"{copy}-{other}" for other in node["neighbors"]]}
            for node in work.nodes
        ]
        requests += [
            request("a", "nodes", {"nodes": nodes[at : at + BATCH]}) for at in range(0, len(nodes), BATCH)
        ]
    arguments = port, requests[: int(rate * seconds / BATCH)], rate / BATCH, 1
    writer = multiprocessing.get_context("fork").Process(target=paced, args=arguments)
    queries = (work.queries("a", 1) * 10)[: int(200 * seconds)]
    writer.start()
    delays = 1e3 * paced(port, queries, 200, 32)
    writer.join()
    assert writer.exitcode == 0
    return {f"query under ingest, p{p} (ms)": float(np.percentile(delays, p)) for p in (50, 99, 100)}


def product(folder: Path, work: Workload, device: str) -> Figures:
    with processes.serve(folder, "--device", device) as service:
        figures = measure(service.port, work)
        for graph in ("warm", "b"):
            service.http.delete(f"/v1/graphs/{graph}")
        with Client(service.url, "binary") as client:
            began = time.perf_counter()
            for batch in work.stream.batches(BATCH):  # the encoding is on the clock
                client.send(batch.event)
            client.send(Event("edges"))
            figures[BINARY] = len(work.nodes) / (time.perf_counter() - began)
            client.drop()
        connection = Connection(service.port)
        for graph in ("warm", "er"):
            service.http.put(f"/v1/graphs/{graph}", json={"learner": "er"}).raise_for_status()
        connection.timed(work.batches("warm", 1_000))
        figures[ER] = work.ingest(connection, "er")
        figures["accuracy with er (%)"] = work.accuracy(connection, "er")
        return figures | tail(service.port, work, figures[INGEST] / 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2], help="to try for the usual build")
    options = parser.parse_args()
    for name in options.datasets:
        work, runs = Workload(name), []
        with tempfile.TemporaryDirectory() as folder:
            ours = product(Path(folder), work, options.device)
            for threads in options.threads:
                with usual_build(Path(folder), threads, options.device) as port:
                    runs.append(measure(port, work))
        # The usual build has one way to ingest, with which all of ocgl's are compared.
        runs = [run | dict.fromkeys((BINARY, ER), run[INGEST]) for run in runs]
        markdown.comparison(name, "usual build", ours, runs)


if __name__ == "__main__":
    main()
