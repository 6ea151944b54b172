"""Scores ocgl's predictions on arrival for real tables, beside those of a hand-built pipeline.

python -m benchmarks.tables FOLDER [TABLE ...] [--pipeline-scores FILE] [--first-half] [--learner NAME] [--local]

A score is the accuracy or, for two classes, the ROC AUC with the rare class's average precision in brackets. The last
four fifths of the rows count. `table.py` describes the folder and the protocol, and `pipeline.py` the pipeline.
"""

import json
import time
from pathlib import Path
from statistics import median

from benchmarks import markdown
from benchmarks.tables import pipeline
from benchmarks.tables.graphs import command_line, new_graph, service_url
from benchmarks.tables.protocol import send
from benchmarks.tables.scores import Scores, scores
from benchmarks.tables.table import Table, read_tables


def pipeline_scores(table: Table, file: Path | None) -> dict[str, Scores]:
    """Returns the pipeline's scores on the `first half` and the `whole` of a table, from the file if it has them."""
    kept = json.loads(file.read_text()) if file and file.exists() else {}
    if table.name not in kept:
        predictions = pipeline.predictions(table)
        parts = {"first half": predictions[: table.half], "whole": predictions}
        kept[table.name] = {name: scores(table, part)._asdict() for name, part in parts.items()}
        if file:
            file.write_text(json.dumps(kept, indent=1))
    return {name: Scores(**figures) for name, figures in kept[table.name].items()}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--first-half", action="store_true", help="use only these rows, to choose a method")
    parser.add_argument(
        "--pipeline-scores", type=Path, help="a file that keeps them, since they take minutes"
    )
    args = parser.parse_args()
    markdown.head("Table", "ocgl", "The pipeline", "Ahead by", "ocgl's calibration error", "ocgl's seconds")
    leads = []
    with service_url(args) as url:
        for table in read_tables(args.folder, args.tables):
            with new_graph(url, args.learner) as graph:
                began = time.perf_counter()
                ours = scores(table, send(graph, table, end=table.half if args.first_half else None))
                seconds = time.perf_counter() - began
            theirs = pipeline_scores(table, args.pipeline_scores)[
                "first half" if args.first_half else "whole"
            ]
            leads.append(ours.score - theirs.score)
            error = f"{ours.calibration_error:.1f}"
            markdown.row(table.name, ours, theirs, f"{leads[-1]:+.1f}", error, f"{seconds:.0f}")
    print(f"\nAhead by {median(leads):+.1f} in the median, and by {min(leads):+.1f} on the worst table.")


if __name__ == "__main__":
    main()
