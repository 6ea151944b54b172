"""Draws the bounded sample of labelled nodes that one fit learns from.

A node is drawn by its id's hash, so the sample doesn't depend on the order of arrival. Small classes are kept whole
for as long as there is room, so no class is forgotten because it is rare or has stopped arriving.
"""

from typing import NamedTuple

import numpy as np

from ocgl.model.arrays import NO_NODES, Floats, Ints
from ocgl.model.view import GraphView

_LISTED_AT_ONCE = 2**20  # labelled nodes
_SCRAMBLE = (
    0x61C8864680B583EB  # an odd factor on the hashes, so that the draw is unrelated to any other use of them
)


class Sample(NamedTuple):
    """Labelled nodes, each with the number of labels that it stands for, relative to the mean."""

    nodes: Ints
    weights: Floats


def labelled_nodes(graph: GraphView) -> Ints:
    """Return the labelled nodes that may be learned from.

    Under a default label, the younger nodes have only the other labels yet. They are left out, unless the older ones
    are of a single class.
    """
    pages, start = [NO_NODES], 0
    while start < graph.size:
        page, start = graph.labelled(start, _LISTED_AT_ONCE)
        pages.append(page)
    nodes = np.concatenate(pages)
    mature = nodes[is_mature(graph, nodes)]
    return mature if np.count_nonzero(np.bincount(graph.labels(mature))) > 1 else nodes


def is_mature(graph: GraphView, nodes: Ints) -> np.ndarray:
    """Return which nodes are old enough to have the default label. Without one, all are."""
    return (graph.times(nodes) <= graph.defaulted_until) | ~graph.arrived(nodes)


def drawn(graph: GraphView, nodes: Ints, size: int) -> Sample:
    """Return about `size` of some labelled nodes, or all if there are no more, in the order of their ids' hashes."""
    labels = graph.labels(nodes)
    sizes = np.bincount(labels)
    # Half of the sample is spread evenly over the classes, and the rest goes to all nodes alike.
    rates = np.minimum(size / 2 / np.count_nonzero(sizes) / np.maximum(sizes, 1), 1)
    room = (sizes * (1 - rates)).sum()
    rates += (1 - rates) * min((size - (sizes * rates).sum()) / max(room, 1), 1)
    keys = graph.keys(nodes)
    kept = np.flatnonzero((keys * _SCRAMBLE >> 32 & 0xFFFFFF) < rates[labels] * 2**24)
    kept = kept[np.argsort(keys[kept])]
    weights = 1 / rates[labels[kept]]
    return Sample(nodes[kept], (weights / weights.mean()).astype(np.float32))
