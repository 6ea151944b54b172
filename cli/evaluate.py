"""`ocgl evaluate`: scores learners without a service, with the papers' protocols or on a user's own table."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import orjson
from typer import Argument, Option

from ocgl.cli.dataset_argument import DATASET_HELP, DefaultLabel, refuse_table_options
from ocgl.cli.evaluate_table import evaluate_table
from ocgl.cli.options import parse_learner_option, reads_tables
from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.evaluation.experiment import Experiment, Row

SAVED_RUNS = Path("~/.cache/ocgl/runs")


@reads_tables
def evaluate(
    table_options: TableOptions,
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
    order: Annotated[
        Literal["class", "time", "random"] | None,
        Option(help="The order in which the nodes arrive.  [default: time for a table, else class]"),
    ] = None,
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
    device: Annotated[
        Literal["auto", "cpu", "cuda"], Option(help="The device on which the models compute.")
    ] = "auto",
    json: Annotated[bool, Option("--json", help="Print a line of JSON for each row of the table.")] = False,
    report: Annotated[
        Path | None, Option(help="Write a page with the results and their figures to this .html file.")
    ] = None,
    default_label: DefaultLabel = None,
) -> None:
    """Score learners on a data set that arrives as a stream.

    This needs no service. A table of your own is replayed as by `ocgl replay`. Any other data set is scored with
    the protocols of the papers.
    """
    # The options that the user set, under the names of `Experiment`'s fields. They override a preset's.
    given: dict[str, Any] = {
        "dataset": dataset,
        "options": dict(map(parse_learner_option, option or ())),
        "protocol": protocol,
        "order": order,
        "classes_per_task": classes_per_task,
        "batch_sizes": batch_size and [batch_size],
        "anytime_every": anytime_every,
        "seeds": seeds,
        "seed": seed,
        "tune": True if tune_limit and tune is None else tune,
        "tune_limit": tune_limit,
    }
    given = {name: value for name, value in given.items() if value is not None}
    if fanout is not None:
        given["fanout"] = _parse_fanout(fanout)
    if not (dataset or preset):
        raise Refused("Give a data set or a --preset, as in: ocgl evaluate synthetic")
    if report:
        _check_report_path(report)

    from ocgl.streams.datasets.loading import is_table

    if dataset and is_table(dataset):
        others = {"preset": preset, "report": report, "runs": runs, "jobs": jobs > 1}
        given |= {name: value for name, value in others.items() if value}  # so that they are refused
        evaluate_table(given, table_options, default_label, learner, device, json)
        return
    refuse_table_options(dataset or str(preset), table_options, default_label)
    experiment = _build_experiment(preset, learner, given)
    _refuse_unused_options(experiment, given)
    _print_results(_run_experiment(experiment, device, runs, jobs, report), json)


def _check_report_path(report: Path) -> None:
    """Refuses a path that can't be written, or that holds another file, before the runs take their time."""
    if report.is_dir() or not report.parent.is_dir():
        raise Refused(f"--report needs a file in a folder that exists, not {quoted(report)}.")
    if report.suffix.lower() not in ("", ".html", ".htm"):
        raise Refused(
            f"--report writes an HTML page, not a {quoted(report.suffix)} file; end its name in .html, "
            "or use --json for the numbers."
        )
    if report.exists():
        from ocgl.evaluation.report import is_replaceable

        if not is_replaceable(report):
            raise Refused(f"{report} exists and is not an earlier report; give --report another name.")


def _parse_fanout(text: str) -> int | None:
    if text != "all" and not (text.isdecimal() and 1 <= int(text) <= limits.FANOUT):
        raise Refused(f"--fanout takes a number from 1 to {limits.FANOUT}, or all, not {quoted(text)}.")
    return None if text == "all" else int(text)


def _build_experiment(preset: str | None, learners: list[str] | None, given: dict[str, Any]) -> "Experiment":
    """Returns the preset, or the default experiment, with the user's options and learners applied."""
    from ocgl.evaluation.experiment import Experiment
    from ocgl.evaluation.presets import PRESETS

    if preset and preset not in PRESETS:
        raise Refused(f"There is no preset {quoted(preset)}; use one of {', '.join(PRESETS)}.")
    experiment = replace(PRESETS[preset] if preset else Experiment(), **given)
    return experiment.with_learners(learners) if learners else experiment


def _refuse_unused_options(experiment: "Experiment", given: dict[str, Any]) -> None:
    """Refuses an option that would change none of the runs, and a wrong learner, before any download."""
    from ocgl.evaluation.tuning import candidates

    trials = [trial for _, trial in experiment.trials()]
    if "classes_per_task" in given and experiment.order != "class":
        raise Refused(
            f"--classes-per-task needs --order class; leave it out with --order {experiment.order}."
        )
    if "tune_limit" in given and not experiment.tune:
        raise Refused("Give --tune-limit or --no-tune, not both.")
    if given.get("tune") and all(candidates(trial, 1) == [trial] for trial in trials):
        raise Refused("These learners have no options left to tune; leave out --tune and --tune-limit.")
    if not any(trial.batch_size for trial in trials):
        # `--fanout all` and `--anytime-every 0` pass, since they say what these methods do.
        options = {"batch_sizes": "--batch-size", "fanout": "--fanout", "anytime_every": "--anytime-every"}
        for name, option in options.items():
            if given.get(name):
                raise Refused(
                    f"{quoted(trials[0].learner)} trains on whole tasks with every neighbour, so it has no use "
                    f"for {option}; leave that out."
                )


def _run_experiment(
    experiment: "Experiment", device: str, runs: Path | None, jobs: int, report: Path | None
) -> list["Row"]:
    """Runs the experiment behind a progress bar, writes its `report` if one is wanted, and returns its results."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn

    from ocgl.evaluation.runner import TrialRunner
    from ocgl.model.device.choice import choose_device
    from ocgl.streams.datasets.loading import load

    device = str(choose_device(device))
    dataset = load(str(experiment.dataset))
    folder = runs or (SAVED_RUNS.expanduser() if experiment.tune else None)
    columns = SpinnerColumn(), "Runs", MofNCompleteColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    bar = Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False
    )
    task = bar.add_task("")

    def progress(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)

    runner = TrialRunner(dataset, device, folder, jobs, progress)
    with bar:
        rows = experiment.rows(runner)
        if report:
            from ocgl.evaluation.report import page
            from ocgl.evaluation.studies import studies

            report.write_text(page(rows, studies(experiment, runner)), "utf-8")
    return rows


def _print_results(rows: list["Row"], json: bool) -> None:
    """Prints the results as a table, or as JSON without each run's long curve of anytime accuracy."""
    from ocgl.evaluation.table import caption, table

    if json:
        for row in rows:
            runs = [{name: value for name, value in run.items() if name != "anytime"} for run in row["runs"]]
            sys.stdout.buffer.write(orjson.dumps(row | {"runs": runs}, option=orjson.OPT_APPEND_NEWLINE))
        return
    lines = table(rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for name, *cells in lines:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
    print(caption(rows))
