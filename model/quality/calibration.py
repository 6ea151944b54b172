"""Lowers the confidence of predictions while recent ones have been wrong more often than they claimed.

A learner is calibrated on the labels that it has learned. When the data drifts, only the predictions on arrival
show it. The correction is a form of temperature scaling, with three terms:

- A prediction's *anchor* is the log odds of its class's share of all labels or, if that is higher, the log odds at
  which the class would tie with the runner-up.
- Its *lead* is how far its log odds are above the anchor.
- The *sharpness*, from 0 to 1, multiplies every lead. It is the value that best explains the recent outcomes.

Shrinking towards the anchor never changes the predicted class, and doesn't raise a rare class's probability
everywhere. Labels that come for one class at a time, as chargebacks do, don't lower the sharpness of a model that
is right.
"""

from dataclasses import dataclass, field

import numpy as np

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.graph.graph import Graph
from ocgl.model.quality.served import ServedArrays, ServedPredictions

# The candidates for the sharpness. All are above 0, so that scores keep their order.
_SHARPNESSES = np.linspace(0.1, 1, 10)
# An outcome's weight halves after 500 more, which is long enough to see confidence that is five points too high.
_DECAY = 0.5 ** (1 / 500)
# The best candidate begins to apply when its log likelihood beats that of 1 by the first margin, and applies in full
# at the second. Chance seldom gives the first, so a model that is right keeps its confidence exactly.
_FIRST_MARGIN, _FULL_MARGIN = 3.0, 6.0
# It applies in full only once this many recent predictions were confirmed. A reviewer who sends only corrections
# shows that mistakes happen, but not how often.
_MIN_CONFIRMED = 20
# Missing a class with fewer labels than this says nothing about the confidence in the other classes.
_MIN_CLASS_LABELS = 16
_MAX_PROBABILITY = 1 - 1e-6  # about the highest probability that float32 can tell from 1


@dataclass
class LiveCalibration:
    """The decayed log likelihood of the outcomes under each candidate sharpness, and the sharpness in use."""

    likelihoods: list[float] = field(default_factory=lambda: [0.0] * len(_SHARPNESSES))
    sharpness: float = 1.0
    confirmed: float = 0.0  # the decayed number of outcomes that were as predicted
    counts_from: int = 0  # earlier offsets' predictions are of a model that drift has replaced

    def adjust(self, probabilities: Floats, class_sizes: Ints) -> None:
        """Lower the confidence of probabilities, [nodes, classes], in place."""
        if self.sharpness < 1:
            _adjust(probabilities, class_sizes / class_sizes.sum(), self.sharpness)

    def update(self, graph: Graph, served: ServedPredictions, nodes: Ints, labels: np.ndarray) -> None:
        """Estimate the sharpness again, from nodes that are about to get these labels (-1: none)."""
        # The kernel doesn't check its indices, so `reshape` refuses a stored list of another length.
        likelihoods = np.array(self.likelihoods).reshape(len(_SHARPNESSES))
        class_sizes = graph.classes.learned_sizes
        self.sharpness, self.confirmed = _update(
            likelihoods,
            self.confirmed,
            served.arrays,
            graph.label,
            class_sizes,
            nodes,
            labels,
            self.counts_from,
        )
        self.likelihoods = likelihoods.tolist()


@kernel
def _log_odds(probability: float) -> float:
    probability = min(max(np.float64(probability), 1 - _MAX_PROBABILITY), _MAX_PROBABILITY)
    return np.log(probability / (1 - probability))


@kernel
def _anchor(prior: float, runner_up: float, rest: float) -> float:
    """Return a prediction's anchor. `rest` is the probability of all classes but the predicted one."""
    tie = np.log(min(runner_up / rest, 1.0)) if runner_up > 0 and rest > 0 else 0.0
    return max(_log_odds(prior), tie)


@kernel
def _adjust(probabilities: Floats, priors: np.ndarray, sharpness: float) -> None:
    """Scale each row's lead, and share what the predicted class loses among the others in proportion."""
    for row in probabilities:
        best = row.argmax()
        confidence = row[best]
        row[best] = 0
        if not row.any():  # the other classes' probabilities have underflowed, so their priors stand in
            row[:] = (1 - _MAX_PROBABILITY) * priors
            row[best] = 0
        rest = row.sum()
        anchor = _anchor(priors[best], row.max(), rest)
        lead = _log_odds(confidence) - anchor
        if lead > 0 and rest > 0:
            confidence = 1 / (1 + np.exp(-anchor - sharpness * lead))
            for other in range(len(row)):
                row[other] = row[other] / rest * (1 - confidence)
        row[best] = confidence


@kernel
def _update(
    likelihoods: np.ndarray,
    confirmed: float,
    served: ServedArrays,
    old_labels: np.ndarray,
    class_sizes: Ints,
    nodes: Ints,
    labels: np.ndarray,
    counts_from: int,
) -> tuple[float, float]:
    """Add the outcomes to `likelihoods`, and return the new sharpness and `confirmed`.

    Only a node's first label counts.
    """
    total = class_sizes.sum()
    for i, node in enumerate(nodes):
        predicted, label = served.predicted[node], labels[i]
        if min(predicted, label) < 0 or old_labels[node] >= 0 or class_sizes[label] < _MIN_CLASS_LABELS:
            continue
        # An uncalibrated learner leaves the raw confidence NaN, which is not above 0.
        if (
            served.raw_confidence[node] > 0
            and not served.hindsight[node]
            and served.offset[node] >= counts_from
        ):
            prior = class_sizes[predicted] / total
            anchor = _anchor(prior, served.runner_up_share[node], 1 - served.confidence[node])
            lead = max(_log_odds(served.raw_confidence[node]) - anchor, 0.0)
            confirmed = _DECAY * confirmed + (predicted == label)
            sign = -1 if predicted == label else 1
            for place, sharpness in enumerate(_SHARPNESSES):
                loss = np.log1p(np.exp(sign * (anchor + sharpness * lead)))
                likelihoods[place] = _DECAY * likelihoods[place] - loss
    best = likelihoods.argmax()
    weight = (likelihoods[best] - likelihoods[-1] - _FIRST_MARGIN) / (_FULL_MARGIN - _FIRST_MARGIN)
    weight = min(max(weight, 0.0), 1.0) * min(confirmed / _MIN_CONFIRMED, 1.0)
    return 1 - weight * (1 - _SHARPNESSES[best]), confirmed
