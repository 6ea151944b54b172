"""Compares the speed of labelled arrivals with that of LightGBM on a feature store, over HTTP and both durable.

python -m benchmarks.tables.speed FOLDER flights sales
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import markdown
from benchmarks.tables import feature_store
from benchmarks.tables.protocol import nodes_of
from benchmarks.tables.table import Table, read_tables
from benchmarks.traffic import Connection, concurrent_seconds, request, serving
from tests import processes

BATCH, CONNECTIONS, SINGLES = 250, 32, 5_000
Figures = dict[str, float]


def labelled_nodes(table: Table) -> list[dict[str, Any]]:
    """Return the rows as nodes, each with its label if it has one."""
    pairs = zip(nodes_of(table), table.frame.label, strict=True)
    return [node | {"label": label} if pd.notna(label) else node for node, label in pairs]


def requests(graph: str, nodes: list[dict[str, Any]], size: int) -> list[bytes]:
    return [request(graph, "nodes", {"nodes": nodes[at : at + size]}) for at in range(0, len(nodes), size)]


def measure(port: int, nodes: list[dict[str, Any]]) -> Figures:
    """Send the whole table to new graphs: on many connections, and in batches but for its last rows.

    Each run ends with a node that is sent again, since a write waits for all the work on the one before.
    """
    connection = Connection(port)
    connection.timed(requests("warm", nodes[:2_000], 20))
    singles = requests("a", nodes, 1)
    concurrent = concurrent_seconds(port, singles, CONNECTIONS) + connection.timed(singles[-1:]).sum()
    loaded, last = requests("b", nodes[:-SINGLES], BATCH), requests("b", nodes[-SINGLES:], 1)
    batches = connection.timed(loaded + requests("b", [nodes[-SINGLES - 1]], 1)).sum()
    alone = connection.timed(last)
    return {
        f"single arrivals, {CONNECTIONS} connections (/s)": len(nodes) / concurrent,
        "one at a time (/s)": 1 / alone.mean(),
        "one at a time, median (ms)": 1e3 * float(np.median(alone)),
        f"{BATCH} a request (nodes/s)": (len(nodes) - SINGLES) / batches,
    }


@contextmanager
def rival(folder: Path, workers: int) -> Iterator[int]:
    """Run the feature store, whose model is in the folder, in this many processes. Give its port."""
    port = processes.free_port()
    with processes.Redis(folder, "--unixsocket", socket := folder / f"{port}.sock"):
        command = [sys.executable, "-m", "uvicorn", "benchmarks.tables.feature_store:build", "--factory"]
        command += [
            "--port",
            port,
            "--workers",
            workers,
            "--log-level",
            "warning",
            "--timeout-keep-alive",
            600,
        ]
        environment = {"FEATURE_STORE_REDIS": f"unix://{socket}", "FEATURE_STORE_MODEL": str(folder)}
        with serving(command, folder / "rival.log", port, environment):
            yield port


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="+", help="tables with two classes")
    parser.add_argument("--workers", type=int, nargs="*", default=[1, 2], help="to try for the feature store")
    options = parser.parse_args()
    for table in read_tables(options.folder, options.tables):
        nodes, runs = labelled_nodes(table), []
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            with processes.serve(folder) as service:
                ours = measure(service.port, nodes)
            feature_store.train(nodes[: table.half], folder)
            for workers in options.workers:
                with rival(folder, workers) as port:
                    runs.append(measure(port, nodes))
        markdown.comparison(table.name, "feature store", ours, runs)


if __name__ == "__main__":
    main()
