"""The papers' scores, in percent. Probabilities are [nodes, the data set's classes]."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import roc_auc_score

from ocgl.streams.datasets.dataset import Nodes

SCORES = ("aa", "af", "aaa", "accuracy", "balanced_accuracy", "auc", "calibration_error")
BINS = 15
Scores = dict[str, float | None]


def task_accuracies(right: np.ndarray, tasks: Nodes, count: int) -> list[float | None]:
    """The accuracy on each of `count` tasks; None for one without nodes."""
    hits, sizes = np.bincount(tasks, right, count), np.bincount(tasks, minlength=count)
    return [100 * float(hit) / int(size) if size else None for hit, size in zip(hits, sizes, strict=True)]


def average(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def continual_scores(matrix: list[list[float | None]], anytime: list[list[float | None]]) -> Scores:
    """AA = mean of M[T, i];  AF = mean over i < T of M[T, i] − M[i, i];  AAA = mean of AA after each batch."""
    pairs = [(matrix[-1][task], row[task]) for task, row in enumerate(matrix[:-1])]
    changes = [now - then for now, then in pairs if now is not None and then is not None]
    return {"aa": average(matrix[-1]), "af": average(changes), "aaa": average(list(map(average, anytime)))}


def final_scores(probabilities: np.ndarray, labels: Nodes) -> Scores:
    right, confidence = probabilities.argmax(1) == labels, probabilities.max(1)
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    binary = probabilities.shape[1] == len(np.unique(labels)) == 2
    return {
        "accuracy": 100 * float(right.mean()),
        "balanced_accuracy": average(task_accuracies(right, labels, probabilities.shape[1])),
        "auc": 100 * float(roc_auc_score(labels, probabilities[:, 1])) if binary else None,
        "calibration_error": 100 * float(np.abs(np.bincount(bins, right - confidence)).sum()) / len(labels),
    }
