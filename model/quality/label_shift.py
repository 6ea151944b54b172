"""Corrects predictions on arrival while the arriving classes have other shares than the graph as a whole.

A learner's probabilities p hold for the class shares π of all its labels. During a burst of spam, or while a
catalogue is sent category by category, the arrivals have other shares s. This is label shift, and the right
probabilities are then proportional to p·s/π.

The shares s are estimated from the labels of the latest arrivals, so late labels for older nodes don't count. One
class may get its labels long before the others, as chargebacks do. So where the latest arrivals have fewer labels
than is usual in the graph, the missing labels are credited to the classes that are short of their share.

The *belief* is the probability that a shift is under way, as in the filter of a two-state hidden Markov model. Each
arrival updates it with the likelihood ratio s/π at its label or, without a label, with Σ p·s/π. So the end of a shift
is noticed without any label, and a stream without shifts gets p unchanged. A large request is a file or a whole
category, which says little about what comes next, so the belief is lowered after it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.graph.columns import check_indices
from ocgl.model.graph.graph import Graph

_WINDOW = 512  # the arrivals that are looked at; each write with nodes makes one pass over them
_MEMORY = 30  # the labels that s is averaged over; fewer would follow a shift sooner, and with more noise
_PRIOR_LABELS = 1.0  # s is smoothed towards π with the weight of this many labels, so no share is ever 0
# The probabilities that a shift begins, and that it ends, at any one arrival. Shifts are taken to be rare and to last
# about 100 arrivals, so it takes several labels to start a correction.
_BEGINS, _ENDS = 0.001, 0.01
_MAX_EVIDENCE = 8.0  # caps one arrival's likelihood ratio, so that a single rare label starts no correction
_BULK = 32  # after a request with more arrivals than this, the belief is divided by their ratio to it
_TINY = 1e-12  # avoids dividing by 0


class ArrivalWindow(NamedTuple):
    """The latest arrivals, oldest first. The fields' names are those of the stored tensors."""

    nodes: np.ndarray  # -1 in the places that no arrival has filled yet
    likeliest: np.ndarray  # each node's likeliest class under p
    chances: Floats  # that class's probability
    # The factor on the belief after each arrival. It is below 1 only at the end of a large request.
    survivals: Floats


class LabelShift:
    """Holds the latest arrivals. The shares and the belief are computed again from them for each write."""

    def __init__(self) -> None:
        self.window = ArrivalWindow(
            nodes=np.full(_WINDOW, -1, np.int32),
            likeliest=np.zeros(_WINDOW, np.int32),
            chances=np.zeros(_WINDOW, np.float32),
            survivals=np.ones(_WINDOW, np.float32),
        )

    def adjust(
        self, graph: Graph, nodes: Ints, new: np.ndarray, probabilities: Floats, prior: np.ndarray
    ) -> None:
        """Correct, in place, the probabilities of the nodes for which the mask `new` is set, and record them.

        `probabilities` is [nodes, classes], and `prior` is the number of labels of each class that they assume.
        """
        labelled = graph.classes.learned_sizes.sum()
        # Cards and other nodes without features never get a label, unless it is such nodes that are classified.
        candidates = graph.featured if graph.featured >= labelled else len(graph.numbers)
        label_rate = labelled / max(candidates, 1)
        classes = probabilities.shape[1]
        ratios, belief = _estimate(self.window, graph.learned_label, prior, classes, label_rate)
        _correct(self.window, nodes, new, probabilities, ratios, belief)

    def state_dict(self) -> dict[str, np.ndarray]:
        return self.window._asdict()

    def load_state_dict(self, state: Mapping[str, np.ndarray], graph: Graph) -> None:
        """Resume from stored arrays. Raise `ValueError` if they don't fit the graph."""
        if any(array.shape != (_WINDOW,) for array in state.values()):
            raise ValueError("the latest arrivals have the wrong shape")
        window = ArrivalWindow(**{**self.state_dict(), **state})
        check_indices(window.nodes, len(graph.ids), "an arrival")
        check_indices(window.likeliest[window.nodes >= 0], len(graph.classes), "an arrival's class")
        self.window = window


@kernel
def _updated_belief(belief: float, evidence: float) -> float:
    """Apply Bayes' rule with a likelihood ratio, then allow for a shift that begins or ends."""
    odds = belief * min(evidence, _MAX_EVIDENCE)
    return _BEGINS + (1 - _BEGINS - _ENDS) * odds / (odds + 1 - belief)


@kernel
def _fill_rate(counts: np.ndarray, shares: np.ndarray, expected: float, missing: float) -> float:
    """Return the part of each class's shortfall that the `missing` labels make up.

    A class's shortfall is how far its count is below its usual share of the `expected` labels.
    """
    shortfall = _TINY
    if missing:
        for c in range(len(counts)):
            shortfall += max(shares[c] * expected - counts[c], 0.0)
    return missing / shortfall


@kernel
def _recent_share(count: float, share: float, expected: float, fill_rate: float, weight: float) -> float:
    """Return s for a class with this recent `count` and usual `share`. `weight` is the latest label's."""
    count += fill_rate * max(share * expected - count, 0.0)
    return (count + _PRIOR_LABELS * weight * share) / (expected + _PRIOR_LABELS * weight)


@kernel
def _estimate(
    window: ArrivalWindow, labels: np.ndarray, prior: np.ndarray, classes: int, label_rate: float
) -> tuple[np.ndarray, float]:
    """Replay the window with the labels that its nodes have now. Return s/π for each class, and the belief.

    Each label weighs more than the one before, which is cheaper than decaying all the counts.
    """
    nodes, likeliest, chances, survivals = window
    shares = np.ones(classes)  # π, with one extra label for each class
    shares[: len(prior)] += prior[:classes]
    shares /= shares.sum()

    counts = np.zeros(classes)  # the weighted labels of each class
    total = 0.0  # their sum
    usual = 0.0  # what that sum would be at the graph's usual rate of labels
    missing, weight, belief = 0.0, 1.0, _BEGINS
    for place in np.flatnonzero(nodes >= 0):
        label, chance = labels[nodes[place]], chances[place]
        c = label if label >= 0 else likeliest[place]
        fill_rate = _fill_rate(counts, shares, total + missing, missing)
        share = _recent_share(counts[c], shares[c], total + missing, fill_rate, weight)
        if label >= 0:
            belief = _updated_belief(belief, share / shares[c])
            weight *= 1 + 1 / _MEMORY
            counts[c] += weight
            total += weight
        else:  # all classes but the likeliest are treated as one
            others = (1 - share) / max(1 - shares[c], _TINY)
            belief = _updated_belief(belief, chance * share / shares[c] + (1 - chance) * others)
        usual += label_rate * weight
        missing = max(usual - total, 0.0)
        belief *= survivals[place]

    fill_rate = _fill_rate(counts, shares, total + missing, missing)
    ratios = np.empty(classes)
    for c in range(classes):
        ratios[c] = _recent_share(counts[c], shares[c], total + missing, fill_rate, weight) / shares[c]
    return ratios, belief


@kernel
def _correct(
    window: ArrivalWindow,
    nodes: Ints,
    new: np.ndarray,
    probabilities: Floats,
    ratios: np.ndarray,
    belief: float,
) -> None:
    """Append the new nodes to the window, and correct their probabilities one after the other."""
    arrivals, likeliest, chances, survivals = window
    rows = np.flatnonzero(new)
    for place in range(max(_WINDOW - len(rows), 0)):
        old = place + len(rows)
        arrivals[place], likeliest[place] = arrivals[old], likeliest[old]
        chances[place], survivals[place] = chances[old], survivals[old]
    for number, row in enumerate(rows):
        p, place = probabilities[row], _WINDOW - len(rows) + number
        if place >= 0:
            arrivals[place], likeliest[place], chances[place] = nodes[row], p.argmax(), p.max()
            survivals[place] = min(_BULK / len(rows), 1.0) if place == _WINDOW - 1 else 1.0
        strength = max(2 * belief - 1, 0.0)  # nothing is corrected until a shift is likelier than none
        evidence = (p * ratios).sum()
        if strength:
            p *= (strength * ratios + 1 - strength) / (strength * evidence + 1 - strength)
        belief = _updated_belief(belief, evidence)
