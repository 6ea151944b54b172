"""Decides which workers follow which graphs.

There is no coordinator. Every worker computes the same placement from the catalog's lists of graphs and workers.
"""

from collections.abc import Iterable, Mapping

from xxhash import xxh3_64_intdigest


def place(copies: Mapping[str, int], workers: Iterable[str]) -> dict[str, list[str]]:
    """Return the workers that should follow each graph.

    `copies` gives the number of workers that each graph needs, oldest graph first. Each graph in turn goes to the
    workers that have the fewest so far, and a hash of the two names breaks ties. A new graph therefore moves no
    other graph.
    """
    graph_counts = dict.fromkeys(workers, 0)
    placement = {}
    for graph, needed in copies.items():
        ranked = sorted(
            (count, xxh3_64_intdigest(f"{graph} {worker}".encode()), worker)
            for worker, count in graph_counts.items()
        )
        placement[graph] = [worker for _, _, worker in ranked[:needed]]
        for worker in placement[graph]:
            graph_counts[worker] += 1
    return placement
