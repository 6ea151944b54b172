"""Picks the nodes that the review queue scores, since the model can't score a large graph within one query.

Each order has a few lists of likely nodes, the best first, and takes from them in turn. The lists come from array
operations on the nodes' columns, and read no features. `docs/review.md` states them for users.
"""

import numpy as np

from ocgl.model.arrays import NO_NODES, Ints
from ocgl.model.graph.graph import Graph
from ocgl.model.graph.sampling import one_hop
from ocgl.model.quality.served import ServedPredictions

# These three bound the walk around the latest labels to about ten milliseconds.
_FOLLOWED_LABELS = 2_048
_FOLLOWED_NEIGHBORS = 32  # of a labelled node, which is one for each type of link that a graph may have
_FOLLOWED_EDGES = 200_000
_OPENED_NODES = 2_048  # whose neighbours are listed, each in a call of its own
_GOLDEN = 0x9E3779B97F4A7C15  # an odd multiplier that spreads a hash's bits, as in Fibonacci hashing


def reviewable(graph: Graph, labelled: bool) -> np.ndarray:
    """Return a mask of the nodes, entities aside, that have a label which the model learns from, or no label."""
    size = len(graph.ids)
    wanted = graph.learned_label[:size] >= 0 if labelled else graph.label[:size] < 0
    return wanted & graph.sent[:size] & (graph.kind[:size] == 0)


def sample(graph: Graph, nodes: Ints, count: int) -> Ints:
    """Return a uniform sample of the nodes. It is drawn anew after each label, so that all get their turn."""
    draw = np.uint64(graph.labels_taught * _GOLDEN % 2**64)
    return _highest(nodes, (graph.key[nodes].view(np.uint64) ^ draw) * np.uint64(_GOLDEN), count)


def for_margin(graph: Graph, served: ServedPredictions, allowed: np.ndarray, count: int) -> Ints:
    """Return the newest nodes, those that were close calls on arrival, and a sample."""
    nodes = np.flatnonzero(allowed)
    if len(nodes) <= count:
        return nodes
    closeness = served.runner_up_share[nodes] - served.confidence[nodes]
    lists = _highest(nodes, graph.time[nodes], count), _highest(nodes, closeness, count)
    return _in_turn(count, *lists, sample(graph, nodes, count))


def for_risk(graph: Graph, served: ServedPredictions, allowed: np.ndarray, count: int, label: int) -> Ints:
    """Return the nodes near a class's latest labels, those that were risky on arrival, the newest, and a sample."""
    nodes = np.flatnonzero(allowed)
    if len(nodes) <= count:
        return nodes
    risk = np.where(served.ranked[nodes] == label, served.ranked_share[nodes], np.nan)
    risk = np.where(served.predicted[nodes] == label, served.confidence[nodes], risk)
    near = _near_latest_labels(graph, allowed, count, label)
    lists = (
        _highest(nodes, risk, count),
        _highest(nodes, graph.time[nodes], count),
        sample(graph, nodes, count),
    )
    # Nothing else tells of a node that a late label made risky, so that list gets as many turns as the others together.
    return _in_turn(count, *(near[turn :: len(lists)] for turn in range(len(lists))), *lists)


def for_suspicion(graph: Graph, served: ServedPredictions, allowed: np.ndarray, count: int) -> Ints:
    """Return the nodes whose label contradicts their prediction on arrival, the latest labels, and samples."""
    nodes = np.flatnonzero(allowed)
    if len(nodes) <= count:
        return nodes
    contradicted = nodes[served.predicted[nodes] != graph.label[nodes]]
    unscored = contradicted[np.isnan(served.confidence[contradicted])]
    on_arrival = _highest(contradicted, served.confidence[contradicted], count)
    lists = _highest(nodes, graph.label_sequence[nodes], count), sample(graph, unscored, count)
    return _in_turn(count, *(on_arrival[turn::4] for turn in range(4)), *lists, sample(graph, nodes, count))


def _near_latest_labels(graph: Graph, allowed: np.ndarray, count: int, label: int) -> Ints:
    """Return the allowed nodes within two hops of a class's latest labels, those with the strongest ties first.

    A label's weight falls with its age, and is shared among the neighbours of the node that it passes through. So a
    card's other orders come before those that only share a country, and the newest come first among equals.
    """
    labelled = np.flatnonzero(graph.learned_label == label)
    sources = _highest(labelled, graph.label_sequence[labelled], _FOLLOWED_LABELS)
    through = np.column_stack([sources, one_hop(graph.edges.neighbors.arrays, sources, _FOLLOWED_NEIGHBORS)])
    recency = np.arange(1, len(sources) + 1) ** -0.5
    through, weights = _summed(through[through >= 0], recency.repeat((through >= 0).sum(axis=1)))
    degrees = graph.degrees(through)
    shares = np.where((degrees > 0) & (degrees <= _FOLLOWED_EDGES), weights / degrees.clip(1), np.nan)
    opened = _highest(np.arange(len(through)), shares, _OPENED_NODES)
    opened = opened[degrees[opened].cumsum() <= _FOLLOWED_EDGES]
    reached = np.concatenate([NO_NODES, *map(graph.neighbors, through[opened].tolist())])
    kept = allowed[reached]
    reached, ties = _summed(reached[kept], shares[opened].repeat(degrees[opened])[kept])
    return reached[np.lexsort((-graph.time[reached], -ties))[:count]]


def _summed(nodes: Ints, weights: np.ndarray) -> tuple[Ints, np.ndarray]:
    """Return the distinct nodes, and the sum of the weights of each."""
    nodes, places = np.unique(nodes, return_inverse=True)
    return nodes, np.bincount(places, weights)


def _highest(nodes: Ints, scores: np.ndarray, count: int) -> Ints:
    """Return up to `count` nodes by descending score, without those whose score is NaN."""
    if scores.dtype.kind == "f":
        known = ~np.isnan(scores)
        nodes, scores = nodes[known], scores[known]
    if len(nodes) > count:
        cut = np.partition(scores, -count)[-count]
        above = np.flatnonzero(scores > cut)
        kept = np.append(np.flatnonzero(scores == cut)[len(above) - count :], above)
        nodes, scores = nodes[kept], scores[kept]
    return nodes[np.argsort(scores, kind="stable")[::-1]]


def _in_turn(count: int, *lists: Ints) -> Ints:
    """Return `count` distinct nodes: the first of each list, then the second of each, and so on."""
    turns = np.concatenate([np.arange(len(each)) for each in lists])
    nodes = np.concatenate(lists)[np.argsort(turns, kind="stable")]
    return nodes[np.sort(np.unique(nodes, return_index=True)[1])[:count]]
