"""Which of a finished task's training nodes are replayed. Each function gives `count` places among them."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from ocgl.model.arrays import Ints


def by_degree(adjacency: csr_array, nodes: Ints, count: int) -> Ints:
    return np.argsort(-np.diff(adjacency.indptr)[nodes], kind="stable")[:count]


def by_representation(embeddings: np.ndarray, labels: np.ndarray, count: int) -> Ints:
    """The nodes nearest to their class's mean embedding, taking the classes in turn."""
    rank = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        own = embeddings[labels == label]
        rank[labels == label] = np.linalg.norm(own - own.mean(0), axis=1).argsort().argsort()
    return np.argsort(rank, kind="stable")[:count]


def by_distance(
    adjacency: csr_array, nodes: Ints, count: int, random: np.random.Generator, greedy: bool = False
) -> Ints:
    """SEA-ER's k-centre heuristics, on D(u), the shortest path from u to the nodes chosen so far.

    Algorithm 3 starts at the highest degree and draws u in proportion to D(u). Algorithm 2
    (`greedy`) starts anywhere and takes the largest D(u). A node that no path reaches counts as
    one hop further than the furthest that one does.
    """
    chosen = [random.integers(len(nodes)) if greedy else by_degree(adjacency, nodes, 1)[0]]
    nearest = np.full(len(nodes), np.inf)
    while len(chosen) < count:
        nearest = np.minimum(nearest, dijkstra(adjacency, indices=nodes[chosen[-1]], unweighted=True)[nodes])
        D = np.minimum(nearest, nearest[np.isfinite(nearest)].max() + 1)
        chosen.append(D.argmax() if greedy else random.choice(len(nodes), p=D / D.sum()))
    return np.array(chosen)
