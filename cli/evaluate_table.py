"""`ocgl evaluate` for a user's own table: the same replay as `ocgl replay`, into a graph in this process."""

from collections.abc import Mapping
from typing import Any

from ocgl.cli.dataset_argument import open_stream
from ocgl.cli.replay_report import print_scores
from ocgl.cli.replay_run import DEFAULT_BATCH_SIZE, replay_and_score
from ocgl.schema.errors import Refused
from ocgl.streams.tables.options import TableOptions

_GRAPH_SETTINGS = ("options", "fanout", "seed")
_APPLY_TO_TABLES = {"dataset", "order", "batch_sizes", *_GRAPH_SETTINGS}


def evaluate_table(
    given: Mapping[str, Any],
    table_options: TableOptions,
    default_label: str | None,
    learners: list[str] | None,
    device: str,
    as_json: bool,
) -> None:
    """Replays the table once for each learner, and prints the scores.

    `given` holds the command's other options that the user set, under the names of `Experiment`'s fields.
    """
    from ocgl.local import LocalGraph

    if unusable := given.keys() - _APPLY_TO_TABLES:
        option = min(unusable).replace("_", "-")
        raise Refused(f"--{option} is for the papers' protocols, not for a table of your own.")
    settings = {name: given[name] for name in _GRAPH_SETTINGS if name in given}
    (batch_size,) = given.get("batch_sizes", [DEFAULT_BATCH_SIZE])
    # The graphs come first, so that a wrong learner or option is refused before a long file is read.
    graphs = {
        name: LocalGraph(device=device, learner=name, **settings) for name in learners or ["closed-form"]
    }
    stream = open_stream(
        given["dataset"], table_options, given.get("order"), given.get("seed", 0), default_label
    )
    for name, graph in graphs.items():
        if len(graphs) > 1 and not as_json:
            print(f"\n{name}")
        print_scores(replay_and_score(stream, graph, batch_size, device=device) | {"learner": name}, as_json)
