"""How each name is run: through the engine, task by task, or offline."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from pydantic import Field

from ocgl.evaluation.by_task import BufferOptions, ByTask, EpochOptions, JointOptions, TaskSeaEROptions
from ocgl.evaluation.offline import offline
from ocgl.evaluation.online import run_online
from ocgl.evaluation.scoring import TaskScorer
from ocgl.evaluation.trial import Protocol, Result, Trial, find_learner
from ocgl.model.learner import LearnerOptions
from ocgl.model.learners import learner_options
from ocgl.model.learners.gradient.backbones import Backbone
from ocgl.model.learners.gradient.bare import Bare
from ocgl.schema.errors import Refused
from ocgl.streams.datasets.dataset import Dataset
from ocgl.streams.stream import Stream

# Under each protocol, the names that train for many epochs on whole tasks, and their options.
_SELECTING = dict.fromkeys(("er-degree", "er-rep"), BufferOptions)
_BY_TASK: dict[Protocol, dict[str, type[LearnerOptions]]] = {
    "class": {"joint": JointOptions, **_SELECTING},
    "task": {
        "joint": EpochOptions,
        "bare": EpochOptions,
        "er": BufferOptions,
        "sea-er": TaskSeaEROptions,
        **_SELECTING,
    },
}


@dataclass(frozen=True)
class Method:
    Options: type[LearnerOptions]
    run: Callable[[Stream, Trial, torch.device], Result]
    grid: dict[str, Sequence[Any]] = field(default_factory=dict)
    Learner: type | None = None  # of a method that the engine runs


class OfflineOptions(LearnerOptions):
    backbone: Backbone | None = None  # None: the better of GCN and GraphSAGE on the validation nodes
    layers: int = Field(2, ge=1, le=4)
    epochs: int = Field(400, ge=1, le=100_000)


def _run_offline(stream: Stream, trial: Trial, device: torch.device) -> Result:
    options = OfflineOptions(**trial.options)
    scorer = TaskScorer(stream, trial, lambda nodes: trained.probabilities[nodes])
    backbones: tuple[Backbone, ...] = (options.backbone,) if options.backbone else ("gcn", "sage")
    trained = offline(stream, trial.seed, device, backbones, options.epochs, options.layers)
    scorer.end_task(scorer.tasks - 1)
    return scorer.result()


def _run_by_task(Options: type[LearnerOptions], stream: Stream, trial: Trial, device: torch.device) -> Result:
    return ByTask(stream, trial, Options(**trial.options), device).run()


def method_of(trial: Trial) -> Method:
    if trial.learner == "offline":
        return Method(OfflineOptions, _run_offline)
    if Options := _BY_TASK[trial.protocol].get(trial.learner):
        return Method(Options, partial(_run_by_task, Options), {"lr": Bare.grid["lr"]})
    learner = find_learner(trial.learner)
    return Method(learner.Options, run_online, getattr(learner, "grid", {}), learner)


def checked(trial: Trial) -> Trial:
    """The trial as it will really run, without the settings that its method doesn't read."""
    if trial.protocol == "task" and trial.order != "class":
        raise Refused("--protocol task gives each task its own classes, so it needs --order class.")
    if trial.protocol == "task" and trial.classes_per_task < 2:
        raise Refused("--protocol task picks among a task's classes; give --classes-per-task 2 or more.")
    method = method_of(trial)
    learner_options(method, trial.settings)
    if method.Learner:
        return trial
    return replace(trial, batch_size=None, fanout=None, anytime_every=0)


def run(dataset: Dataset, trial: Trial, device: torch.device | str = "cpu") -> Result:
    start = time.perf_counter()
    result = method_of(trial).run(trial.stream(dataset), trial, torch.device(device))
    return {"seed": trial.seed, **result, "seconds": round(time.perf_counter() - start, 2)}
