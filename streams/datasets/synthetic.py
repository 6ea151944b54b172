"""Generates a seeded graph of any size, with hubs, classes of unequal size and noisy features.

Neither the features nor the edges alone give a node's class, but together they nearly do. So the graph shows
whether a learner uses both.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.datasets.dataset import Dataset, Nodes, simple_edges

# Raising either of these two makes the classes easier to tell apart.
SIGNAL = 2.0  # the length of a class's centre, in standard deviations of the noise
HOMOPHILY = 0.45  # the share of edges that are drawn within a class

_NOISE_LENGTH = 2**20  # 4 MiB, and enough windows that two nodes hardly ever get the same pair
_EDGES_PER_STEP = 2**20  # bounds the memory of the temporary arrays
_SIZE_RANGES = {
    "nodes": (1, 20_000_000),
    "features": (1, limits.FEATURES),
    "edges": (0, 100),
    "classes": (1, limits.CLASSES),
    "seed": (0, 2**32 - 1),
}


class NoisyRows:
    """A feature matrix, [nodes, width], whose rows are computed on demand so that a large graph fits in memory.

    A row is its class's centre plus noise. The noise is the sum of two windows into one long random vector, so
    only the two windows' starts are stored for each node.
    """

    def __init__(self, labels: Nodes, classes: int, width: int, rng: np.random.Generator) -> None:
        self.shape = (len(labels), width)
        self._labels = labels
        self._centres = rng.standard_normal((classes, width), np.float32) * (SIGNAL / width**0.5)
        noise = rng.standard_normal(_NOISE_LENGTH + width, np.float32) / 2**0.5  # two add up to variance 1
        self._windows = sliding_window_view(noise, width)
        self._starts = rng.integers(_NOISE_LENGTH, size=(2, len(labels)), dtype=np.int32)

    def __getitem__(self, nodes: Nodes | slice) -> np.ndarray:
        first, second = self._starts[:, nodes]
        return self._centres[self._labels[nodes]] + self._windows[first] + self._windows[second]


def synthetic(
    nodes: int = 10_000, features: int = 64, edges: int = 5, classes: int = 10, seed: int = 0
) -> Dataset:
    """Returns a graph in which each node, in turn, draws `edges` neighbours among the earlier nodes.

    The oldest nodes are drawn most often, which makes them hubs. The classes' sizes fall as 1/2, 1/3, 1/4, ...
    """
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(2, classes + 2)
    labels = rng.choice(classes, nodes, p=shares / shares.sum())
    by_class = np.argsort(labels, kind="stable")
    class_starts = np.searchsorted(labels[by_class], np.arange(classes))  # in `by_class`
    rank_in_class = np.empty(nodes, np.int64)  # how many of its class came before each node
    rank_in_class[by_class] = np.arange(nodes) - class_starts[labels[by_class]]
    parts, step = [], max(1, _EDGES_PER_STEP // max(1, edges))
    for start in range(0, nodes, step):
        sources = np.arange(start, min(start + step, nodes)).repeat(edges)
        position = rng.random(len(sources)) ** 2  # among the earlier nodes; squaring favours the oldest
        same_class = by_class[
            class_starts[labels[sources]] + (position * rank_in_class[sources]).astype(np.int64)
        ]
        any_class = (position * sources).astype(np.int64)
        targets = np.where(rng.random(len(sources)) < HOMOPHILY, same_class, any_class)
        parts.append(simple_edges(np.stack([sources, targets], axis=1), nodes))
    rows = NoisyRows(labels, classes, features, rng)
    times = np.arange(nodes, dtype=np.float64)
    return Dataset("synthetic", rows, labels, range(classes), np.concatenate(parts), times)


def parse_sizes(text: str) -> dict[str, int]:
    """Turns a text such as `nodes=50000,features=32` into arguments for `synthetic`."""
    sizes = {}
    for setting in filter(None, text.split(",")):
        name, _, value = setting.partition("=")
        if name not in _SIZE_RANGES:
            raise Refused(
                f"synthetic takes {', '.join(_SIZE_RANGES)}, as in synthetic:nodes=50000,features=32."
            )
        least, most = _SIZE_RANGES[name]
        if not (value.isdecimal() and least <= int(value) <= most):
            raise Refused(f"synthetic takes {name} from {least:,} to {most:,}, not {quoted(value)}.")
        sizes[name] = int(value)
    return sizes
