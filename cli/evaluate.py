"""`ocgl evaluate`: the papers' experiments, without a server."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import orjson
from typer import Argument, Option

from ocgl.cli.options import key_and_value, reads_tables
from ocgl.cli.replay import DATASET_HELP, DefaultLabel, check_no_reading, evaluate_table
from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.evaluation.experiment import Experiment, Row

SAVED_RUNS = Path("~/.cache/ocgl/runs")


@reads_tables
def evaluate(
    reading: TableOptions,
    dataset: Annotated[str | None, Argument(help=DATASET_HELP)] = None,
    learner: Annotated[
        list[str] | None, Option(help="A name or file.py:Class; may be repeated.  [default: closed-form]")
    ] = None,
    option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="For each learner that has it; may be repeated.")
    ] = None,
    preset: Annotated[
        str | None, Option(help="A paper's table, such as ocgl-8 or sea-er-cora. Other options override it.")
    ] = None,
    protocol: Annotated[
        Literal["class", "task"] | None,
        Option(help="class: one pass, one head (OCGL). task: one head a task (SEA-ER).  [default: class]"),
    ] = None,
    order: Annotated[
        Literal["class", "time", "random"] | None, Option(help="How the nodes arrive.  [default: class]")
    ] = None,
    classes_per_task: Annotated[int | None, Option(min=1, help="In class order.  [default: 2]")] = None,
    batch_size: Annotated[
        int | None, Option(min=1, max=limits.NODES, help="Nodes, labelled or not.  [default: 50]")
    ] = None,
    fanout: Annotated[str | None, Option(help="Neighbours read at each hop, or all.  [default: 10]")] = None,
    anytime_every: Annotated[
        int | None, Option(min=0, help="Batches between the validations for AAA; 0 for none.  [default: 1]")
    ] = None,
    seeds: Annotated[int | None, Option(min=1, max=1_000, help="How many runs.  [default: 1]")] = None,
    seed: Annotated[int | None, Option(min=0, max=2**31, help="The first run's.  [default: 0]")] = None,
    tune: Annotated[
        bool | None,
        Option("--tune/--no-tune", help="Choose the options on the first tasks' validation nodes."),
    ] = None,
    tune_limit: Annotated[
        int | None,
        Option(min=1, help="Try a seeded sample of this many points of each grid.  [default: all]"),
    ] = None,
    runs: Annotated[
        Path | None, Option(help=f"Save each run here, and reuse it.  [default: {SAVED_RUNS} when tuning]")
    ] = None,
    jobs: Annotated[int, Option(min=1, max=256, help="Runs at a time, each in a process.")] = 1,
    device: Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where the networks run.")] = "auto",
    json: Annotated[bool, Option("--json", help="Print a line of JSON for each row of the table.")] = False,
    report: Annotated[Path | None, Option(help="Write an HTML page with the table and the figures.")] = None,
    default_label: DefaultLabel = None,
) -> None:
    """Score learners on a data set that arrives as a stream."""
    given: dict[str, Any] = {
        "dataset": dataset,
        "options": dict(map(key_and_value, option or ())),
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
        given["fanout"] = _fanout(fanout)
    if not (dataset or preset):
        raise Refused("Give a data set or a --preset, as in: ocgl evaluate synthetic")
    if report and (report.is_dir() or not report.parent.is_dir()):
        raise Refused(f"--report needs a file in a folder that exists, not {quoted(report)}.")
    if report and report.exists():
        from ocgl.evaluation.report import is_replaceable

        if not is_replaceable(report):
            raise Refused(f"{report} exists and is not an earlier report; give --report another name.")

    from ocgl.streams.datasets.loading import is_table

    if dataset and is_table(dataset):
        others = {"preset": preset, "report": report, "runs": runs, "jobs": jobs > 1}
        given |= {name: value for name, value in others.items() if value}  # so that they are refused
        return evaluate_table(reading, default_label, learner, device, json, **given)
    check_no_reading(dataset or str(preset), reading, default_label)
    return _print(_run(_experiment(preset, learner, given), device, runs, jobs, report), json)


def _fanout(text: str) -> int | None:
    if text != "all" and not (text.isdecimal() and 1 <= int(text) <= limits.FANOUT):
        raise Refused(f"--fanout takes a number from 1 to {limits.FANOUT}, or all, not {quoted(text)}.")
    return None if text == "all" else int(text)


def _experiment(preset: str | None, learners: list[str] | None, given: dict[str, Any]) -> "Experiment":
    from ocgl.evaluation.experiment import Experiment
    from ocgl.evaluation.presets import PRESETS

    if preset and preset not in PRESETS:
        raise Refused(f"There is no preset {quoted(preset)}; use one of {', '.join(PRESETS)}.")
    experiment = replace(PRESETS[preset] if preset else Experiment(), **given)
    experiment = experiment.with_learners(learners) if learners else experiment
    experiment.trials()  # a wrong name or option is refused before any download
    return experiment


def _run(
    experiment: "Experiment", device: str, runs: Path | None, jobs: int, report: Path | None
) -> list["Row"]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn

    from ocgl.evaluation.runner import TrialRunner
    from ocgl.model.device.choice import choose_device
    from ocgl.streams.datasets.loading import load

    device, dataset = str(choose_device(device)), load(str(experiment.dataset))
    folder = runs or (SAVED_RUNS.expanduser() if experiment.tune else None)
    columns = SpinnerColumn(), "Runs", MofNCompleteColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    bar = Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False
    )
    task = bar.add_task("")

    def progress(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)

    sweep = TrialRunner(dataset, device, folder, jobs, progress)
    with bar:
        rows = experiment.rows(sweep)
        if report:
            from ocgl.evaluation.report import page
            from ocgl.evaluation.studies import studies

            report.write_text(page(rows, studies(experiment, sweep)), "utf-8")
    return rows


def _print(rows: list["Row"], json: bool) -> None:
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
