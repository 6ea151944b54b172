"""Compares a learner with `closed-form` on queries about the stored nodes of the seven public graphs.

OCGL_DATA=folder python -m benchmarks.tables.stored_nodes [GRAPH ...] [--forms named typed] [--orders class random]

Each graph is streamed with its training labels, in one of two forms that a table would have:

named  Its features have names: a bag of words as tags, and any other vector as one number for each name.
typed  Its features stay a vector, and its edges are links of one type.

The held-out nodes are queried at the end of the stream, and again after a flush. The score is the graph's own from
`benchmarks.accuracy`.
"""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks import markdown
from benchmarks.accuracy import PARTS, score
from benchmarks.accuracy_streams import GRAPHS, Case
from benchmarks.tables.graphs import Graph, command_line, new_graph, service_url
from ocgl.schema.event import NO_EDGES
from ocgl.streams.datasets.dataset import Dataset
from ocgl.streams.stream import Stream

FORMS, ORDERS = ("named", "typed"), ("class", "random")
REQUEST = 50  # nodes
TAGS_A_NAME = 1_000  # the most that one feature may have


def named_features(dataset: Dataset, node: int) -> dict[str, Any]:
    if not sparse.issparse(dataset.rows):
        return {f"x{place}": value for place, value in enumerate(dataset.rows[node].tolist())}
    features: dict[str, list[str]] = {}
    for word in dataset.rows.indices[slice(*dataset.rows.indptr[node : node + 2])].tolist():
        features.setdefault(f"words{word // TAGS_A_NAME}", []).append(f"w{word}")
    return features


def send_stream(graph: Graph, stream: Stream, form: str) -> None:
    for batch in stream.batches(REQUEST):
        event = batch.event
        if form == "typed":
            graph.send(event)
            continue
        labels = event.labels or [None] * len(event.ids)
        nodes = [
            {"id": name, "features": named_features(stream.dataset, node), "label": label}
            for name, node, label in zip(event.ids, batch.nodes.tolist(), labels, strict=True)
        ]
        graph.add(nodes, edges=np.array([*event.ids, *event.others], object)[event.edges].tolist())


def queried(graph: Graph, case: Case, stream: Stream, part: int) -> float:
    dataset, nodes = stream.dataset, stream.nodes(part)
    probabilities = np.zeros((len(nodes), len(dataset.classes)))
    for row, prediction in zip(
        probabilities, graph.predict(dataset.ids(nodes), top_k=2)["predictions"], strict=True
    ):
        classes = dataset.indices_of([each["label"] for each in prediction["top"]])
        row[classes] = [each["probability"] for each in prediction["top"]]
    return score(case, stream, probabilities, nodes)


def measure(url: str | None, learner: str | None, case: Case, form: str, seed: int, part: int) -> list[float]:
    """Returns the scores at the end of the stream and after a flush."""
    dataset = case.data(np.random.default_rng(seed))
    if form == "typed":
        links = np.pad(dataset.edges, ((0, 0), (0, 1)))
        dataset = replace(dataset, edges=NO_EDGES, links=links, link_types=["edge"])
    stream = Stream(dataset, case.order, seed)
    with new_graph(url, learner) as graph:
        send_stream(graph, stream, form)
        at_the_end = queried(graph, case, stream, part)
        graph.flush()
        return [at_the_end, queried(graph, case, stream, part)]


def main() -> None:
    parser = command_line(__doc__, tables=False)
    parser.add_argument("graphs", nargs="*", help=f"by default, all of {', '.join(GRAPHS)}")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--orders", nargs="+", choices=ORDERS, default=ORDERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[3])
    parser.add_argument(
        "--part", choices=PARTS, default="test", help="choose a method on the validation nodes"
    )
    args = parser.parse_args()
    markdown.head(
        "Graph", "Form", "Order", "At the end", "Ahead of closed-form", "Flushed", "Ahead of closed-form"
    )
    leads = []
    with service_url(args) as url:
        for name, form, order in product(args.graphs or GRAPHS, args.forms, args.orders):
            case = replace(GRAPHS[name], order=order)
            ours, theirs = (
                np.mean(
                    [measure(url, learner, case, form, seed, PARTS[args.part]) for seed in args.seeds], axis=0
                )
                for learner in (args.learner, "closed-form")
            )
            leads.append(lead := ours - theirs)
            markdown.row(
                name, form, order, f"{ours[0]:.1f}", f"{lead[0]:+.1f}", f"{ours[1]:.1f}", f"{lead[1]:+.1f}"
            )
    print(f"\nAhead by {np.mean(leads):+.1f} on average, and by {np.min(leads):+.1f} at worst.")


if __name__ == "__main__":
    main()
