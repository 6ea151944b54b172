"""Decides which kinds of neighbour a model reads.

Edges have no type, but ids do: `card:17` and `device-4` begin with a prefix that names a kind of entity. When orders
that always had a card begin to have a device too, the devices' labels and orders would be pooled with those of the
cards, and weighed as if they told as much. So a model reads only neighbours of the kinds that it has learned from.
It always reads a neighbour that has a label, or has features and no `kind`, or has an id without a prefix.
"""

import numpy as np

from ocgl.model.arrays import Ints
from ocgl.model.view import GraphView

ALL_KINDS: Ints = np.empty(0, np.int64)
_NO_PREFIX = 0
_LEAST_NODES = 200  # a smaller sample may lack a usual kind by chance
# The ids are taken for free text if they have more prefixes than `_MOST_KINDS`, or if more than `_MOST_UNSEEN` of the
# nodes have a prefix that no other has. That share is Good and Turing's estimate of how often a new one will come up.
_MOST_KINDS = 64
_MOST_UNSEEN = 0.01
_ESTABLISHED_SHARE = 0.25  # once this share of the labelled nodes has a new kind, the fit can weigh it


def learned_kinds(graph: GraphView, sample: Ints, fanout: int, earlier: Ints) -> Ints:
    """Return the prefixes that a new model should read, given its sample of the labelled nodes, or `ALL_KINDS`.

    `earlier` has the prefixes that the model before it read. Another is added once it is common, or once a node in
    the older half of the sample has it, since it is then no longer new.
    """
    if len(sample) < _LEAST_NODES:
        return ALL_KINDS
    prefixes = graph.prefixes(np.column_stack([sample, graph.sampled(sample, fanout)]))
    kinds = np.union1d(prefixes, [_NO_PREFIX])
    if len(kinds) > _MOST_KINDS:
        return ALL_KINDS
    has_kind = np.stack([(prefixes == kind).any(1) for kind in kinds])  # [kinds, nodes]
    if np.count_nonzero(has_kind.sum(1) == 1) > _MOST_UNSEEN * len(sample):
        return ALL_KINDS
    if not len(earlier):
        return kinds
    ages = graph.label_ages(sample)
    common = has_kind.mean(1) >= _ESTABLISHED_SHARE
    old = has_kind[:, ages > np.median(ages)].any(1)
    return np.union1d(earlier, kinds[common | old])
