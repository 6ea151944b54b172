"""The classes that are arriving just now, where they differ from those of the graph as a whole.

A model's probabilities p hold for the class shares π of all its labels. In a spam wave, or a catalogue
that is sent shelf by shelf, arrivals have other shares s, and the right answer is p·s/π. Here s is
taken from the labels of the latest arrivals, so late labels, such as a batch of chargebacks, don't count.

Whether s holds is a belief that each arrival revises, by s/π at its label or, without one, by Σ p·s/π.
So a wave's end is noticed without any label, and a stream without waves gets p itself.
"""

from dataclasses import dataclass, field

import numpy as np

from ocgl.model.adjacency import Ints, kernel
from ocgl.model.sparse import Floats

WINDOW = 512  # arrivals
_MEMORY = 30  # labels
_PULL = 2.0  # of s towards π, in labels
_BEGINS, _ENDS = 0.001, 0.01  # the chances that a wave does so at an arrival
_STRONGEST = 8.0  # evidence of one arrival, so that a single rare label starts no wave


@dataclass
class Trend:
    """The latest arrivals, oldest first, and the evidence that each gave before it had a label."""

    nodes: np.ndarray = field(default_factory=lambda: np.full(WINDOW, -1, np.int32))
    evidence: Floats = field(default_factory=lambda: np.ones(WINDOW, np.float32))

    def arrive(
        self, nodes: Ints, new: np.ndarray, probabilities: Floats, counts: np.ndarray, labels: np.ndarray
    ) -> None:
        """Adjust the `new` nodes' probabilities, in place. They were learned from `counts` of each class."""
        _arrive(self.nodes, self.evidence, nodes, new, probabilities, counts, labels)


@kernel
def _revised(belief: float, evidence: float) -> float:
    odds = belief * min(evidence, _STRONGEST)
    return _BEGINS + (1 - _BEGINS - _ENDS) * odds / (odds + 1 - belief)


@kernel
def _recount(
    nodes: np.ndarray, evidence: Floats, labels: np.ndarray, shares: np.ndarray
) -> tuple[Floats, float]:
    """s/π and the belief. In place of fading the counts, each label weighs more than the last."""
    counts, total, weight, belief = np.zeros(len(shares)), 0.0, 1.0, _BEGINS
    for place, node in enumerate(nodes):
        if node >= 0 and labels[node] >= 0:
            label = labels[node]
            ratio = (counts[label] / shares[label] + _PULL * weight) / (total + _PULL * weight)
            belief, weight = _revised(belief, ratio), weight * (1 + 1 / _MEMORY)
            counts[label] += weight
            total += weight
        elif node >= 0:
            belief = _revised(belief, evidence[place])
    return ((counts / shares + _PULL * weight) / (total + _PULL * weight)).astype(np.float32), belief


@kernel
def _arrive(
    window: np.ndarray, evidence: Floats, nodes: Ints, new: np.ndarray, probabilities: Floats,
    counts: np.ndarray, labels: np.ndarray,
) -> None:  # fmt: skip
    shares = np.ones(probabilities.shape[1])
    shares[: len(counts)] += counts[: len(shares)]
    ratios, belief = _recount(window, evidence, labels, shares / shares.sum())
    rows = np.flatnonzero(new)
    found = np.empty(len(rows), np.float32)
    for place, row in enumerate(rows):
        p, trust = probabilities[row], max(2 * belief - 1, 0.0)
        found[place] = expected = (p * ratios).sum()
        if trust:
            p *= (trust * ratios + 1 - trust) / (trust * expected + 1 - trust)
        belief = _revised(belief, found[place])
    window[:] = np.append(window, nodes[rows].astype(np.int32))[len(rows) :]
    evidence[:] = np.append(evidence, found)[len(rows) :]
