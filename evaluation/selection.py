"""Ways to choose which of a finished task's training nodes are kept for replay.

Each function returns `count` positions in the list of candidates that it is given.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from ocgl.model.arrays import Ints


def by_degree(adjacency: csr_array, nodes: Ints, count: int) -> Ints:
    """Chooses the nodes with the most neighbours, for `er-degree`."""
    return np.argsort(-np.diff(adjacency.indptr)[nodes], kind="stable")[:count]


def by_representation(embeddings: np.ndarray, labels: np.ndarray, count: int) -> Ints:
    """Chooses the nodes nearest to their class's mean embedding, taking the classes in turn, for `er-rep`."""
    rank_in_class = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        members = embeddings[labels == label]
        distances = np.linalg.norm(members - members.mean(0), axis=1)
        rank_in_class[labels == label] = distances.argsort().argsort()
    return np.argsort(rank_in_class, kind="stable")[:count]


def by_distance(
    adjacency: csr_array, nodes: Ints, count: int, random: np.random.Generator, greedy: bool = False
) -> Ints:
    """Chooses nodes that are far apart in the graph, by the SEA-ER paper's k-centre heuristics, for `sea-er`.

    Let D(u) be the length of the shortest path from u to any node chosen so far. The paper's algorithm 3 starts at
    the highest degree, and then draws each u in proportion to D(u). Its algorithm 2 (`greedy`) starts at a random
    node, and then takes the largest D(u). A node that no path reaches counts as one hop further than the furthest
    node that one does reach.
    """
    chosen = [random.integers(len(nodes)) if greedy else by_degree(adjacency, nodes, 1)[0]]
    nearest = np.full(len(nodes), np.inf)
    while len(chosen) < count:
        from_latest = dijkstra(adjacency, indices=nodes[chosen[-1]], unweighted=True)[nodes]
        nearest = np.minimum(nearest, from_latest)
        D = np.minimum(nearest, nearest[np.isfinite(nearest)].max() + 1)
        chosen.append(D.argmax() if greedy else random.choice(len(nodes), p=D / D.sum()))
    return np.array(chosen)
