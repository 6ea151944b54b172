"""Times every route and command on a small and a large graph, first of vectors and then of a table.

python -m benchmarks.interfaces [--vectors 10000 100000] [--table 10000 1000000]
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from websockets.sync.client import connect

from benchmarks import markdown, table_interfaces
from benchmarks.traffic import Connection, json_nodes, request, seconds_of
from ocgl.streams.datasets.synthetic import synthetic
from ocgl.streams.stream import Stream
from tests import processes


def measure(folder: Path, nodes: int) -> dict[str, float]:
    """Return the seconds that each route and command takes. A request holds a hundredth of the graph's nodes."""
    size, rng, figures = nodes // 100, np.random.default_rng(0), {}
    events = [batch.event for batch in Stream(synthetic(nodes), "time").batches(size)]
    began = time.perf_counter()
    with processes.serve(folder) as service:
        figures["serve, until ready"] = time.perf_counter() - began
        connection = Connection(service.port)

        def post(name: str, route: str, bodies: list[Any]) -> None:
            figures[name] = float(np.median(connection.timed([request("g", route, body) for body in bodies])))

        def some(*shape: int) -> list[Any]:
            return rng.integers(nodes // 2, size=shape).astype(str).tolist()

        def run(name: str, *words: Any) -> None:
            command = [*processes.OCGL, *map(str, words)]
            figures[name] = seconds_of(lambda: subprocess.run(command, check=True, capture_output=True))

        post("POST /nodes, binary", "nodes", events[:60])
        post("POST /nodes, JSON", "nodes", [json_nodes(event) for event in events[60:70]])
        post("POST /nodes, sparse JSON", "nodes", [json_nodes(event, "sparse") for event in events[70:80]])
        post("POST /predict, what-if", "predict", [json_nodes(event) for event in events[80:90]])
        with connect(
            f"ws://127.0.0.1:{service.port}/v1/graphs/g/stream", proxy=None, max_size=None
        ) as socket:
            frames = [orjson.dumps({"op": "nodes", **json_nodes(event)}).decode() for event in events[80:]]
            times = [seconds_of(lambda frame=frame: (socket.send(frame), socket.recv())) for frame in frames]
            figures["WebSocket, nodes"] = float(np.median(times))
        post("POST /predict", "predict", [{"ids": ids} for ids in some(10, size)])
        post("POST /predict, top_k", "predict", [{"ids": ids, "top_k": 3} for ids in some(10, size)])
        post(
            "POST /labels",
            "labels",
            [{"labels": [{"id": i, "label": 1} for i in ids]} for ids in some(10, size)],
        )
        post("POST /edges, 10 a node", "edges", [{"edges": edges} for edges in some(10, 10 * size, 2)])
        post("POST /delete", "delete", [{"nodes": ids} for ids in some(10, size)])
        post("POST /classes", "classes", [{"rename": {"9": "8"}}])
        post("POST /flush", "flush", [{}])
        for name, path in (
            ("GET the status", ""),
            ("GET /nodes/{id}", f"/nodes/{nodes - 1}"),
            ("GET /nodes", "/nodes"),
        ):
            figures[name] = seconds_of(
                lambda path=path: service.http.get(f"/v1/graphs/g{path}").raise_for_status()
            )
        figures["GET /metrics"] = seconds_of(lambda: service.http.get("/metrics").raise_for_status())
        url = "--url", service.url
        run("ocgl export", "export", folder / "g.ocgl", *url, "--graph", "g")
        run("ocgl import", "import", folder / "g.ocgl", *url, "--graph", "copy")
        run("ocgl predict --all", "predict", "--all", *url, "--graph", "g")
        run(
            "ocgl replay",
            "replay",
            f"synthetic:nodes={nodes}",
            "--batch-size",
            250,
            *url,
            "--graph",
            "replay",
        )
    run("ocgl evaluate", "evaluate", f"synthetic:nodes={nodes}", "--batch-size", size, "--seeds", 1)
    run("ocgl --help", "--help")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", type=int, nargs="*", default=[10_000, 100_000], metavar="NODES")
    parser.add_argument("--table", type=int, nargs="*", default=[10_000, 1_000_000], metavar="ORDERS")
    options = parser.parse_args()
    for part, sizes in ((measure, options.vectors), (table_interfaces.measure, options.table)):
        columns = []
        for nodes in sizes:
            with tempfile.TemporaryDirectory() as folder:
                columns.append(part(Path(folder), nodes))
        if columns:
            markdown.head("ms", *(f"{nodes:,} nodes" for nodes in sizes))
            for name in columns[0]:
                markdown.row(name, *(f"{1e3 * column[name]:,.1f}" for column in columns))


if __name__ == "__main__":
    main()
