"""Checks that other ways to give a graph its history are as good as sending it live.

python -m benchmarks.tables.history FOLDER [TABLE ...] [--ways loaded switched ...] [--learner NAME]

The second half of each table is sent live and scored. The first half gets into the graph in one of these ways:

live       It is sent live too. The other ways are compared with this one.
loaded     `ocgl load` reads it from a file, with the labels that were known by then and their times.
switched   It is sent live to `closed-form`. The learner is then changed, and has time to learn from the store.
neighbors  It is loaded with `--link`, but the second half names its links in `neighbors`, without types.
untimed    The same, and the second half has no times either, so that it is timed by its arrival, all within seconds.
"""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks import markdown
from benchmarks.tables.graphs import command_line, new_graph, service_url
from benchmarks.tables.protocol import send
from benchmarks.tables.scores import Prediction, Scores, scores
from benchmarks.tables.table import Table, read_tables
from ocgl.client import Client
from ocgl.schema.settings import Settings
from tests import processes

WAYS = ("loaded", "switched", "neighbors", "untimed")


def load_first_half(url: str, graph: Client, table: Table) -> None:
    known = table.label_order[table.known_from[table.label_order] < table.half]
    rows = table.with_labels_of(known).frame.iloc[: table.half]
    options = ["--url", url, "--graph", graph.graph, "--yes"]
    options += [f"--link={column}:{kind}" for column, kind in table.links.items()]
    options += [f"--text={column}" for column in table.texts]
    if table.timed:
        options += ["--time-column=time", "--label-time-column=label_time"]
    else:
        rows = rows.drop(columns=["time", "label_time"])
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(nodes := Path(folder) / "nodes.csv", index=False)
        if len(table.edges):
            table.edges_of(slice(0, table.half)).to_csv(edges := Path(folder) / "edges.csv", index=False)
            options.append(f"--edges={edges}")
        subprocess.run([*processes.OCGL, "load", nodes, *options], check=True, stdout=subprocess.DEVNULL)


def second_half(url: str, table: Table, learner: str, way: str) -> Scores:
    with new_graph(url, "closed-form" if way == "switched" else learner) as graph:
        if way in ("live", "switched"):
            send(graph, table, end=table.half)
        else:
            load_first_half(url, graph, table)
        if way == "switched":
            graph.configure(learner=learner)
            processes.wait_until(lambda: graph.status()["relearning"] is None, 3_600, pause=0.5)
        unscored: list[Prediction] = [(None, 0)] * table.half
        sent = replace(table, timed=False) if way == "untimed" else table
        predictions = send(graph, sent, table.half, as_neighbors=way in ("neighbors", "untimed"))
        return scores(table, unscored + predictions, table.half)


def main() -> None:
    parser = command_line(__doc__, local=False)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    args = parser.parse_args()
    learner = args.learner or Settings().learner
    markdown.head("Table", "live", *args.ways)
    with service_url(args) as url:
        for table in read_tables(args.folder, args.tables):
            live, *others = (second_half(url, table, learner, way) for way in ("live", *args.ways))
            markdown.row(table.name, live, *(f"{each}, {each.score - live.score:+.1f}" for each in others))


if __name__ == "__main__":
    main()
