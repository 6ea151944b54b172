"""Changes a stream halfway, and measures how the predictions on arrival recover.

OCGL_DATA=folder python -m benchmarks.drift TABLES [--only WORD ...] [--learner NAME] [--no-times]

TABLES is the folder that `benchmarks.tables` describes. Rows arrive 20 a request, and all get labels. The accuracy is
that on the 1,000 rows that arrive once 2,000 labels have come since the change. The fresh model gets the same rows,
but no label from before the change.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks import markdown
from benchmarks.accuracy_streams import stored_graph
from benchmarks.tables.protocol import nodes_of
from benchmarks.tables.table import read_tables
from ocgl.local import LocalGraph

REQUEST = 20  # rows
RECOVERY, SCORED = 2_000, 1_000  # labels after the change, and rows after those
EARLY = 300  # labels after the change, by which the confidence should have fallen


@dataclass(frozen=True)
class Rows:
    """A stream of labelled nodes, which changes at the row `start`. Each label comes `delay` rows late."""

    nodes: list[dict[str, Any]]
    edges: list[list[Any]]  # for each row, those that arrive with it
    labels: list[Any]
    start: int
    delay: int = 0

    def swapped(self) -> "Rows":
        """Return the stream in which the two commonest classes swap their meaning."""
        first, second = sorted(set(self.labels), key=lambda label: (-self.labels.count(label), label))[:2]
        swap = {first: second, second: first}
        later = [swap.get(label, label) for label in self.labels[self.start :]]
        return replace(self, labels=self.labels[: self.start] + later)

    def rescaled(self, feature: str | int, factor: float) -> "Rows":
        """Return the stream in which a feature is multiplied by a factor."""
        later = [node | {"features": node["features"].copy()} for node in self.nodes[self.start :]]
        for node in later:
            if isinstance(feature, int) or feature in node["features"]:
                node["features"][feature] *= factor
        return replace(self, nodes=self.nodes[: self.start] + later)


def generated(
    classes: int, named: bool = False, linked: bool = False, start: int = 10_000, delay: int = 0
) -> Rows:
    """Return orders whose amount says most about the class. With `linked`, their cards say something too."""
    rng, count = np.random.default_rng(0), start + RECOVERY + SCORED + delay
    labels = rng.integers(classes, size=count)
    centres = rng.normal(size=(classes, 8)) * (0.2 if classes == 2 else 0.8)
    centres[:, 0] = np.linspace(5, 5 + 3 * np.log2(classes), classes)
    values = (centres[labels] + rng.normal(size=(count, 8))).tolist()
    cards = np.where(rng.random(count) < 0.7, labels, rng.integers(classes, size=count))
    cards += classes * rng.integers(2_000 // classes, size=count)
    names = ["amount", *"bcdefgh"]
    nodes = [
        {
            "id": f"order-{row}",
            "time": 60 * row,
            "features": dict(zip(names, own, strict=True)) if named else own,
        }
        | ({"links": {"card": f"card:{cards[row]}"}} if linked else {})
        for row, own in enumerate(values)
    ]
    return Rows(nodes, [[] for _ in nodes], labels.tolist(), start, delay)


def public_graph(name: str, start: int) -> Rows:
    """Return a public graph's nodes in random order."""
    data = stored_graph(name)
    order = np.random.default_rng(0).permutation(len(data))
    edges: list[list[Any]] = [[] for _ in order]
    for ends in np.argsort(order)[data.edges].tolist():
        edges[max(ends)].append(list(map(str, ends)))
    values = data.rows[order].toarray() if sparse.issparse(data.rows) else data.rows[order]
    nodes = [{"id": str(row), "features": own} for row, own in enumerate(values)]
    return Rows(nodes, edges, data.labels[order].tolist(), start)


def table(folder: Path, name: str, start: int, delay: int) -> Rows:
    """Return those rows of a real table that have labels."""
    (whole,) = read_tables(folder, [name])
    rows, every = np.flatnonzero(whole.frame.label.notna()), nodes_of(whole, as_neighbors=False)
    nodes, labels = [every[row] for row in rows], whole.frame.label[rows].tolist()
    edges = [whole.edges_of(slice(row, row + 1)).to_numpy().tolist() for row in rows]
    return Rows(nodes, edges, labels, start, delay)


def cases(folder: Path) -> dict[str, Callable[[], Rows]]:
    return {
        "swap, 2 classes, vectors": lambda: generated(2).swapped(),
        "swap, 2 classes, links, late": lambda: generated(2, True, True, delay=1_000).swapped(),
        "swap, 2 of 10, named": lambda: generated(10, True).swapped(),
        "swap, 2 of 4, links": lambda: generated(4, True, True).swapped(),
        "swap, pubmed": lambda: public_graph("pubmed", 10_000).swapped(),
        "swap, amazon_computers": lambda: public_graph("amazon_computers", 10_000).swapped(),
        "swap, sales": lambda: table(folder, "sales", 10_000, 100).swapped(),
        "swap, packages": lambda: table(folder, "packages", 10_000, 200).swapped(),
        "swap, electricity": lambda: table(folder, "electricity", 10_000, 48).swapped(),
        "unit × 100, 2 classes, named": lambda: generated(2, True).rescaled("amount", 100),
        "unit ÷ 100, links, late": lambda: generated(2, True, True, delay=1_000).rescaled("amount", 0.01),
        "unit × 2.2, 10 classes, vectors": lambda: generated(10).rescaled(0, 2.2),
        "unit × 100, sales": lambda: table(folder, "sales", 10_000, 100).rescaled("value", 100),
        "unit × 100, electricity": lambda: table(folder, "electricity", 10_000, 48).rescaled("nswprice", 100),
    }


def play(graph: LocalGraph, rows: Rows, first_label: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Send the rows, with the labels from one of them on. Return which predictions were right, and their confidence."""
    predictions = []
    for start in range(0, rows.start + rows.delay + RECOVERY + SCORED, REQUEST):
        part = slice(start, start + REQUEST)
        edges = [edge for own in rows.edges[part] for edge in own]
        predictions += graph.add(rows.nodes[part], edges=edges)["predictions"]
        due = range(max(start - rows.delay, first_label), start - rows.delay + REQUEST)
        if due:
            graph.label({rows.nodes[row]["id"]: rows.labels[row] for row in due})
    right = [each["label"] == label for each, label in zip(predictions, rows.labels, strict=False)]
    return np.array(right), np.array([each["confidence"] or 0 for each in predictions])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="*", default=[""], help="cases whose names contain one of these")
    parser.add_argument("--learner", help="by default, the default one")
    parser.add_argument("--no-times", action="store_true", help="send the nodes without their times")
    args = parser.parse_args()
    settings = {"learner": args.learner} if args.learner else {}
    markdown.head("Change", "Before", "After", "Fresh model", "Confidence before", "Meanwhile", "Noticed at")
    for name, case in cases(args.folder).items():
        if not any(word in name for word in args.only):
            continue
        rows = case()
        if args.no_times:
            rows = replace(
                rows, nodes=[{key: node[key] for key in node if key != "time"} for node in rows.nodes]
            )
        graph = LocalGraph(device="cpu", **settings)
        right, confidence = play(graph, rows)
        fresh, _ = play(LocalGraph(device="cpu", **settings), rows, rows.start)
        before, early = slice(rows.start - SCORED, rows.start), rows.start + rows.delay + EARLY
        figures = (
            right[before],
            right[-SCORED:],
            fresh[-SCORED:],
            confidence[before],
            confidence[early : early + 100],
        )
        noticed = [f"{change['position'] - rows.start:+}" for change in graph.status()["drift"]["changes"]]
        markdown.row(
            name, *(f"{100 * each.mean():.1f}" for each in figures), ", ".join(noticed) or "not noticed"
        )


if __name__ == "__main__":
    main()
