"""Blends the probabilities of a role's two members, with weights that follow their record on arrival.

With π for the classes' shares of all labels, a member's *evidence* for a class is log(p / π). The blend is

    softmax(log π + w[0] · the first member's evidence + w[1] · the second's).

The weights need not add up to 1, so they also set the confidence, and with no weight the blend gives the shares. They
maximise the likelihood of the recent outcomes (see `paired.py`), under a Gaussian prior at the starting weights.

The first member is the one that can be relied on from the first labels, and for a class that has only just appeared.
"""

from collections.abc import Callable, Mapping

import numpy as np

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.graph.graph import Graph
from ocgl.model.quality.paired import (
    BASE,
    FIRST,
    PLACES,
    SECOND,
    SHORTLIST,
    PairedPredictions,
    fill_shortlist,
)

# The starting weights. Histories say much where nodes have times; elsewhere the second member has to earn its weight.
_START_WITH_TIMES, _START_WITHOUT_TIMES = np.array([0.3, 0.7]), np.array([0.94, 0.06])
_FIRST_ALONE = np.array([1.0, 0.0])
FEW_LABELS = 512  # up to this many, trees are too noisy to help, and the first member answers alone
_HALF_LIFE = 2_000  # outcomes
_KEPT_OUTCOMES = 8_192  # four half-lives
# The starting weights count about as much as a hundred outcomes. Both members are calibrated, so the prior is surer
# of the weights' total, which a few outcomes would otherwise move by chance.
_PRIOR_PRECISION = 10.0 * np.eye(2) + 30.0 * np.ones((2, 2))
_NEWTON_STEPS, _LONGEST_STEP = 3, 0.25  # for each update; a longer step could overshoot, far from the optimum
# Some weight keeps the nodes' order, and a separable record has no optimum.
_LEAST_TOTAL, _MOST_WEIGHT = 0.05, 2.0

_SMALL_CLASS = 16  # labels; the second member has no say about a class with fewer
_TINY = 1e-12  # a lower probability counts as this, and from the second member means that it lacks the class
# No member puts a class further below the other's log-probability than this, a factor of 1,000. So none has a veto.
_MOST_DISAGREEMENT = 7.0

# A member becomes dormant when its share of the weight has been under the first figure for a half-life, and wakes
# when it passes the second. The gap keeps it from going back and forth.
_NO_WEIGHT, _SOME_WEIGHT = 0.05, 0.1
DORMANT_SAMPLE = 8  # a dormant member still scores one arrival in this many, so that it can come back
_NOBODY = -1


class Blend:
    """The weights of two members, the record that they are fitted to, and which member is dormant."""

    def __init__(self) -> None:
        self.predictions = PairedPredictions(_KEPT_OUTCOMES)
        self.fitted: np.ndarray | None = None  # the weights, once there have been outcomes
        self.dormant = _NOBODY
        # Whether the outcome is being written back into a feature. Only the second member keeps that out.
        self.first_is_misled = False
        self._weighty_at = 0  # the count of outcomes when both members last had weight
        self._classes = 0  # that had labels at the last update

    @staticmethod
    def has_begun(class_sizes: Ints) -> bool:
        """Return whether the graph has enough labels for the second member to be asked."""
        return bool(class_sizes.sum() > FEW_LABELS)

    def weights(self, class_sizes: Ints, timed: bool) -> np.ndarray:
        """Return the two weights in use. That of a dormant or misled member goes to the other."""
        if not self.has_begun(class_sizes):
            return _FIRST_ALONE
        weights = _starting_weights(timed) if self.fitted is None else self.fitted
        silent = 0 if self.first_is_misled else self.dormant
        return weights if silent == _NOBODY else weights.sum() * (np.arange(2) != silent)

    def record(
        self, nodes: Ints, first: Floats, second: Floats, class_sizes: Ints, weights: np.ndarray
    ) -> None:
        """Keep what the members said of arriving nodes, each as [nodes, classes]."""
        if len(nodes) and np.count_nonzero(class_sizes) > 1:
            self.predictions.record(nodes, *_shortlisted(first, second, class_sizes, weights))

    def update(self, graph: Graph, timed: bool, quiet: bool, is_misled: Callable[[], bool]) -> None:
        """Fit the weights again if enough labels have come, and decide whether a member is dormant or `is_misled`."""
        sizes = graph.classes.learned_sizes
        scored, classes = self.predictions.scored, int(np.count_nonzero(sizes))
        # The dormant member may be the one that learns a new class at once, or that answers alone.
        if classes > self._classes or not self.has_begun(sizes):
            self.dormant, self._weighty_at = _NOBODY, scored
        self._classes = classes
        if not self.predictions.has_news(quiet):
            return
        self.fitted, self.first_is_misled = self._refitted(graph, timed), is_misled()
        shares = self.fitted / self.fitted.sum()
        if shares.min() >= (_NO_WEIGHT if self.dormant == _NOBODY else _SOME_WEIGHT):
            self.dormant, self._weighty_at = _NOBODY, scored
        elif scored >= self._weighty_at + _HALF_LIFE:
            self.dormant = int(shares.argmin())

    def state_dict(self) -> dict[str, np.ndarray]:
        fitted = {} if self.fitted is None else {"weights": self.fitted}
        counts = np.array([self.dormant, self._weighty_at, self._classes, self.first_is_misled])
        return self.predictions.state_dict() | fitted | {"dormancy": counts}

    def load_state_dict(self, state: Mapping[str, np.ndarray], graph: Graph) -> None:
        """Resume from stored arrays. Raise `ValueError` if they are out of range."""
        self.predictions.load_state_dict(state, graph)
        self.dormant, self._weighty_at, self._classes, misled = state["dormancy"].tolist()
        self.first_is_misled = bool(misled)
        self.fitted = state["weights"].astype(np.float64).reshape(2) if "weights" in state else None
        usable = self.fitted is None or (0 <= self.fitted.min() < self.fitted.sum() <= 2 * _MOST_WEIGHT)
        if not usable or self.dormant not in (_NOBODY, 0, 1):
            raise ValueError("a member's weight is out of range")

    def _refitted(self, graph: Graph, timed: bool) -> np.ndarray:
        """Return the weights after a few Newton steps. One that is at 0 and would go lower stays out of a step.

        Without times, the order of arrival is no evidence. So how the members did while a sorted file brought a few
        classes at a time says nothing of how they will do on the whole graph.
        """
        start = _starting_weights(timed)
        scores, places, ages = self.predictions.outcomes(graph, typical_only=not timed)
        importances = 0.5 ** (ages / _HALF_LIFE)
        weights = start if self.fitted is None else self.fitted
        for _ in range(_NEWTON_STEPS):
            gradient, hessian = _loss_derivatives(scores, places, importances, weights)
            gradient += _PRIOR_PRECISION @ (weights - start)
            hessian += _PRIOR_PRECISION
            free, step = (weights > 0) | (gradient < 0), np.zeros(2)
            step[free] = np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
            weights = (weights - step / max(np.abs(step).max() / _LONGEST_STEP, 1)).clip(0, _MOST_WEIGHT)
        return weights + start * max(_LEAST_TOTAL - weights.sum(), 0)


def _starting_weights(timed: bool) -> np.ndarray:
    return _START_WITH_TIMES if timed else _START_WITHOUT_TIMES


@kernel
def blended(first: Floats, second: Floats, class_sizes: Ints, weights: np.ndarray) -> Floats:
    """Return the blend of two members' probabilities, all [nodes, classes]. A class without labels gets 0."""
    result, scores = np.zeros_like(first), _blank_scores(class_sizes)
    for row in range(len(first)):
        _blend_row(first[row], second[row], class_sizes, weights, scores, result[row])
    return result


@kernel
def _blank_scores(class_sizes: Ints) -> np.ndarray:
    """Return [classes, 3] with the log of each class's share as its BASE."""
    scores = np.zeros((len(class_sizes), 3))
    scores[:, BASE] = np.log(class_sizes / class_sizes.sum())
    return scores


@kernel
def _blend_row(
    first: Floats,
    second: Floats,
    class_sizes: Ints,
    weights: np.ndarray,
    scores: np.ndarray,
    result: np.ndarray,
) -> None:
    """Write one node's evidence into `scores`, and its blended probabilities into `result`."""
    # The first's probability where the second has no say, and the second's elsewhere.
    ceded, kept = 0.0, _TINY
    for c, size in enumerate(class_sizes):
        if size >= _SMALL_CLASS and second[c] > _TINY:
            kept += second[c]
        else:
            ceded += first[c]
    total = 0.0
    for c, size in enumerate(class_sizes):
        if size:
            has_say = size >= _SMALL_CLASS and second[c] > _TINY
            a = np.log(max(first[c], _TINY))
            b = np.log(max(second[c] * (1 - ceded) / kept, _TINY)) if has_say else a
            scores[c, FIRST] = max(a, b - _MOST_DISAGREEMENT) - scores[c, BASE]
            scores[c, SECOND] = max(b, a - _MOST_DISAGREEMENT) - scores[c, BASE]
            total += np.exp(_logit(scores[c], weights))
    for c, size in enumerate(class_sizes):
        result[c] = np.exp(_logit(scores[c], weights)) / total if size else 0.0


@kernel
def _logit(scores: np.ndarray, weights: np.ndarray) -> float:
    return scores[BASE] + weights[0] * scores[FIRST] + weights[1] * scores[SECOND]


@kernel
def _shortlisted(
    first: Floats, second: Floats, class_sizes: Ints, weights: np.ndarray
) -> tuple[np.ndarray, Floats]:
    """Return the nodes' shortlists and the scores of their places.

    A place for several classes gets their mean evidence under the blend, and the BASE that gives it their total
    probability. So its logit has the right value and the right slope at these weights.
    """
    shortlists = np.empty((len(first), SHORTLIST), np.int16)
    kept = np.zeros((len(first), PLACES, 3), np.float32)
    scores, chances = _blank_scores(class_sizes), np.empty(len(class_sizes))
    places, totals = np.empty(len(class_sizes), np.int64), np.empty((PLACES, 3))
    for row in range(len(first)):
        _blend_row(first[row], second[row], class_sizes, weights, scores, chances)
        fill_shortlist(first[row], second[row], class_sizes, shortlists[row], places)
        totals[:] = 0
        for c, own in enumerate(places):
            if own >= 0:
                totals[own, FIRST] += chances[c] * scores[c, FIRST]
                totals[own, SECOND] += chances[c] * scores[c, SECOND]
                totals[own, BASE] += chances[c]
        for place in range(PLACES):
            chance = totals[place, BASE]
            a, b = (totals[place, FIRST] / chance, totals[place, SECOND] / chance) if chance else (0.0, 0.0)
            kept[row, place, FIRST], kept[row, place, SECOND] = a, b
            kept[row, place, BASE] = np.log(chance) - weights[0] * a - weights[1] * b
    return shortlists, kept


@kernel
def _loss_derivatives(
    scores: Floats, places: Ints, importances: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and the Hessian of the outcomes' weighted log loss with respect to the two weights."""
    gradient, hessian, chances = np.zeros(2), np.zeros((2, 2)), np.empty(PLACES)
    for row, label_place in enumerate(places):
        for place in range(PLACES):
            chances[place] = np.exp(_logit(scores[row, place], weights))
        chances /= chances.sum()
        means = 0.0, 0.0
        for place, chance in enumerate(chances):
            means = means[0] + chance * scores[row, place, 0], means[1] + chance * scores[row, place, 1]
        for i in range(2):
            gradient[i] += importances[row] * (means[i] - scores[row, label_place, i])
            for j in range(2):
                for place, chance in enumerate(chances):
                    deviations = (scores[row, place, i] - means[i]) * (scores[row, place, j] - means[j])
                    hessian[i, j] += importances[row] * chance * deviations
    return gradient, hessian
