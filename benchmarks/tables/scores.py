"""Scores the predictions for a table's rows, in percent. ocgl and the pipeline are scored by the same code."""

from typing import NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.tables.table import Table

UNSCORED_SHARE = 0.2  # of the rows, at the start
CALIBRATION_BINS = 15  # of equal width, as in `ocgl evaluate`

Prediction = tuple[str | None, float]  # a label and its confidence; None and 0 for a row that got none


class Scores(NamedTuple):
    score: float  # the ROC AUC for two classes, and the accuracy for more
    average_precision: float | None  # of the rarer of two classes
    calibration_error: float

    def __str__(self) -> str:
        return f"{self.score:.1f}" + (f" ({self.average_precision:.0f})" if self.average_precision else "")


def scores(table: Table, predictions: list[Prediction], start: int | None = None) -> Scores:
    """Scores the predictions for the table's first rows, from row `start` on. By default a fifth don't count."""
    start = int(UNSCORED_SHARE * len(predictions)) if start is None else start
    rows = start + np.flatnonzero(table.frame.label.iloc[start : len(predictions)].notna())
    truth = table.frame.label.to_numpy()[rows]
    predicted = np.array([predictions[row][0] for row in rows], object)
    confidence, right = np.array([predictions[row][1] for row in rows]), predicted == truth
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    error = 100 * float(np.abs(np.bincount(bins, right - confidence)).sum()) / len(rows)
    sizes = table.frame.label.value_counts()
    if len(sizes) > 2:
        return Scores(100 * float(right.mean()), None, error)
    rare = sizes.index[-1]
    risk = np.where(confidence == 0, 0.5, np.where(predicted == rare, confidence, 1 - confidence))
    auc, precision = roc_auc_score(truth == rare, risk), average_precision_score(truth == rare, risk)
    return Scores(100 * float(auc), 100 * float(precision), error)
