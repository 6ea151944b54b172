"""Tunes options as the OCGL paper does: a grid search on the stream's first tasks.

A candidate is judged by its average accuracy (AA) on those tasks' validation nodes.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, product

import numpy as np

from ocgl.evaluation.methods import method_of
from ocgl.evaluation.runner import TrialRunner
from ocgl.evaluation.trial import Trial


def tuning_tasks(tasks: int) -> int:
    """Returns how many tasks to tune on: the paper's first 20%, but at least two so that forgetting counts."""
    return min(tasks, max(2, tasks // 5))


def candidates(trial: Trial, limit: int | None) -> list[Trial]:
    """Returns a trial for each point of the method's grid, or for a seeded sample of `limit` points.

    An option that the trial already sets is not varied.
    """
    grid = {name: values for name, values in method_of(trial).grid.items() if name not in trial.options}
    points = list(product(*grid.values()))
    sample = np.sort(np.random.default_rng(trial.seed).permutation(len(points))[:limit])
    return [replace(trial, options=trial.options | dict(zip(grid, points[i], strict=True))) for i in sample]


def tuned(runner: TrialRunner, trials: Sequence[Trial], limit: int | None = None) -> list[Trial]:
    """Returns each trial with the options of its best candidate. A candidate whose learner failed comes last."""
    groups = [candidates(trial, limit) for trial in trials]
    shortened = []
    for group in groups:
        if len(group) > 1:
            tasks = tuning_tasks(len(group[0].stream(runner.dataset).tasks))
            shortened += [replace(trial, tuning_tasks=tasks, anytime_every=0) for trial in group]
    # All groups go to the runner together, so that they share its processes.
    scores = (-1 if result["aa"] is None else result["aa"] for result in runner.results(shortened))
    best = []
    for group in groups:
        position = np.argmax(list(islice(scores, len(group)))) if len(group) > 1 else 0
        best.append(group[position])
    return best
