"""Streams a real table through a graph as it would arrive live, and scores the predictions on arrival.

python -m benchmarks.tables FOLDER [TABLE ...] [--url URL] [--first-half] [--speed]

The folder has `tables.json`, which names each table's link, text and edge columns, and a gzipped CSV file for each
table with `id`, `time`, `label` and `label_time`. Rows arrive 20 a request with their times. A label is sent before the
first request that begins at or after its `label_time`. There is no flush, and the last four fifths of the rows count.
"""

import argparse
import json
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from ocgl.client import Client
from ocgl.local import LocalGraph

REQUEST = 20  # rows
LOAD_REQUEST = 4_000  # rows, for `--speed`
UNSCORED_SHARE = 0.2


@dataclass
class Table:
    """A table's rows as the nodes to send, with what is known of each later."""

    nodes: list[dict[str, Any]]
    edges: list[list[list[str]]]  # for each row, the [from, to, type] that arrive with it
    labels: list[str | None]
    label_times: list[float]

    def edges_of(self, start: int, end: int) -> list[list[str]]:
        return [edge for edges in self.edges[start:end] for edge in edges]


def read_table(folder: Path, name: str, first_half: bool) -> Table:
    """Read a table, with the roles that `tables.json` gives its columns."""
    roles = json.loads((folder / "tables.json").read_text())[name]
    links, texts = roles.get("links", {}), roles.get("text", [])
    strings = dict.fromkeys(["id", "label", *links, *texts], str)
    frame = pd.read_csv(folder / f"{name}.csv.gz", dtype=strings, keep_default_na=False, na_values=[""])
    features = [column for column in frame if column not in {*strings, "time", "label_time"}]
    rows = [{key: value for key, value in row.items() if pd.notna(value)} for row in frame.to_dict("records")]
    nodes = [
        {
            "id": row["id"],
            "time": row["time"],
            "features": {column: row[column] for column in features if column in row},
            "text": {column: row[column] for column in texts if column in row},
            "links": {column: f"{kind}:{row[column]}" for column, kind in links.items() if column in row},
        }
        for row in rows
    ]
    edges: list[list[list[str]]] = [[] for _ in rows]
    if "edges" in roles:
        places = {row["id"]: place for place, row in enumerate(rows)}
        for edge in (
            pd.read_csv(folder / roles["edges"], dtype=str, keep_default_na=False).to_numpy().tolist()
        ):
            edges[max(places.get(edge[0], 0), places.get(edge[1], 0))].append(edge)
    end = len(rows) // 2 if first_half else len(rows)
    labels, label_times = [row.get("label") for row in rows], [row.get("label_time", np.inf) for row in rows]
    return Table(nodes[:end], edges[:end], labels[:end], label_times[:end])


def arrivals(graph: Any, table: Table) -> Iterator[dict[str, Any]]:
    """Send the table under the protocol, and yield each row's prediction."""
    labelled = [row for row, label in enumerate(table.labels) if label is not None]
    waiting = sorted(labelled, key=lambda row: (table.label_times[row], row), reverse=True)
    for start in range(0, len(table.nodes), REQUEST):
        due = []
        while (
            waiting and table.label_times[waiting[-1]] <= table.nodes[start]["time"] and waiting[-1] < start
        ):
            due.append(waiting.pop())
        if due:
            ids, times = [table.nodes[row]["id"] for row in due], [table.label_times[row] for row in due]
            graph.label(ids, [table.labels[row] for row in due], times=times)
        end = start + REQUEST
        yield from graph.add(table.nodes[start:end], edges=table.edges_of(start, end))["predictions"]


def score(table: Table, predictions: list[dict[str, Any]]) -> str:
    """Return the accuracy or, for two classes, the ROC AUC and the rare class's average precision."""
    first = int(UNSCORED_SHARE * len(predictions))
    pairs = [
        pair for pair in zip(table.labels[first:], predictions[first:], strict=True) if pair[0] is not None
    ]
    truth, predicted = np.array([label for label, _ in pairs]), np.array([each["label"] for _, each in pairs])
    classes, sizes = np.unique(truth, return_counts=True)
    if len(classes) > 2:
        return f"accuracy {100 * np.mean(truth == predicted):.1f}"
    rare, confidence = classes[sizes.argmin()], np.array([each["confidence"] or 0 for _, each in pairs])
    risk = np.where(predicted == rare, confidence, 1 - confidence)
    auc, precision = roc_auc_score(truth == rare, risk), average_precision_score(truth == rare, risk)
    return f"ROC AUC {100 * auc:.1f}, average precision {100 * precision:.0f}"


def load(graph: Any, table: Table) -> None:
    """Send the table with its labels in large requests, and flush."""
    for start in range(0, len(table.nodes), LOAD_REQUEST):
        end = start + LOAD_REQUEST
        pairs = zip(table.nodes[start:end], table.labels[start:end], strict=True)
        nodes = [node | {"label": label} for node, label in pairs]
        graph.add(nodes, edges=table.edges_of(start, end))
    graph.flush()


def new_graph(url: str | None, name: str, learner: str) -> Any:
    """Return an empty graph. On a service it gets a name of its own, so that no stored graph is touched."""
    if not url:
        return LocalGraph(device="cpu", learner=learner)
    client = Client(url, f"benchmark-{name}-{uuid.uuid4().hex[:8]}")
    client.create(learner=learner)
    return client


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", help="by default, all of them")
    parser.add_argument("--url", help="a running service; by default, the graph is in this process")
    parser.add_argument("--learner", default="closed-form")
    parser.add_argument("--first-half", action="store_true", help="use only these rows, to choose a method")
    parser.add_argument("--speed", action="store_true", help="time a load and a flush instead")
    args = parser.parse_args()
    for name in args.tables or json.loads((args.folder / "tables.json").read_text()):
        table = read_table(args.folder, name, args.first_half)
        graph = new_graph(args.url, name, args.learner)
        began, began_cpu = time.perf_counter(), time.process_time()
        if args.speed:
            load(graph, table)
            result = "loaded and flushed"
        else:
            result = score(table, list(arrivals(graph, table)))
        seconds, cpu = time.perf_counter() - began, time.process_time() - began_cpu
        print(
            f"{name}: {result}; {len(table.nodes):,} rows in {seconds:.1f} s ({cpu:.1f} s of this process's CPU)"
        )
        graph.drop()


if __name__ == "__main__":
    main()
