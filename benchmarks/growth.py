"""Measures the cost of a query and an arrival as a graph grows, and the cost of holding and restarting it.

python -m benchmarks.growth --nodes 20000 2000000 --small-cache
python -m benchmarks.growth --nodes 20000 1010000 --edges 1 --hub
python -m benchmarks.growth --nodes 230000 --features 602 --edges 260 --batch 1000
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import orjson
import psutil

from benchmarks.traffic import Connection, json_nodes, request
from ocgl.streams.datasets.synthetic import synthetic
from ocgl.streams.stream import Stream
from tests import processes

SINGLES = 2_000


def stream_of(nodes: int, options: argparse.Namespace) -> Stream:
    """Return a generated graph in order of time. With `--hub`, every node is also linked to the first."""
    dataset = synthetic(nodes, options.features, options.edges)
    if options.hub:
        spokes = np.stack([np.arange(1, nodes), np.zeros(nodes - 1)], 1).astype(np.int32)
        dataset = replace(dataset, edges=np.concatenate([dataset.edges[dataset.edges.min(1) > 0], spokes]))
    return Stream(dataset, "time")


def medians(service: processes.Listener, ids: list[str], arrivals: list[dict]) -> str:
    """Query each id and send each arrival by itself, and return a phrase with the two median times."""
    connection = Connection(service.port)
    queries = connection.timed([request("g", "predict", {"ids": [node]}) for node in ids])
    writes = connection.timed([request("g", "nodes", {"nodes": [node]}) for node in arrivals])
    return f"a query {1e3 * np.median(queries):.2f} ms, an arrival {1e3 * np.median(writes):.2f} ms"


def memory(service: processes.Listener) -> np.ndarray:
    """Return the resident bytes of Redis and of the worker."""
    return np.array([service.child(name).memory_info().rss for name in ("redis-server", "worker")])


def idle_share(service: processes.Listener) -> float:
    """Return the share of one core that the service's processes use once the log has stopped growing."""
    offsets = [-1]

    def quiet() -> bool:
        time.sleep(3)
        offsets.append(service.http.get("/v1/graphs/g").json()["offset"])
        return offsets[-1] == offsets[-2]

    def seconds() -> float:
        parent = psutil.Process(service.popen.pid)
        return sum(sum(process.cpu_times()[:2]) for process in (parent, *parent.children()))

    processes.wait_until(quiet, 3_600)
    before = seconds()
    time.sleep(20)
    return (seconds() - before) / 20


def run(folder: Path, nodes: int, options: argparse.Namespace) -> None:
    stream, rng = stream_of(nodes, options), np.random.default_rng(0)
    events, held = (batch.event for batch in stream.batches(options.batch)), []
    ids = (
        ["0"] * SINGLES
        if options.hub
        else list(map(str, rng.integers(nodes - 10 * SINGLES // 4, size=SINGLES)))
    )
    with processes.serve(folder) as service:
        connection, empty, seconds, sent = Connection(service.port), memory(service), 0.0, 0
        for event in events:
            if sent + len(event.ids) > nodes - 2 * SINGLES:
                held += json_nodes(event)["nodes"]
            else:
                seconds += connection.timed([request("g", "nodes", event)]).sum()
                sent += len(event.ids)
        status = service.http.get("/v1/graphs/g").json()
        print(f"{nodes:,} nodes, {status['edges']:,} edges: ingest {sent / seconds:,.0f} nodes/s")
        began = time.perf_counter()
        connection.exchange(request("g", "flush", {}))
        print(f"  flush {time.perf_counter() - began:.1f} s;", medians(service, ids, held[:SINGLES]))
        print(f"  idle: {idle_share(service):.1%} of a core")
        redis, worker = (memory(service) - empty) / nodes
        print(
            f"  bytes a node, beyond the empty service: Redis {redis:,.0f}, worker {worker:,.0f}", flush=True
        )
    # A tenth of the features' bytes: 4 for each as sent, and half as much again for the rest.
    tenth = ["--cache-memory", max(nodes * (6 * options.features + 64) // 10 // 2**20, 1)]
    began = time.perf_counter()
    with processes.serve(folder, *tenth * options.small_cache) as service:
        reply = orjson.loads(Connection(service.port).exchange(request("g", "predict", {"ids": ids[:1]})))
        assert reply["predictions"][0]["confidence"]
        print(f"  a restart answers after {time.perf_counter() - began:.1f} s")
        if options.small_cache:
            warming = rng.integers(sent, size=(20, 250)).astype(str).tolist()
            Connection(service.port).timed(request("g", "predict", {"ids": part}) for part in warming)
            print("  with a cache of a tenth:", medians(service, ids, held[SINGLES:][:SINGLES]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[20_000, 2_000_000])
    parser.add_argument("--features", type=int, default=128)
    parser.add_argument("--edges", type=int, default=20, help="that each node brings")
    parser.add_argument("--batch", type=int, default=1_000)
    parser.add_argument("--hub", action="store_true", help="link every node to the first, and query that one")
    parser.add_argument("--small-cache", action="store_true")
    options = parser.parse_args()
    for nodes in options.nodes:
        with tempfile.TemporaryDirectory() as folder:
            run(Path(folder), nodes, options)


if __name__ == "__main__":
    main()
