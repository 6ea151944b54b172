"""`ocgl evaluate`: scores learners without a service, with the papers' protocols or on a user's own table."""

import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import orjson
from typer import Argument, Option

from ocgl.cli.dataset_argument import DATASET_HELP, ArrivalOrder, DefaultLabel
from ocgl.cli.display import progress, warnings_as_notes
from ocgl.cli.options import Device, option_groups, parse_learner_option
from ocgl.cli.output_files import check_output
from ocgl.cli.replay_report import print_comparison, print_scores
from ocgl.cli.settings_options import SettingsOptions
from ocgl.schema import limits
from ocgl.schema.errors import Refused, printable, quoted
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.evaluation.result import Result

SAVED_RUNS = Path("~/.cache/ocgl/runs")


@option_groups
def evaluate(
    table_options: TableOptions,
    settings_options: SettingsOptions,
    dataset: Annotated[str | None, Argument(help=DATASET_HELP)] = None,
    learner: Annotated[
        list[str] | None,
        Option(
            help="A learner to score, by its name or as file.py:Class. May be repeated.  "
            "[default: auto for a table, else closed-form]"
        ),
    ] = None,
    option: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="Set an option of every learner that has it. May be repeated."),
    ] = None,
    backbone: Annotated[
        str | None,
        Option(
            help="The network of every gradient learner: gcn, sage, gat, mlp, or a PyG model as file.py:Net."
        ),
    ] = None,
    preset: Annotated[
        str | None,
        Option(
            help="Reproduce a paper's table, such as ocgl-8 or sea-er-cora. Other options override its settings."
        ),
    ] = None,
    protocol: Annotated[
        Literal["class", "task"] | None,
        Option(
            help="With class, the model sees the stream once and chooses among all classes, as in the OCGL paper. "
            "With task, it has a separate output head for each task, as in the SEA-ER paper.  [default: class]"
        ),
    ] = None,
    order: ArrivalOrder = None,
    classes_per_task: Annotated[
        int | None, Option(min=1, help="The number of classes in a task, for --order class.  [default: 2]")
    ] = None,
    batch_size: Annotated[
        int | None,
        Option(
            min=1, max=limits.NODES, help="The number of nodes in a batch, labelled or not.  [default: 50]"
        ),
    ] = None,
    fanout: Annotated[
        str | None, Option(help="The most neighbours to read at each hop, or all.  [default: 10]")
    ] = None,
    anytime_every: Annotated[
        int | None,
        Option(
            min=0,
            help="Score the validation nodes after this many batches, for the average anytime accuracy (AAA). "
            "Use 0 to skip that.  [default: 1]",
        ),
    ] = None,
    seeds: Annotated[
        int | None,
        Option(min=1, max=1_000, help="The number of runs, each with the next seed.  [default: 1]"),
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, max=2**31, help="The seed of the first run.  [default: 0]")
    ] = None,
    tune: Annotated[
        bool | None,
        Option(
            "--tune/--no-tune",
            help="Search for the options that score best on the first tasks' validation nodes.",
        ),
    ] = None,
    tune_limit: Annotated[
        int | None,
        Option(
            min=1,
            help="Tune on a random sample of this many combinations of each learner's options.  [default: all]",
        ),
    ] = None,
    runs: Annotated[
        Path | None,
        Option(
            help=f"Save each run in this folder, and reuse those that it has.  [default: {SAVED_RUNS} when tuning]"
        ),
    ] = None,
    jobs: Annotated[
        int, Option(min=1, max=256, help="The number of runs at a time, each in its own process.")
    ] = 1,
    device: Device = "auto",
    json: Annotated[bool, Option("--json", help="Print a line of JSON for each row of the table.")] = False,
    report: Annotated[
        Path | None, Option(help="Write a page with the results and their figures to this .html file.")
    ] = None,
    table: Annotated[Path | None, Option(help="Write the table of scores to this .csv or .tex file.")] = None,
    predictions: Annotated[
        Path | None,
        Option(help="Write the prediction that each row of a table got on arrival to this .csv file."),
    ] = None,
    amount: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="Show how much of this column's total in the rare or watched class each review budget catches.",
        ),
    ] = None,
    default_label: DefaultLabel = None,
) -> None:
    """Score learners on a data set that arrives as a stream.

    This needs no service. A table of your own gets a backtest, with the settings that `ocgl graphs create` takes:
    each row is scored on arrival, from what was known by then. Any other data set is scored with the protocols of
    the papers.
    """
    from ocgl import evaluation
    from ocgl.evaluation.backtest_result import BacktestResult
    from ocgl.evaluation.presets import PRESETS
    from ocgl.evaluation.sources import is_own_table

    if settings_options.after:
        settings = replace(settings_options, default_label=default_label).changes()
    else:
        settings = settings_options.changes() | {"default_label": default_label}
    if predictions and not is_own_table(dataset):
        raise Refused("--predictions is for a table of your own, not for the papers' protocols.")
    _check_outputs(report, table, predictions)
    is_tuned = tune or (tune is None and (tune_limit or (preset in PRESETS and PRESETS[preset].tune)))
    with warnings_as_notes():
        result = evaluation.evaluate(
            dataset,
            learner,
            options=dict(map(parse_learner_option, option or ())),
            backbone=backbone,
            preset=preset,
            protocol=protocol,
            order=order,
            classes_per_task=classes_per_task,
            batch_size=batch_size,
            fanout=_parse_fanout(fanout),
            anytime_every=anytime_every,
            seeds=seeds,
            seed=seed,
            tune=tune,
            tune_limit=tune_limit,
            runs=runs or (SAVED_RUNS if is_tuned and not is_own_table(dataset) else None),
            jobs=jobs,
            device=device,
            progress=progress,
            amount=amount,
            **asdict(table_options),
            **settings,
        )
    if isinstance(result, BacktestResult):
        _print_backtest(result.rows, json)
        if predictions:
            result.predictions_to_csv(predictions)
    else:
        _print_experiment(result, json)
    if table:
        (result.to_latex if table.suffix.lower() == ".tex" else result.to_csv)(table)
    if report:
        result.to_html(report)


def _check_outputs(report: Path | None, table: Path | None, predictions: Path | None) -> None:
    from ocgl.evaluation.backtest_result import PREDICTIONS_OPENING
    from ocgl.evaluation.latex import OPENING as LATEX_OPENING
    from ocgl.evaluation.report import OPENING
    from ocgl.evaluation.result import CSV_OPENING

    if report:
        check_output(report, "--report", "an HTML page", dict.fromkeys((".html", ".htm", ""), OPENING))
    if table:
        check_output(table, "--table", "CSV or LaTeX", {".csv": CSV_OPENING, ".tex": LATEX_OPENING})
    if predictions:
        check_output(predictions, "--predictions", "CSV", dict.fromkeys((".csv", ""), PREDICTIONS_OPENING))
    paths = [path.resolve() for path in (report, table, predictions) if path]
    if len(set(paths)) < len(paths):
        raise Refused("--report, --table and --predictions each need a file of their own.")


def _parse_fanout(text: str | None) -> int | Literal["all"] | None:
    if text is None:
        return None
    if text != "all" and not (text.isdecimal() and 1 <= int(text) <= limits.FANOUT):
        raise Refused(f"--fanout takes a number from 1 to {limits.FANOUT}, or all, not {quoted(text)}.")
    return "all" if text == "all" else int(text)


def _print_backtest(rows: list[dict[str, Any]], json: bool) -> None:
    """Prints each model's scores as `ocgl replay` does, and then those of several side by side."""
    side_by_side = len(rows) > 1 and not json
    for row in rows:
        if side_by_side:
            print(f"\n{printable(row['learner'])}")
        print_scores(row, json)
    if side_by_side:
        print_comparison(rows)


def _print_experiment(result: "Result", json: bool) -> None:
    """Prints the results as a table, or as JSON without each run's long curve of anytime accuracy."""
    if not json:
        print(result, flush=True)
        return
    for row in result.rows:
        runs = [{name: value for name, value in run.items() if name != "anytime"} for run in row["runs"]]
        sys.stdout.buffer.write(orjson.dumps(row | {"runs": runs}, option=orjson.OPT_APPEND_NEWLINE))
