"""Turns the tables that live quality keeps into the figures that a graph's status reports.

The tables count the predictions that nodes got on arrival, once their labels are known:

- `counts` is [predicted class, bin of the confidence, (wrong, correct)]. Its last bin holds the predictions that had
  no confidence.
- `ranks` is [class, bin of that class's probability, (another label, that label)]. Each prediction is counted for
  one class only: the one that was the rare class when it was made.
- `support` is [true class].

The metrics themselves are defined in `metrics.py`.
"""

import math
from typing import Any

import numpy as np

from ocgl.model.arrays import Ints
from ocgl.model.quality import metrics

# The upper bounds of the bins of confidence. They rise in steps of 0.02 up to 0.98, and then ever more finely towards
# 1, because that is where the ranking of a rare class is decided. Checkpoints store counts by these bins.
BOUNDS = np.concatenate([np.arange(1, 50) / 50, 1 - 0.02 * 0.7 ** np.arange(1, 35), [1]]).astype(np.float32)
BINS = len(BOUNDS) + 1
# The upper bounds of the bins of one class's probability: the same, mirrored so that they are as fine towards 0.
SHARE_BOUNDS = np.concatenate([1 - BOUNDS[BOUNDS > 0.5][-2::-1], BOUNDS[BOUNDS >= 0.5]])
_CENTRES = BOUNDS - np.diff(BOUNDS.astype(np.float64), prepend=0) / 2
# Calibration is reported for each tenth of the confidence. These are the bins at which the tenths start.
_TENTHS = np.arange(0, 50, 5)
# The cut-offs of `thresholds`. Each is a bound between two bins, so its counts are exact. They lie closer together
# towards 0 and 1, where a rare class's alerts and automatic acceptance are decided.
_ROUGH_CUT_OFFS = (
    0.001,
    0.005,
    0.01,
    0.02,
    0.04,
    0.06,
    *np.arange(1, 10) / 10,
    0.94,
    0.96,
    0.98,
    0.99,
    0.995,
    0.999,
)
_CUT_OFFS = SHARE_BOUNDS[np.abs(SHARE_BOUNDS[:, None] - _ROUGH_CUT_OFFS).argmin(axis=0)].astype(np.float64)
_CUT_OFF_DIGITS = 6  # a bound and its mirror image agree to this many, since both are float32
_CONFUSIONS = 20  # pairs of classes, which is as many as a person will read


def number(value: float) -> float | None:
    """Returns the value as a JSON number, or None if it is NaN."""
    return None if math.isnan(value) else float(value)


def figures(counts: Ints, ranks: Ints, support: Ints, rows: Ints) -> dict[str, Any]:
    """Returns the figures that cover all classes: the accuracies, the ranking metrics and the calibration.

    `rows` lists the tables' rows for the classes that have labels. The first is the positive class, for which ROC AUC
    and average precision are computed.
    """
    correct = counts[:, :, 1].sum(axis=1)
    with_confidence = counts[:, :-1]
    negatives, positives = _ranked_counts(with_confidence, ranks, rows).T
    return {
        "scored": int(support.sum()),
        "accuracy": metrics.accuracy(correct, support),
        "balanced_accuracy": metrics.balanced_accuracy(correct[rows], support[rows]),
        "roc_auc": metrics.roc_auc(positives, negatives),
        "average_precision": metrics.average_precision(positives, negatives),
        **_calibration(with_confidence.sum(axis=0)),
    }


def shares(counts: Ints, support: Ints, rows: Ints) -> list[dict[str, Any]]:
    """Returns the number of scored nodes, the recall and the precision of each class in `rows`."""
    wrong, correct = counts[rows].sum(axis=1).T.tolist()
    return [
        {
            "scored": scored,
            "recall": metrics.ratio(hits, scored),
            "precision": metrics.ratio(hits, hits + misses),
        }
        for scored, hits, misses in zip(support[rows].tolist(), correct, wrong, strict=True)
    ]


def thresholds(counts: Ints, ranks: Ints, rows: Ints) -> dict[str, Any]:
    """Returns what each cut-off selects, by the positive class's probability and by the confidence.

    `rows` is as for `figures`.
    """
    with_confidence, lower_bounds = counts[:, :-1], np.append(0, BOUNDS[:-1])
    if len(rows) > 2:
        ranked_bounds = np.append(0, SHARE_BOUNDS[:-1])[::-1]
    else:
        ranked_bounds = np.append(lower_bounds[::-1], 1 - BOUNDS)
    return {
        "probability": _past(_ranked_counts(with_confidence, ranks, rows), ranked_bounds, _CUT_OFFS),
        "confidence": _past(with_confidence.sum(axis=0), lower_bounds, _CUT_OFFS[BOUNDS[0] <= _CUT_OFFS]),
    }


def confusions(labels: np.ndarray, predicted: np.ndarray) -> list[tuple[int, int, int]]:
    """Returns the commonest mistakes among these outcomes, each as the label, the predicted class and the count."""
    wrong = labels != predicted
    pairs, sizes = np.unique(labels[wrong].astype(np.int64) << 32 | predicted[wrong], return_counts=True)
    commonest = np.argsort(-sizes, kind="stable")[:_CONFUSIONS]
    return [(*divmod(int(pairs[place]), 1 << 32), int(sizes[place])) for place in commonest]


def _past(counts: np.ndarray, lower_bounds: np.ndarray, cut_offs: np.ndarray) -> list[dict[str, Any]]:
    """Returns the share, precision and recall past each cut-off, from counts of [bins, (misses, hits)]."""
    if not counts.any():
        return []
    total, all_hits = int(counts.sum()), int(counts[:, 1].sum())
    selected = (lower_bounds >= cut_offs[:, None] - 10.0**-_CUT_OFF_DIGITS) @ counts
    return [
        {
            "above": round(cut_off, _CUT_OFF_DIGITS),
            "share": (misses + hits) / total,
            "precision": metrics.ratio(hits, misses + hits),
            "recall": metrics.ratio(hits, all_hits),
        }
        for cut_off, (misses, hits) in zip(cut_offs.tolist(), selected.tolist(), strict=True)
    ]


def _ranked_counts(counts: Ints, ranks: Ints, rows: Ints) -> np.ndarray:
    """Returns [bins, (negative, positive)], from the highest probability of the positive class to the lowest.

    Nodes in one bin count as tied. With fewer than two classes there is nothing to rank, and the result is empty.
    """
    if len(rows) < 2:
        return np.zeros((0, 2))
    if len(rows) > 2:
        return ranks[rows[0], ::-1].astype(np.float64)
    # With two classes, the confidence gives the probability of both, whichever of them was the rare one at the time.
    # Where the other class was predicted, a wrong prediction is a positive.
    return np.concatenate([counts[rows[0], ::-1], counts[rows[1], :, ::-1]]).astype(np.float64)


def _calibration(counts: Ints) -> dict[str, Any]:
    """Returns the calibration error and the reliability curve, from counts of [bins, (wrong, correct)]."""
    sizes = counts.sum(axis=1)
    scored = np.add.reduceat(sizes, _TENTHS)
    correct = np.add.reduceat(counts[:, 1], _TENTHS)
    confidence = np.add.reduceat(sizes * _CENTRES, _TENTHS)  # each node counts at the centre of its bin
    tenths = zip(scored.tolist(), confidence.tolist(), correct.tolist(), strict=True)
    return {
        "calibration_error": metrics.calibration_error(correct, confidence, scored),
        "calibration": [
            {"scored": size, "confidence": summed / size, "accuracy": hits / size}
            for size, summed, hits in tenths
            if size
        ],
    }
