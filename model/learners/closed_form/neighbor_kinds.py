"""Which kinds of neighbour a model reads.

Edges have no type, but ids do: `card:17` and `device-4` begin with a prefix that names a kind of entity. When orders
that always had a card begin to have a device too, the devices' labels and orders would be pooled with those of the
cards, and weighed as if they told as much. So a model reads only neighbours of the kinds that it has learned from.
It always reads a neighbour that has a label, or features and no `kind`, or an id without a prefix.
"""

import numpy as np

from ocgl.model.arrays import Ints
from ocgl.model.view import GraphView

ALL_KINDS: Ints = np.empty(0, np.int64)
_LEAST_NODES = 200  # a smaller sample may lack a usual kind by chance
_MOST_KINDS = 64  # with more prefixes than this, ids are free text
_UNSEEN = (
    0.01  # so they are if this share of the nodes has a prefix that no other has (Good and Turing's estimate)
)
_ESTABLISHED = (
    0.25  # the share of the labelled nodes from which on a new kind has had enough labels to be weighed
)


def learned_kinds(graph: GraphView, sample: Ints, fanout: int, earlier: Ints) -> Ints:
    """The prefixes that a model reads whose sample of the labelled nodes this is, or `ALL_KINDS`.

    `earlier` is what the model before it read. A kind beyond those is added once it is common, or no longer new.
    """
    if len(sample) < _LEAST_NODES:
        return ALL_KINDS
    prefixes = graph.prefixes(np.column_stack([sample, graph.sampled(sample, fanout)]))
    kinds = np.union1d(prefixes, [0])
    if len(kinds) > _MOST_KINDS:
        return ALL_KINDS
    has = np.stack([(prefixes == kind).any(1) for kind in kinds])  # [kinds, nodes]
    if np.count_nonzero(has.sum(1) == 1) > _UNSEEN * len(sample):
        return ALL_KINDS
    if not len(earlier):
        return kinds
    ages = graph.label_ages(sample)
    established = (has.mean(1) >= _ESTABLISHED) | has[:, ages > np.median(ages)].any(1)
    return np.union1d(earlier, kinds[established])
