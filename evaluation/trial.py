"""Describes one run of the evaluator, and finds the learner that it names."""

import runpy
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from ocgl.model.learner import Learner
from ocgl.model.learners import learner_class
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.settings import Settings
from ocgl.streams.datasets.dataset import Dataset
from ocgl.streams.stream import Order, Stream

Protocol = Literal["class", "task"]  # the OCGL paper's and the SEA-ER paper's
TrialResult = dict[
    str, Any
]  # JSON: the scores in `metrics.SCORES`, `matrix`, `anytime`, `seed` and `seconds`

_MAX_LEARNER_NAME = 64  # the characters that `Settings` accepts


class LearnerFailed(Refused):
    """A learner stopped, as when its loss is not finite. This ends an evaluation, but in tuning only that candidate."""


@dataclass(frozen=True)
class Trial:
    """Everything but the data set and the device that decides the result of one run.

    Attributes:
        learner: A learner's name, `file.py:Class`, or a method that only the evaluator has, such as "joint".
        options: The learner's options.
        protocol: With "class", a node is classified among all classes so far. With "task", among its own task's.
        order: The order in which the nodes arrive.
        classes_per_task: The classes that arrive together when the order is "class".
        batch_size: The nodes in a request, or None for a method that trains on whole tasks.
        fanout: The neighbours read at each hop, or None for all of them.
        anytime_every: The batches between two validations for the average anytime accuracy, or 0 for no validation.
        seed: Sets the split, the order within a task and the initial weights.
        tuning_tasks: If not 0, only this many tasks are run, and validation nodes are scored in place of test nodes.
    """

    learner: str = "closed-form"
    options: dict[str, Any] = field(default_factory=dict)
    protocol: Protocol = "class"
    order: Order = "class"
    classes_per_task: int = 2
    batch_size: int | None = 50
    fanout: int | None = 10
    anytime_every: int = 1
    seed: int = 0
    tuning_tasks: int = 0

    @property
    def settings(self) -> Settings:
        """The settings of a graph that runs this trial."""
        learner = self.learner[-_MAX_LEARNER_NAME:]  # a file's path may be longer than a name
        return Settings(learner=learner, options=self.options, fanout=self.fanout, seed=self.seed)

    def stream(self, dataset: Dataset) -> Stream:
        """Returns the data set, split and ordered for this trial.

        Under the task protocol, classes that are left over join the last task, since a task of one class is trivial.
        """
        return Stream(dataset, self.order, self.seed, self.classes_per_task, whole=self.protocol == "task")


@cache
def find_learner(name: str) -> type[Learner]:
    """Returns a registered learner, or runs the file of `file.py:Class` and returns that class.

    Only the evaluator does the latter. The service never runs a file that a request names.
    """
    file, _, attribute = name.rpartition(":")
    if not file.endswith(".py"):
        return learner_class(name)
    if not Path(file).is_file():
        raise Refused(f"There is no file {quoted(file)}.")
    found = runpy.run_path(file).get(attribute)
    if not (isinstance(found, type) and issubclass(found, Learner)):
        raise Refused(f"{file} has no subclass of ocgl.model.learner.Learner named {quoted(attribute)}.")
    if missing := sorted(found.__abstractmethods__):
        raise Refused(f"{attribute} in {file} must define {', '.join(missing)}.")
    return found
