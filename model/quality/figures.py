"""Quality figures from counted verdicts.

`counts` is [served class, bin of confidence, (wrong, right)], and `support` counts by true class.
`runners_up` is the same as `counts` for the class in second place, binned by 1 minus its probability. Its last bin
has the nodes of each class for which that class was not among the first two.
"""

import math
from typing import Any

import numpy as np

from ocgl.model.arrays import Ints

# The bins' upper bounds: steps of 0.02, then ever finer towards 1, where a rare class's ranking is decided.
# One more bin holds the predictions without a confidence.
BOUNDS = np.concatenate([np.arange(1, 50) / 50, 1 - 0.02 * 0.7 ** np.arange(1, 35), [1]]).astype(np.float32)
BINS = len(BOUNDS) + 1
_CENTRES = BOUNDS - np.diff(BOUNDS.astype(np.float64), prepend=0) / 2
_TENTHS = np.arange(0, 50, 5)  # the first bin of each tenth of the confidence


def number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def figures(counts: Ints, runners_up: Ints, support: Ints, rows: Ints) -> dict[str, Any]:
    """`rows` are the classes that have labels. The first is the positive one."""
    right, scored = counts[:, :, 1].sum(axis=1), int(support.sum())
    seen = rows[support[rows] > 0]
    return {
        "scored": scored,
        "accuracy": _share(right.sum(), scored),
        "balanced_accuracy": _share((right[seen] / support[seen]).sum(), len(seen)),
        **_ranking(counts[:, :-1], runners_up, rows),
        **_calibration(counts[:, :-1].sum(axis=0)),
    }


def shares(counts: Ints, support: Ints, rows: Ints) -> list[dict[str, Any]]:
    wrong, right = counts[rows].sum(axis=1).T.tolist()
    return [
        {"scored": scored, "recall": _share(hits, scored), "precision": _share(hits, hits + misses)}
        for scored, hits, misses in zip(support[rows].tolist(), right, wrong, strict=True)
    ]


def _ranking(counts: Ints, runners_up: Ints, rows: Ints) -> dict[str, float | None]:
    """From the highest probability of the positive class to the lowest. Those in one bin are ties."""
    if len(rows) == 2:  # then one class is the runner-up wherever the other was predicted
        ranked = np.concatenate([counts[rows[0], ::-1], counts[rows[1], :, ::-1]])
    elif len(rows) > 2:
        ranked = np.concatenate([counts[rows[0], ::-1], runners_up[rows[0]]]).clip(min=0)
        ranked[-1, 0] = max(counts.sum() - ranked.sum(), 0)
    if len(rows) > 1:
        negatives, positives = ranked.T.astype(np.float64)
        if positives.any() and negatives.any():
            found, alarms = positives.cumsum(), negatives.cumsum()
            return {
                "roc_auc": float(negatives @ (found - positives / 2) / (found[-1] * alarms[-1])),
                "average_precision": float(positives @ (found / np.maximum(found + alarms, 1)) / found[-1]),
            }
    return {"roc_auc": None, "average_precision": None}


def _calibration(counts: Ints) -> dict[str, Any]:
    """The error is the mean gap between confidence and accuracy, over the tenths of the confidence."""
    sizes = counts.sum(axis=1)
    scored, right, expected = (np.add.reduceat(x, _TENTHS) for x in (sizes, counts[:, 1], sizes * _CENTRES))
    return {
        "calibration_error": _share(np.abs(right - expected).sum(), scored.sum()),
        "calibration": [
            {"scored": n, "confidence": confidence / n, "accuracy": hits / n}
            for n, confidence, hits in zip(scored.tolist(), expected.tolist(), right.tolist(), strict=True)
            if n
        ],
    }
