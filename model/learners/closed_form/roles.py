"""Answers for nodes that are like no labelled node, such as a seller in a graph where only its reports have labels.

The experts have never seen such a node, so what they say of it is arbitrary. It gets the smoothed shares of the
labels around it instead. A node's *role* says which nodes it is like. Those with features have one of two roles:
ordinary nodes, and entities that were posted with a `kind`. Those without have one of four, by whether they have a
neighbour with features, and one with a label. That tells a card from an order that came with links alone.
"""

import numpy as np

from ocgl.model.arrays import Floats, Ints
from ocgl.model.view import GraphView

ROLES = 6
_LOOKED_AT = 8  # neighbours, to tell a node's role
_FAMILIAR = (
    8  # nodes of a role in the mixing's sample, from which on its answers for that role are calibrated
)
_SMOOTHING = 2  # labels' worth by which the shares at each hop are pulled towards those further away


def unfamiliar_roles(graph: GraphView, sample: Ints) -> np.ndarray:
    """For each role, whether a sample of the labelled nodes has too few of it. A small sample needs only a few."""
    roles = np.where(graph.featured(sample), graph.entities(sample), _role_by_neighbors(graph, sample))
    return np.bincount(roles, minlength=ROLES) < min(_FAMILIAR, len(sample) / _FAMILIAR)


def strangers(graph: GraphView, nodes: Ints, unfamiliar: np.ndarray) -> Ints:
    """The places of the nodes that are like no labelled node. Features of an unfamiliar role count as none."""
    places = (unfamiliar.take(graph.entities(nodes)) | ~graph.featured(nodes)).nonzero()[0]
    return places[unfamiliar[_role_by_neighbors(graph, nodes[places])]] if len(places) else places


def _role_by_neighbors(graph: GraphView, nodes: Ints) -> Ints:
    near = graph.sampled(nodes, _LOOKED_AT)
    return np.asarray(2 + graph.featured(near).any(1) + 2 * (graph.labels(near) >= 0).any(1))


def smoothed_shares(tallies: Floats, class_sizes: Ints) -> Floats:
    """[nodes, classes]: the shares of the labels at one hop, smoothed towards those at two, and those towards all."""
    shares = class_sizes / class_sizes.sum()
    for votes in (tallies[:, 1], tallies[:, 0]):
        shares = (votes + _SMOOTHING * shares) / (votes.sum(1, keepdims=True) + _SMOOTHING)
    return shares.astype(np.float32)
