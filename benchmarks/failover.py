"""Measures how long a failover takes and what a replica costs, on a cluster of six Redis servers.

python -m benchmarks.failover --repeats 5
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil
import typer

from benchmarks import markdown
from benchmarks.traffic import seconds_of
from tests import processes
from tests.api import Graph, orders
from tests.fleet import Fleet, querying
from tests.processes import wait_until

NODES, BATCH, WIDTH = 20_000, 250, 32


def _with_replicas(fleet: Fleet, graph: Graph, replicas: int) -> None:
    fleet.wait_for_workers()
    wait_until(lambda: graph.send("PATCH", json={"replicas": replicas}).status_code == 200)
    steady = time.monotonic()
    while time.monotonic() < steady + 2:  # a worker that has just started may be given the graph
        if len(fleet.serving(graph.name)) != 1 + replicas or not fleet.owner(graph.name):
            steady = time.monotonic()
        time.sleep(0.1)


def _cost(fleet: Fleet, graph: Graph, replicas: int) -> list[float]:
    graph.send("DELETE")
    graph.expect(201, "PUT")
    _with_replicas(fleet, graph, replicas)
    workers = [psutil.Process(worker.popen.pid) for worker in fleet.workers]
    batches = [orders(BATCH, start, WIDTH) for start in range(0, NODES, BATCH)]
    processor = -sum(sum(worker.cpu_times()[:2]) for worker in workers)
    ingest = sum(seconds_of(partial(graph.post, "/nodes", nodes=batch)) for batch in batches)
    processor += sum(sum(worker.cpu_times()[:2]) for worker in workers)
    singles = orders(300, NODES, WIDTH)
    arrival = median(seconds_of(partial(graph.post, "/nodes", nodes=[one])) for one in singles)
    query = median(seconds_of(partial(graph.post, "/predict", ids=[node])) for node in range(300))
    graph.post("/flush")
    return [NODES / ingest, processor, arrival * 1_000, query * 1_000]


def _outage(fleet: Fleet, graph: Graph, fault: Callable[[], object]) -> list[float]:
    """Return the seconds without answers, the failed queries, and the seconds until a write and an export work."""
    with querying(graph) as replies:
        began = time.monotonic()
        fault()
        wait_until(lambda: graph.send("POST", "/edges", json={"edges": []}).status_code == 200)
        written = time.monotonic() - began
        wait_until(lambda: graph.send("GET", "/export").status_code == 200)
        saved = time.monotonic() - began
    assert {status for _, _, status in replies} <= {200, 503}
    ends = [end for _, end, status in replies if status == 200]
    gap = max(later - earlier for earlier, later in pairwise(ends))
    return [gap, len(replies) - len(ends), written, saved]


def _print_costs(fleet: Fleet, graph: Graph, waiting: Graph, repeats: int) -> None:
    setups = {"neither": (graph, 0), "replicas: 1": (graph, 1), "--wait-replicas 1": (waiting, 0)}
    rounds = [[_cost(fleet, *setup) for setup in setups.values()] for _ in range(repeats)]
    markdown.head("With", "Nodes a second", "Workers' CPU seconds", "One arrival, ms", "One query, ms")
    for name, runs in zip(setups, zip(*rounds, strict=True), strict=True):
        rate, *rest = map(median, zip(*runs, strict=True))
        markdown.row(name, f"{rate:,.0f}", *(f"{value:.1f}" for value in rest))


def _print_outages(fleet: Fleet, cluster: processes.Cluster, graph: Graph, repeats: int) -> None:
    markdown.head("Fault", "Longest gap between answers", "Failed queries", "A write", "A checkpoint")
    owner, primary = partial(fleet.owner, graph.name), lambda: cluster.shard(graph.name)[0]
    for name, replicas, find, end in (
        ("The owner is killed; it has a replica", 1, owner, "kill"),
        ("The owner is killed; another worker loads the graph", 0, owner, "kill"),
        ("The owner gets SIGTERM; another worker loads the graph", 0, owner, "terminate"),
        ("The Redis primary is killed", 0, primary, "kill"),
    ):
        runs = []
        for _ in range(repeats):
            cluster.wait_until_stable()
            _with_replicas(fleet, graph, replicas)
            victim = find()
            runs.append(_outage(fleet, graph, getattr(victim.popen, end)))
            victim.popen.wait()
            victim.start()
        gap, failed, write, saved = map(max, zip(*runs, strict=True))
        markdown.row(name, f"{gap:.2f} s", failed, f"{write:.2f} s", f"{saved:.2f} s")


def main(repeats: int = 5) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        processes.Cluster(folder) as cluster,
        Fleet(Path(folder), cluster.url, 1, 2, "--wait-replicas", 0) as fleet,
        processes.api(folder, cluster.url, "--wait-replicas", 1) as waiting,
    ):
        graph = Graph(fleet.apis[0], "g")
        _print_costs(fleet, graph, Graph(waiting, "g"), repeats)
        _print_outages(fleet, cluster, graph, repeats)
        cluster.wait_until_stable()
        _with_replicas(fleet, graph, 0)
        for worker in fleet.workers:
            worker.pause()
        refusals = [seconds_of(partial(graph.post, "/predict", 503, ids=[1])) for _ in range(repeats)]
        print(f"\nWith every worker paused, a query gets its 503 within {max(refusals):.2f} s.")


if __name__ == "__main__":
    typer.run(main)
