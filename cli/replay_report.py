"""Prints the report of a replay, as text or as JSON."""

import json
from typing import Any

from ocgl.cli.display import counted, print_table
from ocgl.evaluation.replay_tables import cut_off_tables, score_lines


def print_scores(report: dict[str, Any], as_json: bool = False) -> None:
    """Prints the scores and the speed. A table's scores stand beside those that it got without its edges."""
    if as_json:
        print(json.dumps(report), flush=True)
        return
    if features_only := report.get("features_only"):
        print_table([["", "with edges", "features only"], *score_lines(report, features_only)])
        print(f"Scored on arrival: {counted(report['scored'], 'row')}\n")
        for table in cut_off_tables(report):
            print_table(table.lines)
            print(f"{table.caption}\n")
    else:
        print_table(score_lines(report))
    latency = report["latency_ms"]
    print(
        f"{report['nodes']:,} nodes in {report['seconds']:.1f} s, {report['nodes_per_second']:,.0f} a second; "
        f"a request took {latency['p50']:.1f} ms (median), {latency['p99']:.1f} ms (p99)",
        flush=True,
    )


def print_comparison(reports: list[dict[str, Any]]) -> None:
    """Prints the scores of several learners' replays side by side."""
    print()
    print_table([["with edges", *(report["learner"] for report in reports)], *score_lines(*reports)])
