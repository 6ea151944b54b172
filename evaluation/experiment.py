"""Expands what a user asks of `ocgl evaluate` into trials, and gathers their results into the rows of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from ocgl.evaluation.methods import checked, method_of
from ocgl.evaluation.metrics import SCORES
from ocgl.evaluation.runner import TrialRunner
from ocgl.evaluation.trial import Protocol, Trial, TrialResult, learner_names
from ocgl.evaluation.tuning import tuned
from ocgl.model.learners.gradient.bare import NetworkOptions
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.stream import Order

# A row's JSON has `learner`, the mean scores, their `deviation`, the `settings`, and each seed's result in `runs`.
Row = dict[str, Any]


@dataclass(frozen=True)
class Variant:
    """A learner with some fixed options, and the name of its row in the table, such as "sea-er (unweighted)"."""

    name: str
    learner: Any
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Experiment:
    """A comparison of learners. It has a row for each variant at each batch size, averaged over the seeds.

    `protocol`, `order`, `classes_per_task`, `fanout` and `anytime_every` go to every trial; `Trial` describes them.

    Attributes:
        dataset: The name or path of the data set, for the caller to load.
        variants: The learners to compare.
        network: A preset's options for the methods that train a network.
        options: The user's options. Each goes to every learner that has it, and overrides `network` and a variant's.
        batch_sizes: The nodes in a request.
        seed: The first seed, which tuning uses too.
        seeds: How many consecutive seeds each row is run with.
        tune: Whether to search each method's grid first.
        tune_limit: The most candidates for each method, or None for its whole grid.

    Example:
        >>> from ocgl.streams.datasets.synthetic import synthetic
        >>> experiment = Experiment(options={"hidden": 8}, anytime_every=0).with_learners(["bare", "er"])
        >>> rows = experiment.rows(TrialRunner(synthetic(200, 16, classes=4)))
        >>> [(row["learner"], 0 <= row["aa"] <= 100) for row in rows]
        [('bare', True), ('er', True)]
    """

    dataset: str | None = None
    variants: Sequence[Variant] = (Variant("closed-form", "closed-form"),)
    network: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    protocol: Protocol = "class"
    order: Order = "class"
    classes_per_task: int = 2
    batch_sizes: Sequence[int] = (50,)
    fanout: int | None = 10
    anytime_every: int = 1
    seed: int = 0
    seeds: int = 1
    tune: bool = False
    tune_limit: int | None = None

    def with_learners(self, learners: Sequence[Any]) -> "Experiment":
        """Returns the experiment with only these learners. Each keeps the variants that it has here, if any."""
        variants = []
        for name, learner in learner_names(learners).items():
            existing = [variant for variant in self.variants if variant.learner == learner]
            variants += existing or [Variant(name, learner)]
        return replace(self, variants=variants)

    def trials(self) -> list[tuple[str, Trial]]:
        """Returns each row's name, with its trial for the first seed before any tuning.

        Raises:
            Refused: If a learner or an option is wrong. Nothing has been run or loaded by then.
        """
        trials: list[tuple[str, Trial]] = []
        for batch_size, variant in product(self.batch_sizes, self.variants):
            named_trial = variant.name, self._trial(variant, batch_size)
            if named_trial not in trials:  # a method that takes no batches has one row for all batch sizes
                trials.append(named_trial)
        known = dict.fromkeys(name for _, trial in trials for name in method_of(trial).Options.model_fields)
        if unknown := sorted(self.options.keys() - known):
            names = ", ".join(known) or "none"
            raise Refused(f"There is no option {quoted(unknown[0])}; use one of: {names}.")
        return trials

    def rows(self, runner: TrialRunner) -> list[Row]:
        """Tunes the trials if that was asked for, runs them with every seed, and returns the table's rows."""
        names, untuned = zip(*self.trials(), strict=True)
        trials = tuned(runner, untuned, self.tune_limit) if self.tune else untuned
        results = self.run_seeds(runner, trials)
        return [
            _row(name, self._settings(runner.dataset.name, before, trial), runs)
            for name, before, trial, runs in zip(names, untuned, trials, results, strict=True)
        ]

    def run_seeds(self, runner: TrialRunner, trials: Sequence[Trial]) -> list[list[TrialResult]]:
        """Runs each trial with each of the experiment's seeds, and returns the results as [trial][seed]."""
        seeds = range(self.seed, self.seed + self.seeds)
        results = iter(runner.results([replace(trial, seed=seed) for trial in trials for seed in seeds]))
        return [[next(results) for _ in seeds] for _ in trials]

    def _trial(self, variant: Variant, batch_size: int) -> Trial:
        """Returns a variant's checked trial, with those of the experiment's options that its method has."""
        trial = Trial(
            variant.learner,
            protocol=self.protocol,
            order=self.order,
            classes_per_task=self.classes_per_task,
            batch_size=batch_size,
            fanout=self.fanout,
            anytime_every=self.anytime_every,
            seed=self.seed,
        )
        Options = method_of(trial).Options
        network = self.network if issubclass(Options, NetworkOptions) else {}
        offered = network | variant.options | self.options
        accepted = {name: value for name, value in offered.items() if name in Options.model_fields}
        return checked(replace(trial, options=accepted))

    def _settings(self, dataset: str, untuned: Trial, trial: Trial) -> dict[str, Any]:
        """Returns a row's `settings`, with every option's value and the names of those that tuning chose."""
        settings = trial.described()
        del settings["tuning_tasks"]
        return settings | {
            "dataset": dataset,
            "options": trial.options_as(method_of(trial).Options).model_dump(),
            "fanout": trial.fanout or "all",
            "seeds": self.seeds,
            "tuned": [option for option in trial.options if option not in untuned.options],
            "tune_limit": self.tune_limit if self.tune else None,
        }


def _row(name: str, settings: dict[str, Any], runs: list[TrialResult]) -> Row:
    """Returns a row with each score's mean and sample standard deviation over the runs that have that score."""
    means, deviations = {}, {}
    for score in SCORES:
        values = [run[score] for run in runs if run[score] is not None]
        means[score] = float(np.mean(values)) if values else None
        deviations[score] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return {"learner": name, **means, "deviation": deviations, "settings": settings, "runs": runs}
