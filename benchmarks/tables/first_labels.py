"""Compares a learner with `closed-form` when a graph has only its first labels.

python -m benchmarks.tables.first_labels FOLDER [TABLE ...] [--labels 50 500] [--starts 5] [--learner NAME] [--local]

A new graph gets a table's rows under the protocol, but no labels after the first 50 or 500. The 1,000 labelled rows
that come next are scored on arrival. So few labels give a noisy score, and so each figure is the mean over several
starting rows, which are spread over the table's first half.
"""

import numpy as np

from benchmarks import markdown
from benchmarks.tables.graphs import command_line, new_graph, service_url
from benchmarks.tables.protocol import send
from benchmarks.tables.scores import scores
from benchmarks.tables.table import Table, read_tables

SCORED = 1_000  # labelled rows


def with_first_labels(url: str | None, table: Table, learner: str | None, count: int) -> tuple[float, float]:
    """Returns the score and the calibration error."""
    sent = table.label_order[:count]
    start = int(table.known_from[sent[-1]])
    end = start + int(np.flatnonzero(table.frame.label.iloc[start:].notna())[:SCORED][-1]) + 1
    with new_graph(url, learner) as graph:
        found = scores(table, send(graph, table.with_labels_of(sent).part(0, end)), start)
    return found.score, found.calibration_error


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--labels", type=int, nargs="+", default=[50, 500])
    parser.add_argument("--starts", type=int, default=5)
    args = parser.parse_args()
    markdown.head(
        "Table", "Labels", args.learner or "The default", "closed-form", "Ahead by", "Calibration errors"
    )
    with service_url(args) as url:
        for table in read_tables(args.folder, args.tables):
            parts = [table.part(table.half * step // args.starts, len(table)) for step in range(args.starts)]
            for count in args.labels:
                # A part whose scored rows are all of one class has no ROC AUC.
                ours, theirs = (
                    np.nanmean([with_first_labels(url, part, learner, count) for part in parts], axis=0)
                    for learner in (args.learner, "closed-form")
                )
                cells = f"{ours[0]:.1f}", f"{theirs[0]:.1f}", f"{ours[0] - theirs[0]:+.1f}"
                markdown.row(table.name, count, *cells, f"{ours[1]:.1f}, {theirs[1]:.1f}")


if __name__ == "__main__":
    main()
