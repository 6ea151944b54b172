"""Finds classes that have swapped their meaning: the model now tells them apart the wrong way round.

Nodes of two classes that arrived next to each other are paired, and a pair is *inverted* if the model leaned more
towards each class for the other's node. A model that knows nothing inverts half of the pairs, and any useful one
fewer. So the test is a sign test on the latest pairs, at the starting point that makes it strongest.

Poor accuracy alone never passes this test. Nor do new classes, bursts of one class or sorted files: each pair has one
node of either class, and both were predicted at about the same time by the same model.
"""

from typing import NamedTuple

import numpy as np

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.drift.outcomes import Outcomes, log_likelihood
from ocgl.model.graph.graph import Graph
from ocgl.model.quality.served import ServedPredictions

# The log likelihood ratio against a coin that shows a swap. It takes 24 inverted pairs in a row, or more pairs with
# some exceptions. Two classes that can't be told apart reach it about once in ten million pairs.
_EVIDENCE = 16.0
# Other classes that are inverted this clearly at the same time belong to the same change.
_JOINING_EVIDENCE = _EVIDENCE / 2
_FEWEST_CONFUSIONS = 8  # of one class with another, below which the two aren't tested
_MOST_TESTS = 32  # of the most confused pairs of classes, which bounds the work
_LATEST_SHARE = 0.25  # of the pairs since a swap, which must be mostly inverted too, or else it is over
# If only mistakes get labels, every pair is inverted. But the model has more doubt in its mistakes than in the nodes
# around them, while a swap makes it wrong whatever its doubt. This ratio of the two doubts tells the cases apart.
_MISTAKES_DOUBT = 1.25
_AROUND = np.arange(-4, 5)  # the nodes around one, by their numbers
_NO_DOUBT = 1e-4  # a smaller doubt is a rounding error


class Swap(NamedTuple):
    """Classes whose meaning changed at a position in the order of the labels."""

    position: int
    classes: list[int]


def find_swap(outcomes: Outcomes, graph: Graph, served: ServedPredictions) -> Swap | None:
    """Return the swap that the outcomes show, if there is one and it has lasted."""
    outcomes = outcomes.select(outcomes.predicted >= 0)
    confused = _most_confused(outcomes.labels, outcomes.predicted, len(graph.classes))
    if not confused:
        return None
    # The order within a request may follow the labels, so a hash of the ids replaces it.
    outcomes = outcomes.select(
        np.argsort(outcomes.offsets << 16 | graph.key[outcomes.nodes] & 0xFFFF, kind="stable")
    )
    nodes, positions, labels, predicted = (
        outcomes.nodes,
        outcomes.positions,
        outcomes.labels,
        outcomes.predicted,
    )
    arrivals = positions, labels, predicted, outcomes.confidence
    tests = {pair: _sign_test(*arrivals, *pair) for pair in confused}
    evidence, position = max(tests.values())
    if evidence < _EVIDENCE or not outcomes.has_lasted(position):
        return None
    classes = sorted({c for pair, test in tests.items() if test[0] >= _JOINING_EVIDENCE for c in pair})
    mistakes = nodes[(positions >= position) & (labels != predicted) & np.isin(labels, classes)]
    return None if _picked_for_being_wrong(mistakes, served, classes) else Swap(position, classes)


def _most_confused(labels: Ints, predicted: Ints, classes: int) -> list[tuple[int, int]]:
    """Return the pairs of classes that are most often taken for each other."""
    codes = np.minimum(labels, predicted) * classes + np.maximum(labels, predicted)
    codes, counts = np.unique(codes[labels != predicted], return_counts=True)
    most = np.argsort(-counts, kind="stable")[:_MOST_TESTS]
    return [divmod(code, classes) for code in codes[most[counts[most] >= _FEWEST_CONFUSIONS]].tolist()]


def _picked_for_being_wrong(mistakes: Ints, served: ServedPredictions, classes: list[int]) -> bool:
    """Return whether these nodes look like the model's ordinary mistakes among arrivals that got no label."""
    around = (mistakes[:, None] + _AROUND).clip(0, served.capacity - 1)
    around = around[np.isin(served.predicted[around], classes)]
    own, usual = (1 - served.raw_confidence[nodes] for nodes in (mistakes, around))
    own, usual = own[own >= 0], usual[usual >= 0]  # without the NaN of an uncalibrated learner
    return bool(len(own) and len(usual) and own.mean() > _MISTAKES_DOUBT * usual.mean() + _NO_DOUBT)


@kernel
def _sign_test(
    positions: Ints, labels: Ints, predicted: Ints, confidence: Floats, first: int, second: int
) -> tuple[float, int]:
    """Return the evidence that two classes have swapped, and the position at which that is likeliest.

    The outcomes are in the order of arrival.
    """
    pairs = np.empty(len(labels) // 2, np.int64)  # twice the earlier label's position, plus 1 if inverted
    count, waiting, waiting_lean = 0, -1, 0.0
    for row, label in enumerate(labels):
        if label not in (first, second) or np.isnan(confidence[row]):
            continue
        # How far the model leaned towards the node's own class, and away from the other.
        lean = 0.0
        if predicted[row] in (first, second):
            lean = confidence[row] if predicted[row] == label else -confidence[row]
        if waiting < 0 or labels[waiting] == label:
            waiting, waiting_lean = row, lean
            continue
        if lean + waiting_lean != 0:
            pairs[count] = 2 * min(positions[row], positions[waiting]) + (lean + waiting_lean < 0)
            count += 1
        waiting = -1

    latest_first = np.sort(pairs[:count])[::-1]
    inverted = np.cumsum(latest_first & 1)
    best, position = 0.0, 0
    for place in range(count):
        trials, latest = place + 1, int(_LATEST_SHARE * place)
        if 2 * inverted[place] > trials and 2 * inverted[latest] > latest + 1:
            evidence = log_likelihood(inverted[place], trials) + trials * np.log(2)
            if evidence > best:
                best, position = evidence, latest_first[place] >> 1
    return best, position
