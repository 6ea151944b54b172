"""The OCGL paper's tuning: a grid on the stream's first tasks, judged by AA on their validation nodes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, product

import numpy as np

from ocgl.evaluation.methods import method_of
from ocgl.evaluation.runner import TrialRunner
from ocgl.evaluation.trial import Trial


def tuning_tasks(tasks: int) -> int:
    """The first 20%, and at least two."""
    return min(tasks, max(2, tasks // 5))


def candidates(trial: Trial, limit: int | None) -> list[Trial]:
    """The method's grid, or a seeded sample of it. An option that the trial already has is not varied."""
    grid = {name: values for name, values in method_of(trial).grid.items() if name not in trial.options}
    points = list(product(*grid.values()))
    sample = np.sort(np.random.default_rng(trial.seed).permutation(len(points))[:limit])
    return [replace(trial, options=trial.options | dict(zip(grid, points[i], strict=True))) for i in sample]


def tuned(sweep: TrialRunner, trials: Sequence[Trial], limit: int | None = None) -> list[Trial]:
    """Each trial with the best of its candidates' options."""
    groups = [candidates(trial, limit) for trial in trials]
    short = []
    for group in groups:
        if len(group) > 1:
            tasks = tuning_tasks(len(group[0].stream(sweep.dataset).tasks))
            short += [replace(trial, tuning=tasks, anytime_every=0) for trial in group]
    scores = (-1 if result["aa"] is None else result["aa"] for result in sweep.results(short))
    best = [np.argmax(list(islice(scores, len(group)))) if len(group) > 1 else 0 for group in groups]
    return [group[place] for group, place in zip(groups, best, strict=True)]
