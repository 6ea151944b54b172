"""An experiment: several learners and batch sizes, tuned, then run over several seeds. It gives a table's rows."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from ocgl.evaluation.methods import checked, method_of
from ocgl.evaluation.metrics import SCORES
from ocgl.evaluation.runner import TrialRunner
from ocgl.evaluation.trial import Protocol, Result, Trial
from ocgl.evaluation.tuning import tuned
from ocgl.model.learners import learner_options
from ocgl.model.learners.gradient.bare import NetworkOptions
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.stream import Order

Row = dict[str, Any]  # JSON: the mean scores, their `deviation`, the `settings`, and each seed in `runs`
_SHARED = ("protocol", "order", "classes_per_task", "fanout", "anytime_every", "seed")  # by all the trials


@dataclass(frozen=True)
class Variant:
    """A learner under the name that its row has."""

    name: str
    learner: str
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Experiment:
    dataset: str | None = None
    variants: Sequence[Variant] = (Variant("closed-form", "closed-form"),)
    network: dict[str, Any] = field(default_factory=dict)  # a preset's options, for methods that train one
    options: dict[str, Any] = field(default_factory=dict)  # the user's, for each learner that has them
    protocol: Protocol = "class"
    order: Order = "class"
    classes_per_task: int = 2
    batch_sizes: Sequence[int] = (50,)
    fanout: int | None = 10
    anytime_every: int = 1
    seed: int = 0  # the first
    seeds: int = 1
    tune: bool = False
    tune_limit: int | None = None  # candidates for each method; None: its whole grid

    def with_learners(self, learners: Sequence[str]) -> "Experiment":
        """Only these learners, each in all the variants that this experiment has of it."""
        own = {name: [v for v in self.variants if v.learner == name] for name in learners}
        return replace(self, variants=[v for name in own for v in own[name] or [Variant(name, name)]])

    def trials(self) -> list[tuple[str, Trial]]:
        """Each row's name and first trial. Refuses wrong names and options before anything runs."""
        trials: list[tuple[str, Trial]] = []
        for size, variant in product(self.batch_sizes, self.variants):
            if (row := (variant.name, self._trial(variant, size))) not in trials:
                trials.append(row)
        known = dict.fromkeys(name for _, trial in trials for name in method_of(trial).Options.model_fields)
        if unknown := sorted(self.options.keys() - known):
            names = ", ".join(known) or "none"
            raise Refused(f"There is no option {quoted(unknown[0])}; use one of: {names}.")
        return trials

    def _trial(self, variant: Variant, batch_size: int) -> Trial:
        shared = {name: getattr(self, name) for name in _SHARED}
        trial = Trial(variant.learner, batch_size=batch_size, **shared)
        Options = method_of(trial).Options
        network = self.network if issubclass(Options, NetworkOptions) else {}
        offered = network | variant.options | self.options
        own = {name: value for name, value in offered.items() if name in Options.model_fields}
        return checked(replace(trial, options=own))

    def rows(self, sweep: TrialRunner) -> list[Row]:
        names, given = zip(*self.trials(), strict=True)
        trials = tuned(sweep, given, self.tune_limit) if self.tune else given
        results = self.repeated(sweep, trials)
        return [self._row(sweep, *row) for row in zip(names, given, trials, results, strict=True)]

    def repeated(self, sweep: TrialRunner, trials: Sequence[Trial]) -> list[list[Result]]:
        """[trial, seed]"""
        seeds = range(self.seed, self.seed + self.seeds)
        results = iter(sweep.results([replace(trial, seed=seed) for trial in trials for seed in seeds]))
        return [[next(results) for _ in seeds] for _ in trials]

    def _row(self, sweep: TrialRunner, name: str, given: Trial, trial: Trial, runs: list[Result]) -> Row:
        values = {score: [run[score] for run in runs if run[score] is not None] for score in SCORES}
        settings = {name: value for name, value in asdict(trial).items() if name != "tuning"} | {
            "dataset": sweep.dataset.name,
            "options": learner_options(method_of(trial), trial.settings).model_dump(),
            "fanout": trial.fanout or "all",
            "seeds": self.seeds,
            "tuned": [option for option in trial.options if option not in given.options],
            "tune_limit": self.tune_limit if self.tune else None,
        }
        means = {score: float(np.mean(v)) if v else None for score, v in values.items()}
        deviations = {score: float(np.std(v, ddof=1)) if len(v) > 1 else None for score, v in values.items()}
        return {"learner": name, **means, "deviation": deviations, "settings": settings, "runs": runs}
