"""The scores that the evaluator reports, in percent.

The continual scores come from the performance matrix M, in which M[i][j] is the test accuracy on task j just after
task i was learned. With T as the last task:

- AA, the average accuracy, is the mean over j of M[T][j]. The SEA-ER paper calls it ATP.
- AF, the average forgetting, is the mean over j < T of M[T][j] − M[j][j], so it is negative when the model forgets.
  The SEA-ER paper calls it ATF.
- AAA, the average anytime accuracy, is the mean over the batches of the AA on the validation nodes that have arrived.

The other scores are the ordinary metrics of `ocgl.model.quality.metrics`, which the service reports too.
"""

from collections.abc import Sequence

import numpy as np

from ocgl.model.quality import metrics

SCORES = ("aa", "af", "aaa", "accuracy", "balanced_accuracy", "auc", "calibration_error")
# Equal bins of confidence for the calibration error. 15 is usual in papers; the service's live figure uses 10.
_CALIBRATION_BINS = 15

Scores = dict[str, float | None]
TaskAccuracies = list[float | None]  # one for each task; None for a task that has no nodes to score


def percent(fraction: float | None) -> float | None:
    """Returns a fraction in percent, or None if it is not known."""
    return None if fraction is None else 100 * fraction


def counts_by_group(correct: np.ndarray, groups: np.ndarray, count: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Returns the correctly predicted nodes and all nodes in each group, such as a class, for at least `count` groups.

    `correct` and `groups` have an entry for each node.
    """
    return np.bincount(groups, correct, count), np.bincount(groups, minlength=count)


def task_accuracies(correct: np.ndarray, tasks: np.ndarray, count: int) -> TaskAccuracies:
    """Returns the accuracy on each of `count` tasks. `correct` and `tasks` have an entry for each node."""
    hits, sizes = counts_by_group(correct, tasks, count)
    return [metrics.ratio(100 * hit, size) for hit, size in zip(hits, sizes, strict=True)]


def continual_scores(matrix: list[TaskAccuracies], anytime: list[TaskAccuracies]) -> Scores:
    """Returns AA, AF and AAA.

    Args:
        matrix: The performance matrix. A method that learns all tasks at once gives only the last row, and has no AF.
        anytime: The accuracies at each validation during the stream. Without any, there is no AAA.

    Example:
        >>> continual_scores(matrix=[[90, None], [60, 80]], anytime=[[70, None], [70, 90]])
        {'aa': 70.0, 'af': -30.0, 'aaa': 75.0}
    """
    final = matrix[-1]
    earlier_tasks = [(row[task], final[task]) for task, row in enumerate(matrix[:-1])]
    changes = [now - then for then, now in earlier_tasks if then is not None and now is not None]
    return {"aa": _mean(final), "af": _mean(changes), "aaa": _mean([_mean(row) for row in anytime])}


def final_scores(probabilities: np.ndarray, labels: np.ndarray) -> Scores:
    """Returns the accuracy, the balanced accuracy, the calibration error and, for two classes, the ROC AUC.

    Args:
        probabilities: The predictions, [nodes, the data set's classes].
        labels: Each node's true class.
    """
    correct, confidence = probabilities.argmax(1) == labels, probabilities.max(1)
    by_class = counts_by_group(correct, labels)
    auc = None
    if probabilities.shape[1] == 2:
        auc = metrics.roc_auc(*metrics.counts_by_score(labels == 1, probabilities[:, 1]))
    bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    hits, sizes = counts_by_group(correct, bins)
    return {
        "accuracy": percent(metrics.accuracy(*by_class)),
        "balanced_accuracy": percent(metrics.balanced_accuracy(*by_class)),
        "auc": percent(auc),
        "calibration_error": percent(metrics.calibration_error(hits, np.bincount(bins, confidence), sizes)),
    }


def _mean(values: Sequence[float | None]) -> float | None:
    """Returns the mean of the values that are not None, or None if there are none."""
    known = [value for value in values if value is not None]
    return metrics.ratio(sum(known), len(known))
