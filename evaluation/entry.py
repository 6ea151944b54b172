"""`evaluate`, the one entry to the evaluator. `ocgl evaluate` only parses its arguments, and writes out its result."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ocgl.evaluation.backtest import Backtest
from ocgl.evaluation.backtest_result import BacktestResult
from ocgl.evaluation.experiment import Experiment
from ocgl.evaluation.experiment_result import ExperimentResult
from ocgl.evaluation.presets import PRESETS
from ocgl.evaluation.progress import Progress, interactive_progress, no_progress
from ocgl.evaluation.result import File, Result
from ocgl.evaluation.runner import TrialRunner
from ocgl.evaluation.sources import is_own_table
from ocgl.evaluation.trial import Protocol
from ocgl.evaluation.tuning import candidates
from ocgl.model.device.choice import choose_device
from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.settings import AUTO, ModelSettings, Settings
from ocgl.schema.validation import validated
from ocgl.streams.datasets.loading import load
from ocgl.streams.datasets.pyg import from_pyg
from ocgl.streams.stream import Order
from ocgl.streams.tables.options import TableOptions

_READING = {field.name: field for field in fields(TableOptions)}
_GRAPH_SETTINGS = Settings.model_fields.keys() - ModelSettings.model_fields.keys()
_FOR_TABLES_TOO = {"options", "order", "batch_size", "fanout", "seed"}


class _Design(BaseModel):
    """Checks the arguments of `evaluate` that shape the runs. None leaves one to the preset, or else to its default."""

    options: dict[str, Any] | None
    protocol: Protocol | None
    order: Order | None
    classes_per_task: int | None = Field(ge=1)
    batch_size: int | None = Field(ge=1, le=limits.NODES)
    fanout: Annotated[int, Field(ge=1, le=limits.FANOUT)] | Literal["all"] | None
    anytime_every: int | None = Field(ge=0)
    seeds: int | None = Field(ge=1)
    seed: int | None = Field(ge=0, le=2**31)
    tune: bool | None
    tune_limit: int | None = Field(ge=1)
    jobs: int = Field(ge=1)


def evaluate(
    data: Any = None,
    learners: Any = None,
    *,
    options: Mapping[str, Any] | None = None,
    backbone: Any = None,
    preset: str | None = None,
    protocol: Protocol | None = None,
    order: Order | None = None,
    classes_per_task: int | None = None,
    batch_size: int | None = None,
    fanout: int | Literal["all"] | None = None,
    anytime_every: int | None = None,
    seeds: int | None = None,
    seed: int | None = None,
    tune: bool | None = None,
    tune_limit: int | None = None,
    runs: File | None = None,
    jobs: int = 1,
    device: str = "auto",
    progress: Progress | None = interactive_progress,
    amount: str | None = None,
    **table: Any,
) -> Result:
    """Scores learners on data that arrives as a stream, without a service.

    A table gets a backtest: each row is scored on arrival, from what was known by then. A graph is scored with the
    protocols of the papers. The arguments are the options of `ocgl evaluate`, and errors call them by those names.

    Args:
        data: A graph: a PyG `Data`, a `.pt` or `.npz` file, the name of a public graph, or "synthetic". Or a table:
            a file, or a pandas, polars or Arrow frame. It can be left out with a `preset`.
        learners: One learner or a list, each a name, a subclass of `Learner`, or "file.py:Class". The default is
            "auto" for a table, and "closed-form" for a graph.
        options: The learners' options. Each goes to every learner that has it.
        backbone: The network of every gradient learner: a PyG model's class, a function that builds one,
            "file.py:Net", or a built-in one such as "sage".
        preset: The settings of a paper's table, such as "ocgl-8". The other arguments override them.
        protocol: With "class", the default, a node is classified among all classes so far. With "task", among those
            of its own task.
        order: The nodes arrive by "class", by "time" or at "random". The default is by time for a table, and by class
            for a graph.
        classes_per_task: The classes that arrive together, 2 by default.
        batch_size: The most nodes in a request, 50 by default.
        fanout: The neighbours that are read at each hop, 10 by default, or "all".
        anytime_every: The batches between two validations for AAA, 1 by default, or 0 for none.
        seeds: The number of runs of each learner, each with the next seed.
        seed: The first seed, 0 by default.
        tune: Whether to search for the options that score best on the first tasks' validation nodes.
        tune_limit: Tunes on a random sample of this many combinations of each learner's options.
        runs: A folder in which each run is saved, and from which it is reused.
        jobs: The number of runs at a time, each in its own process.
        device: Where the models compute: "cpu", "cuda", or "auto" for a GPU if one works.
        progress: Is told how far the work has got. By default a notebook or a terminal shows a bar, and None hides it.
        amount: A table's column that says how much is at stake in each row.
        **table: How a table is read, as the fields of `TableOptions`, such as `link=["card"]` and `time_column`.
            `edges` may be a frame. And the graph's settings `default_label`, `retention`, `watch` and `challenger`, as
            `LocalGraph` takes them. `default_label` may also be just the label of the rows that have none.

    Returns:
        The scores. For a table it is a `BacktestResult`, which also has each row's prediction.

    Raises:
        Refused: The data can't be read, an argument is wrong or has no effect, or a learner has failed.

    Example:
        >>> result = evaluate("synthetic:nodes=400,features=16,classes=4", ["slda", "closed-form"], seeds=2)
        >>> scores = result.to_frame()
        >>> scores["learner"].tolist(), bool(scores["aa"].min() > 60)
        (['slda', 'closed-form'], True)
    """
    arguments = {name: value for name, value in locals().items() if name in _Design.model_fields}
    design = validated(_Design.model_validate, arguments)
    given = {name: value for name, value in design if value is not None and name != "jobs"}
    progress = progress or no_progress
    if backbone is not None:
        if "backbone" in given.get("options", ()):
            raise Refused("Give the backbone as --backbone or as an --option, not both.")
        if not (learners or preset):
            raise Refused("--backbone is for the gradient learners; name one, as in --learner er.")
        given["options"] = given.get("options", {}) | {"backbone": backbone}
    if fanout == "all":
        given["fanout"] = None
    if unknown := table.keys() - _READING.keys() - _GRAPH_SETTINGS:
        raise TypeError(f"evaluate() got an unexpected keyword argument {min(unknown)!r}")
    if data is None and not preset:
        raise Refused("Give a data set or a --preset, as in: ocgl evaluate synthetic")
    data = os.fspath(data) if isinstance(data, os.PathLike) else data
    if learners is not None and not isinstance(learners, list | tuple):
        learners = [learners]
    reading = _reading({name: value for name, value in table.items() if name in _READING})
    settings = {name: value for name, value in table.items() if name in _GRAPH_SETTINGS and value is not None}

    if is_own_table(data):
        others = {"preset": preset, "runs": runs, "jobs": jobs > 1}
        for name in sorted({*given, *filter(others.get, others)} - _FOR_TABLES_TOO):
            raise Refused(f"{_option(name)} is for the papers' protocols, not for a table of your own.")
        replaying = {name: given.pop(name) for name in ("order", "batch_size") if name in given}
        backtest = Backtest(learners or [AUTO], given | settings, reading, amount, **replaying)
        return BacktestResult(backtest.run(data, device, progress))

    changed = [name for name, field in _READING.items() if getattr(reading, name) is not field.default]
    for name in [*settings, *(["amount"] if amount else []), *changed]:
        raise Refused(f"{_option(name)} is for a table of your own, not for the papers' protocols.")
    experiment = _experiment(preset, learners, given)
    device = str(choose_device(device))
    data = experiment.dataset if data is None else data
    dataset = load(data) if isinstance(data, str) else from_pyg(data)
    folder = Path(runs).expanduser() if runs else None
    return ExperimentResult(experiment, TrialRunner(dataset, device, folder, jobs, progress))


def _option(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _reading(given: dict[str, Any]) -> TableOptions:
    """Returns the options for reading a table. One column may stand for a list of them, and a path for its text."""
    options = {}
    for name, value in given.items():
        field = _READING[name]
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, str) and field.type == list[str] | None:
            value = [value]
        if not (isinstance(value, str) and value == field.default):
            options[name] = value
    return TableOptions(**options)


def _experiment(preset: str | None, learners: Any, given: dict[str, Any]) -> Experiment:
    """Returns the preset, or the default experiment, with the user's arguments and learners applied."""
    if preset and preset not in PRESETS:
        raise Refused(f"There is no preset {quoted(preset)}; use one of {', '.join(PRESETS)}.")
    changes = {"tune": True} | given if "tune_limit" in given else dict(given)
    if "batch_size" in changes:
        changes["batch_sizes"] = [changes.pop("batch_size")]
    experiment = replace(PRESETS[preset] if preset else Experiment(), **changes)
    experiment = experiment.with_learners(learners) if learners else experiment
    _refuse_unused(experiment, given)
    return experiment


def _refuse_unused(experiment: Experiment, given: dict[str, Any]) -> None:
    """Refuses an argument that would change none of the runs, and a wrong learner, before any download."""
    trials = [trial for _, trial in experiment.trials()]
    if "classes_per_task" in given and experiment.order != "class":
        raise Refused(
            f"--classes-per-task needs --order class; leave it out with --order {experiment.order}."
        )
    if "tune_limit" in given and not experiment.tune:
        raise Refused("Give --tune-limit or --no-tune, not both.")
    if (given.get("tune") or "tune_limit" in given) and all(
        candidates(trial, 1) == [trial] for trial in trials
    ):
        raise Refused("These learners have no options left to tune; leave out --tune and --tune-limit.")
    if not any(trial.batch_size for trial in trials):
        # `--fanout all` and `--anytime-every 0` pass, since they say what these methods do.
        for name in filter(given.get, ("batch_size", "fanout", "anytime_every")):
            raise Refused(
                f"{quoted(trials[0].learner)} trains on whole tasks with every neighbour, so it has no use "
                f"for {_option(name)}; leave that out."
            )
