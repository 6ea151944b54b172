"""`ocgl evaluate` for a user's own table: the same replay as `ocgl replay`, into a graph in this process."""

from collections.abc import Mapping
from typing import Any

from ocgl.cli.dataset_argument import open_stream
from ocgl.cli.replay_report import print_comparison, print_scores
from ocgl.cli.replay_run import DEFAULT_BATCH_SIZE, replay_and_score
from ocgl.schema.errors import Refused
from ocgl.streams.tables.options import TableOptions

_GRAPH_SETTINGS = ("fanout", "seed")
_APPLY_TO_TABLES = {"dataset", "order", "batch_sizes", "options", *_GRAPH_SETTINGS}


def evaluate_table(
    given: Mapping[str, Any],
    table_options: TableOptions,
    default_label: str | None,
    learners: list[str] | None,
    device: str,
    as_json: bool,
) -> None:
    """Replays the table once for each learner, by default that of a new graph, and prints the scores.

    `given` holds the command's other options that the user set, under the names of `Experiment`'s fields.
    """
    from ocgl.local import LocalGraph
    from ocgl.schema.settings import Settings

    if unusable := given.keys() - _APPLY_TO_TABLES:
        option = min(unusable).replace("_", "-")
        raise Refused(f"--{option} is for the papers' protocols, not for a table of your own.")
    settings = {name: given[name] for name in _GRAPH_SETTINGS if name in given}
    (batch_size,) = given.get("batch_sizes", [DEFAULT_BATCH_SIZE])
    # The graphs come first, so that a wrong learner or option is refused before a long file is read.
    options = _options_by_learner(learners or [Settings().learner], given.get("options", {}))
    graphs = {
        name: LocalGraph(device=device, learner=name, options=own, **settings)
        for name, own in options.items()
    }
    stream = open_stream(
        given["dataset"], table_options, given.get("order"), given.get("seed", 0), default_label
    )
    side_by_side, reports = len(graphs) > 1 and not as_json, []
    for name, graph in graphs.items():
        if side_by_side:
            print(f"\n{name}")
        reports.append(replay_and_score(stream, graph, batch_size, device=device) | {"learner": name})
        print_scores(reports[-1], as_json)
    if side_by_side:
        print_comparison(reports)


def _options_by_learner(learners: list[str], options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Gives each option to the learners that have it. One that none has goes to all, so that it is refused."""
    from ocgl.model.learners import learner_class

    known = {learner: learner_class(learner).Options.model_fields.keys() for learner in learners}
    unknown = set(options).difference(*known.values())
    return {
        learner: {name: value for name, value in options.items() if name in names or name in unknown}
        for learner, names in known.items()
    }
