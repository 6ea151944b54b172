"""Turns scores into what a cut-off would achieve: the cases that it flags, or the answers that it accepts.

Each argument has an entry for each scored row after the warm-up, and each share is in percent.
"""

from typing import Any

import numpy as np

from ocgl.evaluation.metrics import percent
from ocgl.model.quality import metrics

# The probabilities of the rare class at which precision and recall are reported. Most are low, since a rare class is
# often worth flagging well before it is the likelier one.
THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.5, 0.8)
_BUDGETS = (0.5, 1, 2, 5, 10, 20)  # percent of the rows; from a small team's queue to a generous one
_PRECISIONS = (95, 98, 99)  # percent; the usual demands on answers that nobody checks


def at_threshold(threshold: float, is_case: np.ndarray, risk: np.ndarray) -> dict[str, float | None]:
    """Returns the share of rows whose risk reaches the threshold, and the precision and recall of flagging them."""
    flagged = risk >= threshold
    caught = (flagged & is_case).sum()
    return {
        "threshold": threshold,
        "flagged": percent(metrics.ratio(flagged.sum(), len(flagged))),
        "precision": percent(metrics.ratio(caught, flagged.sum())),
        "recall": percent(metrics.ratio(caught, is_case.sum())),
    }


def running_totals(scores: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the distinct scores from the highest down, the rows that reach each, and the sum of their values."""
    distinct, group = np.unique(-scores, return_inverse=True)
    return -distinct, np.bincount(group).cumsum(), np.bincount(group, values).cumsum()


def caught(scores: np.ndarray, values: np.ndarray, budgets: Any) -> np.ndarray:
    """Returns the share of all values that the rows of the highest scores have, for each budget of rows.

    Where a budget ends among rows of equal scores, it catches a proportional part of their values.

    Example:
        >>> caught(np.array([0.9, 0.5, 0.5, 0.1]), np.array([10, 60, 0, 30]), [25, 50, 100]).tolist()
        [10.0, 40.0, 100.0]
    """
    _, rows, totals = running_totals(scores, values)
    return np.interp(budgets, np.append(0, 100 * rows / rows[-1]), np.append(0, 100 * totals / totals[-1]))


def review_budgets(is_case: np.ndarray, risk: np.ndarray, amounts: np.ndarray) -> list[dict[str, Any]]:
    """Returns the shares of the cases and of their amount that each review budget catches, in the queue's two orders.

    The amount's shares are None if the cases have no amount at all.
    """
    losses = is_case * amounts
    columns: dict[str, Any] = {"reviewed": _BUDGETS}
    for suffix, scores in {"": risk, "_weighted": risk * amounts}.items():
        columns[f"cases{suffix}"] = caught(scores, is_case, _BUDGETS).tolist()
        columns[f"amount{suffix}"] = (
            caught(scores, losses, _BUDGETS).tolist() if losses.any() else [None] * len(_BUDGETS)
        )
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def acceptance(correct: np.ndarray, confidence: np.ndarray) -> list[dict[str, Any]]:
    """Returns for each precision the most rows that a cut-off on the confidence accepts, and that cut-off.

    Example:
        >>> acceptance(np.array([True, True, True, False]), np.array([0.9, 0.8, 0.6, 0.6]))[0]
        {'precision': 95, 'accepted': 50.0, 'confidence': 0.8}
    """
    cut_offs, rows, hits = running_totals(confidence, correct)
    levels = []
    for precision in _PRECISIONS:
        level: dict[str, Any] = {"precision": precision, "accepted": 0.0, "confidence": None}
        for last in np.flatnonzero(100 * hits >= precision * rows)[-1:]:
            level.update(accepted=float(100 * rows[last] / rows[-1]), confidence=float(cut_offs[last]))
        levels.append(level)
    return levels
