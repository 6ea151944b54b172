"""Probabilities as the predictions that users get."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ocgl.model.arrays import Ints, kernel
from ocgl.model.graph.classes import Classes

_WARNINGS = (
    "No node with features or edges has a label yet, so there is nothing to predict from; send labels.",
    "Only one class has labels, so there is no confidence yet; send labels of another class or, if those never "
    "come, use the setting default_label.",
)


def described(
    classes: Classes, ids: Sequence[str], probabilities: np.ndarray, top_k: int | None
) -> dict[str, Any]:
    """`predictions`, and a `warning` while there are fewer than two classes."""
    names, known = classes.labels, int(np.count_nonzero(classes.learned_sizes))
    likeliest, shares = _likeliest(probabilities)
    labels = [names[c] for c in likeliest.tolist()] if known else [None] * len(ids)
    confidences = shares.tolist() if known > 1 else [None] * len(ids)
    predictions: list[dict[str, Any]] = [
        {"id": node, "label": label, "confidence": confidence}
        for node, label, confidence in zip(ids, labels, confidences, strict=True)
    ]
    if top_k:
        ranked = np.argsort(np.where(classes.learned_sizes > 0, -probabilities, 1), kind="stable")
        best = ranked[:, : min(top_k, known)]
        tops = _rounded(np.take_along_axis(probabilities, best, axis=1)).tolist()
        for prediction, numbers, row in zip(predictions, best.tolist(), tops, strict=True):
            prediction["top"] = [
                {"label": names[c], "probability": p} for c, p in zip(numbers, row, strict=True)
            ]
    if known > 1:
        return {"predictions": predictions}
    return {"predictions": predictions, "warning": _WARNINGS[known]}


@kernel
def _rounded(probabilities: np.ndarray) -> np.ndarray:
    return np.rint(probabilities.astype(np.float64) * 1e7) / 1e7


@kernel
def _likeliest(probabilities: np.ndarray) -> tuple[Ints, np.ndarray]:
    classes, shares = np.zeros(len(probabilities), np.int64), np.zeros(len(probabilities), np.float32)
    for row in range(len(probabilities)):
        for c, share in enumerate(probabilities[row]):
            if share > shares[row]:
                classes[row], shares[row] = c, share
    return classes, _rounded(shares)
