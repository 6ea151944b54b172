"""Decides which training loop runs a trial: the service's engine, the task-by-task loop, or offline training."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from ocgl.evaluation.by_task import (
    BufferOptions,
    EpochOptions,
    JointOptions,
    OwnHeadOptions,
    TaskBufferOptions,
    TaskSeaEROptions,
    TaskTrainer,
)
from ocgl.evaluation.offline import OfflineOptions, run_offline
from ocgl.evaluation.online import run_online
from ocgl.evaluation.trial import Protocol, Trial, TrialResult
from ocgl.model.learner import LearnerOptions
from ocgl.model.learners import learner_options
from ocgl.model.learners.gradient.bare import Bare
from ocgl.schema.errors import Refused
from ocgl.streams.datasets.dataset import Dataset
from ocgl.streams.stream import Stream

# For each protocol, the methods that `TaskTrainer` runs, with their options. So under the task protocol, "bare", "er"
# and "sea-er" mean the SEA-ER paper's forms, and not the online learners of those names.
_TRAINED_BY_TASK: dict[Protocol, dict[str, type[LearnerOptions]]] = {
    "class": {"joint": JointOptions, "er-degree": BufferOptions, "er-rep": BufferOptions},
    "task": {
        "joint": EpochOptions,
        "bare": OwnHeadOptions,
        "er": TaskBufferOptions,
        "er-degree": TaskBufferOptions,
        "er-rep": TaskBufferOptions,
        "sea-er": TaskSeaEROptions,
    },
}


@dataclass(frozen=True)
class Method:
    """What a trial's `learner` stands for under its protocol.

    Attributes:
        Options: The pydantic model of the method's options.
        run: Trains and scores the method.
        grid: The values of each option that tuning searches.
        Learner: The learner's class if the engine runs it, and None for a method that only the evaluator has.
    """

    Options: type[LearnerOptions]
    run: Callable[[Stream, Trial, torch.device], TrialResult]
    grid: dict[str, Sequence[Any]] = field(default_factory=dict)
    Learner: type | None = None


def method_of(trial: Trial) -> Method:
    """Returns the method that a trial names, or raises `Refused` if there is none."""
    if trial.learner == "offline":
        return Method(OfflineOptions, run_offline)
    if Options := _TRAINED_BY_TASK[trial.protocol].get(trial.learner):
        return Method(Options, partial(_run_by_task, Options), {"lr": Bare.grid["lr"]})
    learner = trial.catalog(trial.settings.learner)
    return Method(learner.Options, run_online, getattr(learner, "grid", {}), learner)


def checked(trial: Trial) -> Trial:
    """Checks a trial's protocol and options, and returns it with the settings cleared that its method doesn't read.

    Trials that differ only in such a setting, as `joint` at two batch sizes, are then equal and run once.
    """
    if trial.protocol == "task" and trial.order != "class":
        raise Refused("--protocol task gives each task its own classes, so it needs --order class.")
    if trial.protocol == "task" and trial.classes_per_task < 2:
        raise Refused("--protocol task picks among a task's classes; give --classes-per-task 2 or more.")
    method = method_of(trial)
    learner_options(method, trial.settings, trial.catalog)
    if method.Learner:
        return trial
    return replace(trial, batch_size=None, fanout=None, anytime_every=0)


def run(dataset: Dataset, trial: Trial, device: torch.device | str = "cpu") -> TrialResult:
    """Runs one trial in this process, and returns its scores with its seed and the seconds that it took."""
    start = time.perf_counter()
    result = method_of(trial).run(trial.stream(dataset), trial, torch.device(device))
    return {"seed": trial.seed, **result, "seconds": round(time.perf_counter() - start, 2)}


def _run_by_task(
    Options: type[LearnerOptions], stream: Stream, trial: Trial, device: torch.device
) -> TrialResult:
    return TaskTrainer(stream, trial, trial.options_as(Options), device).run()
