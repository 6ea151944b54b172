"""The classes that are arriving just now, where they differ from those of the graph as a whole.

A model's probabilities p hold for the class shares π of all its labels. In a spam wave, or a catalogue
that is sent shelf by shelf, arrivals have other shares s, and the right answer is p·s/π. Here s is
taken from the labels of the latest arrivals, so labels of older nodes don't count. Where they have
fewer labels than the graph's usual share, the missing ones go to the classes that are short of their share:
one class may get its labels long before the others, as chargebacks do.

Whether s holds is a belief that each arrival revises, by s/π at its label or, without one, by Σ p·s/π.
So a wave's end is noticed without any label, and a stream without waves gets p itself. A large
request is a file or a shelf, which says little about what comes next, so the belief has to be earned again after it.
"""

from dataclasses import dataclass, field

import numpy as np

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.graph.graph import Graph

WINDOW = 512  # arrivals
_MEMORY = 30  # labels
_PULL = 1.0  # of s towards π, in labels
_BEGINS, _ENDS = 0.001, 0.01  # the chances that a wave does so at an arrival
_STRONGEST = 8.0  # evidence of one arrival, so that a single rare label starts no wave
_BULK = 32  # arrivals; after a request with more, the belief falls in proportion


@dataclass
class LabelShift:
    """The latest arrivals, oldest first, each with its likeliest class under p and that class's chance."""

    nodes: np.ndarray = field(default_factory=lambda: np.full(WINDOW, -1, np.int32))
    likeliest: np.ndarray = field(default_factory=lambda: np.zeros(WINDOW, np.int32))
    chances: Floats = field(default_factory=lambda: np.zeros(WINDOW, np.float32))
    survivals: Floats = field(
        default_factory=lambda: np.ones(WINDOW, np.float32)
    )  # of the belief, after each

    def arrive(self, graph: Graph, nodes: Ints, new: np.ndarray, p: Floats, counts: np.ndarray) -> None:
        """Adjust the `new` nodes' probabilities, in place. They were learned from `counts` of each class."""
        labelled = graph.classes.learned_sizes.sum()
        # Cards and other nodes without features never get a label, unless it is such nodes that are classified.
        usual = labelled / max(graph.featured if graph.featured >= labelled else len(graph.numbers), 1)
        ratios, belief = _recount(
            self.nodes,
            self.likeliest,
            self.chances,
            self.survivals,
            graph.learned_label,
            counts,
            p.shape[1],
            usual,
        )
        _arrive(self.nodes, self.likeliest, self.chances, self.survivals, nodes, new, p, ratios, belief)


@kernel
def _revised(belief: float, evidence: float) -> float:
    odds = belief * min(evidence, _STRONGEST)
    return _BEGINS + (1 - _BEGINS - _ENDS) * odds / (odds + 1 - belief)


@kernel
def _filled(counts: np.ndarray, shares: np.ndarray, total: float, missing: float) -> float:
    """The part of each class's shortfall from its usual share that the `missing` labels make up."""
    shortfall = 1e-12
    for c in range(len(counts) if missing else 0):
        shortfall += max(shares[c] * (total + missing) - counts[c], 0.0)
    return missing / shortfall


@kernel
def _recent_share(
    c: int, counts: np.ndarray, shares: np.ndarray, total: float, missing: float, filled: float, weight: float
) -> float:
    """s for the class c. `weight` is that of the latest label."""
    count = counts[c] + filled * max(shares[c] * (total + missing) - counts[c], 0.0)
    return (count + _PULL * weight * shares[c]) / (total + missing + _PULL * weight)


@kernel
def _recount(
    nodes: np.ndarray, likeliest: np.ndarray, chances: Floats, survivals: Floats,
    labels: np.ndarray, learned: np.ndarray, classes: int, usual: float,
) -> tuple[np.ndarray, float]:  # fmt: skip
    """s/π and the belief. In place of fading the counts, each label weighs more than the last."""
    shares, counts = np.ones(classes), np.zeros(classes)
    shares[: len(learned)] += learned[:classes]
    shares /= shares.sum()
    total, due, missing, weight, belief = 0.0, 0.0, 0.0, 1.0, _BEGINS
    for place in np.flatnonzero(nodes >= 0):
        label, chance = labels[nodes[place]], chances[place]
        c = label if label >= 0 else likeliest[place]
        share = _recent_share(
            c, counts, shares, total, missing, _filled(counts, shares, total, missing), weight
        )
        if label >= 0:
            belief, weight = _revised(belief, share / shares[c]), weight * (1 + 1 / _MEMORY)
            counts[c] += weight
            total += weight
        else:  # the other classes count as one
            others = (1 - share) / max(1 - shares[c], 1e-12)
            belief = _revised(belief, chance * share / shares[c] + (1 - chance) * others)
        due += usual * weight
        missing, belief = max(due - total, 0.0), belief * survivals[place]
    filled, ratios = _filled(counts, shares, total, missing), np.empty(classes)
    for c in range(classes):
        ratios[c] = _recent_share(c, counts, shares, total, missing, filled, weight) / shares[c]
    return ratios, belief


@kernel
def _arrive(
    window: np.ndarray, likeliest: np.ndarray, chances: Floats, survivals: Floats,
    nodes: Ints, new: np.ndarray, probabilities: Floats, ratios: np.ndarray, belief: float,
) -> None:  # fmt: skip
    rows = np.flatnonzero(new)
    kept = max(WINDOW - len(rows), 0)
    for place in range(kept):
        old = place + len(rows)
        window[place], likeliest[place], chances[place] = window[old], likeliest[old], chances[old]
        survivals[place] = survivals[old]
    for number, row in enumerate(rows):
        p, place = probabilities[row], WINDOW - len(rows) + number
        if place >= 0:
            window[place], likeliest[place], chances[place] = nodes[row], p.argmax(), p.max()
            survivals[place] = min(_BULK / len(rows), 1.0) if place == WINDOW - 1 else 1.0
        trust, evidence = max(2 * belief - 1, 0.0), (p * ratios).sum()
        if trust:
            p *= (trust * ratios + 1 - trust) / (trust * evidence + 1 - trust)
        belief = _revised(belief, evidence)
