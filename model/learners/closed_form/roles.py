"""Answers for nodes that are like no labelled node, such as a seller in a graph where only its reports have labels.

The experts have never seen such a node, so their scores for it are arbitrary. It gets the smoothed shares of the
labels around it instead.

A node's *role* says which nodes it is like. Those with features have one of two roles: ordinary nodes, and
entities, which have a `kind` or an id like those of the things that labelled nodes link to. Those without have one of
four, by whether they have a neighbour with features, and whether they have one with a label. That tells a card from an
order that came with links alone.
"""

import numpy as np

from ocgl.model.arrays import NO_NODES, Floats, Ints
from ocgl.model.view import GraphView

ROLES = 6
_ORDINARY, _ENTITY, _FIRST_FEATURELESS = range(3)
_NEIGHBORS_LOOKED_AT = 8  # to tell a node's role; a node's neighbours are mostly alike, so a few are enough
# With this many nodes of a role in the stacker's sample, its answers for that role are calibrated.
_FAMILIAR_NODES = 8
# If more than this share of the labelled nodes have a labelled neighbour, they are linked among themselves.
_MOST_LINKED = 0.01
_SMOOTHING = 2  # labels' worth by which the shares at each hop are pulled towards those further away


def entity_kinds(graph: GraphView, sample: Ints, kinds: Ints) -> Ints:
    """Return the prefixes among `kinds` that name entities, such as `seller` where the labelled nodes are reports.

    Where labelled nodes link to each other, there are none: a prefix may then only say which batch a node came with.
    """
    near = graph.sampled(sample, _NEIGHBORS_LOOKED_AT)
    if np.count_nonzero((graph.labels(near) >= 0).any(1)) > _MOST_LINKED * len(sample):
        return NO_NODES
    return np.setdiff1d(kinds, np.append(graph.prefixes(sample), 0))


def unfamiliar_roles(graph: GraphView, sample: Ints) -> np.ndarray:
    """Return whether a sample of the labelled nodes has too few of each role, [ROLES].

    In a small sample, a role is also familiar if one node in `_FAMILIAR_NODES` has it.
    """
    roles = np.where(graph.featured(sample), _role_by_kind(graph, sample), _role_by_neighbors(graph, sample))
    return np.bincount(roles, minlength=ROLES) < min(_FAMILIAR_NODES, len(sample) / _FAMILIAR_NODES)


def find_unfamiliar(graph: GraphView, nodes: Ints, unfamiliar: np.ndarray, entity_kinds: Ints) -> Ints:
    """Return the indices into `nodes` of those that are like no labelled node, given the `unfamiliar_roles`.

    A node whose role with features is unfamiliar gets a second chance, with the role that it would have without them.
    """
    named_as_entity = (
        (graph.prefixes(nodes)[:, None] == entity_kinds).any(1) if len(entity_kinds) else np.False_
    )
    if not unfamiliar[_ORDINARY] and graph.all_ordinary(nodes) and not named_as_entity.any():
        return NO_NODES  # most queries end here
    roles = np.where(named_as_entity, _ENTITY, _role_by_kind(graph, nodes))
    doubtful = np.flatnonzero(unfamiliar[roles] | ~graph.featured(nodes))
    return doubtful[unfamiliar[_role_by_neighbors(graph, nodes[doubtful])]] if len(doubtful) else doubtful


def smoothed_shares(label_counts: Floats, class_sizes: Ints) -> Floats:
    """Return the shares of the labels around each node, [nodes, classes].

    The shares at two hops are smoothed towards those of the whole graph, and the shares at one hop towards that result.
    """
    shares = class_sizes / class_sizes.sum()
    for votes in (label_counts[:, 1], label_counts[:, 0]):
        shares = (votes + _SMOOTHING * shares) / (votes.sum(1, keepdims=True) + _SMOOTHING)
    return shares.astype(np.float32)


def _role_by_kind(graph: GraphView, nodes: Ints) -> Ints:
    """Return the role that each node has if it has features."""
    return np.where(graph.entities(nodes), _ENTITY, _ORDINARY)


def _role_by_neighbors(graph: GraphView, nodes: Ints) -> Ints:
    """Return the role that each node has if it has no features."""
    near = graph.sampled(nodes, _NEIGHBORS_LOOKED_AT)
    near_features, near_label = graph.featured(near).any(1), (graph.labels(near) >= 0).any(1)
    return np.asarray(_FIRST_FEATURELESS + near_features + 2 * near_label)
