"""Prints the report of a replay, as text or as JSON."""

import json
from typing import Any

from ocgl.cli.display import counted, print_table
from ocgl.schema.errors import quoted

_TITLES = {
    "on_arrival": "accuracy on arrival",
    "balanced_on_arrival": "balanced accuracy on arrival",
    "auc_on_arrival": "ROC AUC on arrival",
    "average_precision_on_arrival": "average precision on arrival",
    "accuracy": "accuracy at the end",
    "aa": "the same, as a mean over tasks",
}
_THRESHOLD_COLUMNS = ("flagged", "precision", "recall")


def print_scores(report: dict[str, Any], as_json: bool = False) -> None:
    """Prints the scores and the speed. A table's scores stand beside those that it got without its edges."""
    if as_json:
        print(json.dumps(report), flush=True)
        return
    if features_only := report.get("features_only"):
        print_table([["", "with edges", "features only"], *_score_rows(report, features_only)])
        print(f"Scored on arrival: {counted(report['scored'], 'row')}\n")
        if "thresholds" in report:
            _print_thresholds(report)
    else:
        print_table(_score_rows(report))
    latency = report["latency_ms"]
    print(
        f"{report['nodes']:,} nodes in {report['seconds']:.1f} s, {report['nodes_per_second']:,.0f} a second; "
        f"a request took {latency['p50']:.1f} ms (median), {latency['p99']:.1f} ms (p99)",
        flush=True,
    )


def print_comparison(reports: list[dict[str, Any]]) -> None:
    """Prints the scores of several learners' replays side by side."""
    print()
    print_table([["with edges", *(report["learner"] for report in reports)], *_score_rows(*reports)])


def _score_rows(*reports: dict[str, Any]) -> list[list[str]]:
    """Returns a row for each score that the first report has, with a column for each report."""
    names = [name for name in _TITLES if reports[0].get(name) is not None]
    return [[_TITLES[name], *(_percent(report.get(name)) for report in reports)] for name in names]


def _print_thresholds(report: dict[str, Any]) -> None:
    """Prints how well each cut-off on the rarer class's probability finds that class."""
    rows = [[f"probability of {quoted(report['rare_class'])}", *_THRESHOLD_COLUMNS]]
    for row in report["thresholds"]:
        rows.append([f"{row['threshold']} or more", *(_percent(row[name]) for name in _THRESHOLD_COLUMNS)])
    print_table(rows)
    print()


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}%"
