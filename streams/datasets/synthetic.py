"""A seeded graph of any size, with hubs, skewed classes and noisy features.

Neither the features nor the edges alone give the class; together they nearly do.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ocgl.streams.datasets.dataset import Dataset, Nodes, simple_edges

SIGNAL = 2.0  # a class centre's length, in standard deviations of the noise
HOMOPHILY = 0.45  # the share of edges that are drawn within a class
_NOISE = 2**20
_CHUNK = 2**20  # edges drawn at a time


class NoisyRows:
    """Feature rows made on demand: a class's centre plus two windows on one strip of noise."""

    def __init__(self, labels: Nodes, classes: int, width: int, rng: np.random.Generator) -> None:
        self.shape = (len(labels), width)
        self._labels = labels
        self._centres = rng.standard_normal((classes, width), np.float32) * (SIGNAL / width**0.5)
        self._windows = sliding_window_view(rng.standard_normal(_NOISE + width, np.float32) / 2**0.5, width)
        self._starts = rng.integers(_NOISE, size=(2, len(labels)), dtype=np.int32)

    def __getitem__(self, nodes: Nodes | slice) -> np.ndarray:
        first, second = self._starts[:, nodes]
        return self._centres[self._labels[nodes]] + self._windows[first] + self._windows[second]


def synthetic(
    nodes: int = 10_000, features: int = 64, edges: int = 5, classes: int = 10, seed: int = 0
) -> Dataset:
    """Each node draws `edges` earlier nodes, the oldest most often, which makes them hubs."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(2, classes + 2)
    labels = rng.choice(classes, nodes, p=shares / shares.sum())
    by_class = np.argsort(labels, kind="stable")
    firsts = np.searchsorted(labels[by_class], np.arange(classes))
    elders = np.empty(nodes, np.int64)  # how many of its class came before each node
    elders[by_class] = np.arange(nodes) - firsts[labels[by_class]]
    parts, step = [], max(1, _CHUNK // max(1, edges))
    for start in range(0, nodes, step):
        new = np.arange(start, min(start + step, nodes)).repeat(edges)
        age = rng.random(len(new)) ** 2
        alike = by_class[firsts[labels[new]] + (age * elders[new]).astype(np.int64)]
        old = np.where(rng.random(len(new)) < HOMOPHILY, alike, (age * new).astype(np.int64))
        parts.append(simple_edges(np.stack([new, old], axis=1), nodes))
    rows = NoisyRows(labels, classes, features, rng)
    times = np.arange(nodes, dtype=np.float64)
    return Dataset("synthetic", rows, labels, range(classes), np.concatenate(parts), times)
