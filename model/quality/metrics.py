"""Classification metrics, computed from counts of nodes in groups.

A group is a class, a bin of scores or a set of tied scores, depending on the metric. The service's live figures pass
the bins that they keep, and the evaluator passes exact scores through `counts_by_score`, so both use one definition.
Counts may be fractional weights. Each metric is a fraction between 0 and 1, or None where it is undefined.

This module imports only NumPy, because `ocgl replay` uses it and should start without loading torch.
"""

from collections.abc import Sequence

import numpy as np

_LEAST_RANKED = 20  # labels; a third class with fewer is more likely a typing error than the class to watch


def rare_class(labels: Sequence[object], sizes: np.ndarray) -> int:
    """Returns the place of the class whose ranking is reported: the rarest, leaving aside those that look mistyped.

    Among three classes or more, one looks mistyped if it differs only in case from a larger one, or if it has few
    labels and is not one of the two largest.

    Args:
        labels: The name of each class. There are at least two.
        sizes: The number of labels of each.

    Example:
        >>> rare_class(["ok", "fraud", "Fraud", "frad"], np.array([5000, 60, 25, 2]))
        1
    """
    largest_first = np.argsort(sizes, kind="stable")[::-1].tolist()
    rarest, spellings = largest_first[1], set[str]()
    for place in largest_first:
        spelling = str(labels[place]).casefold()
        if spellings and spelling not in spellings and (len(spellings) == 1 or sizes[place] >= _LEAST_RANKED):
            rarest = place
        spellings.add(spelling)
    return rarest


def ratio(part: float, whole: float) -> float | None:
    """Returns `part / whole`, or None if `whole` is 0."""
    return float(part / whole) if whole else None


def accuracy(correct: np.ndarray, total: np.ndarray) -> float | None:
    """Returns the share of all nodes that were predicted correctly.

    Args:
        correct: The correctly predicted nodes of each class.
        total: All nodes of each class.
    """
    return ratio(correct.sum(), total.sum())


def balanced_accuracy(correct: np.ndarray, total: np.ndarray) -> float | None:
    """Returns the mean recall of the classes that have nodes. The arguments are those of `accuracy`.

    Example:
        >>> balanced_accuracy(correct=np.array([90, 1, 0]), total=np.array([90, 2, 0]))
        0.75
    """
    present = total > 0
    return ratio((correct[present] / total[present]).sum(), present.sum())


def counts_by_score(is_positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Counts the positive and the negative nodes at each distinct score, from the highest score to the lowest.

    Example:
        >>> counts = counts_by_score(np.array([True, False, True, False]), np.array([0.9, 0.5, 0.5, 0.1]))
        >>> roc_auc(*counts)
        0.875
    """
    distinct, group = np.unique(-scores, return_inverse=True)
    positives = np.bincount(group[is_positive], minlength=len(distinct))
    negatives = np.bincount(group[~is_positive], minlength=len(distinct))
    return positives, negatives


def roc_auc(positives: np.ndarray, negatives: np.ndarray) -> float | None:
    """Returns the chance that a positive node is ranked above a negative one, with a tie counting as a half.

    The result is None unless there are both positive and negative nodes.

    Args:
        positives: The positive nodes in each group of tied scores, from the highest score to the lowest.
        negatives: The negative nodes in the same groups.
    """
    positives_above = positives.cumsum() - positives / 2
    return ratio(negatives @ positives_above, float(positives.sum()) * float(negatives.sum()))


def average_precision(positives: np.ndarray, negatives: np.ndarray) -> float | None:
    """Returns the mean, over the positive nodes, of the precision of a threshold at that node's score.

    The arguments are those of `roc_auc`, and the result is None in the same cases.
    """
    if not negatives.any():
        return None
    true_positives = positives.cumsum()
    flagged = true_positives + negatives.cumsum()
    precision = true_positives / np.where(flagged > 0, flagged, 1)
    return ratio(positives @ precision, positives.sum())


def calibration_error(correct: np.ndarray, confidence: np.ndarray, total: np.ndarray) -> float | None:
    """Returns the expected calibration error: the gap between accuracy and confidence, averaged over the nodes' bins.

    Args:
        correct: The correct predictions in each bin of confidence.
        confidence: The sum of the predictions' confidences in each bin.
        total: All predictions in each bin.
    """
    return ratio(np.abs(correct - confidence).sum(), total.sum())
