"""Lowers the confidence while the recent predictions on arrival have been wrong more often than it said.

A model is calibrated on the labels that it has learned. When the world changes, only the live record shows it. So each
prediction's *lead* is multiplied by a *sharpness* from 0 to 1, the one that best explains the recent verdicts. The lead
is how far the log odds of the predicted class are above its *anchor*: the class's share of all labels, or a tie with
the runner-up if that is more. So no prediction changes its class, and the rare class's score isn't raised everywhere.
Labels that come for one class at a time, as chargebacks do, don't lower the sharpness of a model that is right.
"""

from dataclasses import dataclass, field

import numpy as np

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.graph.graph import Graph

_SHARPNESSES = np.linspace(0.1, 1, 10)  # those that are compared; above 0, so that scores keep their order
_FADING = 0.5 ** (1 / 500)  # with each verdict: long enough to see confidence that is five points too high
# By how much the best sharpness must beat 1, in log likelihood, to begin to count and to count in full. Chance
# seldom gives the first, so a model that is right keeps its confidence exactly.
_DOUBT, _CERTAINTY = 3.0, 6.0
_KNOWN_CLASS = 16  # labels; missing a class that had fewer says nothing about the confidence in the others
_SUREST = 1 - 1e-6  # about the highest probability that float32 can tell from 1


@dataclass
class LiveCalibration:
    """The faded log likelihood of the verdicts under each sharpness, and the sharpness that follows from it."""

    likelihoods: list[float] = field(default_factory=lambda: [0.0] * len(_SHARPNESSES))
    sharpness: float = 1.0

    def adjust(self, probabilities: Floats, class_sizes: Ints) -> None:
        """Lower the confidence of [nodes, classes], in place."""
        if self.sharpness < 1:
            _adjust(probabilities, class_sizes / class_sizes.sum(), self.sharpness)

    def judge(self, graph: Graph, nodes: Ints, labels: np.ndarray) -> None:
        """Count the verdicts of nodes that are about to get these labels (-1: none)."""
        likelihoods = np.array(self.likelihoods).reshape(len(_SHARPNESSES))
        answers = graph.served, graph.raw_confidence, graph.confidence, graph.runner_up_share
        self.sharpness = _judge(
            likelihoods, *answers, graph.label, graph.classes.learned_sizes, nodes, labels
        )
        self.likelihoods = likelihoods.tolist()


@kernel
def _log_odds(probability: float) -> float:
    probability = min(max(np.float64(probability), 1 - _SUREST), _SUREST)
    return np.log(probability / (1 - probability))


@kernel
def _anchor(prior: float, runner_up: float, rest: float) -> float:
    """In log odds. `rest` is the probability of all classes but the predicted one."""
    return max(_log_odds(prior), np.log(min(runner_up / rest, 1.0)) if runner_up > 0 and rest > 0 else 0.0)


@kernel
def _adjust(probabilities: Floats, priors: np.ndarray, sharpness: float) -> None:
    for row in probabilities:
        best = row.argmax()
        confidence, row[best] = row[best], 0
        rest = row.sum()
        anchor = _anchor(priors[best], row.max(), rest)
        lead = _log_odds(confidence) - anchor
        if lead > 0 and rest > 0:
            confidence = 1 / (1 + np.exp(-anchor - sharpness * lead))
            for other in range(len(row)):
                row[other] = row[other] / rest * (1 - confidence)
        row[best] = confidence


@kernel
def _judge(
    likelihoods: np.ndarray, served: np.ndarray, raw_confidence: Floats, confidence: Floats,
    runner_up_share: Floats, old_labels: np.ndarray, class_sizes: Ints, nodes: Ints, labels: np.ndarray,
) -> float:  # fmt: skip
    """Updates the likelihoods, and returns the new sharpness. Only a node's first label is a verdict."""
    total = class_sizes.sum()
    for i, node in enumerate(nodes):
        guess, label = served[node], labels[i]
        if min(guess, label) < 0 or old_labels[node] >= 0 or class_sizes[label] < _KNOWN_CLASS:
            continue
        anchor = _anchor(class_sizes[guess] / total, runner_up_share[node], 1 - confidence[node])
        if raw_confidence[node] > 0:  # it is NaN where there was none
            lead, sign = max(_log_odds(raw_confidence[node]) - anchor, 0.0), -1 if guess == label else 1
            for place, sharpness in enumerate(_SHARPNESSES):
                loss = np.log1p(np.exp(sign * (anchor + sharpness * lead)))
                likelihoods[place] = _FADING * likelihoods[place] - loss
    best = likelihoods.argmax()
    weight = (likelihoods[best] - likelihoods[-1] - _DOUBT) / (_CERTAINTY - _DOUBT)
    return 1 - min(max(weight, 0.0), 1.0) * (1 - _SHARPNESSES[best])
