"""Scores ocgl's predictions on arrival for real tables, beside those of a hand-built pipeline.

python -m benchmarks.tables FOLDER [TABLE ...] [--pipeline-scores FILE] [--first-half] [--learner NAME] [--local]

A score is the accuracy or, for two classes, the ROC AUC with the rare class's average precision in brackets. The last
four fifths of the rows count. `table.py` describes the folder and the protocol, and `pipeline.py` the pipeline.
"""

import time

from benchmarks import markdown
from benchmarks.tables.graphs import command_line, new_graph, service_url
from benchmarks.tables.protocol import send
from benchmarks.tables.scores import scores
from benchmarks.tables.table import read_tables


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--first-half", action="store_true", help="use only these rows, to choose a method")
    args = parser.parse_args()
    markdown.head("Table", "ocgl", "Calibration error", "Seconds")
    with service_url(args) as url:
        for table in read_tables(args.folder, args.tables):
            began = time.perf_counter()
            with new_graph(url, args.learner) as graph:
                ours = scores(table, send(graph, table, end=table.half if args.first_half else None))
            markdown.row(
                table.name, ours, f"{ours.calibration_error:.1f}", f"{time.perf_counter() - began:.0f}"
            )


if __name__ == "__main__":
    main()
