"""Formats the scores of a replay as the text of tables, for the terminal, a notebook and the HTML report."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ocgl.schema.errors import quoted

SCORE_TITLES = {
    "on_arrival": "accuracy on arrival",
    "balanced_on_arrival": "balanced accuracy on arrival",
    "auc_on_arrival": "ROC AUC on arrival",
    "average_precision_on_arrival": "average precision on arrival",
    "accuracy": "accuracy at the end",
    "aa": "the same, as a mean over tasks",
}
_THRESHOLD_COLUMNS = ("flagged", "precision", "recall")
_BUDGET_TITLES = {
    "cases": "cases",
    "amount": "amount",
    "cases_weighted": "cases, weighted",
    "amount_weighted": "amount, weighted",
}


@dataclass(frozen=True)
class TextTable:
    """A table's cells line by line, starting with the column headings, and the sentences that explain it."""

    title: str
    lines: list[list[str]]
    caption: str


def score_lines(*reports: Mapping[str, Any]) -> list[list[str]]:
    """Returns a line for each score that the first report has, with a column for each report."""
    names = [name for name in SCORE_TITLES if reports[0].get(name) is not None]
    return [[SCORE_TITLES[name], *(_percent(report.get(name)) for report in reports)] for name in names]


def cut_off_tables(report: Mapping[str, Any]) -> Iterator[TextTable]:
    """Yields those of the tables of thresholds, review budgets and acceptance that a report has the figures for."""
    rare = quoted(report.get("rare_class"))
    if thresholds := report.get("thresholds"):
        lines = [[f"probability of {rare}", *_THRESHOLD_COLUMNS]]
        for row in thresholds:
            lines.append(
                [f"{row['threshold']} or more", *(_percent(row[name]) for name in _THRESHOLD_COLUMNS)]
            )
        caption = (
            "Flagged is a share of these rows, which all have labels. "
            f"Precision is the share of the flagged rows that are {rare}, and recall the share of {rare} found."
        )
        yield TextTable("Thresholds", lines, f"{warm_up_note(report)} {caption}")
    if budgets := report.get("budgets"):
        lines = [["rows reviewed", *_BUDGET_TITLES.values()]]
        lines += (
            [f"{row['reviewed']}%", *(_percent(row[name]) for name in _BUDGET_TITLES)] for row in budgets
        )
        caption = (
            f"The share of {rare} caught, reviewing by probability or, weighted, by probability × amount."
        )
        yield TextTable("Review budgets", lines, f"{warm_up_note(report)} {caption}")
    if levels := report.get("acceptance"):
        lines = [["precision", "rows accepted", "confidence"]]
        for row in levels:
            cut_off = "-" if row["confidence"] is None else f"{row['confidence']} or more"
            lines.append([f"{row['precision']}%", _percent(row["accepted"]), cut_off])
        caption = "The most answers that could have gone unchecked. The cut-offs are chosen with hindsight."
        yield TextTable("Acceptance", lines, f"{warm_up_note(report)} {caption}")


def warm_up_note(report: Mapping[str, Any]) -> str:
    """Returns the sentence that says which rows a table or a curve of cut-offs counts."""
    warm_up = report["warm_up"]
    return f"From the last {report['scored'] - warm_up:,} scored rows, after a warm-up of {warm_up:,}."


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}%"
