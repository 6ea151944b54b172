"""Prints the sheet of predictions that `ocgl predict` and `ocgl review --for-review` give."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ocgl.schema import limits
from ocgl.schema.labels import class_name
from ocgl.streams.tables import prediction_sheet


@dataclass
class SheetPrinter:
    """Writes a sheet to standard output: first `print_header`, and then `print_row` for each node.

    Attributes:
        kept_columns: The names of the columns that `--keep` adds.
        top_k: How many of the likeliest classes a row shows.
        classes: The classes whose probabilities a row shows.
        accept_from: The confidence from which a row's status is `accepted`, or None for a sheet without a status.
    """

    kept_columns: Sequence[str]
    for_review: bool
    explain: bool
    top_k: int = 1
    classes: Sequence[str] = ()
    accept_from: float | None = None

    def print_header(self) -> None:
        """Prints the columns' names."""
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        self._writer = prediction_sheet.writer(sys.stdout)
        has_status = self.accept_from is not None
        self._writer.writerow(
            prediction_sheet.header(
                self.top_k, self.classes, self.kept_columns, self.for_review, self.explain, has_status
            )
        )

    def print_row(
        self, prediction: Mapping[str, Any], kept: Sequence[Any], stored: str | None = None
    ) -> None:
        """Prints a node's prediction and kept cells. A `stored` label takes the prediction's place."""
        node = prediction_sheet.escaped(prediction["id"], self.for_review)
        if stored is not None:
            prediction = {"label": stored, "confidence": None}
        cells = _answers(prediction, self.top_k, self.classes)
        if self.accept_from is not None:
            is_accepted = (
                prediction["confidence"] is not None and prediction["confidence"] >= self.accept_from
            )
            cells.append("labelled" if stored is not None else "accepted" if is_accepted else "to review")
        if self.explain:
            cells += _reasons(prediction.get("explanation") or {})
        self._writer.writerow(
            [node, *map(prediction_sheet.escaped, [*cells, *kept]), *[""] * self.for_review]
        )


def _answers(prediction: Mapping[str, Any], top_k: int, wanted: Sequence[str]) -> list[Any]:
    """Returns the first `top_k` labels with their probabilities, and then those of the `wanted` classes."""
    top = prediction.get("top") or ()
    ranked = [prediction["label"], prediction["confidence"]]
    for each in top[1:top_k]:
        ranked += each["label"], each["probability"]
    probabilities = {class_name(each["label"]): each["probability"] for each in top}
    absent = None if prediction["confidence"] is None else 0.0
    return [
        *ranked,
        *[None] * (2 * top_k - len(ranked)),
        *(probabilities.get(name, absent) for name in wanted),
    ]


def _reasons(explanation: Mapping[str, Any]) -> list[Any]:
    """Returns the runner-up, and a cell for each possible reason. Those that support the prediction come first."""
    reasons = sorted(explanation.get("reasons", ()), key=lambda each: each["score"] <= 0)
    cells = [f"{each['sentence']} ({each['score']:+.2f})" for each in reasons]
    return [explanation.get("against"), *cells, *[None] * (limits.REASONS - len(cells))]
