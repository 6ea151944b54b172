"""Draws the bounded sample of labelled nodes that one fit learns from.

A node is drawn by its id's hash, so the sample doesn't depend on the order of arrival. Small classes are kept whole
for as long as there is room, so no class is forgotten because it is rare or has stopped arriving.
"""

from typing import NamedTuple

import numpy as np

from ocgl.model.arrays import NO_NODES, Floats, Ints
from ocgl.model.graph.timelines import Timelines
from ocgl.model.view import GraphView

_LISTED_AT_ONCE = 2**20  # labelled nodes in one page, which is so many that most graphs need only one
# An odd factor on the hashes, so that a draw is unrelated to any other use of them.
_SCRAMBLE = 0x61C8864680B583EB

# A class *comes and goes* if one of this many stretches of the sample has under the second share of its due.
_STRETCHES, _ABSENT_SHARE = 8, 0.05
_LEAST_DUE = 4  # nodes in a stretch, for their absence to be more than chance
# Of such a class, the first share is moved, or more to make up so many nodes, but never more than the second share.
_MOVED_SHARE, _LEAST_MOVED, _MOST_MOVED_SHARE = 0.1, 32, 0.4


class Sample(NamedTuple):
    """Labelled nodes, each with the number of labels that it stands for."""

    nodes: Ints
    weights: Floats


def labelled_nodes(graph: GraphView) -> tuple[Ints, Ints]:
    """Return the labelled nodes that may be learned from, and those that are too young for that.

    Under a default label, the younger nodes have only the other labels yet. They have to wait, unless the older ones
    are of a single class.
    """
    pages, start = [NO_NODES], 0
    while start < graph.size:
        page, start = graph.labelled(start, _LISTED_AT_ONCE)
        pages.append(page)
    nodes = np.concatenate(pages)
    mature = is_mature(graph, nodes)
    if np.count_nonzero(np.bincount(graph.labels(nodes[mature]))) > 1:
        return nodes[mature], nodes[~mature]
    return nodes, NO_NODES


def is_mature(graph: GraphView, nodes: Ints) -> np.ndarray:
    """Return which nodes are old enough to have the default label. Without one, all are."""
    return (graph.times(nodes) <= graph.defaulted_until) | ~graph.arrived(nodes)


def drawn(graph: GraphView, nodes: Ints, size: int) -> Sample:
    """Return about `size` of some labelled nodes, or all if there are no more, in the order of their ids' hashes.

    A smaller sample is part of a larger one.
    """
    labels = graph.labels(nodes)
    sizes = np.bincount(labels)
    # Half of the sample is spread evenly over the classes, and the rest goes to all nodes alike.
    rates = np.minimum(size / 2 / np.count_nonzero(sizes) / np.maximum(sizes, 1), 1)
    room = (sizes * (1 - rates)).sum()
    rates += (1 - rates) * min((size - (sizes * rates).sum()) / max(room, 1), 1)
    keys = graph.keys(nodes)
    kept = np.flatnonzero(_uniform(keys, 1) < rates[labels])
    kept = kept[np.argsort(keys[kept])]
    return Sample(nodes[kept], (1 / rates[labels[kept]]).astype(np.float32))


def replay_times(graph: GraphView, timelines: Timelines, nodes: Ints) -> tuple[np.ndarray, np.ndarray]:
    """Return when a replay learns each node of a sample, and when it scores it.

    Those are the times of its label and of its arrival, with two exceptions. Under a default label, no node is learned
    before it is old enough to have one. And some nodes of a class that comes and goes are moved to random times, or
    the replay would teach that such a class can't come back.
    """
    times, learned_at = timelines.times_of(nodes), timelines.label_times_of(nodes)
    if not timelines.timed:
        return learned_at, times
    learned_at = np.maximum(learned_at, times + graph.default_age)
    labels, keys, order = graph.labels(nodes), graph.keys(nodes), np.argsort(times, kind="stable")
    sizes = np.bincount(labels)
    fewest = np.min(
        [np.bincount(part, minlength=len(sizes)) for part in np.array_split(labels[order], _STRETCHES)], 0
    )
    comes_and_goes = (sizes >= _LEAST_DUE * _STRETCHES) & (fewest < _ABSENT_SHARE * sizes / _STRETCHES)
    rates = comes_and_goes * np.clip(_LEAST_MOVED / sizes.clip(1), _MOVED_SHARE, _MOST_MOVED_SHARE)
    donors = order[(_uniform(keys, 2) * len(nodes)).astype(np.int64)]
    places = np.where(_uniform(keys, 3) < rates[labels], donors, np.arange(len(nodes)))
    return learned_at[places], times[places]


def _uniform(keys: Ints, draw: int) -> np.ndarray:
    """Return a number from 0 to 1 for each id's hash. Those of different draws are unrelated."""
    for _ in range(draw):
        keys = (keys ^ (keys >> 32 & 0xFFFFFFFF)) * _SCRAMBLE
    return (keys >> 32 & 0xFFFFFFFF) / 2**32
