"""Probabilities as the predictions that users get."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ocgl.model.classes import Classes

_WARNINGS = (
    "No node with features or edges has a label yet, so there is nothing to predict from; send labels.",
    "Only one class has labels, so there is no confidence yet; send labels of another class or, if those never "
    "come, use the setting default_label.",
)


def described(
    classes: Classes, ids: Sequence[str], probabilities: np.ndarray, top_k: int | None
) -> dict[str, Any]:
    """`predictions`, and a `warning` while there are fewer than two classes."""
    names, known = classes.labels, int(np.count_nonzero(classes.taught))
    labels = [names[c] for c in probabilities.argmax(axis=1).tolist()] if known else [None] * len(ids)
    confidences = _rounded(probabilities.max(axis=1)) if known > 1 else [None] * len(ids)
    predictions: list[dict[str, Any]] = [
        {"id": node, "label": label, "confidence": confidence}
        for node, label, confidence in zip(ids, labels, confidences, strict=True)
    ]
    if top_k:
        best = np.argsort(np.where(classes.taught > 0, -probabilities, 1), kind="stable")[
            :, : min(top_k, known)
        ]
        shares = _rounded(np.take_along_axis(probabilities, best, axis=1))
        for prediction, numbers, row in zip(predictions, best.tolist(), shares, strict=True):
            prediction["top"] = [
                {"label": names[c], "probability": p} for c, p in zip(numbers, row, strict=True)
            ]
    return (
        {"predictions": predictions}
        if known > 1
        else {"predictions": predictions, "warning": _WARNINGS[known]}
    )


def _rounded(probabilities: np.ndarray) -> list[Any]:
    return (np.rint(probabilities.astype(np.float64) * 1e7) / 1e7).tolist()
