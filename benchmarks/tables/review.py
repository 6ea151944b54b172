"""Measures what the review queue's orders are worth on a table.

python -m benchmarks.tables.review FOLDER [TABLE ...] [--only margin|suspect] [--seeds 3] [--learner NAME] [--local]

margin: the table is loaded without labels, and 400 are then given, 20 at a time: to the head of the queue, or to nodes
drawn at random. The figure is the accuracy on 4,000 rows that were drawn beforehand, less any that got a label.

suspect: the table is loaded with 3% of its labels replaced by another class's, drawn in proportion to the classes'
sizes, and flushed. The figure is the share of wrong labels in as many top places, or in the 1,000 that a query lists.
"""

import numpy as np

from benchmarks import markdown
from benchmarks.tables.graphs import Graph, command_line, new_graph, service_url
from benchmarks.tables.protocol import nodes_of
from benchmarks.tables.table import Table, read_tables
from ocgl.schema import limits

LABELS, STEP, SCORED = 400, 20, 4_000  # these and the next are the protocol's, as described above
WRONG_SHARE = 0.03
LOADED = 1_000  # rows in a request


def load(graph: Graph, table: Table, labels: np.ndarray | None = None) -> None:
    """Sends a whole table with its edges, and with these labels if there are any."""
    nodes = nodes_of(table)
    if labels is not None:
        nodes = [node | {"label": label} for node, label in zip(nodes, labels, strict=True)]
    for start in range(0, len(nodes), LOADED):
        rows = slice(start, start + LOADED)
        graph.add(nodes[rows], edges=table.edges_of(rows).to_numpy().tolist())


def accuracy_after_labelling(graph: Graph, table: Table, by_margin: bool, seed: int) -> float:
    """Labels a loaded graph that has no labels, and takes those labels back afterwards."""
    truth, rng = table.frame.set_index("id").label.dropna(), np.random.default_rng(seed)
    scored, drawn, given = rng.permutation(truth.index)[:SCORED], rng.permutation(truth.index), []
    for start in range(0, LABELS, STEP):
        ids = drawn[start : start + STEP].tolist()
        if by_margin:
            ids = [node["id"] for node in graph.review(limit=STEP)["nodes"] if node["id"] in truth]
        graph.label(ids, truth[ids].tolist())
        given += ids
    scored = np.setdiff1d(scored, given).tolist()
    predicted = [one["label"] for one in graph.predict(scored)["predictions"]]
    graph.label(dict.fromkeys(given))
    graph.flush()
    return 100 * float(np.mean(truth[scored] == predicted))


def wrong_among_suspects(graph: Graph, table: Table, seed: int) -> float:
    """Loads an empty graph with some labels made wrong, and returns their percentage among the top suspects."""
    labels, rng = table.frame.label.to_numpy(object, na_value=None, copy=True), np.random.default_rng(seed)
    known = np.flatnonzero(table.frame.label.notna())
    truth, wrong = labels[known], rng.choice(known, round(WRONG_SHARE * len(known)), replace=False)
    for row in wrong:
        labels[row] = rng.choice(truth[truth != labels[row]])
    load(graph, table, labels)
    graph.flush()
    listed = graph.review("suspect", limit=min(len(wrong), limits.PAGE_NODES))["nodes"]
    return 100 * float(np.isin([node["id"] for node in listed], table.frame.id.iloc[wrong]).mean())


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--only", choices=["margin", "suspect"])
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    with service_url(args) as url:
        markdown.head("Table", "Figure", "Percent, for each seed")
        for table in read_tables(args.folder, args.tables):
            if args.only != "suspect":
                with new_graph(url, args.learner) as graph:
                    load(graph, table)
                    for name, by_margin in (("by margin", True), ("at random", False)):
                        found = [
                            accuracy_after_labelling(graph, table, by_margin, n) for n in range(args.seeds)
                        ]
                        markdown.row(
                            table.name, f"Accuracy, labelled {name}", ", ".join(f"{n:.1f}" for n in found)
                        )
            if args.only != "margin":
                found = []
                for seed in range(args.seeds):
                    with new_graph(url, args.learner) as graph:
                        found.append(wrong_among_suspects(graph, table, seed))
                markdown.row(table.name, "Wrong among the suspects", ", ".join(f"{n:.1f}" for n in found))


if __name__ == "__main__":
    main()
